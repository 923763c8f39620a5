"""How "auto" chooses with few images, on a clock that only steps and fits advance."""

import logging
from dataclasses import replace

import huggingface_hub
import pytest
from generated import QUICK, TINY_OWL_VIT, train_briefly, write_shapes

import boxwood
from boxwood.catalog import METHODS
from boxwood.methods.detectors import owl_vit
from boxwood.nn.trainer import Trainer
from boxwood.tasks import auto


@pytest.fixture(scope="module")
def ten(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("ten"), train=10)


@pytest.fixture
def set_defaults(monkeypatch, clock, caplog):
    """Changes a method's defaults, since settings that are given would rule `owl-vit` out."""

    def set_defaults(name, **changes):
        defaults = replace(METHODS[name].defaults, **changes)
        monkeypatch.setitem(METHODS, name, replace(METHODS[name], defaults=defaults))

    caplog.set_level(logging.INFO, "boxwood")
    clock.charge(owl_vit, "_fit", 5)
    set_defaults("anchor-free", **{k: v for k, v in QUICK["anchor-free"].items() if k != "steps"})
    set_defaults("owl-vit", start=TINY_OWL_VIT)
    return set_defaults


@pytest.mark.parametrize("promising_ap", [0, 1], ids=["after a trial", "after a full run"])
def test_owl_vit_is_taken_where_it_is_better(
    promising_ap, ten, set_defaults, clock, caplog, tmp_path, monkeypatch
):
    monkeypatch.setattr(auto, "_PROMISING_AP", promising_ap)
    clock.charge(Trainer, "_step", 4)
    model = boxwood.train(ten, minutes=1, threads=1, out=tmp_path / "ten.boxwood")
    assert model.method == "owl-vit"
    assert "Taking owl-vit" in caplog.text
    assert "large and slow" in caplog.text
    assert clock.now < 63
    assert [path.name for path in tmp_path.iterdir()] == ["ten.boxwood"]


def test_the_default_gets_most_of_the_time_where_owl_vit_is_worse(
    ten, set_defaults, clock, caplog, monkeypatch
):
    set_defaults("owl-vit", max_size=38)  # it misses most objects
    monkeypatch.setattr(owl_vit, "cross_validate", lambda *_: [0.1] * 4)
    clock.charge(Trainer, "_step", 0.5)
    model = boxwood.train(ten, minutes=1, threads=1)
    assert model.method == "anchor-free"
    assert 0.5 * model.card.training["steps"] > 48
    assert "Taking anchor-free" in caplog.text
    assert "large and slow" not in caplog.text
    assert clock.now < 63


def test_without_the_weights_the_default_is_taken(ten, set_defaults, clock, caplog, monkeypatch):
    def download(*_, **__):
        raise OSError("offline")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    set_defaults("owl-vit", start="hf:some/model")
    clock.charge(Trainer, "_step", 20)
    assert train_briefly(ten, "auto", minutes=1, threads=1).method == "anchor-free"
    assert "cannot be downloaded" in caplog.text


@pytest.mark.parametrize(
    "options", [{"steps": 1}, {"batch": 2}, {"minutes": 0.2}, {"checkpoint": "state"}], ids=str
)
def test_other_options_mean_the_default(options, ten, set_defaults, clock, run, monkeypatch):
    monkeypatch.setattr(owl_vit, "train", lambda *_: pytest.fail("owl-vit was tried"))
    clock.charge(Trainer, "_step", 200)
    assert train_briefly(ten, "auto", threads=1, **options).method == "anchor-free"


def test_many_images_mean_the_default(set_defaults, clock, tmp_path, monkeypatch):
    monkeypatch.setattr(owl_vit, "train", lambda *_: pytest.fail("owl-vit was tried"))
    clock.charge(Trainer, "_step", 200)
    many = write_shapes(tmp_path, train=41, val=2)
    assert train_briefly(many, "auto", threads=1).method == "anchor-free"
