"""Segmentation and selective search, on images whose parts are known."""

import numpy as np
import pytest
from generated import scene
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import label

from boxwood.features.segmentation import PixelGraph
from boxwood.features.selective_search import selective_search
from boxwood.structures.boxes import iou


@given(st.integers(0, 99))
def test_segments_are_the_connected_patches_of_one_colour(seed):
    patches = np.random.default_rng(seed).integers(1, 4, (5, 6)).repeat(4, 0).repeat(4, 1)
    segments = PixelGraph(80 * patches[..., None].astype(np.float32)).segments(k=50, min_size=4)
    expected = label(patches, connectivity=1)
    assert (
        len(set(zip(segments.flat, expected.flat, strict=True)))
        == expected.max()
        == segments.max() + 1
    )


def test_no_segment_is_smaller_than_asked():
    noise = np.random.default_rng(0).uniform(0, 255, (40, 40, 3)).astype(np.float32)
    assert np.bincount(PixelGraph(noise).segments(k=10, min_size=25).ravel()).min() >= 25


@pytest.mark.parametrize("longest", [400, 100])
def test_objects_and_the_whole_image_are_proposed_once(longest):
    image, boxes = scene(np.random.default_rng(0))
    proposed = selective_search(np.asarray(image), longest=longest)
    assert iou(np.array([*boxes, (0, 0, *image.size)], float), proposed).max(axis=1).min() > 0.85
    assert len(np.unique(proposed, axis=0)) == len(proposed)
    np.testing.assert_array_equal(
        selective_search(np.asarray(image), 9, longest=longest), proposed[:9]
    )


@pytest.mark.parametrize(("height", "width"), [(1, 1), (1, 50), (30, 30)])
def test_a_flat_image_is_one_region(height, width):
    assert selective_search(np.zeros((height, width, 3), np.uint8)).tolist() == [
        [0, 0, width, height]
    ]
