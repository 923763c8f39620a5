"""Teaching a detection network: its plan, its batches and its score, handed to the trainer."""

import logging
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from boxwood.data.album import Album
from boxwood.data.dataset import Dataset, Sample
from boxwood.data.handedness import may_mirror
from boxwood.errors import DataError
from boxwood.machine.devices import device_named, seeded, using_cores
from boxwood.metrics import score
from boxwood.metrics.masks import lacking_masks
from boxwood.model.family import Finder, History, Job
from boxwood.model.framing import Frame, tiles_of
from boxwood.model.scale_search import TrainedScale
from boxwood.model.tiling import find_anywhere
from boxwood.model.timing import calibration_images, seconds_to_search
from boxwood.neural.batches import Supply
from boxwood.neural.crew import agreed
from boxwood.neural.features import FeatureSource
from boxwood.neural.finder import NetworkFinder, build
from boxwood.neural.network import Network, Plan
from boxwood.neural.optimiser import Group
from boxwood.neural.parts.pretrained import weights_file
from boxwood.neural.planning import choose_crop, choose_frame, choose_proposals, object_sizes
from boxwood.neural.settings import NeuralSettings, ProposalSettings, without_paths
from boxwood.neural.trainer import Course, fit
from boxwood.neural.weights import Earlier
from boxwood.storage import digest

log = logging.getLogger(__name__)

# What shapes the layers, and so is taken from the model of `start`.
_INHERITED = (
    "backbone",
    "pretrained",
    "width",
    "tower",
    "hidden",
    "fpn",
    "grid",
    "boxes",
    "bins",
    "crop",
)
_SCORED_TILES = 12, 64  # of the validation pictures, while training: the fewest and the most
_FROZEN_SECONDS = 30
_SECONDS_A_TILE = 4  # of the training


@dataclass(frozen=True, slots=True, eq=False)
class Lesson:
    """A network that is ready to learn, with every choice in its settings, and its pictures."""

    finder: NetworkFinder
    supply: Supply
    data: Dataset
    identity: str


def train_network(
    kind: type[Network], train: Dataset, val: Dataset, settings: NeuralSettings, job: Job
) -> tuple[NetworkFinder, History]:
    lesson = prepare(kind, train, settings, job)
    return lesson.finder, teach(lesson, val, job)


def prepare(kind: type[Network], train: Dataset, settings: NeuralSettings, job: Job) -> Lesson:
    device = device_named(job.hardware.device)
    earlier = Earlier.read(settings.start) if settings.start else None
    if earlier:
        if not settings.drop_classes:
            earlier.need_classes_in(train)
        shared = [key for key in _INHERITED if key in earlier.settings and hasattr(settings, key)]
        taken = {
            key: earlier.settings[key]
            for key in shared
            if earlier.settings[key] != getattr(settings, key)
        }
        for key, value in taken.items():
            log.info("Taking %s=%s from the earlier model.", key, value)
        settings = replace(settings, **taken)
    frame, tile = choose_frame(train, settings.size, settings.tile)
    log.info("The network's input is %d x %d pixels.", *frame.size)
    album, mirror = _album(train, frame, tile, kind.NEEDS_MASKS), settings.mirror
    if mirror is None:
        mirror = may_mirror(album, train.classes, np.random.default_rng(job.seed))
    # An unset `tile` stays unset, so that larger images are tiled when they need it.
    settings = replace(settings, size=max(frame.size), tile=tile or settings.tile, mirror=mirror)
    scale = None if tile else TrainedScale.of(train, frame)
    if isinstance(settings, ProposalSettings) and not settings.proposals:
        settings = replace(settings, proposals=choose_proposals(album))

    sizes, weights = object_sizes(train, frame, tile), None
    if settings.pretrained and not earlier:
        weights = weights_file(settings.backbone, settings.weights)
    with seeded(job.seed), using_cores(job.threads):
        plan = Plan(frame, kind.anchors_for(sizes), measured_strides=True, trained_scale=scale)
        network = build(kind, plan, settings, len(train.classes), weights)
        if earlier:
            earlier.pass_on(network, train.classes)
    supply = Supply(
        album,
        frame,
        is_tiled=bool(tile),
        crop=frame.size if kind.WHOLE_FRAMES else choose_crop(frame, sizes),
        size_steps=kind.SIZE_STEPS,
        zoom=kind.ZOOM,
        mirror=mirror,
        class_weights=1 / np.maximum(train.object_counts(), 1),
        proposals=network.proposer.for_all(album, job.threads, job.deadline)
        if network.proposer
        else {},
    )
    finder = NetworkFinder(network.to(device), without_paths(settings), job.threads)
    return Lesson(finder, supply, train, digest(kind.__name__, train.digest(), settings, job.seed))


def teach(lesson: Lesson, val: Dataset, job: Job) -> History:
    network, settings = lesson.finder.network, lesson.finder.settings
    device = network.backbone.mean.device
    batches = partial(
        lesson.supply.batches,
        job.crew.part_of(settings.batch),
        job.batch_seed,
        job.threads if device.type != "cpu" else 1,
    )
    source = FeatureSource(network, batches)
    frozen = agreed(job.crew, _frozen_share(settings, job))

    def loss(done: float) -> Tensor:
        features, targets = source.remembered() if done < frozen else source.fresh()
        parts = network.loss(features, [own.to(device) for own in targets])
        return sum(parts.values(), features[0].new_zeros((), requires_grad=True))

    head = [p for name, p in network.named_parameters() if not name.startswith("backbone.")]
    backbone_rate = settings.rate * (settings.backbone_rate if settings.pretrained else 1)
    groups = [
        Group(head, settings.rate, is_new=True),
        Group(network.backbone.parameters(), backbone_rate, frozen),
    ]
    tiles = int(np.clip(job.deadline.left / _SECONDS_A_TILE, *_SCORED_TILES))
    identity = digest(lesson.identity, val.digest())  # the best weights so far were scored on it
    scored = _scored_images(lesson.finder, val, tiles)

    def closing_seconds() -> float:
        last_images = [*scored, *calibration_images(lesson.data, val)]
        return seconds_to_search(lesson.finder, last_images, job.threads)

    validate = partial(_ap, lesson.finder, val.subset(scored))
    course = Course(network, groups, loss, validate, "AP", identity, source, closing_seconds)
    remembering = network.proposer.remembering() if network.proposer else nullcontext()
    with using_cores(job.threads), closing(source), remembering:
        return fit(course, job)


def _frozen_share(settings: NeuralSettings, job: Job) -> float:
    """Steps on cached features are cheap, so a short training spends more of its time on them."""
    if not (settings.pretrained or settings.start):
        return 0.0
    if not settings.backbone_rate:
        return 1.0
    usual = float(np.clip(_FROZEN_SECONDS / max(job.deadline.left, 1), 0.15, 0.6))
    return usual if settings.frozen is None else settings.frozen


def _album(data: Dataset, frame: Frame, tile: int, masks: bool) -> Album:
    if masks and (lacking := lacking_masks([sample.truth for sample in data])):
        if lacking == data.object_counts().sum():
            raise DataError(
                f"{data.root}: has boxes but no masks or polygons, which mask-rcnn learns from. "
                "Use --method faster-rcnn, or export the outlines too."
            )
        log.warning("%d objects have no outline, so only their boxes are learnt.", lacking)
    if tile:
        tiling = tiles_of(frame.width)
        return Album(data.samples, reduction=tile / frame.width, tiling=tiling, masks=masks)
    return Album(data.samples, longest=1.5 * max(frame.size), masks=masks)  # with room to zoom in


def _scored_images(finder: Finder, val: Dataset, most_tiles: int) -> list[Sample]:
    """As many of the images as are quickly searched, spread evenly over those with objects."""
    showing = [sample for sample in val if sample.truth.counted.any()]
    tiles = sum(1 for s in showing for _ in finder.tiling.tiles(s.width, s.height))
    count = max(min(len(showing) * most_tiles // tiles, len(showing)), 1)
    chosen = [showing[n * len(showing) // count] for n in range(count)]
    return chosen + [sample for sample in val if not sample.truth.counted.any()][: count // 4]


def _ap(finder: Finder, data: Dataset) -> float:
    found = [find_anywhere(finder, sample.read()) for sample in data]
    figures = score([sample.truth for sample in data], found, data.classes).figures
    return round(figures.get("mask_ap", figures["ap"]) or 0.0, 4)
