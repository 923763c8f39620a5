import json
import shutil
import time

import numpy as np
import pytest
from generated import QUICK, TINY, as_options, write_mistakes, write_portraits, write_shapes

import boxwood
from boxwood.errors import UsageError
from boxwood.structures.boxes import iou
from boxwood.tasks import box_audit
from boxwood.tasks.detection import DetectionTask

ACF = {"method": "acf", **QUICK["acf"]}


@pytest.fixture
def fits(monkeypatch):
    """The names of the training and the examined images of each fold, as they are trained."""
    seen, fit = [], DetectionTask.fit

    def recording(self, splits, *arguments):
        seen.append(({s.name for s in splits.train}, {s.name for s in splits.val}))
        return fit(self, splits, *arguments)

    monkeypatch.setattr(DetectionTask, "fit", recording)
    return seen


def test_planted_mistakes_come_first_with_their_fixes(run, tmp_path):
    planted = write_mistakes(tmp_path / "set")
    options = "--method", "acf", *as_options(QUICK["acf"]), "--report", "report.html"
    found = json.loads(run("check", "set", "--audit", "--json", *options).stdout)
    assert found["audit"] == {"method": "acf", "images": 36, "notes": []}
    suspects = found["suspects"]
    assert {one["file"]: one["kind"] for one in suspects[:3]} == {
        file: kind for file, (kind, _) in planted.items()
    }
    for one in suspects[:3]:
        assert one["fix"]["class"] == "disc"
        assert iou(np.array([one["fix"]["box"]]), planted[one["file"]][1][None]) > 0.75
    scores = [one["score"] for one in suspects]
    assert scores == sorted(scores, reverse=True)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count('<figure class="card" data-kind=') == len(suspects)


@pytest.mark.torch
def test_one_model_and_its_crops_find_the_mistakes_among_many_boxes(tmp_path, fits, monkeypatch):
    monkeypatch.setattr(box_audit, "_MANY_BOXES", 50)
    monkeypatch.setattr(box_audit, "_STEPS_PER_BOX", 2)
    planted = write_mistakes(tmp_path / "set")
    audit = boxwood.check(tmp_path / "set", 1, audit=True, method="anchor-free", size=96).audit
    assert (audit.images, len(fits)) == (36, 1)
    assert {one.file: one.kind for one in audit.suspects[:3]} == {
        file: kind for file, (kind, _) in planted.items()
    }


def test_misfiled_images_are_listed_and_rare_classes_are_left_out(run, tmp_path):
    folder = write_portraits(tmp_path / "parts", stripes=20, target=20, empty=2)
    (folder / "target" / "7.png").rename(folder / "stripes" / "misfiled.png")
    output = run("check", folder, "--audit", "--method", "svm", "--set", "features=hue").stdout
    _, header, first, *_, note = output[output.index("Audit:") :].splitlines()
    assert header.split() == ["score", "kind", "labelled", "box", "fix", "file"]
    assert " ".join(first.split()[1:]) == (
        "misfiled image stripes Change the class to target. stripes/misfiled.png"
    )
    assert note == "Note: Not audited, with under 5 labels each: empty."


def test_every_image_is_examined_once_by_a_model_that_saw_no_copy_of_it(tmp_path, fits):
    folder = write_shapes(tmp_path, train=12)
    for part, suffix in ("images", "png"), ("labels", "txt"):
        for number in range(12):
            files = folder / part / "train"
            shutil.copy(files / f"{number}.{suffix}", files / f"{number}_again.{suffix}")
    assert boxwood.check(folder, audit=True, **ACF).audit.images == 24
    assert sum(len(examined) for _, examined in fits) == 24
    for trained, examined in fits:
        assert not trained & {name.replace("_again", "") for name in examined}


def test_too_few_images_are_said_to_be_so(run, tmp_path):
    output = run("check", write_shapes(tmp_path / "set", train=5), "--audit").stdout
    assert "No image was audited." in output
    assert "at least 12 labelled images to learn from, and there are 5" in output


def test_the_time_limit_leaves_images_out_and_says_so(shapes, clock):
    clock.charge(boxwood.Detector, "predict_raw", 10)
    audit = boxwood.check(shapes, 1, audit=True, minutes=1, **ACF).audit
    assert time.monotonic() < 100  # one fold's eight images
    assert f"There was no time to audit {24 - audit.images} of 24 images." in audit.notes[0]


def test_cancelling_a_networks_training_ends_the_audit(shapes, fits):
    def cancel(event):
        if event.stage == "Training":
            raise boxwood.Cancelled

    with pytest.raises(boxwood.Cancelled):
        boxwood.check(shapes, audit=True, method="anchor-free", on_event=cancel, **TINY)
    assert len(fits) == 1


def test_a_network_classifier_examines_every_image(portraits):
    settings = {key: value for key, value in QUICK["cnn"].items() if key != "steps"}
    assert boxwood.check(portraits, audit=True, method="cnn", **settings).audit.images == 78


@pytest.mark.parametrize(
    "options", [{"minutes": 1}, {"audit": True, "minutes": 0}, {"audit": True, "method": "none"}]
)
def test_bad_options_are_refused(shapes, options):
    with pytest.raises(UsageError):
        boxwood.check(shapes, **options)
