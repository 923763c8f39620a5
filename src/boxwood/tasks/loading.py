"""Opening a model of any task from a model file, an ONNX export or a pretrained detector."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from boxwood.catalog import METHODS
from boxwood.data.phash import HASH_BYTES, no_hashes
from boxwood.errors import ModelError, UsageError
from boxwood.io.model_file import Arrays, read_model_file
from boxwood.learning.calibration import Calibration
from boxwood.models.card import ModelCard
from boxwood.models.classifier import Classifier
from boxwood.models.context import Hardware
from boxwood.models.detector import Detector
from boxwood.models.model import HASHES_KEY, Model
from boxwood.models.settings import apply_changes
from boxwood.models.source import ModelSource
from boxwood.runtime.extras import require_extra
from boxwood.runtime.threads import thread_count
from boxwood.tasks import TASKS


def load_model(source: ModelSource, threads: int | None = None) -> Model:
    """Open a model, and record where it came from in its `source`."""
    source.check_exists()
    hardware = Hardware(thread_count(threads), source.device)
    suffix = source.path.suffix.lower()
    if source.repository or source.path.is_dir():
        model = _load_pretrained(source, hardware)
    elif suffix == ".onnx":
        model = _load_onnx(source.path, source.changes, hardware)
    else:
        read = _read_toolbox_detector if suffix == ".mat" else read_model_file
        model = _build_model(source.path, *read(source.path), source.changes, hardware)
    return replace(model, source=source)


def as_detector(model: Model) -> Detector:
    """`model`, if it is a detector; otherwise a `UsageError` that names the right command."""
    if not isinstance(model, Detector):
        raise _wrong_task_error(model)
    return model


def as_classifier(model: Model) -> Classifier:
    """`model`, if it is a classifier; otherwise a `UsageError` that names the right command."""
    if not isinstance(model, Classifier):
        raise _wrong_task_error(model)
    return model


def _wrong_task_error(model: Model) -> UsageError:
    task = TASKS[model.card.task]
    return UsageError(f"{model.name}: is a {task.model_noun}. Use `boxwood {task.command}`.")


def _load_pretrained(source: ModelSource, hardware: Hardware) -> Model:
    require_extra("hub", f"{source.model}: a pretrained detector")
    from boxwood.backends.huggingface import load_pretrained  # loads PyTorch
    from boxwood.nn.pretrained import download

    folder = download(source.repository) if source.repository else source.path
    return load_pretrained(folder, os.fspath(source.model), source.changes, hardware)


def _load_onnx(path: Path, changes: Mapping[str, object], hardware: Hardware) -> Model:
    require_extra("onnx", f"{path}:")
    from boxwood.backends.onnx import read_export  # loads ONNX Runtime

    export = read_export(path, hardware)
    task = TASKS[export.card.task]
    backend = task.onnx_backend(export, changes)
    return task.model_type(backend, export.card, hardware.threads, export.train_hashes)


def _build_model(
    path: Path,
    arrays: Arrays,
    metadata: dict[str, Any],
    changes: Mapping[str, object],
    hardware: Hardware,
) -> Model:
    if "index" in metadata:
        raise ModelError(f"{path}: is an index, not a model. Use it with `boxwood search`.")
    try:
        card = msgspec.convert(metadata["card"], ModelCard)
        if card.method not in METHODS:
            raise ModelError(f"{path}: needs the method {card.method!r}. Upgrade Boxwood.")
        method = METHODS[card.method]
        if card.task != method.task:
            raise ValueError(f"{method.name} is not a method for the task '{card.task}'")
        saved = msgspec.convert(metadata["settings"], type(method.defaults))
        settings = apply_changes(saved, changes, allowed=saved.AT_LOAD)
        hashes = arrays[HASHES_KEY]
        if hashes.shape[1:] != (HASH_BYTES,) or hashes.dtype != "uint8":
            raise ValueError(f"the array {HASHES_KEY} has the wrong shape")
        structure = metadata["structure"]
        backend = method.module.load(arrays, structure, settings, len(card.classes), hardware)
    except UsageError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path}: its parts do not fit together ({error}). Copy it again, or train it again."
        ) from error
    return TASKS[method.task].model_type(backend, card, hardware.threads, hashes)


def _read_toolbox_detector(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """A `.mat` detector as the contents of a model file, so that it passes the same checks."""
    from boxwood.methods.sliding.toolbox import read_toolbox

    toolbox = read_toolbox(path)
    arrays, structure = toolbox.detector.export()
    # There are no images to calibrate on, so scores are only mapped to 0..1, and all are kept.
    calibration = Calibration(slope=0.05, bias=-2.0, threshold=0.0)
    name = "person" if toolbox.is_of_people else "object"
    card = ModelCard(toolbox.method, (name,), (calibration,))
    metadata = {"card": card, "settings": toolbox.detector.settings, "structure": structure}
    return {**arrays, HASHES_KEY: no_hashes()}, msgspec.to_builtins(metadata)
