"""Opening a model by its path or its built-in name."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from boxwood.catalog import METHODS
from boxwood.data.fingerprints import FINGERPRINT_BYTES, no_fingerprints
from boxwood.errors import ModelError, UsageError
from boxwood.learning.calibration import Calibration
from boxwood.machine.extras import need
from boxwood.machine.threads import thread_count
from boxwood.model.card import Card
from boxwood.model.classifier import Classifier
from boxwood.model.detector import Detector
from boxwood.model.family import Hardware
from boxwood.settings import changed
from boxwood.storage import Arrays, load_container

BUILT_IN = {"people": Path(__file__).parents[1] / "people.boxwood"}


def model_path(model: str | os.PathLike[str]) -> Path:
    path = BUILT_IN.get(model, Path(model)) if isinstance(model, str) else Path(model)
    if not path.is_file():
        raise ModelError(
            f"{model}: there is no such model file. Give the path of one that `boxwood train` "
            f"wrote, or a built-in name: {', '.join(BUILT_IN)}."
        )
    return path


def load(
    model: str | os.PathLike[str],
    *,
    threads: int | None = None,
    device: str | None = None,
    **settings: object,
) -> Detector | Classifier:
    """Open a model.

    Args:
        model: A `.boxwood` or `.onnx` file, a `.mat` detector of Dollár's toolbox, or "people".
        threads: Cores to use; all of them if not given.
        device: Where a network runs, such as "cpu" or "cuda:1". By default a GPU if there is one.
        settings: Changes to the settings that training does not fix; see `boxwood methods NAME`.
    """
    return load_with(model, settings, threads, device)


def load_with(
    model: str | os.PathLike[str],
    changes: Mapping[str, object],
    threads: int | None = None,
    device: str | None = None,
) -> Detector | Classifier:
    path, hardware = model_path(model), Hardware(thread_count(threads), device)
    if path.suffix.lower() == ".onnx":
        need("onnx", f"{path}:")
        from boxwood.runtimes.onnx import load_onnx

        return load_onnx(path, changes, hardware)
    arrays, metadata = (
        _from_toolbox(path) if path.suffix.lower() == ".mat" else load_container(path)
    )
    if "index" in metadata:
        raise ModelError(f"{path}: is an index, and no model. Use it with `boxwood search`.")
    try:
        card = msgspec.convert(metadata["card"], Card)
        if card.method not in METHODS:
            raise ModelError(f"{path}: needs the method {card.method!r}. Upgrade Boxwood.")
        method = METHODS[card.method]
        saved = msgspec.convert(metadata["settings"], type(method.defaults))
        settings = changed(saved, changes, allowed=saved.AT_LOAD)
        fingerprints = arrays["fingerprints"]
        if fingerprints.shape[1:] != (FINGERPRINT_BYTES,) or fingerprints.dtype != "uint8":
            raise ValueError("the fingerprints have the wrong shape")
        parts = arrays, metadata["structure"], settings, len(card.classes), hardware
        if method.task == "classify":
            return Classifier(method.classifying.load(*parts), card, hardware.threads, fingerprints)
        return Detector(method.detecting.load(*parts), card, hardware.threads, fingerprints)
    except UsageError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path}: its parts do not fit together ({error}). Copy it again, or train it again."
        ) from error


def _from_toolbox(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """A `.mat` detector as the contents of a model file, so that it passes the same checks."""
    from boxwood.sliding.toolbox import read_toolbox

    toolbox = read_toolbox(path)
    arrays, structure = toolbox.detector.export()
    # With no pictures to calibrate on, scores are only squashed, and every detection is kept.
    squash = Calibration(slope=0.05, bias=-2.0, threshold=0.0)
    card = Card(toolbox.method, ("person" if toolbox.is_of_people else "object",), (squash,))
    metadata = {"card": card, "settings": toolbox.detector.settings, "structure": structure}
    return {**arrays, "fingerprints": no_fingerprints()}, msgspec.to_builtins(metadata)
