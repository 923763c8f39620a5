"""Undoing the drift of a production line: a small shift, and a change of exposure or colour."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

CELLS = 32  # along each side of a thumbnail
_MAX_SHIFT = 0.04  # of a side
_MIN_CORRELATION = 0.5  # of a typical good profile with their mean, for parts to be aligned at all
_USABLE_LEVELS = 3, 215  # darker cells are noisy, and brighter ones soon clip
_CLIPPED = 250  # a level from which the true one may be higher
_WHITE = 240  # brighter levels count as this, so that a small error in a gain does not tint white
_NOISE = 0.02  # of a cell's logarithm, at least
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


class Alignment(nn.Module):
    """Moves an image along one axis, by whole pixels, to where the good ones have their edges.

    An image's profile is its gradient along the axis, averaged across it. Textures and parts that
    lie anywhere have no common profile, and are not moved.
    """

    templates: Tensor  # (length - 1, K) the good images' mean profile, at each shift
    sources: Tensor  # (K, length) the pixel that each one is copied from
    shares: Tensor  # (K,) each shift, as a share of the length

    def __init__(self, axis: int, length: int) -> None:
        """`axis` is 2 for y or 3 for x, as in (B, 3, H, W) planes."""
        super().__init__()
        self.axis, self.length, reach = axis, length, math.ceil(_MAX_SHIFT * length)
        self.shifts = sorted(range(-reach, reach + 1), key=abs)  # a tie takes the smallest
        shifts = torch.tensor(self.shifts)
        self.register_buffer("templates", torch.zeros(length - 1, len(shifts)))
        self.register_buffer(
            "sources", (torch.arange(length) + shifts[:, None]).clamp(0, length - 1)
        )
        self.register_buffer("shares", shifts / length)

    def profile(self, grey: Tensor, mask: Tensor | None) -> Tensor:
        """From (B, 1, H, W) to (B, length - 1). Only pixels where `mask` is 1 count."""
        before, after = self._neighbours(grey)
        gradient = after - before
        if mask is not None:
            gradient = gradient * torch.mul(*self._neighbours(mask))
        return gradient.mean(dim=5 - self.axis).flatten(1)

    def forward(self, planes: Tensor, profile: Tensor) -> tuple[Tensor, Tensor]:
        """One image's (1, 3, H, W) planes in their place, and the (1,) shift that they had."""
        best = (profile @ self.templates).argmax(dim=1)
        sources = self.sources.index_select(0, best).flatten()
        return planes.index_select(self.axis, sources), self.shares.index_select(0, best)

    def fit(self, profiles: Tensor) -> None:
        """Learn from the (N, length - 1) profiles of good images."""
        aligned = profiles = functional.normalize(profiles, dim=1)
        for _ in range(3):
            mean = aligned.mean(dim=0)
            self.templates.copy_(torch.stack([_moved(mean, one) for one in self.shifts], dim=1))
            found = [self.shifts[row] for row in (profiles @ self.templates).argmax(dim=1)]
            aligned = torch.stack(
                [_moved(one, -by) for one, by in zip(profiles, found, strict=True)]
            )
        others = functional.normalize(aligned.sum(dim=0) - aligned, dim=1)
        if (aligned * others).sum(dim=1).median() < _MIN_CORRELATION:
            self.templates.zero_()

    def _neighbours(self, values: Tensor) -> tuple[Tensor, Tensor]:
        count = self.length - 1
        return values.narrow(self.axis, 0, count), values.narrow(self.axis, 1, count)


def _moved(profile: Tensor, shift: int) -> Tensor:
    return functional.pad(profile, (shift, -shift))


class LightCorrection(nn.Module):
    """Brings images of one size to the exposure and the white balance of the good ones.

    A channel's log gain is the weighted mean of how its thumbnail's logarithm differs from theirs.
    The cells that vary least among them weigh most.
    """

    mean: Tensor  # (3, CELLS**2) of the good thumbnails' logarithms
    weights: Tensor  # (CELLS**2, 1) with a sum of 1
    exposures: Tensor  # (2,) the lowest and the highest log gain that is undone
    highlights: Tensor  # (1, 3, CELLS, CELLS) the brightest that is usual near each cell

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("mean", torch.zeros(3, CELLS**2))
        self.register_buffer("weights", torch.zeros(CELLS**2, 1))
        self.register_buffer("exposures", torch.zeros(2))
        self.register_buffer("highlights", torch.zeros(1, 3, CELLS, CELLS))

    def thumbnails(self, planes: Tensor) -> Tensor:
        """From (B, 3, H, W) levels to (B, 3, CELLS**2) logarithms."""
        return shrink(planes, self.size, CELLS).clamp(min=1).log().flatten(2)

    def measure(self, thumbnails: Tensor) -> Tensor:
        """(B, 3) the log gains of R, G and B."""
        change = thumbnails - self.mean
        rough = change @ self.weights
        residual = (change - rough).clamp(-_MAX_RESIDUAL, _MAX_RESIDUAL)
        return (rough + residual @ self.weights).flatten(1)

    def forward(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """The corrected (B, 3, H, W) levels from 0 to 255, and the (B, 3) log gains they had."""
        gains = self.measure(self.thumbnails(planes))
        exposure = gains.mean(dim=1, keepdim=True)
        balance = (gains - exposure).clamp(-_MAX_WHITE_BALANCE, _MAX_WHITE_BALANCE)
        exposure = exposure.maximum(self.exposures[:1]).minimum(self.exposures[1:])
        corrected = planes * (-exposure - balance).exp().reshape(-1, 3, 1, 1)
        # Darkening would turn a clipped white background grey.
        highlights = functional.interpolate(self.highlights, self.size[::-1], mode="bilinear")
        clipped = (planes - (_CLIPPED - 1)).clamp(0, 1)
        return corrected.maximum(clipped * highlights).clamp(max=_WHITE), gains

    def fit(self, thumbnails: Tensor, is_inspected: Tensor) -> None:
        """Learn from the `thumbnails` of good images, within a (CELLS, CELLS) mask."""
        self.mean.copy_(thumbnails.mean(dim=0))
        levels, (low, high) = self.mean.exp(), _USABLE_LEVELS
        is_usable = ((levels > low) & (levels < high)).all(dim=0)
        weights = (is_usable + 1e-4) * is_inspected.flatten() + 1e-9
        weights /= (thumbnails.var(dim=0, correction=0).mean(dim=0) + _NOISE**2) ** 2
        self.weights.copy_(weights[:, None] / weights.sum())

        self.highlights.copy_(functional.max_pool2d(levels.view_as(self.highlights), 3, 1, 1))
        exposures = self.measure(thumbnails).mean(dim=1)
        self.exposures[0] = exposures.quantile(0.02) - _EXPOSURE_MARGIN
        self.exposures[1] = exposures.quantile(0.98) + _EXPOSURE_MARGIN
