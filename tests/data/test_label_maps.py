"""Labels as a class for each pixel, and telling regions from countable things."""

import numpy as np
import pytest
from labelled import kinds
from PIL import Image, ImageDraw
from regions import save, write_regions
from scipy import ndimage

import boxwood
from boxwood.data.label_maps import read_label_map
from boxwood.data.regions import why_regions
from boxwood.errors import LabelError
from boxwood.tasks.training import read_for_method

SHAPE = 96, 128


def write(folder, masks, legend=None):
    for number, mask in enumerate(masks):
        noise = np.random.default_rng(number).integers(0, 256, (*SHAPE, 3), np.uint8)
        save(folder / "images" / f"{number}.png", noise)
        save(folder / "masks" / f"{number}.png", np.asarray(mask, np.uint8))
    if legend:
        (folder / "class_names.txt").write_text(legend)
    return folder


def stripes(*values):
    """Horizontal bands of equal height."""
    rows = np.array(values, np.uint8)[np.arange(SHAPE[0]) * len(values) // SHAPE[0]]
    return np.repeat(rows[:, None], SHAPE[1], axis=1)


RED, GREEN, WHITE, BLACK = (200, 0, 0), (0, 200, 0), (255, 255, 255), (0, 0, 0)


@pytest.mark.parametrize(
    ("masks", "legend", "classes", "expected"),
    [
        ([(0, 255)], None, ["object"], [(0, 1)]),
        ([(0, 1), (0, 255)], None, ["object"], [(0, 1), (0, 1)]),
        ([(0, 1, 255), (0, 255)], None, ["object"], [(0, 1, 255), (0, 255)]),
        ([(0, 1), (0, 255)], "background\nrust", ["rust"], [(0, 1), (0, 255)]),
        ([(0, 128, 255)] * 4, None, ["128", "255"], [(0, 1, 2)]),
        ([(0, 10, 2), (2, 255), (0, 10), (2, 10)], None, ["2", "10"], [(0, 2, 1), (1, 255)]),
        ([(0, 1, 1, 2)], "sky\nroad\ncar", ["sky", "road", "car"], [(1, 2, 2, 3)]),
        ([(0, 1, 1, 1, 2)], "sky\nroad\nVoid", ["sky", "road"], [(1, 2, 2, 2, 255)]),
        ([(0, 0, 1, 2)], "unlabeled\nrust\noil, old", ["rust", "oil, old"], [(0, 0, 1, 2)]),
        ([(0, 5, 5, 5, 11)], "0,sky\n5,road\n11,void\n", ["sky", "road"], [(1, 2, 2, 2, 255)]),
        ([(RED, GREEN)] * 4, None, ["#00c800", "#c80000"], [(2, 1)]),
        ([(BLACK, WHITE), (RED, WHITE)] * 2, None, ["#c80000", "#ffffff"], [(0, 2), (1, 2)]),
        ([(RED, GREEN)], "soil:200,0,0\ncrop:0,200,0", ["soil", "crop"], [(1, 2)]),
    ],
)
def test_what_the_values_mean(tmp_path, masks, legend, classes, expected):
    data = boxwood.read_dataset(write(tmp_path, [stripes(*one) for one in masks], legend))
    assert list(data.classes) == classes
    for sample, values in zip(data, expected, strict=False):
        np.testing.assert_array_equal(read_label_map(sample), stripes(*values))


def test_a_list_that_may_start_at_0_or_at_1_is_refused(tmp_path):
    with pytest.raises(LabelError, match="which mask value is the background"):
        boxwood.read_dataset(write(tmp_path, [stripes(0, 1, 2)], "sky\nroad"))


def test_a_mask_of_another_size_is_a_problem(tmp_path):
    write(tmp_path, [stripes(0, 1), stripes(0, 1)[:50], stripes(0, 1)])
    data = boxwood.read_dataset(tmp_path)
    assert (len(data), kinds(data)) == (2, ["wrong size"])
    scaled = boxwood.read_dataset(tmp_path, wrong_size="scale")
    assert read_label_map(scaled.samples[1]).shape == SHAPE


def test_an_images_several_masks_are_joined(tmp_path):
    (write(tmp_path, [stripes(0)]) / "masks/0.png").unlink()
    for number, mask in enumerate([stripes(1, 0, 0), stripes(0, 0, 1), stripes(0, 1)[:50]]):
        save(tmp_path / f"masks/0_mask_{number}.png", mask)
    data = boxwood.read_dataset(tmp_path)
    assert kinds(data) == ["wrong size"]
    np.testing.assert_array_equal(read_label_map(data.samples[0]), stripes(1, 0, 1))


def test_a_mask_follows_its_images_exif_rotation(tmp_path):
    mask, exif = stripes(0, 0, 1), Image.Exif()
    exif[274] = 6
    image = Image.open(write(tmp_path, [mask]) / "images/0.png")
    image.save(tmp_path / "images/0.jpg", exif=exif)
    (tmp_path / "images/0.png").unlink()
    (sample,) = boxwood.read_dataset(tmp_path)
    np.testing.assert_array_equal(read_label_map(sample), np.rot90(mask, -1))


def test_classes_can_be_renamed_dropped_and_written_again(tmp_path):
    data = boxwood.read_dataset(write_regions(tmp_path / "in", train=2))
    labels = read_label_map(data.samples[0])
    only_lines = data.rename_classes({"line": "crack"}).with_classes(["crack"])
    expected = np.where(labels == 255, 255, labels == 2)
    np.testing.assert_array_equal(read_label_map(only_lines.samples[0]), expected)
    boxwood.convert(data, tmp_path / "masks", "masks")
    again = boxwood.read_dataset(tmp_path / "masks")
    np.testing.assert_array_equal(read_label_map(again.samples[0]), labels)
    assert why_regions(again)
    boxwood.convert(data, tmp_path / "coco", "coco")
    as_runs = boxwood.read_dataset(tmp_path / "coco")
    np.testing.assert_array_equal(read_label_map(as_runs.samples[0]), labels % 255)


def discs(seed, radii, numbered=False):
    mask = Image.new("L", SHAPE[::-1])
    for number, radius in enumerate(radii):
        x, y = 22 + 42 * (number % 3) + seed, 24 + 46 * (number // 3)
        ImageDraw.Draw(mask).circle((x, y), radius, number + 1 if numbered else 255)
    return mask


def crack(seed):
    heights = np.random.default_rng(seed).uniform(10, 80, 4)
    mask = Image.new("L", SHAPE[::-1])
    ImageDraw.Draw(mask).line(np.c_[[20, 50, 80, 110], heights].ravel().tolist(), 255, 3)
    return mask


def clouds(seed):
    noise = np.random.default_rng(seed).normal(size=SHAPE)
    return 255 * (ndimage.gaussian_filter(noise, 5) > 0.03)


@pytest.mark.parametrize(
    ("draw", "reason"),
    [
        (crack, "thin"),
        (lambda seed: stripes(0, 1, 2, 2), "stretch"),
        (lambda seed: discs(seed, [15]), "one area"),
        (lambda seed: discs(seed, [3, 18, 4, 12, 7, 16]), "different sizes"),
        (lambda seed: np.kron(np.arange(16).reshape(4, 4) % 5, np.ones((24, 32))), "cover most"),
        (clouds, "different sizes"),
        (lambda seed: discs(seed, [9, 10, 8, 11, 9]), None),
        (lambda seed: discs(seed, [3, 18, 4, 12, 7, 16][: seed + 1], numbered=True), None),
    ],
)
def test_auto_tells_regions_from_things(tmp_path, draw, reason, caplog):
    caplog.set_level("INFO")
    data = read_for_method(write(tmp_path, map(draw, range(6))), "auto")
    assert data.task == ("segment" if reason else "detect")
    assert not reason or (reason in caplog.text and "--method anchor-free" in caplog.text)
    assert read_for_method(tmp_path, "anchor-free").task == "detect"
    assert read_for_method(tmp_path, "unet").task == "segment"


def test_polygons_and_defect_masks_keep_their_tasks(outlined, plates, shapes):
    assert read_for_method(outlined, "auto").task == "detect"
    assert read_for_method(plates, "auto").task == "inspect"
    assert read_for_method(outlined, "unet").task == "segment"
    assert read_for_method(shapes, "unet").task == "detect"  # which training then refuses


@pytest.mark.parametrize(
    ("name", "task"), [("cracks", "segment"), ("nuclei", "detect"), ("pennfudan", "detect")]
)
def test_real_sets_get_their_tasks(shared_data, name, task):
    assert read_for_method(shared_data / name, "auto").task == task
