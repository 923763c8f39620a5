"""Keeping to --minutes, on a clock that only the costly operations advance."""

import pytest
from generated import QUICK, write_portraits, write_shapes

import boxwood
from boxwood.learning import layers
from boxwood.methods.classifiers import global_features
from boxwood.methods.detectors.detr_network import DetrNetwork
from boxwood.methods.sliding import detector, sampling
from boxwood.models.letterbox import Letterbox
from boxwood.nn import trainer


@pytest.fixture(scope="module")
def much_validation(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("much"), train=16, val=60)


@pytest.mark.parametrize("method", ["acf", "hog-svm"])
def test_slow_scans_do_not_overrun(method, much_validation, clock):
    """A scan is this slow when there are hundreds of classes to scan for."""
    clock.charge(sampling, "scan", 0.5)
    clock.charge(detector, "scan", 0.5)
    model = boxwood.train(much_validation, method, minutes=1, threads=1, **QUICK[method])
    assert 30 < clock.now < 63
    assert model.card.validation["ap50"] > 0.5
    assert "of 60 validation images" in " ".join(model.card.validation["notes"])


def test_a_network_saves_time_to_validate_on_every_image(much_validation, clock):
    clock.charge(trainer.Trainer, "_step", 1)
    clock.charge(Letterbox, "predict", 0.2)
    how = QUICK["anchor-free"] | {"steps": None}
    model = boxwood.train(much_validation, "anchor-free", minutes=1, threads=1, **how)
    assert 50 < clock.now < 63
    assert "validation images" not in " ".join(model.card.validation["notes"])


def test_a_slow_transformer_leaves_time_to_fine_tune_and_validate(much_validation, clock):
    clock.charge(trainer.Trainer, "_step", 2)
    clock.charge(DetrNetwork, "forward", 0.5)
    how = QUICK["detr"] | {"steps": None}
    model = boxwood.train(much_validation, "detr", minutes=1, threads=1, **how)
    assert 50 < clock.now < 63
    assert model.card.training["steps"] > 3
    assert model.card.validation["images"] > 20


@pytest.mark.parametrize("method", ["svm", "softmax", "mlp"])
def test_a_slow_solver_does_not_overrun(method, portraits, clock):
    clock.charge(layers, "_fit", lambda estimator, *_: 0.7 * estimator.max_iter)
    model = boxwood.train(portraits, method, minutes=1, threads=1, **QUICK[method])
    assert 30 < clock.now < 63
    assert boxwood.evaluate(model, portraits).as_dict()["accuracy"] > 0.8


def test_slow_features_leave_images_out_and_no_class(tmp_path, clock, caplog):
    clock.charge(global_features, "global_descriptors", 1)
    data = write_portraits(tmp_path / "uneven", empty=100, stripes=30, target=3)
    model = boxwood.train(data, "knn", minutes=1, threads=1, **QUICK["knn"])
    assert 30 < clock.now < 63
    assert set(model.backend.head.labels) == {0, 1, 2}
    assert "of the 133 images" in caplog.text
