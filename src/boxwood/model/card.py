"""Everything about a model other than its learnt arrays: the JSON in its file."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta

from boxwood.learning.calibration import Calibration


@dataclass(frozen=True, slots=True)
class Card:
    method: str
    classes: Annotated[tuple[str, ...], Meta(min_length=1)]
    calibrations: tuple[Calibration, ...]  # one a class
    task: Literal["detect"] = "detect"
    white: Annotated[int, Meta(ge=1, le=65535)] | None = None  # the 16-bit sample that becomes 255
    training: dict[str, Any] = field(default_factory=dict)  # what it learnt from, for people
    validation: dict[str, Any] = field(default_factory=dict)  # its scores on held-out pictures

    def __post_init__(self) -> None:
        if not len(self.classes) == len(set(self.classes)) == len(self.calibrations):
            raise ValueError("each class must have a name of its own and one calibration")
        if not all(math.isfinite(fit.slope + fit.bias) for fit in self.calibrations):
            raise ValueError("a calibration is not a number")
