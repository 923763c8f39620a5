"""The head of rotated boxes, trained by probabilistic IoU (Llerena and others, 2021).

None of its values jumps where the angle wraps. The angle is a vector at four times the angle, which
fixes the axes even of a square. The aspect ratio is a vector at twice the long side's angle.
As in IoU-Net, it also predicts its own IoU, which ranks exact boxes first.
"""

import torch
from torch import Tensor

from boxwood.nn.box_coding import centres, scale_by_exp, sizes
from boxwood.nn.heads.base import Features, Losses
from boxwood.nn.heads.cell import CellHead, Positives
from boxwood.nn.losses import binary_cross_entropy
from boxwood.nn.matching import Assignment
from boxwood.nn.postprocess import Predictions
from boxwood.nn.rotated_nms import paired_iou

_BOX_WEIGHT, _ANGLE_WEIGHT, _IOU_WEIGHT = 3.0, 0.5, 2.0
_SHIFT_UNIT = 0.1  # of the upright box's size


class AngleHead(CellHead):
    """Gives (N, 5) centre x, centre y, width, height and degrees clockwise."""

    def __init__(self, width: int) -> None:
        super().__init__(width, values=8)

    def decode(self, values: Tensor, boxes: Tensor) -> Tensor:
        shift, log_size, aspect, axes, _ = values.split([2, 1, 2, 2, 1], dim=1)
        radians = torch.atan2(axes[:, 1:], axes[:, :1]) / 4
        log_aspect = (aspect * _unit_vectors(2 * radians)).sum(dim=1, keepdim=True)
        log_sides = log_size + torch.cat([log_aspect, -log_aspect], dim=1) / 2
        upright = sizes(boxes)
        sides = scale_by_exp((upright[:, :1] * upright[:, 1:]).sqrt(), log_sides)
        centre = centres(boxes) + _SHIFT_UNIT * shift * upright
        return torch.cat([centre, sides, radians * (180 / torch.pi)], dim=1)

    def predict_with_iou(self, features: Features, found: Predictions) -> tuple[Tensor, Tensor]:
        """`predict`, and (N,) the IoU that each box is expected to have with its object's."""
        values = self.forward(features, found.rows * 0, found.rows)
        return self.decode(values, found.boxes), values[:, 7].sigmoid()

    def loss(self, features: Features, assignment: Assignment) -> Losses:
        return self.loss_on(features, assignment, [t.rotated_boxes for t in assignment.targets])

    def losses(self, positives: Positives) -> Losses:
        has_box = positives.expected[:, 0].isfinite()
        values, boxes, expected = (part[has_box] for part in positives)
        radians = expected[:, 4:].deg2rad()
        aspect = (expected[:, 2:3] / expected[:, 3:4]).log() * _unit_vectors(2 * radians)
        errors = values[:, 3:7] - torch.cat([aspect, _unit_vectors(4 * radians)], dim=1)
        decoded = self.decode(values, boxes)
        with torch.autocast(values.device.type, enabled=False):
            ious = paired_iou(decoded.detach(), expected).clamp(max=1)
        count = max(len(values), 1)
        return {
            "rotated box": _BOX_WEIGHT * _hellinger_distances(decoded, expected).sum() / count,
            "angle": _ANGLE_WEIGHT * errors.unflatten(1, (2, 2)).norm(dim=2).sum() / count,
            "rotated IoU": _IOU_WEIGHT * binary_cross_entropy(values[:, 7], ious).sum() / count,
        }


def _unit_vectors(radians: Tensor) -> Tensor:
    """(N, 2) for (N, 1) angles."""
    return torch.cat([radians.cos(), radians.sin()], dim=1)


def _covariances(rotated: Tensor) -> Tensor:
    """(3, N) xx, yy and xy of a uniform distribution over each of the (N, 5) boxes."""
    along, across = rotated[:, 2:4].T.square() / 12
    cos, sin = _unit_vectors(2 * rotated[:, 4:].deg2rad()).T * (along - across) / 2
    return torch.stack([(along + across) / 2 + cos, (along + across) / 2 - cos, sin])


def _hellinger_distances(first: Tensor, second: Tensor) -> Tensor:
    """(N,) between the Gaussians of paired rotated boxes. This is 1 - probabilistic IoU."""
    xx, yy, xy = (_covariances(first) + _covariances(second)) / 2
    determinant = (xx * yy - xy.square()).clamp(min=1e-6)
    x, y = (first[:, :2] - second[:, :2]).T
    mahalanobis = (yy * x.square() + xx * y.square() - 2 * xy * x * y) / determinant
    own = (first[:, 2:4].prod(dim=1) * second[:, 2:4].prod(dim=1) / 12**2).clamp(min=1e-6)
    bhattacharyya = mahalanobis / 8 + (determinant / own).log() / 2
    return (1 - (-bhattacharyya.clamp(min=0)).exp() + 1e-5).sqrt()
