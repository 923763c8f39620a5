"""`vae` and `gan`, on images of a bright square that lies in one of two places."""

import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence

from boxwood.methods.anomaly import gan, vae
from boxwood.methods.anomaly.settings import GanSettings, VaeSettings
from boxwood.models.anomaly_data import AnomalyData
from boxwood.models.context import Hardware, TrainContext
from boxwood.runtime.devices import seeded

SMALL = {"size": 32, "width": 8, "latent": 4}
METHODS = {"vae": (vae, VaeSettings(**SMALL)), "gan": (gan, GanSettings(**SMALL))}
LEFT, RIGHT = np.s_[10:22, 2:14], np.s_[10:22, 18:30]


def part(seed, *squares):
    rgb = np.random.default_rng(seed).normal(60, 3, (32, 32, 3))
    for square in squares or [(LEFT, RIGHT)[seed % 2]]:
        rgb[square] += 140
    return rgb.astype(np.uint8)


def fit(name, images, steps):
    module, settings = METHODS[name]
    data = AnomalyData(images, np.arange(len(images)))
    return module.train(data, settings, TrainContext(steps=steps))


def batch():
    return torch.from_numpy(np.stack([part(n) for n in range(8)]))


@pytest.fixture(scope="module", params=METHODS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def backend(name):
    return fit(name, [part(n) for n in range(40)], steps=400).backend


def test_reconstructions_follow_the_image(backend):
    for seed in 100, 101:
        error = np.abs(backend.reconstruct(part(seed)) - part(seed).astype(float))
        assert error.mean() < 10  # the mean image is 21 grey levels off


def test_a_stain_is_the_peak_of_the_map_and_is_not_reconstructed(backend):
    stained = part(100)
    stained[26:30, 6:10] = 220
    score, cells, _ = backend.anomaly_map(stained)
    assert score > 2 * max(backend.anomaly_map(part(n)).score for n in range(100, 110))
    row, column = np.unravel_index(cells.argmax(), cells.shape)
    assert 26 <= 2 * row < 32
    assert 6 <= 2 * column < 10
    assert backend.reconstruct(stained)[26:30, 6:10].mean() < 90


def test_a_missing_or_an_extra_square_scores_above_good_images(backend):
    highest = max(backend.anomaly_map(part(n)).score for n in range(100, 110))
    assert backend.anomaly_map(part(0, np.s_[:0])).score > highest
    assert backend.anomaly_map(part(0, LEFT, RIGHT)).score > highest


def test_samples_cover_both_places_and_follow_the_seed(backend):
    samples = backend.sample(40, seed=1)
    assert (samples.shape, samples.dtype) == ((40, 32, 32, 3), np.uint8)
    contrast = np.array([rgb[LEFT].mean() - rgb[RIGHT].mean() for rgb in samples])
    assert min(np.sum(contrast > 70), np.sum(contrast < -70)) >= 5
    assert np.array_equal(samples, backend.sample(40, seed=1))
    assert not np.array_equal(samples, backend.sample(40, seed=2))


def test_the_expected_residuals_follow_the_part(backend):
    network = backend.network
    with torch.no_grad():
        standardised = network.standardise(batch()[:2])
        left, right = network._log_expected(network.decoder(network.encode(standardised))).exp()
    edge = np.s_[0, 4:12, :8]  # the cells of the left square, with its edges
    assert left[edge].mean() > 1.1 * right[edge].mean()


def test_a_loaded_network_gives_the_same_map(name, backend):
    module, settings = METHODS[name]
    loaded = module.load(*backend.export(), settings, 2, Hardware())
    assert np.array_equal(loaded.anomaly_map(part(7)).cells, backend.anomaly_map(part(7)).cells)


def test_a_stained_image_among_the_good_is_named_and_does_not_hide_stains(name):
    images = [part(n) for n in range(50)]
    for row in 13, 14:
        images[row][26:30, 6:10] = 220
    stained = images.pop(14)
    result = fit(name, images, steps=150)
    assert result.suspects[0] == 13
    scores = [result.backend.anomaly_map(rgb).score for rgb in (stained, *images[:13])]
    assert scores[0] > max(scores[1:])


def test_identical_images_give_finite_scores(name):
    backend = fit(name, [part(0)] * 3, steps=4).backend
    assert backend.anomaly_map(part(0)).score < backend.anomaly_map(part(1)).score < np.inf


def test_the_vae_loss_is_the_negative_elbo():
    network, images = vae.Vae(VaeSettings(**SMALL, beta=1)), batch()
    network.fit_pixel_statistics(images)
    with seeded(0):
        terms = network.loss(images, 1)
    del terms["expectation"]
    with seeded(0):
        pixels = network.standardise(images)
        mean, log_variance = network.posterior(pixels)
        posterior = Normal(mean, (log_variance / 2).exp())
        decoded = network.decoder(posterior.rsample())
    likelihood = Normal(decoded, (decoded - pixels).square().mean().sqrt())
    expected = {
        "reconstruction": -likelihood.log_prob(pixels).mean(),
        "kl": kl_divergence(posterior, Normal(0, 1)).sum() / pixels.numel(),
    }
    torch.testing.assert_close(terms, expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    ("step", "trained"), [(1, {"discriminator"}), (2, {"encoder", "decoder", "expected"})]
)
def test_the_networks_of_the_gan_train_in_turn(step, trained):
    network = gan.Gan(GanSettings(**SMALL))
    sum(network.loss(batch(), step).values()).backward()
    with_gradient = {key for key, weight in network.named_parameters() if weight.grad is not None}
    assert {key.split(".")[0] for key in with_gradient} == trained
    assert all(weight.requires_grad for weight in network.parameters())
