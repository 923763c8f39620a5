"""Transfer learning for classes: a linear head on a frozen backbone, and then fine-tuning."""

import logging
import time
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from boxwood.data.tile_cache import TileCache, TileSample
from boxwood.data.transforms import color_jitter
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays, strip_prefix
from boxwood.io.resuming import run_identity
from boxwood.learning.layers import Layers, layer_candidates
from boxwood.learning.selection import EVERY_ROW, Candidate, balanced_weights, selection_score
from boxwood.models.classifier_data import ClassifierData, FitResult
from boxwood.models.context import Hardware, History, TrainContext
from boxwood.models.timing import seconds_per_image
from boxwood.nn.cnn_network import TorchClassifier, build
from boxwood.nn.distributed import all_reduce_mean
from boxwood.nn.optimiser import Group
from boxwood.nn.settings import CnnSettings
from boxwood.nn.trainer import Course, fit
from boxwood.nn.weights import fill
from boxwood.runtime.devices import seeded, torch_threads

log = logging.getLogger(__name__)

_FEWEST_TO_TUNE = 4  # held-out images of each class, to tell whether tuning helps
_NEARLY_PERFECT = 0.995  # balanced accuracy
_CLEAR_GAIN = 0.025  # of it; the images that show a gain also chose the best weights
_MOST_SCORED = 400  # held-out images, while tuning
_LEAST_SHOWN = 0.75  # of a side: a training view is nearly the whole image


def train(examples: ClassifierData, settings: CnnSettings, context: TrainContext) -> FitResult:
    with seeded(context.seed), torch_threads(context.threads):
        model = build(settings, examples.classes, context.hardware, fetch=settings.pretrained)
        if (
            context.resume or context.distributed.size > 1
        ):  # every run and worker must have the same images
            return _fit(model, examples, context)
        return examples.within_deadline(model.features, partial(_fit, model), context)


def _fit(model: TorchClassifier, examples: ClassifierData, context: TrainContext) -> FitResult:
    started, pretrained = time.monotonic(), model.settings.pretrained
    probe = _probe(model, examples, context)
    probing, head = time.monotonic() - started, probe.fit(EVERY_ROW)
    frozen = FitResult(_with_head(model, head), probe.logits, History(chosen=probe.choice))
    why = _why_not_to_tune(examples, probe, context.deadline.left / probing)
    if all_reduce_mean(context.distributed, bool(why)) and pretrained and not context.resume:
        log.info("Only the last layer is learnt, since %s.", why or "a worker is short of time")
        return frozen
    try:
        model = _with_head(model, probe.fit(examples.folds != 0))
        return _tuned(model, frozen, examples, context, probing)
    except KeyboardInterrupt:
        cut_short = "Training was interrupted, so only the last layer is learnt."
        log.warning("%s", cut_short)
        history = replace(frozen.history, cut_short=cut_short, is_interrupted=True)
        return frozen._replace(history=history)


def _tuned(
    model: TorchClassifier,
    frozen: FitResult,
    examples: ClassifierData,
    context: TrainContext,
    probing: float,
) -> FitResult:
    """Fine-tune without the first fold, and keep the result if it does better there.

    `probing` is the seconds that it takes to fit the head, which is done again after tuning.
    """
    tuning = replace(context, deadline=context.deadline.less(1.3 * probing))
    history, held = _tune(model, examples, tuning), examples.folds == 0
    probe = _probe(model, examples, context)
    before, after = (
        selection_score(one.logits[held], examples.labels[held]) for one in (frozen, probe)
    )
    if model.settings.pretrained and after[0] < before[0] + _CLEAR_GAIN:
        log.info("Fine-tuning did not help on held-out images, so it is dropped.")
        chosen = {**frozen.history.chosen, "tuned": False}
        return frozen._replace(history=replace(history, chosen=chosen))
    unseen = np.where(held[:, None], probe.logits, np.float32(np.nan))
    history = replace(history, chosen={**probe.choice, "tuned": True})
    return FitResult(_with_head(model, probe.fit(EVERY_ROW)), unseen, history)


def _probe(
    model: TorchClassifier, examples: ClassifierData, context: TrainContext
) -> Candidate[Layers]:
    data = examples.feature_table(examples.feature_vectors(model.features, context))
    spread = data.samples.std(axis=0)
    scales = 1 / (spread + 0.1 * spread.mean() + 1e-12)
    scaled = data._replace(samples=data.samples * scales)
    best = examples.best_candidate(
        layer_candidates(
            "softmax", scaled, context.seed, seconds_left=lambda: context.deadline.left
        )
    )
    return replace(best, fit=lambda rows: best.fit(rows).with_projection(0 * scales, scales))


def _with_head(model: TorchClassifier, head: Layers) -> TorchClassifier:
    network = deepcopy(model.network)
    fill(network.head, {"weight": head.weights[0].T.copy(), "bias": head.biases[0]})
    return replace(model, network=network)


def _why_not_to_tune(
    examples: ClassifierData, probe: Candidate[Layers], passes_left: float
) -> str | None:
    held = examples.labels[examples.folds == 0]
    if np.bincount(held, minlength=examples.classes).min() < _FEWEST_TO_TUNE:
        return "a class has too few images to hold some out"
    if selection_score(probe.logits, examples.labels)[0] >= _NEARLY_PERFECT:
        return "it is nearly perfect"
    return "there is too little time for more" if passes_left < 3 else None


def _tune(model: TorchClassifier, examples: ClassifierData, context: TrainContext) -> History:
    network, settings, labels = model.network, model.settings, examples.labels
    album = TileCache(examples.data.samples, longest=1.5 * settings.size)
    rows, held = (np.flatnonzero(side) for side in (examples.folds != 0, examples.folds == 0))
    held = np.random.default_rng(context.batch_seed).choice(
        held, min(len(held), _MOST_SCORED), False, balanced_weights(labels[held]) / len(held)
    )
    chances = balanced_weights(labels[rows]) / len(rows)  # every class comes up as often

    def loss(_: float) -> Tensor:
        rng = np.random.default_rng(int(torch.randint(2**62, ())))  # the trainer seeds each step
        chosen = rng.choice(rows, context.distributed.part_of(settings.batch), p=chances)
        views = [_view(album, album.pieces[row], settings, rng) for row in chosen]
        images, wanted = torch.from_numpy(np.stack(views)), torch.from_numpy(labels[chosen])
        logits = network.head(network.features(images)).float()
        return functional.cross_entropy(logits, wanted.to(logits.device), label_smoothing=0.1)

    def score() -> float:
        answers = [model.logits(album.view(album.pieces[row]).rgb).argmax() for row in held]
        return round(
            float(np.average(answers == labels[held], weights=balanced_weights(labels[held]))), 4
        )

    share = settings.backbone_rate if settings.pretrained else 1
    groups = [
        Group(network.head.parameters(), settings.rate),
        Group(network.backbone.parameters(), settings.rate * share),
    ]
    identity = run_identity("cnn", examples.data.digest(), settings, context.seed)

    def scoring_seconds() -> float:
        return len(held) * seconds_per_image(model.logits, examples.data.samples, 1)

    course = Course(
        network, groups, loss, score, "balanced accuracy", identity, closing_seconds=scoring_seconds
    )
    return fit(course, context)


def _view(
    album: TileCache, piece: TileSample, settings: CnnSettings, rng: np.random.Generator
) -> Rgb:
    image = Image.fromarray(album.view(piece).rgb)
    shown = rng.uniform(_LEAST_SHOWN, 1, 2) * image.size
    corner = rng.random(2) * (image.size - shown)
    box = (*corner.tolist(), *np.minimum(corner + shown, image.size).tolist())
    image = image.resize((settings.size,) * 2, Image.Resampling.BILINEAR, box)
    if settings.mirror and rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(color_jitter(image, rng))


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: CnnSettings,
    classes: int,
    hardware: Hardware,
) -> TorchClassifier:
    with seeded(0), torch_threads(hardware.threads):
        measured = structure.get("measured_strides", False)
        model = build(settings, classes, hardware, fetch=False, measured_strides=measured)
        fill(model.network, strip_prefix(arrays, "network"))
    return model
