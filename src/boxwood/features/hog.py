"""Histograms of oriented gradients, normalised over blocks, from the orientation channels.

Dalal and Triggs, "Histograms of Oriented Gradients for Human Detection", CVPR 2005.

A histogram spans 2 x 2 of the pyramid's cells, and one starts at every cell, so a window takes
every second one. Each belongs to four blocks of 2 x 2 histograms and is kept once for each:
divided by the block's L2 norm, and clipped.
"""

from dataclasses import dataclass, replace

import numpy as np

from boxwood.features.channels import CHANNELS, ORIENTATIONS, Floats
from boxwood.features.pyramid import Pyramid, buffer_shape
from boxwood.features.resampling import Bytes
from boxwood.io.model_file import Arrays
from boxwood.runtime.jit import kernel
from boxwood.runtime.simd import LANES, aligned_zeros, load, sqrt, store, zeros

SPACING = 2  # cells from one histogram of a window to the next
BLOCKS = 4
CLIP = 0.4  # becomes the byte 255; the paper's 0.2 is for blocks of more bins
FLOOR = 200.0  # added to a block's norm, in summed bytes, so that noise is not amplified


@kernel
def _normalise(level: Bytes, width: int, sums: Floats, energy: Floats, out: Bytes) -> None:
    """`sums` and `energy` are zeros. The latter has a margin of `SPACING` on every side."""
    for y in range(len(level) - 1):
        for x in range(0, width - 1, LANES):
            squares = zeros()
            for k in range(ORIENTATIONS):
                c = CHANNELS - ORIENTATIONS + k
                upper = load(level, (y, c, x)) + load(level, (y, c, x + 1))
                total = upper + load(level, (y + 1, c, x)) + load(level, (y + 1, c, x + 1))
                store(sums, (y, k, x), total)
                squares += total * total
            store(energy, (SPACING + y, SPACING + x), squares)
        store(energy, (SPACING + y, SPACING + width - 1), zeros())
    for y in range(len(level) - 1):
        for x in range(0, width - 1, LANES):
            for block in range(BLOCKS):
                top, left = y + block // 2 * SPACING, x + block % 2 * SPACING
                bottom, right = top + SPACING, left + SPACING
                squares = load(energy, (top, left)) + load(energy, (top, right))
                squares += load(energy, (bottom, left)) + load(energy, (bottom, right))
                gain = 255 / CLIP / (sqrt(squares) + FLOOR)
                for k in range(ORIENTATIONS):
                    store(out, (y, k * BLOCKS + block, x), load(sums, (y, k, x)) * gain)


@dataclass(frozen=True, slots=True)
class BlockNormaliser:
    """HOG block normalisation. Orientation k in block b gives plane 4 * k + b."""

    planes = ORIENTATIONS * BLOCKS
    stride = 1

    def __call__(self, pyramid: Pyramid) -> Pyramid:
        cells = aligned_zeros(buffer_shape(pyramid.levels, self.planes), np.uint8)
        for top, height, width in pyramid.levels.tolist():
            pitch = width + 2 * LANES
            sums = np.empty((height, ORIENTATIONS, pitch), np.float32)
            energy = np.zeros((height + 2 * SPACING, pitch), np.float32)
            rows = slice(top, top + height)
            _normalise(pyramid.cells[rows], width, sums, energy, cells[rows])
        return replace(pyramid, cells=cells)

    def arrays(self) -> Arrays:
        """The arrays to save: none, as nothing is learnt."""
        return {}
