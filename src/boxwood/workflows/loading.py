"""Opening a model by its path or its name."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from boxwood.catalog import METHODS
from boxwood.container import Arrays, load_container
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

BUILT_IN = {"people": Path(__file__).parents[1] / "people.boxwood"}


@dataclass(frozen=True, slots=True)
class ModelSource:
    """How to open a model, here or on another machine."""

    model: str | os.PathLike[str]
    changes: Mapping[str, object] = field(default_factory=dict)
    device: str | None = None

    @property
    def name(self) -> str:
        """Without the folders of this machine."""
        return os.fspath(self.model) if self.repository else Path(self.model).resolve().name

    @property
    def files(self) -> list[Path]:
        """What no output may land on, and every machine must see. The hub's cache is each one's."""
        if self.repository:
            return []
        path = self._path()
        return sorted(path.iterdir()) if path.is_dir() else [path]

    @property
    def repository(self) -> str | None:
        """OWNER/NAME, of a model on the hub."""
        if not (isinstance(self.model, str) and self.model.startswith("hf:")):
            return None
        if Path(self.model.removeprefix("hf:"), "config.json").is_file():
            return None
        if not re.fullmatch(r"hf:\w[\w.-]*/\w[\w.-]*", self.model):
            raise UsageError(f"{self.model}: write it as in hf:facebook/detr-resnet-50.")
        return self.model.removeprefix("hf:")

    def open(self, threads: int | None = None) -> Detector | Classifier:
        hardware = Hardware(thread_count(threads), self.device)
        if self.repository or self._path().is_dir():
            need("hub", f"{self.model}: a pretrained detector")
            from boxwood.runtimes.hub import download, load_pretrained

            folder = download(self.repository) if self.repository else self._path()
            return load_pretrained(folder, os.fspath(self.model), self.changes, hardware)
        if (path := self._path()).suffix.lower() == ".onnx":
            need("onnx", f"{path}:")
            from boxwood.runtimes.onnx import load_onnx

            return load_onnx(path, self.changes, hardware)
        read = _from_toolbox if path.suffix.lower() == ".mat" else load_container
        return _assembled(path, *read(path), self.changes, hardware)

    def detector(self, threads: int | None = None) -> Detector:
        if not isinstance(model := self.open(threads), Detector):
            raise UsageError(f"{self.model}: classifies whole pictures. Use `boxwood classify`.")
        return model

    def _path(self) -> Path:
        model = self.model
        path = Path(
            BUILT_IN.get(model, model.removeprefix("hf:")) if isinstance(model, str) else model
        )
        if not (path.is_file() or (path / "config.json").is_file()):
            raise ModelError(
                f"{model}: there is no such model file. Give one that `boxwood train` wrote, "
                f"{', '.join(BUILT_IN)}, hf:OWNER/NAME, or a folder with a pretrained config.json."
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
        model: A `.boxwood` or `.onnx` file, a `.mat` detector of Dollár's toolbox, "people",
            or a pretrained detector as "hf:OWNER/NAME" or a folder.
        threads: Cores to use; all of them if not given.
        device: Where a network runs, such as "cpu" or "cuda:1". By default a GPU if there is one.
        settings: Changes to the settings that training does not fix; see `boxwood methods NAME`.
    """
    return ModelSource(model, settings, device).open(threads)


def _assembled(
    path: Path,
    arrays: Arrays,
    metadata: dict[str, Any],
    changes: Mapping[str, object],
    hardware: Hardware,
) -> Detector | Classifier:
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
