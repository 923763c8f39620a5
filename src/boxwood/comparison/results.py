"""The outcome of a comparison, and the advice that follows from it."""

import itertools
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from boxwood.comparison.scoring import BootstrapScores
from boxwood.metrics.bootstrap import Gap


@dataclass(frozen=True, slots=True, eq=False)
class Ranking:
    """The scores of the methods and the other tools on one split."""

    images: int
    metric: str
    titles: Mapping[str, str]  # of the metrics
    scores: Mapping[str, BootstrapScores]

    @property
    def names(self) -> list[str]:
        """The methods and tools, best first."""
        return sorted(self.scores, key=lambda name: -self.score(name))

    def score(self, name: str) -> float:
        """The metric that ranks them, for one method or tool."""
        return self.scores[name].figures[self.metric]

    def gap(self, first: str, second: str) -> Gap:
        """The difference between two scores, with its 95% interval from a paired bootstrap."""
        return Gap.between(*(self.scores[name].resamples[self.metric] for name in (first, second)))

    def as_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        gaps = {pair: self.gap(*pair) for pair in itertools.combinations(self.names, 2)}
        return {
            "images": self.images,
            "scores": {name: self.scores[name].figures for name in self.names},
            "pairs": [
                {"first": first, "second": second, **asdict(gap), "tied": gap.is_tie}
                for (first, second), gap in gaps.items()
            ],
        }


@dataclass(frozen=True, slots=True)
class Cost:
    """The time and the space that a method's model takes."""

    model: Path
    milliseconds: float  # per image, on one thread
    megabytes: float
    training_seconds: float


@dataclass(frozen=True, slots=True, eq=False)
class Comparison:
    """The result of `boxwood.compare`."""

    val: Ranking
    test: Ranking | None  # it does not affect the recommendation
    costs: Mapping[str, Cost]  # of the methods that were trained
    failures: Mapping[str, str]  # by method, why it could not be trained
    max_ms: float | None
    notes: tuple[str, ...]
    chart: Path | None = None  # of accuracy against time
    noun: str = "image"  # what was scored: "image" or "clip"

    @property
    def recommended(self) -> str | None:
        """Within `max_ms`, the fastest method that is tied with the best on validation images."""
        allowed = self._fast_enough
        tied = [name for name in allowed if self.val.gap(name, allowed[0]).is_tie]
        return min(tied, key=lambda name: self.costs[name].milliseconds, default=None)

    @property
    def advice(self) -> str:
        """The recommendation and its reason, as a sentence."""
        if not (chosen := self.recommended):
            fastest = min(self.costs, key=lambda name: self.costs[name].milliseconds)
            return (
                f"No method is within {self.max_ms:g} ms. The fastest is {fastest}, at "
                f"{self.costs[fastest].milliseconds:.1f} ms."
            )
        best, title = self._fast_enough[0], self.val.titles[self.val.metric]
        within = f" within {self.max_ms:g} ms" if self.max_ms else ""
        if chosen == best:
            return (
                f"Take {chosen}: it has the best {title}{within}, and none tied with it is faster."
            )
        return f"Take {chosen}: it is tied with {best}, the best {title}{within}, and is faster."

    def as_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {
            "recommended": self.recommended,
            "advice": self.advice,
            "metric": self.val.metric,
            "max_ms": self.max_ms,
            "methods": {n: asdict(c) | {"model": str(c.model)} for n, c in self.costs.items()},
            "failures": dict(self.failures),
            "val": self.val.as_dict(),
            "test": self.test.as_dict() if self.test else None,
            "notes": list(self.notes),
        }

    @property
    def _fast_enough(self) -> list[str]:
        """The trained methods that are within `max_ms`, best first."""
        trained = [name for name in self.val.names if name in self.costs]
        return [n for n in trained if not self.max_ms or self.costs[n].milliseconds <= self.max_ms]
