"""`convert` on images that have one class each."""

import hashlib
import shutil

import pytest
from generated import write_portraits

import boxwood
from boxwood.errors import DataError, UsageError


def contents(data):
    """Each image's bytes, class and splits."""
    return sorted(
        (
            hashlib.sha256(sample.path.read_bytes()).hexdigest(),
            data.classes[sample.label],
            [split for split, members in data.splits.items() if sample in members],
        )
        for sample in data
    )


@pytest.mark.parametrize("to", ["folders", "csv"])
def test_classes_and_splits_are_read_back(portraits, tmp_path, to):
    for name, source in ("split", portraits), ("flat", portraits / "test"):
        assert boxwood.convert(source, tmp_path / name, to) == {}
        written = boxwood.read_dataset(tmp_path / name)
        assert contents(written) == contents(boxwood.read_dataset(source))


def test_a_class_name_cannot_leave_its_folder_or_run_as_a_formula(tmp_path):
    parts = write_portraits(tmp_path / "parts", stripes=2, target=2)
    rename = {"stripes": "../up", "target": "=1+1"}
    lost = boxwood.convert(parts, tmp_path / "folders", "folders", rename=rename)
    assert lost == {"some characters of class names; renamed": 1}
    assert sorted(path.name for path in (tmp_path / "folders").iterdir()) == ["=1+1", "_._up"]
    boxwood.convert(parts, tmp_path / "csv", "csv", rename=rename)
    assert ",'=1+1," in (tmp_path / "csv" / "labels.csv").read_text()
    assert set(boxwood.read_dataset(tmp_path / "csv").classes) == {"../up", "=1+1"}


def test_joined_classes_keep_images_of_the_same_name(tmp_path):
    parts = write_portraits(tmp_path / "parts", stripes=2, target=2)
    shutil.copytree(parts / "target", parts / "rings")
    boxwood.convert(parts, tmp_path / "out", "folders", rename={"rings": "target"})
    assert boxwood.read_dataset(tmp_path / "out").counts_by_name() == {"stripes": 2, "target": 4}


def test_the_images_of_dropped_classes_are_not_counted(run, portraits):
    done = run("convert", portraits / "test", "out", "--to", "folders", "--classes", "empty,target")
    assert "Wrote 12 images" in done.output


def test_a_format_must_suit_the_labels(portraits, shapes, moves, tmp_path):
    with pytest.raises(UsageError, match=r"one class for each image.*folders, csv"):
        boxwood.convert(portraits, tmp_path / "out", "coco")
    with pytest.raises(UsageError, match=r"has boxes.*coco"):
        boxwood.convert(shapes, tmp_path / "out", "folders")
    with pytest.raises(DataError, match="clips"):
        boxwood.convert(moves, tmp_path / "out", "folders")


def test_the_masks_of_defects_are_reported_as_lost(plates, tmp_path):
    lost = boxwood.convert(plates, tmp_path / "out", "folders")
    assert lost["masks of defects; left out"] == len([*plates.rglob("ground_truth/*/*")])
