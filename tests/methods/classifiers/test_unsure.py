"""What users see of novel images, of Monte Carlo dropout and of small classes."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from generated import write_portraits
from PIL import Image
from scipy.stats import entropy

import boxwood
from boxwood.labelling.active_learning import propose
from boxwood.tasks import TASKS

GOLDEN = Path(__file__).parents[2] / "golden"
STRANGER = np.full((64, 64, 3), (255, 0, 255), np.uint8)


@pytest.fixture(scope="module")
def classifier(portraits, tmp_path_factory):
    path = tmp_path_factory.mktemp("unsure") / "model.boxwood"
    boxwood.train(portraits, "mlp", features="pixels+hog", size=32, threads=1).save(path)
    return path


@pytest.fixture
def mixed(portraits, tmp_path):
    """One image of the class `target`, and one stranger that is labelled so."""
    folder = tmp_path / "mixed"
    for name in "target", "stripes":
        (folder / name).mkdir(parents=True)
        shutil.copy(portraits / "test" / name / "0.png", folder / name)
    Image.fromarray(STRANGER).save(folder / "target" / "stranger.png")
    return folder


def test_every_output_says_unsure(run, classifier, mixed):
    command = "classify", mixed / "target", "--model", classifier
    assert "stranger.png: unsure, unlike the training" in run(*command, "--sort", "sorted").stdout
    assert [path.name for path in Path("sorted/unsure").iterdir()] == ["stranger.png"]
    own, stranger = json.loads(run(*command, "--json").stdout)["pictures"]
    assert (own["class"], own["sure"]) == ("target", True)
    assert (stranger["class"], stranger["sure"]) == ("unsure", False)
    assert own["novelty"] < 1 < stranger["novelty"]
    for name in "a.csv", "a.jsonl", "a.csv", "a.jsonl":  # each replaces its own earlier output
        assert "unsure (1)" in run(*command, "--out", name).stdout
    assert [row[1] for row in csv.reader(Path("a.csv").read_text().splitlines())][1:] == [
        "target",
        "unsure",
    ]
    served = TASKS["classify"].predict_record(boxwood.load(classifier), STRANGER, None, None)
    assert served["class"] == "unsure"
    assert "unsure" not in run(*command, "--set", "max_novelty=none", "--out", "a.csv").stdout


def test_eval_scores_the_most_probable_class_and_counts_the_unsure(run, classifier, mixed):
    run("classify", mixed, "--model", classifier, "--out", "a.csv")
    direct, read, off = (
        json.loads(run("eval", mixed, *source, "--json").stdout)
        for source in (
            ["--model", classifier],
            ["--predictions", "a.csv"],
            ["--model", classifier, "--set", "max_novelty=none"],
        )
    )
    assert (read["unsure"], read["accuracy"]) == (direct["unsure"], direct["accuracy"])
    assert (direct["unsure"], off["unsure"], direct["accuracy"]) == (1, 0, off["accuracy"])
    assert "unsure for 1 of the 3 images" in direct["notes"][-1]


@pytest.mark.parametrize(
    "name", ["v1/cnn.boxwood", "v1/cnn.onnx", "v2/cnn.boxwood", "v1/mlp.boxwood"]
)
def test_an_earlier_model_is_never_unsure(name):
    result = boxwood.load(GOLDEN / name, threads=1).classify(STRANGER)
    assert (result.is_sure, result.novelty, result.name) == (True, None, result.best_name)


def test_a_stored_graph_offers_dropout():
    result = boxwood.load(GOLDEN / "v2/cnn.boxwood", threads=1, passes=5).classify(STRANGER)
    assert result.samples.shape == (5, len(result.classes))
    assert result.spread > 0


def test_dropout_is_written_and_orders_the_studio(run, classifier, mixed):
    image = mixed / "target" / "0.png"
    for _ in range(2):
        run("classify", image, "--model", classifier, "--set", "passes=30", "--out", "a.csv")
    (row,) = csv.DictReader(Path("a.csv").read_text().splitlines())
    samples = boxwood.load(classifier, passes=30).classify(image).samples
    expected = entropy(samples.mean(axis=0), base=3)
    assert float(row["uncertainty"]) == pytest.approx(expected, rel=1e-4)
    assert float(row["spread"]) == pytest.approx(samples[:, 2].std(), rel=1e-4)
    model, rgb = boxwood.load(classifier), np.asarray(Image.open(image).convert("RGB"))
    assert propose(model, rgb).uncertainty == pytest.approx(expected)
    assert propose(model, STRANGER).uncertainty == 1


@pytest.mark.parametrize(("bad", "is_tiny"), [(3, True), (25, False)])
def test_a_tiny_class_gets_intervals_and_points_to_anomaly_detection(run, tmp_path, bad, is_tiny):
    write_portraits(tmp_path / "parts", empty=25, stripes=bad)
    trained = run("train", "parts", "--method", "svm", "--out", "m.boxwood")
    assert (
        f"boxwood train {Path('parts/empty')}" in trained.stderr.replace(f"{tmp_path}/", "")
    ) == is_tiny
    scored = run("eval", "parts", "--model", "m.boxwood", "--report", "r.html")
    for text in trained.stdout + trained.stderr, scored.stdout + scored.stderr:
        assert ("95% intervals" in " ".join(text.split())) == is_tiny
    assert ("95% interval" in Path("r.html").read_text(encoding="utf-8")) == is_tiny


@pytest.mark.parametrize("title", ["p(target)", " p(target) ", "p\uff08target\uff09"])
def test_an_unsure_row_is_read_as_its_most_probable_class(tmp_path, title):
    write_portraits(tmp_path / "data", target=1, stripes=1)
    rows = "target/0.png,unsure,0.1,0.9\nstripes/0.png,stripes,0.8,0.2\n"
    (tmp_path / "a.csv").write_text(f"file_name,class,p(stripes),{title}\n{rows}", encoding="utf-8")
    scores = boxwood.evaluate(tmp_path / "a.csv", tmp_path / "data")
    assert (scores.accuracy, scores.unsure) == (1, 1)
