"""The state machine of the studio's training loop. It has no threads, and reads no files."""

import math
from enum import Enum, auto
from typing import NamedTuple, Self

from msgspec import Struct, field
from msgspec.structs import replace

from boxwood.data.dataset import TaskName
from boxwood.errors import BoxwoodError, DataError, UsageError
from boxwood.labelling.held_out import HeldOutSplit
from boxwood.labelling.rounds import FinalModel, LoopSettings, Round

_FEW_IMAGES = 20  # below this, too few labels for a first model is no failure


class Phase(Enum):
    """What the loop is doing or, from `FAILED` on, why it has nothing to do."""

    TRAINING_FINAL = auto()
    TRAINING_ROUND = auto()
    PROPOSING = auto()
    RESCORING = auto()
    FAILED = auto()
    PAUSED = auto()
    NO_IMAGES_LEFT = auto()
    AWAITING_NEXT_ROUND = auto()
    AWAITING_FIRST_ROUND = auto()


class ProjectFacts(NamedTuple):
    """What the phase depends on in the project."""

    labelled: int  # images
    untouched: int
    class_ids: frozenset[int]
    is_model_usable: bool  # the last round's


class History(Struct, frozen=True):
    """The part of the state that the project's file keeps."""

    task: TaskName
    rounds: tuple[Round, ...] = ()
    split: HeldOutSplit = field(default=HeldOutSplit(), name="sides")
    tried_at: int = 0  # the number of labelled images when a round last succeeded or failed
    error: str | None = None  # of that round, or of later work
    final: FinalModel | None = None

    @property
    def last(self) -> Round | None:
        return self.rounds[-1] if self.rounds else None


class LoopState(Struct, frozen=True):
    """The loop's state. Each transition returns the next state."""

    settings: LoopSettings
    history: History
    is_paused: bool
    is_round_requested: bool = False
    final_minutes: float | None = None  # of a final training that is requested or running
    tried_classes: frozenset[int] | None = None  # the class ids when a round last ended
    is_closed: bool = False

    def phase(
        self, facts: ProjectFacts, *, can_propose: bool = False, can_rescore: bool = False
    ) -> Phase:
        """The first phase whose condition holds, so their order here is their priority."""
        conditions = {
            Phase.TRAINING_FINAL: self.final_minutes is not None,
            Phase.TRAINING_ROUND: self.is_round_requested or self._is_round_due(facts),
            Phase.PROPOSING: can_propose,
            Phase.RESCORING: can_rescore,
            Phase.FAILED: bool(self.history.error),
            Phase.PAUSED: self.is_paused,
            Phase.NO_IMAGES_LEFT: not facts.untouched,
            Phase.AWAITING_NEXT_ROUND: bool(self.history.rounds),
            Phase.AWAITING_FIRST_ROUND: True,
        }
        return next(phase for phase, holds in conditions.items() if holds)

    def allows(self, phase: Phase) -> bool:
        """Whether a job of this phase may start or continue."""
        if self.is_closed:
            return False
        if self.final_minutes is not None:
            return phase is Phase.TRAINING_FINAL
        if phase is Phase.TRAINING_ROUND:
            return self.is_round_requested or not self.is_paused
        return phase is not Phase.TRAINING_FINAL

    @property
    def next_round_at(self) -> int:
        """The number of labelled images at which a round starts by itself."""
        history = self.history
        if not history.tried_at:
            return self.settings.first_round
        # After a failure a few more images may be all that was missing.
        growth = self.settings.growth ** (1 if history.rounds and not history.error else 0.5)
        return max(math.ceil(history.tried_at * growth), history.tried_at + 2)

    def _is_round_due(self, facts: ProjectFacts) -> bool:
        if self.is_paused or not facts.untouched:
            return False
        has_lost_model = bool(self.history.rounds) and not facts.is_model_usable
        if has_lost_model and facts.class_ids != self.tried_classes:
            return True
        return facts.labelled >= self.next_round_at

    # Transitions that the user causes

    def request_round(self) -> Self:
        return replace(self, is_round_requested=True, is_paused=not self.settings.automatic)

    def request_final(self, minutes: float) -> Self:
        if self.final_minutes is not None:
            raise UsageError("The final model is being trained. Wait for it, or cancel it.")
        return replace(self, final_minutes=minutes)

    def cancel(self) -> Self:
        return replace(self, is_paused=True, is_round_requested=False, final_minutes=None)

    def change_task(self, task: TaskName) -> Self:
        return replace(self, history=History(task))

    def close(self) -> Self:
        return replace(self, is_closed=True)

    # Transitions at the end of a job. `facts` are those from its start.

    def finish_round(self, facts: ProjectFacts, done: Round, split: HeldOutSplit) -> Self:
        rounds = (*self.history.rounds, done)
        return self._end_round(facts)._record(rounds=rounds, split=split, error=None)

    def fail_round(self, facts: ProjectFacts, error: BoxwoodError) -> Self:
        is_early = not self.history.rounds and facts.labelled < _FEW_IMAGES
        if is_early and isinstance(error, DataError) and not self.is_round_requested:
            return self._end_round(facts)
        return self._end_round(facts).fail(error)

    def finish_final(self, final: FinalModel, split: HeldOutSplit) -> Self:
        return replace(self, final_minutes=None)._record(final=final, split=split, error=None)

    def fail_final(self, error: BoxwoodError) -> Self:
        return replace(self, final_minutes=None).fail(error)

    def finish_rescore(self, scored: Round) -> Self:
        rounds = (scored if one.number == scored.number else one for one in self.history.rounds)
        return self._record(rounds=tuple(rounds))

    def fail(self, error: Exception) -> Self:
        return self._record(error=str(error))

    def _end_round(self, facts: ProjectFacts) -> Self:
        ended = replace(self, is_round_requested=False, tried_classes=facts.class_ids)
        return ended._record(tried_at=facts.labelled)

    def _record(self, **changes: object) -> Self:
        return replace(self, history=replace(self.history, **changes))
