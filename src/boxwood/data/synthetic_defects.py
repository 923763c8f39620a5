"""Synthetic defects as in CutPaste (Li et al., 2021), to rank methods without real defects."""

from dataclasses import replace

import numpy as np
from PIL import Image

from boxwood.data.dataset import Dataset
from boxwood.io.images import Rgb
from boxwood.runtime.scratch import scratch_folder

SYNTHETIC = "synthetic defect"  # their class
_MAX_IMAGES = 100


def with_synthetic_defects(good: Dataset, seed: int) -> Dataset:
    """The images, and damaged copies of some in a temporary folder, as a further class."""
    good = good.with_classes([*good.classes, SYNTHETIC])
    rng, folder, damaged = np.random.default_rng(seed), scratch_folder(), []
    for row in rng.permutation(len(good))[:_MAX_IMAGES]:
        sample, path = good.samples[row], folder / f"{row}.png"
        Image.fromarray(cut_paste(sample.read(), rng)).save(path, compress_level=1)
        name, label = f"{SYNTHETIC}/{sample.name}", len(good.classes) - 1
        damaged.append(replace(sample, name=name, path=path, label=label, white=None))
    return good.subset([*good, *damaged])


def cut_paste(rgb: Rgb, rng: np.random.Generator) -> Rgb:
    """A copy in which one patch is replaced by another, flipped and lighter or darker."""
    size = np.array(rgb.shape[:2])
    height, width = extent = np.ceil(size * rng.uniform(0.03, 0.15, 2)).astype(int)
    (y0, x0), (y1, x1) = (rng.uniform(0.15, 0.85, (2, 2)) * (size - extent)).astype(int)
    patch = rgb[y0 : y0 + height, x0 : x0 + width][::-1, ::-1] * rng.uniform(0.6, 1.4)
    damaged = rgb.copy()
    damaged[y1 : y1 + height, x1 : x1 + width] = patch.clip(0, 255)
    return damaged
