"""Measurements of regions, on curves and blobs of known size."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import cKDTree
from skimage.morphology import thin

from boxwood.errors import UsageError
from boxwood.structures import regions
from boxwood.structures.label_maps import run_lengths
from boxwood.structures.regions import measure_regions

SIDE = 320
GRID = np.indices((SIDE, SIDE)).reshape(2, -1).T
ALONG = np.linspace(0, 1, 1500)


def ribbon(points, width):
    """The pixels within half the width of a curve, with blunt ends, and the curve's length."""
    distances, nearest = cKDTree(points).query(GRID, distance_upper_bound=width / 2)
    inside = np.isfinite(distances)
    if not np.allclose(points[0], points[-1]):
        inside &= (nearest > 0) & (nearest < len(points) - 1)
    return inside.reshape(SIDE, SIDE), np.hypot(*np.diff(points, axis=0).T).sum()


def turned(x, y, degrees):
    points = (x + 1j * y) * np.exp(1j * np.radians(degrees))
    return np.c_[points.real, points.imag] + (160.3, 160.2)


def measure(mask, pixel_size=None):
    return measure_regions(mask.astype(np.uint8), ["a"], pixel_size)["a"]


CURVES = {
    "line": (240 * ALONG - 120, 0 * ALONG),
    "wave": (240 * ALONG - 120, 30 * np.sin(4 * np.pi * ALONG)),
    "arc": (90 * np.cos(4 * ALONG), 90 * np.sin(4 * ALONG)),
    "ring": (70 * np.cos(2 * np.pi * ALONG), 70 * np.sin(2 * np.pi * ALONG)),
}


@pytest.mark.parametrize("width", [3, 7, 15, 25])
@pytest.mark.parametrize("curve", CURVES)
def test_a_curve_has_its_length_and_width_at_any_angle(curve, width):
    if (curve, width) == ("wave", 25):
        width = 19  # a wider one would fold over itself
    for degrees in 0, 22, 45, 71:
        mask, length = ribbon(turned(*CURVES[curve], degrees), width)
        found = measure(mask)
        assert found.length == pytest.approx(length, rel=0.03)
        assert found.width == pytest.approx(mask.sum() / length, rel=0.03)


def test_branches_add_up_and_a_blob_adds_only_area():
    trunk, first = ribbon(turned(*CURVES["line"], 10), 5)
    branch, second = ribbon(turned(100 * ALONG, 0 * ALONG, 80), 5)
    blob = (np.hypot(*(GRID - 40).T) < 14).reshape(SIDE, SIDE)
    assert measure(blob)[::2] == (pytest.approx(np.pi * 14**2, rel=0.03), None)
    found = measure(trunk | branch | blob)
    assert found.length == pytest.approx(first + second, rel=0.03)
    assert found.width == pytest.approx(5, rel=0.05)


def test_a_ragged_edge_adds_no_length():
    mask, length = ribbon(turned(*CURVES["arc"], 0), 9)
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=mask.shape), 1.5)
    ragged = ndimage.gaussian_filter(mask.astype(float), 2) + 0.7 * noise > 0.5
    assert measure(ragged & ndimage.binary_dilation(mask, iterations=3)).length == pytest.approx(
        length, rel=0.03
    )


def test_a_pixel_size_gives_millimetres():
    labels = np.zeros((100, 200), np.uint8)
    labels[10:14, :] = 2
    found = measure_regions(labels, ["absent", "strip"], pixel_size=0.5)
    assert found["absent"] == (0, 0, None, None)
    assert found["strip"] == pytest.approx((200, 0.04, 100, 2), rel=0.01)
    with pytest.raises(UsageError, match="pixel size"):
        measure_regions(labels, ["a"], pixel_size=0)


@pytest.mark.parametrize("seed", range(6))
def test_random_masks_agree_with_scipy_and_scikit_image(seed):
    noise = np.random.default_rng(seed).normal(size=(60, 80))
    mask = ndimage.gaussian_filter(noise, seed / 2) > 0.05
    numbers, _ = ndimage.label(mask, np.ones((3, 3)))
    parts = [numbers[box] == n for n, box in enumerate(ndimage.find_objects(numbers), 1)]
    expected = [np.pad(part, 1) for part in parts if max(part.shape) >= 5]
    found = list(regions._connected_parts(mask))
    assert [part.tolist() for part in found] == [part.tolist() for part in expected]
    skeleton = np.pad(mask, 1)
    regions._thin(skeleton.ravel(), regions._NEIGHBOURS @ (82, 1))
    assert ndimage.label(skeleton, np.ones((3, 3)))[1] == len(parts)
    assert skeleton.sum() == pytest.approx(thin(mask).sum(), rel=0.1)
    assert measure(mask).area == mask.sum()
    np.testing.assert_array_equal(run_lengths(mask), mask)
