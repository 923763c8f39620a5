"""Training a detection network: building it and its data loader, and validating it by mAP."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Generic

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.flip_check import may_mirror
from boxwood.data.rotation import choose_rotation
from boxwood.data.tile_cache import TileCache
from boxwood.errors import DataError
from boxwood.io.resuming import run_identity
from boxwood.metrics import score
from boxwood.metrics.scores import SHAPE_APS
from boxwood.models.backends import DetectorBackend
from boxwood.models.context import History, TrainContext
from boxwood.models.letterbox import Letterbox, network_tiling
from boxwood.models.scale_search import TrainedScale
from boxwood.models.tiling import predict_tiled
from boxwood.models.timing import calibration_images, seconds_to_search
from boxwood.nn.anchors import Anchors, Sizes
from boxwood.nn.backbone import find_weights
from boxwood.nn.backend import TorchDetector
from boxwood.nn.distributed import all_reduce_mean
from boxwood.nn.input_size import MIN_SIZE, choose_crop, choose_input, object_sizes
from boxwood.nn.loader import CropSampler, DetectionLoader
from boxwood.nn.network import Builder, NetworkConfig, NetworkSpec, SettingsT
from boxwood.nn.settings import MIN_PROPOSALS, NeuralSettings, RpnSettings, without_paths
from boxwood.nn.trainer import Trainer, Validation
from boxwood.nn.transfer import StartModel
from boxwood.runtime.devices import get_device, seeded, torch_threads
from boxwood.runtime.text import plural
from boxwood.runtime.threads import ordered_map
from boxwood.structures.detections import SHAPE_NOUNS, Shape

log = logging.getLogger(__name__)

_VALIDATION_TILES = 12, 64  # the fewest and the most that are scored while training
_SECONDS_PER_VALIDATION_TILE = 4  # of the training
_FROZEN_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Recipe:
    """How a method builds its network, and samples its training crops."""

    build: Builder
    choose_anchors: Callable[[Sizes], Anchors] = lambda _: ()  # from object sizes in the input
    min_crop: int | None = 224  # pixels a side; None trains on the whole input
    scale_jitter: float = 0.5  # how far images are rescaled, as a power of two
    min_size: int = MIN_SIZE  # pixels; of the input's longer side, unless the images are smaller
    size_jitter: int = 0  # multi-scale training: a batch's side varies by 32 times this
    shapes: tuple[Shape, ...] = ()  # what its object heads learn


@dataclass(frozen=True, slots=True, eq=False)
class TrainingPlan(Generic[SettingsT]):
    """What is chosen from the training data before the network is built."""

    settings: SettingsT  # with the unset ones chosen
    config: NetworkConfig
    sampler: CropSampler
    sizes: Sizes  # of objects in the input
    classes: tuple[str, ...]
    start: StartModel | None


def train_network(
    recipe: Recipe,
    train: Dataset,
    val: Dataset,
    settings: NeuralSettings,
    context: TrainContext,
) -> tuple[TorchDetector, History]:
    """Build a network for the data, and train it."""
    backend, sampler = prepare_network(recipe, train, settings, context)
    with open_trainer(backend, sampler, train, val, context) as trainer:
        return backend, trainer.fit()


def prepare_network(
    recipe: Recipe, train: Dataset, settings: NeuralSettings, context: TrainContext
) -> tuple[TorchDetector, CropSampler]:
    """An untrained network with its unset settings chosen, and the sampler of its crops."""
    plan = plan_training(recipe, train, settings, context)
    backend = build_backend(recipe.build, plan, backbone_weights(plan.settings), context)
    sampler = plan.sampler
    if search := backend.network.selective_search:
        proposals = search.precompute(sampler.cache, context)
        sampler = replace(sampler, proposals=proposals)
    return backend, sampler


def plan_training(
    recipe: Recipe, train: Dataset, settings: SettingsT, context: TrainContext
) -> TrainingPlan[SettingsT]:
    """Choose the input size, tiling, flips, anchors and crop size, and cache the images."""
    get_device(context.hardware.device)  # refuses an unknown device before the images are read
    start = StartModel.read(settings.start) if settings.start else None
    if start:
        if not settings.drop_classes:
            start.require_classes(train)
        settings = start.with_architecture(settings)
    has_masks = "masks" in recipe.shapes
    letterbox, tile = choose_input(
        train, settings.size, settings.tile, masks=has_masks, min_size=recipe.min_size
    )
    log.info("The network's input is %d x %d pixels.", *letterbox.size)
    _report_shapes(train, recipe.shapes)
    cache, flip = _cache_images(train, letterbox, tile, has_masks), settings.mirror
    skeleton = train.skeleton if "keypoints" in recipe.shapes else None
    mirrored_order = skeleton.mirrored_order() if skeleton else ()
    if flip is None and mirrored_order is None:
        log.info("Horizontal flips are off, since the labels pair no left and right key points.")
        flip = False
    if flip is None:
        flip = may_mirror(cache, train.classes, np.random.default_rng(context.seed))
    # An unset `tile` stays unset, so that larger images are tiled when they need it.
    settings = replace(settings, size=max(letterbox.size), tile=tile or settings.tile, mirror=flip)
    if isinstance(settings, RpnSettings) and not settings.proposals:
        most_objects = max(int(item.truth.is_object.sum()) for item in cache.tiles)
        settings = replace(settings, proposals=min(max(5 * most_objects, MIN_PROPOSALS), 10_000))

    sizes = object_sizes(train, letterbox, tile)
    config = NetworkConfig(
        letterbox,
        recipe.choose_anchors(sizes),
        measured_strides=True,
        trained_scale=None if tile else TrainedScale.of(train, letterbox),
        shapes=recipe.shapes,
        num_keypoints=len(skeleton.names) if skeleton else 0,
    )
    sampler = CropSampler(
        cache,
        letterbox,
        is_tiled=bool(tile),
        crop=choose_crop(letterbox, sizes, recipe.min_crop) if recipe.min_crop else letterbox.size,
        size_jitter=recipe.size_jitter,
        scale_jitter=recipe.scale_jitter,
        flip=flip,
        mosaic=0.0,
        mosaic_scale=1.0,
        class_weights=1 / np.maximum(train.object_counts(), 1),
        proposals={},
        rotation=choose_rotation(train, recipe.shapes),
        mirrored_order=mirrored_order or (),
    )
    return TrainingPlan(settings, config, sampler, sizes, train.classes, start)


def backbone_weights(settings: NeuralSettings) -> Path | None:
    """The file of pretrained weights that the backbone starts from, if it needs one."""
    if settings.start or not settings.pretrained:
        return None
    return find_weights(settings.backbone, settings.weights)


def build_backend(
    build: Builder, plan: TrainingPlan[SettingsT], weights: Path | None, context: TrainContext
) -> TorchDetector:
    """The plan's network on its device, with the backbone's `weights` or those of `start`."""
    with seeded(context.seed), torch_threads(context.threads):
        network = build(NetworkSpec(plan.config, plan.settings, len(plan.classes), weights))
        if plan.start:
            plan.start.copy_weights(network, [*plan.classes, *plan.config.hidden_classes])
    network.to(get_device(context.hardware.device))
    return TorchDetector(network, without_paths(plan.settings), context.threads)


@contextmanager
def open_trainer(
    backend: TorchDetector,
    sampler: CropSampler,
    train: Dataset,
    val: Dataset,
    context: TrainContext,
    *,
    cpu_bfloat16: bool = False,
) -> Iterator[Trainer]:
    """The trainer of the backend's network, with its data loader open."""
    network, settings = backend.network, backend.settings
    frozen = all_reduce_mean(context.distributed, _frozen_share(settings, context))
    network.settings = replace(settings, frozen=frozen)
    batch_size = context.distributed.part_of(settings.batch)
    threads = 1 if network.backbone.device.type == "cpu" else context.threads
    loader = DetectionLoader(network, sampler, batch_size, context.batch_seed, threads)

    tiles = np.clip(context.seconds_left() / _SECONDS_PER_VALIDATION_TILE, *_VALIDATION_TILES)
    scored = _validation_subset(backend, val, int(tiles))
    final_images = [*scored, *calibration_images(train, val)]
    validation = Validation(
        "mAP",
        partial(mean_ap, backend, val.subset(scored), context.threads),
        partial(seconds_to_search, backend, final_images, context.threads),
    )
    name = type(network.box_head).__name__
    run_id = run_identity(name, train.digest(), val.digest(), settings, context.seed)
    with (
        torch_threads(context.threads),
        closing(loader),
        network.selective_search.caching() if network.selective_search else nullcontext(),
    ):
        yield Trainer(network, loader, validation, context, run_id, cpu_bfloat16=cpu_bfloat16)


def _frozen_share(settings: NeuralSettings, context: TrainContext) -> float:
    """The share of training with a frozen backbone. Its steps are cheap, so short runs get more."""
    if not (settings.pretrained or settings.start):
        return 0.0
    if not settings.backbone_rate:
        return 1.0
    if settings.frozen is not None:
        return settings.frozen
    return float(np.clip(_FROZEN_SECONDS / max(context.seconds_left(), 1), 0.15, 0.6))


def _report_shapes(data: Dataset, shapes: tuple[Shape, ...]) -> None:
    """Refuse to learn a shape that no object has, and count the objects that lack one."""
    counts, objects = data.shape_counts() if shapes else {}, int(data.object_counts().sum())
    for shape in shapes:
        noun = SHAPE_NOUNS[shape]
        if shape not in counts:
            raise DataError(
                f"{data.root}: has boxes but no {noun}, which this training is to learn. "
                "Export those too, or learn boxes alone: with no --set shapes, or with "
                "--method faster-rcnn in place of mask-rcnn."
            )
        if lacking := objects - counts[shape]:
            log.warning(
                "The labels have no %s for %d of %s.", noun, lacking, plural(objects, "object")
            )


def _cache_images(data: Dataset, letterbox: Letterbox, tile: int, masks: bool) -> TileCache:
    if tile:
        tiling = network_tiling(letterbox.width)
        return TileCache(data.samples, reduction=tile / letterbox.width, tiling=tiling, masks=masks)
    longest = 1.5 * max(letterbox.size)  # leaves room to zoom in
    return TileCache(data.samples, longest=longest, masks=masks)


def _validation_subset(backend: DetectorBackend, val: Dataset, max_tiles: int) -> list[Sample]:
    """Images of about `max_tiles` tiles, evenly spaced among those with objects, and a few more."""
    positive = [sample for sample in val if sample.truth.is_object.any()]
    negative = [sample for sample in val if not sample.truth.is_object.any()]
    tiles = sum(1 for s in positive for _ in backend.tiling.tiles(s.width, s.height))
    count = max(min(len(positive) * max_tiles // tiles, len(positive)), 1)
    return [positive[n * len(positive) // count] for n in range(count)] + negative[: count // 4]


def mean_ap(backend: DetectorBackend, data: Dataset, threads: int = 1) -> float:
    """A backend's COCO mAP: the mean of that of its boxes, and that of each shape that it gives."""
    found = list(ordered_map(lambda sample: predict_tiled(backend, sample.read()), data, threads))
    truths = [sample.truth for sample in data]
    figures = score(truths, found, data.classes, skeleton=data.skeleton).figures
    return round(fmean(figures[key] or 0.0 for key in ("ap", *SHAPE_APS) if key in figures), 4)
