"""`detect --classes`, `--crop`, `--blur` and several models; and repeated options."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from generated import scene
from PIL import Image
from videos import write_scenes, write_video

import boxwood
from boxwood.models.detector import Detector
from boxwood.structures.detections import Detections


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


def test_blur_changes_the_objects_with_a_margin_and_nothing_else(detect):
    found = json.loads(detect("a.png", "--draw", "out", "--blur", "--json").stdout)["detections"]
    before, after = (np.array(Image.open(path), int) for path in ("a.png", "out/a.png"))
    is_inside = np.zeros(before.shape[:2], bool)
    for row in found:
        x0, y0, x1, y1 = np.add(row["box"], (0, 0, 1, 1)).astype(int)
        dx, dy = (x1 - x0) // 4 + 1, (y1 - y0) // 4 + 1
        is_inside[max(y0 - dy, 0) : y1 + dy, max(x0 - dx, 0) : x1 + dx] = True
        if row["class"] == "disc":
            steps = [
                np.abs(np.diff(one[y0:y1, x0 : x1 - 1], axis=1)).max() for one in (before, after)
            ]
            assert steps[1] < steps[0] / 4
    assert (before == after)[~is_inside].all()
    assert "needs --draw" in detect("a.png", "--blur", status=2).stderr


@pytest.fixture
def checkerboard(model, monkeypatch):
    """Makes a frame whose top left pixel sets the score of one box, as a share of the threshold."""
    calibration = model.card.calibrations[0]

    def predict_raw(_, image, threshold):
        score = max(image.read()[0, 0, 0] / 200, 1e-6) * calibration.threshold
        raw = (np.log(score / (1 - score)) - calibration.bias) / calibration.slope
        return Detections([(48, 48, 80, 80)], [raw], [0])

    def make(share):
        rgb = np.dstack([(np.indices((128, 128)) // 2).sum(axis=0) % 2 * 255] * 3).astype(np.uint8)
        rgb[:16, :16] = round(200 * share)
        return rgb

    monkeypatch.setattr(Detector, "predict_raw", predict_raw)
    return make


def is_blurred(rgb):
    """In the margin above the box, while the rest of the image is sharp."""
    return bool(rgb[41:47, 48:80].std() < 30 < rgb[96:].std())


def test_a_weak_detection_is_blurred_but_not_reported(run, model_file, checkerboard):
    for name, share in [("sure", 1.05), ("weak", 0.4), ("none", 0.1)]:
        Image.fromarray(checkerboard(share)).save(f"{name}.png")
    run("detect", "*.png", "--model", model_file, "--draw", "out", "--blur", "--out", "a.csv")
    rows = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert [row["file_name"] for row in rows] == ["sure.png"]
    blurred = {path.stem: is_blurred(np.array(Image.open(path))) for path in Path("out").iterdir()}
    assert blurred == {"sure": True, "weak": True, "none": False}


def test_blur_is_carried_both_ways_within_a_video_and_into_no_other_input(
    run, model_file, checkerboard
):
    write_video(Path("a.mp4"), [checkerboard(share) for share in (0, 0, 1.1, 0, 0)])
    Image.fromarray(checkerboard(0)).save("b.png")
    Path("c.mp4").write_bytes(b"not a video")
    write_video(Path("d.mp4"), [checkerboard(0)] * 3)
    inputs = "a.mp4", "b.png", "c.mp4", "d.mp4"
    outputs = "--draw", "out", "--blur", "--crop", "crops"
    result = run("detect", *inputs, "--model", model_file, *outputs, status=1)
    assert result.stderr.count("c.mp4") == 1
    assert [is_blurred(one.read()) for one in boxwood.read_video("out/a.mp4")] == [True] * 5
    assert [is_blurred(one.read()) for one in boxwood.read_video("out/d.mp4")] == [False] * 3
    assert not is_blurred(np.array(Image.open("out/b.png")))
    assert len(crops()) == 1


def test_several_models_share_every_output(detect, model_file):
    alone = json.loads(detect("a.png", "--json").stdout)["detections"]
    models = "--model", "faces", "--model", model_file  # and the fixture gives the file again
    assert json.loads(detect("a.png", *models, "--json").stdout)["detections"] == alone
    detect("a.png", *models, "--counts", "n.csv", "--crop", "crops", "--draw", "out")
    assert Path("n.csv").read_text().splitlines() == ["file_name,face,disc,bar", "a.png,0,1,1"]
    assert crops() == ["crops/bar/a_1.png", "crops/disc/a_1.png"]
    (found,) = boxwood.detect("a.png", ["faces", model_file], classes=["face", "bar"])
    assert found.names == ["bar"]


@pytest.mark.parametrize(
    "arguments",
    [
        "track a.mp4 --model people --model faces",
        "eval data --model=people --model faces",
        "serve --port 1 --port 2 people",
        "detect a.png --classes disc --classes bar",
        "detect a.png --out a.csv --out b.json",
        "detect a.png --set min_size=9 --set min-size=90",
    ],
)
def test_a_second_value_never_replaces_the_first(detect, run, arguments):
    assert "Give it once" in run(*arguments.split(), status=2).stderr


def test_scores_in_csv_have_six_digits_and_counts_agree_with_their_nouns(detect):
    assert (
        "Found 2 objects in 1 image: disc (1), bar (1)." in detect("a.png", "--out", "a.csv").stdout
    )
    scores = [row["score"] for row in csv.DictReader(Path("a.csv").read_text().splitlines())]
    exact = [row["score"] for row in json.loads(detect("a.png", "--json").stdout)["detections"]]
    assert max(map(len, scores)) <= 8
    assert list(map(float, scores)) == pytest.approx(exact, abs=1e-6)
