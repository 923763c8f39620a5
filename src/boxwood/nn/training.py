"""Teaching a detection network: its plan, its batches and its score, handed to the trainer."""

import logging
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.flip_check import may_mirror
from boxwood.data.tile_cache import TileCache
from boxwood.errors import DataError
from boxwood.io.resuming import run_identity
from boxwood.metrics import score
from boxwood.metrics.masks import lacking_masks
from boxwood.models.backends import DetectorBackend
from boxwood.models.context import History, TrainContext
from boxwood.models.letterbox import Letterbox, network_tiling
from boxwood.models.scale_search import TrainedScale
from boxwood.models.tiling import predict_tiled
from boxwood.models.timing import calibration_images, seconds_to_search
from boxwood.nn.backend import TorchDetector, build
from boxwood.nn.distributed import all_reduce_mean
from boxwood.nn.feature_cache import FeatureSource
from boxwood.nn.loader import DetectionLoader
from boxwood.nn.network import Network, Plan
from boxwood.nn.optimiser import Group
from boxwood.nn.planning import choose_crop, choose_frame, choose_proposals, object_sizes
from boxwood.nn.pretrained import weights_file
from boxwood.nn.settings import NeuralSettings, ProposalSettings, without_paths
from boxwood.nn.trainer import Course, fit
from boxwood.nn.weights import Earlier
from boxwood.runtime.devices import get_device, seeded, torch_threads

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
_SCORED_TILES = 12, 64  # of the validation images, while training: the fewest and the most
_FROZEN_SECONDS = 30
_SECONDS_A_TILE = 4  # of the training


@dataclass(frozen=True, slots=True, eq=False)
class Lesson:
    """A network that is ready to learn, with every choice in its settings, and its images."""

    backend: TorchDetector
    supply: DetectionLoader
    data: Dataset
    identity: str


def train_network(
    kind: type[Network],
    train: Dataset,
    val: Dataset,
    settings: NeuralSettings,
    context: TrainContext,
) -> tuple[TorchDetector, History]:
    lesson = prepare(kind, train, settings, context)
    return lesson.backend, teach(lesson, val, context)


def prepare(
    kind: type[Network], train: Dataset, settings: NeuralSettings, context: TrainContext
) -> Lesson:
    device = get_device(context.hardware.device)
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
        mirror = may_mirror(album, train.classes, np.random.default_rng(context.seed))
    # An unset `tile` stays unset, so that larger images are tiled when they need it.
    settings = replace(settings, size=max(frame.size), tile=tile or settings.tile, mirror=mirror)
    scale = None if tile else TrainedScale.of(train, frame)
    if isinstance(settings, ProposalSettings) and not settings.proposals:
        settings = replace(settings, proposals=choose_proposals(album))

    sizes, weights = object_sizes(train, frame, tile), None
    if settings.pretrained and not earlier:
        weights = weights_file(settings.backbone, settings.weights)
    with seeded(context.seed), torch_threads(context.threads):
        plan = Plan(frame, kind.anchors_for(sizes), measured_strides=True, trained_scale=scale)
        network = build(kind, plan, settings, len(train.classes), weights)
        if earlier:
            earlier.pass_on(network, train.classes)
    supply = DetectionLoader(
        album,
        frame,
        is_tiled=bool(tile),
        crop=frame.size if kind.WHOLE_FRAMES else choose_crop(frame, sizes),
        size_steps=kind.SIZE_STEPS,
        zoom=kind.ZOOM,
        mirror=mirror,
        class_weights=1 / np.maximum(train.object_counts(), 1),
        proposals=network.proposer.for_all(album, context.threads, context.deadline)
        if network.proposer
        else {},
    )
    finder = TorchDetector(network.to(device), without_paths(settings), context.threads)
    return Lesson(
        finder,
        supply,
        train,
        run_identity(kind.__name__, train.digest(), without_paths(settings), context.seed),
    )


def teach(lesson: Lesson, val: Dataset, context: TrainContext) -> History:
    network, settings = lesson.backend.network, lesson.backend.settings
    device = network.backbone.mean.device
    batches = partial(
        lesson.supply.batches,
        context.distributed.part_of(settings.batch),
        context.batch_seed,
        context.threads if device.type != "cpu" else 1,
    )
    source = FeatureSource(network, batches)
    frozen = all_reduce_mean(context.distributed, _frozen_share(settings, context))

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
    tiles = int(np.clip(context.deadline.left / _SECONDS_A_TILE, *_SCORED_TILES))
    identity = run_identity(
        lesson.identity, val.digest()
    )  # the best weights so far were scored on it
    scored = _scored_images(lesson.backend, val, tiles)

    def closing_seconds() -> float:
        last_images = [*scored, *calibration_images(lesson.data, val)]
        return seconds_to_search(lesson.backend, last_images, context.threads)

    validate = partial(_ap, lesson.backend, val.subset(scored))
    course = Course(network, groups, loss, validate, "AP", identity, source, closing_seconds)
    remembering = network.proposer.remembering() if network.proposer else nullcontext()
    with torch_threads(context.threads), closing(source), remembering:
        return fit(course, context)


def _frozen_share(settings: NeuralSettings, context: TrainContext) -> float:
    """Steps on cached features are cheap, so a short training spends more of its time on them."""
    if not (settings.pretrained or settings.start):
        return 0.0
    if not settings.backbone_rate:
        return 1.0
    usual = float(np.clip(_FROZEN_SECONDS / max(context.deadline.left, 1), 0.15, 0.6))
    return usual if settings.frozen is None else settings.frozen


def _album(data: Dataset, frame: Letterbox, tile: int, masks: bool) -> TileCache:
    if masks and (lacking := lacking_masks([sample.truth for sample in data])):
        if lacking == data.object_counts().sum():
            raise DataError(
                f"{data.root}: has boxes but no masks or polygons, which mask-rcnn learns from. "
                "Use --method faster-rcnn, or export the outlines too."
            )
        log.warning("%d objects have no outline, so only their boxes are learnt.", lacking)
    if tile:
        tiling = network_tiling(frame.width)
        return TileCache(data.samples, reduction=tile / frame.width, tiling=tiling, masks=masks)
    return TileCache(
        data.samples, longest=1.5 * max(frame.size), masks=masks
    )  # with room to zoom in


def _scored_images(finder: DetectorBackend, val: Dataset, most_tiles: int) -> list[Sample]:
    """As many of the images as are quickly searched, spread evenly over those with objects."""
    showing = [sample for sample in val if sample.truth.is_object.any()]
    tiles = sum(1 for s in showing for _ in finder.tiling.tiles(s.width, s.height))
    count = max(min(len(showing) * most_tiles // tiles, len(showing)), 1)
    chosen = [showing[n * len(showing) // count] for n in range(count)]
    return chosen + [sample for sample in val if not sample.truth.is_object.any()][: count // 4]


def _ap(finder: DetectorBackend, data: Dataset) -> float:
    found = [predict_tiled(finder, sample.read()) for sample in data]
    figures = score([sample.truth for sample in data], found, data.classes).figures
    return round(figures.get("mask_ap", figures["ap"]) or 0.0, 4)
