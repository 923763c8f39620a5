"""What a method is given for training, and the history that it returns."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from boxwood.errors import UsageError
from boxwood.models.time_budget import Share, limit_seconds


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
    deadline: float = math.inf  # on the clock of `time.monotonic`
    steps: int | None = None  # drives a network's training in place of the deadline
    checkpoint: Path | None = None  # where a network's training keeps its state
    resume: bool = False
    distributed: DistributedContext = DistributedContext()
    margin: float = 0.0  # seconds after the deadline that calibration may use
    max_steps: float = math.inf  # a network that trains by the clock ends after this many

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

    @property
    def has_time_limit(self) -> bool:
        return self.deadline < math.inf

    def seconds_left(self) -> float:
        """Infinite without a time limit, and negative once the time is up."""
        return self.deadline - time.monotonic()

    def is_out_of_time(self) -> bool:
        return self.seconds_left() <= 0

    def limited_to(self, minutes: float | None) -> Self:
        """Start the clock for a user's `minutes`."""
        seconds = limit_seconds(minutes)
        margin = Share.MARGIN * seconds if minutes else 0.0
        return replace(self.lasting(seconds - margin), margin=margin)

    def lasting(self, seconds: float) -> Self:
        """The context of work that may take this long from now."""
        return replace(self, deadline=time.monotonic() + seconds)

    def phase(self, share: float) -> Self:
        """The context of work that may take a `Share` of the time that is left."""
        return self.lasting(share * max(self.seconds_left(), 0))

    def reserving(self, seconds: float, max_share: float = math.inf) -> Self:
        """The context of work that must leave this long, or at most a `Share` of the time."""
        left = self.seconds_left()
        return self.lasting(left - min(seconds, max_share * left) if left > 0 else left)

    def with_margin(self) -> Self:
        """The context of calibration, which may take until the user's limit."""
        return replace(self, deadline=self.deadline + self.margin, margin=0.0)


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
