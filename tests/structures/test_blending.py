"""Masks from prototypes, against OpenCV's resizing and SciPy's connected components."""

import cv2
import numpy as np
import pytest
from scipy import ndimage

from boxwood.structures import blending
from boxwood.structures.masks import BoxMask


def resized(values, size):
    return cv2.resize(values.astype(np.float32), size, interpolation=cv2.INTER_LINEAR)


@pytest.mark.parametrize("seed", range(20))
def test_run_lengths_are_those_of_the_enlarged_cells(seed):
    rng = np.random.default_rng(seed)
    grey = rng.integers(0, 256, rng.integers(1, 12, 2), np.uint8)
    (x, y), (width, height) = rng.integers(-20, 45, 2), rng.integers(1, 70, 2)
    canvas = np.zeros((200, 200), np.float32)
    canvas[20 + y :, 20 + x :][:height, :width] = resized(grey, (width, height))
    expected = canvas[20:60, 20:70]
    mask = BoxMask(grey, np.array([x, y, x + width, y + height], float), (50, 40))
    is_clear = np.abs(expected - 127.5) > 0.01
    np.testing.assert_array_equal(np.asarray(mask)[is_clear], expected[is_clear] > 127.5)
    assert mask.runs.sum() == 50 * 40
    assert mask.runs[1:].all()
    sampled = mask.sample(np.arange(50) + 0.5, np.arange(40) + 0.5)
    np.testing.assert_allclose(255 * sampled, expected, atol=0.01)


def test_masks_are_made_as_the_manual_says(monkeypatch):
    monkeypatch.setattr(blending, "_SPECK", 0)
    rng = np.random.default_rng(0)
    prototypes = rng.normal(size=(8, 40, 50)).astype(np.float32)
    attention = rng.normal(size=(2, 8, 7, 7)).astype(np.float32)
    boxes = np.array([(20.0, 40, 100, 120), (16, 24, 176, 104)])
    regions = (12, 32, 108, 128), (4, 16, 188, 112)
    masks = blending.blend(prototypes, attention, boxes, (200, 160))
    for mask, maps, (x0, y0, x1, y1) in zip(masks, attention, regions, strict=True):
        crops = prototypes[:, y0 // 4 : y1 // 4, x0 // 4 : x1 // 4]
        logits = sum(resized(a, p.shape[::-1]) * p for a, p in zip(maps, crops, strict=True))
        expected = np.zeros((160, 200), bool)
        expected[y0:y1, x0:x1] = resized(logits, (x1 - x0, y1 - y0)) > 0
        assert (np.asarray(mask) != expected).sum() < 0.02 * expected.sum()


def test_boxes_outside_the_input_and_no_boxes():
    prototypes, attention = np.ones((1, 8, 8), np.float32), np.ones((2, 1, 7, 7), np.float32)
    boxes = np.array([(-50.0, -50, 90, 90), (100, 100, 100, 100)])
    whole, outside = blending.blend(prototypes, attention, boxes, (32, 32))
    assert np.asarray(whole).all()
    assert np.asarray(outside).sum() <= 16
    assert not np.asarray(blending.blend(-9 * prototypes, attention, boxes, (32, 32))[0]).any()
    assert blending.blend(prototypes, attention[:0], boxes[:0], (32, 32)) == ()


def test_a_speck_is_erased_but_not_a_large_piece_nor_one_behind_a_faint_link():
    logits = np.full((1, 20, 30), -9, np.float32)
    logits[0, 2:10, 2:10] = logits[0, 2:10, 20:24] = logits[0, 5, 13] = logits[0, 16, 16] = 9
    logits[0, 5, 10:13] = -1
    attention, box = np.ones((1, 1, 7, 7), np.float32), np.array([(0.0, 0, 120, 80)])
    (mask,) = blending.blend(logits, attention, box, (120, 80))
    expected = logits[0] > 0
    expected[16, 16] = False
    np.testing.assert_array_equal(np.asarray(mask)[2::4, 2::4], expected)


@pytest.mark.parametrize("seed", range(10))
def test_connected_components_are_scipys(seed):
    bitmap = np.random.default_rng(seed).random((25, 30)) < 0.55
    expected, count = ndimage.label(bitmap)
    pieces = blending._connected_components(bitmap)
    assert len(set(pieces)) == len(set(zip(pieces, expected[bitmap], strict=True))) == count
