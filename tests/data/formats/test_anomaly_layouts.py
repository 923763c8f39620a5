"""Good images, defective ones and masks, as the usual data sets lay them out."""

from collections import Counter

import numpy as np
import pytest
from labelled import kinds, lay_out
from PIL import Image, ImageFilter

from boxwood.data.formats.mvtec import is_good_name, read_defect_mask
from boxwood.data.formats.reading import read_dataset
from boxwood.errors import LabelError


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=90)


def mask(number, first=255, second=255):
    """Two defects, at a place that tells the masks apart."""
    pixels = np.zeros((64, 96), np.uint8)
    pixels[8:24, 8 + number : 24 + number], pixels[40:56, 64:80] = first, second
    return pixels


def photographs(root, pattern, count):
    rng = np.random.default_rng(0)
    for number in range(count):
        save(root / pattern.format(number), rng.integers(0, 256, (64, 96, 3), np.uint8))


def write(root, good, defective, masks, good_count=8):
    photographs(root, good, good_count)
    photographs(root, defective, 3)
    for number in range(3):
        save(root / masks.format(number), mask(number))


LAYOUTS = [
    ("good/{}.jpg", "NG/crack/{}.jpg", "mask/crack/{}.png"),
    ("normal/{}.png", "abnormal/{}.png", "masks/{}.png"),
    ("OK/{}.png", "NOK/{}.png", "GT/{}_gt.png"),
    ("good/{}.png", "bad/{}.png", "bad/{}_mask.png"),
    ("good/{}.png", "bad/images/{}.png", "bad/labels/{}.png"),
    ("good/{}.png", "bad/{}.png", "drawn/{}.png"),
    ("photos/defect-free/{}.png", "photos/defect/{}.png", "annotations/defect/{}.png"),
    ("Data/Images/Normal/{}.JPG", "Data/Images/Anomaly/{}.JPG", "Data/Masks/Anomaly/{}.png"),
    ("train/ok/{}.bmp", "test/ko/{}.bmp", "ground_truth/ko/{}.png"),
    ("train/good/{}.png", "test/cut/{}.png", "ground_truth/cut/{}/000.png"),
    ("train/good/rgb/{}.png", "test/cut/rgb/{}.png", "test/cut/gt/{}.png"),
    ("OK/S1/{}.jpg", "NG/BX/S2/{}.jpg", "NG/BX/S2/{}.png"),
    ("NODefect_images/a/{}.png", "Defect_images/{}.png", "Mask_images/{}_mask1.png"),
]


@pytest.mark.parametrize("good_count", [2, 8])
@pytest.mark.parametrize("wrapper", ["", "sets/pcb_test"])
@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout[2])
def test_every_image_is_read_and_each_mask_finds_its_own(tmp_path, layout, wrapper, good_count):
    write(tmp_path / wrapper, *layout, good_count)
    data = read_dataset(tmp_path)
    assert (data.task, data.problems) == ("inspect", ())
    assert data.object_counts().tolist() == [good_count, 3]
    assert bool(data.splits) == layout[0].startswith("train")
    for sample in data:
        expected = mask(int(sample.path.stem)) * sample.label
        np.testing.assert_array_equal(read_defect_mask(sample), expected > 0)


def test_mvtec_ad_2(tmp_path):
    masks = "test_public/ground_truth/bad/{}_regular_mask.png"
    write(tmp_path, "train/good/{}_regular.png", "test_public/bad/{}_regular.png", masks)
    for folder in "validation/good", "test_public/good", "test_private", "test_private_mixed":
        photographs(tmp_path, folder + "/{}_regular.png", 2 if "good" in folder else 9)
    data = read_dataset(tmp_path)
    assert {split: data.split(split).counts_by_name() for split in data.splits} == {
        "train": {"good": 8, "bad": 0},
        "val": {"good": 2, "bad": 0},
        "test": {"good": 2, "bad": 3},
    }
    assert [len(sample.masks) for sample in data if sample.label] == [1, 1, 1]
    assert Counter(kinds(data)) == {"unlabelled picture": 18}


def test_several_products_are_several_data_sets(tmp_path):
    for product in "candle", "cashew":
        write(tmp_path / product, *LAYOUTS[7])
    with pytest.raises(LabelError, match="more than one data set"):
        read_dataset(tmp_path)


def test_a_mask_that_fits_two_images_is_refused(tmp_path):
    write(tmp_path, "good/{}.png", "cut/{}.png", "mask/{}.png")
    photographs(tmp_path, "dent/{}.png", 3)
    with pytest.raises(LabelError, match=r"could be the mask of cut.0.png, dent.0.png"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("values", [(1, 3), (1, 255), (100, 255), (255, 255)])
def test_every_value_of_a_mask_is_a_defect(tmp_path, values):
    write(tmp_path, *LAYOUTS[1])
    save(tmp_path / "masks/0.png", mask(0, *values))
    sample = read_dataset(tmp_path).find("abnormal/0.png")
    np.testing.assert_array_equal(read_defect_mask(sample), mask(0) > 0)


@pytest.mark.parametrize("kind", ["16 bits", "on transparent black", "alpha alone", "colours"])
def test_masks_of_other_pixel_types(tmp_path, kind):
    write(tmp_path, "good/{}.png", "bad/{}.png", "mask/{}.png")
    for number in range(3):
        binary, black = mask(number), mask(number, 0, 0)
        pixels = {
            "16 bits": mask(number, 1, 3).astype(np.uint16),
            "on transparent black": np.dstack([binary, black, black, binary]),
            "alpha alone": np.dstack([black, black, black, binary]),
            "colours": np.dstack([mask(number, 128, 0), mask(number, 0, 255), black]),
        }
        save(tmp_path / f"mask/{number}.png", pixels[kind])
    found = read_defect_mask(read_dataset(tmp_path).find("bad/1.png"))
    np.testing.assert_array_equal(found, mask(1) > 0)


def test_masks_without_a_background_value_are_no_class(tmp_path):
    write(tmp_path, "good/{}.png", "bad/{}.png", "mask/{}.png")
    for number in range(3):
        save(tmp_path / f"mask/{number}.png", mask(number, 9, 9) + 50)
    with pytest.raises(LabelError, match="look like labels: mask"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_blurred_edges_are_no_defect(tmp_path, suffix):
    write(tmp_path, "good/{}.png", "bad/{}.png", "mask/{}." + suffix)
    blurred = Image.fromarray(mask(0)).filter(ImageFilter.GaussianBlur(1))
    blurred.save(tmp_path / f"mask/0.{suffix}")
    found = read_defect_mask(read_dataset(tmp_path).find("bad/0.png"))
    assert np.count_nonzero(found != (mask(0) > 0)) < 30


@pytest.mark.parametrize("name", ["not_ok", "NOK", "no good", "abnormal", "defective", "bypass"])
def test_names_of_defects_are_not_good(name):
    assert not is_good_name(name)


def test_a_guess_that_leaves_most_images_out_is_refused(tmp_path):
    write(tmp_path, "gut/g{}.png", "schlecht/{}.png", "masks/{}.png")
    with pytest.raises(LabelError, match=r"leave out 8 of its 11 images \(8 in gut/\)"):
        read_dataset(tmp_path)
    assert kinds(read_dataset(tmp_path, format="masks")) == ["most images left out"]


def test_fewer_images_without_masks_are_reported(tmp_path):
    write(tmp_path, "gut/g{}.png", "schlecht/{}.png", "masks/{}.png", good_count=2)
    assert kinds(read_dataset(tmp_path)) == ["unlabelled picture"] * 2


@pytest.mark.parametrize(
    "labels",
    [
        {"set/0.txt": "0 .5 .5 .1 .1", "set/classes.txt": "cat"},
        {"set/boxes.csv": "file,class,x1,y1,x2,y2\nset/0.png,cat,1,2,3,4"},
        {"classes.csv": "file,label\nset/0.png,cat"},
    ],
)
def test_no_reader_leaves_most_images_out_in_silence(tmp_path, labels):
    photographs(lay_out(tmp_path, labels), "set/{}.png", 1)
    photographs(tmp_path, "more/m{}.png", 3)
    assert kinds(read_dataset(tmp_path)) == ["most images left out"]


@pytest.mark.parametrize("format", ["folders", "good-images"])
def test_masks_are_never_read_as_photographs(tmp_path, format):
    write(tmp_path, "cat/{}.png", "dog/{}.png", "dog/masks/{}.png")
    assert len(read_dataset(tmp_path, format=format)) == 11


def test_photographs_in_a_folder_called_mask_are_a_class(tmp_path):
    photographs(tmp_path, "normal/{}.png", 3)
    photographs(tmp_path, "mask/{}.png", 3)
    assert read_dataset(tmp_path).counts_by_name() == {"mask": 3, "normal": 3}
