"""Calibrating a semantic segmenter for int8, and checking that it then answers as in float32."""

import logging
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from boxwood.backends.onnx_semantic import OnnxSemanticSegmenter
from boxwood.data.dataset import Dataset, Sample
from boxwood.data.label_maps import read_label_map
from boxwood.errors import TracingError
from boxwood.io.model_file import Arrays, add_prefix
from boxwood.io.onnx_graph import INPUT_NAME, INT8_PREFIX, TensorType
from boxwood.io.pixels import resize
from boxwood.metrics.segmentation import PixelCounts
from boxwood.models.context import TrainContext
from boxwood.models.letterbox import PAD_VALUE
from boxwood.models.semantic_segmenter import SemanticSegmenter
from boxwood.models.timing import subset_in_time
from boxwood.nn.quantisation import measure_ranges, stays_in_int8
from boxwood.runtime.events import track
from boxwood.runtime.threads import ordered_map
from boxwood.tasks.precision import open_graph

log = logging.getLogger(__name__)

_CALIBRATION_IMAGES = 12
_MAX_CHECKED_IMAGES = 64
_MAX_IOU_DROP = 0.01  # on average over the classes, without the background
_MAX_AREA_CHANGE = 0.03  # likewise


def with_int8(
    model: SemanticSegmenter, train: Dataset, val: Dataset, context: TrainContext
) -> SemanticSegmenter:
    """The model on its graph, calibrated on `train` and checked on `val`.

    It is returned as it is if it cannot be traced, or if it would gain no speed.
    """
    backend: Any = model.backend
    precision = model.settings.precision
    try:
        graph, arrays = backend.export_graph()
    except TracingError:
        return model  # saving says so
    if precision == "auto" and not stays_in_int8(graph):
        return model
    examples = train.samples[:: -(-len(train) // _CALIBRATION_IMAGES)]
    inputs = (
        _input(model, sample) for sample in track(examples, "Calibrating int8", len(examples))
    )
    ranges = add_prefix(INT8_PREFIX, measure_ranges(graph, graph.tensors(arrays, {}), inputs))
    constants = graph.constants | {name: TensorType.of(array) for name, array in ranges.items()}

    def on_graph(precision: str, *, holds: bool = False) -> SemanticSegmenter:
        calibrated = msgspec.structs.replace(graph, constants=constants, int8_holds=holds)
        settings = replace(model.settings, precision=precision)
        network = open_graph(model, calibrated, {**arrays, **ranges}, settings)
        return replace(model, backend=OnnxSemanticSegmenter(network, settings))

    before, after = _counts([on_graph("float32"), on_graph("int8")], val, context)
    is_labelled = np.append(False, before.labelled[1:] > 0)
    ious = [
        float(one.ious[is_labelled].sum() / max(is_labelled.sum(), 1)) for one in (before, after)
    ]
    changes = np.abs(after.predicted - before.predicted) / np.maximum(before.labelled, 1)
    is_steady = changes[is_labelled].sum() <= _MAX_AREA_CHANGE * is_labelled.sum()
    holds = bool(is_steady and ious[1] >= ious[0] - _MAX_IOU_DROP)
    figures = f"IoU {ious[0]:.3f} to {ious[1]:.3f}, "
    figures += f"{before.predicted[1:].sum()} pixels to {after.predicted[1:].sum()}"
    if holds:
        log.info("The results hold in int8: %s.", figures)
    elif precision == "int8":
        log.warning("int8 changes the results: %s. precision=auto would keep float32.", figures)
    else:
        log.info("Keeping float32, since int8 changes the results: %s.", figures)
    return on_graph(precision, holds=holds)


def _input(model: SemanticSegmenter, sample: Sample) -> Arrays:
    """The part of an image around its first label, as the network is given it."""
    size, frame = (sample.width, sample.height), model.backend.letterbox.size
    rgb = sample.read()
    fitted = model.input_size(rgb)
    box = sample.truth.boxes[0] if len(sample.truth) else np.zeros(4)
    corner = (box[:2] + box[2:]) / 2 * fitted / size - np.divide(frame, 2)
    x, y = np.minimum(corner, np.subtract(fitted, frame)).clip(0).astype(int)
    part = resize(rgb, fitted)[y : y + frame[1], x : x + frame[0]]
    image = np.full((1, frame[1], frame[0], 3), PAD_VALUE, np.uint8)
    image[0, : part.shape[0], : part.shape[1]] = part
    return {INPUT_NAME: image}


def _counts(
    models: list[SemanticSegmenter], val: Dataset, context: TrainContext
) -> list[PixelCounts]:
    """Each model's counts, on as many of the images as there is time for."""

    def count(sample: Sample) -> list[PixelCounts]:
        truth, rgb = read_label_map(sample), sample.read()
        found = (model.segment(rgb, keep_image=False).labels for model in models)
        return [PixelCounts.of(truth, labels, len(val.classes)) for labels in found]

    checked = val.subset(val.samples[:: -(-len(val) // _MAX_CHECKED_IMAGES)])
    checked = subset_in_time(checked, lambda rgb: [one.segment(rgb) for one in models], context)
    counts = track(ordered_map(count, checked, context.threads), "Checking int8", len(checked))
    return [PixelCounts(*totals) for totals in np.sum(list(counts), axis=0)]
