"""The box heads of the R-CNN family, which sample regions (RoIs), pool them and classify them."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision import ops

from boxwood.nn.anchors import Anchors
from boxwood.nn.box_coding import decode_deltas, sizes
from boxwood.nn.heads.base import BoxHead, BoxLoss, Features, Losses
from boxwood.nn.layers import ClassPredictor
from boxwood.nn.losses import smooth_l1_box_loss, softmax_cross_entropy
from boxwood.nn.matching import (
    BACKGROUND,
    Assignment,
    Matches,
    Targets,
    match_by_iou,
    random_subset,
)
from boxwood.nn.postprocess import Predictions, is_tracing, postprocess
from boxwood.nn.proposals import RegionProposalNetwork
from boxwood.nn.settings import RpnSettings

ROI_SIZE = 7  # cells a side
ROIS_PER_IMAGE = 64  # in training
_DELTA_SCALE = 0.2  # a proposal lies near its object, so its deltas are small
_BOX_LOSS_WEIGHT = 2.0
_LEVEL_LIMITS = 96.0, 192.0  # pixels a side from which a region is pooled at the next stride


@dataclass(frozen=True, slots=True, eq=False)
class RoiSample(Assignment):
    """The regions of a batch that the second stage trains on."""

    matches: Matches  # of all images' regions, as one batch row


def sample_rois(
    proposals: list[Tensor], targets: list[Targets], count: int, hard_negative_share: float = 0
) -> RoiSample:
    """Sample up to `count` regions an image, a quarter of them positive.

    Ground-truth boxes count as proposals. Hard negatives overlap an object by IoU 0.1 or more.
    """
    rois, rows = [], []
    for proposed, target in zip(proposals, targets, strict=True):
        boxes = torch.cat([proposed, target.boxes])
        boxes = boxes[sizes(boxes).amin(dim=1) >= 1]
        row = match_by_iou(
            boxes, target, positive_iou=0.5, negative_iou=0.5, allow_low_quality=False
        )
        positives, is_negative = random_subset(row >= 0, count // 4), row == BACKGROUND
        is_hard = is_negative & (ops.box_iou(boxes, target.boxes) >= 0.1).any(dim=1)
        hard = random_subset(is_hard, round(hard_negative_share * (count - len(positives))))
        is_negative[hard] = False
        negatives = random_subset(is_negative, count - len(positives) - len(hard))
        chosen = torch.cat([positives, hard, negatives])
        rois.append(boxes[chosen])
        rows.append(row[chosen])
    each = [Matches.gather([row], [target]) for row, target in zip(rows, targets, strict=True)]
    matches = Matches(*(torch.cat(part, dim=1) for part in zip(*each, strict=True)))
    return RoiSample(rois, rows, targets, matches)


def multi_scale_roi_align(
    levels: Sequence[Tensor], strides: Sequence[int], rois: Sequence[Tensor], side: int
) -> Tensor:
    """(R, C, side, side) by RoIAlign, each region from the pyramid level that suits its size.

    The levels are laid side by side, so one call serves all, and no shape depends on the regions.
    """
    by_stride = dict(zip(strides, levels, strict=True))
    strides = sorted(strides)
    levels = [by_stride[stride] for stride in strides]
    height = int(levels[0].shape[2])
    padded = [functional.pad(level.float(), (1, 1, 1, 1), "replicate") for level in levels]
    canvas = torch.cat(
        [functional.pad(p, (0, 0, 0, height + 2 - int(p.shape[2]))) for p in padded], 3
    )
    lefts = np.cumsum([1, *(int(level.shape[3]) for level in padded[:-1])]).tolist()
    boxes = torch.cat([*rois])
    limits = boxes.new_tensor(_LEVEL_LIMITS[: len(levels) - 1] or [torch.inf]) ** 2
    level = (ops.box_area(boxes)[:, None] >= limits).sum(dim=1)
    corners = boxes.new_tensor([(left, 1, left, 1) for left in lefts])
    cells = boxes / boxes.new_tensor(strides)[level, None] + corners[level]
    image_index = torch.cat([torch.full_like(own[:, :1], n) for n, own in enumerate(rois)])
    indexed = torch.cat([image_index, cells], dim=1)
    return ops.roi_align(canvas, indexed, side, sampling_ratio=1, aligned=True)


def position_sensitive_pool(maps: Tensor, stride: int, rois: Sequence[Tensor], side: int) -> Tensor:
    """(R, values) from (B, values * side * side, H, W): the mean of bins that each read one map."""
    if is_tracing():
        # ONNX has no such operator: pool all, and select the bins.
        pooled = ops.roi_align(maps, list(rois), side, 1 / stride, 2, aligned=True)
        selection = torch.eye(side * side).view(-1, side, side) / side**2
        return (pooled.unflatten(1, (-1, side * side)) * selection).sum(dim=(2, 3, 4))
    return ops.ps_roi_align(maps.float(), list(rois), side, 1 / stride, 2).mean(dim=(2, 3))


class RoiOutput(NamedTuple):
    """The second stage's predictions for each region."""

    logits: Tensor  # (R, classes + 1), the background last
    deltas: Tensor  # (R, classes, 4), or (R, 1, 4) if they are class-agnostic

    def losses(self, sample: RoiSample) -> tuple[Tensor, Tensor]:
        """(R,) class losses, and (R,) box losses, which are 0 for the background."""
        labels, rows = sample.matches.labels[0], torch.arange(len(self.logits))
        deltas = _DELTA_SCALE * self.deltas[rows, labels.clamp(0, self.deltas.shape[1] - 1)]
        boxes = smooth_l1_box_loss(deltas[None], torch.cat(sample.boxes), sample.matches, beta=0.02)
        return softmax_cross_entropy(self.logits, labels), _BOX_LOSS_WEIGHT * boxes[0]

    def mean_losses(self, sample: RoiSample) -> Losses:
        """The class loss per region, and the box loss per positive."""
        classes, boxes = self.losses(sample)
        return {"class": classes.mean(), "box": boxes.sum() / sample.matches.num_positives}

    def postprocess(self, rois: Tensor, nms_iou: float) -> Predictions:
        """The detections in one image's (R, 4) regions."""
        scores = self.logits.softmax(dim=1)[:, :-1]
        boxes = decode_deltas(_DELTA_SCALE * self.deltas, rois[:, None])
        return postprocess(boxes.expand(-1, scores.shape[1], -1), scores, nms_iou, min_score=0.05)


class RoiClassifier(nn.Module):
    """Fully connected layers on each region's features, then its class and a box for each class."""

    def __init__(self, inputs: int, hidden: list[int], num_classes: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Flatten())
        for outputs in hidden:
            self.hidden.extend([nn.Linear(inputs, outputs), nn.ReLU(inplace=True)])
            inputs = outputs
        self.classes = ClassPredictor(inputs, num_classes + 1)
        self.offsets = ClassPredictor(inputs, num_classes, anchors=4)

    def forward(self, pooled: Tensor) -> RoiOutput:
        hidden = self.hidden(pooled)
        deltas = self.offsets.on_rows(hidden).transpose(1, 2)
        return RoiOutput(self.classes.on_rows(hidden)[:, 0], deltas)


class RpnRoiHead(BoxHead):
    """Both stages: a region proposal network, and a subclass's `forward` on its proposals."""

    def __init__(
        self,
        settings: RpnSettings,
        strides: Sequence[int],
        anchors: Anchors,
        rois_per_image: int = ROIS_PER_IMAGE,
    ) -> None:
        super().__init__()
        self.strides, self.rois_per_image = strides, rois_per_image
        self.training_proposals = settings.num_proposals + 100
        if len(strides) == 1:
            anchors = (tuple(itertools.chain(*anchors)),)
        self.rpn = RegionProposalNetwork(settings.width, strides, anchors)

    @abstractmethod
    def forward(self, levels: Sequence[Tensor], rois: list[Tensor]) -> RoiOutput:
        """Class logits and box deltas for each image's (R, 4) regions."""

    def roi_losses(self, output: RoiOutput, sample: RoiSample) -> Losses:
        """The second stage's losses."""
        return output.mean_losses(sample)

    def loss(self, features: Features, targets: list[Targets]) -> BoxLoss:
        rpn_output = self.rpn.forward(features.levels)
        proposals = rpn_output.proposals(self.training_proposals)
        sample, terms = sample_rois(proposals, targets, self.rois_per_image), {}
        if sample.matches.labels.numel():
            terms = self.roi_losses(self.forward(features.levels, sample.boxes), sample)
        return BoxLoss(rpn_output.loss(targets) | terms, sample)

    def predict(self, features: Features, settings: RpnSettings) -> Predictions:
        [rois] = self.rpn.forward(features.levels).proposals(settings.num_proposals)
        return self.forward(features.levels, [rois]).postprocess(rois, settings.overlap)
