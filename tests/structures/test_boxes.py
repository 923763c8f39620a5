import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pycocotools import mask

from boxwood.structures import boxes as geometry

# Quarter pixels in a small space, so that boxes often touch, nest, coincide or are empty.
corner, extent = st.integers(-20, 40), st.integers(0, 40)
xywh = st.lists(st.tuples(corner, corner, extent, extent), min_size=1, max_size=6).map(
    lambda rows: np.array(rows) / 4
)


def edges(rows):
    return np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:]])


@given(xywh, xywh)
def test_iou_equals_pycocotools(first, second):
    expected = mask.iou(first, second, [0] * len(second))
    assert_allclose(geometry.iou(edges(first), edges(second)), expected)
    n = min(len(first), len(second))
    assert_allclose(geometry.paired_iou(edges(first[:n]), edges(second[:n])), expected.diagonal())


@given(xywh, xywh)
def test_ioa_equals_pycocotools_overlap_with_a_crowd(boxes, crowds):
    expected = mask.iou(boxes, crowds, [1] * len(crowds))
    assert_allclose(geometry.ioa(edges(boxes), edges(crowds)), expected)


@given(xywh)
def test_clip_keeps_the_part_in_the_image(rows):
    inside = mask.iou(rows, np.array([[0.0, 0, 8, 5]]), [1])[:, 0] * rows[:, 2] * rows[:, 3]
    assert_allclose(geometry.areas(geometry.clip(edges(rows), 8, 5)), inside)


@given(xywh)
def test_centres_and_sizes_give_the_boxes_back(rows):
    boxes = edges(rows)
    assert_allclose(geometry.from_centres(geometry.centres(boxes), geometry.sizes(boxes)), boxes)


def test_no_boxes_give_an_empty_table():
    assert geometry.iou(np.empty((0, 4)), np.ones((3, 4))).shape == (0, 3)
