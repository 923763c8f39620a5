"""The network of `patchcore`: from a whole image of any size to its score and anomaly map.

A frozen backbone sees the image shrunk to a square, which shows what is missing or misplaced. It
also sees a large image in detail, which is the same as tiles without their seams.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.io.model_file import Arrays
from boxwood.models.letterbox import PAD_VALUE
from boxwood.nn.backbone import Backbone
from boxwood.nn.drift import CELLS, Alignment, LightCorrection, shrink
from boxwood.nn.patch_features import PositionNorm

STRIDES = 8, 16  # of the two levels that make a patch; the grid of patches has the coarser
_MASK_STRIDE = 4  # input pixels for each cell of the region's mask
_DIMENSIONS = 128  # of a patch, after PCA
_SHRINKAGE = 0.01  # of the mean variance, added to the descriptors' covariance
_WORST_CELLS = 4  # whose mean is a map's score
_WHOLE_WEIGHT = 0.5  # of the descriptor's score, beside the patches'
_SUM_SPREAD = 1.25  # about the standard deviation of that sum among good images
_PLACE_HANDICAP = 1.0  # deviations; good parts differ more by position than otherwise
_COVERED = -1.0  # the score of a patch, in deviations, under which a bank need not gain it
_EPSILON = 1e-6


class Bank(nn.Module):
    """Scores each patch of one view by its distance to the nearest patch of a good image."""

    patches: Tensor  # (M, D), centred
    centre: Tensor  # (1, D); or (P, D), so that a usual patch in an unusual place stands out

    def __init__(self, view: int, grid: tuple[int, int], length: int, *, by_position: bool) -> None:
        """`grid` is the view's columns and rows of patches, and `length` is D."""
        super().__init__()
        self.view, self.grid, self.by_position = view, grid, by_position
        positions = grid[0] * grid[1]
        self.register_buffer("patches", torch.zeros(1, length))
        self.register_buffer("centre", torch.zeros(positions if by_position else 1, length))
        self.norm, self.scale = PositionNorm(positions), Standardiser()

    def distances(self, patches: Tensor) -> Tensor:
        """From (B, P, D) to (B, P)."""
        queries = patches - self.centre
        # With one more column, the product includes the bank's norms and is read only once.
        extended = functional.pad(queries, (0, 1), value=1.0)
        bank = torch.cat([self.patches, self.patches.square().sum(dim=1, keepdim=True) / -2], dim=1)
        closeness = (extended @ bank.t()).amax(dim=2)
        return (queries.square().sum(dim=2) - 2 * closeness).clamp(min=0).sqrt()

    def forward(self, distances: Tensor) -> tuple[Tensor, Tensor]:
        """From (B, P) to (B,) scores and (B, 1, rows, columns) maps, in good images' deviations."""
        cells = self.scale(self.norm(distances))
        return _worst(cells), cells.reshape(-1, 1, *self.grid[::-1])

    def fit_scale(self, distances: Tensor) -> None:
        """Learn what is usual from the (N, P) distances of good images that are not in the bank."""
        self.norm.fit(distances)
        self.scale.fit(_worst(self.norm(distances)))

    def add(self, patches: Tensor) -> None:
        """Keep those of one image's (1, P, D) patches that could raise its score."""
        is_uncovered = self.scale(self.norm(self.distances(patches))) > _COVERED
        self.patches = torch.cat([self.patches, (patches - self.centre)[is_uncovered]])


def _worst(cells: Tensor) -> Tensor:
    return cells.topk(_WORST_CELLS).values.mean(dim=1)


def _centred(maps: Tensor) -> Tensor:
    """(B, 1, rows, columns) maps at twice the resolution, moved up and left by half a patch.

    A strided convolution centres each patch on its cell's first pixel.
    """
    doubled = functional.interpolate(maps, scale_factor=2.0, mode="bilinear")
    return functional.pad(doubled[:, :, 1:, 1:], (0, 1, 0, 1), mode="replicate")


class Standardiser(nn.Module):
    """Gives the scores of good images a mean of 0 and a standard deviation of 1."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(1))
        self.register_buffer("std", torch.ones(1))

    def forward(self, scores: Tensor) -> Tensor:
        return (scores - self.mean) / self.std

    def fit(self, scores: Tensor) -> None:
        """Learn from (N,) scores."""
        self.mean.copy_(scores.mean())
        self.std.copy_(scores.std(correction=0) + 0.01 * scores.mean().abs() + _EPSILON)


class Gaussian(nn.Module):
    """Scores an image by the Mahalanobis distance of its descriptor (Rippel et al., 2020)."""

    mean: Tensor  # (C,)
    whitening: Tensor  # (C, C)

    def __init__(self, length: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(length))
        self.register_buffer("whitening", torch.eye(length))
        self.scale = Standardiser()

    def distances(self, descriptors: Tensor) -> Tensor:
        """From (B, C) to (B,)."""
        return ((descriptors - self.mean) @ self.whitening).square().sum(dim=1).sqrt()

    def fit(self, descriptors: Tensor) -> None:
        """Learn from the (N, C) descriptors of good images."""
        variances, axes = _principal_axes(descriptors)
        self.mean.copy_(descriptors.mean(dim=0))
        self.whitening.copy_(
            axes / (variances + _SHRINKAGE * variances.mean() + _EPSILON**2).sqrt()
        )

    def widen(self, descriptor: Tensor) -> None:
        """Stretch the distribution towards a (C,) descriptor, until its distance is a usual one."""
        whitened = (descriptor - self.mean) @ self.whitening
        if (distance := whitened.norm()) > self.scale.mean:
            direction, excess = whitened / distance, 1 - self.scale.mean / distance
            self.whitening -= excess * torch.outer(self.whitening @ direction, direction)


def _principal_axes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The (C,) variances of (N, C) rows in ascending order, and their axes as (C, C) columns."""
    variances, axes = torch.linalg.eigh(torch.cov(rows.T.cpu(), correction=0).double())
    return variances.clamp(min=0).float(), axes.float()


class Features(NamedTuple):
    """What the backbone makes of a batch."""

    drifts: Tensor  # (B, 5) the log gains of R, G and B, and the x and y shift as shares
    views: Sequence[Tensor]  # (B, P, C) patches of the shrunk image, and of a large one in detail

    @property
    def descriptors(self) -> Tensor:
        """(B, C) the mean patch of the shrunk image."""
        return self.views[0].mean(dim=1)


def _planes(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2).float()


class PatchCoreNetwork(nn.Module):
    """Takes (1, H, W, 3) RGB bytes of one size. It has a detail view unless that is the square."""

    projections: Tensor  # (views, C, D)
    good_drifts: Tensor  # (N, 5) of the good images, to tell when the set-up has changed
    mask: Tensor | None  # (1, 1, rows, columns) 1 where the image is inspected, or else 0

    def __init__(self, backbone: Backbone, side: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.backbone, self.side, self.size = backbone.requires_grad_(False), side, size
        self.axes = [Alignment(3, size[0]), Alignment(2, size[1])]
        self.alignments, self.light = nn.ModuleList(self.axes), LightCorrection(size)
        channels = sum(backbone.channels)
        length = min(channels, _DIMENSIONS)
        sizes = dict.fromkeys([(side, side), size])
        grids = [(width // STRIDES[-1], height // STRIDES[-1]) for width, height in sizes]
        banks = [Bank(view, grid, length, by_position=False) for view, grid in enumerate(grids)]
        self.banks = [Bank(0, grids[0], length, by_position=True), *banks]
        self.heads = nn.ModuleList(self.banks)
        self.gaussian = Gaussian(channels)
        self.register_buffer("good_drifts", torch.zeros(0, 5))
        self.register_buffer("projections", torch.zeros(len(grids), channels, length))
        self.register_buffer("mask", None)

    def make_room(self, weights: Arrays) -> None:
        """Give the buffers whose lengths training decides those of these saved weights."""
        for number, bank in enumerate(self.banks):
            count = len(weights[f"heads.{number}.patches"])
            bank.patches = torch.empty(count, bank.patches.shape[1])
        self.good_drifts = torch.empty(weights["good_drifts"].shape)
        if "mask" in weights:
            self.mask = torch.empty(1, 1, *self.mask_grid[::-1])

    @property
    def mask_grid(self) -> tuple[int, int]:
        """The columns and rows of `mask`."""
        return self.size[0] // _MASK_STRIDE, self.size[1] // _MASK_STRIDE

    def fit_drift(self, images: Callable[[], Iterable[Tensor]]) -> None:
        """Learn the usual position and light. Each call of `images` yields the same good ones."""
        profiles = [self._profiles(_planes(image)) for image in images()]
        for axis, along in zip(self.axes, zip(*profiles, strict=True), strict=True):
            axis.fit(torch.cat(along))
        thumbnails = [self.light.thumbnails(self._aligned(image)[0]) for image in images()]
        is_inspected = torch.ones(CELLS, CELLS, dtype=torch.bool)
        if self.mask is not None:
            is_inspected = functional.adaptive_avg_pool2d(self.mask, CELLS) > 0.5
        self.light.fit(torch.cat(thumbnails), is_inspected)

    def extract(self, images: Tensor) -> Features:
        """Undo the drift, and describe the patches of each view."""
        planes, shifts = self._aligned(images)
        planes, gains = self.light(planes)
        planes, drifts = self._masked(planes), torch.cat([gains, shifts], dim=1)
        views = [shrink(planes, self.size, self.side), planes][: len(self.projections)]
        return Features(drifts, [self._patches(view) for view in views])

    def fit_projections(self, views: Sequence[Tensor]) -> None:
        """Learn each view's PCA from (N, C) patches."""
        for projection, patches in zip(self.projections, views, strict=True):
            projection.copy_(_principal_axes(patches)[1][:, -projection.shape[1] :])

    def project(self, features: Features) -> list[Tensor]:
        """The (B, P, D) patches of each view."""
        return [patches @ self.projections[view] for view, patches in enumerate(features.views)]

    def fuse(self, distances: Sequence[Tensor], whole: Tensor) -> tuple[Tensor, Tensor]:
        """(B,) scores, and (B, rows, columns) maps that peak at them.

        Args:
            distances: Each bank's, as (B, P).
            whole: (B,) the Gaussian's distances.
        """
        pairs = zip(self.banks, distances, strict=True)
        scores, maps = zip(*(bank(one) for bank, one in pairs), strict=True)
        local = torch.stack([scores[0] - _PLACE_HANDICAP, *scores[1:]], dim=1).amax(dim=1)
        total = (local + _WHOLE_WEIGHT * self.gaussian.scale(whole)) / _SUM_SPREAD
        # A defect that only the detail view sees is judged apart, in the same deviations.
        for detail in scores[2:]:
            total = total.maximum(detail)

        grid = [2 * side for side in self.banks[-1].grid[::-1]]
        resized = [functional.interpolate(_centred(one), grid, mode="bilinear") for one in maps]
        cells = torch.cat(resized, dim=1).amax(dim=1)
        # The descriptor has no position, so its share goes to the cells that stand out most.
        low, high = cells.amin(dim=(1, 2), keepdim=True), cells.amax(dim=(1, 2), keepdim=True)
        prominence = (cells - low) / (high - low + _EPSILON)
        peaks = total.reshape(-1, 1, 1)
        cells = (cells + prominence * (peaks - high)).minimum(peaks)
        return total, cells

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        """Every output of the graph, by name. Training reads the views."""
        features = self.extract(images)
        views = self.project(features)
        distances = [bank.distances(views[bank.view]) for bank in self.banks]
        scores, maps = self.fuse(distances, self.gaussian.distances(features.descriptors))
        outputs = {"scores": scores, "maps": maps, "drifts": features.drifts}
        return outputs | {f"view{number}": one for number, one in enumerate(features.views)}

    def _pixel_mask(self) -> Tensor | None:
        return None if self.mask is None else functional.interpolate(self.mask, self.size[::-1])

    def _masked(self, planes: Tensor) -> Tensor:
        mask = self._pixel_mask()
        return planes if mask is None else planes * mask + PAD_VALUE * (1 - mask)

    def _profiles(self, planes: Tensor) -> list[Tensor]:
        grey, mask = planes.mean(dim=1, keepdim=True), self._pixel_mask()
        return [axis.profile(grey, mask) for axis in self.axes]

    def _aligned(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(1, 3, H, W) levels that are grey outside the region, and the (1, 2) shift they had."""
        planes, shifts = _planes(images), []
        for axis, profile in zip(self.axes, self._profiles(planes), strict=True):
            planes, shift = axis(planes, profile)
            shifts.append(shift)
        return self._masked(planes), torch.stack(shifts, dim=1)

    def _patches(self, planes: Tensor) -> Tensor:
        """(B, P, C): both levels, averaged over three cells each way."""
        fine, coarse = self.backbone(planes.permute(0, 2, 3, 1))
        level = torch.cat([functional.avg_pool2d(fine, 2), coarse], dim=1)
        level = functional.avg_pool2d(level, 3, 1, 1, count_include_pad=False)
        return level.flatten(2).transpose(1, 2)
