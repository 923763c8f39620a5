import json
from functools import reduce
from operator import getitem

import pytest

import boxwood
from boxwood.errors import ModelError, UsageError
from boxwood.io.model_file import read_model_file, write_model_file

WINDOW = "structure/windows/0"


def assert_refused(path):
    with pytest.raises(ModelError, match=path.name):
        boxwood.load(path)


@pytest.mark.parametrize("kept", [0, 7, 100, -1000, -1])
def test_a_truncated_file_is_refused(model_file, tmp_path, kept):
    (tmp_path / "cut.boxwood").write_bytes(model_file.read_bytes()[:kept])
    assert_refused(tmp_path / "cut.boxwood")


@pytest.mark.parametrize("name", ["image.boxwood", "image.mat"])
def test_another_kind_of_file_is_refused(shapes, tmp_path, name):
    (tmp_path / name).write_bytes((shapes / "images/val/0.png").read_bytes())
    assert_refused(tmp_path / name)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("format_version", 99),
        ("card", None),
        ("card/method", "unheard-of"),
        ("card/classes", ["disc"]),
        ("card/classes", ["disc", "disc"]),
        ("card/white", 0),
        ("card/calibrations/0/slope", -1),
        ("card/calibrations/0/slope", float("inf")),
        ("card/calibrations/0/bias", float("nan")),
        ("card/calibrations/0/threshold", 2),
        ("settings/overlap", "wide"),
        ("settings/tile", 3),
        ("structure", []),
        ("structure/windows", []),
        ("structure/spec/cell", 0),
        ("structure/spec/pad", [-1, 0]),
        (f"{WINDOW}/label", 2),
        (f"{WINDOW}/rows", 1),
        (f"{WINDOW}/columns", 10**6),
        (f"{WINDOW}/box", [0, 0]),
        (f"{WINDOW}/first_step", -1000),
        (f"{WINDOW}/stride", 0),
    ],
    ids=json.dumps,
)
def test_inconsistent_metadata_is_refused(model_file, tmp_path, place, value):
    arrays, metadata = read_model_file(model_file)
    *parents, last = (int(key) if key.isdigit() else key for key in place.split("/"))
    reduce(getitem, parents, metadata)[last] = value
    write_model_file(tmp_path / "bad.boxwood", arrays, metadata)
    assert_refused(tmp_path / "bad.boxwood")


@pytest.mark.parametrize("feature", [-1, 2**30])
def test_a_feature_outside_the_window_is_refused(model_file, tmp_path, feature):
    arrays, metadata = read_model_file(model_file)
    arrays["1.classifier.features"][-1, -1] = feature
    write_model_file(tmp_path / "bad.boxwood", arrays, metadata)
    assert_refused(tmp_path / "bad.boxwood")


def test_a_model_with_a_setting_that_no_longer_exists_opens(model_file, model, tmp_path):
    arrays, metadata = read_model_file(model_file)
    metadata["settings"]["hidden"] = 128
    write_model_file(tmp_path / "old.boxwood", arrays, metadata)
    assert boxwood.load(tmp_path / "old.boxwood").settings == model.settings


def test_only_settings_that_training_leaves_open_can_change(model_file):
    assert boxwood.load(model_file, overlap=0.9).settings.overlap == 0.9
    with pytest.raises(UsageError, match="trees is fixed"):
        boxwood.load(model_file, trees=8)
