"""A large model that wins "auto" teaches the default. Here acf stands in for the large model."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from generated import QUICK, scene, write_shapes

import boxwood
from boxwood.catalog import METHODS
from boxwood.labelling import rounds
from boxwood.labelling.held_out import HeldOutSplit
from boxwood.labelling.project import open_project
from boxwood.nn.trainer import Trainer
from boxwood.tasks import TASKS, auto

pytestmark = pytest.mark.torch


def write_bare(folder, count):
    folder.mkdir(parents=True)
    rng = np.random.default_rng(1)
    for number in range(count):
        scene(rng)[0].save(folder / f"bare{number}.png")


@pytest.fixture
def data(tmp_path):
    folder = write_shapes(tmp_path / "shapes", train=8, val=3)
    write_bare(folder / "unlabelled", 12)
    return folder


@pytest.fixture
def trained_on(monkeypatch, clock):
    """The training and validation images of each training."""
    for name in "acf", "anchor-free":
        changes = {key: value for key, value in QUICK[name].items() if key != "steps"}
        defaults = replace(METHODS[name].defaults, **changes)
        monkeypatch.setitem(METHODS, name, replace(METHODS[name], defaults=defaults))
    clock.charge(Trainer, "_step", 0.7)
    calls, train = [], TASKS["detect"].train

    def recording(splits, *arguments):
        calls.append(splits)
        return train(splits, *arguments)

    monkeypatch.setattr(TASKS["detect"], "train", recording)
    return calls


def test_the_student_gets_the_users_labels_unchanged_and_the_teachers_for_the_rest(
    data, trained_on, clock, monkeypatch
):
    def large_model_wins(splits, _, context):
        return TASKS["detect"].train(splits, METHODS["acf"], METHODS["acf"].defaults, context)

    monkeypatch.setattr(auto, "will_compare", lambda *_: True)
    monkeypatch.setattr(auto, "train_best_in_time", large_model_wins)
    model = boxwood.train(data, minutes=1, threads=1)
    teacher, student = trained_on
    assert (model.method, model.card.training["teacher"]) == ("anchor-free", "acf")
    assert len(student.train) == 8 + 12
    assert student.train.subset(student.train.samples[:8]).digest() == teacher.train.digest()
    assert student.val.digest() == teacher.val.digest()
    assert student.train.object_counts().min() > 8 + 6
    assert "agreement" not in str(model.card.validation["notes"])
    assert clock.now < 63

    shutil.rmtree(data / "unlabelled")
    assert boxwood.train(data, minutes=1, threads=1).method == "acf"


def test_the_studios_final_model_is_the_student(data, trained_on):
    with open_project(data) as project:
        folder = project.store.folder
    settings = rounds.LoopSettings(threads=1)
    final, _ = rounds.train_final(folder, HeldOutSplit(), 1, 1, settings, winner="acf")
    assert (final.method, len(trained_on[-1].train)) == ("anchor-free", 8 + 12)


def test_masks_and_test_images_are_not_unlabelled_images(data):
    for folder in "previews", "test/unlabelled":
        write_bare(data / folder, 1)
    assert {path.parent for path in boxwood.read_dataset(data).unlabelled} == {data / "unlabelled"}
