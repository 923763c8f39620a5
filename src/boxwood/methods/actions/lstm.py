"""`lstm`: the features of `frame-pool`'s backbone, frame by frame, through an LSTM.

Donahue et al., "Long-term Recurrent Convolutional Networks", 2015. From a few clips, an LSTM on
pooled features alone learns the backgrounds. So it is given how the features change: the pooled
ones less their mean over the window, and the displacement of the early feature maps, after Sun et
al., "Optical Flow Guided Feature", 2018.
"""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.features.optical_flow import FLOW_STRIDE, FLOW_UNITS
from boxwood.methods.actions.frame_pool import load_clip_network
from boxwood.methods.actions.layers import (
    conv_stack,
    crop_to_motion,
    encode_fields,
    normalise_motion,
)
from boxwood.methods.actions.settings import LstmSettings
from boxwood.methods.actions.training import MotionNetwork, train_fused

_CROP = 16  # cells a side
_POOLED_WIDTH = 16  # of the projection of the pooled features
_POOLED_GAIN, _POOLED_DROPOUT = 0.1, 0.5
_DROPOUT = 0.3
_DAMPING = 0.05  # of the mean squared gradient, added where the gradients are inverted
_EPSILON = 1e-6


class LstmStream(nn.Module):
    """An LSTM over the changes of features, whose outputs are averaged and classified."""

    def __init__(self, settings: LstmSettings, features: int, classes: int) -> None:
        super().__init__()
        width = settings.width
        self.convs = conv_stack((2, width, 2), (width, 2 * width, 2), (2 * width, 2 * width, 1))
        self.project = nn.Sequential(
            nn.Dropout(_POOLED_DROPOUT), nn.Linear(features, _POOLED_WIDTH), nn.Tanh()
        )
        self.lstm = nn.LSTM(4 * width + _POOLED_WIDTH, settings.hidden)
        self.head = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(settings.hidden, classes))

    def forward(self, fields: Tensor, pooled: Tensor) -> Tensor:
        """From (B, T, 2, H, W) displacements and (B, T, D) features to (B, classes) logits."""
        crops = crop_to_motion(fields.flatten(1, 2), _CROP, jitter=self.training)
        motion = encode_fields(self.convs, normalise_motion(crops).view(-1, 2, _CROP, _CROP))
        changes = _POOLED_GAIN * self.project(pooled - pooled.mean(dim=1, keepdim=True))
        steps = torch.cat([motion.view(-1, fields.shape[1], motion.shape[1]), changes], dim=2)
        states, _ = self.lstm(steps.transpose(0, 1))
        return torch.as_tensor(self.head(states.mean(dim=0)))


def displacement(before: Tensor, after: Tensor) -> Tensor:
    """(B, 2, H, W) how far (B, C, H, W) feature maps moved in x and y, in cells, by Lucas-Kanade.

    The median is subtracted as camera motion, and cells that changed little are down-weighted.
    """
    before, after = _smooth(before), _smooth(after)
    padded = functional.pad((before + after) / 2, (1, 1, 1, 1), mode="replicate")
    dx = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2
    dy = (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2
    dt = after - before
    pairs = (dx, dx), (dx, dy), (dy, dy), (dx, dt), (dy, dt), (dt, dt)
    products = torch.stack([(first * second).mean(dim=1) for first, second in pairs], dim=1)
    xx, xy, yy, xt, yt, tt = _smooth(products).split(1, dim=1)
    damping = _DAMPING * (xx + yy).mean(dim=(2, 3), keepdim=True) + _EPSILON
    xx, yy = xx + damping, yy + damping
    moved = torch.cat([xy * yt - yy * xt, xy * xt - xx * yt], dim=1) / (xx * yy - xy * xy)
    ordered = moved.flatten(2).sort().values
    moved = moved - ordered[:, :, int(ordered.shape[2]) // 2, None, None]
    return torch.as_tensor(moved * tt / (tt + tt.mean(dim=(2, 3), keepdim=True) + _EPSILON))


def _smooth(maps: Tensor) -> Tensor:
    return functional.avg_pool2d(maps, 3, stride=1, padding=1, count_include_pad=False)


class Lstm(MotionNetwork):
    """LSTMs on a frozen backbone. Each input frame has the previous one in its last 3 channels."""

    STRIDES = FLOW_STRIDE, 32
    USES_MUON = True

    def __init__(self, settings: LstmSettings, classes: int, weights: Path | None) -> None:
        super().__init__(settings, classes, weights, settings.size // FLOW_STRIDE)
        features = self.head.in_features
        self.members.extend(
            LstmStream(settings, features, classes) for _ in range(settings.members)
        )

    def motion(self, frames: Tensor) -> Tensor:
        after, top = self.backbone(frames[..., :3])
        before, _ = self.backbone(frames[..., 3:])
        fields = displacement(before, after) * (FLOW_UNITS / self.side)
        return torch.cat([fields.flatten(1), top.mean(dim=(2, 3))], dim=1)


train = partial(train_fused, Lstm)
load = partial(load_clip_network, Lstm)
