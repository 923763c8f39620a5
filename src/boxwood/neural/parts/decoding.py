"""From a score for every anchor to a few boxes. Everything here can be exported."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import nms

_REACH = 8192.0  # pixels; twice the largest input


class Found(NamedTuple):
    """One picture's detections, best first."""

    boxes: Tensor  # (N, 4) x0, y0, x1, y1; pixels of the network's input
    scores: Tensor  # (N,) probabilities, before calibration
    labels: Tensor  # (N,) class indices
    masks: Tensor | None = None  # (N, S, S) probabilities, each over its box


def best_of(boxes: Tensor, scores: Tensor, overlap: float, least: float | Tensor = 0.02) -> Found:
    """Suppress within each class.

    Args:
        boxes: (A, 4), or (A, classes, 4).
        scores: (A, classes) probabilities.
        least: The score to exceed: one for all, or (A, 1). The best box stays however weak it
            is, so no shape is ever empty, and an export always has something to be checked by.
    """
    rows, labels = torch.nonzero((scores > least) | (scores == scores.max())).unbind(dim=1)
    boxes, scores = boxes[rows] if boxes.dim() == 2 else boxes[rows, labels], scores[rows, labels]
    # Moved apart, boxes of different classes cannot overlap.
    apart = boxes.clamp(-_REACH / 2, _REACH / 2) + _REACH * labels[:, None]
    kept = nms(apart, scores, overlap)
    return Found(boxes[kept], scores[kept], labels[kept])
