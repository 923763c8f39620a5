"""The region proposal network of Faster R-CNN."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import nms

from boxwood.nn import coding
from boxwood.nn.anchors import Shape, anchor_grid
from boxwood.nn.layers import Predictor, Tower
from boxwood.nn.losses import binary_loss, offset_losses
from boxwood.nn.matching import BACKGROUND, IGNORED, Matches, Targets, match_by_iou
from boxwood.nn.regions import some_of

_SAMPLED = 256  # anchors an image
_OVERLAP = 0.7
_CANDIDATES = 6  # for each proposal, before suppression


class Guesses(NamedTuple):
    logits: Tensor  # (B, A)
    offsets: Tensor  # (B, A, 4)
    anchors: Tensor  # (A, 4)
    size: tuple[int, int]  # of the input

    def loss(self, targets: list[Targets]) -> dict[str, Tensor]:
        matches = Matches.of([self._sampled(own) for own in targets], targets)
        sampled = matches.labels != IGNORED
        objectness = binary_loss(self.logits[sampled], matches.objects[sampled].float())
        boxes = offset_losses(self.offsets, self.anchors, matches)
        return {
            "proposal": objectness.sum() / sampled.sum().clamp(min=1),
            "proposal box": 0.5 * boxes.sum() / matches.total,
        }

    def _sampled(self, own: Targets) -> Tensor:
        rows = match_by_iou(self.anchors, own, object_from=0.7, background_below=0.3)
        objects = some_of(rows >= 0, _SAMPLED // 2)
        chosen = torch.cat([objects, some_of(rows == BACKGROUND, _SAMPLED - len(objects))])
        return torch.full_like(rows, IGNORED).index_put_((chosen,), rows[chosen])

    def proposals(self, count: int) -> list[Tensor]:
        """(count, 4) for each image, the likeliest first. Too few are filled up with repeats."""
        proposals = []
        for logits, offsets in zip(self.logits.detach(), self.offsets.detach(), strict=True):
            scores, rows = logits.topk(min(_CANDIDATES * count, len(logits)))
            boxes = coding.decode_deltas(offsets[rows], self.anchors[rows]).clamp(min=0)
            boxes = torch.minimum(boxes, boxes.new_tensor(self.size * 2))
            kept = torch.cat([nms(boxes, scores, _OVERLAP), rows.new_zeros(count)])
            proposals.append(boxes[kept[torch.arange(count)]])
        return proposals


class ProposalNetwork(nn.Module):
    def __init__(self, width: int, strides: Sequence[int], shapes: Sequence[Sequence[Shape]]):
        super().__init__()
        self.strides, self.shapes = strides, shapes
        self.tower = Tower(width, 1, len(strides))
        self.objectness = Predictor(width, 1, len(shapes[0]))
        self.offsets = Predictor(width, 4, len(shapes[0]))

    def forward(self, levels: Sequence[Tensor]) -> Guesses:
        hidden, (height, width) = self.tower(levels), levels[0].shape[2:]
        anchors = anchor_grid(levels, self.strides, self.shapes)
        size = width * self.strides[0], height * self.strides[0]
        return Guesses(
            self.objectness.over(hidden)[..., 0], self.offsets.over(hidden), anchors, size
        )
