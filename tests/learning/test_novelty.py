import numpy as np
import pytest
from scipy.spatial.distance import cdist

from boxwood.learning.layers import Layers
from boxwood.learning.novelty import NoveltyDetector
from boxwood.learning.selection import FeatureTable


def table_of(samples, labels):
    folds = np.arange(len(labels)) % 5
    return FeatureTable(samples.astype(np.float32), labels, folds, labels.max() + 1)


def novel_share(detector, samples):
    return np.mean([detector(sample) > 1 for sample in samples.astype(np.float32)])


@pytest.mark.parametrize(("count", "most"), [(10, 0.05), (60, 0.03), (1500, 0.02)])
def test_few_new_samples_of_the_same_kind_are_novel(count, most):
    rng = np.random.default_rng(0)
    axes = rng.normal(size=(12, 1300))
    own, new = (rng.normal(size=(n, 12)) @ axes for n in (count, 1000))
    detector = NoveltyDetector.fit(table_of(own, np.arange(count) % 2), seed=0)
    assert novel_share(detector, new) <= most
    assert novel_share(detector, new + 8 * rng.normal(size=new.shape)) == 1
    assert len(detector.references) == min(count, 1000)


def test_novelty_is_the_nearest_distance_in_radii():
    rng = np.random.default_rng(0)
    own, new = rng.normal(size=(200, 30)), rng.normal(size=(9, 30)).astype(np.float32)
    detector = NoveltyDetector.fit(table_of(own, np.zeros(200, int)), seed=0)
    expected = cdist(new, own).min(axis=1) / detector.radii[0]
    assert [detector(sample) for sample in new] == pytest.approx(expected, rel=1e-4)


def test_a_rare_and_varied_class_is_not_rejected():
    rng = np.random.default_rng(0)
    common, rare = rng.normal(size=(900, 40)), 20 + 3 * rng.normal(size=(105, 40))
    table = table_of(np.vstack([common, rare[:5]]), np.repeat([0, 1], [900, 5]))
    detector = NoveltyDetector.fit(table, seed=0)
    assert novel_share(detector, rare[5:]) < 0.4
    assert novel_share(detector, 3 * common) > 0.95


def test_identical_samples_are_familiar():
    detector = NoveltyDetector.fit(table_of(np.full((10, 700), 3.3), np.arange(10) % 2), seed=0)
    assert novel_share(detector, np.full((1, 700), 3.3)) == 0


def test_dropout_has_the_mean_and_the_variance_of_its_formula():
    rng = np.random.default_rng(0)
    first, last, sample = rng.normal(size=(5, 8)), rng.normal(size=(8, 3)), rng.normal(size=5)
    layers = Layers((first, last), (np.zeros(8), np.ones(3)))
    logits = layers.with_dropout(sample, 50_000, seed=0)
    assert logits.mean(axis=0) == pytest.approx(layers(sample), abs=0.1)
    assert logits.var(axis=0) == pytest.approx(np.maximum(sample @ first, 0) ** 2 @ last**2, 0.05)
