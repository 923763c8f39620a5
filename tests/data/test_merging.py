"""Merging data sets, and renaming, joining and dropping their classes."""

import pytest
from generated import write_shapes

import boxwood
from boxwood.errors import DataError, UsageError


@pytest.fixture
def other(tmp_path):
    """Three images in no split, whose classes are `bar` and `ring`, in another order."""
    folder = write_shapes(tmp_path / "other", day=3)
    (folder / "data.yaml").unlink()
    (folder / "classes.txt").write_text("bar\nring\n")
    return folder


def test_classes_are_matched_by_name_and_no_image_is_lost_to_training(shapes, other):
    merged = boxwood.merge(boxwood.read_dataset(shapes), boxwood.read_dataset(other))
    assert merged.counts_by_name() == {"disc": 24, "bar": 27, "ring": 3}
    assert len({sample.name for sample in merged}) == 27
    assert [len(merged.split(name)) for name in ("train", "val", "test")] == [19, 4, 4]


def test_classes_are_renamed_joined_swapped_and_dropped(shapes):
    data = boxwood.read_dataset(shapes)
    assert data.rename_classes({"bar": "disc"}).counts_by_name() == {"disc": 48}
    swapped = data.rename_classes({"disc": "bar", "bar": "disc"}).drop_classes("disc")
    assert swapped.classes == ("bar",)
    assert (swapped.samples[0].truth.boxes == data.samples[0].truth.boxes[:1]).all()
    assert len(swapped.split("val")) == 4
    with pytest.raises(UsageError, match="no class cat"):
        data.drop_classes("cat")


def test_sets_of_two_tasks_or_with_the_same_images_are_refused(shapes, portraits):
    data = boxwood.read_dataset(shapes)
    with pytest.raises(DataError, match="one task"):
        boxwood.merge(data, boxwood.read_dataset(portraits))
    with pytest.raises(DataError, match="in two of the data sets"):
        boxwood.merge(data, data.split("val"))


def test_convert_merges_renames_and_keeps_classes(run, shapes, other):
    command = "convert", shapes, other, "out", "--to", "coco"
    assert "no class cat" in run(*command, "--rename", "cat=dog", status=2).stderr
    run(*command, "--rename", "ring=round", "--rename", "disc=round", "--classes", "round")
    assert "no class cat" in run(*command, "--classes", "cat", status=2).stderr
    only_bars = run("convert", shapes, other, "bars", "--to", "coco", "--classes", "bar")
    assert "has no labels for" not in only_bars.stderr
    converted = boxwood.read_dataset("out")
    assert (len(converted), converted.counts_by_name()) == (27, {"round": 27})
