"""Inflating a 2D backbone in time, with full, pseudo-3D or depthwise 3D convolutions.

A clip's frames stay folded into the batch, as (B * T, C, H, W), so that the backbone's other layers
run unchanged, and each 3D convolution is computed by 2D ones. A clip is padded with copies of its
first and last frames, so that a still clip gives the 2D network's features until training begins.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from boxwood.nn.backbone import Backbone

_TAPS = 3  # a kernel's length in time

Inflate = Callable[[Any, int], nn.Module]  # from a 2D convolution and T, to its 3D form


class InflatedConv(nn.Module):
    """A 3D convolution whose weights start as a 2D one's, repeated N times and divided by N.

    Carreira and Zisserman, "Quo Vadis, Action Recognition?", CVPR 2017. The kernels for the frame
    before, the frame itself and the frame after lie side by side along the weight's inputs.
    """

    gain: Tensor

    def __init__(self, conv: Any, frames: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(conv.weight.detach().repeat(1, _TAPS, 1, 1) / _TAPS)
        self.bias, self.frames, self.groups = conv.bias, frames, conv.groups
        self.geometry = conv.stride, conv.padding, conv.dilation, conv.groups
        # That of a batch norm which the backbone has folded into the convolution.
        self.register_buffer("gain", getattr(conv, "gain", torch.ones(len(conv.weight), 1, 1, 1)))

    def forward(self, x: Tensor) -> Tensor:
        padded, weight = _pad_in_time(x, self.frames), self.weight * self.gain
        taps = [padded[:, n : n + self.frames] for n in range(_TAPS)]
        if self.groups == 1:
            return torch.conv2d(_fold(torch.cat(taps, dim=-1)), weight, self.bias, *self.geometry)
        # Stacked frames would no longer make a depthwise convolution, which has a fast kernel.
        parts = zip(taps, weight.chunk(_TAPS, dim=1), (None, self.bias, None), strict=True)
        before, now, after = (
            torch.conv2d(_fold(tap), kernel, bias, *self.geometry) for tap, kernel, bias in parts
        )
        return before + now + after


class _TemporalConv(nn.Conv2d):
    """A 1D convolution along time, which starts as the identity."""

    def __init__(self, channels: int, frames: int) -> None:
        super().__init__(channels, channels, (_TAPS, 1), bias=False)
        nn.init.dirac_(self.weight)
        self.frames = frames

    def forward(self, x: Tensor) -> Tensor:
        rows_of_pixels = _pad_in_time(x, self.frames).flatten(2, 3).permute(0, 3, 1, 2)
        mixed = super().forward(rows_of_pixels).permute(0, 2, 3, 1)  # (B, T, H * W, C)
        return _fold(mixed.reshape(-1, self.frames, x.shape[2], x.shape[3], x.shape[1]))


def pseudo_3d(conv: Any, frames: int) -> nn.Module:
    """The 2D convolution, and then a 1D one along time.

    Qiu and others, "Learning Spatio-Temporal Representation with Pseudo-3D Residual Networks",
    ICCV 2017.
    """
    return nn.Sequential(conv, _TemporalConv(len(conv.weight), frames))


def depthwise_3d(conv: Any, frames: int) -> nn.Module:
    """A 3 x 3 x 3 convolution of each channel alone.

    A depthwise convolution, as in a MobileNet, is inflated. Any other stays 2D, and is followed by
    a depthwise 3D one that starts as the identity.
    """
    channels = len(conv.weight)
    if conv.groups == channels:
        return InflatedConv(conv, frames)
    added = InflatedConv(
        nn.Conv2d(channels, channels, 3, 1, 1, groups=channels, bias=False), frames
    )
    with torch.no_grad():
        added.weight.zero_()[:, _TAPS // 2, 1, 1] = 1
    return nn.Sequential(conv, added)


def inflate(backbone: Backbone, form: Inflate, frames: int, *, bottom: bool, top: bool) -> None:
    """Make a backbone take (B * `frames`, H, W, 3) clips, and let all its layers learn.

    The spatial convolutions of its bottom half, its top half or both take the 3D `form`: see Xie
    and others, "Rethinking Spatiotemporal Feature Learning", ECCV 2018. The first stays 2D.
    """
    spatial = [name for name, layer in backbone.body.named_modules() if _is_spatial(layer)][1:]
    middle = len(spatial) // 2
    for name in spatial[0 if bottom else middle : None if top else middle]:
        backbone.body.set_submodule(name, form(backbone.body.get_submodule(name), frames))
    backbone.requires_grad_(True)


def _is_spatial(layer: Any) -> bool:
    """Whether it is a convolution, folded or not, with a kernel larger than 1 x 1."""
    is_conv = hasattr(layer, "groups") and hasattr(layer, "dilation")
    return is_conv and layer.weight.shape[-1] > 1


def _pad_in_time(x: Tensor, frames: int) -> Tensor:
    """From (B * T, C, H, W) to (B, T + 2, H, W, C)."""
    clips = x.permute(0, 2, 3, 1).reshape(-1, frames, x.shape[2], x.shape[3], x.shape[1])
    return torch.cat([clips[:, :1], clips, clips[:, -1:]], dim=1)


def _fold(clips: Tensor) -> Tensor:
    """From (B, T, H, W, C) to (B * T, C, H, W), with the channels last in memory."""
    return clips.flatten(0, 1).permute(0, 3, 1, 2)
