"""What a family of methods is given for training, and what it gives back."""

from dataclasses import dataclass
from typing import Any, Protocol

from boxwood.media.pictures import Rgb
from boxwood.results import Detections
from boxwood.storage import Arrays


@dataclass(frozen=True, slots=True)
class Job:
    """How one training runs, whatever the method."""

    seed: int = 0
    threads: int = 1


class Finder(Protocol):
    """The trained part of a detector. Several threads may call it at once."""

    def find(self, rgb: Rgb) -> Detections:
        """Every likely object, suppressed, with raw scores that rise with confidence."""

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        """The arrays and JSON values from which the method's `load` builds this again."""
