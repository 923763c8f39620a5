"""Multi-label classification, from training to each output."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from generated import QUICK, group_portrait, write_group_portraits
from safetensors import safe_open
from skimage.data import astronaut
from sklearn import metrics

import boxwood
from boxwood.errors import BoxwoodError, DataError, UsageError
from boxwood.metrics.multi_label import MultiLabelScores

GOLDEN = Path(__file__).parents[1] / "golden"
MODEL = GOLDEN / "v3" / "multi-label.boxwood"  # `cnn` with `QUICK`, on 80 group portraits
CLASSES = [[], ["stripes"], ["target"], ["stripes", "target"]]  # of the images 0 to 3


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_group_portraits(tmp_path_factory.mktemp("groups"), 8)


@pytest.mark.parametrize("seed", range(5))
def test_scores_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth = rng.random((60, 3)) < [0.15, 0.3, 0.8]
    probabilities = (0.3 * truth + 0.7 * rng.random(truth.shape)).round(1)  # with ties
    predicted = probabilities >= 0.5
    scores = MultiLabelScores(("a", "b", "c"), truth, probabilities, predicted)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(truth, predicted)
    ap = metrics.average_precision_score(truth, probabilities, average=None)
    for key, expected in {"ap": ap, "precision": precision, "recall": recall}.items():
        assert [row[key] for row in scores.classes.values()] == pytest.approx(expected)
    assert (scores.map, scores.f1) == pytest.approx((ap.mean(), f1.mean()))
    assert scores.exact_match == metrics.accuracy_score(truth, predicted)
    weights = rng.integers(1, 4, 60)
    resampled = metrics.average_precision_score(truth, probabilities, sample_weight=weights)
    assert scores.resampled(weights[:, None])["map"] == pytest.approx([resampled])


def test_a_class_without_images_has_only_false_positives():
    truth, predicted = np.array([[True, False], [False, False]]), np.eye(2, dtype=bool)
    scores = MultiLabelScores(("a", "b"), truth, predicted.astype(float), predicted).as_dict()
    absent = scores["classes"]["b"]
    assert (scores["map"], scores["f1"], absent["ap"], absent["false_positives"]) == (1, 1, None, 1)


@pytest.mark.torch
def test_training_learns_each_class_and_both_exports_agree(tmp_path, images, caplog):
    data = write_group_portraits(tmp_path / "data", 60)
    rows = (data / "_classes.csv").read_text().split("\n")
    once = [f"{row},{int(n == 1) if n else 'once'}" for n, row in enumerate(rows)]
    (data / "_classes.csv").write_text("\n".join(once))
    model = boxwood.train(data, threads=1, **QUICK["cnn"] | {"size": 64, "steps": 30})
    assert model.classes == ("stripes", "target")
    assert "Not learnt" in caplog.text
    assert model.card.training["chosen"]["tuned"]
    assert boxwood.evaluate(model, images).f1 > 0.85
    expected = model.classify(images / "3.png")
    assert expected.probabilities.sum() > 1.2
    for plain in False, True:
        boxwood.export(model, tmp_path / "model.onnx", plain=plain)
        exported = boxwood.load(tmp_path / "model.onnx", threads=1)
        found = exported.classify(images / "3.png").probabilities
        np.testing.assert_allclose(found, expected.probabilities, atol=1e-3)
        assert exported.thresholds == model.thresholds
        heat = [one.locate(images / "3.png", 0).heat for one in (exported, model)]
        np.testing.assert_allclose(*heat, atol=1e-2)


@pytest.mark.torch
def test_the_audit_finds_a_missing_and_an_extra_class(tmp_path):
    data = write_group_portraits(tmp_path, 80)
    text = (data / "_classes.csv").read_text()
    text = text.replace("\n3.png,1,1", "\n3.png,1,0").replace("\n4.png,0,0", "\n4.png,1,0")
    (data / "_classes.csv").write_text(text)
    settings = {"backbone": "test_resnet", "pretrained": False, "size": 96}
    suspects = boxwood.check(data, 1, audit=True, **settings).suspects
    found = {(suspect.file, suspect.advice) for suspect in suspects[:4]}
    assert {("3.png", "Add the class target."), ("4.png", "Remove the class stripes.")} <= found


def test_other_methods_name_the_remedy(images):
    with pytest.raises(DataError, match=r"several classes for an image.*--method cnn"):
        boxwood.train(images, "bow")


def test_a_saved_model_answers_as_before_and_earlier_releases_refuse_it(images, tmp_path):
    model = boxwood.load(MODEL, threads=1)
    assert [model.classify(images / f"{n}.png").names for n in range(4)] == CLASSES
    model.save(tmp_path / "again.boxwood")
    with safe_open(tmp_path / "again.boxwood", "numpy") as file:
        assert json.loads(file.metadata()["boxwood"])["format_version"] == 3


def test_each_class_has_its_own_threshold(images):
    model = boxwood.load(MODEL, threads=1, threshold="stripes=1")
    assert model.classify(images / "3.png").names == ["target"]
    assert model.with_threshold(0).classify(images / "0.png").names == ["stripes", "target"]


def test_a_stranger_is_unsure_and_not_a_negative():
    result = boxwood.load(MODEL, threads=1).classify(astronaut())
    assert (result.to_dict()["classes"], result.is_sure) == (["unsure"], False)


def test_the_evidence_for_a_class_lies_on_it():
    image = np.asarray(group_portrait(np.random.default_rng(1), ["stripes", "target"]))
    blue_x = np.nonzero((image == (0, 0, 255)).all(axis=2))[1].mean()
    stripes, target = (boxwood.load(MODEL, threads=1).locate(image, n).peak[0] for n in (0, 1))
    assert (stripes > 48) == (blue_x > 48) == (target < 48)


def test_classify_writes_sorts_and_draws(run, images, tmp_path):
    (tmp_path / "broken.png").write_text("no image")
    files = [*(images / f"{n}.png" for n in range(4)), "broken.png"]
    outputs = "--out", "a.csv", "--sort", "sorted", "--draw", "drawn"
    for _ in range(2):  # it may replace its own files
        run("classify", *files, "--model", MODEL, *outputs, status=1)
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    answers = {Path(row["file_name"]).stem: row["classes"] for row in rows}
    assert answers == {"broken": "unsure"} | {str(n): "|".join(c) for n, c in enumerate(CLASSES)}
    folders = [
        file.parent.name for file in sorted(tmp_path.glob("sorted/*/*"), key=lambda f: f.name)
    ]
    assert folders == ["none", "stripes", "target", "stripes+target", "unsure"]
    assert len([*tmp_path.glob("drawn/*.*g")]) == 4
    assert run("classify", files[0], "--model", MODEL).stdout.endswith("0.png: none\n")


def test_its_own_results_score_as_the_model_and_are_not_taken_for_labels(run, tmp_path):
    data = write_group_portraits(tmp_path / "data", 8)
    run("classify", data, "--model", MODEL, "--threshold", 0, "--out", data / "results.csv")
    of_file = json.loads(run("eval", data, "--predictions", data / "results.csv", "--json").stdout)
    options = "--set", "threshold=0", "--report", "report.html", "--json"
    of_model = json.loads(run("eval", data, "--model", MODEL, *options).stdout)
    assert of_file["classes"] == of_model["classes"]
    assert (of_model["map"], of_model["classes"]["target"]["precision"]) == (1, 0.5)
    assert (tmp_path / "report.html").read_text("utf-8").count("added <b><bdi>target") == 4


def test_class_folders_can_score_it(portraits):
    scores = boxwood.evaluate(MODEL, portraits)
    assert scores.names == ("stripes", "target")
    assert scores.map > 0.9


def test_what_holds_one_class_refuses_it(images, tmp_path):
    with pytest.raises(UsageError, match=r"a timeline holds one.*classify_many"):
        boxwood.classify(GOLDEN / "v2" / "square.mp4", MODEL)
    assert next(boxwood.load(MODEL).classify_many(GOLDEN / "v2" / "square.mp4")).frame == 0
    site = tmp_path / "site.yaml"
    site.write_text(f"cameras:\n  a:\n    source: rtsp://127.0.0.1:1/a\n    model: '{MODEL}'")
    with pytest.raises(BoxwoodError, match="Use a single-label classifier"):
        boxwood.check_site(site)


def test_the_studio_refuses_labels_that_it_would_lose(images):
    from boxwood.labelling.importing import Source

    with pytest.raises(DataError, match="the studio gives an image one"):
        Source.read(images, labels=True, options={})
