"""Teaching a detection network: its plan, its batches and its score, handed to the trainer."""

import hashlib
import logging
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from boxwood.data.album import Album
from boxwood.data.dataset import Dataset, Sample
from boxwood.data.handedness import may_mirror
from boxwood.metrics import score
from boxwood.model.family import Finder, History, Job
from boxwood.model.framing import Frame, tiles_of
from boxwood.model.tiling import find_anywhere
from boxwood.neural.batches import Supply
from boxwood.neural.devices import device_named, seeded, using_cores
from boxwood.neural.features import FeatureSource
from boxwood.neural.finder import NetworkFinder, build
from boxwood.neural.network import Network, Plan
from boxwood.neural.optimiser import Group
from boxwood.neural.parts.pretrained import weights_file
from boxwood.neural.planning import choose_crop, choose_frame, object_sizes
from boxwood.neural.settings import NeuralSettings
from boxwood.neural.trainer import Course, fit
from boxwood.neural.weights import Earlier

log = logging.getLogger(__name__)

_INHERITED = "backbone", "pretrained", "width", "tower"  # from the model that `start` names
_SCORED_TILES = 64  # of the validation pictures, while training


def train_network(
    kind: type[Network], train: Dataset, val: Dataset, settings: NeuralSettings, job: Job
) -> tuple[NetworkFinder, History]:
    device = device_named(job.hardware.device)
    with seeded(job.seed), using_cores(job.threads):
        network, settings, supply = prepare(kind, train, settings, job.seed)
        finder = NetworkFinder(network.to(device), settings, job.threads)
        # A resumed run must not see its first batches again.
        seed = [job.seed, int(job.resume)]
        loaders = 1 if device.type == "cpu" else job.threads
        with closing(supply.batches(settings.batch, seed, loaders)) as batches:
            source = FeatureSource(network.backbone, batches, np.random.default_rng(seed))
            is_learnt = settings.pretrained or settings.start
            frozen = (settings.frozen if settings.backbone_rate else 1.0) if is_learnt else 0.0

            def loss(done: float) -> Tensor:
                features, targets = source.remembered() if done < frozen else source.fresh()
                parts = network.loss(features, [own.to(device) for own in targets])
                return torch.stack([*parts.values()]).sum()

            head = [p for name, p in network.named_parameters() if not name.startswith("backbone.")]
            backbone_rate = settings.rate * (settings.backbone_rate if settings.pretrained else 1)
            course = Course(
                network,
                [
                    Group(head, settings.rate, is_new=True),
                    Group(network.backbone.parameters(), backbone_rate, frozen),
                ],
                loss,
                lambda: _ap(finder, val),
                "AP",
                _identity(kind, train, settings, job.seed),
            )
            return finder, fit(course, job)


def prepare(
    kind: type[Network], train: Dataset, settings: NeuralSettings, seed: int
) -> tuple[Network, NeuralSettings, Supply]:
    """A network to start from, the settings with all choices filled in, and its pictures."""
    earlier = Earlier.read(settings.start) if settings.start else None
    if earlier:
        shared = [key for key in _INHERITED if key in earlier.settings and hasattr(settings, key)]
        settings = replace(settings, **{key: earlier.settings[key] for key in shared})
    frame, tile = choose_frame(train, settings.size, settings.tile)
    sizes = object_sizes(train, frame, tile)
    weights = None
    if settings.pretrained and not earlier:
        weights = weights_file(settings.backbone, settings.weights)
    network = build(
        kind, Plan(frame, kind.anchors_for(sizes)), settings, len(train.classes), weights
    )
    if earlier:
        earlier.pass_on(network, train.classes)
    log.info("The network's input is %d x %d pixels.", *frame.size)

    album, mirror = _album(train, frame, tile), settings.mirror
    if mirror is None:
        mirror = may_mirror(album, train.classes, np.random.default_rng(seed))
    crop = frame.size if kind.WHOLE_FRAMES else choose_crop(frame, sizes)
    rarity = 1 / np.maximum(train.object_counts(), 1)
    supply = Supply(album, frame, bool(tile), crop, kind.SIZE_STEPS, kind.ZOOM, mirror, rarity)
    return network, replace(settings, size=max(frame.size), tile=tile, mirror=mirror), supply


def _album(data: Dataset, frame: Frame, tile: int) -> Album:
    if tile:
        return Album(data.samples, reduction=tile / frame.width, tiling=tiles_of(frame.width))
    return Album(data.samples, longest=1.5 * max(frame.size))  # with room to zoom in


def _ap(finder: Finder, val: Dataset) -> float:
    """On as many of the pictures as are quickly searched, spread evenly over those with objects."""
    showing: list[Sample] = [sample for sample in val if sample.truth.counted.any()]
    tiles = sum(1 for s in showing for _ in finder.tiling.tiles(s.width, s.height))
    count = max(min(len(showing) * _SCORED_TILES // tiles, len(showing)), 1)
    chosen = [showing[n * len(showing) // count] for n in range(count)]
    chosen += [sample for sample in val if not sample.truth.counted.any()][: count // 4]
    found = [find_anywhere(finder, sample.read()) for sample in chosen]
    return round(score([sample.truth for sample in chosen], found, val.classes).ap or 0.0, 4)


def _identity(kind: type[Network], train: Dataset, settings: NeuralSettings, seed: int) -> str:
    digest = hashlib.sha256(repr((kind.__name__, settings, seed, train.classes)).encode())
    for sample in train:
        digest.update(ascii(sample.name).encode() + sample.truth.boxes.tobytes())
    return digest.hexdigest()
