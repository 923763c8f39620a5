"""Rotated boxes against Shapely."""

import numpy as np
import pytest
import shapely
from shapely import affinity

from boxwood.structures import rotated
from boxwood.structures.affine import Affine


def random_boxes(seed, count=40):
    rng = np.random.default_rng(seed)
    boxes = rng.uniform((0, 0, 1, 1, -200), (60, 60, 50, 50, 200), (count, 5))
    boxes[::2] = boxes[::2] // (10, 10, 10, 10, 45) * (10, 10, 10, 10, 45) + (0, 0, 10, 10, 0)
    return boxes  # every second one on a grid, so that many share sides and corners


def polygon(box):
    x, y, width, height, degrees = box
    upright = shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return shapely.set_precision(affinity.rotate(upright, degrees), 1e-8)


def polygon_iou(first, second):
    return first.intersection(second).area / first.union(second).area


@pytest.mark.parametrize("seed", range(3))
def test_iou(seed):
    boxes = random_boxes(seed)
    polygons = [polygon(box) for box in boxes]
    expected = [[polygon_iou(first, second) for second in polygons] for first in polygons]
    np.testing.assert_allclose(rotated.iou(boxes, rotated.canonical(boxes)), expected, atol=1e-6)


def test_a_positive_angle_turns_clockwise_on_the_screen():
    right_end = rotated.corners(np.array([[0, 0, 20, 0, 30.0]]))[0, 1]
    np.testing.assert_allclose(right_end, (10 * np.cos(np.pi / 6), 5))


def test_the_smallest_rectangle_around_a_polygon():
    for points in np.random.default_rng(0).normal(50, (20, 8), (30, 7, 2)):
        hull = shapely.MultiPoint(points).convex_hull
        found = rotated.from_convex_polygon(np.array(hull.exterior.coords)[:-1])
        assert found[2] * found[3] == pytest.approx(hull.minimum_rotated_rectangle.area)
        assert polygon(found).buffer(1e-6).contains(hull)


@pytest.mark.parametrize("scale", [(2, 2), (-0.5, 0.5), (3, -3), (1.02, 0.98)])
def test_transform(scale):
    boxes = rotated.canonical(random_boxes(0))
    moved = rotated.RotatedBoxField("").transform(boxes, Affine(scale, (7, -3), (99, 99)))
    for box, new in zip(boxes, moved, strict=True):
        expected = affinity.affine_transform(polygon(box), [scale[0], 0, 0, scale[1], 7, -3])
        assert polygon_iou(polygon(new), expected) > 0.97
    assert ((moved[:, 2] >= moved[:, 3]) & (moved[:, 4] >= -90) & (moved[:, 4] < 90)).all()
