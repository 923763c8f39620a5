"""Training each method of a comparison into one folder, and going on where an earlier run ended."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from boxwood.catalog import METHODS, Method
from boxwood.container import CHECKPOINT, model_kind
from boxwood.data.dataset import Dataset
from boxwood.errors import BoxwoodError, OutputError, TrainingError, UsageError
from boxwood.machine.extras import is_installed
from boxwood.model.classifier import Classifier
from boxwood.model.detector import Detector
from boxwood.settings import values_of
from boxwood.storage import digest, replacing, save_or_rescue, writing
from boxwood.workflows.dividing import Parts
from boxwood.workflows.training import Budget, check_learnt, choose_method
from boxwood.workflows.training_classifiers import train_classifier
from boxwood.workflows.training_detectors import train_detector

if TYPE_CHECKING:
    from boxwood.workflows.cluster.nodes import Cluster

log = logging.getLogger(__name__)

_DEFAULTS = {
    "detect": ("acf", "ldcf", "hog-svm", "anchor-free", "retinanet", "faster-rcnn"),
    "classify": ("knn", "svm", "mlp", "bow", "gmm", "cnn"),
}
_RECORD = ".trained.json"  # by method, a digest of what its model was trained with


@dataclass(frozen=True, slots=True)
class Entrant:
    method: Method
    settings: object
    path: Path  # of its model

    @property
    def checkpoint(self) -> Path:
        return Path(f"{self.path}.resume")


def entrants_for(
    names: Sequence[str] | None, changes: Mapping[str, object], data: Dataset, out: Path
) -> list[Entrant]:
    """A change goes to every method that has the setting or, as METHOD.KEY, to that one."""
    if names is None:
        names = [name for name in _DEFAULTS[data.task] if is_installed(METHODS[name].extra)]
        if absent := [name for name in _DEFAULTS[data.task] if name not in names]:
            log.info("Left out, since their extras are not installed: %s.", ", ".join(absent))
    if isinstance(names, str) or not names:
        raise UsageError("methods must be a list of one or more names, or be left out.")
    entrants, unused = [], set(changes)
    for method in {m.name: m for m in (choose_method(n, {}, data)[0] for n in names)}.values():
        prefixes = "", f"{method.name}.", f"{method.name.replace('-', '_')}."
        keys = {prefix + key: key for prefix in prefixes for key in values_of(method.defaults)}
        own = {key: changes[given] for given, key in keys.items() if given in changes}
        unused -= keys.keys()
        path = out / f"{method.name}.boxwood"
        entrants.append(Entrant(*choose_method(method.name, own, data), path))
    if unused:
        raise UsageError(
            f"{min(unused)} is not a setting of any of these methods. See `boxwood methods NAME`."
        )
    return entrants


def train_all(
    entrants: list[Entrant],
    parts: Parts,
    budget: Budget,
    out: Path,
    cluster: "Cluster | None",
    force: bool,
) -> dict[str, str]:
    """Train those that have no model yet. Returns why each that failed did, by its name."""
    failures = {}
    _claim(entrants, parts, budget, out, force)
    left = [entrant for entrant in entrants if not entrant.path.exists()]
    if kept := [entrant.method.name for entrant in entrants if entrant not in left]:
        log.info("Trained already: %s.", ", ".join(kept))
    if cluster and left:
        cluster.need_shared([sample.path for sample in parts.train.samples[:1]], out)
        threads = budget.threads or max(min(*cluster.node_cores, cluster.cores // len(left)), 1)
        trainer = _Trainer(parts, replace(budget, threads=threads, device="cpu", cluster=None))
        log.info("Training %d methods, with %d cores each.", len(left), threads)
        outcomes = cluster.each(trainer, left, threads)
    else:
        trainer = _Trainer(parts, budget)
        outcomes = ((entrant, trainer(entrant)) for entrant in left)
    for entrant, error in outcomes:
        if error:
            log.error("%s failed: %s", entrant.method.name, error)
            failures[entrant.method.name] = str(error)
    return failures


def _claim(entrants: list[Entrant], parts: Parts, budget: Budget, out: Path, force: bool) -> None:
    """Refuse models that were trained otherwise, or with `force` delete them. Record these."""
    try:
        record = dict(json.loads((out / _RECORD).read_bytes()))
    except (OSError, TypeError, ValueError):
        record = {}
    shared = parts.train.digest(), parts.val.digest(), parts.fingerprints.tobytes(), budget.seed
    for entrant in entrants:
        own = _budget_of(entrant, budget)
        identity = digest(shared, entrant.settings, own.minutes and float(own.minutes), own.steps)
        kinds = {entrant.path: model_kind(entrant.method.task), entrant.checkpoint: CHECKPOINT}
        for path in filter(Path.exists, kinds):
            if record.get(entrant.method.name) == identity and kinds[path].matches(path):
                continue
            if not force:
                raise OutputError(
                    f"{path}: was trained with other pictures, settings, time or seed. "
                    "Give the same as then, choose another --out, or replace it with --force."
                )
            with writing(path):
                path.unlink()
        record[entrant.method.name] = identity
    with replacing(out / _RECORD) as draft:
        draft.write_text(json.dumps(record))


def _budget_of(entrant: Entrant, budget: Budget) -> Budget:
    """Steps, if given, drive the networks; the minutes are then for the others."""
    if entrant.method.is_network and budget.steps:
        return replace(budget, minutes=None)
    return replace(budget, steps=None)


@dataclass(frozen=True, slots=True)
class _Trainer:
    parts: Parts
    budget: Budget

    def __call__(self, entrant: Entrant) -> BoxwoodError | None:
        """Train and save one model. Only Ctrl-C gets past this."""
        log.info("Training %s.", entrant.method.name)
        try:
            model = self._trained(entrant)
            if model.card.training.get("interrupted"):
                raise KeyboardInterrupt  # its checkpoint is kept
            check_learnt(model, self.parts.train)
            save_or_rescue(entrant.path, model.save)
            entrant.checkpoint.unlink(missing_ok=True)
        except BoxwoodError as error:
            return type(error)(str(error))  # its traceback would keep the training's memory
        except Exception as error:
            return TrainingError(f"{type(error).__name__}: {error}")
        return None

    def _trained(self, entrant: Entrant) -> Detector | Classifier:
        method, parts = entrant.method, self.parts
        job = _budget_of(entrant, self.budget).job_for(
            method, entrant.checkpoint, entrant.checkpoint.exists()
        )
        if method.task == "detect":
            return train_detector(parts, method, entrant.settings, job)
        return train_classifier(parts.train, None, parts.val, method, entrant.settings, job)
