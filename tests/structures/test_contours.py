import numpy as np
import pytest
from scipy import ndimage

from boxwood.structures.contours import outer_contours, simplify
from boxwood.structures.masks import signed_area


def extent(ring):
    return [*ring.min(axis=0), *ring.max(axis=0)]


def test_a_rectangle_is_scaled_to_the_image():
    logits = -np.ones((10, 20))
    logits[2:5, 4:12] = 1
    (ring,) = outer_contours(logits, (200, 50))
    assert extent(ring) == [40, 10, 120, 25]


def test_a_full_mask_has_the_corners_of_the_image():
    (ring,) = outer_contours(np.full((8, 8), 0.01), (80, 40))
    assert sorted(simplify(ring, 0.5).tolist()) == [[0, 0], [0, 40], [80, 0], [80, 40]]


def test_an_empty_mask_has_no_outline():
    assert outer_contours(-np.ones((8, 8)), (8, 8)) == []


def test_holes_are_filled_and_the_largest_region_is_first():
    logits = -np.ones((20, 20))
    logits[0:2, 0:2] = logits[5:15, 5:15] = 1
    logits[8:12, 8:12] = -1
    rings = outer_contours(logits, (20, 20))
    assert [extent(ring) for ring in rings] == [[5, 5, 15, 15], [0, 0, 2, 2]]


def test_a_circle_is_found_between_the_cells_and_simplified():
    y, x = np.mgrid[:64, :64] + 0.5
    (ring,) = outer_contours(20.3 - np.hypot(x - 30.2, y - 31.7), (640, 640))
    assert extent(ring) == pytest.approx([99, 114, 505, 520], abs=0.2)
    assert signed_area(ring) == pytest.approx(np.pi * 203**2, rel=0.002)
    corners = simplify(ring, 2)
    midpoints = (corners + np.roll(corners, 1, axis=0)) / 2
    assert len(corners) < len(ring) / 3
    assert np.hypot(*(midpoints - (302, 317)).T).min() > 203 - 2.1


@pytest.mark.parametrize("seed", range(20))
def test_extents_equal_those_of_scipys_regions(seed):
    mask = np.random.default_rng(seed).random((15, 23)) < 0.4
    regions, _ = ndimage.label(mask, np.ones((3, 3)))
    expected = [[x.start, y.start, x.stop, y.stop] for y, x in ndimage.find_objects(regions)]
    rings = outer_contours(np.where(mask, 1.0, -1.0), (23, 15))
    assert sorted(map(extent, rings)) == sorted(expected)
    assert all(len(simplify(ring, 5)) >= 3 for ring in rings)
