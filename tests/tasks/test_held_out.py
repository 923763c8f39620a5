"""`eval` on the folder that a model was trained on scores the images that training held out."""

import json
import shutil

import numpy as np
import pytest
from generated import QUICK, scene, write_shapes

import boxwood
from boxwood.errors import DataError


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("unsplit") / "set", train=20)


@pytest.fixture(scope="module")
def model_file(folder):
    boxwood.train(folder, "acf", **QUICK["acf"]).save(folder.parent / "model.boxwood")
    return folder.parent / "model.boxwood"


@pytest.fixture
def model(model_file):
    return boxwood.load(model_file)


@pytest.mark.parametrize("split", [[], ["--split", "val"], ["--split", "Valid"]])
def test_eval_repeats_the_validation_of_training(run, folder, model, model_file, split, tmp_path):
    shutil.copytree(folder, "moved")
    result = run("eval", "moved", "--model", model_file, "--report", "r.html", "--json", *split)
    scores = json.loads(result.stdout)
    assert scores["images"] == model.card.validation["images"] == 3
    assert scores["ap"] == model.card.validation["ap"]
    assert not any("trained on" in note for note in scores["notes"])
    assert "held out" in (tmp_path / "r.html").read_text()


def test_every_image_can_still_be_scored(folder, model):
    data = boxwood.read_dataset(folder)
    assert boxwood.evaluate(model, data, split="all").images == 20
    assert boxwood.evaluate(model, data.split("train")).images == 20


def test_other_images_with_the_same_names_are_all_scored(folder, model, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    rng = np.random.default_rng(1)
    for path in other.glob("images/train/*.png"):
        scene(rng)[0].save(path)
    assert boxwood.evaluate(model, other).images == 20
    with pytest.raises(DataError, match="no split 'val'"):
        boxwood.evaluate(model, other, split="val")


def test_the_model_holds_no_file_names(model_file):
    assert b".png" not in model_file.read_bytes()
