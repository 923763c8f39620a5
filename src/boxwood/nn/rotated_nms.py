"""NMS by the exact IoU of rotated boxes, in operators that export to ONNX."""

import torch
from torch import Tensor
from torchvision.ops import box_iou

_ROUNDS = 4  # of Cluster-NMS, which equals greedy NMS on chains of overlaps up to this long
_TINY = 1e-9


def rotated_nms(rotated: Tensor, boxes: Tensor, labels: Tensor, iou: float | Tensor) -> Tensor:
    """The rows that are kept of (N, 5) rotated boxes, which are in order from the best.

    `boxes` are their (N, 4) upright boxes. Only boxes of the same class suppress each other.
    """
    rows = torch.ones_like(labels).cumsum(0)
    # Each box is paired with itself too, so that no tensor is empty.
    is_pair = (rows[:, None] <= rows) & (labels[:, None] == labels)
    # The upright boxes of slanted, thin objects overlap least: by about the square of the IoU.
    is_pair = is_pair & (box_iou(boxes, boxes) > 0.8 * iou * iou)
    better, worse = is_pair.nonzero().unbind(1)
    overlaps = (paired_iou(rotated[better], rotated[worse]) > iou) & (better < worse)
    suppresses = torch.zeros_like(is_pair, dtype=rotated.dtype)
    suppresses = suppresses.index_put((better, worse), overlaps.to(rotated.dtype))
    is_kept = torch.ones_like(rotated[:, 0])
    for _ in range(_ROUNDS):
        is_kept = (is_kept @ suppresses < 0.5).to(rotated.dtype)
    return is_kept.nonzero().flatten()


def paired_iou(first: Tensor, second: Tensor) -> Tensor:
    """(N,) the IoU of (N, 5) rotated boxes, row by row. `structures.rotated` has the method."""
    to_second = _rotation_matrices(-second[:, 4])
    corners = first.new_tensor([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
    corners = corners * first[:, None, 2:4] @ _rotation_matrices(first[:, 4])
    starts = (corners + (first - second)[:, None, :2]) @ to_second  # (N, 4, 2)
    sides, half = starts.roll(-1, 1) - starts, second[:, None, 2:4] / 2
    divisors = sides.where(sides.abs() > _TINY, _TINY)
    crossings = [starts[..., :1] * 0, (-half - starts) / divisors, (half - starts) / divisors]
    along = torch.cat(crossings, dim=2).clamp(0, 1).sort(dim=2).values
    outline = (starts[:, :, None] + along[..., None] * sides[:, :, None]).flatten(1, 2)
    outline = outline.maximum(-half).minimum(half)
    (x, y), (next_x, next_y) = outline.unbind(2), outline.roll(-1, 1).unbind(2)
    shared = (x * next_y - y * next_x).sum(dim=1).abs() / 2
    return shared / (first[:, 2] * first[:, 3] + second[:, 2] * second[:, 3] - shared + _TINY)


def _rotation_matrices(degrees: Tensor) -> Tensor:
    radians = degrees * (torch.pi / 180)
    cos, sin = radians.cos(), radians.sin()
    return torch.stack([cos, sin, -sin, cos], dim=1).reshape(-1, 2, 2)
