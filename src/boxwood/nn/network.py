"""A detection network: a backbone, a neck and heads."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import torch
from torch import Tensor, nn

from boxwood.models.letterbox import Letterbox
from boxwood.models.scale_search import TrainedScale
from boxwood.nn.anchors import Anchors
from boxwood.nn.backbone import Backbone
from boxwood.nn.heads.base import BoxHead, Features, Losses, ObjectHead, OneStageHead
from boxwood.nn.matching import Targets
from boxwood.nn.optimizer import ParamGroup
from boxwood.nn.postprocess import Predictions
from boxwood.nn.proposals import SelectiveSearch
from boxwood.nn.rotated_nms import rotated_nms
from boxwood.nn.settings import NeuralSettings
from boxwood.structures.detections import Shape

SettingsT = TypeVar("SettingsT", bound=NeuralSettings)

# The IoU of NMS before rotated NMS. Slanted objects side by side have much the same upright box.
_SAME_UPRIGHT_BOX = 0.9
_ROTATED_NMS_TOP_K = 300  # its cost is quadratic


class NetworkConfig(msgspec.Struct, frozen=True):
    """What is chosen from the user's boxes, and stored with the weights."""

    letterbox: Letterbox = msgspec.field(name="frame")
    anchors: Anchors = ()
    measured_strides: bool = False  # see `Backbone`
    trained_scale: TrainedScale | None = None
    # Only `anchor-free` reads these. Its first release had neither.
    top_down_neck: bool = False
    has_objectness: bool = False
    hidden_classes: tuple[str, ...] = ()  # its softmax ends with these, which are never reported
    shapes: tuple[Shape, ...] = ()  # the outputs of its object heads
    num_keypoints: int = 0

    def __post_init__(self) -> None:
        sides = [side for level in self.anchors for shape in level for side in shape]
        if len(sides) > 1024 or not all(0 < side < math.inf for side in sides):
            raise ValueError("an anchor has no size, or there are too many")


@dataclass(frozen=True, slots=True)
class NetworkSpec(Generic[SettingsT]):
    """What a method builds its network from."""

    config: NetworkConfig
    settings: SettingsT
    num_classes: int
    backbone_weights: Path | None = None

    def backbone(self, *strides: int) -> Backbone:
        """A new backbone, with features at these strides."""
        return Backbone(
            self.settings.backbone,
            strides,
            pretrained=self.settings.pretrained,
            weights=self.backbone_weights,
            measured_strides=self.config.measured_strides,
        )


class DetectionNetwork(nn.Module):
    """A backbone, a neck, a box head, and any object heads under the names of their outputs."""

    selective_search: SelectiveSearch | None = None  # see `SelectiveSearchNetwork`

    def __init__(
        self,
        spec: NetworkSpec[Any],
        backbone: Backbone,
        neck: nn.Module,
        box_head: BoxHead,
        **object_heads: ObjectHead,
    ) -> None:
        super().__init__()
        self.config, self.settings, self.num_classes = spec.config, spec.settings, spec.num_classes
        self.backbone, self.neck, self.box_head = backbone, neck, box_head
        self.object_heads: Any = nn.ModuleDict(object_heads)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Features:
        """The features of (B, H, W, 3) RGB bytes."""
        levels = self.backbone(images)
        return Features(levels, self.neck(levels))

    def loss(self, images: Tensor, targets: list[Targets]) -> Losses:
        """The loss terms of all heads."""
        features = self.forward(images)
        box_loss = self.box_head.loss(features, targets)
        terms = box_loss.terms
        for head in self.object_heads.values():
            terms |= head.loss(features, box_loss.assignment)
        return terms

    def predict(self, image: Tensor) -> dict[str, Tensor]:
        """The outputs by name for (1, H, W, 3) RGB bytes, with a row for each detection."""
        features = self.forward(image)
        if "rotated_boxes" in self.object_heads:
            found, outputs = self._predict_rotated(features)
        else:
            found, outputs = self.box_head.predict(features, self.settings), {}
        for name, head in self.object_heads.items():
            if name not in outputs:
                outputs[name] = head.predict(features, found)
        return found.outputs() | outputs | self._shared_outputs(features)

    def _predict_rotated(self, features: Features) -> tuple[Predictions, dict[str, Tensor]]:
        """The detections after rotated NMS, and the output of their rotated boxes."""
        loose = replace(self.settings, overlap=_SAME_UPRIGHT_BOX)
        found = self.box_head.predict(features, loose).top_k(_ROTATED_NMS_TOP_K)
        rotated, ious = self.object_heads["rotated_boxes"].predict_with_iou(features, found)
        found = found._replace(scores=found.scores * ious)
        order = found.scores.argsort(descending=True)
        found, rotated = found.select(order), rotated[order]
        kept = rotated_nms(rotated, found.boxes, found.labels, self.settings.overlap)
        return found.select(kept), {"rotated_boxes": rotated[kept]}

    def candidates(self, image: Tensor) -> dict[str, Tensor]:
        """A one-stage network's (1, A, ...) outputs before NMS, for (1, H, W, 3) RGB bytes."""
        assert isinstance(self.box_head, OneStageHead)
        features = self.forward(image)
        boxes, scores = self.box_head.candidates(features)
        outputs = {"boxes": boxes, "scores": scores}
        every_cell = Predictions.of_candidates(boxes[0], scores[0])
        for name, head in self.object_heads.items():
            if name == "rotated_boxes":
                rotated, ious = head.predict_with_iou(features, every_cell)
                outputs |= {name: rotated[None], "scores": scores * ious[:, None]}
            else:
                outputs[name] = head.candidates(features, every_cell)
        return outputs | self._shared_outputs(features)

    def _shared_outputs(self, features: Features) -> dict[str, Tensor]:
        parts = [head.shared_outputs(features) for head in self.object_heads.values()]
        return {name: output for part in parts for name, output in part.items()}

    def collate(self, images: Tensor, targets: list[Targets]) -> tuple[Tensor, list[Targets]]:
        """The data loader's last step, for networks whose `loss` takes other than whole images."""
        return images, targets

    def param_groups(self) -> list[ParamGroup]:
        """The parameters with their learning rates, those at the common rate first."""
        settings = self.settings
        backbone_lr = settings.rate * (settings.backbone_rate if settings.pretrained else 1)
        groups = [
            ParamGroup([*self.backbone.parameters()], backbone_lr, settings.frozen or 0.0),
            *self.box_head.param_groups(settings.rate),
        ]
        grouped = {parameter for group in groups for parameter in group.parameters}
        others = [parameter for parameter in self.parameters() if parameter not in grouped]
        return [ParamGroup(others, settings.rate, use_muon=True), *groups]


class SelectiveSearchNetwork(DetectionNetwork):
    """A two-stage network whose proposals come from selective search, outside the graph."""

    selective_search: SelectiveSearch

    def __init__(
        self, spec: NetworkSpec[Any], backbone: Backbone, neck: nn.Module, box_head: BoxHead
    ) -> None:
        super().__init__(spec, backbone, neck, box_head)
        longest = max(spec.config.letterbox.size)
        self.selective_search = SelectiveSearch(spec.settings.proposals, longest)

    def proposal_features(self, image: Tensor, rois: Tensor) -> Features:
        """What the box head needs to classify one image's (R, 4) regions."""
        return self.forward(image)._replace(proposals=rois)

    def predict(self, image: Tensor) -> dict[str, Tensor]:
        rois = self.selective_search(image)
        if not len(rois):
            indices = rois[:, 0].long()
            return Predictions(rois, rois[:, 0], indices, indices).outputs()
        return self.box_head.predict(self.proposal_features(image, rois), self.settings).outputs()


Builder = Callable[[NetworkSpec[Any]], DetectionNetwork]  # gives an untrained network on the CPU
