from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import norm

from boxwood.catalog import METHODS
from boxwood.methods.anomaly.flow import Flow
from boxwood.methods.anomaly.patches import NEIGHBOURS, MemoryBank
from boxwood.models.anomaly_data import AnomalyData
from boxwood.models.context import TrainContext

RED, BLUE = (200, 40, 40), (40, 40, 200)


def assembly(rng, left=RED, right=BLUE):
    """A noisy board with two parts on it, each a little out of place."""
    image = np.full((128, 128, 3), 120.0)
    for x, colour in (16, left), (80, right):
        dx, dy = rng.integers(-1, 2, 2)
        if colour:
            image[48 + dy : 80 + dy, x + dx : x + 32 + dx] = colour
    return (image + rng.normal(0, 6, image.shape)).clip(0, 255).astype(np.uint8)


def fit(name, images, groups=None, seconds=np.inf, **changes):
    method = METHODS[name]
    settings = replace(
        method.defaults, backbone="test_resnet", pretrained=False, size=128, **changes
    )
    data = AnomalyData(images, np.arange(len(images)) if groups is None else groups)
    context = TrainContext(steps=40).lasting(seconds)
    return method.module.train(data, settings, context)


@pytest.mark.parametrize("name", ["patchcore", "flow"])
def test_missing_and_swapped_parts_are_found_although_some_hide_among_the_good(name):
    rng = np.random.default_rng(0)
    images = [assembly(rng) for _ in range(60)]
    images[7], images[20] = assembly(rng, left=None), assembly(rng, left=None)
    trained = fit(name, images)
    assert sorted(trained.suspects) == [7, 20]

    worst_good = max(trained.backend.anomaly_map(assembly(rng)).score for _ in range(20))
    assert trained.backend.anomaly_map(assembly(rng, BLUE, RED)).score > 2 * worst_good
    score, cells, _ = trained.backend.anomaly_map(assembly(rng, left=None))
    assert score > 2 * worst_good
    y, x = 128 // len(cells) * np.array(np.unravel_index(cells.argmax(), cells.shape))
    assert 40 <= y < 88
    assert 8 <= x < 56


def test_cross_validated_scores_are_like_those_of_new_parts():
    rng = np.random.default_rng(1)
    shots = [image for image in (assembly(rng) for _ in range(30)) for _ in range(3)]
    trained = fit("patchcore", shots, np.arange(90) // 3, patches=256)
    new = [trained.backend.anomaly_map(assembly(rng)).score for _ in range(60)]
    assert 0.25 < np.mean(new > np.median(trained.scores)) < 0.75


def test_images_beyond_the_memory_limit_are_still_screened(caplog):
    rng = np.random.default_rng(2)
    images = [assembly(rng) for _ in range(200)] + [assembly(rng, right=None)] * 3
    with caplog.at_level("INFO"):
        trained = fit("patchcore", images, memory=2, patches=128)
    assert "Raise the setting `memory`" in caplog.text
    assert np.isfinite(trained.scores).all()
    assert sorted(trained.suspects[:3]) == [200, 201, 202]


def test_with_no_time_left_a_few_images_still_make_a_model():
    rng = np.random.default_rng(3)
    images = [assembly(rng) for _ in range(80)]
    trained = fit("patchcore", images, seconds=0, patches=64)
    assert np.isfinite(trained.scores).sum() == 32


def test_identical_images_give_finite_scores():
    rng = np.random.default_rng(4)
    good = assembly(rng)
    backend = fit("patchcore", [good] * 20, np.zeros(20, np.int64), patches=64).backend
    scores = [backend.anomaly_map(image).score for image in (good, assembly(rng, left=None))]
    assert np.isfinite(scores).all()
    assert scores[1] > scores[0]


def test_the_memory_bank_gives_the_rms_distance_to_the_nearest_patches():
    kept, queries = torch.randn(50, 5), torch.randn(1, 9, 5)
    nearest = np.sort(cdist(queries[0], kept, "sqeuclidean"))[:, :NEIGHBOURS]
    found = MemoryBank(kept)(queries)[0]
    np.testing.assert_allclose(found, np.sqrt(nearest.mean(axis=1)), rtol=1e-4)


@pytest.mark.parametrize("dimensions", [4, 5])
def test_the_flow_is_invertible_and_its_likelihood_is_exact(dimensions):
    torch.manual_seed(0)
    flow = Flow(dimensions, layers=3, hidden=8).double().requires_grad_(False)
    for parameter in flow.parameters():
        parameter.normal_(0, 0.4)

    def to_latent(x):
        for layer in flow.layers:
            x, _ = layer(x)
        return x

    x = torch.randn(dimensions, dtype=torch.float64)
    restored = latent = to_latent(x)
    for layer in reversed(flow.layers):
        restored = layer.inverse(restored)
    torch.testing.assert_close(restored, x)
    jacobian = torch.autograd.functional.jacobian(to_latent, x)
    expected = norm.logpdf(latent).sum() + np.linalg.slogdet(jacobian)[1]
    assert float(flow.log_likelihood(x)) == pytest.approx(expected)
