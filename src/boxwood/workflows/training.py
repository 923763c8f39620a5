"""From a data set to a calibrated model."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from boxwood.catalog import Method, method_named
from boxwood.container import CHECKPOINT
from boxwood.data.dataset import Dataset
from boxwood.errors import NothingLearntError, TrainingError, UsageError
from boxwood.machine.extras import is_installed, need
from boxwood.machine.threads import thread_count
from boxwood.model.classifier import Classifier
from boxwood.model.detector import Detector
from boxwood.model.family import Deadline, Hardware, Job
from boxwood.settings import changed
from boxwood.storage import check_outputs
from boxwood.workflows.cluster import connected
from boxwood.workflows.dividing import Split, as_dataset, divide, need_task
from boxwood.workflows.training_classifiers import train_classifier
from boxwood.workflows.training_detectors import train_detector

log = logging.getLogger(__name__)

_MINUTES = 5.0  # for a network
_LEAST_AP50 = 0.01
_DEFAULTS = {"detect": ("boxes", "anchor-free", "acf"), "classify": ("class folders", "cnn", "bow")}


def train(
    data: Dataset | str | os.PathLike[str],
    method: str = "auto",
    *,
    split: Split | None = None,
    val: Split | Dataset | None = None,
    negatives: str | os.PathLike[str] | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    force: bool = False,
    seed: int = 0,
    threads: int | None = None,
    device: str | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    **settings: object,
) -> Detector | Classifier:
    """Train a detector on boxes, or a classifier on a folder a class.

    Args:
        data: A data set, or a path that `read_dataset` opens.
        method: A name from `boxwood methods`, or "auto".
        split: The pictures to learn from, as a split's name or a text file that lists them.
            By default `train`, or else all that are in neither `val` nor `test`.
        val: The pictures that set thresholds and give the model's own scores. By default the
            split `val`, or else a share of `split` that is held out.
        negatives: A folder of further pictures that hold none of the objects.
        minutes: The most time to take, by the clock; for a network, 5 by default.
            A run that the clock ends is not repeatable.
        steps: Train a network for this many steps, in place of `minutes`.
        checkpoint: A file in which a network's training keeps its state. It stays afterwards.
        resume: Go on from `checkpoint`. The other arguments must be as they were.
        force: Replace the file `checkpoint` even if it is not a checkpoint.
        threads: Cores to use; all of them if not given.
        device: Where a network runs, such as "cpu" or "cuda:1". By default a GPU if there is one.
        cluster: A Ray cluster on which to train a network: "HOST:PORT", "auto" or "local".
        workers: How many share each batch there, with `threads` cores each; one a node by default.
        settings: Changes to the method's settings.

    Raises:
        NothingLearntError: If the model scores no better than chance. Its `model` is that model.
    """
    data = as_dataset(data)
    chosen, chosen_settings = choose_method(method, settings, data)
    training = Training(chosen, chosen_settings, data, split, val, negatives)
    budget = Budget(seed, minutes, steps, threads, device, cluster, workers)
    state = Path(checkpoint) if checkpoint and chosen.is_network else None
    check_outputs([(state, CHECKPOINT)], data.files, force=force)
    return training.run(budget, state, resume)


def choose_method(name: str, changes: Mapping[str, object], data: Dataset) -> tuple[Method, object]:
    """A method that suits the data, and its settings with `changes`."""
    if name == "auto":
        labels, network, other = _DEFAULTS[data.task]
        name, why = (network, "") if is_installed("neural") else (other, " without [neural]")
        log.info("Method: %s, the default for %s%s.", name, labels, why)
    method = method_named(name)
    need_task(data, method.task)
    need(method.extra, f"The method {method.name}")
    return method, changed(method.defaults, changes)


def check_learnt(model: Detector | Classifier, data: Dataset) -> None:
    """Refuse a model that scores no better than chance, unless it is known to be unfinished."""
    scores = model.card.validation
    if "cut_short" in model.card.training:
        return
    if isinstance(model, Detector):
        is_useless, figure = scores["ap50"] < _LEAST_AP50, f"AP50 is {scores['ap50']:.3f}"
    else:
        accuracy = scores["balanced_accuracy"]
        is_useless, figure = accuracy <= 1 / len(model.classes), f"accuracy is {accuracy:.3f}"
    if is_useless:
        raise NothingLearntError(
            f"{data.root}: the {model.method} model learnt nothing: its validation {figure}. "
            "Look at the labels with `boxwood check --report`, train for longer, or try another "
            "method.",
            model,
        )


@dataclass(frozen=True, slots=True)
class Budget:
    """The time and the machines that a training is given; `train` describes the fields."""

    seed: int = 0
    minutes: float | None = None
    steps: int | None = None
    threads: int | None = None
    device: str | None = None
    cluster: str | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and not (self.cluster and self.workers >= 1):
            raise UsageError("--workers needs --cluster, and a number from 1 up.")

    def job_for(self, method: Method, checkpoint: Path | None = None, resume: bool = False) -> Job:
        """The time starts now."""
        hardware, minutes = Hardware(thread_count(self.threads), self.device), self.minutes
        if not method.is_network:
            if self.steps is not None or resume or self.cluster:
                raise UsageError(
                    f"--steps, --resume and --cluster are for networks, and {method.name} is "
                    "none. Bound its training with --minutes."
                )
            return Job(self.seed, hardware, Deadline.after(minutes))
        if minutes is not None and self.steps is not None:
            raise UsageError("Give either --minutes or --steps.")
        if resume and checkpoint and not checkpoint.is_file():
            raise TrainingError(
                f"{checkpoint}: does not exist, so there is nothing to resume. "
                "Give the earlier run's --out, or start again without --resume."
            )
        deadline = Deadline.after(_MINUTES if minutes is None and self.steps is None else minutes)
        return Job(self.seed, hardware, deadline, self.steps, checkpoint, resume)


@dataclass(frozen=True, slots=True, eq=False)
class Training:
    """What is to be learnt from what; `train` describes the fields."""

    method: Method
    settings: object
    data: Dataset
    split: Split | None = None
    val: Split | Dataset | None = None
    negatives: str | os.PathLike[str] | None = None

    def run(
        self, budget: Budget, checkpoint: Path | None = None, resume: bool = False
    ) -> Detector | Classifier:
        model = self._anywhere(budget, budget.job_for(self.method, checkpoint, resume))
        check_learnt(model, self.data)
        return model

    def _anywhere(self, budget: Budget, job: Job) -> Detector | Classifier:
        with connected(budget.cluster, budget.device) as cluster:
            if cluster is None:
                return self._here(job)
            from boxwood.workflows.cluster.training import train_together

            cluster.need_shared([sample.path for sample in self.data.samples[:1]])
            return train_together(cluster, self._here, job, budget.workers, budget.threads)

    def _here(self, job: Job) -> Detector | Classifier:
        if self.method.task == "detect":
            parts = divide(self.data, self.split, self.val, self.negatives, job)
            return train_detector(parts, self.method, self.settings, job)
        if self.negatives is not None:
            raise UsageError(
                "--negatives is for detectors. Give a classifier those as a class folder."
            )
        return train_classifier(self.data, self.split, self.val, self.method, self.settings, job)
