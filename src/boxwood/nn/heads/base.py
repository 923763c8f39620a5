"""The two kinds of head: one that finds boxes, and those that add an output to each box."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from boxwood.nn.matching import Assignment, Targets
from boxwood.nn.optimizer import ParamGroup
from boxwood.nn.postprocess import Predictions, postprocess

Losses = dict[str, Tensor]  # scalars by name, which training sums


class Features(NamedTuple):
    """What heads read."""

    backbone: list[Tensor]  # (B, C, H, W) feature maps, from the finest
    levels: list[Tensor]  # the neck's, in its own order
    proposals: Tensor = torch.zeros(0, 4)  # of one image, if selective search gives them


class BoxLoss(NamedTuple):
    """A box head's losses, and the assignment that the object heads then train on."""

    terms: Losses
    assignment: Assignment


class BoxHead(nn.Module, ABC):
    """Predicts boxes, scores and labels. A network has one."""

    takes_any_size = False  # whether it may run on a part of the input, to leave padding out

    @abstractmethod
    def loss(self, features: Features, targets: list[Targets]) -> BoxLoss:
        """Assign a batch's targets, and compute the losses."""

    @abstractmethod
    def predict(self, features: Features, settings: Any) -> Predictions:
        """One image's detections after NMS. `settings` may differ from those of the training."""

    def param_groups(self, lr: float) -> list[ParamGroup]:
        """Any parameters whose learning rate is not the common `lr`."""
        return []


class OneStageHead(BoxHead):
    """Scores a fixed set of candidate boxes, so it can be exported without NMS."""

    min_score = 0.02  # candidates with no higher a probability are dropped

    @abstractmethod
    def candidates(self, features: Features) -> tuple[Tensor, Tensor]:
        """(B, A, 4) boxes and their (B, A, classes) probabilities."""

    def predict(self, features: Features, settings: Any) -> Predictions:
        boxes, scores = self.candidates(features)
        return postprocess(boxes[0], scores[0], settings.overlap, self.min_score)


class ObjectHead(nn.Module, ABC):
    """Predicts one more output for each detection, such as its mask."""

    @abstractmethod
    def loss(self, features: Features, assignment: Assignment) -> Losses:
        """The losses on the box head's positives."""

    @abstractmethod
    def predict(self, features: Features, found: Predictions) -> Tensor:
        """(N, ...) a row for each of one image's detections."""

    def shared_outputs(self, features: Features) -> dict[str, Tensor]:
        """Any outputs of the whole image that its rows are decoded with, by name."""
        return {}

    def candidates(self, features: Features, every_cell: Predictions) -> Tensor:
        """(1, A, ...) `predict` for all of one image's cells, for a plain export."""
        return self.predict(features, every_cell)[None]
