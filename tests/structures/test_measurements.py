"""Generated shapes of known size are the oracle."""

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from boxwood.errors import UsageError
from boxwood.structures import masks
from boxwood.structures.detections import Detections
from boxwood.structures.measurements import measure
from boxwood.structures.outlines import RunLengths

ANGLES = np.arange(-90, 90, 7.0)


def detections_of(*bitmaps):
    encoded = [coco_mask.encode(np.asfortranarray(one, np.uint8)) for one in bitmaps]
    boxes = coco_mask.toBbox(encoded)
    boxes[:, 2:] += boxes[:, :2]
    runs = tuple(RunLengths(*one["size"], one["counts"].decode()) for one in encoded)
    return Detections(boxes, np.ones(len(runs)), np.zeros(len(runs)), runs)


def measure_turned(is_inside, length, width):
    """A shape at each of `ANGLES`, off the pixel grid. `is_inside` spans -1 to 1 on both axes."""
    rng, side, bitmaps = np.random.default_rng(0), int(np.hypot(length, width)) + 20, []
    for angle in np.radians(ANGLES):
        y, x = np.indices((side, side)) - side / 2 + rng.random((2, 1, 1))
        along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        bitmaps.append(is_inside(2 * along / length, 2 * across / width))
    return measure(detections_of(*bitmaps), None)


def rectangle(along, across):
    return np.maximum(abs(along), abs(across)) < 1


def ellipse(along, across):
    return np.hypot(along, across) < 1


def angle_errors(measured, period):
    return abs((measured.angle - ANGLES + period / 2) % period - period / 2)


@pytest.mark.parametrize(("shape", "filled"), [(rectangle, 1), (ellipse, np.pi / 4)])
@pytest.mark.parametrize(("length", "width"), [(40, 20), (60, 50), (120, 30), (300, 4)])
def test_shapes_of_known_size(shape, filled, length, width):
    measured = measure_turned(shape, length, width)
    np.testing.assert_allclose(measured.area, filled * length * width, rtol=0.03)
    np.testing.assert_allclose(measured.length, length, rtol=0.03)
    np.testing.assert_allclose(measured.width, width, atol=1)
    assert angle_errors(measured, 180).max() < 2
    assert not measured.at_edge.any()


@pytest.mark.parametrize("diameter", [6, 12, 20, 35, 100])
def test_a_disc_has_no_angle(diameter):
    measured = measure_turned(ellipse, diameter, diameter)
    assert np.isnan(measured.angle).all()
    np.testing.assert_allclose(measured.length, diameter, atol=0.6)


def test_a_square_is_measured_along_its_sides():
    measured = measure_turned(rectangle, 40, 40)
    np.testing.assert_allclose([measured.length, measured.width], 40, rtol=0.03)
    assert angle_errors(measured, 90).max() < 2
    assert abs(measured.angle).max() <= 45


def test_whole_pixels_are_exact_and_the_edge_is_marked():
    inner, tall, single, empty = np.zeros((4, 50, 80), bool)
    inner[10:20, 5:45], tall[:, 60:63], single[7, 7] = True, True, True
    measured = measure(detections_of(inner, tall, single, empty), None)
    table = np.c_[measured.area, measured.length, measured.width, measured.angle]
    expected = [(400, 40, 10, 0), (150, 50, 3, -90), (1, 1, 1, np.nan), (0, 0, 0, np.nan)]
    np.testing.assert_allclose(table, expected, atol=1e-6)
    assert measured.at_edge[:3].tolist() == [False, True, False]


def test_without_a_mask_a_rotated_box_and_then_a_box_is_measured():
    boxes = np.array([(70.0, 10, 100, 50)])
    upright = measure(Detections(boxes, [1], [0]), (100, 100), pixel_size=0.5).columns()
    assert list(upright) == ["area_mm2", "length_mm", "width_mm", "angle_deg", "at_edge"]
    np.testing.assert_equal(np.ravel([*upright.values()]), [300, 20, 15, np.nan, True])
    stand_in = masks.MaskField("").fill(boxes, (200, 100))
    found = Detections(boxes, [1], [0], stand_in, rotated_boxes=np.array([(85, 30, 44, 8, 60.0)]))
    assert np.ravel([*measure(found, None).columns().values()]).tolist() == [352, 44, 8, 60, False]


def test_a_microscopes_pixels_keep_their_digits():
    columns = measure(Detections([(5, 5, 17, 15)], [1], [0]), None, pixel_size=0.00012).columns()
    assert columns["area_mm2"].tolist() == [1.728e-6]


@pytest.mark.parametrize("pixel_size", [0, -1, np.nan, np.inf, "0.1"])
def test_a_wrong_pixel_size_is_refused(pixel_size):
    with pytest.raises(UsageError, match="positive number of millimetres"):
        measure(Detections.empty(), None, pixel_size)
