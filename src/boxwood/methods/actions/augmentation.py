"""Augmentation of clips and their motion fields, and the check of whether flips are safe."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

# Each is the largest change, as a natural logarithm.
_SPEED, _ZOOM, _ASPECT, _MAGNITUDE = 0.25, 0.4, 0.15, 0.3
_SHIFT = 0.25  # of half the frame
_NOISE = 0.7  # the largest std of added smooth noise, relative to the clip's RMS motion
_NOISE_CELLS = 4
_CHECKED_CLIPS = 2000
_FLIP_DEVIATIONS = 1.5  # the threshold of a sign test, in standard deviations


def random_window(length: int, window: int) -> tuple[NDArray[np.intp], float]:
    """The (window,) frames of a random part of a clip, and the factor by which it is sped up."""
    speed = float(_log_uniform(_SPEED, 1))
    span = min(window * speed, length)
    start = (length - span) * float(torch.rand(()))
    rows = (start + np.arange(window) * span / window).astype(np.intp)
    return rows.clip(max=length - 1), speed


def augment_flow(flow: Tensor, *, mirror: bool) -> Tensor:
    """Randomly zoom, shift, flip, scale and add noise to each (B, T, 2, H, W) flow clip."""
    count, length, _, height, width = flow.shape
    scales = _log_uniform(_ZOOM, count, 1) * _log_uniform(_ASPECT, count, 2)
    if mirror:
        scales[:, 0] *= 2 * torch.randint(2, (count,)) - 1
    shifts = _SHIFT * (2 * torch.rand(count, 2, 1) - 1)
    affine = torch.cat([scales.diag_embed(), shifts], dim=2)
    grid = functional.affine_grid(affine, [count, 1, height, width], align_corners=False)
    warped = functional.grid_sample(flow.flatten(1, 2), grid, "bilinear", "border", False)
    gains = (_log_uniform(_MAGNITUDE, count, 1) / scales).repeat(1, length)
    noise = torch.randn(count, 2 * length, _NOISE_CELLS, _NOISE_CELLS)
    strengths = flow.square().mean(dim=(1, 2, 3, 4)).sqrt()
    noise *= (_NOISE * torch.rand(count) * strengths).view(-1, 1, 1, 1)
    noise = functional.interpolate(noise, (height, width), mode="bilinear")
    return noise.addcmul_(warped, gains[..., None, None]).view(flow.shape)


def flips_are_safe(
    flows: Iterable[Tensor], labels: NDArray[np.int64], groups: NDArray[np.int64]
) -> bool:
    """Whether no class is the mirror image of another, as leftwards is of rightwards.

    Each clip's (T, 2, H, W) motion is matched to its nearest neighbour in another group. Flips are
    unsafe if mirrored neighbours turn significantly more matches wrong than right.
    """
    pairs = torch.stack([_direction_histograms(flow) for flow in flows]).numpy()
    rows = np.random.default_rng(0).permutation(len(pairs))[:_CHECKED_CLIPS]
    plain, mirrored, labels, groups = pairs[rows, 0], pairs[rows, 1], labels[rows], groups[rows]
    if any(len(set(groups[labels == label])) < 2 for label in set(labels)):
        groups = rows
    is_other = groups[:, None] != groups
    direct, flipped = plain @ plain.T * is_other, plain @ mirrored.T * is_other
    was_right = labels[direct.argmax(axis=1)] == labels
    is_right = labels[np.maximum(direct, flipped).argmax(axis=1)] == labels
    broken, fixed = np.sum(was_right & ~is_right), np.sum(is_right & ~was_right)
    return bool(broken - fixed <= _FLIP_DEVIATIONS * np.sqrt(broken + fixed))


def _direction_histograms(flow: Tensor) -> Tensor:
    """(2, D) unit vectors for a clip and its mirror image: motion by direction, place and time."""
    histograms = []
    for one in flow, flow.flip(3) * torch.tensor([-1, 1]).view(2, 1, 1):
        energy = torch.cat([one.relu(), (-one).relu()], dim=1).transpose(0, 1).square()
        parts = functional.adaptive_avg_pool3d(energy, 2).flatten()
        histograms.append(torch.cat([8 * energy.mean(dim=(1, 2, 3)), parts]).sqrt())
    return functional.normalize(torch.stack(histograms), dim=1)


def _log_uniform(limit: float, *shape: int) -> Tensor:
    return (limit * (2 * torch.rand(shape) - 1)).exp()
