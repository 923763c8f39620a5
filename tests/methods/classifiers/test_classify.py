"""Classifying from the command line."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from generated import QUICK, write_portraits

import boxwood
from boxwood.models import classifier_data


@pytest.fixture(scope="module")
def classifier(portraits, tmp_path_factory):
    path = tmp_path_factory.mktemp("classifier") / "model.boxwood"
    boxwood.train(portraits, "gmm", **QUICK["gmm"]).save(path)
    return path


def files_in(folder):
    return sorted(
        p.relative_to(folder).as_posix() for p in Path(folder).rglob("[!.]*") if p.is_file()
    )


def test_written_answers_score_as_the_model_does(run, classifier, portraits):
    run(
        "classify",
        portraits / "test",
        "--model",
        classifier,
        "--out",
        "answers.csv",
        "--draw",
        "drawn",
    )
    direct, read = (
        json.loads(run("eval", portraits, *source, "--json").stdout)
        for source in (["--model", classifier], ["--predictions", "answers.csv"])
    )
    assert read == direct
    assert direct["images"] == len(files_in("drawn")) == 18


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_json_has_every_probability(run, classifier, portraits, name):
    run("classify", portraits / "test" / "target" / "0.png", "--model", classifier, "--out", name)
    row = json.loads(Path(name).read_text().strip("[]\n"))
    assert (row["class"], sum(row["probabilities"].values())) == ("target", pytest.approx(1))


def test_sorting_keeps_namesakes_and_copies_nothing_twice(run, classifier, portraits):
    images = [portraits / split / "target" / "0.png" for split in ("train", "test")]
    for _ in range(2):
        run("classify", *images, "--model", classifier, "--sort", "sorted")
    assert files_in("sorted") == ["target/0-2.png", "target/0.png"]
    run("classify", *images, "--model", classifier, "--sort", "sorted", "--threshold", 1)
    assert files_in("sorted") == ["unsure/0-2.png", "unsure/0.png"]
    Path("sorted/corrected").mkdir()
    Path("sorted/unsure/0-2.png").rename("sorted/corrected/0-2.png")
    assert "by hand" in run("classify", *images, "--model", classifier, "--sort", "sorted").stderr
    assert files_in("sorted") == ["corrected/0-2.png", "target/0.png"]
    run("classify", images[0], "--model", classifier, "--sort", "other", "--threshold", 1)
    assert files_in("other") == ["unsure/0.png"]
    assert (
        "Sort elsewhere"
        in run("classify", "sorted", "--model", classifier, "--sort", "sorted", status=1).stderr
    )


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_an_unreadable_image_is_unsure(run, classifier, portraits, name):
    shutil.copytree(portraits / "test" / "target", "in")
    Path("in/0.png").write_bytes(b"damaged")
    for _ in range(2):
        run("classify", "in", "--model", classifier, "--out", name, "--sort", "sorted", status=1)
    lines = Path(name).read_text().splitlines()
    rows = list(csv.DictReader(lines) if name == "a.csv" else map(json.loads, lines))
    assert [row["file_name"] for row in rows] == [f"in/{file}" for file in files_in("in")]
    assert (rows[0]["class"], rows[0]["probability"] or None) == ("unsure", None)
    assert "unsure/0.png" in files_in("sorted")


def test_class_names_stay_text(run, classifier, portraits):
    model = boxwood.load(classifier)
    replace(model, card=replace(model.card, classes=("=1+1", "../../out", "Unsure"))).save(
        "m.boxwood"
    )
    run("classify", portraits / "test", "--model", "m.boxwood", "--sort", "a/b", "--out", "a.csv")
    assert {name.split("/")[1] for name in files_in("a")} == {"=1+1", "_._.._out", "Unsure-2"}
    assert "'=1+1" in {row[1] for row in csv.reader(Path("a.csv").read_text().splitlines())}


def test_classes_are_matched_by_name_and_mistakes_are_shown(run, classifier, portraits):
    shutil.copytree(portraits / "test" / "target", "data/Target")
    shutil.copytree(portraits / "test" / "stripes", "data/stripes")
    Path("data/Target/0.png").rename("data/stripes/mislabelled.png")
    scores = json.loads(
        run("eval", "data", "--model", classifier, "--report", "r.html", "--json").stdout
    )
    assert scores["classes"]["Target"]["false_positives"] == 1
    assert scores["accuracy"] == pytest.approx(11 / 12)
    assert "stripes/mislabelled.png" in Path("r.html").read_text(encoding="utf-8")


def test_typed_answers_may_vary_in_case_and_strange_ones_are_named(tmp_path):
    write_portraits(tmp_path / "data", target=2, stripes=2)
    rows = "target/0.png,target\ntarget/1.png,TARGET\nstripes/0.png,stripes\nstripes/1.png,stripes."
    (tmp_path / "answers.csv").write_text(f"file_name,class\n{rows}\n")
    scores = boxwood.evaluate(tmp_path / "answers.csv", tmp_path / "data")
    assert scores.accuracy == 0.75
    assert "no image has the class stripes.." in scores.notes[0]


def test_the_wrong_command_names_the_right_one(run, classifier, model_file, portraits, shapes):
    assert "boxwood classify" in run("detect", portraits, "--model", classifier, status=2).stderr
    assert "boxwood detect" in run("classify", portraits, "--model", model_file, status=2).stderr
    assert "one class for each image" in run("train", shapes, "--method", "bow", status=1).stderr
    assert "one class for each image" in run("eval", shapes, "--model", classifier, status=1).stderr


@pytest.mark.parametrize(
    ("counts", "status", "words"),
    [
        ({"target": 5, "stripes": 1}, 1, "stripes has only one image"),
        ({"target": 5, "stripes": 0}, 1, "needs two folders"),
        ({"target": 5}, 1, "target"),
        ({"target": 5, "stripes": 2, "empty": 0}, 0, "empty: holds no images"),
    ],
)
def test_classes_that_cannot_be_learnt_are_named(run, tmp_path, counts, status, words):
    write_portraits(tmp_path / "data", **counts)
    assert words in run("train", "data", "--method", "knn", status=status).stderr


def test_splits_may_spell_a_class_differently(tmp_path):
    write_portraits(tmp_path / "train", target=6, stripes=6)
    for folder in [*write_portraits(tmp_path / "val", target=3, stripes=3).iterdir()]:
        folder.rename(folder.with_name(folder.name.upper()))
    validation = boxwood.train(tmp_path, "knn", **QUICK["knn"]).card.validation
    assert (validation["images"], validation["accuracy"]) == (6, 1)


def test_a_rare_class_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(classifier_data, "CACHE_BYTES", 300_000)  # most images are then streamed
    write_portraits(tmp_path / "train", empty=150, target=4)
    write_portraits(tmp_path / "test", empty=15, target=15)
    model = boxwood.train(tmp_path, "bow", **QUICK["bow"])
    assert boxwood.evaluate(model, tmp_path).balanced_accuracy > 0.9
