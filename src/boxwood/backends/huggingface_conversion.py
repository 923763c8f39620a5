"""Converting a pretrained detector to a graph, with its own post-processing, and to int8.

No image of the user's is at hand, so int8 is calibrated on the sample photographs that
are installed with scikit-image and scikit-learn.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import skimage.data
import torch
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_sample_images
from torch import Tensor

from boxwood.backends.huggingface_backend import Conversion, GraphRunner, InputSizing
from boxwood.backends.huggingface_torch import TorchRunner
from boxwood.errors import ModelError, TracingError
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import ANY_IMAGE, INPUT_NAME, Graph
from boxwood.models.context import Hardware
from boxwood.models.letterbox import Letterbox
from boxwood.nn.pretrained import first_sentence, normalise, pixel_statistics, use_plain_attention
from boxwood.nn.quantisation import measure_ranges, quantise, quantise_matrix_products
from boxwood.nn.tracing import trace_graph
from boxwood.runtime.devices import torch_threads

_TRACED_SIZE = Letterbox(160, 128)  # of a graph that takes any size; a small one is traced quickly
_ODD_SIZE = 139, 205
_CALIBRATION_SIDE = 320  # the shorter side of the photographs, for such a graph
_PIXEL_TOLERANCE = 2.0  # grey levels, on average, since libraries resize a little differently
_SCORE_TOLERANCE, _BOX_TOLERANCE = 1e-3, 1e-2  # the latter as a fraction of the image


def convert(
    folder: Path, name: str, size: int | None, threads: int, *, is_int8: bool
) -> tuple[Conversion, Arrays]:
    """The detector in `folder` as a graph. `name` is what messages call it.

    Raises:
        TracingError: No graph gives the detector's own answers.
    """
    model = TorchRunner.open(folder, name, size, Hardware(threads, "cpu"))
    photographs = _sample_photographs()
    try:
        use_plain_attention(model.network)
        sizing = _sizing_of(model.processor)
        _check_preprocessing(model.processor, sizing, photographs[0])
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise TracingError(first_sentence(error)) from error
    graph, arrays = trace_graph(
        model.network,
        partial(_predict, model.processor),
        input_size=Letterbox(*sizing.fixed) if sizing.fixed else _TRACED_SIZE,
        num_classes=len(model.names),
        checked_output="scores",
        any_size=not sizing.fixed,
    )
    if not sizing.fixed:
        graph = msgspec.structs.replace(graph, inputs={INPUT_NAME: ANY_IMAGE})
        _check_any_size(model, graph, arrays, photographs[0])
    if is_int8:
        small = sizing if sizing.fixed else sizing.with_shorter_side(_CALIBRATION_SIDE)
        graph, arrays = _quantise(graph, arrays, [small.apply(image) for image in photographs])
    return Conversion(graph, sizing, model.names), arrays


def _predict(processor: Any, network: Any, image: Tensor) -> dict[str, Tensor]:
    """The detections in (1, H, W, 3) RGB bytes, with boxes as fractions of the image."""
    outputs = network(pixel_values=normalise(image, *pixel_statistics(processor)))
    (found,) = processor.post_process_object_detection(outputs, threshold=0)
    return {name: found[name] for name in ("boxes", "scores", "labels")}


def _sizing_of(processor: Any) -> InputSizing:
    size, resample = dict(processor.size), Image.Resampling(int(processor.resample))
    if "width" in size:
        return InputSizing(resample, fixed=(size["width"], size["height"]))
    if "shortest_edge" not in size:
        raise TracingError("its image processor has an unknown rule for sizes")
    return InputSizing(
        resample,
        shorter=size["shortest_edge"],
        longer=size.get("longest_edge"),
        multiple=16 if type(processor).__name__.startswith("Yolos") else 1,
    )


def _sample_photographs() -> list[Image.Image]:
    data: Any = skimage.data
    arrays = [data.coffee(), data.astronaut(), data.chelsea(), data.camera(), data.rocket()]
    arrays += [data.stereo_motorcycle()[0], *load_sample_images().images]
    return [Image.fromarray(array).convert("RGB") for array in arrays]


def _check_preprocessing(processor: Any, sizing: InputSizing, photograph: Image.Image) -> None:
    """Refuse a processor that does more than resize and normalise, such as one that pads."""
    mean, std = pixel_statistics(processor)
    for size in (600, 400), (200, 600):
        image = photograph.resize(size)
        (pixels,) = processor(images=image, return_tensors="pt")["pixel_values"]
        theirs = pixels.permute(1, 2, 0).numpy() * std + mean
        their_size = theirs.shape[1::-1]
        (ours,) = replace(sizing, fixed=their_size).apply(image)
        is_same_size = np.allclose(sizing.size_for(*size), their_size, atol=1)
        if not is_same_size or np.abs(ours - theirs).mean() > _PIXEL_TOLERANCE:
            raise TracingError("its image processor does more than resize and normalise")


def _check_any_size(model: TorchRunner, graph: Graph, arrays: Arrays, image: Image.Image) -> None:
    """Compare with PyTorch on odd sides, since a trace fixes a branch such as whether to pad."""
    sizing = InputSizing(Image.Resampling.BILINEAR, fixed=_ODD_SIZE)
    with torch.no_grad(), torch_threads(model.threads):
        wanted = _predict(model.processor, model.network, torch.tensor(sizing.apply(image)))
    try:
        found = GraphRunner("", graph, arrays, sizing, model.threads)(image)
    except ModelError as error:
        raise TracingError("its graph takes only one size") from error
    # Queries of nearly equal scores may change places, so the best is looked for among all.
    best = wanted["scores"].argmax()
    has_score = np.abs(found["scores"] - wanted["scores"][best].item()) < _SCORE_TOLERANCE
    offsets = found["boxes"][has_score] / (image.size * 2) - wanted["boxes"][best].numpy()
    if not (np.abs(offsets) < _BOX_TOLERANCE).all(axis=1).any():
        raise TracingError("ONNX Runtime gives other results")


def _quantise(
    graph: Graph, arrays: Arrays, images: Sequence[NDArray[np.uint8]]
) -> tuple[Graph, Arrays]:
    """The convolutions and the transformer in int8. The heads stay in float32."""
    tensors = graph.tensors(arrays, {})
    ranges = measure_ranges(graph, tensors, ({INPUT_NAME: image} for image in images))
    return quantise_matrix_products(*quantise(graph, tensors, ranges), _is_in_transformer)


def _is_in_transformer(weight: str) -> bool:
    return ".layer" in weight and "bbox" not in weight
