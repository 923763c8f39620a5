"""Gaussian mixtures of each class's features, and an MLP on their best matches.

Li, Shapiro and Bilmes, "A Generative/Discriminative Learning Algorithm for Image Classification",
ICCV 2005. Each of the MLP's inputs comes from one feature at one position, so its output can be
traced back to where the object is.
"""

import logging
import warnings
from dataclasses import asdict, astuple, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from boxwood.features.channels import Floats
from boxwood.features.local_features import LocalFeatures, PatchExtractor, key_points
from boxwood.features.segmentation import region_features
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays, add_prefix, strip_prefix
from boxwood.learning.layers import Layers, layer_trials
from boxwood.learning.novelty import NoveltyDetector, novelty_arrays
from boxwood.learning.selection import EVERY_ROW
from boxwood.methods.classifiers.settings import GmmSettings
from boxwood.models.backends import ClassifierOutput
from boxwood.models.classifier_data import ClassifierData, FitResult
from boxwood.models.context import Hardware, History, TrainContext
from boxwood.models.time_budget import Share
from boxwood.models.timing import seconds_per_image
from boxwood.runtime.events import track

log = logging.getLogger(__name__)

_DESCRIPTOR_SIZES = 128, 128, 3, 8  # key-point SIFT, dense SIFT, colour, texture
_AXES = 40  # the most principal components that a descriptor keeps
_FEATURES_PER_COMPONENT = 300  # descriptors sampled to fit each Gaussian
_HEAT_CELLS, _HEAT_BLUR = 48, 2.5  # the heat map's side and its blur's sigma, in cells
_TIMED_COMPONENTS = 500  # the size of the dummy mixture that matching is timed on


@dataclass(frozen=True, slots=True, eq=False)
class Mixtures:
    """All classes' components for one kind of feature, on its principal axes."""

    axes: Floats  # (D, A)
    means: Floats  # (M, A)
    variances: Floats  # (M, A)
    log_weights: Floats  # (M,)

    @classmethod
    def fit(cls, by_class: list[Floats], count: int, seed: int) -> Self:
        """Fit `count` diagonal Gaussians to each class's (N, D) descriptors, after PCA."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        rng, width = np.random.default_rng(seed), by_class[0].shape[1]
        samples = []
        for values in by_class:
            sample = values[rng.permutation(len(values))[: _FEATURES_PER_COMPONENT * count]]
            # A class of blank images has no key points, so pad it with zero descriptors.
            samples.append(np.vstack([sample, np.zeros((max(count + 1 - len(sample), 0), width))]))
        axes = np.linalg.eigh(np.cov(np.vstack(samples).T))[1][:, -_AXES:]
        mixture = GaussianMixture(
            count,
            covariance_type="diag",
            reg_covar=1e-4,
            max_iter=25,
            init_params="k-means++",
            random_state=seed,
        )
        parts = []
        for values in samples:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                mixture.fit(values @ axes)
            parts.append((mixture.means_, mixture.covariances_, np.log(mixture.weights_)))
        joined = (np.concatenate(part, dtype=np.float32) for part in zip(*parts, strict=True))
        return cls(axes.astype(np.float32), *joined)

    def log_joints(self, values: Floats) -> Floats:
        """(N, M) log of weight times density, for each feature and component."""
        x, precisions = values.astype(np.float32) @ self.axes, 1 / self.variances
        spread = np.log(2 * np.pi * self.variances) + self.means**2 * precisions
        squares = x**2 @ precisions.T - 2 * x @ (self.means * precisions).T
        return np.asarray(self.log_weights - (spread.sum(axis=1) + squares) / 2)

    def best_matches(self, local: LocalFeatures) -> tuple[Floats, Floats]:
        """The MLP's (2 M,) inputs and their (2 M, 2) positions. No features give NaN inputs.

        The first M are each component's highest joint log-probability. The others are its
        highest log-odds against all other components, which tells distinctive features from
        common ones.
        """
        if not len(local.values):
            count = 2 * len(self.means)
            return np.full(count, np.nan, np.float32), np.zeros((count, 2), np.float32)
        joints = self.log_joints(local.values)
        log_posteriors = joints - joints.max(axis=1, keepdims=True)
        log_posteriors -= np.log(np.exp(log_posteriors).sum(axis=1, keepdims=True))
        log_odds = log_posteriors - np.log1p(1e-4 - np.exp(log_posteriors))
        both = np.hstack([joints, log_odds])
        return both.max(axis=0), local.positions[both.argmax(axis=0)]


@dataclass(frozen=True, slots=True, eq=False)
class GmmClassifier:
    """Mixtures for each kind of feature, and an MLP on their best matches."""

    settings: GmmSettings
    mixtures: list[Mixtures]  # one for each kind of feature
    mean_std: Floats  # (2, F) each input's mean and standard deviation
    head: Layers
    novelty: NoveltyDetector | None

    def predict(self, rgb: Rgb) -> ClassifierOutput:
        """The logits and the novelty of an (H, W, 3) image."""
        inputs, _ = _best_matches(_extract(self.settings, rgb), self.mixtures)
        return ClassifierOutput.of(_standardise(inputs, self.mean_std), self.head, self.novelty)

    def heat(self, rgb: Rgb, label: int) -> Floats:
        """A (48, 48) map of the evidence for a class, which spans the whole image."""
        inputs, positions = _best_matches(_extract(self.settings, rgb), self.mixtures)
        inputs = _standardise(inputs, self.mean_std)
        # A below-average match means that something is absent, which has no position.
        evidence = np.maximum(inputs, 0) * self.head.input_gradient(inputs, label)
        x, y = positions.T
        votes, *_ = np.histogram2d(y, x, _HEAT_CELLS, [(0, 1), (0, 1)], weights=evidence)
        return np.asarray(gaussian_filter(votes, _HEAT_BLUR, mode="constant"), np.float32)

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        """The arrays and metadata to save."""
        arrays = {"standard": self.mean_std, **add_prefix("head", self.head.arrays())}
        for n, mixture in enumerate(self.mixtures):
            arrays |= add_prefix(str(n), asdict(mixture))
        return {**arrays, **novelty_arrays(self.novelty)}, {}


def _extract(settings: GmmSettings, rgb: Rgb) -> list[LocalFeatures]:
    points = key_points(rgb, round(1.25 * settings.size), limit=400)
    sparse = LocalFeatures((points.positions / rgb.shape[1::-1]).astype(np.float32), points.values)
    dense = PatchExtractor(size=settings.size, levels=(1, 2, 3, 4))(rgb)
    kinds = sparse, dense, *region_features(rgb)
    return [LocalFeatures(positions, values.astype(np.float16)) for positions, values in kinds]


def _best_matches(kinds: list[LocalFeatures], mixtures: list[Mixtures]) -> tuple[Floats, Floats]:
    inputs, positions = zip(*map(Mixtures.best_matches, mixtures, kinds), strict=True)
    return np.concatenate(inputs), np.concatenate(positions)


def _standardise(inputs: Floats, mean_std: NDArray[np.floating]) -> Floats:
    return np.asarray(np.nan_to_num((inputs - mean_std[0]) / mean_std[1]).clip(-3, 3), np.float32)


def _component_counts(settings: GmmSettings) -> list[int]:
    """The number of Gaussians per class for each kind of feature in `_DESCRIPTOR_SIZES`."""
    return [settings.components] * 2 + [max(settings.components // 6, 1)] * 2


def train(data: ClassifierData, settings: GmmSettings, context: TrainContext) -> FitResult:
    """Fit the mixtures, and then the MLP."""
    if context.has_time_limit:
        settings = _limit_components(settings, data, context)
    return data.train_in_time(partial(_extract, settings), partial(_fit, settings), context)


def _limit_components(
    settings: GmmSettings, data: ClassifierData, context: TrainContext
) -> GmmSettings:
    """Reduce the number of components if matching them all would take too long."""
    samples = data.data.samples
    sift_kinds = _extract(settings, samples[0].read())[:2]
    ones = np.ones((_TIMED_COMPONENTS, _AXES), np.float32)
    dummy = Mixtures(np.zeros((_DESCRIPTOR_SIZES[0], _AXES), np.float32), ones, ones, ones[:, 0])
    seconds = seconds_per_image(
        lambda _: _best_matches(sift_kinds, [dummy, dummy]), samples, context.threads
    )
    images = len(data.labels) + data.validation_count
    component_seconds = seconds * images * data.classes / _TIMED_COMPONENTS
    components = max(int(Share.MIXTURES * context.seconds_left() / component_seconds), 1)
    if components >= settings.components:
        return settings
    log.warning("There is time for only components=%d. Give more --minutes.", components)
    return replace(settings, components=components)


def _fit(settings: GmmSettings, data: ClassifierData, context: TrainContext) -> FitResult:
    extract = partial(_extract, settings)
    cache = data.cache_descriptors(extract, lambda f: sum(k.values.nbytes for k in f), context)
    class_rows = [[row for row in cache if data.labels[row] == n] for n in range(data.classes)]
    counts, mixtures = _component_counts(settings), []
    for kind, count in enumerate(track(counts, "Fitting mixtures", len(counts))):
        by_class = [np.vstack([cache[row][kind].values for row in rows]) for rows in class_rows]
        mixtures.append(Mixtures.fit(by_class, count, context.seed))
    vectors = data.encode_all(cache, extract, lambda f: _best_matches(f, mixtures)[0], context)
    table = data.feature_table(vectors)
    known = np.ma.masked_invalid(table.samples)
    mean, std = known.mean(axis=0).filled(0), known.std(axis=0).filled(1) + 1e-3
    mean_std = np.array([mean, std], np.float32)
    table = table._replace(samples=_standardise(table.samples, mean_std))
    trials = partial(layer_trials, seconds_left=context.seconds_left)
    best = data.best_trial(trials("mlp", table, context.seed, hidden=settings.hidden))
    novelty = NoveltyDetector.fit(table, context.seed)
    model = GmmClassifier(settings, mixtures, mean_std, best.fit(EVERY_ROW), novelty)
    note = "The mixtures were fitted on all the images, so a small data set scores too high."
    return FitResult(model, best.logits, History(chosen=best.choice), note)


def load(
    arrays: Arrays, structure: object, settings: GmmSettings, classes: int, hardware: Hardware
) -> GmmClassifier:
    """Validate and load what `export` saved."""
    counts = _component_counts(settings)
    mixtures = [Mixtures(**strip_prefix(arrays, str(n))) for n in range(len(counts))]
    for mixture, width, count in zip(mixtures, _DESCRIPTOR_SIZES, counts, strict=True):
        parts, shape = astuple(mixture), (count * classes, min(width, _AXES))
        fits = [part.shape for part in parts] == [(width, shape[1]), shape, shape, shape[:1]]
        if not (fits and all(np.isfinite(p).all() for p in parts) and mixture.variances.min() > 0):
            raise ValueError("a mixture does not fit its features")
    mean_std, inputs = arrays["standard"], 2 * classes * sum(counts)
    if mean_std.shape != (2, inputs) or not np.isfinite(mean_std).all():
        raise ValueError("the means and deviations of the inputs do not fit the mixtures")
    head = Layers.from_arrays(strip_prefix(arrays, "head"), inputs, classes)
    novelty = NoveltyDetector.from_arrays(arrays, inputs)
    return GmmClassifier(settings, mixtures, mean_std, head, novelty)
