"""`detect --classes`, `--crop` and `--blur`, and the digits of its CSV."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from generated import scene
from PIL import Image
from videos import write_scenes


@pytest.fixture
def detect(run, model_file):
    scene(np.random.default_rng(1))[0].save("a.png")
    return lambda *options, status=0: run("detect", *options, "--model", model_file, status=status)


def crops():
    return sorted(path.as_posix() for path in Path("crops").rglob("*.*"))


def test_classes_keeps_only_those_named(detect):
    found = json.loads(detect("a.png", "--classes", "Bar", "--json").stdout)
    assert [row["class"] for row in found["detections"]] == ["bar"]
    assert "Choose from: bar, disc" in detect("a.png", "--classes", "cat", status=2).stderr


def test_counts_have_no_column_for_a_class_that_was_left_out(detect):
    detect("a.png", "--counts", "counts.csv")
    summary = detect("a.png", "--classes", "bar", "--counts", "counts.csv", "--json").stdout
    assert json.loads(summary)["counts"] == {"bar": 1}
    assert Path("counts.csv").read_text("utf-8-sig").splitlines() == ["file_name,bar", "a.png,1"]


def test_crop_files_each_object_under_its_class(detect):
    write_scenes(Path("clip.mp4"), 1)
    detect("a.png", "clip.mp4", "--crop", "crops")
    assert crops() == [
        f"crops/{name}/{file}"
        for name in ("bar", "disc")
        for file in ("a_1.png", "clip_frame000000_1.jpg")
    ]
    disc = Image.open("crops/disc/a_1.png")
    assert disc.getpixel((disc.width // 2, disc.height // 2)) == (255, 0, 0)


def test_a_second_run_leaves_no_stale_crop_and_spares_other_files(detect):
    detect("a.png", "--crop", "crops")
    detect("a.png", "--crop", "crops", "--classes", "bar")
    assert crops() == ["crops/bar/a_1.png"]
    Image.new("RGB", (9, 9)).save("crops/disc/a_1.png")
    assert "not a crop" in detect("a.png", "--crop", "crops", status=1).stderr


def test_blur_changes_the_objects_and_nothing_else(detect):
    found = json.loads(detect("a.png", "--draw", "out", "--blur", "--json").stdout)["detections"]
    before, after = (np.array(Image.open(path), int) for path in ("a.png", "out/a.png"))
    is_inside = np.zeros(before.shape[:2], bool)
    for row in found:
        x0, y0, x1, y1 = np.add(row["box"], (0, 0, 1, 1)).astype(int)
        is_inside[y0:y1, x0:x1] = True
        if row["class"] == "disc":
            steps = [
                np.abs(np.diff(one[y0:y1, x0 : x1 - 1], axis=1)).max() for one in (before, after)
            ]
            assert steps[1] < steps[0] / 4
    assert (before == after)[~is_inside].all()
    assert "needs --draw" in detect("a.png", "--blur", status=2).stderr


def test_scores_in_csv_have_six_digits_and_counts_agree_with_their_nouns(detect):
    assert (
        "Found 2 objects in 1 image: disc (1), bar (1)." in detect("a.png", "--out", "a.csv").stdout
    )
    scores = [row["score"] for row in csv.DictReader(Path("a.csv").read_text().splitlines())]
    exact = [row["score"] for row in json.loads(detect("a.png", "--json").stdout)["detections"]]
    assert max(map(len, scores)) <= 8
    assert list(map(float, scores)) == pytest.approx(exact, abs=1e-6)
