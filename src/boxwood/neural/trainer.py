"""The one training loop. It knows a loss and a score, and nothing of what they measure."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor, nn

from boxwood.errors import TrainingError
from boxwood.machine.devices import half_precision
from boxwood.machine.progress import gauge
from boxwood.model.family import History, Job, Point
from boxwood.neural.checkpoint import State, restore, store
from boxwood.neural.crew import agreed, average_gradients, average_weights
from boxwood.neural.optimiser import Group, Optimiser

log = logging.getLogger(__name__)

_WARM_UP = 0.04  # of the training
_LAST_RATE = 0.02  # of the highest
_LONGEST_GRADIENT = 10.0
_POINTS = 40  # of the curve
_SCORED_POINTS = 4, 12, 20, 28, 34  # and the end
_SCORING = 0.03  # of the time, at most, before the last score
_FIRST_SCORE, _STORE_EVERY = 20.0, 20.0  # seconds
_FEW_STEPS = 50


@dataclass(frozen=True, slots=True)
class Course:
    """What there is to learn."""

    model: nn.Module
    groups: list[Group]
    loss: Callable[[float], Tensor]  # of the next batch, given the share of training that is done
    score: Callable[[], float]  # on validation pictures; higher is better
    score_name: str
    identity: str  # a checkpoint serves only the course with the same


def rate_at(done: float, start: float = 0.0) -> float:
    """The share of the highest learning rate: a linear warm-up under half a cosine wave."""
    warmth = min(max(done - start, 0) / _WARM_UP + 0.05, 1)
    return warmth * (_LAST_RATE + (1 - _LAST_RATE) * (1 + math.cos(math.pi * done)) / 2)


def fit(course: Course, job: Job) -> History:
    """Train until the job's steps or time run out, and leave the best weights in the model."""
    run, cut_short, is_interrupted = _Run(course, job), None, False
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
        if job.checkpoint:  # going on from it would only fail again
            job.checkpoint.unlink(missing_ok=True)
        if not run.state.best:
            raise TrainingError(cut_short) from None
        log.error("%s The best weights so far are kept.", cut_short)
    course.model.load_state_dict(run.state.best)
    course.model.eval()
    return History(tuple(run.state.curve), cut_short, {}, is_interrupted, run.earlier_seconds)


class _Run:
    def __init__(self, course: Course, job: Job) -> None:
        self.course, self.job = course, job
        self.optimiser = Optimiser(course.groups)
        self.device = next(course.model.parameters()).device
        self.half = half_precision(self.device)
        self.scaler = torch.GradScaler(self.device.type, enabled=self.half == torch.float16)
        self.state = State(course.identity)
        if job.resume and job.checkpoint:
            self.state = restore(job.checkpoint, course.identity, course.model, self.optimiser)
            log.info("Resuming at %.0f%%, after %d steps.", 100 * self.state.done, self.state.step)
        average_weights(job.crew, course.model)
        self.earlier_seconds, self.started = self.state.seconds, time.monotonic()
        self.losses: list[float] = []
        self.scoring = self.last_scoring = 0.0  # seconds

    def clock(self) -> float:
        return agreed(self.job.crew, time.monotonic())

    def to_the_end(self) -> None:
        state, job = self.state, self.job
        started = stored = self.clock()
        if not (job.steps or state.span):  # it is kept on resuming
            state.span = agreed(job.crew, job.deadline.left)
        done_before, span = state.done, state.span or math.inf
        if span <= 0:
            raise TrainingError(
                "The time ran out while the pictures were read. Give more --minutes."
            )
        with gauge("Training", 100) as show:
            while state.done < 1:
                self.step()
                now = self.clock()
                if job.steps:
                    state.done = state.step / job.steps
                else:
                    state.done = done_before + (now - started) / max(span - self.last_scoring, 1e-3)
                if state.done < 1 and (point := int(state.done * _POINTS)) > state.point:
                    is_due = any(state.point < scored <= point for scored in _SCORED_POINTS)
                    state.point = point
                    can_afford = now - started > _FIRST_SCORE + self.scoring / _SCORING
                    if is_due and (job.steps or can_afford):
                        self.validate()
                    else:
                        self.mark(None)
                    show(100 * state.done, self.summary())
                if now - stored > _STORE_EVERY:
                    self.store()
                    stored = now
        self.validate()
        self.store()  # calibration is still to come
        if not job.steps and state.step < _FEW_STEPS:
            log.warning("There was time for only %d steps. Give more --minutes.", state.step)

    def step(self) -> None:
        done, model = self.state.done, self.course.model
        for group in self.optimiser.param_groups:
            group["lr"] = group["rate"] * rate_at(done, group["start"])
        if not model.training:
            model.train()
        with torch.autocast(self.device.type, self.half, enabled=self.half is not None):
            loss = self.course.loss(done)
        if not math.isfinite(value := agreed(self.job.crew, loss.item())):
            raise FloatingPointError(f"The loss became {value} at step {self.state.step + 1}.")
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        average_gradients(self.job.crew, model)
        self.scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(model.parameters(), _LONGEST_GRADIENT, foreach=True)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.state.step += 1
        self.losses.append(value)

    def validate(self) -> None:
        started, state, model = self.clock(), self.state, self.course.model.eval()
        average_weights(self.job.crew, model)
        weights = model.state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise FloatingPointError(f"The weights became NaN at step {state.step}.")
        score = agreed(self.job.crew, self.course.score())
        if score >= max((p.score for p in state.curve if p.score is not None), default=-math.inf):
            state.best = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
        self.mark(score)
        self.last_scoring = self.clock() - started
        self.scoring += self.last_scoring

    def mark(self, score: float | None) -> None:
        curve = self.state.curve
        loss = fmean(self.losses or [point.loss for point in curve[-1:]] or [0])
        curve.append(Point(self.state.step, round(loss, 4), score))
        self.losses.clear()

    def summary(self) -> str:
        scores = [point.score for point in self.state.curve if point.score is not None]
        latest = f", {self.course.score_name} {scores[-1]:.3f}" if scores else ""
        return f"Training: loss {self.state.curve[-1].loss:.3f}{latest}"

    def store(self) -> None:
        if self.job.checkpoint and self.job.crew.rank == 0:
            self.state.seconds = self.earlier_seconds + time.monotonic() - self.started
            store(self.job.checkpoint, self.state, self.course.model, self.optimiser)
