"""The network of `flow`: patch features at several scales, and the fusion of scores.

Features and scores are both taken relative to what good images show at the same position. So a
part that is missing or out of place stands out, although each of its patches is a normal one, and
an edge that always varies does not.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.nn.backbone import Backbone

_MAX_DIMENSIONS = 128
_VARIANCE_FLOOR = 1e-3  # of the mean variance, so that whitening does not amplify noise
_SHARED_SPREAD = 0.75  # the weight of all positions in one position's standard deviation
_WORST_CELLS = 4  # whose mean is an image's score
_EPSILON = 1e-6


class Scale(NamedTuple):
    """One way to describe a patch."""

    stride: int  # of the backbone's level
    window: int  # the side of the local average, in cells
    whitening: float  # 0 keeps the principal components' variances, and 1 makes them equal
    weight: float  # of its scores in the anomaly map


SCALES = (
    Scale(8, 3, 0.5, 0.1),  # sharpens outlines
    Scale(16, 1, 1.0, 0.3),  # spots and holes
    Scale(16, 3, 0.0, 0.5),  # stains, and small parts
    Scale(32, 3, 0.5, 0.1),  # the arrangement of parts
)
STRIDES = sorted({scale.stride for scale in SCALES})


class PatchEmbedding(nn.Module):
    """Averages one level locally, reduces it by PCA, and subtracts each position's mean."""

    projection: Tensor  # (channels, D)
    mean: Tensor  # (P, D)

    def __init__(self, scale: Scale, channels: int, size: int) -> None:
        super().__init__()
        self.scale, self.side = scale, size // scale.stride
        self.dimensions = min(channels, _MAX_DIMENSIONS)
        self.register_buffer("projection", torch.zeros(channels, self.dimensions))
        self.register_buffer("mean", torch.zeros(self.side**2, self.dimensions))

    def forward(self, level: Tensor) -> Tensor:
        """From (B, channels, side, side) to (B, P, D)."""
        return self._patches(level) @ self.projection - self.mean

    def fit_projection(self, level: Tensor) -> None:
        """Learn the PCA from a (B, channels, side, side) sample, for a mean variance of 1."""
        patches = self._patches(level).flatten(0, 1)
        covariance = torch.cov(patches.T, correction=0).cpu().double()
        variances, axes = torch.linalg.eigh(covariance)
        variances, axes = variances[-self.dimensions :].clamp(min=0), axes[:, -self.dimensions :]
        floor = _VARIANCE_FLOOR * variances.mean() + _EPSILON**2
        gains = (variances + floor) ** (-self.scale.whitening / 2)
        gains /= ((variances + floor) * gains**2).mean().sqrt()
        self.projection.copy_(axes * gains)

    def _patches(self, level: Tensor) -> Tensor:
        if (window := self.scale.window) > 1:
            level = functional.avg_pool2d(level, window, 1, window // 2, count_include_pad=False)
        return level.flatten(2).transpose(1, 2)


class PositionNorm(nn.Module):
    """Standardises patch scores by those of good images at the same position."""

    mean: Tensor  # (P,)
    std: Tensor  # (P,)

    def __init__(self, positions: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(positions))
        self.register_buffer("std", torch.ones(positions))

    def forward(self, scores: Tensor) -> Tensor:
        return (scores - self.mean) / self.std

    def fit(self, scores: Tensor) -> None:
        """Learn from the (N, P) scores of good images."""
        std = scores.std(dim=0, correction=0)
        self.mean.copy_(scores.mean(dim=0))
        self.std.copy_(std.lerp(std.mean(), _SHARED_SPREAD) + 0.01 * scores.std() + _EPSILON)


class PatchNetwork(nn.Module):
    """A frozen backbone, and a head at each scale that maps (B, P, D) patches to (B, P) scores."""

    def __init__(self, backbone: str, size: int, weights: Path | None, pretrained: bool) -> None:
        super().__init__()
        self.backbone = Backbone(backbone, STRIDES, pretrained=pretrained, weights=weights)
        self.backbone.requires_grad_(False)
        channels = dict(zip(STRIDES, self.backbone.channels, strict=True))
        self.embeddings = nn.ModuleList(
            PatchEmbedding(scale, channels[scale.stride], size) for scale in SCALES
        )
        self.norms = nn.ModuleList(PositionNorm(one.side**2) for one in self.scales)
        self.heads = nn.ModuleList()

    @property
    def scales(self) -> list[PatchEmbedding]:
        return [one for one in self.embeddings if isinstance(one, PatchEmbedding)]

    def levels(self, images: Tensor) -> list[Tensor]:
        """The backbone's (B, channels, side, side) features for each scale."""
        by_stride = dict(zip(STRIDES, self.backbone(images), strict=True))
        return [by_stride[scale.stride] for scale in SCALES]

    def embed(self, images: Tensor) -> list[Tensor]:
        """From (B, size, size, 3) RGB bytes to (B, P, D) patches at each scale."""
        return [one(level) for one, level in zip(self.scales, self.levels(images), strict=True)]

    def fit_norms(self, scores: Sequence[Tensor]) -> None:
        """Learn what is usual from the (N, P) scores of good images at each scale."""
        for norm, values in zip(self.norms, scores, strict=True):
            assert isinstance(norm, PositionNorm)
            norm.fit(values)

    def fuse(self, scores: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """From (B, P) scores at each scale to (B,) image scores and (B, rows, columns) maps."""
        side, maps = self.scales[0].side, []
        for one, norm, values in zip(self.scales, self.norms, scores, strict=True):
            cells = one.scale.weight * norm(values).reshape(-1, 1, one.side, one.side)
            maps.append(functional.interpolate(cells, (side, side), mode="bilinear"))
        fused = torch.cat(maps, dim=1).sum(dim=1)
        return fused.flatten(1).topk(_WORST_CELLS).values.mean(dim=1), fused

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """From (B, size, size, 3) RGB bytes to (B,) scores and (B, rows, columns) maps."""
        patches = self.embed(images)
        return self.fuse([head(one) for head, one in zip(self.heads, patches, strict=True)])
