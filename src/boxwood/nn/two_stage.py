"""The base classes of two-stage detectors, without and with a region proposal network."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor, nn

from boxwood.nn.anchors import Anchors, Sizes, pyramid_anchors
from boxwood.nn.backbone import Backbone
from boxwood.nn.layers import FeaturePyramid, SingleLevelNeck
from boxwood.nn.matching import Targets
from boxwood.nn.network import DetectionNetwork, NetworkConfig
from boxwood.nn.postprocess import Predictions
from boxwood.nn.proposals import RegionProposalNetwork
from boxwood.nn.roi_heads import BoxHeadOutput, RoiSample, sample_rois
from boxwood.nn.settings import MIN_PROPOSALS, RoiSettings, RpnSettings

ROI_SIZE = 7  # cells a side


class RoiNetwork(DetectionNetwork):
    """Classifies and refines proposals, on one level of features or, with `fpn`, on a pyramid."""

    ROIS_PER_IMAGE: ClassVar[int] = 64  # in training
    neck: nn.Module

    def __init__(
        self,
        backbone: Backbone,
        config: NetworkConfig,
        settings: RoiSettings,
        num_classes: int,
        *,
        fpn: bool,
    ) -> None:
        super().__init__(backbone, config, settings, num_classes)
        if fpn:
            self.neck, self.strides = FeaturePyramid(backbone.channels, settings.width), [8, 16, 32]
        else:
            self.neck, self.strides = SingleLevelNeck(backbone.channels[-2:], settings.width), [16]

    @property
    def num_proposals(self) -> int:
        """How many regions of an image are classified."""
        return MIN_PROPOSALS if self.settings.proposals is None else self.settings.proposals

    @abstractmethod
    def box_head(self, levels: Sequence[Tensor], rois: list[Tensor]) -> BoxHeadOutput:
        """Class logits and box deltas for each image's (R, 4) regions."""

    def roi_loss(self, levels: Sequence[Tensor], sample: RoiSample) -> dict[str, Tensor]:
        """The second stage's losses."""
        classes, boxes = self.box_head(levels, sample.rois).losses(sample)
        return {"class": classes.mean(), "box": boxes.sum() / sample.matches.num_positives}


class RpnNetwork(RoiNetwork):
    """Takes its proposals from a region proposal network on the same features."""

    def __init__(
        self,
        backbone: Backbone,
        config: NetworkConfig,
        settings: RpnSettings,
        num_classes: int,
        *,
        fpn: bool,
    ) -> None:
        super().__init__(backbone, config, settings, num_classes, fpn=fpn)
        shapes = config.anchors if fpn else (tuple(itertools.chain(*config.anchors)),)
        self.rpn = RegionProposalNetwork(settings.width, self.strides, shapes)

    @staticmethod
    def choose_anchors(sizes: Sizes) -> Anchors:
        return pyramid_anchors(sizes)

    def loss(self, images: Tensor, targets: list[Targets]) -> dict[str, Tensor]:
        levels = self.neck(self.backbone(images))
        rpn_output = self.rpn.forward(levels)
        proposals = rpn_output.proposals(self.num_proposals + 100)
        sample = sample_rois(proposals, targets, self.ROIS_PER_IMAGE)
        roi_losses = self.roi_loss(levels, sample) if sample.matches.labels.numel() else {}
        return rpn_output.loss(targets) | roi_losses

    def predict(self, image: Tensor) -> Predictions:
        return self.predict_on_levels(self.neck(self.backbone(image)))

    def predict_on_levels(self, levels: Sequence[Tensor]) -> Predictions:
        """`predict`, from the neck's output."""
        [rois] = self.rpn.forward(levels).proposals(self.num_proposals)
        return self.box_head(levels, [rois]).postprocess(rois, self.settings.overlap)
