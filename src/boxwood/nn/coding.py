"""Boxes as the numbers that a network predicts. All take (..., 4) x0, y0, x1, y1 in pixels."""

import math

import torch
from torch import Tensor

_MOST_GROWTH = math.log(1000 / 16)  # keeps an untrained network's boxes finite


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def from_centres(centre: Tensor, size: Tensor) -> Tensor:
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def grown(size: Tensor, logs: Tensor) -> Tensor:
    return size * logs.clamp(max=_MOST_GROWTH).exp()


def encode_deltas(targets: Tensor, anchors: Tensor) -> Tensor:
    """The centre's shift in units of the anchor's size, then the logs of the size ratios."""
    size = sizes(anchors)
    shift = (centres(targets) - centres(anchors)) / size
    return torch.cat([shift, (sizes(targets) / size).log()], dim=-1)


def decode_deltas(offsets: Tensor, anchors: Tensor) -> Tensor:
    """Undo `encode_deltas`."""
    size = sizes(anchors)
    return from_centres(centres(anchors) + offsets[..., :2] * size, grown(size, offsets[..., 2:]))
