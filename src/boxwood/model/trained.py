"""What detectors and classifiers share: a card, and one file."""

import logging
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import msgspec

from boxwood.container import model_kind, save_container
from boxwood.data.fingerprints import Fingerprints
from boxwood.errors import UsageError
from boxwood.model.card import Card
from boxwood.model.examples import Recogniser
from boxwood.model.family import Finder
from boxwood.storage import check_outputs

log = logging.getLogger(__name__)


class Model(ABC):
    card: Card
    threads: int
    fingerprints: Fingerprints  # of the pictures that it learnt from, so that a score can say so

    @property
    @abstractmethod
    def learnt(self) -> Finder | Recogniser: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__}(method={self.method!r}, classes={self.classes})"

    @property
    def method(self) -> str:
        return self.card.method

    @property
    def settings(self) -> Any:
        return self.learnt.settings

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    def describe(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {
            "method": self.method,
            "task": self.card.task,
            "classes": list(self.classes),
            "settings": msgspec.to_builtins(self.settings),
            "training": self.card.training,
            "validation": self.card.validation,
        }

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the model as one file, conventionally named `*.boxwood`.

        Args:
            force: Replace the file even if it is not a Boxwood model of the same task.
        """
        path = Path(path)
        arrays, structure = self.learnt.export()
        check_outputs([(path, model_kind(self.card.task))], force=force)
        check_model_name(path, force=force)
        metadata = {"card": self.card, "settings": self.settings, "structure": structure}
        everything = {**arrays, "fingerprints": self.fingerprints}
        save_container(path, everything, msgspec.to_builtins(metadata))


def check_model_name(path: Path, *, force: bool) -> None:
    """Refuse a name by which `load` would take a model file for another format."""
    if path.suffix.lower() not in (".onnx", ".mat"):
        return
    message = (
        f"{path}: a model file does not open under a name that ends in {path.suffix}. "
        "End it in .boxwood; `boxwood export` makes an ONNX file of that."
    )
    if not force:
        raise UsageError(message)
    log.warning("%s", message)
