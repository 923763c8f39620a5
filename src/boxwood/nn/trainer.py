"""The training loop of every network."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import nn

from boxwood.errors import OutputError, TrainingError
from boxwood.models.context import CurvePoint, DistributedContext, History, TrainContext
from boxwood.models.time_budget import Share
from boxwood.nn.checkpoint import TrainState, load_checkpoint, save_checkpoint
from boxwood.nn.distributed import all_reduce_mean, average_state, data_parallel_loss
from boxwood.nn.optimizer import build_optimizers, lr_factor
from boxwood.nn.replicas import (
    Position,
    Replica,
    ReplicaPool,
    start_pool,
)
from boxwood.runtime.devices import half_precision
from boxwood.runtime.events import Failure, progress, report_failure
from boxwood.runtime.signals import deferring_interrupt
from boxwood.runtime.text import plural
from boxwood.runtime.threads import thread_count

log = logging.getLogger(__name__)

_MAX_GRADIENT_NORM = 10.0
_CURVE_POINTS = 40
_VALIDATED_POINTS = 4, 12, 20, 28, 34  # of the curve; the end is validated too
_VALIDATION_SHARE = 0.03  # of the time, at most, before the last validation
_FIRST_VALIDATION_SECONDS = 20.0
_CHECKPOINT_SECONDS = 20.0
_FEW_STEPS = 50
_SOLO_STEPS = 48  # while child processes start, in a run by steps, which must be repeatable
_JOIN_EVERY = 6  # steps; keeps the cycles of loaders in phase: data echoing, and a GAN's turns
_RESERVE_TIMED_AT = 0.2  # of the training; an untrained network finds too little to be timed


class DataLoader(ABC):
    """An endless iterator of `(images, targets)`.

    PyTorch's generators are seeded anew for each step. So a loader that draws from them alone has
    no state, and needs only `__next__`. Child processes get a pickled copy of it.
    """

    @abstractmethod
    def __next__(self) -> tuple[Any, Any]: ...

    def set_progress(self, progress: float) -> None:  # noqa: B027 - optional
        """Called before each step, with the fraction of the training that is done."""

    def set_shard(self, shard: DistributedContext) -> None:  # noqa: B027 - optional
        """Become the loader of one of several processes."""

    def state_dict(self) -> dict[str, int]:
        """The loader's position, for a checkpoint."""
        return {}

    def load_state_dict(self, state: dict[str, int]) -> None:  # noqa: B027 - optional
        """Return to a position."""


@dataclass(frozen=True, slots=True)
class Validation:
    """How a network is scored while it trains. The weights with the highest score are kept."""

    metric: str  # its name
    score: Callable[[], float]
    reserve_seconds: Callable[[], float] = float  # of the last score and the work after it


class Trainer:
    """Trains a module that has `loss(images, targets)` and `param_groups()`."""

    def __init__(
        self,
        network: Any,
        loader: DataLoader,
        validation: Validation,
        context: TrainContext,
        run_id: str,
        *,
        cpu_bfloat16: bool = False,
        max_steps: float = math.inf,
    ) -> None:
        """Set up the optimizers, and load the checkpoint if the run resumes.

        Args:
            run_id: A digest of the data, the settings and the seed, for checkpoints.
            cpu_bfloat16: The network trains faster in mixed precision on a CPU that has it.
            max_steps: A run by the clock ends after this many, since more would add nothing.
        """
        self.network, self.loader = network, loader
        self.validation, self.context = validation, context
        self.max_steps = min(max_steps, context.max_steps)
        self.optimizers = build_optimizers(network.param_groups())
        self.device = next(network.parameters()).device
        self.amp_dtype = half_precision(self.device, on_cpu=cpu_bfloat16)
        self.scaler = torch.GradScaler(self.device.type, enabled=self.amp_dtype == torch.float16)
        self.state = state = TrainState(run_id)
        if context.resume and context.checkpoint:
            self.state = state = load_checkpoint(
                context.checkpoint, run_id, network, self.optimizers
            )
            log.info("Resuming at %.0f%%, after %d steps.", 100 * state.progress, state.step)
        self.loss = data_parallel_loss(context.distributed, network)
        self._replica = Replica(network, loader, context.batch_seed, self.device, self.amp_dtype)
        self._pool: ReplicaPool | None = None
        self._has_joined, self._first_step = False, state.step
        self._earlier_seconds, self._earlier_progress = state.seconds, state.progress
        self._started = time.monotonic()
        self._last_checkpoint = 0.0  # seconds after that
        self._validation_seconds: list[float] = []
        self._reserve_seconds: float | None = None
        self._has_warned_of_checkpoint = False

    def fit(self) -> History:
        """Train until the steps or the time run out, and leave the best weights in the network."""
        self._set_duration()
        try:
            self._pool = self._start_pool()
            if self._pool:
                self.loader.set_shard(DistributedContext(0, self._pool.size))
            if self.state.loader:
                self.loader.load_state_dict(self.state.loader)
            return self._fit()
        finally:
            self._close_pool()

    def _fit(self) -> History:
        state, cut_short, is_interrupted = self.state, None, False
        try:
            with progress("Training", 100) as reporter:
                while state.progress < 1:
                    with deferring_interrupt():  # so that no checkpoint holds half a step
                        self._step()
                        elapsed = self._advance()
                    reporter.update(min(100 * state.progress, 100), self._latest_metrics())
                    if elapsed - self._last_checkpoint > _CHECKPOINT_SECONDS:
                        self._save_checkpoint()
                        self._last_checkpoint = elapsed
            self._close_pool()
            if state.losses or not state.best:  # a run may be resumed after its last validation
                self._validate()
            self._save_checkpoint()  # calibration is still to come
            if not self.context.steps and state.step < _FEW_STEPS:
                steps = plural(state.step, "step")
                log.warning("There was time for only %s. Give more --minutes.", steps)
        except KeyboardInterrupt:
            cut_short, is_interrupted = f"Training was interrupted at {state.progress:.0%}.", True
            log.warning("%s Keeping what was learnt; a second Ctrl-C quits at once.", cut_short)
            self._save_checkpoint()
            self._validate()
        except FloatingPointError as error:
            cut_short = self._report_divergence(error)
        self.network.load_state_dict(state.best)
        self.network.eval()
        return History(tuple(state.curve), cut_short, {}, is_interrupted, self._earlier_seconds)

    def _start_pool(self) -> ReplicaPool | None:
        """Child processes, where they make the training faster."""
        context, state = self.context, self.state
        if self.device.type != "cpu" or context.distributed.size > 1 or state.progress >= 1:
            return None
        cores = min(context.threads, thread_count(None))
        steps, seconds = context.steps or self.max_steps, math.inf
        if state.duration and not context.steps:
            seconds = (1 - state.progress) * state.duration
        return start_pool(self._replica, cores, steps, seconds, state.replica_loaders)

    def _close_pool(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def _step(self) -> None:
        """One optimizer step. It counts as a step for each batch that went into it."""
        state = self.state
        try:
            losses = self._compute_gradients()
        except ChildProcessError as error:
            log.warning("A training process %s, so this one goes on alone.", error)
            self._close_pool()
            self.loader.set_shard(DistributedContext())
            losses = self._compute_gradients()
        if not math.isfinite(value := self._mean(fmean(losses))):
            raise FloatingPointError(f"The loss became {value} at step {state.step + 1}.")

        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM)
        batch_factor = math.sqrt(len(losses))  # the scaling rule of adaptive optimizers
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                factor = batch_factor * lr_factor(state.progress, group["start"])
                group["lr"] = group["peak_lr"] * factor
            self.scaler.step(optimizer)
        self.scaler.update()
        state.step += len(losses)
        state.losses.append(value)

    def _compute_gradients(self) -> list[float]:
        """Give the network the mean gradient of one batch per process, and return the losses."""
        state, batches = self.state, self._batches_in_round()
        pool = self._pool if batches > 1 else None
        if pool:
            step, steps = state.step + batches, self.context.steps
            upcoming = Position(step, step / steps if steps else state.progress)
            pool.start_round(Position(state.step, state.progress), upcoming, batches)
        self.loader.set_progress(state.progress)
        with self._replica.computing(state.step):
            loss = self._replica.total(self.loss(*next(self.loader)))
        self.network.zero_grad()
        self.scaler.scale(loss / batches).backward()
        others: list[float] = []
        if pool:
            others, state.replica_loaders = pool.finish_round()
        return [loss.item(), *others]

    def _batches_in_round(self) -> int:
        pool, step = self._pool, self.state.step
        if not pool:
            return 1
        if self.context.steps:
            return 1 if step < _SOLO_STEPS else min(pool.size, self.context.steps - step)
        self._has_joined |= pool.is_ready and (step - self._first_step) % _JOIN_EVERY == 0
        return pool.size if self._has_joined else 1

    def _set_duration(self) -> None:
        if self.context.steps or self.state.duration:  # a resumed run keeps its first budget
            return
        self.state.duration = self._mean(self.context.seconds_left())
        if self.state.duration <= 0:
            raise TrainingError("The time ran out while the images were read. Give more --minutes.")

    def _advance(self) -> float:
        """Update the progress and the curve, validate if due, and return the seconds so far."""
        state, elapsed = self.state, self._mean(time.monotonic() - self._started)
        if self.context.steps:
            state.progress = state.step / self.context.steps
        else:
            duration = state.duration or math.inf
            usable = duration - min(self._reserve(), Share.NETWORK_RESERVE * duration)
            by_clock = self._earlier_progress + elapsed / usable
            state.progress = max(by_clock, state.step / self.max_steps)

        index = int(state.progress * _CURVE_POINTS)
        if state.curve_index < index < _CURVE_POINTS:
            is_due = any(state.curve_index < point <= index for point in _VALIDATED_POINTS)
            earliest = _FIRST_VALIDATION_SECONDS + sum(self._validation_seconds) / _VALIDATION_SHARE
            state.curve_index = index
            if is_due and (self.context.steps or elapsed > earliest):
                self._validate()
            else:
                self._add_curve_point(None)
        return elapsed

    def _reserve(self) -> float:
        """The seconds to keep for the work that follows training."""
        if self._reserve_seconds is None and self.state.progress > _RESERVE_TIMED_AT:
            self.network.eval()
            self._reserve_seconds = self._mean(self.validation.reserve_seconds())
        return max([self._reserve_seconds or 0.0, *self._validation_seconds[-1:]])

    def _validate(self) -> None:
        started, state = time.monotonic(), self.state
        average_state(self.context.distributed, self.network.eval())
        weights = self.network.state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise FloatingPointError(f"The weights became NaN at step {state.step}.")
        score = self._mean(self.validation.score())
        if score >= max(self._scores(), default=-math.inf):
            state.best = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
        self._add_curve_point(score)
        self._validation_seconds.append(self._mean(time.monotonic() - started))

    def _add_curve_point(self, score: float | None) -> None:
        curve = self.state.curve
        loss = fmean(self.state.losses or [point.loss for point in curve[-1:]] or [0])
        curve.append(CurvePoint(self.state.step, round(loss, 4), score))
        self.state.losses.clear()

    def _scores(self) -> list[float]:
        return [point.score for point in self.state.curve if point.score is not None]

    def _latest_metrics(self) -> dict[str, float]:
        state = self.state
        metrics = {"loss": state.losses[-1] if state.losses else state.curve[-1].loss}
        if scores := self._scores():
            metrics[self.validation.metric] = scores[-1]
        return metrics

    def _save_checkpoint(self) -> None:
        """Training needs no checkpoint, so it goes on if this fails."""
        if not self.context.checkpoint or self.context.distributed.rank:
            return
        self.state.seconds = self._earlier_seconds + time.monotonic() - self._started
        self.state.loader = self.loader.state_dict()
        try:
            save_checkpoint(self.context.checkpoint, self.state, self.network, self.optimizers)
        except OutputError as error:
            if not self._has_warned_of_checkpoint:
                log.warning(
                    "Training goes on without this checkpoint; free some space for the model. %s",
                    error,
                )
            self._has_warned_of_checkpoint = True

    def _report_divergence(self, error: FloatingPointError) -> str:
        lower_lr = self.network.param_groups()[0].peak_lr / 4
        message = f"{error} Lower the learning rate with --set rate={lower_lr:g}."
        if self.context.checkpoint:  # resuming from it would only fail again
            self.context.checkpoint.unlink(missing_ok=True)
        if not self.state.best:
            raise TrainingError(message) from None
        kept = TrainingError(f"{message} The best weights so far are kept.")
        report_failure(Failure("training", kept))
        return message

    def _mean(self, value: float) -> float:
        return all_reduce_mean(self.context.distributed, value)
