"""What every anomaly method in the catalog must do."""

import numpy as np
import pytest
from damage import DAMAGE, check_that_damage_is_refused
from defects import SIDE, plate
from generated import QUICK

import boxwood
from boxwood.catalog import METHODS
from boxwood.errors import UsageError

IMAGE, BOX = plate(np.random.default_rng(99), stained=True)


@pytest.fixture(scope="module", params=[n for n, m in METHODS.items() if m.task == "inspect"])
def trained(request, plates, tmp_path_factory):
    out = tmp_path_factory.mktemp("anomaly") / "model.boxwood"
    return boxwood.train(plates, request.param, out=out, threads=1, **QUICK[request.param])


@pytest.fixture(scope="module")
def loaded(trained):
    return boxwood.load(trained.files[0], threads=1)


def test_finds_stains_and_boxes_them(trained, plates):
    scores = boxwood.evaluate(trained, plates)
    assert min(scores.auroc, scores.pixel_auroc, scores.recall) > 0.9
    assert scores.false_positive_rate <= 0.3
    x0, y0, x1, y1 = trained.inspect(IMAGE).defects.boxes[0]
    assert x0 < (BOX[0] + BOX[2]) / 2 < x1
    assert y0 < (BOX[1] + BOX[3]) / 2 < y1


def test_runs_from_its_graph_once_saved(trained, loaded):
    assert type(loaded.backend).__name__ == "OnnxAnomalyDetector"
    np.testing.assert_allclose(loaded.inspect(IMAGE).heat, trained.inspect(IMAGE).heat, atol=5e-3)


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_array_is_refused(loaded, tmp_path, damage):
    check_that_damage_is_refused(loaded, tmp_path, damage)


@pytest.mark.parametrize("shape", [(1, 1), (50, 50), (2, 900)])
def test_a_blank_image_is_never_good(loaded, shape):
    result = loaded.inspect(np.full((*shape, 3), 125, np.uint8), threshold=1)
    assert (result.verdict, result.reason, result.is_good) == ("unusable", "blank", False)


def test_draws_images_or_says_that_it_cannot(loaded, plates, tmp_path):
    if loaded.method not in ("vae", "gan"):
        with pytest.raises(UsageError, match="cannot draw"):
            loaded.sample()
        return
    assert len(loaded.sample(3)) == 3
    repaired = np.asarray(loaded.reconstruct(IMAGE), float)
    assert repaired.shape == (SIDE, SIDE, 3)
    red, green, _ = repaired[BOX[1] : BOX[3], BOX[0] : BOX[2]].mean(axis=(0, 1))
    assert red - green < 60  # the stain has 255
    boxwood.evaluate(loaded, plates, report=tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count(">its reconstruction<") == 8


def test_exports_whole(loaded, tmp_path):
    boxwood.export(loaded, tmp_path / "model.onnx")
    exported = boxwood.load(tmp_path / "model.onnx")
    assert exported.inspect(IMAGE).score == pytest.approx(loaded.inspect(IMAGE).score, abs=2e-3)
    assert exported.card.exposure == loaded.card.exposure
