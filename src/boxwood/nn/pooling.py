"""Features of one fixed size for regions of any size. Regions come as (R, 4) boxes an image."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops

_ONE_LEVEL_UP = 96.0, 192.0  # pixels a side from which a region is read at the next stride


def aligned_by_size(
    levels: Sequence[Tensor], strides: Sequence[int], regions: Sequence[Tensor], side: int
) -> Tensor:
    """(R, C, side, side) by RoIAlign, each region from the level that suits its size.

    The levels are laid side by side, so one call serves all, and no shape depends on the regions.
    """
    height = levels[0].shape[2]
    framed = [functional.pad(level.float(), (1, 1, 1, 1), "replicate") for level in levels]
    canvas = torch.cat([functional.pad(f, (0, 0, 0, height + 2 - f.shape[2])) for f in framed], 3)
    lefts = np.cumsum([1, *(level.shape[3] for level in framed[:-1])]).tolist()
    boxes = torch.cat([*regions])
    limits = boxes.new_tensor(_ONE_LEVEL_UP[: len(levels) - 1] or [torch.inf]) ** 2
    level = (ops.box_area(boxes)[:, None] >= limits).sum(dim=1)
    corners = boxes.new_tensor([(left, 1, left, 1) for left in lefts])
    cells = boxes / boxes.new_tensor(strides)[level, None] + corners[level]
    owners = torch.cat([torch.full_like(own[:, :1], n) for n, own in enumerate(regions)])
    rois = torch.cat([owners, cells], dim=1)
    return ops.roi_align(canvas, rois, side, sampling_ratio=1, aligned=True)


def position_sensitive(maps: Tensor, stride: int, regions: Sequence[Tensor], side: int) -> Tensor:
    """(R, values) from (B, values * side * side, H, W): each bin reads its own map; then a mean."""
    if torch.compiler.is_exporting():  # ONNX has no such operator: pool all, and keep the own bins
        every = ops.roi_align(maps, list(regions), side, 1 / stride, 2, aligned=True)
        own = torch.eye(side * side).view(-1, side, side) / side**2
        return (every.unflatten(1, (-1, side * side)) * own).sum(dim=(2, 3, 4))
    return ops.ps_roi_align(maps.float(), list(regions), side, 1 / stride, 2).mean(dim=(2, 3))
