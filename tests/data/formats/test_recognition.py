"""No guess passes for a reading, and each label finds its own image."""

import json
import ntpath
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelled import BOX, IMAGE, kinds, lay_out

from boxwood.data.formats.frames import in_natural_order
from boxwood.data.formats.matching import ImageMatcher
from boxwood.data.formats.reading import read_dataset
from boxwood.errors import LabelError

ROW = "0 0.2 0.6 0.2 0.4\n"
CLASS_FOLDERS = {"day/img_1.png": IMAGE, "night/img_2.png": IMAGE}


def coco(name="a.jpg", classes=("cat",), **fields):
    return json.dumps(
        {
            "images": [{"id": 1, "file_name": name}],
            "categories": [{"id": n, "name": own} for n, own in enumerate(classes)],
            "annotations": [
                {"image_id": 1, "category_id": n, "bbox": [10, 20, 20, 20 + n], **fields}
                for n in range(len(classes))
            ],
        }
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("truth.txt", "img_1.png 1 2 3 4\nimg_2.png 1 2 3 4\n"),
        ("train.csv", "ImageId,Polygon\nimg_1.png,1 4 9 2 5 5\n"),
        ("train.csv", "image_id,PredictionString\nimg_1,cat 1 2 3 4\n"),
        ("export.ndjson", '{"data_row": {"external_id": "img_1.png"}}'),
        ("day/img_1.json", '{"asset": {}}'),
        ("truth.csv", "image,label,confidence\nimg_1.png,cat,3\n"),
        ("labels.xlsx", "PK"),
        ("truth.txt", "cat img_1.png\ndog img_2.png\n"),
        ("ground_truth/img_1.png", IMAGE),
    ],
)
def test_unknown_labels_are_named_and_their_folders_are_not_classes(tmp_path, name, text):
    lay_out(tmp_path, CLASS_FOLDERS | {name: text})
    with pytest.raises(LabelError, match=f"look like labels: {name}.*--format folders"):
        read_dataset(tmp_path)
    assert {"day", "night"} <= {*read_dataset(tmp_path, format="folders").classes}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("README.txt", "img_1.png is blurred"),
        ("first.txt", "day/img_1.png\nimg_2\n"),
        ("labels.txt", "day\nnight\n"),
        ("class_indices.json", '{"day": 0, "night": 1}'),
        ("answers.csv", "file_name,class,probability\nday/img_1.png,night,0.6\n"),
        ("answers.jsonl", '{"file_name": "day/img_1.png", "class": "night", "probability": 0.6}'),
    ],
)
def test_other_files_beside_class_folders_are_counted(tmp_path, name, text):
    data = read_dataset(lay_out(tmp_path, CLASS_FOLDERS | {name: text}))
    assert (data.format, data.unread_files) == ("folders", (tmp_path / name,))


def test_check_counts_unread_files_and_reports_unsupported_images(run, tmp_path):
    lay_out(tmp_path, CLASS_FOLDERS | {"day/b.dcm": "x", "notes.md": "x", "day/Thumbs.db": "x"})
    assert "Files not read: 2 (1 .dcm, 1 .md)" in run("check", tmp_path).stdout
    found = json.loads(run("check", tmp_path, "--json").stdout)
    assert len(found["unread_files"]) == 2
    assert [problem["kind"] for problem in found["problems"]] == ["unsupported image"]


@pytest.mark.parametrize("folders", [("seg_train", "seg_test"), ("training_set", "test_set")])
def test_split_folders_with_longer_names_are_not_classes(tmp_path, folders):
    files = {f"{folder}/{name}/a.png": IMAGE for folder in folders for name in ("cat", "dog")}
    data = read_dataset(lay_out(tmp_path, files))
    assert (data.classes, sorted(data.splits)) == (("cat", "dog"), ["test", "train"])


@pytest.mark.parametrize(
    "text",
    [
        '{"categories": [{"id": 0, "name": "cat"}], "info": {}}',
        '{"model": {"images": [1], "shapes": [], "from_name": "x"}}',
        '[{"place": "x", "coordinates": {"lat": 1}, "verified": true}]',
    ],
)
def test_a_key_alone_makes_no_format(tmp_path, text):
    files = {"classes.txt": "cat", "labels/a.txt": ROW, "images/a.jpg": IMAGE, "notes.json": text}
    assert read_dataset(lay_out(tmp_path, files)).format == "yolo"


@pytest.mark.parametrize(
    ("label", "image"),
    [
        ("0a1b2c3d-a", "a"),
        ("0a1b2c3d__a", "a"),
        ("17__a", "a"),
        ("a", "0a1b2c3d-a"),
        ("vue%20d%C3%A9tail", "vue détail"),
        ("0a1b2c3d-my_photo_1", "My photo (1)"),
        ("a.v2.jpeg", "a.v2"),
        ("a.dcm", "a"),
    ],
)
@pytest.mark.parametrize("format", ["yolo", "coco", "csv"])
def test_every_reader_matches_rewritten_names(tmp_path, label, image, format):
    labels = {
        "yolo": {f"labels/{label}.txt": ROW},
        "coco": {"result.json": coco(f"images/{label}.jpg")},
        "csv": {"a.csv": f"file,class,x1,y1,x2,y2\n{label}.jpg,cat,10,20,30,40"},
    }
    (sample,) = read_dataset(lay_out(tmp_path, labels[format] | {f"images/{image}.png": IMAGE}))
    np.testing.assert_allclose(sample.truth.boxes, [BOX])


def test_a_label_takes_no_image_that_is_anothers(tmp_path):
    files = {
        "20240101-a.txt": "0 .5 .5 .1 .1",
        "a.txt": ROW,
        "a.jpg": IMAGE,
        "classes.txt": "cat",
    }
    files |= {"11111111-b.txt": ROW, "22222222-b.jpg": IMAGE}
    data = read_dataset(lay_out(tmp_path, files))
    assert [(sample.name, len(sample.truth)) for sample in data] == [("a.jpg", 1)]
    assert kinds(data) == ["missing picture", "missing picture", "unlabelled picture"]


@given(st.sets(st.text("ab %2.-_", min_size=1, max_size=6), min_size=1, max_size=8))
def test_an_images_own_name_always_finds_it(tmp_path_factory, stems):
    root = tmp_path_factory.getbasetemp()
    images = [root / f"{stem}.jpg" for stem in stems]
    matcher = ImageMatcher(images)
    assert [matcher.locate(root / "labels.csv", image.name) for image in images] == images


@given(st.permutations(range(0, 120, 7)))
def test_natural_order_is_numeric_order(tmp_path_factory, numbers):
    root = tmp_path_factory.getbasetemp()
    ordered = in_natural_order(root / f"cam2_f{number}.jpg" for number in numbers)
    assert [int(path.stem[6:]) for path in ordered] == sorted(numbers)


def test_an_absent_coco_split_takes_no_namesakes(tmp_path):
    files = {f"annotations/instances_{split}.json": coco() for split in ("train", "test")}
    data = read_dataset(lay_out(tmp_path, files | {"train/a.jpg": IMAGE}))
    assert (list(data.splits), kinds(data)) == (["train"], ["missing picture"])


def test_a_split_with_scores_is_read_and_results_are_not(tmp_path):
    files = {"train.json": coco("a.jpg"), "val.json": coco("b.jpg", score=1)}
    files |= {"test_predictions.json": coco("b.jpg", score=0.5), "a.jpg": IMAGE, "b.jpg": IMAGE}
    data = read_dataset(lay_out(tmp_path, files))
    assert sorted(data.splits) == ["train", "val"]
    assert data.unread_files == (tmp_path / "test_predictions.json",)


@pytest.mark.parametrize("space", ["\u00a0", "\u202f", " \u200b"])
@pytest.mark.parametrize("format", ["coco", "yolo", "folders"])
def test_classes_that_look_the_same_are_one(tmp_path, format, space):
    names = "red cap", f"red{space}cap"
    files = {
        "coco": {"a.json": coco(classes=names), "a.jpg": IMAGE},
        "yolo": {"classes.txt": "\n".join(names), "a.txt": ROW + "1 .5 .5 .1 .1", "a.jpg": IMAGE},
        "folders": {f"{name}/a.jpg": IMAGE for name in names},
    }
    assert read_dataset(lay_out(tmp_path, files[format])).counts_by_name() == {"red cap": 2}


def test_images_on_another_windows_drive_keep_their_whole_path(tmp_path, monkeypatch):
    lay_out(tmp_path, {"set/a.json": coco(), "photos/a.jpg": IMAGE})
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", lambda *_: ntpath.relpath("D:\\a.jpg", "C:\\labels"))
        data = read_dataset(tmp_path / "set/a.json", pictures=tmp_path / "photos")
    (sample,) = data
    assert sample.name == (tmp_path / "photos/a.jpg").as_posix()
    assert data.find("a.jpg") is sample
