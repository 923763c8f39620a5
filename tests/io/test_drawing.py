from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import pdist

from boxwood.errors import OutputError
from boxwood.io import captions
from boxwood.io.captions import Caption, drawable_name
from boxwood.io.drawing import class_colour, draw_boxes, draw_detections, save_drawing
from boxwood.structures.detections import Detections

RED = (255, 0, 0)


def grey(height=120, width=160):
    return np.full((height, width, 3), 128, np.uint8)


def changed_pixels(image):
    return (np.asarray(image) != 128).any(axis=2)


def test_an_outline_lies_just_inside_the_box_edges():
    image, expected = grey(), np.zeros((120, 160), bool)
    expected[20:60, 10:50], expected[22:58, 12:48] = True, False
    assert (changed_pixels(draw_boxes(image, [[10, 20, 50, 60]], [RED])) == expected).all()
    assert (image == 128).all()


@pytest.mark.parametrize("box", [(0, 0, 9, 9), (150, 0, 160, 9), (-30, -30, 5, 5), (155, 115) * 2])
def test_captions_stay_whole_at_the_borders(box):
    def letters(box):
        return (
            np.asarray(draw_boxes(grey(), [box], [RED], [Caption("cell", " 0.93")]))[..., 1] > 128
        ).sum()

    assert letters(box) == letters((40, 50, 80, 90)) > 0


def test_captions_grow_with_the_image():
    def height(size):
        drawing = draw_boxes(grey(size, size), [(0, 200, 50, 250)], [RED], [Caption("cell")])
        return changed_pixels(drawing)[:200].any(axis=1).sum()

    assert height(2000) > 3 * height(500)


@pytest.fixture
def install_fonts(monkeypatch):
    """Makes the given folders the only ones with fonts."""

    def install(*folders):
        monkeypatch.setattr(captions, "_FONT_FOLDERS", [str(folder) for folder in folders])
        clear_font_caches()

    yield install
    clear_font_caches()


def clear_font_caches():
    for function in captions._installed_fonts, captions._find_font, captions.render_caption:
        function.cache_clear()


@pytest.mark.parametrize(("name", "shown"), [("célula", "celula"), ("猫", "class 0")])
def test_without_a_font_a_name_falls_back_to_ascii(install_fonts, caplog, name, shown):
    install_fonts()
    found = Detections([[20, 40, 90, 90]], [0.5], [0])
    assert draw_detections(grey(), found, [name]) == draw_detections(grey(), found, [shown])
    assert caplog.text.count("no installed font") == 1


def test_names_are_drawn_in_an_installed_font_that_has_their_letters(install_fonts, tmp_path):
    fonts = Path(pytest.importorskip("matplotlib").get_data_path(), "fonts")  # DejaVu has no CJK
    (tmp_path / "ASans.ttf").write_text("damaged")
    install_fonts(tmp_path, fonts)
    names = ["кот", "пёс", "γάτα", "célula", "celula"]
    assert [drawable_name(name, "?") for name in [*names, "猫"]] == [*names, "?"]
    found = Detections([[20, 40, 90, 90]], [0.5], [0])
    assert len({draw_detections(grey(), found, [name]).tobytes() for name in names}) == len(names)


def test_arabic_is_not_drawn_backwards_without_text_shaping(install_fonts, monkeypatch):
    install_fonts(Path(pytest.importorskip("matplotlib").get_data_path(), "fonts"))
    monkeypatch.setattr(captions.features, "check", lambda _: False)
    assert drawable_name("قطة", "class 0") == "class 0"


@pytest.mark.parametrize("seed", range(3))
def test_captions_leave_small_objects_visible(seed):
    corners = np.random.default_rng(seed).integers(0, 380, (80, 2))
    boxes = np.hstack([corners, corners + 20])
    plain = np.asarray(draw_boxes(grey(400, 400), boxes, [RED] * 80))
    captioned = draw_boxes(grey(400, 400), boxes, [RED] * 80, [Caption("cell", ": 0.93")] * 80)
    is_covered = (np.asarray(captioned) != plain).any(axis=2)
    assert is_covered.sum() > 5000
    assert max(is_covered[y0:y1, x0:x1].mean() for x0, y0, x1, y1 in boxes) <= 0.1


def test_an_outline_leaves_a_small_object_in_a_large_image_visible():
    drawing = draw_boxes(grey(3000, 3000), [(100, 100, 116, 116)], [RED])
    assert changed_pixels(drawing)[100:116, 100:116].mean() < 0.5


@pytest.mark.parametrize("size", [1, 40])
def test_a_long_name_on_a_tiny_image(size):
    found = Detections([[0, 0, size, size]], [1], [0])
    assert changed_pixels(draw_detections(grey(size, size), found, ["long\nname " * 99])).any()


def test_classes_differ_in_colour():
    colours = [class_colour(label) for label in range(1000)]
    assert len(set(colours)) == 1000
    assert pdist(colours[:80]).min() > 40


def test_a_drawing_too_long_for_jpeg_says_so(tmp_path):
    save_drawing(Image.new("RGB", (1, 65_500)), tmp_path / "at.jpg")
    with pytest.raises(OutputError, match="too long for JPEG"):
        save_drawing(Image.new("RGB", (1, 65_501)), tmp_path / "over.jpg")


def test_saving(tmp_path):
    drawing = draw_detections(grey(), Detections.empty(), [])
    for name, kind in (("a.JPG", "JPEG"), ("a.png", "PNG")):
        save_drawing(drawing, tmp_path / "new" / name)
        with Image.open(tmp_path / "new" / name) as saved:
            assert (saved.format, changed_pixels(saved).any()) == (kind, False)
    with pytest.raises(OutputError, match=r"a\.heic"):
        save_drawing(drawing, tmp_path / "a.heic")
