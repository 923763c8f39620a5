"""The state machine of the studio's training loop. It has no threads, and reads no files."""

import math
from enum import Enum, auto
from typing import NamedTuple, Self

from msgspec import Struct, field
from msgspec.structs import replace

from boxwood.data.dataset import TaskName
from boxwood.data.project.records import LabelsVersion
from boxwood.errors import BoxwoodError, DataError, UsageError
from boxwood.labelling.held_out import HeldOutSplit
from boxwood.labelling.rounds import FinalModel, LoopSettings, Round

_FEW_IMAGES = 20  # below this, too few labels for a first model is no failure
_BOXES_PER_IMAGE = 6  # images with more than this bring the first round forward


class Phase(Enum):
    """What the loop is doing or, from `FAILED` on, why it has nothing to do."""

    TRAINING_FINAL = auto()
    TRAINING_ROUND = auto()
    PROPOSING = auto()  # also goes on beside any other job, in its own process
    RESCORING = auto()
    FAILED = auto()
    PAUSED = auto()
    UP_TO_DATE = auto()  # a model has learnt from the labels as they are now
    NO_ROUND_AHEAD = auto()  # too few images are left for one to start by itself
    AWAITING_NEXT_ROUND = auto()
    AWAITING_FIRST_ROUND = auto()

    @property
    def is_training(self) -> bool:
        return self in (Phase.TRAINING_FINAL, Phase.TRAINING_ROUND)


class ProjectFacts(NamedTuple):
    """What the phase depends on in the project."""

    labelled: int  # images
    unchecked: int  # of those, finished before a class was added
    unfinished: int
    proposable: int  # untouched or unchecked
    class_ids: frozenset[int]
    is_model_usable: bool  # the last round's
    labels_version: LabelsVersion
    boxes: int = 0  # on the labelled images; counted only until a round has been tried

    @property
    def checked(self) -> int:
        """The images that are finished for every class."""
        return self.labelled - self.unchecked


class History(Struct, frozen=True):
    """The part of the state that the project's file keeps, and so outlasts a restart."""

    task: TaskName
    rounds: tuple[Round, ...] = ()
    split: HeldOutSplit = field(default=HeldOutSplit(), name="sides")
    tried_at: int = 0  # the number of labelled images when a round last succeeded or failed
    checked_at: int = 0  # those of them that were finished for every class
    tried_classes: frozenset[int] = frozenset()  # the class ids then
    error: str | None = None  # of that round, or of later work
    final: FinalModel | None = None
    is_cancelled: bool = False  # no round starts until one is requested
    is_round_requested: bool = False
    final_minutes: float | None = None  # of a final training that is requested or running
    fresh_starts: int = 0  # of the project, when this history began

    @property
    def last(self) -> Round | None:
        return self.rounds[-1] if self.rounds else None

    @property
    def curve(self) -> list[Round]:
        """The rounds that were scored on the same images and labels as the last."""
        return [one for one in self.rounds if one.is_comparable(self.rounds[-1])]


class LoopState(Struct, frozen=True):
    """The loop's state. Each transition returns the next state."""

    settings: LoopSettings
    history: History
    rescored: frozenset[int] = frozenset()  # rounds that were tried since the last one
    is_closed: bool = False

    def phase(self, facts: ProjectFacts, *, can_propose: bool = False) -> Phase:
        """The first phase whose condition holds, so their order here is their priority."""
        history = self.history
        learnt = [model.labels_version for model in (history.last, history.final) if model]
        conditions = {
            Phase.TRAINING_FINAL: history.final_minutes is not None,
            Phase.TRAINING_ROUND: history.is_round_requested or self.images_until_round(facts) == 0,
            Phase.PROPOSING: can_propose,
            Phase.RESCORING: bool(self.to_rescore),
            Phase.FAILED: bool(history.error),
            Phase.PAUSED: self.is_paused,
            Phase.UP_TO_DATE: facts.labels_version in learnt and not facts.unchecked,
            Phase.NO_ROUND_AHEAD: self.images_until_round(facts) is None,
            Phase.AWAITING_NEXT_ROUND: bool(history.rounds),
            Phase.AWAITING_FIRST_ROUND: True,
        }
        return next(phase for phase, holds in conditions.items() if holds)

    def allows(self, phase: Phase) -> bool:
        """Whether a job of this phase may start or continue in the training process."""
        if self.is_closed:
            return False
        if self.history.final_minutes is not None:
            return phase is Phase.TRAINING_FINAL
        if phase is Phase.TRAINING_ROUND:
            return self.history.is_round_requested or not self.is_paused
        return phase is Phase.RESCORING

    @property
    def is_paused(self) -> bool:
        return self.history.is_cancelled or not self.settings.automatic

    @property
    def to_rescore(self) -> list[Round]:
        """The earlier rounds that are missing from the curve, and may yet join it."""
        done = self.rescored | {one.number for one in self.history.curve}
        return [one for one in self.history.rounds if one.number not in done]

    def images_until_round(self, facts: ProjectFacts) -> int | None:
        """How many more images must be finished for a round to start; None if none will."""
        history = self.history
        if self.is_paused or not facts.proposable:
            return None
        has_lost_model = bool(history.rounds) and not facts.is_model_usable
        if has_lost_model and (not history.error or facts.class_ids != history.tried_classes):
            return 0
        # A round must leave an image to propose on.
        counts = []
        more = self._grown(history.tried_at) - facts.labelled
        if not history.tried_at and facts.boxes >= _BOXES_PER_IMAGE * self.settings.first_round:
            more = min(more, 2 - facts.labelled)  # one to train on, and one to hold out
        if more < facts.unfinished + bool(facts.unchecked):
            counts.append(more)
        if facts.unchecked:  # a class that was added later has a first round, and grows, by itself
            checked_at = history.checked_at if facts.class_ids <= history.tried_classes else 0
            more = self._grown(checked_at) - facts.checked
            if more < facts.unfinished + facts.unchecked:
                counts.append(more)
        return max(min(counts), 0) if counts else None

    def _grown(self, images: int) -> int:
        """The number of images at which a round follows one that had these."""
        if not images:
            return self.settings.first_round
        # After a failure a few more images may be all that was missing.
        is_healthy = self.history.rounds and not self.history.error
        growth = self.settings.growth ** (1 if is_healthy else 0.5)
        return max(math.ceil(images * growth), images + 2)

    # Transitions that the user causes. Each is newer than any failure, which it clears.

    def request_round(self) -> Self:
        return self._record(is_round_requested=True, is_cancelled=False, error=None)

    def request_final(self, minutes: float) -> Self:
        if self.history.final_minutes is not None:
            raise UsageError("The final model is being trained. Wait for it, or cancel it.")
        return self._record(final_minutes=minutes, error=None)

    def cancel(self) -> Self:
        return self._record(
            is_cancelled=True, is_round_requested=False, final_minutes=None, error=None
        )

    def change_task(self, task: TaskName, fresh_starts: int = 0) -> Self:
        return replace(self, history=History(task, fresh_starts=fresh_starts))

    def close(self) -> Self:
        return replace(self, is_closed=True)

    # Transitions at the end of a job. `facts` are those from its start.

    def finish_round(self, facts: ProjectFacts, done: Round, split: HeldOutSplit) -> Self:
        # It reads the labels only once its process is free, and more may be finished by then.
        read = facts._replace(labelled=max(facts.labelled, done.images))
        ended = replace(self._end_round(read), rescored=frozenset())
        return ended._record(rounds=(*self.history.rounds, done), split=split, error=None)

    def fail_round(self, facts: ProjectFacts, error: BoxwoodError) -> Self:
        is_early = not self.history.rounds and facts.labelled < _FEW_IMAGES
        if is_early and isinstance(error, DataError) and not self.history.is_round_requested:
            return self._end_round(facts)._record(error=None)
        return self._end_round(facts).fail(error)

    def finish_final(self, final: FinalModel, split: HeldOutSplit) -> Self:
        return self._record(final_minutes=None, final=final, split=split, error=None)

    def fail_final(self, error: BoxwoodError) -> Self:
        return self._record(final_minutes=None).fail(error)

    def finish_rescore(self, scored: Round) -> Self:
        rounds = (scored if one.number == scored.number else one for one in self.history.rounds)
        return replace(self, rescored=self.rescored | {scored.number})._record(rounds=tuple(rounds))

    def fail(self, error: Exception) -> Self:
        return self._record(error=str(error))

    def _end_round(self, facts: ProjectFacts) -> Self:
        return self._record(
            is_round_requested=False,
            tried_at=facts.labelled,
            checked_at=facts.checked,
            tried_classes=facts.class_ids,
        )

    def _record(self, **changes: object) -> Self:
        return replace(self, history=replace(self.history, **changes))
