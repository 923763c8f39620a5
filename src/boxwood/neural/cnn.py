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

from boxwood.container import Arrays, part_of
from boxwood.data.album import Album, Piece
from boxwood.data.augmentation import relit
from boxwood.learning.layers import Layers, layer_candidates
from boxwood.learning.selection import EVERY_ROW, Candidate, balancing, merit
from boxwood.machine.devices import seeded, using_cores
from boxwood.media.pictures import Rgb
from boxwood.model.examples import Examples, Learnt
from boxwood.model.family import Hardware, History, Job
from boxwood.model.timing import seconds_an_image
from boxwood.neural.cnn_network import CnnRecogniser, build
from boxwood.neural.crew import agreed
from boxwood.neural.optimiser import Group
from boxwood.neural.settings import CnnSettings
from boxwood.neural.trainer import Course, fit
from boxwood.neural.weights import fill
from boxwood.storage import digest

log = logging.getLogger(__name__)

_FEWEST_TO_TUNE = 4  # held-out pictures of each class, to tell whether tuning helps
_NEARLY_PERFECT = 0.995  # balanced accuracy
_CLEAR_GAIN = 0.025  # of it; the pictures that show a gain also chose the best weights
_MOST_SCORED = 400  # held-out pictures, while tuning
_LEAST_SHOWN = 0.75  # of a side: a training view is nearly the whole picture


def train(examples: Examples, settings: CnnSettings, job: Job) -> Learnt:
    with seeded(job.seed), using_cores(job.threads):
        model = build(settings, examples.classes, job.hardware, fetch=settings.pretrained)
        if job.resume or job.crew.size > 1:  # every run and worker must have the same images
            return _fit(model, examples, job)
        return examples.within_deadline(model.features, partial(_fit, model), job)


def _fit(model: CnnRecogniser, examples: Examples, job: Job) -> Learnt:
    started, pretrained = time.monotonic(), model.settings.pretrained
    probe = _probe(model, examples, job)
    probing, head = time.monotonic() - started, probe.fit(EVERY_ROW)
    frozen = Learnt(_with_head(model, head), probe.logits, History(chosen=probe.choice))
    why = _why_not_to_tune(examples, probe, job.deadline.left / probing)
    if agreed(job.crew, bool(why)) and pretrained and not job.resume:
        log.info("Only the last layer is learnt, since %s.", why or "a worker is short of time")
        return frozen
    try:
        model = _with_head(model, probe.fit(examples.folds != 0))
        return _tuned(model, frozen, examples, job, probing)
    except KeyboardInterrupt:
        cut_short = "Training was interrupted, so only the last layer is learnt."
        log.warning("%s", cut_short)
        history = replace(frozen.history, cut_short=cut_short, is_interrupted=True)
        return frozen._replace(history=history)


def _tuned(
    model: CnnRecogniser, frozen: Learnt, examples: Examples, job: Job, probing: float
) -> Learnt:
    """Fine-tune without the first fold, and keep the result if it does better there.

    `probing` is the seconds that it takes to fit the head, which is done again after tuning.
    """
    tuning = replace(job, deadline=job.deadline.less(1.3 * probing))
    history, held = _tune(model, examples, tuning), examples.folds == 0
    probe = _probe(model, examples, job)
    before, after = (merit(one.logits[held], examples.labels[held]) for one in (frozen, probe))
    if model.settings.pretrained and after[0] < before[0] + _CLEAR_GAIN:
        log.info("Fine-tuning did not help on held-out pictures, so it is dropped.")
        chosen = {**frozen.history.chosen, "tuned": False}
        return frozen._replace(history=replace(history, chosen=chosen))
    unseen = np.where(held[:, None], probe.logits, np.float32(np.nan))
    history = replace(history, chosen={**probe.choice, "tuned": True})
    return Learnt(_with_head(model, probe.fit(EVERY_ROW)), unseen, history)


def _probe(model: CnnRecogniser, examples: Examples, job: Job) -> Candidate[Layers]:
    data = examples.labelled(examples.each(model.features, job))
    spread = data.samples.std(axis=0)
    scales = 1 / (spread + 0.1 * spread.mean() + 1e-12)
    scaled = data._replace(samples=data.samples * scales)
    best = examples.best(
        layer_candidates("softmax", scaled, job.seed, seconds_left=lambda: job.deadline.left)
    )
    return replace(best, fit=lambda rows: best.fit(rows).after(0 * scales, scales))


def _with_head(model: CnnRecogniser, head: Layers) -> CnnRecogniser:
    network = deepcopy(model.network)
    fill(network.head, {"weight": head.weights[0].T.copy(), "bias": head.biases[0]})
    return replace(model, network=network)


def _why_not_to_tune(
    examples: Examples, probe: Candidate[Layers], passes_left: float
) -> str | None:
    held = examples.labels[examples.folds == 0]
    if np.bincount(held, minlength=examples.classes).min() < _FEWEST_TO_TUNE:
        return "a class has too few pictures to hold some out"
    if merit(probe.logits, examples.labels)[0] >= _NEARLY_PERFECT:
        return "it is nearly perfect"
    return "there is too little time for more" if passes_left < 3 else None


def _tune(model: CnnRecogniser, examples: Examples, job: Job) -> History:
    network, settings, labels = model.network, model.settings, examples.labels
    album = Album(examples.data.samples, longest=1.5 * settings.size)
    rows, held = (np.flatnonzero(side) for side in (examples.folds != 0, examples.folds == 0))
    held = np.random.default_rng(job.batch_seed).choice(
        held, min(len(held), _MOST_SCORED), False, balancing(labels[held]) / len(held)
    )
    chances = balancing(labels[rows]) / len(rows)  # every class comes up as often

    def loss(_: float) -> Tensor:
        rng = np.random.default_rng(int(torch.randint(2**62, ())))  # the trainer seeds each step
        chosen = rng.choice(rows, job.crew.part_of(settings.batch), p=chances)
        views = [_view(album, album.pieces[row], settings, rng) for row in chosen]
        images, wanted = torch.from_numpy(np.stack(views)), torch.from_numpy(labels[chosen])
        logits = network.head(network.features(images)).float()
        return functional.cross_entropy(logits, wanted.to(logits.device), label_smoothing=0.1)

    def score() -> float:
        answers = [model.logits(album.view(album.pieces[row]).rgb).argmax() for row in held]
        return round(float(np.average(answers == labels[held], weights=balancing(labels[held]))), 4)

    share = settings.backbone_rate if settings.pretrained else 1
    groups = [
        Group(network.head.parameters(), settings.rate),
        Group(network.backbone.parameters(), settings.rate * share),
    ]
    identity = digest("cnn", examples.data.digest(), settings, job.seed)

    def scoring_seconds() -> float:
        return len(held) * seconds_an_image(model.logits, examples.data.samples, 1)

    course = Course(
        network, groups, loss, score, "balanced accuracy", identity, closing_seconds=scoring_seconds
    )
    return fit(course, job)


def _view(album: Album, piece: Piece, settings: CnnSettings, rng: np.random.Generator) -> Rgb:
    image = Image.fromarray(album.view(piece).rgb)
    shown = rng.uniform(_LEAST_SHOWN, 1, 2) * image.size
    corner = rng.random(2) * (image.size - shown)
    box = (*corner.tolist(), *np.minimum(corner + shown, image.size).tolist())
    image = image.resize((settings.size,) * 2, Image.Resampling.BILINEAR, box)
    if settings.mirror and rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(relit(image, rng))


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: CnnSettings,
    classes: int,
    hardware: Hardware,
) -> CnnRecogniser:
    with seeded(0), using_cores(hardware.threads):
        measured = structure.get("measured_strides", False)
        model = build(settings, classes, hardware, fetch=False, measured_strides=measured)
        fill(model.network, part_of(arrays, "network"))
    return model
