"""Zips, and folders that are classes."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelled import BOX, IMAGE, kinds, lay_out

import boxwood
from boxwood.data.formats.reading import read_dataset
from boxwood.errors import BoxwoodError, DataError, LabelError

ROWS = "filename,class,xmin,ymin,xmax,ymax\né.png,cat,10,20,30,40\n"


def zipped(folder, files):
    image = (lay_out(folder / ".source", {"a.png": IMAGE}) / "a.png").read_bytes()
    with zipfile.ZipFile(folder / "set.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, image if content == IMAGE else content)
    return folder / "set.ZIP"


def test_a_zip_opens_like_its_folder_and_is_named_in_messages(tmp_path):
    files = {"w\\train\\a.csv": ROWS + "b.png,cat,1,2,3,4", "w/train/é.png": IMAGE}
    path = zipped(tmp_path, files | {"__MACOSX/w/a.csv": ROWS})
    data = read_dataset(path)
    (sample,) = data.split("train")
    assert (sample.name, sample.truth.boxes.tolist()) == ("train/é.png", [BOX])
    assert sample.read().shape == (50, 100, 3)
    assert (data.root, data.problems[0].file) == (path / "w", str(path / "w/train/a.csv"))
    assert path in data.label_files
    with pytest.raises(LabelError) as caught:
        read_dataset(zipped(tmp_path, {"a.csv": ROWS.replace("10", "x"), "é.png": IMAGE}))
    assert f"{path / 'a.csv'}: line 2" in str(caught.value)


def test_a_zip_of_labels_finds_the_images_beside_it(tmp_path):
    lay_out(tmp_path, {"Images/é.png": IMAGE})
    (sample,) = read_dataset(zipped(tmp_path, {"a.csv": ROWS}))
    assert (sample.path, sample.name) == (tmp_path / "Images/é.png", "../Images/é.png")


def test_unpacked_files_are_removed_at_exit(tmp_path):
    path = zipped(tmp_path, {"a.csv": ROWS, "é.png": IMAGE})
    code = "import boxwood, sys; print(boxwood.read_dataset(sys.argv[1]).samples[0].path.parent)"
    folder = Path(subprocess.check_output([sys.executable, "-c", code, path], text=True).strip())
    assert folder.name == path.name
    assert not folder.parent.exists()


@pytest.mark.parametrize("name", ["../out.txt", "a\\..\\..\\out.txt", "C:/out.txt"])
def test_a_zip_cannot_write_outside_its_folder(tmp_path, name):
    with pytest.raises(LabelError, match=r"set\.ZIP: its file .* points outside"):
        read_dataset(zipped(tmp_path, {"a.csv": ROWS, name: "x"}))


def test_a_zip_past_the_limit_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", ROWS)
        archive.infolist()[0].file_size = 1024**3 + 1
    with pytest.raises(LabelError, match="limit of both 1 GB and 100 times its size"):
        read_dataset(tmp_path / "a.zip")


@given(st.integers(0, 600), st.binary(max_size=3))
def test_a_damaged_zip_gives_the_box_or_our_own_error(tmp_path_factory, start, junk):
    path = zipped(tmp_path_factory.mktemp("zip"), {"a.csv": ROWS, "é.png": IMAGE})
    whole = path.read_bytes()
    path.write_bytes(whole[:start] + junk + whole[start + (len(junk) or len(whole)) :])
    try:
        data = read_dataset(path)
    except BoxwoodError:
        return
    assert data.samples[0].truth.boxes.tolist() == [BOX]


@pytest.mark.parametrize("above", ["", "wrapper/Train/"])
def test_class_folders_label_whole_images(tmp_path, above):
    names = ["dog/a.png", "dog/b.PNG", "café/images/a.png", ".cache/a.png", "stray.png"]
    data = read_dataset(lay_out(tmp_path, {above + name: IMAGE for name in names}))
    assert (data.format, data.task, data.classes) == ("folders", "classify", ("café", "dog"))
    assert ([s.label for s in data], data.object_counts().tolist()) == ([0, 1, 1], [1, 2])
    assert (list(data.splits), kinds(data)) == (["train"] * bool(above), ["unlabelled picture"])
    assert [sample.label for sample in data.with_classes(["dog"])] == [0, 0]


@pytest.mark.parametrize(
    ("folders", "classes", "splits"),
    [
        ("train/cat/day1 train/cat/day2 train/dog/day1 train/dog/day2", "cat dog", "train"),
        ("good bad/scratch bad/dent", "bad good", ""),
        ("wrapper/cat/train wrapper/cat/test wrapper/dog/train", "cat dog", "test train"),
        ("bus car train", "bus car train", ""),
        ("valid invalid", "invalid valid", ""),
        ("train/bus train/train test/bus test/train", "bus train", "test train"),
        ("train/cat train/dog val/cat test/unknown", "cat dog", "train val"),
    ],
)
def test_the_outermost_folders_are_the_classes(tmp_path, folders, classes, splits):
    data = read_dataset(lay_out(tmp_path, {f"{name}/a.png": IMAGE for name in folders.split()}))
    assert (list(data.classes), sorted(data.splits)) == (classes.split(), splits.split())
    assert len(data) == len(folders.split()) - ("unknown" in folders)


def test_two_sets_of_class_folders_are_not_two_classes(tmp_path):
    lay_out(tmp_path, {f"{s}/train/{c}/a.png": IMAGE for s in "ab" for c in ("cat", "dog")})
    with pytest.raises(LabelError, match="more than one data set"):
        read_dataset(tmp_path)


def test_a_named_format_overlooks_notes_beside_the_images(tmp_path):
    lay_out(tmp_path, {"cat/a.png": IMAGE, "cat/a.txt": "", "dog/a.png": IMAGE})
    assert read_dataset(tmp_path, format="folders").classes == ("cat", "dog")


def test_crops_report_a_third_folder(tmp_path):
    lay_out(tmp_path, {f"{name}/a.png": IMAGE for name in ("positive", "negative", "neutral")})
    assert kinds(read_dataset(tmp_path)) == ["other folder"]
    assert read_dataset(tmp_path, format="folders").classes == ("negative", "neutral", "positive")


def test_detectors_refuse_class_folders(tmp_path):
    lay_out(tmp_path, {"cat/a.png": IMAGE, "dog/a.png": IMAGE})
    with pytest.raises(DataError, match="detectors need boxes"):
        boxwood.train(tmp_path, "acf")
    with pytest.raises(DataError, match="detections need boxes"):
        boxwood.evaluate({}, tmp_path)


@pytest.mark.parametrize(
    "files",
    [
        {"images/train/a.png": IMAGE, "images/val/a.png": IMAGE},
        {"day/a.png": IMAGE, "day/a.txt": "", "night/b.png": IMAGE, "night/b.txt": ""},
    ],
)
def test_a_set_that_lacks_its_boxes_is_not_taken_for_classes(tmp_path, files):
    with pytest.raises(LabelError, match="no labels were recognised"):
        read_dataset(lay_out(tmp_path, files))
