"""From a score for every anchor to a few boxes. Everything here can be exported."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import nms

_REACH = 8192.0  # pixels; twice the largest input
_MOST_WEAK = 3000  # boxes that enter suppression, whose cost is quadratic
_LIKELY = 0.2


class Found(NamedTuple):
    """One image's detections, best first."""

    boxes: Tensor  # (N, 4) x0, y0, x1, y1; pixels of the network's input
    scores: Tensor  # (N,) probabilities, before calibration
    labels: Tensor  # (N,) class indices
    masks: Tensor | None = None  # (N, S, S) probabilities, each over its box


def floor_for(scores: Tensor, count: int) -> Tensor:
    """The score that only `count` exceed; or a lower one, so that no likely object is left out."""
    if scores.numel() <= count:
        return scores.new_zeros(())
    return scores.flatten().topk(count + 1, sorted=False).values.min().clamp(max=_LIKELY)


def best_of(boxes: Tensor, scores: Tensor, overlap: float, least: float | Tensor = 0.02) -> Found:
    """Suppress within each class.

    Args:
        boxes: (A, 4), or (A, classes, 4).
        scores: (A, classes) probabilities.
        least: The score to exceed: one for all, or (A, 1). The best box stays however weak it
            is, so no shape is ever empty, and an export always has something to be checked by.
    """
    is_likely = (scores > least) & (scores > floor_for(scores, _MOST_WEAK))
    is_best = torch.arange(scores.numel(), device=scores.device).view_as(scores) == scores.argmax()
    rows, labels = torch.nonzero(is_likely | is_best).unbind(dim=1)
    boxes, scores = boxes[rows] if boxes.dim() == 2 else boxes[rows, labels], scores[rows, labels]
    # Moved apart, boxes of different classes cannot overlap.
    apart = boxes.clamp(-_REACH / 2, _REACH / 2) + _REACH * labels[:, None]
    kept = nms(apart, scores, overlap)
    return Found(boxes[kept], scores[kept], labels[kept])
