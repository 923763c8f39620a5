"""What every classifier in the catalog must do."""

import numpy as np
import pytest
from damage import DAMAGE, check_that_damage_is_refused
from generated import QUICK, portrait
from skimage.data import astronaut

import boxwood
from boxwood.catalog import METHODS
from boxwood.errors import UsageError

IMAGE, _ = portrait(np.random.default_rng(99), "target")
STRANGER = astronaut()


@pytest.fixture(scope="module", params=[n for n, m in METHODS.items() if m.task == "classify"])
def trained(request, portraits):
    return boxwood.train(portraits, request.param, threads=1, **QUICK[request.param])


def test_learns_every_class(trained, portraits):
    assert trained.classes == ("empty", "stripes", "target")
    assert boxwood.evaluate(trained, portraits).balanced_accuracy > 0.9
    assert trained.card.validation["balanced_accuracy"] > 0.8


def test_survives_saving(trained, tmp_path):
    trained.save(tmp_path / "model.boxwood")
    before, after = (m.classify(IMAGE) for m in (trained, boxwood.load(tmp_path / "model.boxwood")))
    np.testing.assert_allclose(after.probabilities, before.probabilities, rtol=1e-3)
    assert (after.name, after.probabilities.sum()) == ("target", pytest.approx(1))


def test_is_unsure_of_a_stranger_and_of_few_of_its_own(trained, portraits, tmp_path):
    trained.save(tmp_path / "model.boxwood")
    before, after = (
        m.classify(STRANGER) for m in (trained, boxwood.load(tmp_path / "model.boxwood"))
    )
    assert (before.name, after.name, after.is_sure) == ("unsure", "unsure", False)
    assert after.novelty == pytest.approx(before.novelty, rel=1e-3)
    assert boxwood.evaluate(trained, portraits).unsure <= 2
    assert boxwood.load(tmp_path / "model.boxwood", max_novelty=None).classify(STRANGER).is_sure


def test_offers_dropout_or_says_that_it_does_not(trained, tmp_path):
    trained.save(tmp_path / "model.boxwood")
    if trained.method not in ("cnn", "mlp"):
        with pytest.raises(UsageError, match="passes is not a setting"):
            boxwood.load(tmp_path / "model.boxwood", passes=20)
        return
    result = boxwood.load(tmp_path / "model.boxwood", passes=20).classify(IMAGE)
    again = trained.result_of(trained.backend.predict(np.asarray(IMAGE)), 20)
    np.testing.assert_allclose(result.samples, again.samples, atol=1e-3)
    assert result.spread > 0


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_array_is_refused(trained, tmp_path, damage):
    check_that_damage_is_refused(trained, tmp_path, damage)


def test_the_same_seed_gives_the_same_model(trained, portraits):
    threads = 1 if trained.method == "cnn" else 2
    again = boxwood.train(portraits, trained.method, threads=threads, **QUICK[trained.method])
    np.testing.assert_equal(again.backend.export(), trained.backend.export())


@pytest.mark.parametrize("shape", [(1, 1), (50, 50), (2, 900), (900, 2)])
def test_a_blank_image_gets_an_answer(trained, shape):
    assert trained.classify(np.zeros((*shape, 3), np.uint8)).probabilities.sum() == pytest.approx(1)


def test_shows_where_or_says_that_it_cannot(trained):
    if trained.method not in ("gmm", "cnn"):
        with pytest.raises(UsageError, match="gmm and cnn can"):
            trained.locate(IMAGE, 2)
        return
    rng, hits = np.random.default_rng(5), 0
    for image, (x0, y0, x1, y1) in (portrait(rng, "target") for _ in range(10)):
        where = trained.locate(image, 2)
        hits += x0 <= where.peak[0] <= x1 and y0 <= where.peak[1] <= y1
        assert where.box[0] < where.peak[0] < where.box[2]
    assert hits >= 8


def test_exports_whole_or_says_why_not(trained, tmp_path):
    if METHODS[trained.method].unexportable:
        with pytest.raises(UsageError, match="cannot be exported"):
            boxwood.export(trained, tmp_path / "model.onnx")
        return
    boxwood.export(trained, tmp_path / "model.onnx")
    both = trained, boxwood.load(tmp_path / "model.onnx")
    np.testing.assert_allclose(*(m.classify(IMAGE).probabilities for m in both), atol=1e-4)
    np.testing.assert_allclose(*(m.classify(STRANGER).novelty for m in both), rtol=1e-3)
    assert both[1].classify(STRANGER).name == "unsure"
    np.testing.assert_allclose(*(m.locate(IMAGE, 2).heat for m in both), atol=1e-3)
