import numpy as np
import pytest
from generated import rows_of

from boxwood.features.resampling import halve
from boxwood.structures import nms, numpy_nms, tiling
from boxwood.structures.detections import Detections


@pytest.mark.parametrize("of", ["union", "smaller"])
@pytest.mark.parametrize("count", [0, 1, 400])
@pytest.mark.parametrize("overlap", [0.1, 0.5, 1.0])
def test_it_keeps_what_the_kernel_keeps(of, count, overlap):
    """Whole numbers give ties in score, overlaps on the threshold, and boxes without an area."""
    rng = np.random.default_rng(count)
    corners, sizes = rng.integers(0, 40, (count, 2)), rng.integers(0, 16, (count, 2))
    boxes = np.hstack([corners, corners + sizes]).astype(float)
    found = Detections(boxes, rng.integers(0, 20, count) / 20, rng.integers(0, 3, count))
    expected = nms.batched_nms(found, overlap, of)
    assert rows_of(numpy_nms.batched_nms(found, overlap, of)) == rows_of(expected)


@pytest.mark.parametrize("shape", [(2, 2), (601, 37), (512, 64), (1, 9), (9, 1)])
def test_tiling_halves_an_image_as_the_kernel_does(shape):
    rgb = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    np.testing.assert_array_equal(tiling.halve(rgb), halve(rgb))
