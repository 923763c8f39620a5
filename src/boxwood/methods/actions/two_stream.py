"""`two-stream`: one network on frames and one on stacked optical flow, fused late.

Simonyan and Zisserman, "Two-Stream Convolutional Networks for Action Recognition in Videos", 2014;
Wang et al., "Temporal Segment Networks", 2016, for the mean over snippets.
"""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from boxwood.features.optical_flow import FLOW_STRIDE
from boxwood.methods.actions.frame_pool import load_clip_network
from boxwood.methods.actions.layers import (
    conv_stack,
    crop_to_motion,
    decode_flow,
    encode_fields,
    normalise_motion,
)
from boxwood.methods.actions.settings import TwoStreamSettings
from boxwood.methods.actions.training import MotionNetwork, train_fused

_CROP = 24  # cells a side
_DROPOUT = 0.3


class FlowStream(nn.Module):
    """A small network on snippets of stacked flow, each cropped to where the motion is."""

    def __init__(self, settings: TwoStreamSettings, classes: int) -> None:
        super().__init__()
        self.stack, width = settings.stack, settings.width
        self.convs = conv_stack(
            (2 * self.stack, width, 2),
            (width, 2 * width, 2),
            (2 * width, 2 * width, 1),
            (2 * width, 4 * width, 2),
        )
        self.head = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(8 * width, classes))

    def forward(self, flow: Tensor, others: Tensor) -> Tensor:
        """From (B, T, 2, H, W) flow to (B, classes) logits."""
        snippets = flow.reshape(-1, 2 * self.stack, *flow.shape[3:])
        crops = crop_to_motion(snippets, _CROP, jitter=self.training)
        windows = normalise_motion(crops.view(flow.shape[0], -1))
        features = encode_fields(self.convs, windows.view(crops.shape))
        features = features.view(-1, flow.shape[1] // self.stack, features.shape[1])
        return torch.as_tensor(self.head(features.mean(dim=1)))


class TwoStream(MotionNetwork):
    """Flow streams that train from scratch, and a frozen backbone. Frames are from `with_flow`."""

    USES_MUON = True

    def __init__(self, settings: TwoStreamSettings, classes: int, weights: Path | None) -> None:
        super().__init__(settings, classes, weights, settings.size // FLOW_STRIDE)
        self.members.extend(FlowStream(settings, classes) for _ in range(settings.members))

    def motion(self, frames: Tensor) -> Tensor:
        return decode_flow(frames).flatten(1)


train = partial(train_fused, TwoStream)
load = partial(load_clip_network, TwoStream)
