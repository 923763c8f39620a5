"""Box encoding for regression. Boxes are (..., 4) x0, y0, x1, y1 in pixels."""

import math

import torch
from torch import Tensor

_MAX_LOG_SCALE = math.log(1000 / 16)  # keeps an untrained network's boxes finite


def centres(boxes: Tensor) -> Tensor:
    """(..., 2) x and y."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes(boxes: Tensor) -> Tensor:
    """(..., 2) width and height."""
    return boxes[..., 2:] - boxes[..., :2]


def from_centres(centre: Tensor, size: Tensor) -> Tensor:
    """Undo `centres` and `sizes`."""
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def scale_by_exp(size: Tensor, log_scale: Tensor) -> Tensor:
    """size * exp(log_scale), with a bound on the exponent."""
    return size * log_scale.clamp(max=_MAX_LOG_SCALE).exp()


def encode_deltas(targets: Tensor, anchors: Tensor) -> Tensor:
    """The centre's shift in units of the anchor's size, then the logs of the size ratios."""
    size = sizes(anchors)
    shift = (centres(targets) - centres(anchors)) / size
    return torch.cat([shift, (sizes(targets) / size).log()], dim=-1)


def decode_deltas(deltas: Tensor, anchors: Tensor) -> Tensor:
    """Undo `encode_deltas`."""
    size = sizes(anchors)
    centre = centres(anchors) + deltas[..., :2] * size
    return from_centres(centre, scale_by_exp(size, deltas[..., 2:]))
