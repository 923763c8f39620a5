import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from generated import CLASSES, QUICK, as_options, ground, scene
from PIL import Image
from videos import write_scenes

import boxwood
from boxwood.data.groups import video_of
from boxwood.models.detector import Detector
from boxwood.structures.boxes import iou
from boxwood.structures.detections import BoxFlag


@pytest.fixture
def clip(tmp_path):
    """The true boxes of clip.mp4, which holds each of its 12 scenes for 3 frames."""
    return write_scenes(tmp_path / "clip.mp4", 12, each=3)


@pytest.fixture
def label(run, model_file):
    return lambda *more, **how: run("label", *more, "--model", model_file, "--out", "out", **how)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_each_scene_is_labelled_once_and_correctly(label, clip):
    assert "model-labelled" in label("clip.mp4").stdout
    data = boxwood.read_dataset("out")
    assert (data.classes, data.problems) == (CLASSES, ())
    scenes = [int(sample.path.stem[-6:]) // 3 for sample in data]
    assert scenes == list(range(12))
    overlaps = [
        iou(np.array(boxes, float), sample.truth.boxes).max(axis=1)
        for sample, boxes in zip(data, clip, strict=True)
    ]
    assert np.mean(np.greater(overlaps, 0.5)) > 0.9
    assert {video_of(sample) for sample in data} == {"clip"}


def test_a_student_learns_and_every_score_says_whose_labels_they_are(label, clip, run, shapes):
    label("clip.mp4", shapes / "images" / "train")
    trained = run(
        "train", "out", "--method", "acf", *as_options(QUICK["acf"]), "--out", "s.boxwood"
    )
    run("convert", "out", "yolo", "--to", "yolo")
    shutil.make_archive("zipped", "zip", "out")
    for data in "out", "out/annotations.xml", "yolo", "zipped.zip":
        assert "model-labelled" in run("eval", data, "--model", "s.boxwood").stdout
    run("eval", "out", "--model", "s.boxwood", "--report", "page.html")
    for text in (
        trained.stdout,
        run("info", "s.boxwood").stdout,
        Path("page.html").read_text("utf-8"),
    ):
        assert "model-labelled" in text
    assert "model-labelled" in run("check", "out").stdout
    true = boxwood.evaluate(boxwood.load("s.boxwood"), shapes)
    assert true.ap50 > 0.8
    assert "model-labelled" not in str(true.notes)


def test_uncertain_images_come_first_and_survive_label_studio(label, clip, model):
    scores = np.concatenate([model.detect(f.read()).scores for f in boxwood.read_video("clip.mp4")])
    label("clip.mp4", "--threshold", np.quantile(scores, 0.25))
    ours = boxwood.read_dataset("out")
    rows = list(csv.DictReader(Path("out/review.csv").read_text().splitlines()))
    unsure = [int(row["unsure"]) for row in rows]
    assert unsure == [(ours.find(r["picture"]).truth.flags == BoxFlag.REGION).sum() for r in rows]
    assert unsure[0] == max(unsure) > unsure[-1]

    tasks = json.loads(Path("out/label-studio.json").read_text())
    exported = [{"annotations": task["predictions"], **task} for task in tasks]
    Path("out/export.json").write_text(json.dumps(exported))
    for sample in boxwood.read_dataset("out/export.json"):
        truth = ours.find(sample.name).truth
        np.testing.assert_allclose(sample.truth.boxes, truth.boxes, atol=1e-6)
        assert sample.truth.flags.tolist() == truth.flags.tolist()


def test_it_resumes_after_an_interruption(label, clip, model_file, monkeypatch):
    whole = boxwood.label("clip.mp4", model_file, "whole")
    detect, calls = Detector.predict_raw, []

    def counted(*arguments, **options):
        calls.append(None)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return detect(*arguments, **options)

    monkeypatch.setattr(Detector, "predict_raw", counted)
    label("clip.mp4", "--threads", 1, status=130)
    assert not Path("out/annotations.xml").exists()
    assert "Resuming, with 7 of 12 images to do" in label("clip.mp4").stderr
    assert len(calls) == 13
    assert Path("out/annotations.xml").read_bytes() == whole.label_files[0].read_bytes()


def test_corrected_labels_are_never_overwritten(label, clip):
    label(".")  # whose second run finds the first one's images too
    labels = Path("out/annotations.xml")
    labels.write_text(labels.read_text().replace('label="bar"', 'label="disc"', 1))
    next(Path("out/images").rglob("*.jpg")).unlink()
    before = contents("out")
    assert "labelled already" in label(".").stderr
    assert "other inputs, settings" in label(".", "--most", 3, status=1).stderr
    shutil.rmtree("out/.labelling")
    assert "not empty" in label(".", status=1).stderr
    assert contents("out") == {k: v for k, v in before.items() if ".labelling" not in k.parts}


def test_images_come_out_upright_and_under_names_of_their_own(label):
    rng = np.random.default_rng(0)
    turned = Image.Exif()
    turned[274] = 6
    for folder in "in/a", "in/A_b", "in/a/b":
        Path(folder).mkdir(parents=True, exist_ok=True)
    scene(rng)[0].save("in/a/b/1.png")
    scene(rng)[0].save("in/A_b/1.tif")
    scene(rng)[0].rotate(90, expand=True).save("in/a/=1.jpg", exif=turned)
    Path("in/broken.jpg").write_text("no image")
    assert "broken.jpg" in label("in", "--classes", "Bar", status=1).stderr
    data = boxwood.read_dataset("out")
    assert data.classes == ("bar",)
    assert len({sample.path.stem.casefold() for sample in data}) == 3
    assert {Image.open(sample.path).size for sample in data} == {(160, 96)}


def test_an_unknown_class_is_refused_with_the_known(label, clip):
    assert (
        "know cat. Choose from: bar, disc."
        in label("clip.mp4", "--classes", "disc, cat", status=2).stderr
    )
    assert not Path("out").exists()


def test_a_teacher_that_finds_nothing_writes_nothing(label):
    ground(np.random.default_rng(0)).save("empty.png")
    assert "found nothing in 1 image," in label("empty.png", status=1).stderr
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "wrong",
    [
        ["camera:0"],
        ["clip.mp4", "--most", 20_001],
        ["clip.mp4", "--threshold", 0],
        ["clip.mp4", "--classes", ","],
    ],
)
def test_wrong_usage(label, clip, wrong):
    label(*wrong, status=2)
    assert not Path("out").exists()


def test_a_labelling_inside_another_data_set_does_not_mark_that(model_file, shapes, tmp_path):
    own = shutil.copytree(shapes, tmp_path / "own")
    assert boxwood.label(shapes / "images" / "val", model_file, own / "labelled").caveats
    assert not boxwood.read_dataset(own).caveats


def test_changed_inputs_are_not_taken_for_labelled(label):
    Path("in").mkdir()
    Path("in/gone.png").symlink_to("nowhere")
    scene(np.random.default_rng(0))[0].save("in/1.bmp")
    assert "gone.png" in label("in", status=1).stderr
    assert len(boxwood.read_dataset("out")) == 1
    scene(np.random.default_rng(1))[0].save("in/1.bmp")
    os.utime("in/1.bmp", (0, 0))
    assert "other inputs" in label("in", status=1).stderr
