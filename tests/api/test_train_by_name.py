"""`train --find`, with a teacher that finds colours."""

import json
import sys
from pathlib import Path

import colour_finder
import pytest
from generated import QUICK, as_options
from studios import running_studio
from videos import write_scenes

import boxwood
from boxwood.errors import Cancelled
from boxwood.labelling import selection, teacher
from boxwood.learning.name_thresholds import NameThreshold, Verdict
from boxwood.models.detector import Detector
from boxwood.runtime.events import Progress

NAMES = "disc=red disc,bar=blue bar"


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    assert boxwood.train  # imports its module
    monkeypatch.setattr(sys.modules["boxwood.api.train"], "load_model", colour_finder.load_model)
    monkeypatch.chdir(tmp_path)
    write_scenes(tmp_path / "clip.mp4", 20, each=2)


@pytest.fixture
def train(run):
    def train(names, *more, data="clip.mp4", **how):
        quick = "--method", "acf", *as_options(QUICK["acf"])
        return run("train", data, "--find", names, *quick, *more, **how)

    return train


def files():
    return sorted(path.name for path in Path().iterdir())


def test_from_a_video_and_names_to_a_detector_and_its_labels(train, shapes):
    result = train(NAMES)
    assert files() == ["clip-labels", "clip.boxwood", "clip.mp4"]
    assert "agreement with the model that labelled them" in " ".join(result.stdout.split())
    assert "contact-sheet.html" in result.stderr
    model = boxwood.load("clip.boxwood")
    assert model.card.training["teacher"] == "hf:google/owlvit-base-patch32"
    assert boxwood.evaluate(model, shapes).ap50 > 0.8
    assert Path("clip-labels/contact-sheet.html").read_text("utf-8").count("<rect ") == 40
    with running_studio("clip-labels", training={"automatic": False}) as studio:
        images = studio.call("GET", "/api/images")["images"]
    assert [(len(one["boxes"]), one["model_labelled"]) for one in images] == [(2, True)] * 20


@pytest.mark.parametrize("names", ["forklift", "disc=red disc,forklift"])
def test_an_absent_name_is_refused_and_nothing_is_left(train, names):
    message = " ".join(train(names, status=1).stderr.split())
    assert "found no 'forklift' in 20 images" in message
    assert "boxwood studio" in message
    assert files() == ["clip.mp4"]


def test_an_unsure_teacher_leads_to_the_studio_also_when_its_labels_are_reused(train, monkeypatch):
    unsure = [NameThreshold(Verdict.UNSURE, 0.4, 0.2)]
    monkeypatch.setattr(teacher, "choose_thresholds", lambda *_: unsure)
    for _ in range(2):
        notes = json.loads(train("red", "--json").stdout)["validation"]["notes"]
        assert any("unsure of 'red'" in note and "boxwood studio" in note for note in notes)
    assert not Path("clip-labels-2").exists()


def test_other_names_get_a_folder_of_their_own_and_stay_text(train):
    train("red", "--out", "m.boxwood", data=".")
    train("<b>x</b>=red", "--out", "m.boxwood", data=".")
    first, second = map(boxwood.read_dataset, ["m-labels", "m-labels-2"])
    assert (first.classes, second.classes) == (("red",), ("<b>x</b>",))
    assert [sample.name for sample in first] == [sample.name for sample in second]
    assert "<b>x" not in Path("m-labels-2/contact-sheet.html").read_text("utf-8")


@pytest.mark.parametrize(
    "wrong", [["--find", ""], ["--model", "people"], ["--find", "red", "--split", "train"]], ids=str
)
def test_wrong_usage(run, wrong):
    run("train", "clip.mp4", *wrong, status=2)
    assert files() == ["clip.mp4"]


def test_the_time_limit_ends_selecting_and_labelling(clock, monkeypatch):
    clock.charge(Detector, "predict_raw", lambda model, *_: 1.5 * (model.method == "colours"))
    model = boxwood.train("clip.mp4", "acf", find=NAMES, out=".", minutes=1, **QUICK["acf"])
    labelled = boxwood.read_dataset("clip-labels")
    assert 10 <= len(labelled) < 20
    assert labelled.problems == ()
    assert model.card.training["seconds"] == clock.now < 30

    monkeypatch.setattr("boxwood.labelling.student._MAX_LABELLED", 12)
    clock.charge(selection, "thumbnail", 0.4)
    boxwood.train("clip.mp4", "acf", find=NAMES, out="late.boxwood", minutes=1, **QUICK["acf"])
    assert max(int(one.path.stem[-6:]) for one in boxwood.read_dataset("late-labels")) < 20


@pytest.mark.torch
def test_it_resumes_the_labelling_and_then_the_training(monkeypatch):
    seen, embed = [], colour_finder.embed_image

    def embed_until_stopped(rgb):
        seen.append(rgb)
        if len(seen) == 8:
            raise KeyboardInterrupt
        return embed(rgb)

    def stop_training(event):
        if isinstance(event, Progress) and event.stage == "Training" and event.done:
            raise Cancelled

    monkeypatch.setattr(colour_finder, "embed_image", embed_until_stopped)
    options = {"find": NAMES, "out": ".", "threads": 1, **QUICK["anchor-free"]}
    with pytest.raises(KeyboardInterrupt):
        boxwood.train("clip.mp4", **options)
    stopped = boxwood.train("clip.mp4", resume=True, on_event=stop_training, **options)
    assert stopped.card.is_interrupted
    model = boxwood.train("clip.mp4", resume=True, **options)
    assert (model.method, model.card.training["steps"]) == ("anchor-free", options["steps"])
    assert len(seen) < 28
    assert not Path("clip.boxwood.resume").exists()
