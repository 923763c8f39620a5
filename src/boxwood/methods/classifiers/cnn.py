"""Transfer learning for classification: a linear probe on a frozen backbone, then fine-tuning."""

import logging
import time
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from boxwood.data.tile_cache import TileCache
from boxwood.data.transforms import color_jitter
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.resuming import run_identity
from boxwood.learning.layers import Layers, layer_trials
from boxwood.learning.novelty import NoveltyDetector
from boxwood.learning.selection import EVERY_ROW, FeatureTable, HyperparameterTrial
from boxwood.models.classifier_data import ClassifierData, FitResult
from boxwood.models.context import Hardware, History, TrainContext
from boxwood.models.timing import seconds_per_image
from boxwood.nn.checkpoint import load_weights, saved_weights
from boxwood.nn.cnn_network import TorchClassifier, build_classifier
from boxwood.nn.distributed import all_reduce_mean
from boxwood.nn.settings import CnnSettings
from boxwood.nn.trainer import DataLoader, Trainer, Validation
from boxwood.runtime.devices import seeded, torch_threads

log = logging.getLogger(__name__)

_MIN_HELD_OUT = 4  # held-out images of each class, to tell whether tuning helps
_NEARLY_PERFECT = 0.995  # balanced accuracy, or mAP
_CLEAR_GAIN = 0.025  # required gain in that score, as the checkpoint was chosen there
_MAX_VALIDATION_IMAGES = 400
_MIN_CROP = 0.75  # of a side


def train(examples: ClassifierData, settings: CnnSettings, context: TrainContext) -> FitResult:
    """Fit the head by cross-validation, and fine-tune the backbone where that helps."""
    with seeded(context.seed), torch_threads(context.threads):
        model = build_classifier(
            settings, examples.classes, context.hardware, load_pretrained=settings.pretrained
        )
        # Every run and every worker must train on the same images.
        if context.resume or context.distributed.size > 1:
            return _fit(model, examples, context)
        return examples.train_in_time(model.embed, partial(_fit, model), context)


def _fit(model: TorchClassifier, examples: ClassifierData, context: TrainContext) -> FitResult:
    started, pretrained = time.monotonic(), model.settings.pretrained
    table = _embeddings(model, examples, context)
    model = replace(model, novelty=NoveltyDetector.fit(table, context.seed, normalise=True))
    probe = _linear_probe(table, examples, context)
    probe_seconds, head = time.monotonic() - started, probe.fit(EVERY_ROW)
    frozen = FitResult(_with_head(model, head), probe.logits, History(chosen=probe.choice))
    if examples.needs_every_logit:  # tuning holds out only one fold
        return frozen
    why = _why_not_to_tune(examples, probe, context.seconds_left() / probe_seconds)
    if all_reduce_mean(context.distributed, bool(why)) and pretrained and not context.resume:
        log.info("Only the last layer is trained, since %s.", why or "a worker is short of time")
        return frozen
    try:
        model = _with_head(model, probe.fit(examples.folds != 0))
        return _fine_tune(model, frozen, examples, context, probe_seconds)
    except KeyboardInterrupt:
        cut_short = "Training was interrupted, so only the last layer is trained."
        log.warning("%s", cut_short)
        history = replace(frozen.history, cut_short=cut_short, is_interrupted=True)
        return frozen._replace(history=history)


def _fine_tune(
    model: TorchClassifier,
    frozen: FitResult,
    examples: ClassifierData,
    context: TrainContext,
    probe_seconds: float,
) -> FitResult:
    """Fine-tune without the first fold, and keep the result if it does better there.

    `probe_seconds` is the time to fit the head, which is repeated after fine-tuning.
    """
    tuning = context.reserving(1.3 * probe_seconds)
    history, held = _fit_network(model, examples, tuning), examples.folds == 0
    table = _embeddings(model, examples, context)
    probe = _linear_probe(table, examples, context)
    before, after = (examples.score(one.logits, held) for one in (frozen, probe))
    if model.settings.pretrained and after[0] < before[0] + _CLEAR_GAIN:
        log.info("Fine-tuning did not help on held-out images, so it is dropped.")
        chosen = {**frozen.history.chosen, "tuned": False}
        return frozen._replace(history=replace(history, chosen=chosen))
    unseen = np.where(held[:, None], probe.logits, np.float32(np.nan))
    history = replace(history, chosen={**probe.choice, "tuned": True})
    novelty = NoveltyDetector.fit(table, context.seed, normalise=True, unseen=held)
    model = replace(model, novelty=novelty)
    return FitResult(_with_head(model, probe.fit(EVERY_ROW)), unseen, history)


def _embeddings(
    model: TorchClassifier, examples: ClassifierData, context: TrainContext
) -> FeatureTable:
    return examples.feature_table(examples.feature_vectors(model.embed, context))


def _linear_probe(
    data: FeatureTable, examples: ClassifierData, context: TrainContext
) -> HyperparameterTrial[Layers]:
    std = data.samples.std(axis=0)
    scales = np.asarray(1 / (std + 0.1 * std.mean() + 1e-12), np.float32)
    scaled = data._replace(samples=data.samples * scales, labels=examples.targets)
    best = examples.best_trial(
        layer_trials(examples.HEAD, scaled, context.seed, seconds_left=context.seconds_left)
    )
    return replace(best, fit=lambda rows: best.fit(rows).with_projection(0 * scales, scales))


def _with_head(model: TorchClassifier, head: Layers) -> TorchClassifier:
    network = deepcopy(model.network)
    load_weights(network.head, {"weight": head.weights[0].T.copy(), "bias": head.biases[0]})
    return replace(model, network=network)


def _why_not_to_tune(
    examples: ClassifierData, probe: HyperparameterTrial[Layers], passes_left: float
) -> str | None:
    if examples.class_counts(examples.folds == 0).min() < _MIN_HELD_OUT:
        return "a class has too few images to hold some out"
    if examples.score(probe.logits)[0] >= _NEARLY_PERFECT:
        return "it is nearly perfect"
    return "there is too little time for more" if passes_left < 3 else None


def _fit_network(
    model: TorchClassifier, examples: ClassifierData, context: TrainContext
) -> History:
    settings = model.settings
    cache = TileCache(examples.data.samples, longest=1.5 * settings.size)
    held = np.flatnonzero(examples.folds == 0)
    probabilities = examples.sampling_probabilities(held)
    rng = np.random.default_rng(context.batch_seed)
    held = rng.choice(held, min(len(held), _MAX_VALIDATION_IMAGES), replace=False, p=probabilities)

    def score() -> float:
        logits = np.array([model.logits(cache.read(cache.tiles[row]).rgb) for row in held])
        return round(examples.metric(logits, held), 4)

    def validation_seconds() -> float:
        return len(held) * seconds_per_image(model.logits, examples.data.samples, 1)

    batch_size = context.distributed.part_of(settings.batch)
    loader = _BalancedLoader(cache, examples, np.flatnonzero(examples.folds), settings, batch_size)
    validation = Validation(examples.METRIC, score, validation_seconds)
    run_id = run_identity("cnn", examples.data.digest(), settings, context.seed)
    return Trainer(model.network, loader, validation, context, run_id).fit()


@dataclass(frozen=True, eq=False)
class _BalancedLoader(DataLoader):
    """Random resized crops of the images in `rows`, with rare classes drawn more often."""

    cache: TileCache
    examples: ClassifierData
    rows: NDArray[np.intp]
    settings: CnnSettings
    batch_size: int

    def __next__(self) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng(int(torch.randint(2**62, ())))  # the trainer seeds each step
        probabilities = self.examples.sampling_probabilities(self.rows)
        chosen = rng.choice(self.rows, self.batch_size, p=probabilities)
        images = np.stack([self._random_crop(row, rng) for row in chosen])
        return torch.from_numpy(images), torch.from_numpy(self.examples.targets[chosen])

    def _random_crop(self, row: int, rng: np.random.Generator) -> Rgb:
        image = Image.fromarray(self.cache.read(self.cache.tiles[row]).rgb)
        size = rng.uniform(_MIN_CROP, 1, 2) * image.size
        corner = rng.random(2) * (image.size - size)
        box = (*corner.tolist(), *np.minimum(corner + size, image.size).tolist())
        image = image.resize((self.settings.size,) * 2, Image.Resampling.BILINEAR, box)
        if self.settings.mirror and rng.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return np.asarray(color_jitter(image, rng))


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: CnnSettings,
    num_classes: int,
    hardware: Hardware,
) -> TorchClassifier:
    """Undo `TorchClassifier.export`."""
    with seeded(0), torch_threads(hardware.threads):
        measured = structure.get("measured_strides", False)
        model = build_classifier(
            settings, num_classes, hardware, load_pretrained=False, measured_strides=measured
        )
        load_weights(model.network, saved_weights(arrays))
    inputs = model.network.head.in_features
    return replace(model, novelty=NoveltyDetector.from_arrays(arrays, inputs, normalise=True))
