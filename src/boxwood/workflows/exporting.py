"""Writing a network as an ONNX file, and checking that file before it is given its name."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from boxwood.catalog import METHODS
from boxwood.errors import ModelError, UsageError
from boxwood.media.pictures import Rgb
from boxwood.model.classifier import Classifier
from boxwood.model.detector import Detector
from boxwood.model.family import Hardware
from boxwood.results import Detections
from boxwood.runtimes.onnx_file import export_kind, with_checksum
from boxwood.storage import check_outputs, replacing

Model = Detector | Classifier

_SCORE_ERROR, _BOX_ERROR = 0.005, 0.5  # the second in pixels
_AGREEING = 0.97  # of the detections; rounding may tip a few over a threshold


@dataclass(frozen=True, slots=True)
class Agreement:
    """How an exported file compares with its original."""

    pictures: int
    results: int  # the detections of both, whatever their scores; or probabilities
    matched: int  # those that the other has too


def export(
    model: Model,
    path: str | os.PathLike[str],
    pictures: list[Rgb] | None = None,
    *,
    force: bool = False,
) -> Agreement:
    """Write a network as one ONNX file, which runs without PyTorch.

    Args:
        pictures: RGB arrays on which the file must agree with `model`, beside a few stock ones.
        force: Replace the file even if it is not an export of a model of the same task.
    """
    model.learnt.export()  # refuses a model that Boxwood only runs
    path, method = Path(path), METHODS[model.method]
    if method.unexportable:
        able = ", ".join(name for name, other in METHODS.items() if not other.unexportable)
        raise UsageError(
            f"{method.name} cannot be exported: {method.unexportable}. These can: {able}."
        )
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"{path}: give the exported file a name that ends in .onnx.")
    check_outputs([(path, export_kind(model.card.task))], force=force)

    from boxwood.neural.onnx_export import as_onnx, on_cpu
    from boxwood.runtimes.onnx import load_onnx, metadata_of

    original = on_cpu(model)
    with replacing(path) as draft:
        draft.write_bytes(with_checksum(as_onnx(original, metadata_of(model))))
        exported = load_onnx(draft, {}, Hardware(model.threads))
        agreement = compare(original, exported, [*(pictures or ()), *_stock_pictures()])
        if agreement.matched < _AGREEING * agreement.results - 1:
            raise ModelError(
                f"{path}: was not written, since only {agreement.matched} of its "
                f"{agreement.results} results match the original's. "
                "Upgrade torch, onnxscript and onnxruntime, or use the .boxwood file."
            )
    return agreement


def compare(original: Model, exported: Model, pictures: list[Rgb]) -> Agreement:
    results = matched = 0
    for rgb in pictures:
        if isinstance(original, Classifier):
            ours, theirs = (one.classify(rgb).probabilities for one in (original, exported))
            results += len(ours)
            matched += int(np.isclose(ours, theirs, rtol=0.02, atol=1e-6).sum())
        else:
            first, second = (one.detect(rgb, threshold=0) for one in (original, exported))
            results += len(first) + len(second)
            matched += _twins(first, second) + _twins(second, first)
    return Agreement(len(pictures), results, matched)


def _twins(first: Detections, second: Detections) -> int:
    """How many of the first have their like among the second."""
    alike = (first.labels[:, None] == second.labels) & (
        np.abs(first.scores[:, None] - second.scores) <= _SCORE_ERROR
    )
    alike &= np.abs(first.boxes[:, None] - second.boxes).max(axis=2) <= _BOX_ERROR
    if first.masks and second.masks:
        ours, theirs = (
            np.array([m.runs[1::2].sum() for m in x]) for x in (first.masks, second.masks)
        )
        alike &= np.isclose(ours[:, None], theirs, rtol=0.02, atol=4)
    return int(alike.any(axis=1).sum())


def _stock_pictures() -> Iterator[Rgb]:
    from skimage import data

    for photograph in data.astronaut(), data.coffee(), data.coins():
        yield np.asarray(Image.fromarray(photograph).convert("RGB"))
