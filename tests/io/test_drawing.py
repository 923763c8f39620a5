import numpy as np
import pytest
from PIL import Image

from boxwood.errors import OutputError
from boxwood.io.drawing import class_colour, draw_boxes, draw_detections, save_drawing
from boxwood.structures.detections import Detections

RED = (255, 0, 0)


def grey(height=120, width=160):
    return np.full((height, width, 3), 128, np.uint8)


def inked(image):
    return (np.asarray(image) != 128).any(axis=2)


def test_an_outline_lies_just_inside_the_box_edges():
    image, expected = grey(), np.zeros((120, 160), bool)
    expected[20:60, 10:50], expected[22:58, 12:48] = True, False
    assert (inked(draw_boxes(image, [[10, 20, 50, 60]], [RED])) == expected).all()
    assert (image == 128).all()


@pytest.mark.parametrize("box", [(0, 0, 9, 9), (150, 0, 160, 9), (-30, -30, 5, 5), (155, 115) * 2])
def test_captions_stay_whole_at_the_borders(box):
    def letters(box):
        return (np.asarray(draw_boxes(grey(), [box], [RED], ["cell 0.93"]))[..., 1] > 128).sum()

    assert letters(box) == letters((40, 50, 80, 90)) > 0


def test_captions_grow_with_the_image():
    def height(size):
        drawing = draw_boxes(grey(size, size), [(0, 200, 50, 250)], [RED], ["cell"])
        return inked(drawing)[:200].any(axis=1).sum()

    assert height(2000) > 3 * height(500)


@pytest.mark.parametrize(("name", "shown"), [("célula", "celula"), ("猫", "class 0")])
def test_names_beyond_the_font_stay_readable(name, shown):
    found = Detections([[20, 40, 90, 90]], [0.5], [0])
    expected = draw_boxes(grey(), found.boxes, [class_colour(0)], [f"{shown}: 0.50"])
    assert draw_detections(grey(), found, [name]) == expected


@pytest.mark.parametrize("size", [1, 40])
def test_a_long_name_on_a_tiny_image(size):
    found = Detections([[0, 0, size, size]], [1], [0])
    assert inked(draw_detections(grey(size, size), found, ["long\nname " * 99])).any()


def test_classes_differ_in_colour():
    assert len({class_colour(label) for label in range(200)}) == 200


def test_saving(tmp_path):
    drawing = draw_detections(grey(), Detections.empty(), [])
    for name, kind in (("a.JPG", "JPEG"), ("a.png", "PNG")):
        save_drawing(drawing, tmp_path / "new" / name)
        with Image.open(tmp_path / "new" / name) as saved:
            assert (saved.format, inked(saved).any()) == (kind, False)
    with pytest.raises(OutputError, match=r"a\.heic"):
        save_drawing(drawing, tmp_path / "a.heic")
