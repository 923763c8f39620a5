"""Gaussian mixtures of each class's features, and a small network on their best matches.

Li, Shapiro and Bilmes, "A Generative/Discriminative Learning Algorithm for Image Classification",
ICCV 2005. Each of the network's inputs comes from one feature at one place, so its answer can be
traced back to where the object is.
"""

import logging
import math
import warnings
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.features.channels import Floats
from boxwood.features.key_points import key_points
from boxwood.features.patches import Local, Patches
from boxwood.features.regions import region_features
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays, add_prefix, strip_prefix
from boxwood.learning.layers import Layers, layer_candidates
from boxwood.learning.selection import EVERY_ROW
from boxwood.methods.classifiers.settings import GmmSettings
from boxwood.models.classifier_data import ClassifierData, FitResult
from boxwood.models.context import Hardware, History, TrainContext
from boxwood.models.timing import seconds_per_image
from boxwood.runtime.events import track

log = logging.getLogger(__name__)

_WIDTHS = 128, 128, 3, 8  # of the kinds: SIFT at key points and on a grid, colour, texture
_AXES = 40  # of a descriptor, at most
_FEATURES_A_COMPONENT = 300  # to fit a mixture on
_HEAT_CELLS, _HEAT_BLUR = 48, 2.5  # the map's side, and a feature's reach in its cells
_TIMED_COMPONENTS = 500  # of all classes together
_MIXING = 0.25  # of the time, at most, for fitting mixtures and matching features to them


@dataclass(frozen=True, slots=True, eq=False)
class Mixtures:
    """All classes' components for one kind of feature, on its principal axes."""

    axes: Floats  # (D, A)
    means: Floats  # (M, A)
    variances: Floats  # (M, A)
    log_weights: Floats  # (M,)

    @classmethod
    def fitted(cls, by_class: list[Floats], count: int, seed: int) -> Self:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        rng, width = np.random.default_rng(seed), by_class[0].shape[1]
        drawn = [
            own[rng.permutation(len(own))[: _FEATURES_A_COMPONENT * count]] for own in by_class
        ]
        # A class of blank images has no key points, so a few blank features stand in.
        drawn = [np.vstack([own, np.zeros((max(count + 1 - len(own), 0), width))]) for own in drawn]
        axes = np.linalg.eigh(np.cov(np.vstack(drawn).T))[1][:, -_AXES:]
        mixture = GaussianMixture(
            count,
            covariance_type="diag",
            reg_covar=1e-4,
            max_iter=25,
            init_params="k-means++",
            random_state=seed,
        )
        parts = []
        for own in drawn:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                mixture.fit(own @ axes)
            parts.append((mixture.means_, mixture.covariances_, np.log(mixture.weights_)))
        joined = (np.concatenate(part, dtype=np.float32) for part in zip(*parts, strict=True))
        return cls(axes.astype(np.float32), *joined)

    def log_joints(self, values: Floats) -> Floats:
        """(N, M) log of weight times density, for each feature and component."""
        x, precisions = values.astype(np.float32) @ self.axes, 1 / self.variances
        spread = np.log(2 * np.pi * self.variances) + self.means**2 * precisions
        squares = x**2 @ precisions.T - 2 * x @ (self.means * precisions).T
        return np.asarray(self.log_weights - (spread.sum(axis=1) + squares) / 2)

    def best_matches(self, local: Local) -> tuple[Floats, Floats]:
        """(2 M,) inputs, NaN without features; and the (2 M, 2) place that each came from.

        The first M are each component's highest joint probability. The others are its highest
        share of all components', which tells a feature of its own from one that is merely common.
        """
        if not len(local.values):
            return np.full(2 * len(self.means), np.nan, np.float32), np.zeros(
                (2 * len(self.means), 2), np.float32
            )
        joints = self.log_joints(local.values)
        shares = joints - joints.max(axis=1, keepdims=True)
        shares -= np.log(np.exp(shares).sum(axis=1, keepdims=True))
        odds = shares - np.log1p(1e-4 - np.exp(shares))
        both = np.hstack([joints, odds])
        return both.max(axis=0), local.places[both.argmax(axis=0)]


@dataclass(frozen=True, slots=True, eq=False)
class Gmm:
    settings: GmmSettings
    mixtures: tuple[Mixtures, ...]  # one a kind
    standard: Floats  # (2, F) each input's mean and spread
    head: Layers

    def logits(self, rgb: Rgb) -> Floats:
        inputs, _ = _matches(_features(rgb, self.settings), self.mixtures)
        return self.head(_standardised(inputs, self.standard))

    def heat(self, rgb: Rgb, label: int) -> Floats:
        from scipy.ndimage import gaussian_filter

        inputs, places = _matches(_features(rgb, self.settings), self.mixtures)
        inputs = _standardised(inputs, self.standard)
        # A match that is worse than usual is the lack of something, which has no place.
        evidence = np.maximum(inputs, 0) * self.head.slopes(inputs, label)
        x, y = places.T
        votes, *_ = np.histogram2d(y, x, _HEAT_CELLS, [(0, 1), (0, 1)], weights=evidence)
        return np.asarray(gaussian_filter(votes, _HEAT_BLUR, mode="constant"), np.float32)

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        arrays = {"standard": self.standard, **add_prefix("head", self.head.arrays())}
        for n, one in enumerate(self.mixtures):
            arrays |= add_prefix(
                f"{n}", {part.name: getattr(one, part.name) for part in fields(one)}
            )
        return arrays, {}


def _features(rgb: Rgb, settings: GmmSettings) -> list[Local]:
    points = key_points(rgb, round(1.25 * settings.size), most=400)
    at_points = Local((points.places / rgb.shape[1::-1]).astype(np.float32), points.values)
    kinds = at_points, Patches(size=settings.size, levels=(1, 2, 3, 4))(rgb), *region_features(rgb)
    return [Local(places, values.astype(np.float16)) for places, values in kinds]


def _matches(features: list[Local], mixtures: tuple[Mixtures, ...]) -> tuple[Floats, Floats]:
    pairs = (one.best_matches(local) for one, local in zip(mixtures, features, strict=True))
    inputs, places = map(np.concatenate, zip(*pairs, strict=True))
    return inputs, places


def _standardised(inputs: Floats, standard: NDArray[np.floating]) -> Floats:
    return np.asarray(np.nan_to_num((inputs - standard[0]) / standard[1]).clip(-3, 3), np.float32)


def _counts(settings: GmmSettings) -> list[int]:
    return [settings.components] * 2 + [max(settings.components // 6, 1)] * 2


def train(examples: ClassifierData, settings: GmmSettings, context: TrainContext) -> FitResult:
    if context.deadline.left < math.inf:
        settings = _affordable(settings, examples, context)
    return examples.within_deadline(
        partial(_features, settings=settings), partial(_fit, settings), context
    )


def _affordable(
    settings: GmmSettings, examples: ClassifierData, context: TrainContext
) -> GmmSettings:
    """Fewer components if need be: each feature is matched against those of every class."""
    features, shape = (
        _features(examples.data.samples[0].read(), settings),
        (_TIMED_COMPONENTS, _AXES),
    )
    axes = np.zeros((_WIDTHS[0], _AXES), np.float32)
    dummy = Mixtures(
        axes,
        np.zeros(shape, np.float32),
        np.ones(shape, np.float32),
        np.zeros(shape[0], np.float32),
    )
    seconds = seconds_per_image(
        lambda _: [dummy.best_matches(local) for local in features[:2]],
        examples.data.samples,
        context.threads,
    )
    images = len(examples.labels) + examples.validation_count
    each = seconds * images * examples.classes / _TIMED_COMPONENTS
    components = max(int(_MIXING * context.deadline.left / each), 1)
    if components >= settings.components:
        return settings
    log.warning("There is time for only components=%d. Give more --minutes.", components)
    return replace(settings, components=components)


def _fit(settings: GmmSettings, examples: ClassifierData, context: TrainContext) -> FitResult:
    def features(rgb: Rgb) -> list[Local]:
        return _features(rgb, settings)

    first = examples.first(features, lambda kinds: sum(one.values.nbytes for one in kinds), context)
    rows = [[row for row in first if examples.labels[row] == n] for n in range(examples.classes)]
    mixtures = tuple(
        Mixtures.fitted(
            [np.vstack([first[r][kind].values for r in own]) for own in rows], count, context.seed
        )
        for kind, count in enumerate(track(_counts(settings), "Fitting mixtures", len(_WIDTHS)))
    )
    data = examples.feature_table(
        examples.each_after(first, features, lambda f: _matches(f, mixtures)[0], context)
    )
    known = np.ma.masked_invalid(data.samples)
    standard = np.array(
        [known.mean(axis=0).filled(0), known.std(axis=0).filled(1) + 1e-3], np.float32
    )
    data = data._replace(samples=_standardised(data.samples, standard))
    best = examples.best_candidate(
        layer_candidates(
            "mlp",
            data,
            context.seed,
            hidden=settings.hidden,
            seconds_left=lambda: context.deadline.left,
        )
    )
    model = Gmm(settings, mixtures, standard, best.fit(EVERY_ROW))
    note = "The mixtures were fitted on all of them, which flatters a small set a good deal."
    return FitResult(model, best.logits, History(chosen=best.choice), note)


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: GmmSettings,
    classes: int,
    hardware: Hardware,
) -> Gmm:
    mixtures = tuple(Mixtures(**strip_prefix(arrays, f"{n}")) for n in range(len(_WIDTHS)))
    for one, width, count in zip(mixtures, _WIDTHS, _counts(settings), strict=True):
        parts, shape = (
            [getattr(one, part.name) for part in fields(one)],
            (count * classes, min(width, _AXES)),
        )
        fits = [part.shape for part in parts] == [(width, shape[1]), shape, shape, shape[:1]]
        if not (
            fits and all(np.isfinite(part).all() for part in parts) and one.variances.min() > 0
        ):
            raise ValueError("a mixture does not fit its features")
    standard, inputs = arrays["standard"], 2 * classes * sum(_counts(settings))
    if standard.shape != (2, inputs) or not np.isfinite(standard).all():
        raise ValueError("the standards do not fit the mixtures")
    return Gmm(
        settings, mixtures, standard, Layers.of(strip_prefix(arrays, "head"), inputs, classes)
    )
