"""What YOLO's rows, splits and missing label files mean."""

import json

import numpy as np
import pytest
import yaml
from labelled import BOX, IMAGE, kinds, lay_out

import boxwood
from boxwood.data.formats.reading import read_dataset
from boxwood.errors import LabelError

ROW = "0 0.2 0.6 0.2 0.4"
TRIANGLE = "0 0.1 0.4 0.3 0.4 0.2 0.8"


def labelled(count, folder=""):
    files = {f"images/{folder}{n}.png": IMAGE for n in range(count)}
    return files | {f"labels/{folder}{n}.txt": ROW for n in range(count)} | {"classes.txt": "cat"}


@pytest.mark.parametrize(
    "row",
    [
        f"{ROW} 0.15 0.5 2 0.25 0.7 2",
        f"{ROW} 0.15 0.5 2.000000 0 0 0 0.9 0.9 1",
        f"{ROW} 0.15 0.5 1 0.25 0.7 1",
        f"{ROW} 0.15 0.5 0.98 0.25 0.7 0.61 0.12 0.7 0.8 0.28 0.45 0.99",
        f"{ROW} 0.91 17",
        f"{ROW} 0.91 1",
        f"{TRIANGLE} 0.91",
        f"{TRIANGLE} 0.91 17",
        "0 0.1 0.4 0.3 0.4 0.3 0.8 0.1 0.8",
    ],
)
def test_extra_values_do_not_move_the_box(tmp_path, row):
    (sample,) = read_dataset(lay_out(tmp_path, {"a.txt": row, "a.jpg": IMAGE}))
    np.testing.assert_allclose(sample.truth.boxes, [BOX])


def test_rows_with_two_meanings_get_a_question(tmp_path):
    lay_out(tmp_path, {"a.txt": f"{ROW} 0.25 0.5", "a.jpg": IMAGE})
    with pytest.raises(LabelError, match="yolo_rows=polygons or --read yolo_rows=boxes"):
        read_dataset(tmp_path)
    for answer, box in [("boxes", BOX), ("polygons", [20, 20, 25, 30])]:
        (sample,) = read_dataset(tmp_path, yolo_rows=answer)
        np.testing.assert_allclose(sample.truth.boxes, [box])


@pytest.mark.parametrize("seed", range(10))
def test_star_shaped_polygons_are_never_taken_for_poses(tmp_path, seed):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 4 + seed, endpoint=False)
    rim = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    ring = (0.5 + rim * rng.uniform(0.03, 0.1, (len(rim), 1))).round(4)
    files = {"a.txt": "0 " + " ".join(map(str, ring.ravel())), "a.jpg": IMAGE}
    (sample,) = read_dataset(lay_out(tmp_path, files))
    expected = np.hstack([ring.min(axis=0) * IMAGE, ring.max(axis=0) * IMAGE])
    np.testing.assert_allclose(sample.truth.boxes, [expected])


@pytest.mark.parametrize(
    ("boxes", "name", "extra", "options", "kind"),
    [
        (18, "x", 2, {}, "background image"),
        (3, "x", 9, {}, "unlabelled picture"),
        (5, "x", 5, {}, "unlabelled picture"),
        (3, "bg_", 9, {}, "background image"),
        (3, "x", 9, {"unlabelled": "background"}, "background image"),
        (18, "x", 2, {"unlabelled": "skip"}, "unlabelled picture"),
    ],
)
def test_some_backgrounds_against_unfinished_labelling(tmp_path, boxes, name, extra, options, kind):
    files = labelled(boxes) | {f"images/{name}{n}.png": IMAGE for n in range(extra)}
    data = read_dataset(lay_out(tmp_path, files), **options)
    assert len(data) == boxes + (extra if kind == "background image" else 0)
    assert kinds(data) == [kind] * extra
    assert f"{extra} of the {boxes + extra} images" in data.problems[0].message


def test_an_image_whose_label_was_not_matched_is_not_background(tmp_path):
    files = labelled(9) | {"images/renamed.png": IMAGE, "labels/original.txt": ROW}
    data = read_dataset(lay_out(tmp_path, files))
    assert (len(data), kinds(data)) == (9, ["missing picture", "unlabelled picture"])


@pytest.mark.parametrize(
    "test", ["../test/images", "images/test/", "/old/images/test", "../x/images"]
)
def test_a_split_that_is_not_on_disk_is_absent(tmp_path, test):
    project = f"train: images/train\nval: images/val/\ntest: {test}\nnc: 1"
    files = labelled(1, "train/") | labelled(1, "val/") | {"data.yaml": project}
    data = read_dataset(lay_out(tmp_path, files))
    assert {name: len(own) for name, own in data.splits.items()} == {"train": 1, "val": 1}
    assert (data.classes, kinds(data)) == (("cat",), ["missing split"])


def test_label_studios_ids_number_the_classes(tmp_path):
    notes = json.dumps({"categories": [{"id": 1, "name": "dog"}, {"id": 0, "name": "cat"}]})
    files = labelled(1) | {"classes.txt": "dog\ncat", "notes.json": notes}
    assert read_dataset(lay_out(tmp_path, files)).counts_by_name() == {"cat": 1, "dog": 0}


@pytest.mark.parametrize("splits", ["", "train", "val", "test", "train test", "train val test"])
def test_a_written_data_yaml_has_train_and_val_and_reads_back(tmp_path, splits):
    for folder in [f"{split}/" for split in splits.split()] or [""]:
        lay_out(tmp_path / "set", labelled(1, folder))
    boxwood.convert(tmp_path / "set", tmp_path / "out", "yolo")
    project = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert all(any((tmp_path / "out" / project[key]).iterdir()) for key in ("train", "val"))
    assert sorted(read_dataset(tmp_path / "out").splits) == sorted(splits.split())
