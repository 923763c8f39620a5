"""Measuring how an image's light and position differ from the good images', and undoing the light.

Gains and a small shift are both linear in the logarithm of a thumbnail, so one weighted least
squares fit (Lucas and Kanade, 1981) gives all five. It trusts the cells that vary least.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

CELLS = 32  # along each side of a thumbnail
_USABLE_LEVELS = 12, 215  # darker cells are noisy, and brighter ones soon clip
_CLIPPED = 250  # a level from which the true one may be higher
_NOISE = 0.02  # of a cell's logarithm, at least
_USUAL_SHIFT = 0.01  # of the side
_MAX_RESIDUAL = 0.2  # of one cell's logarithm, so that a defect is not taken for a change of light
_EXPOSURE_MARGIN = math.log(1.25)  # that is corrected, beyond the range of the good images
_MAX_WHITE_BALANCE = 0.08  # of a channel's log gain; a larger change is the part's own colour


def shrink(planes: Tensor, size: tuple[int, int], side: int) -> Tensor:
    """(B, 3, side, side) from (B, 3, H, W) planes of this width and height, with antialiasing."""
    window = max(size[1] // side, 1), max(size[0] // side, 1)
    if window != (1, 1):
        planes = functional.avg_pool2d(planes, window)
    if size != (window[1] * side, window[0] * side):
        planes = functional.interpolate(planes, (side, side), mode="bilinear")
    return planes


class DriftCorrection(nn.Module):
    """Brings images of one size to the exposure and the white balance of the good ones."""

    mean: Tensor  # (3 * cells,) of the good thumbnails' logarithms
    basis: Tensor  # (5, 3 * cells) how they change with each part of the drift
    solver: Tensor  # (3 * cells, 5) its weighted pseudo-inverse
    exposures: Tensor  # (2,) the lowest and the highest log gain that is undone
    highlights: Tensor  # (1, 3, CELLS, CELLS) the brightest that is usual near each cell

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size, length = size, 3 * CELLS**2
        self.register_buffer("mean", torch.zeros(length))
        self.register_buffer("basis", torch.zeros(5, length))
        self.register_buffer("solver", torch.zeros(length, 5))
        self.register_buffer("exposures", torch.zeros(2))
        self.register_buffer("highlights", torch.zeros(1, 3, CELLS, CELLS))

    def thumbnails(self, planes: Tensor) -> Tensor:
        """From (B, 3, H, W) levels to (B, 3, CELLS, CELLS) logarithms."""
        return shrink(planes, self.size, CELLS).clamp(min=1).log()

    def measure(self, thumbnails: Tensor) -> Tensor:
        """(B, 5) the log gains of R, G and B, and the x and y shift as shares of the sides."""
        change = thumbnails.flatten(1) - self.mean
        rough = change @ self.solver
        residual = (change - rough @ self.basis).clamp(-_MAX_RESIDUAL, _MAX_RESIDUAL)
        return rough + residual @ self.solver

    def forward(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """The corrected (B, 3, H, W) levels from 0 to 255, and the (B, 5) drift."""
        drift = self.measure(self.thumbnails(planes))
        exposure = drift[:, :3].mean(dim=1, keepdim=True)
        balance = (drift[:, :3] - exposure).clamp(-_MAX_WHITE_BALANCE, _MAX_WHITE_BALANCE)
        exposure = exposure.maximum(self.exposures[:1]).minimum(self.exposures[1:])
        corrected = planes * (-exposure - balance).exp().reshape(-1, 3, 1, 1)
        # Darkening would turn a clipped white background grey.
        highlights = functional.interpolate(self.highlights, self.size[::-1], mode="bilinear")
        clipped = (planes - (_CLIPPED - 1)).clamp(0, 1)
        return corrected.maximum(clipped * highlights).clamp(max=255), drift

    def fit(self, thumbnails: Tensor, is_inspected: Tensor) -> None:
        """Learn from the `thumbnails` of good images, within a (CELLS, CELLS) mask."""
        mean = thumbnails.mean(dim=0)
        change = (thumbnails - mean).flatten(2)
        variance = (change - change.median(dim=2, keepdim=True).values).square().mean(dim=0)
        down, across = torch.gradient(mean, spacing=1 / CELLS, dim=(1, 2))
        variance += (_USUAL_SHIFT**2 * (down**2 + across**2)).flatten(1) + _NOISE**2
        low, high = _USABLE_LEVELS
        is_usable = ((mean.exp() > low) & (mean.exp() < high)).all(dim=0)
        weights = (is_usable + 1e-4) * is_inspected
        weights = (weights.flatten() / variance.mean(dim=0)).repeat(3)

        gains = torch.eye(3, device=mean.device).repeat_interleave(CELLS**2, dim=1)
        basis = torch.cat([gains, -across.reshape(1, -1), -down.reshape(1, -1)])
        normal = (basis * weights) @ basis.T + torch.eye(5, device=mean.device)  # a weak prior
        self.mean.copy_(mean.flatten())
        self.basis.copy_(basis)
        self.solver.copy_(torch.linalg.solve(normal, basis * weights).T)
        self.highlights.copy_(functional.max_pool2d(mean.exp()[None], 3, 1, 1))
        exposures = self.measure(thumbnails)[:, :3].mean(dim=1)
        self.exposures[0] = exposures.quantile(0.02) - _EXPOSURE_MARGIN
        self.exposures[1] = exposures.quantile(0.98) + _EXPOSURE_MARGIN
