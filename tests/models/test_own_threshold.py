"""A threshold that is saved in a model of any task."""

from pathlib import Path

import pytest

import boxwood
from boxwood.errors import UsageError

GOLDEN = Path(__file__).parents[1] / "golden"
SCENE, PLATE, CLIP = GOLDEN / "v1/scene.png", GOLDEN / "v2/plate.png", GOLDEN / "v2/square.mp4"


def saved(run, name, threshold):
    run("export", GOLDEN / name, "new.boxwood", "--set", f"threshold={threshold}")
    return boxwood.load("new.boxwood", threads=1)


def test_an_anomaly_detector_keeps_it(run):
    assert saved(run, "v2/patchcore.boxwood", 1).inspect(PLATE).verdict == "good"
    strict = saved(run, "v2/patchcore.boxwood", 0)
    assert strict.inspect(PLATE).verdict == "defective"
    assert strict.inspect(PLATE, threshold=1).verdict == "good"


def test_a_detector_keeps_one_for_each_class(run):
    original = boxwood.load(GOLDEN / "v2/anchor-free.boxwood", threads=1)
    first = original.classes[0]
    changed = saved(run, "v2/anchor-free.boxwood", f"{first}=0.01")
    assert changed.thresholds == original.thresholds | {first: 0.01}
    assert len(original.with_threshold(0).detect(SCENE)) == len(original.detect(SCENE, threshold=0))
    assert len(original.with_threshold(1).detect(SCENE)) == 0


@pytest.mark.parametrize(("name", "given"), [("v2/cnn", SCENE), ("v2/two-stream", CLIP)])
def test_a_classifier_is_unsure_under_it(run, name, given):
    changes = {"max_novelty": None} if given == SCENE else {}
    saved(run, f"{name}.boxwood", 1)
    model = boxwood.load("new.boxwood", threads=1, **changes)
    assert not model.classify(given).is_sure
    assert not next(boxwood.classify(given, model)).is_sure
    assert next(boxwood.classify(given, model, threshold=0)).is_sure


@pytest.mark.parametrize("wrong", [1.5, "nan", "0,6", "high", {"good": 0.5}])
def test_a_wrong_one_is_refused(wrong):
    with pytest.raises(UsageError, match="threshold"):
        boxwood.load(GOLDEN / "v2/patchcore.boxwood", threads=1, threshold=wrong)


def test_a_wrong_class_is_refused_before_training(shapes):
    with pytest.raises(UsageError, match="'dog' is no class"):
        boxwood.train(shapes, "acf", threshold={"dog": 0.5})
