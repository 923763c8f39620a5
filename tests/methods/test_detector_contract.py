"""What every detector in the catalog must do."""

import numpy as np
import pytest
from damage import DAMAGE, check_that_damage_is_refused
from generated import CLASSES, QUICK, assert_same_detections, rows_of, scene, train_briefly

import boxwood
from boxwood.backends.onnx import OnnxBackend
from boxwood.catalog import METHODS
from boxwood.errors import UsageError
from boxwood.tasks.loading import on_pytorch


@pytest.fixture(scope="module")
def shapes(outlined):
    return outlined


@pytest.fixture(scope="module", params=[n for n, m in METHODS.items() if m.task == "detect"])
def trained(request, shapes):
    return boxwood.train(shapes, request.param, threads=1, **QUICK[request.param])


def is_network(model):
    return METHODS[model.method].extra is not None


def test_learns_every_class(trained, shapes):
    scores = boxwood.evaluate(trained, shapes).as_dict()
    assert trained.classes == CLASSES
    least = 0.85 if is_network(trained) else 0.9
    assert min(scores["classes"][name]["ap50"] for name in CLASSES) > least


def test_detections_are_ranked_scored_and_inside_the_image(trained):
    image, _ = scene(np.random.default_rng(1))
    found = trained.detect(image, threshold=0)
    assert len(found)
    assert found.scores.tolist() == sorted(found.scores.clip(0, 1), reverse=True)
    assert ((found.boxes >= 0) & (found.boxes <= image.size * 2)).all()


def test_survives_saving(trained, tmp_path):
    trained.save(tmp_path / "model.boxwood")
    loaded = boxwood.load(tmp_path / "model.boxwood", threads=1, device="cpu")
    image, _ = scene(np.random.default_rng(1))
    before, after = (
        rows_of(one.detect(image, threshold=0)) for one in (trained, on_pytorch(loaded))
    )
    assert before == after
    has_graph = is_network(trained) and not METHODS[trained.method].runs_on_torch
    assert isinstance(loaded.backend, OnnxBackend) == has_graph
    assert_same_detections(*(one.detect(image, threshold=0) for one in (loaded, trained)))
    assert loaded.thresholds == trained.thresholds


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_array_is_refused(trained, tmp_path, damage):
    check_that_damage_is_refused(trained, tmp_path, damage)


def test_sizes_bound_what_is_found(trained, tmp_path):
    trained.save(tmp_path / "model.boxwood")
    image, _ = scene(np.random.default_rng(1))

    def count(**bounds):
        return len(boxwood.load(tmp_path / "model.boxwood", **bounds).detect(image))

    assert count(min_size=25, max_size=70) == count() > 0
    assert count(min_size=75) == count(max_size=20) == 0


def test_the_same_seed_gives_the_same_model(trained, shapes):
    """A network's sums depend on how they are spread over threads; nothing else does."""
    method, first, threads, how = trained.method, trained, 2, QUICK[trained.method]
    if METHODS[method].is_network:
        threads, how = 1, how | {"steps": 2}
        first = train_briefly(shapes, method, threads=1, **how)
    again = train_briefly(shapes, method, threads=threads, **how)
    np.testing.assert_equal(again.backend.export(), first.backend.export())
    assert again.card.calibrations == first.card.calibrations


@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (2, 900), (900, 2)])
def test_finds_nothing_in_an_image_smaller_than_any_object(trained, shape):
    blank = np.full((*shape, 3), 120, np.uint8)
    assert len(trained.detect(blank, threshold=None if is_network(trained) else 0)) == 0


def test_exports_whole_or_says_why_not(trained, shapes, tmp_path):
    path = tmp_path / "model.onnx"
    if METHODS[trained.method].unexportable:
        with pytest.raises(UsageError, match="cannot be exported"):
            boxwood.export(trained, path)
        return
    boxwood.export(trained, path)
    exported = boxwood.load(path)
    assert (exported.classes, exported.thresholds) == (trained.classes, trained.thresholds)
    before, after = (boxwood.evaluate(one, shapes).figures for one in (trained, exported))
    assert after == pytest.approx(before, abs=0.005)
    assert b"site-packages" not in path.read_bytes()
