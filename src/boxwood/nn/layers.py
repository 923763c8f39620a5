"""Necks, towers and prediction layers."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


def training_dilation(x: Tensor, weight: Tensor) -> int:
    """2 for a 1 x 1 convolution of a batch, and otherwise 1.

    Dilation does not change what such a convolution computes. But without it, PyTorch on one
    thread uses a slower kernel than oneDNN's.
    """
    return 2 if weight.shape[2:] == (1, 1) and x.shape[0] > 1 else 1


class _Conv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        dilation = training_dilation(x, self.weight)
        return torch.conv2d(x, self.weight, self.bias, self.stride, self.padding, dilation)


def conv_norm(inputs: int, outputs: int, kernel_size: int, stride: int = 1) -> nn.Sequential:
    """A convolution and a batch norm."""
    conv = _Conv(inputs, outputs, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def conv_leaky(inputs: int, outputs: int, kernel_size: int, stride: int = 1) -> nn.Sequential:
    """A convolution, a batch norm and a leaky ReLU."""
    return conv_norm(inputs, outputs, kernel_size, stride).append(nn.LeakyReLU(0.1, inplace=True))


def conv_relu(inputs: int, outputs: int, kernel_size: int) -> nn.Sequential:
    """A convolution, a batch norm and a ReLU."""
    return conv_norm(inputs, outputs, kernel_size).append(nn.ReLU(inplace=True))


def upsample(level: Tensor) -> Tensor:
    """Nearest-neighbour upsampling by two."""
    return functional.interpolate(level, scale_factor=2.0)


class FeaturePyramid(nn.Module):
    """Lin and others, "Feature Pyramid Networks for Object Detection", CVPR 2017."""

    def __init__(self, channels: Sequence[int], width: int, extra: int = 0) -> None:
        """`extra` levels follow the coarsest, each half the size of the one before."""
        super().__init__()
        self.lateral = nn.ModuleList(conv_norm(inputs, width, 1) for inputs in channels)
        self.smoothing = nn.ModuleList(conv_norm(width, width, 3) for _ in channels)
        self.extra = nn.ModuleList(nn.Conv2d(width, width, 3, 2, 1) for _ in range(extra))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        features = features[-len(self.lateral) :]  # a finer level is for a head
        merged = [conv(level) for conv, level in zip(self.lateral, features, strict=True)]
        for n in reversed(range(len(merged) - 1)):
            merged[n] = merged[n] + upsample(merged[n + 1])
        levels = [conv(level) for conv, level in zip(self.smoothing, merged, strict=True)]
        for n, conv in enumerate(self.extra):
            levels.append(conv(levels[-1].relu() if n else levels[-1]))
        return levels


class TopDownNeck(nn.Module):
    """A feature pyramid that does most of its work at the coarse levels, where cells are few.

    The coarsest level gathers context by spatial pyramid pooling (SPP). Unlike in `FeaturePyramid`,
    a level passes its convolutions before it is added to the finer one.
    """

    def __init__(self, channels: Sequence[int], width: int) -> None:
        """`channels` are those at strides 8, 16 and 32, or at the last two."""
        super().__init__()
        # Numbered from the coarsest, so that a neck without stride 8 has the same names.
        self.project = nn.ModuleList(conv_norm(inputs, width, 1) for inputs in channels[::-1])
        blocks = [
            nn.Sequential(_SpatialPyramidPooling(width), _ResidualBlock(width)),
            nn.Sequential(conv_relu(width, width, 3), _ResidualBlock(width)),
            conv_relu(width, width, 3),
        ]
        self.blocks = nn.ModuleList(blocks[: len(channels)])

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """The levels from the coarsest to the finest."""
        features = features[-len(self.blocks) :]  # a finer level is for a head
        levels: list[Tensor] = []
        for project, block, level in zip(self.project, self.blocks, features[::-1], strict=True):
            merged = project(level) + upsample(levels[-1]) if levels else project(level)
            levels.append(block(merged))
        return levels


class _SpatialPyramidPooling(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.merge = conv_relu(4 * width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        pooled = [x]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        return self.merge(torch.cat(pooled, dim=1))


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convs = nn.Sequential(conv_relu(width, width, 3), conv_norm(width, width, 3))

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.convs(x)).relu_()


class SingleLevelNeck(nn.Module):
    """The backbone's last two levels, summed at the finer stride."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.fine, self.coarse = (conv_norm(inputs, width, 1) for inputs in channels)
        self.mixing = conv_leaky(width, width, 3)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        return [self.mixing(self.fine(features[-2]) + upsample(self.coarse(features[-1])))]


class Tower(nn.Module):
    """Convolutions that all levels share. Each level has batch statistics of its own."""

    def __init__(self, width: int, depth: int, levels: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv2d(width, width, 3, 1, 1, bias=False) for _ in range(depth)
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for _ in range(levels * depth))

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        norms = iter(self.norms)
        for conv in self.convs:
            levels = [next(norms)(conv(level)).relu_() for level in levels]
        return list(levels)


class Predictor(nn.Conv2d):
    """An output layer, which predicts `values` numbers for each anchor of each cell."""

    def __init__(
        self, inputs: int, values: int, anchors: int = 1, kernel_size: int = 1, prior: float = 0.5
    ) -> None:
        """`prior` is where the sigmoid of each value starts."""
        super().__init__(inputs, values * anchors, kernel_size, padding=kernel_size // 2)
        assert self.bias is not None
        self.values = values
        nn.init.normal_(self.weight, std=0.1 / math.sqrt(inputs * kernel_size * kernel_size))
        nn.init.constant_(self.bias, math.log(prior / (1 - prior)))

    def feature_map(self, level: Tensor) -> Tensor:
        """(B, values * anchors, H, W) in float32."""
        return super().forward(level).float()

    def forward(self, level: Tensor) -> Tensor:
        """(B, H * W * anchors, values), by row, then column, then anchor."""
        maps = self.feature_map(level)
        if self.out_channels == self.values:  # one anchor; an int8 graph then needs no transpose
            return maps.permute(0, 2, 3, 1).reshape(maps.shape[0], -1, self.values)
        return maps.unflatten(1, (self.values, -1)).permute(0, 3, 4, 2, 1).flatten(1, 3)

    def on_rows(self, rows: Tensor) -> Tensor:
        """(R, anchors, values) for (R, inputs) pooled features."""
        flat = functional.linear(rows, self.weight.flatten(1), self.bias).float()
        return flat.unflatten(1, (self.values, self.out_channels // self.values)).transpose(1, 2)

    def on_levels(self, levels: Sequence[Tensor]) -> Tensor:
        """`forward` of every level, concatenated."""
        return torch.cat([self(level) for level in levels], dim=1)


class ClassPredictor(Predictor):
    """A predictor with a value for each class, then any background. `start` pairs them by name."""


def per_level(predictors: nn.ModuleList, levels: Sequence[Tensor]) -> Tensor:
    """(B, A, values) from each level by its own predictor, concatenated."""
    return torch.cat([layer(level) for layer, level in zip(predictors, levels, strict=True)], dim=1)
