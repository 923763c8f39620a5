"""Training each method of a comparison into one folder, and resuming an earlier run there."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from boxwood.catalog import METHODS, Method
from boxwood.data.dataset import Dataset
from boxwood.errors import BoxwoodError, TrainingError, UsageError
from boxwood.io.files import atomic_write, reporting_write_errors, save_or_rescue
from boxwood.io.model_file import CHECKPOINT, model_kind
from boxwood.io.resuming import can_resume, run_identity
from boxwood.models.settings import apply_changes, settings_as_dict
from boxwood.runtime.events import Failure, report_failure
from boxwood.runtime.extras import is_installed, require_extra
from boxwood.runtime.text import plural
from boxwood.tasks import TASKS
from boxwood.tasks.splits import Splits
from boxwood.tasks.training import TrainOptions, check_learnt, choose_method

if TYPE_CHECKING:
    from boxwood.cluster.nodes import Cluster

log = logging.getLogger(__name__)

_IDENTITIES = ".trained.json"  # by method, the identity of the run that trained its model


@dataclass(frozen=True, slots=True)
class Candidate:
    """One method of a comparison."""

    method: Method
    settings: object
    path: Path  # of its model

    @property
    def checkpoint(self) -> Path:
        """The file from which an interrupted network resumes."""
        return Path(f"{self.path}.resume")

    def options(self, shared: TrainOptions) -> TrainOptions:
        """Steps, if they are given, limit the networks, and the minutes limit the other methods."""
        if self.method.is_network and shared.steps:
            return replace(shared, minutes=None)
        return replace(shared, steps=None)


def make_candidates(
    names: Sequence[str] | None, changes: Mapping[str, object], data: Dataset, out: Path
) -> list[Candidate]:
    """The methods to compare. A change applies to all that have it, or as METHOD.KEY to one."""
    if names is None:
        defaults = TASKS[data.task].compared_methods
        names = [name for name in defaults if is_installed(METHODS[name].extra)]
        if not names:
            require_extra(METHODS[defaults[0]].extra, f"Comparing {TASKS[data.task].model_noun}s")
        if absent := [name for name in defaults if name not in names]:
            log.info("Left out, since their extras are not installed: %s.", ", ".join(absent))
    if isinstance(names, str) or not names:
        raise UsageError("methods must be a list of one or more names, or be left out.")
    candidates, unused = {}, set(changes)
    for name in names:
        method = choose_method(name, data)
        prefixes = "", f"{method.name}.", f"{method.name.replace('-', '_')}."
        keys = {
            prefix + key: key for prefix in prefixes for key in settings_as_dict(method.defaults)
        }
        own_changes = {key: changes[given] for given, key in keys.items() if given in changes}
        unused -= keys.keys()
        settings = apply_changes(method.defaults, own_changes)
        candidates[method.name] = Candidate(method, settings, out / f"{method.name}.boxwood")
    if unused:
        raise UsageError(
            f"{min(unused)} is not a setting of any of these methods. See `boxwood methods NAME`."
        )
    return list(candidates.values())


def train_candidates(
    candidates: list[Candidate],
    splits: Splits,
    options: TrainOptions,
    out: Path,
    cluster: "Cluster | None",
    force: bool,
) -> dict[str, str]:
    """Train those that have no model yet. Returns the error of each method that failed."""
    _check_earlier_models(candidates, splits, options, out, force)
    untrained = [candidate for candidate in candidates if not candidate.path.exists()]
    if trained := [candidate.method.name for candidate in candidates if candidate not in untrained]:
        log.info("Trained already: %s.", ", ".join(trained))
    if cluster and untrained:
        cluster.require_shared([splits.train.samples[0].path], out)
        cores_each = min(*cluster.node_cores, cluster.cores // len(untrained))
        threads = options.threads or max(cores_each, 1)
        log.info(
            "Training %s, each on %s.", plural(len(untrained), "method"), plural(threads, "core")
        )
        train = partial(_train, splits, replace(options, threads=threads, device="cpu"))
        outcomes = cluster.map_unordered(train, untrained, threads)
    else:
        outcomes = ((candidate, _train(splits, options, candidate)) for candidate in untrained)
    failures = {}
    for candidate, error in outcomes:
        if error:
            name = candidate.method.name
            failures[name] = str(error)
            report_failure(Failure(name, TrainingError(f"{name} failed: {error}")))
    return failures


def _check_earlier_models(
    candidates: list[Candidate], splits: Splits, options: TrainOptions, out: Path, force: bool
) -> None:
    """Refuse another run's models and checkpoints, or delete them with `force`. Record this run."""
    try:
        recorded = dict(json.loads((out / _IDENTITIES).read_bytes()))
    except (OSError, TypeError, ValueError):
        recorded = {}
    data = splits.train.digest(), splits.val.digest(), splits.train_hashes.tobytes()
    for candidate in candidates:
        name, own = candidate.method.name, candidate.options(options)
        limit = float(own.minutes) if own.minutes else None, own.steps
        identity = run_identity(data, candidate.settings, own.seed, limit)
        kinds = {
            candidate.path: model_kind(candidate.method.task),
            candidate.checkpoint: CHECKPOINT,
        }
        for path in filter(Path.exists, kinds):
            earlier = recorded.get(name) if kinds[path].matches(path) else None
            if not can_resume(path, earlier, identity, force=force):
                with reporting_write_errors(path):
                    path.unlink()
        recorded[name] = identity
    with atomic_write(out / _IDENTITIES) as temporary:
        temporary.write_text(json.dumps(recorded))


def _train(splits: Splits, options: TrainOptions, candidate: Candidate) -> BoxwoodError | None:
    """Train and save one model, and return any error. Only Ctrl-C is raised."""
    method, checkpoint = candidate.method, candidate.checkpoint
    log.info("Training %s.", method.name)
    try:
        context = candidate.options(options).start(method, checkpoint, checkpoint.exists())
        model = TASKS[method.task].train(splits, method, candidate.settings, context)
        if model.card.is_interrupted:
            raise KeyboardInterrupt  # its checkpoint is kept
        check_learnt(model, splits.train)
        save_or_rescue(candidate.path, model.save)
        checkpoint.unlink(missing_ok=True)
    except BoxwoodError as error:
        return type(error)(str(error))  # its traceback would keep the training's memory alive
    except Exception as error:
        return TrainingError(f"{type(error).__name__}: {error}")
    return None
