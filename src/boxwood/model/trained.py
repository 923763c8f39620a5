"""What detectors and classifiers share: a card, and one file."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import msgspec

from boxwood.container import save_container
from boxwood.data.fingerprints import Fingerprints
from boxwood.model.card import Card
from boxwood.model.examples import Recogniser
from boxwood.model.family import Finder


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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one file, conventionally named `*.boxwood`."""
        arrays, structure = self.learnt.export()
        metadata = {"card": self.card, "settings": self.settings, "structure": structure}
        everything = {**arrays, "fingerprints": self.fingerprints}
        save_container(Path(path), everything, msgspec.to_builtins(metadata))
