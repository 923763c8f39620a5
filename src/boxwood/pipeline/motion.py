"""Telling the frames in which nothing moves, so that no model need run on them.

Each frame's block means, of luma and of chroma, are compared with those of the last frame that
changed. So slow motion adds up until it shows. The threshold follows the noise, which most blocks
share, whereas an object changes only a few.
"""

import math

import numpy as np
from numpy.typing import NDArray

from boxwood.io.images import Frame, as_lazy
from boxwood.io.video.blocks import BLOCK
from boxwood.runtime.jit import kernel
from boxwood.structures.affine import Size
from boxwood.structures.roi import WHOLE_IMAGE, RegionOfInterest
from boxwood.tracking.still_frames import SETTLING_FRAMES

# These are changes of a block's mean, in 8-bit levels.
_MIN_THRESHOLD, _MAX_THRESHOLD = 2.5, 16.0
_MAX_SHIFT = 2.0  # of the whole frame, as the light changes

_NOISE_FACTOR = 6.0  # in H.264, noise peaks at five times its upper quartile
_PATCH_FACTOR = 0.6  # of the threshold, for 2 x 2 blocks, which find larger but fainter objects
_NOISE_DECAY = 0.998  # a frame; a codec shows its full noise only at key frames
_REFRESH_SECONDS = 120.0  # the model runs this often in any case

_Sums = NDArray[np.int16]  # (rows, columns) of one plane
_AREA = BLOCK * BLOCK
_LARGEST_BIN = 8 * _AREA  # of the histogram of changes
_NOISE_SAMPLES = 2000  # blocks that go into it, at most


class MotionGate:
    """Judges the frames of one video, in order. Motion outside `roi` does not count."""

    def __init__(self, roi: RegionOfInterest = WHOLE_IMAGE) -> None:
        self._roi = roi
        self._reference: list[_Sums] = []
        self._masks: list[NDArray[np.bool_]] = []
        self._noise: list[float] = []  # of each plane, in levels
        self._size: Size | None = None  # of the first frame, to which `roi` refers
        self._view: object = None
        self._changed_at = -math.inf
        self._unchanged = 0  # frames since the reference

    def is_still(self, frame: Frame) -> bool:
        """Whether a model can skip this frame, having seen the same scene in several others."""
        if frame.block_sums is None:
            return False
        planes = [np.ascontiguousarray(sums) for sums in frame.block_sums()]
        if not all(sums.size for sums in planes):
            return False
        view = frame.connection, [sums.shape for sums in planes]
        is_recent = 0 <= frame.time - self._changed_at < _REFRESH_SECONDS
        if view != self._view:
            self._view = view
            self._start(frame, planes)
        elif is_recent and not any(map(self._has_changed, range(len(planes)), planes)):
            self._unchanged += 1
            return self._unchanged >= SETTLING_FRAMES
        self._reference, self._changed_at, self._unchanged = planes, frame.time, 0
        return False

    def _start(self, frame: Frame, planes: list[_Sums]) -> None:
        self._size = size = self._size or as_lazy(frame).size
        self._masks = [self._roi.mask(size, (s.shape[1], s.shape[0])) for s in planes]
        self._noise = [0.0] * len(planes)

    def _has_changed(self, plane: int, sums: _Sums) -> bool:
        shift, spread, peak, patch_peak = _measure(sums, self._reference[plane], self._masks[plane])
        noise = max(spread, _NOISE_DECAY * self._noise[plane])
        threshold = min(max(_NOISE_FACTOR * noise, _MIN_THRESHOLD), _MAX_THRESHOLD)
        if abs(shift) > _MAX_SHIFT or max(peak, patch_peak / _PATCH_FACTOR) > threshold:
            return True
        self._noise[plane] = noise  # only now, so that motion is never learnt as noise
        return False


@kernel
def _measure(
    sums: _Sums, reference: _Sums, mask: NDArray[np.bool_]
) -> tuple[float, float, float, float]:
    """How the blocks in a mask changed, in levels.

    Returns:
        The median change. Then, about it: half the range of the middle three quarters of the
        changes, the largest change of a block, and the largest of 2 x 2 blocks.
    """
    changes, inside = (sums - reference).ravel(), mask.ravel()
    histogram = np.zeros(2 * _LARGEST_BIN + 1, np.int32)
    for index in range(0, len(changes), 1 + inside.sum() // _NOISE_SAMPLES):
        change = min(max(changes[index], -_LARGEST_BIN), _LARGEST_BIN)
        histogram[change + _LARGEST_BIN] += inside[index]
    below = np.cumsum(histogram)
    low, median, high = np.searchsorted(below, below[-1] * np.array([0.125, 0.5, 0.875]))
    shift, peak, patch_peak = np.int16(median - _LARGEST_BIN), 0, 0
    for index in range(len(changes)):
        changes[index] = (changes[index] - shift) * inside[index]
        peak = max(peak, abs(changes[index]))
    grid = changes.reshape(sums.shape)
    for row in range(len(grid) - 1):
        upper, lower = grid[row], grid[row + 1]
        for x in range(len(upper) - 1):
            patch_peak = max(patch_peak, abs(upper[x] + upper[x + 1] + lower[x] + lower[x + 1]))
    return shift / _AREA, (high - low) / (2 * _AREA), peak / _AREA, patch_peak / (4 * _AREA)
