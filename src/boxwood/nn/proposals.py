"""Region proposals: Faster R-CNN's region proposal network (RPN), and selective search."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from boxwood.data.tile_cache import TileCache, TileSample
from boxwood.errors import TrainingError
from boxwood.io.images import Rgb
from boxwood.models.context import TrainContext
from boxwood.nn.anchors import Anchors, anchor_grid
from boxwood.nn.box_coding import decode_deltas
from boxwood.nn.layers import Predictor, Tower
from boxwood.nn.losses import binary_cross_entropy, smooth_l1_box_loss
from boxwood.nn.matching import BACKGROUND, IGNORED, Matches, Targets, match_by_iou, random_subset
from boxwood.nn.postprocess import nms
from boxwood.runtime.events import track
from boxwood.runtime.threads import ordered_map
from boxwood.structures.detections import Boxes

_ANCHORS_PER_IMAGE = 256  # in the RPN's loss
_NMS_IOU = 0.7
_PRE_NMS_FACTOR = 6  # candidates for each proposal
_MIN_SIDE = 6  # of a box from selective search, in pixels of the network's input


class RPNOutput(NamedTuple):
    """The RPN's predictions for every anchor of a batch."""

    logits: Tensor  # (B, A) objectness
    deltas: Tensor  # (B, A, 4)
    anchors: Tensor  # (A, 4)
    size: tuple[int, int]  # the input's width and height

    def loss(self, targets: list[Targets]) -> dict[str, Tensor]:
        """The objectness and box losses, on a balanced sample of anchors."""
        matches = Matches.gather([self._sample_anchors(target) for target in targets], targets)
        sampled = matches.labels != IGNORED
        losses = binary_cross_entropy(self.logits[sampled], matches.is_positive[sampled].float())
        box_losses = smooth_l1_box_loss(self.deltas, self.anchors, matches)
        return {
            "rpn objectness": losses.sum() / sampled.sum().clamp(min=1),
            "rpn box": 0.5 * box_losses.sum() / matches.num_positives,
        }

    def proposals(self, count: int) -> list[Tensor]:
        """(count, 4) for each image, the likeliest first. Too few are padded with repeats.

        In a trace, `count` is a tensor.
        """
        proposals = []
        smaller: Any = torch.clamp_max if isinstance(count, Tensor) else min
        candidates = smaller(_PRE_NMS_FACTOR * count, len(self.anchors))
        for logits, deltas in zip(self.logits.detach(), self.deltas.detach(), strict=True):
            scores, rows = logits.topk(candidates)
            boxes = decode_deltas(deltas[rows], self.anchors[rows]).clamp(min=0)
            boxes = torch.minimum(boxes, boxes.new_tensor(self.size * 2))
            kept = torch.cat([nms(boxes, scores, _NMS_IOU), rows.new_zeros(count)])
            proposals.append(boxes[kept[torch.arange(count)]])
        return proposals

    def _sample_anchors(self, target: Targets) -> Tensor:
        rows = match_by_iou(self.anchors, target, positive_iou=0.7, negative_iou=0.3)
        positives = random_subset(rows >= 0, _ANCHORS_PER_IMAGE // 2)
        negatives = random_subset(rows == BACKGROUND, _ANCHORS_PER_IMAGE - len(positives))
        chosen = torch.cat([positives, negatives])
        return torch.full_like(rows, IGNORED).index_put_((chosen,), rows[chosen])


class RegionProposalNetwork(nn.Module):
    """Predicts objectness and box deltas for each anchor of each level."""

    def __init__(self, width: int, strides: Sequence[int], shapes: Anchors) -> None:
        super().__init__()
        self.strides, self.shapes = strides, shapes
        self.tower = Tower(width, 1, len(strides))
        self.objectness = Predictor(width, 1, len(shapes[0]))
        self.offsets = Predictor(width, 4, len(shapes[0]))

    def forward(self, levels: Sequence[Tensor]) -> RPNOutput:
        hidden, (height, width) = self.tower(levels), map(int, levels[0].shape[2:])
        return RPNOutput(
            self.objectness.on_levels(hidden)[..., 0],
            self.offsets.on_levels(hidden),
            anchor_grid(levels, self.strides, self.shapes),
            (width * self.strides[0], height * self.strides[0]),
        )


class SelectiveSearch:
    """Up to `count` proposals from an image that is shrunk to `longest` pixels."""

    def __init__(self, count: int, longest: int) -> None:
        self._count, self._longest = count, longest
        self._cache: dict[bytes, Boxes] | None = None

    def __call__(self, image: Tensor) -> Tensor:
        """(R, 4) for (1, H, W, 3) bytes."""
        rgb, cache = image[0].cpu().numpy(), {} if self._cache is None else self._cache
        if (key := hashlib.sha1(rgb.tobytes(), usedforsecurity=False).digest()) not in cache:
            cache[key] = self._search(rgb)
        return image.float().new_tensor(cache[key])

    def precompute(self, images: TileCache, context: TrainContext) -> dict[TileSample, Boxes]:
        """The proposals of each training tile, in its own pixels."""
        items, proposals = images.tiles, {}
        searches = ordered_map(
            lambda item: self._search(images.read(item).rgb), items, context.threads
        )
        for item, boxes in zip(items, track(searches, "Proposing", len(items)), strict=True):
            proposals[item] = boxes
            if context.is_out_of_time():
                raise TrainingError(
                    f"The time ran out after selective search on {len(proposals)} of "
                    f"{len(items)} images. Give more --minutes, or use faster-rcnn."
                )
        return proposals

    @contextmanager
    def caching(self) -> Iterator[None]:
        """Within this block no image is searched twice."""
        self._cache = {}
        try:
            yield
        finally:
            self._cache = None

    def _search(self, rgb: Rgb) -> Boxes:
        from boxwood.features.selective_search import selective_search  # loads SciPy

        boxes = selective_search(rgb, 2 * self._count, longest=self._longest)
        min_side = _MIN_SIDE * max(rgb.shape) / self._longest
        return boxes[(boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= min_side][: self._count]
