import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from generated import QUICK, as_options, ground, rows_of, scene, write_shapes
from PIL import Image

import boxwood
from boxwood.data.dataset import Sample
from boxwood.errors import DataError, NothingLearntError


def train(data, **options):
    return boxwood.train(data, "acf", **QUICK["acf"], **options)


@pytest.fixture
def copy(shapes, tmp_path):
    return shutil.copytree(shapes, tmp_path / "copy")


def test_the_test_split_is_never_read(tmp_path, monkeypatch):
    folders, read = set(), Sample.read
    monkeypatch.setattr(Sample, "read", lambda s: folders.add(s.path.parent.name) or read(s))
    trained = train(write_shapes(tmp_path, train=12, test=4))
    assert folders == {"train"}
    assert trained.card.training["images"] + trained.card.validation["images"] == 12


def test_a_score_on_training_images_says_so(model, shapes):
    assert "trained on 16 of these 16" in boxwood.evaluate(model, shapes, split="train").notes[0]
    assert not any("trained on" in note for note in boxwood.evaluate(model, shapes).notes)


@pytest.mark.parametrize("emptied", ["[tv][ra]*", "*"], ids=["train and val", "all"])
def test_a_set_without_boxes_is_refused(copy, emptied):
    for labels in copy.glob(f"labels/{emptied}/*.txt"):
        labels.write_text("")
    with pytest.raises(boxwood.BoxwoodError, match="no boxes"):
        train(copy)


@pytest.mark.parametrize("images", [1, 3])
def test_too_few_boxes_are_refused(tmp_path, images):
    with pytest.raises(DataError, match="too few"):
        train(write_shapes(tmp_path, train=images))


ODD = ["0.5 0.5 1 0.011", "0.5 0.5 0.007 1", "0.1 0.1 0.007 0.011", "0.5 0.5 1 1", "1 1 0.3 0.3"]


def test_a_few_odd_boxes_do_not_spoil_a_class(copy):
    for number, box in enumerate(ODD):
        with (copy / f"labels/train/{number}.txt").open("a") as labels:
            labels.write(f"0 {box}\n")
    assert boxwood.evaluate(train(copy), copy).as_dict()["ap50"] > 0.8


@pytest.mark.parametrize("box", ODD[:4])
def test_a_class_of_nothing_but_odd_boxes_does_not_abort(tmp_path, box):
    for labels in write_shapes(tmp_path, train=6, val=1).glob("labels/*/*.txt"):
        labels.write_text(f"{labels.read_text().splitlines()[0]}\n1 {box}\n")
    assert train(tmp_path).card.validation["classes"]["disc"]["ap50"] > 0.5


def test_twelve_bit_images_keep_their_white_level(copy, tmp_path):
    for path in list(copy.glob("images/*/*.png")):
        deep = np.rint(np.array(Image.open(path)) * (4095 / 255)).astype(np.uint16)
        tifffile.imwrite(path.with_suffix(".tif"), deep, photometric="rgb")
        path.unlink()
    train(copy).save(tmp_path / "deep.boxwood")
    loaded = boxwood.load(tmp_path / "deep.boxwood")
    assert loaded.card.white == 4095
    found = loaded.detect(path.with_suffix(".tif"))
    assert len(found)
    assert rows_of(found) == rows_of(loaded.detect(np.rint(deep * (255 / 4095)).astype(np.uint8)))


def test_crops_train_with_whole_images_as_negatives(tmp_path):
    rng = np.random.default_rng(0)
    for folder in ("crops/pos", "crops/neg", "empty"):
        (tmp_path / folder).mkdir(parents=True)
    for number in range(16):
        image, (disc, _) = scene(rng)
        image.crop(disc).resize((32, 32)).save(tmp_path / f"crops/pos/{number}.png")
        ground(rng, 32, 32).save(tmp_path / f"crops/neg/{number}.png")
        ground(rng).save(tmp_path / f"empty/{number}.png")
    trained = train(tmp_path / "crops", negatives=tmp_path / "empty")
    assert trained.card.training["images"] + trained.card.validation["images"] == 48

    image, ((x0, y0, x1, y1), _) = scene(rng)
    left, top, right, bottom = trained.detect(image, threshold=0).boxes[0]
    assert x0 < (left + right) / 2 < x1
    assert y0 < (top + bottom) / 2 < y1


def test_a_detector_that_learnt_nothing_fails_and_replaces_no_model(run, copy, model_file):
    for labels in copy.glob("labels/val/*.txt"):
        labels.write_text("0 0.03 0.05 0.04 0.06\n")  # where no image has an object
    shutil.copy(model_file, "good.boxwood")
    options = "--method", "acf", "--out", "good.boxwood", *as_options(QUICK["acf"])
    assert "learnt nothing" in run("train", copy, *options, status=1).stderr
    assert Path("good.boxwood").read_bytes() == model_file.read_bytes()
    assert boxwood.load("good-2.boxwood").card.validation["ap50"] == 0


def test_a_classifier_at_chance_fails(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        for number in range(6):
            Image.new("RGB", (32, 32), "red").save(tmp_path / name / f"{number}.png")
    with pytest.raises(NothingLearntError, match=r"accuracy is 0\.500") as raised:
        boxwood.train(tmp_path, "softmax", features="hue")
    assert raised.value.model.classes == ("a", "b")
