"""Adapting a pretrained transformer detector to new classes, after Carion et al., DETR (2020).

The backbone and the encoder run once on each view of an image, and never learn. A linear classifier
is fitted to the cached queries. Then, as time and data allow, the decoder and the heads are
fine-tuned under the set loss.
"""

import hashlib
import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boxwood.data.dataset import Dataset
from boxwood.data.flip_check import may_mirror
from boxwood.data.tile_cache import TileCache, useful_tiles
from boxwood.errors import ModelError
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays, add_prefix, read_model_file, strip_prefix
from boxwood.io.onnx_graph import Graph, GraphBuilder, TensorType
from boxwood.io.pretrained_folder import download
from boxwood.io.resuming import run_identity
from boxwood.methods.detectors.detr_network import DetrNetwork, InputConfig, set_pointwise_dilation
from boxwood.methods.detectors.detr_training import (
    CachedView,
    cache_views,
    cross_validate,
    fine_tune,
    fit_classifier,
    letterboxed_views,
)
from boxwood.models.context import Hardware, History, TrainContext
from boxwood.models.letterbox import SIZE_DIVISOR, Letterbox, network_tiling
from boxwood.models.source import ModelSource
from boxwood.models.time_budget import Share
from boxwood.models.timing import calibration_images
from boxwood.nn import pretrained
from boxwood.nn.checkpoint import export_weights, load_weights, saved_weights
from boxwood.nn.input_size import choose_input, letterbox_tiles
from boxwood.nn.settings import DetrSettings
from boxwood.nn.tracing import trace_graph
from boxwood.nn.transfer import StartModel
from boxwood.runtime.devices import get_device, seeded, torch_threads
from boxwood.runtime.text import plural
from boxwood.runtime.threads import threads_for_call
from boxwood.structures.detections import Detections
from boxwood.structures.tiling import SizeRange, Tiling

log = logging.getLogger(__name__)

_MIN_SIZE = 384  # pixels; DETR's only feature map has a stride of 32
_CACHE_BYTES, _VALIDATION_BYTES = 768 * 2**20, 256 * 2**20
_VALIDATION_VIEWS = 32
_CROSS_VALIDATED_VIEWS = 64  # with more tiles than this, skip cross-validation
_MIN_VALIDATION_OBJECTS = 10  # fewer cannot tell whether fine-tuning helped
_MIN_FINE_TUNING_SECONDS = 10.0
_INT8_PASSES = 60  # tracing, calibrating and checking take about as long as this many images


@dataclass(frozen=True, eq=False)
class DetrDetector:
    """A `DetectorBackend` around a `DetrNetwork`."""

    saves_graph = True

    network: DetrNetwork
    settings: DetrSettings
    threads: int

    @property
    def letterbox(self) -> Letterbox:
        return self.network.config.letterbox

    @property
    def tiling(self) -> Tiling:
        return network_tiling(self.settings.tile)

    def predict(self, rgb: Rgb, size_range: SizeRange) -> Detections:
        return self.letterbox.predict(self._run, rgb, self.settings)

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        weights, config = pretrained.export_pretrained(self.network.transformer)
        arrays = {**add_prefix("transformer", weights), **export_weights(self.network.classifier)}
        plan = {"frame": self.letterbox}
        return arrays, {"transformer": config, "input": self.network.config, "plan": plan}

    def export_graph(self) -> tuple[Graph, Arrays]:
        return self._graph

    @cached_property
    def _graph(self) -> tuple[Graph, Arrays]:
        traced = trace_graph(
            self.network,
            _predict_with,
            input_size=self.letterbox,
            num_classes=self.network.classifier.out_features,
            checked_output="scores",
            settings={"overlap": float(self.settings.overlap)},
        )
        return _reading_from(self.export()[0], *traced)

    def _run(self, image: Rgb) -> dict[str, NDArray[Any]]:
        with torch.no_grad(), torch_threads(threads_for_call(self.threads)):
            found = self.network.predict(torch.tensor(image, device=self.network.device))
        return {name: output.cpu().numpy() for name, output in found.items()}


def _predict_with(network: DetrNetwork, image: Tensor, overlap: Tensor) -> dict[str, Tensor]:
    """`predict` on the copy of the network that is traced, with `overlap` as an input."""
    network.nms_iou = overlap
    pretrained.use_plain_attention(network.transformer)
    set_pointwise_dilation(network, 1)
    return network.predict(image)


def _reading_from(stored: Arrays, graph: Graph, traced: Arrays) -> tuple[Graph, Arrays]:
    """The graph with the model file's arrays as its weights, so that they are stored once.

    A trace names weights as PyTorch does, and the file as the hub does, so they pair by content.
    """
    stored_names = {_digest(array): name for name, array in stored.items()}
    read = {name for node in graph.nodes for name in node.inputs}
    constants = {name: traced[name] for name in graph.constants}
    new_names = {}
    for name in filter(read.__contains__, graph.weights):
        new_names[name] = stored_names.get(_digest(traced[name]), f"graph.{name}")
        if new_names[name] not in stored:
            constants[new_names[name]] = traced[name]
    builder = GraphBuilder(graph, {})
    builder.rename(new_names)
    return msgspec.structs.replace(
        graph,
        nodes=builder.nodes,
        weights={name: TensorType.of(array) for name, array in stored.items()},
        constants={name: TensorType.of(array) for name, array in constants.items()},
    ), {**stored, **constants}


def _digest(array: NDArray[Any]) -> tuple[object, ...]:
    return array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()


def train(
    train: Dataset, val: Dataset, settings: DetrSettings, context: TrainContext
) -> tuple[DetrDetector, History]:
    """Train the detector named by `start` on the classes of `train`."""
    device = get_device(context.hardware.device)
    with seeded(context.seed), torch_threads(context.threads):
        transformer, config, tile = _read_start(train, settings, context.threads)
        network = DetrNetwork(transformer, config, len(train.classes), settings.overlap).to(device)
        log.info("The network's input is %d x %d pixels.", *config.letterbox.size)
        settings = replace(
            settings,
            start=ModelSource(settings.start).name,
            size=max(config.letterbox.size),
            tile=tile or settings.tile,
        )
        _check_input(network, settings.start)
        cache = letterbox_tiles(train, config.letterbox, tile)
        if settings.mirror is None:
            flip = may_mirror(cache, train.classes, np.random.default_rng(context.seed))
            settings = replace(settings, mirror=flip)
        history = _fit(network, cache, train, val, settings, context)
    return DetrDetector(network, settings, context.threads), history


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: DetrSettings,
    classes: int,
    hardware: Hardware,
) -> DetrDetector:
    """Undo `DetrDetector.export`."""
    with seeded(0), torch_threads(hardware.threads):
        network = DetrNetwork(*_restore(arrays, structure), classes, settings.overlap)
        load_weights(network.classifier, saved_weights(arrays))
    return DetrDetector(network.to(get_device(hardware.device)), settings, hardware.threads)


def _restore(arrays: Arrays, structure: dict[str, Any]) -> tuple[Any, InputConfig]:
    config = msgspec.convert(structure["input"], InputConfig)
    weights = strip_prefix(arrays, "transformer")
    return pretrained.restore_pretrained(weights, structure["transformer"]), config


def _read_start(
    data: Dataset, settings: DetrSettings, threads: int
) -> tuple[Any, InputConfig, int]:
    """The transformer, its input for this data, and the side of a tile or 0."""
    source = ModelSource(settings.start)
    path = source.path.expanduser()
    if source.repository:
        path = download(source.repository)
    if path.is_dir():
        transformer, processor = pretrained.read_pretrained(path, settings.start, threads)
        config = InputConfig.of(transformer, processor, _own_input(processor))
    else:
        transformer, config = _read_earlier_model(path, data, settings)
    if config.masks_padding:
        letterbox, tile = choose_input(data, settings.size, settings.tile)
        if not settings.size and max(letterbox.size) < _MIN_SIZE:
            letterbox, tile = choose_input(data, _MIN_SIZE, settings.tile)
    else:  # it was trained at one size
        letterbox = Letterbox(settings.size, settings.size) if settings.size else config.letterbox
        _, tile = choose_input(data, max(letterbox.size), settings.tile)
    return transformer, replace(config, letterbox=letterbox), tile


def _own_input(processor: Any) -> Letterbox:
    """The square that is nearest to the image processor's size."""
    side = SIZE_DIVISOR * max(round(min(dict(processor.size).values()) / SIZE_DIVISOR), 2)
    return Letterbox(side, side)


def _read_earlier_model(
    path: Path, data: Dataset, settings: DetrSettings
) -> tuple[Any, InputConfig]:
    arrays, metadata = read_model_file(path)
    try:
        restored, card = _restore(arrays, metadata["structure"]), metadata["card"]
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path}: is not a whole detr model. For this method, start= takes one of those, "
            "hf:OWNER/NAME, or a folder with a detector of the transformers library."
        ) from error
    if not settings.drop_classes:
        trained = [name for name, count in card["training"]["objects"].items() if count]
        StartModel(settings.start, card["classes"], trained, {}, {}).require_classes(data)
    return restored


def _check_input(network: DetrNetwork, name: str) -> None:
    """Some architectures take only certain sizes, which shows when they are run."""
    if network.config.masks_padding:
        return
    width, height = network.config.letterbox.size
    try:
        with torch.no_grad():
            network.predict(torch.zeros(1, height, width, 3, device=network.device).byte())
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(
            f"{name}: failed on {width} x {height} pixels ({pretrained.first_sentence(error)}). "
            "Choose another size with --set size=, or another model."
        ) from error


def _fit(
    network: DetrNetwork,
    cache: TileCache,
    train: Dataset,
    val: Dataset,
    settings: DetrSettings,
    context: TrainContext,
) -> History:
    """Cache views, fit the classifier, and fine-tune if that can be done."""
    letterbox, rng = network.config.letterbox, np.random.default_rng(context.seed)
    tiles = useful_tiles(cache, rng)
    stream = letterboxed_views(cache, tiles, letterbox, settings, rng)
    count = settings.views * len(tiles)
    if context.steps:
        count = min(count, max(context.steps * settings.batch, len(tiles)))

    views = cache_views(network, stream, 1, _CACHE_BYTES, context)
    context = _before_calibration(views[0], train, val, settings, context)
    is_fine_tuned = _can_fine_tune(network, views[0], val, settings, context)
    encoding = context.phase(Share.DETR_ENCODING_TO_TUNE if is_fine_tuned else Share.DETR_ENCODING)
    views += cache_views(network, stream, count - 1, _CACHE_BYTES, encoding)
    if len(views) < len(tiles):
        seen = plural(len({view.sample for view in views}), "image")
        log.info("There is time and memory for detr to learn from %s of %d.", seen, len(train))

    chosen: dict[str, object] = {"views": len(views)}
    if len(tiles) <= _CROSS_VALIDATED_VIEWS:
        chosen["cross_validated_ap"] = cross_validate(network, views[: len(tiles)], train.classes)
    fit_classifier(network, views)
    if is_fine_tuned:
        val_views = _cache_validation(network, val, settings, context)
        if context.resume or not context.is_out_of_time():
            run_id = run_identity("detr", train.digest(), val.digest(), settings, context.seed)
            history, is_kept = fine_tune(
                network, views, val_views, train.classes, settings, context, run_id
            )
            return replace(history, chosen=chosen | {"fine_tuned": is_kept})
    return History(chosen=chosen | {"fine_tuned": False})


def _before_calibration(
    view: CachedView,
    train: Dataset,
    val: Dataset,
    settings: DetrSettings,
    context: TrainContext,
) -> TrainContext:
    """The context that leaves time to run the whole network on the images that calibrate it."""
    tiling, images = network_tiling(settings.tile), calibration_images(train, val)
    passes = sum(1 for sample in images for _ in tiling.tiles(sample.width, sample.height))
    if settings.precision != "float32":
        passes += _INT8_PASSES
    return context.reserving(passes * view.seconds, Share.DETR_RESERVE)


def _can_fine_tune(
    network: DetrNetwork,
    view: CachedView,
    val: Dataset,
    settings: DetrSettings,
    context: TrainContext,
) -> bool:
    if settings.fine_tune is False:
        return False
    is_asked_for = settings.fine_tune or context.steps or context.resume
    if not is_asked_for and val.object_counts().sum() < _MIN_VALIDATION_OBJECTS:
        reason = f"validation has fewer than {_MIN_VALIDATION_OBJECTS} objects to judge it by"
    elif not is_asked_for and context.seconds_left() < 2 * _MIN_FINE_TUNING_SECONDS:
        reason = "the time is too short"
    elif not network.can_decode(view.encoding, view.queries):
        reason = f"{settings.start} has none that runs on its own"
    else:
        return True
    log.info("The decoder is not fine-tuned, since %s.", reason)
    return False


def _cache_validation(
    network: DetrNetwork, val: Dataset, settings: DetrSettings, context: TrainContext
) -> list[CachedView]:
    letterbox, rng = network.config.letterbox, np.random.default_rng(context.seed)
    cache = letterbox_tiles(val, letterbox, settings.tile)
    tiles = useful_tiles(cache, rng)
    stream = letterboxed_views(cache, tiles, letterbox, settings, rng)
    count = min(len(tiles), _VALIDATION_VIEWS)
    return cache_views(
        network, stream, count, _VALIDATION_BYTES, context.phase(Share.DETR_VALIDATION)
    )
