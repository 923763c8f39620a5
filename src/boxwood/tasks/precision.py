"""Calibrating a trained detector for int8, and checking that it then answers as in float32."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from boxwood.backends.onnx import OnnxDetector, OnnxNetwork, StoredParts
from boxwood.backends.onnx_files import open_stored
from boxwood.data.dataset import Dataset
from boxwood.data.loading import map_readable
from boxwood.errors import TracingError
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays, add_prefix
from boxwood.io.onnx_graph import INPUT_NAME, INT8_PREFIX, Graph, TensorType
from boxwood.metrics import score
from boxwood.metrics.scores import SHAPE_APS
from boxwood.models.context import TrainContext
from boxwood.models.detector import Detector
from boxwood.models.model import Model
from boxwood.models.settings import settings_as_dict
from boxwood.models.timing import subset_in_time
from boxwood.nn.quantisation import measure_ranges, stays_in_int8
from boxwood.structures.detections import Detections

log = logging.getLogger(__name__)

_MIN_PIXELS = 128 * 128  # of the input; a smaller one takes about a millisecond in float32
_CALIBRATION_IMAGES = 16
_CALIBRATION_TILES = 2  # of each image that is cut into tiles
# Training images make up for too few validation images, on which AP would often fall by chance.
_CHECKED_IMAGES = 96, 200
_MAX_AP_DROP = 0.015
_MAX_COUNT_CHANGE = 0.05  # of a class's count


class Answers(NamedTuple):
    """How a detector does on the images of the check."""

    aps: dict[str, float]  # of its boxes and of each shape that it gives, by the figure's key
    counts: tuple[int, ...]  # of each class's detections at its threshold

    def holds_in(self, other: "Answers") -> bool:
        """Whether another precision's answers are as good as these."""
        changes = np.abs(np.subtract(self.counts, other.counts))
        # A small count varies by about its square root, as boxes near the threshold cross it.
        allowed = np.maximum(_MAX_COUNT_CHANGE * np.array(self.counts), np.sqrt(self.counts) + 1)
        drop = max(ap - other.aps[key] for key, ap in self.aps.items())
        return bool(drop <= _MAX_AP_DROP and (changes <= allowed).all())


def with_int8(model: Detector, train: Dataset, val: Dataset, context: TrainContext) -> Detector:
    """A network's model on its graph, calibrated on `train` and checked on `val`.

    It is returned as it is if it cannot be traced, or if "auto" would gain no speed.
    """
    backend: Any = model.backend
    if model.settings.precision == "auto" and math.prod(backend.letterbox.size) < _MIN_PIXELS:
        return model
    try:
        graph, arrays = backend.export_graph()
    except TracingError:
        return model  # saving says so
    tensors = graph.tensors(arrays, settings_as_dict(model.settings))
    if model.settings.precision == "auto" and not stays_in_int8(graph):
        return model

    order = np.random.default_rng(context.seed).permutation(len(train))
    shuffled = [train.samples[row] for row in order]
    examples = train.subset(shuffled[:_CALIBRATION_IMAGES])
    examples = subset_in_time(examples, prepare := partial(_inputs, backend), context)
    _, inputs = map_readable(examples, prepare, "Calibrating int8", context.threads)
    # The predictors are quantised too. They would take a sixth of the time, and gain no AP.
    ranges = measure_ranges(graph, tensors, chain(*inputs), keep_float=lambda _: False)
    ranges = add_prefix(INT8_PREFIX, ranges)
    constants = graph.constants | {name: TensorType.of(array) for name, array in ranges.items()}

    def on_graph(precision: str, *, is_accurate: bool = False) -> Detector:
        calibrated = msgspec.structs.replace(graph, constants=constants, int8_holds=is_accurate)
        return _on_graph(model, calibrated, {**arrays, **ranges}, precision)

    fewest, most = _CHECKED_IMAGES
    extra = shuffled[::-1][: max(fewest - len(val), 0)]
    checked = val.subset([*val.samples[:: -(-len(val) // most)], *extra])
    before, after = _answers([on_graph("float32"), on_graph("int8")], checked, context)
    is_accurate = before.holds_in(after)
    figures = "".join(
        f"{key.removesuffix('ap').replace('_', ' ')}AP {ap:.3f} to {after.aps[key]:.3f}, "
        for key, ap in before.aps.items()
    )
    figures += f"{sum(before.counts)} detections to {sum(after.counts)}"
    if is_accurate:
        log.info("The results hold in int8: %s.", figures)
    elif model.settings.precision == "auto":
        log.info("Keeping float32, since int8 changes the results: %s.", figures)
    else:
        log.warning("int8 changes the results: %s. precision=auto would keep float32.", figures)
    return on_graph(model.settings.precision, is_accurate=is_accurate)


def _inputs(backend: Any, rgb: Rgb) -> list[Arrays]:
    """An image, or some of its tiles, as the network is given them."""
    parts, size = [rgb], (rgb.shape[1], rgb.shape[0])
    if backend.tiling.splits(*size):
        finest = [tile for tile in backend.tiling.tiles(*size) if not tile.size_range.halvings]
        rows = np.random.default_rng(int(rgb[0].sum())).permutation(len(finest))
        parts = [finest[row].cut(rgb) for row in rows[:_CALIBRATION_TILES]]
    letterboxed = (backend.letterbox.apply(part, backend.settings.tile)[0] for part in parts)
    return [{INPUT_NAME: image[None]} for image in letterboxed]


def _on_graph(model: Detector, graph: Graph, arrays: Arrays, precision: str) -> Detector:
    settings = replace(model.settings, precision=precision)
    network = open_graph(model, graph, arrays, settings)
    return replace(model, backend=OnnxDetector(network, settings))


def open_graph(model: Model, graph: Graph, arrays: Arrays, settings: Any) -> OnnxNetwork:
    """The graph of a model that runs on PyTorch, as it would be opened from the model's file."""
    on_pytorch = model.backend
    structure = msgspec.to_builtins(on_pytorch.export()[1])
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}  # as in a file
    stored = StoredParts(graph, arrays, structure, lambda: on_pytorch)
    return open_stored(Path(model.name), stored, settings, model.threads)


def _answers(models: Sequence[Detector], data: Dataset, context: TrainContext) -> list[Answers]:
    """Each model's answers, on as many of the images as there is time for."""
    detect = partial(_detect_with_each, models)
    data = subset_in_time(data, detect, context)
    data, by_image = map_readable(data, detect, "Checking int8", context.threads)
    truths, answers = [sample.truth for sample in data], []
    for model, found in zip(models, zip(*by_image, strict=True), strict=True):
        thresholds = np.array(list(model.thresholds.values()))
        labels = np.concatenate([one.labels[one.scores >= thresholds[one.labels]] for one in found])
        counts = np.bincount(labels, minlength=len(thresholds))
        figures = score(truths, found, data.classes, skeleton=data.skeleton).figures
        aps = {key: figures[key] or 0.0 for key in ("ap", *SHAPE_APS) if key in figures}
        answers.append(Answers(aps, tuple(counts.tolist())))
    return answers


def _detect_with_each(models: Sequence[Detector], rgb: Rgb) -> list[Detections]:
    return [model.detect(rgb, threshold=0, keep_image=False) for model in models]
