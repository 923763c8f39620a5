"""A threshold that the user chooses, and that a model of any task keeps in its card."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from boxwood.data.dataset import TaskName
from boxwood.errors import UsageError
from boxwood.models.card import ModelCard
from boxwood.runtime.text import abbreviate

THRESHOLD = "threshold"  # its name among the settings of `load` and `train`
BY_CLASS = "detect", "multi-label"  # the tasks that have a threshold for each class

# One score; or for those tasks, scores by class, as a mapping or as "car=0.4,person=0.6".
Threshold = float | str | Mapping[str, float]

_STALE_SCORES = "These scores are at the threshold that training chose. `boxwood eval` uses yours."


def parse_threshold(threshold: Any, task: TaskName, classes: Sequence[str]) -> dict[str, float]:
    """The score for each of the classes that `threshold` applies to."""
    if isinstance(threshold, str) and "=" in threshold:
        pairs = (pair.rpartition("=") for pair in threshold.split(",") if pair.strip())
        threshold = {name.strip(): score for name, _, score in pairs}
    if not isinstance(threshold, Mapping):
        return dict.fromkeys(classes, _parse_score(threshold))
    if task not in BY_CLASS:
        raise UsageError(
            "Only a detector or a multi-label classifier has a threshold for each class. "
            "Give one number."
        )
    for name in threshold:
        if name not in classes:
            raise UsageError(f"threshold: {name!r} is no class. Choose from {abbreviate(classes)}.")
    return {name: _parse_score(score) for name, score in threshold.items()}


def card_with_threshold(card: ModelCard, threshold: Any) -> ModelCard:
    """A copy of the card that holds this `Threshold`."""
    scores = parse_threshold(threshold, card.task, card.classes)
    if card.task in ("classify", "actions"):
        return replace(card, min_probability=scores[card.classes[0]])
    calibrations = tuple(
        replace(fit, threshold=scores.get(name, fit.threshold))
        for name, fit in zip(card.classes, card.calibrations, strict=True)
    )
    return replace(card, calibrations=calibrations).with_note(_STALE_SCORES)


def _parse_score(given: Any) -> float:
    message = f"threshold must be a score from 0 to 1, such as 0.6; got {given}."
    try:
        score = float(given)
    except (TypeError, ValueError):
        raise UsageError(message) from None
    if not 0 <= score <= 1:
        raise UsageError(message)
    return score
