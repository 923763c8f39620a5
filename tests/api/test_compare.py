import json
from pathlib import Path

import numpy as np
import pytest
from generated import QUICK, TINY, as_options, write_portraits
from PIL import Image

import boxwood
from boxwood.comparison.results import Comparison, Cost, Ranking
from boxwood.comparison.scoring import BootstrapScores
from boxwood.methods.sliding import hog_svm
from boxwood.nn import trainer


@pytest.fixture
def compare(run, shapes):
    quick = as_options(QUICK["acf"])
    return lambda *more, **how: run("compare", shapes, "--out", "out", *quick, *more, **how)


def test_scores_are_those_of_eval_for_models_and_predictions(compare, run, shapes, model_file):
    run("detect", shapes / "images" / "test", "--model", model_file, "--out", "theirs.json")
    table = compare("--methods", "acf,hog-svm", "--predictions", "$x^ 犬=theirs.json").stdout
    result = json.loads(Path("out/comparison.json").read_text())
    for part in "val", "test":
        for name, figures in result[part]["scores"].items():
            subject = boxwood.load(f"out/{name}.boxwood") if name in QUICK else "theirs.json"
            scores = boxwood.evaluate(subject, shapes, split=part)
            assert figures == pytest.approx({"ap": scores.ap, "ap50": scores.ap50})
    assert [len(result[part]["pairs"]) for part in ("val", "test")] == [1, 3]
    assert f"Take {result['recommended']}" in table
    assert "has no results for the validation images" in table
    assert Image.open("out/comparison.png").width > 600


def test_a_failure_stops_no_other_and_a_second_run_trains_only_what_is_missing(
    compare, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(hog_svm, "train", lambda *_: 1 / 0)
        first = json.loads(compare("--methods", "hog-svm,acf", "--json", status=1).stdout)
    assert (first["recommended"], [*first["failures"]]) == ("acf", ["hog-svm"])
    made = Path("out/acf.boxwood").stat().st_mtime_ns
    assert len(json.loads(compare("--methods", "hog-svm,acf", "--json").stdout)["methods"]) == 2
    assert "other inputs, settings" in compare("--methods", "acf", "--seed", 1, status=1).stderr
    assert Path("out/acf.boxwood").stat().st_mtime_ns == made


def test_an_interrupted_network_is_resumed_and_not_treated_as_finished(compare, monkeypatch):
    step, steps = trainer.Trainer._step, []

    def counted(self):
        steps.append(None)
        if len(steps) == 5:
            raise KeyboardInterrupt
        step(self)

    monkeypatch.setattr(trainer.Trainer, "_step", counted)
    options = [
        "--methods",
        "anchor-free,acf",
        *as_options(TINY | {"steps": 60}),
        "--set",
        "acf.rate=0.2",
    ]
    compare(*options, status=130)
    assert not list(Path("out").glob("*.boxwood"))
    compare(*options)
    assert len(steps) == 61
    assert boxwood.load("out/acf.boxwood").settings.rate == 0.2
    assert not list(Path("out").glob("*.resume"))


def test_classifiers_are_chosen_on_images_that_none_has_seen(portraits, tmp_path):
    predictions = tmp_path / "predictions.csv"
    rows = [f"{path},target" for path in portraits.rglob("*.png")]
    predictions.write_text("\n".join(["file_name,class", *rows]))
    result = boxwood.compare(
        portraits, tmp_path, ["knn", "svm"], predictions={"guess": predictions}, features="hue"
    )
    assert result.val.score("guess") == pytest.approx(1 / 3)
    assert not result.test.gap(result.recommended, "guess").is_tie
    for cost in result.costs.values():
        assert boxwood.load(cost.model).card.training["images"] == 60 - result.val.images < 60


def test_test_images_are_neither_trained_nor_validated_on(portraits, tmp_path):
    every = sorted(portraits.rglob("*.png"))
    for name, paths in {"all": every, "some": every[::4]}.items():
        (tmp_path / name).write_text("\n".join(map(str, paths)))
    how = {
        "methods": ["knn"],
        "features": "hue",
        "split": tmp_path / "all",
        "test": tmp_path / "some",
    }
    result = boxwood.compare(portraits, tmp_path / "a", **how)
    trained_on = boxwood.load(result.costs["knn"].model).card.training["images"]
    assert (trained_on + result.val.images, result.test.images) == (58, 20)
    result = boxwood.compare(portraits, tmp_path / "b", val=tmp_path / "some", **how)
    assert (result.val.images, result.test) == (20, None)


def test_inside_the_data_set_it_writes_beside_it_and_a_rare_class_is_learnt(run, monkeypatch):
    monkeypatch.chdir(write_portraits(Path("parts"), empty=10, stripes=10, target=2))
    run("compare", ".", "--methods", "knn", "--set", "features=hue")
    assert "target" in boxwood.load("../parts-comparison/knn.boxwood").classes
    assert "lies in the data set" in run("compare", ".", "--out", "here", status=1).stderr


def test_predictions_whose_names_fit_two_splits_are_told_which(compare, shapes):
    sample = boxwood.read_dataset(shapes).find("test/0.png")
    row = ",".join(map(str, ["0.png,disc,1", *sample.truth.boxes[0]]))
    Path("theirs.csv").write_text(f"file_name,class,score,x0,y0,x1,y1\n{row}")
    assert "other@test" in compare("--predictions", "other=theirs.csv", status=1).stderr
    result = json.loads(
        compare("--methods", "acf", "--predictions", "other@test=theirs.csv", "--json").stdout
    )
    assert result["test"]["scores"]["other"]["ap50"] == pytest.approx(0.125, abs=0.01)
    assert "other, test: There is no detection in 3 images with objects" in str(result["notes"])


@pytest.mark.parametrize(
    ("max_ms", "expected"), [(None, "tied"), (25, "tied"), (10, "quick"), (0.5, None)]
)
def test_recommends_the_fastest_of_the_best_that_are_quick_enough(max_ms, expected):
    rng = np.random.default_rng(0)
    rows = {"best": (0.8, 50), "tied": (0.79, 20), "quick": (0.5, 1), "theirs": (0.99, None)}

    def ranking(sign):
        values = {n: np.r_[0, rng.normal(0, 0.02, 1000)] + sign * s for n, (s, _) in rows.items()}
        return Ranking(
            50,
            "ap",
            {"ap": "AP"},
            {name: BootstrapScores({"ap": own}, ()) for name, own in values.items()},
        )

    costs = {name: Cost(Path(name), ms, 1, 1) for name, (_, ms) in rows.items() if ms}
    result = Comparison(ranking(1), ranking(-1), costs, {}, max_ms, ())
    assert result.recommended == expected
    assert (f"Take {expected}" if expected else "The fastest is quick") in result.advice


@pytest.mark.parametrize(
    ("wrong", "status", "message"),
    [
        (["--methods", "acf,yolo"], 2, "no method 'yolo'"),
        (["--methods", "acf,bow"], 1, "classifiers need"),
        (["--set", "tress=3"], 2, "tress is not a setting"),
        (["--predictions", "theirs.json"], 2, "NAME=FILE"),
        (["--predictions", "a=absent.json"], 1, "absent.json"),
        (["--predictions", "acf=theirs.json"], 2, "one of the methods"),
        (["--metric", "accuracy"], 2, "ap or ap50"),
        (["--max-ms", 0], 2, "above 0"),
        (["--minutes", 0], 2, "above 0"),
    ],
)
def test_mistakes_are_refused_before_any_training(compare, wrong, status, message):
    assert message in compare(*wrong, status=status).stderr
    assert not Path("out").exists()
