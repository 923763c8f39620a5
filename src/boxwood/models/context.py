"""What a method is given for training, and the history that it returns."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from boxwood.errors import UsageError


@dataclass(frozen=True, slots=True)
class Deadline:
    """The time by which some work must end. By default there is none."""

    at: float = math.inf  # on the clock of `time.monotonic`

    @classmethod
    def after(cls, minutes: float | None) -> Self:
        """The deadline for a user's `minutes`, counted from now."""
        if minutes is None:
            return cls()
        if not 0 < minutes < math.inf:
            raise UsageError(f"minutes must be a number above 0; got {minutes}.")
        return cls.within(60 * minutes)

    @classmethod
    def within(cls, seconds: float) -> Self:
        """The deadline this long from now."""
        return cls(time.monotonic() + seconds)

    @property
    def left(self) -> float:
        """The seconds until the deadline; negative once it has passed."""
        return self.at - time.monotonic()

    @property
    def passed(self) -> bool:
        return self.left <= 0

    def share(self, part: float) -> Self:
        """An earlier deadline, after this fraction of the time that is left."""
        return self.within(part * max(self.left, 0))

    def less(self, seconds: float) -> Self:
        """An earlier deadline, which keeps this long in reserve."""
        return type(self)(self.at - seconds)


@dataclass(frozen=True, slots=True)
class Hardware:
    """The cores and the device that a model runs on."""

    threads: int = 1
    device: str | None = None  # PyTorch's name for it; None takes a GPU if there is one


@dataclass(frozen=True, slots=True)
class DistributedContext:
    """The workers that train one network together, and which of them this is."""

    rank: int = 0
    size: int = 1

    def part_of(self, batch: int) -> int:
        """This worker's share of a batch of `batch` images."""
        return max(len(range(self.rank, batch, self.size)), 1)


@dataclass(frozen=True, slots=True)
class TrainContext:
    """How one training runs, whatever the method."""

    seed: int = 0
    hardware: Hardware = Hardware()
    deadline: Deadline = Deadline()
    steps: int | None = None  # drives a network's training in place of the deadline
    checkpoint: Path | None = None  # where a network's training keeps its state
    resume: bool = False
    distributed: DistributedContext = DistributedContext()

    def __post_init__(self) -> None:
        if self.seed < 0:
            raise UsageError(f"seed must be a whole number, 0 or more; got {self.seed}.")
        if self.steps is not None and self.steps < 1:
            raise UsageError(f"steps must be 1 or more; got {self.steps}.")
        if self.resume and not self.checkpoint:
            raise UsageError("To resume, name the checkpoint of the earlier run.")

    @property
    def threads(self) -> int:
        return self.hardware.threads

    @property
    def batch_seed(self) -> list[int]:
        """The data loader's seed, which differs between workers."""
        return [self.seed, 2 * self.distributed.rank]


class CurvePoint(NamedTuple):
    """One point of the training curve."""

    step: int
    loss: float  # the mean since the point before
    score: float | None  # on validation images, where it was measured


@dataclass(frozen=True, slots=True)
class History:
    """How a training went, for the model's card."""

    curve: tuple[CurvePoint, ...] = ()
    cut_short: str | None = None  # why it ended early, as a sentence
    chosen: Mapping[str, object] = field(default_factory=dict)  # by cross-validation
    is_interrupted: bool = False  # it was cut short by Ctrl-C
    earlier_seconds: float = 0.0  # of the runs that this one resumed
