"""Smoothing a stream of class probabilities into steady labels, by Viterbi with a bounded lag."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SWITCH_COST = 0.4  # of a change of label, in seconds times nats
_FLOOR = 0.02  # added to probabilities, so that one confident step cannot cause a switch
_LAG = 1.5  # seconds of later evidence that a decision waits for
_BATCH = 0.25  # seconds that are decided at once
_MAX_PENDING = 1024  # steps; bounds the buffer if timestamps do not advance


class Step(NamedTuple):
    """The evidence from one frame, or one window of frames."""

    time: float  # seconds; it lasts until the next step's
    probabilities: NDArray[np.float64]  # (classes,)
    is_novel: bool = False  # unlike the training data


def smooth(steps: Iterable[Step]) -> Iterator[tuple[Step, int]]:
    """Each step with its label. The label after the last class stands for novel steps."""
    pending: list[Step] = []
    label = None
    for step in steps:
        pending.append(step)
        if step.time - pending[0].time >= _LAG + _BATCH or len(pending) >= _MAX_PENDING:
            due = sum(step.time - one.time >= _LAG for one in pending) or len(pending) // 2
            labels = _best_path(pending, label)[:due]
            yield from zip(pending, labels, strict=False)
            pending, label = pending[due:], labels[-1]
    if pending:
        yield from zip(pending, _best_path(pending, label), strict=True)


def _best_path(steps: list[Step], previous: int | None) -> list[int]:
    """The labels with the least negative log-likelihood and switching cost after `previous`."""
    evidence = np.array([[*(s.probabilities * (not s.is_novel)), s.is_novel] for s in steps])
    gaps = np.diff([step.time for step in steps])
    seconds = np.append(gaps, gaps[-1:] if len(gaps) else _LAG).clip(1e-3, _LAG)
    costs = -np.log(evidence + _FLOOR) * seconds[:, None]
    for row in range(len(steps) - 2, -1, -1):  # each row becomes the cost from there to the end
        costs[row] += np.minimum(costs[row + 1], costs[row + 1].min() + SWITCH_COST)
    labels = []
    for row_costs in costs:
        if previous is None or row_costs[previous] > row_costs.min() + SWITCH_COST:
            previous = int(row_costs.argmin())
        labels.append(previous)
    return labels
