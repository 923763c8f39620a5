"""The one training loop. It knows a loss and a score, and nothing of what they measure."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean
from types import FrameType
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from boxwood.errors import OutputError, TrainingError
from boxwood.models.context import CurvePoint, History, TrainContext
from boxwood.nn.checkpoint import State, restore, store
from boxwood.nn.distributed import all_reduce_mean, average_gradients, average_weights
from boxwood.nn.optimiser import Group, Optimiser
from boxwood.runtime.devices import half_precision, seeded
from boxwood.runtime.events import Failure, progress, report_failure

log = logging.getLogger(__name__)

_WARM_UP = 0.04  # of the training
_LAST_RATE = 0.02  # of the highest
_LONGEST_GRADIENT = 10.0
_POINTS = 40  # of the curve
_SCORED_POINTS = 4, 12, 20, 28, 34  # and the end
_SCORING = 0.03  # of the time, at most, before the last score
_FIRST_SCORE, _STORE_EVERY = 20.0, 20.0  # seconds
_FEW_STEPS = 50
_TIMED_AT = 0.2  # of the training: when the work that follows it is timed
_LEAST_TRAINING = 0.5  # of the time, however long that work takes
_STOP_SIGNALS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Loader(Protocol):
    """A data loader whose position is kept in checkpoints."""

    def position(self) -> dict[str, int]: ...

    def seek(self, position: dict[str, int]) -> None: ...


@dataclass(frozen=True, slots=True)
class Course:
    """What there is to learn.

    PyTorch's generators are seeded anew for each step. A resumed run equals an unbroken one as long
    as `loss` depends only on them, on the model and on the position of `loader`.
    """

    model: nn.Module
    groups: list[Group]
    loss: Callable[[float], Tensor]  # of the next batch, given the share of training that is done
    score: Callable[[], float]  # on validation images; higher is better
    score_name: str
    identity: str  # a checkpoint serves only the course with the same
    loader: Loader | None = None
    closing_seconds: Callable[[], float] | None = None  # of the last score and the work after it


def rate_at(done: float, start: float = 0.0) -> float:
    """The share of the highest learning rate: a linear warm-up under half a cosine wave."""
    warmth = min(max(done - start, 0) / _WARM_UP + 0.05, 1)
    return warmth * (_LAST_RATE + (1 - _LAST_RATE) * (1 + math.cos(math.pi * done)) / 2)


def fit(course: Course, context: TrainContext) -> History:
    """Train until the job's steps or time run out, and leave the best weights in the model."""
    run, cut_short, is_interrupted = _Run(course, context), None, False
    try:
        run.to_the_end()
    except KeyboardInterrupt:
        cut_short, is_interrupted = f"Training was interrupted at {run.state.done:.0%}.", True
        log.warning("%s Keeping what was learnt; a second Ctrl-C quits at once.", cut_short)
        run.store()
        run.validate()
    except FloatingPointError as error:
        cut_short = (
            f"{error} Lower the learning rate with --set rate={course.groups[0].rate / 4:g}."
        )
        if context.checkpoint:  # going on from it would only fail again
            context.checkpoint.unlink(missing_ok=True)
        if not run.state.best:
            raise TrainingError(cut_short) from None
        report_failure(
            Failure("training", TrainingError(f"{cut_short} The best weights so far are kept."))
        )
    course.model.load_state_dict(run.state.best)
    course.model.eval()
    return History(tuple(run.state.curve), cut_short, {}, is_interrupted, run.earlier_seconds)


@contextmanager
def _stop_signals_deferred() -> Iterator[None]:
    """Handle Ctrl-C after the block, so that no checkpoint holds half a step.

    A second signal is handled at once.
    """
    is_main = threading.current_thread() is threading.main_thread()
    installed = {number: signal.getsignal(number) for number in _STOP_SIGNALS if is_main}
    handlers = {int(number): one for number, one in installed.items() if callable(one)}
    received: list[int] = []

    def defer(number: int, frame: FrameType | None) -> None:
        if received:
            handlers[number](number, frame)
        received.append(number)

    try:
        for number in handlers:
            signal.signal(number, defer)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received:
        handlers[received[0]](received[0], None)


class _Run:
    def __init__(self, course: Course, context: TrainContext) -> None:
        self.course, self.context = course, context
        self.optimiser = Optimiser(course.groups)
        self.device = next(course.model.parameters()).device
        self.half = half_precision(self.device)
        self.scaler = torch.GradScaler(self.device.type, enabled=self.half == torch.float16)
        self.state = State(course.identity)
        if context.resume and context.checkpoint:
            self.state = restore(context.checkpoint, course.identity, course.model, self.optimiser)
            log.info("Resuming at %.0f%%, after %d steps.", 100 * self.state.done, self.state.step)
            if course.loader:
                course.loader.seek(self.state.loader)
        average_weights(context.distributed, course.model)
        self.earlier_seconds, self.started = self.state.seconds, time.monotonic()
        self.has_warned_of_checkpoint = False
        self.scoring = self.last_scoring = 0.0  # seconds
        self.closing: float | None = None  # seconds

    def clock(self) -> float:
        return all_reduce_mean(self.context.distributed, time.monotonic())

    def to_the_end(self) -> None:
        state, context = self.state, self.context
        started = stored = self.clock()
        if not (context.steps or state.span):  # it is kept on resuming
            state.span = all_reduce_mean(context.distributed, context.deadline.left)
        done_before, span = state.done, state.span or math.inf
        if span <= 0:
            raise TrainingError("The time ran out while the images were read. Give more --minutes.")
        with progress("Training", 100) as reporter:
            while state.done < 1:
                with _stop_signals_deferred():
                    self.step()
                    now = self.clock()
                    if context.steps:
                        state.done = state.step / context.steps
                    else:
                        usable = max(span - self.time_to_save(), _LEAST_TRAINING * span)
                        state.done = done_before + (now - started) / usable
                    if state.done < 1 and int(state.done * _POINTS) > state.point:
                        self.extend_curve(now - started)
                reporter.update(min(100 * state.done, 100), self.metrics())
                if now - stored > _STORE_EVERY:
                    self.store()
                    stored = now
        if state.losses or not state.best:  # a run may be resumed after its last score
            self.validate()
        self.store()  # calibration is still to come
        if not context.steps and state.step < _FEW_STEPS:
            log.warning("There was time for only %d steps. Give more --minutes.", state.step)

    def time_to_save(self) -> float:
        """Seconds. An untrained network finds nothing, so it is too quick to be timed."""
        estimate = self.course.closing_seconds
        if estimate and self.closing is None and self.state.done > _TIMED_AT:
            self.course.model.eval()
            self.closing = all_reduce_mean(self.context.distributed, estimate())
        return max(self.closing or 0.0, self.last_scoring)

    def extend_curve(self, elapsed: float) -> None:
        """Add a point, with a validation score if one is due and there is time for it."""
        state, point = self.state, int(self.state.done * _POINTS)
        is_due = any(state.point < scored <= point for scored in _SCORED_POINTS)
        state.point = point
        if is_due and (self.context.steps or elapsed > _FIRST_SCORE + self.scoring / _SCORING):
            self.validate()
        else:
            self.mark(None)

    def step(self) -> None:
        done, model = self.state.done, self.course.model
        for group in self.optimiser.param_groups:
            group["lr"] = group["rate"] * rate_at(done, group["start"])
        if not model.training:
            model.train()
        seed = np.random.SeedSequence([*self.context.batch_seed, self.state.step]).generate_state(1)
        with (
            seeded(int(seed[0]), self.device),
            torch.autocast(self.device.type, self.half, enabled=self.half is not None),
        ):
            loss = self.course.loss(done)
        if not math.isfinite(value := all_reduce_mean(self.context.distributed, loss.item())):
            raise FloatingPointError(f"The loss became {value} at step {self.state.step + 1}.")
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        average_gradients(self.context.distributed, model)
        self.scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(model.parameters(), _LONGEST_GRADIENT)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.state.step += 1
        self.state.losses.append(value)

    def validate(self) -> None:
        started, state, model = self.clock(), self.state, self.course.model.eval()
        average_weights(self.context.distributed, model)
        weights = model.state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise FloatingPointError(f"The weights became NaN at step {state.step}.")
        score = all_reduce_mean(self.context.distributed, self.course.score())
        if score >= max((p.score for p in state.curve if p.score is not None), default=-math.inf):
            state.best = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
        self.mark(score)
        self.last_scoring = self.clock() - started
        self.scoring += self.last_scoring

    def mark(self, score: float | None) -> None:
        curve = self.state.curve
        loss = fmean(self.state.losses or [point.loss for point in curve[-1:]] or [0])
        curve.append(CurvePoint(self.state.step, round(loss, 4), score))
        self.state.losses.clear()

    def metrics(self) -> dict[str, float]:
        """The latest loss and validation score, for progress events."""
        state = self.state
        metrics = {"loss": state.losses[-1] if state.losses else state.curve[-1].loss}
        if scores := [point.score for point in state.curve if point.score is not None]:
            metrics[self.course.score_name] = scores[-1]
        return metrics

    def store(self) -> None:
        """Write a checkpoint. Training needs none, so it goes on if that fails."""
        if not self.context.checkpoint or self.context.distributed.rank:
            return
        self.state.seconds = self.earlier_seconds + time.monotonic() - self.started
        if self.course.loader:
            self.state.loader = self.course.loader.position()
        try:
            store(self.context.checkpoint, self.state, self.course.model, self.optimiser)
        except OutputError as error:
            if not self.has_warned_of_checkpoint:
                log.warning(
                    "Training goes on without this checkpoint; free some space for the model. %s",
                    error,
                )
            self.has_warned_of_checkpoint = True
