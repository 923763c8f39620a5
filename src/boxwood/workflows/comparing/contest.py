"""From a data set to a comparison of methods, with its models, figures and chart in one folder."""

import json
import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from boxwood.container import model_kind
from boxwood.data.dataset import Dataset
from boxwood.errors import OutputError, TrainingError, UsageError
from boxwood.formats.writing import text_file
from boxwood.machine.threads import thread_count
from boxwood.model.family import Deadline, Hardware, Job
from boxwood.report.scatter import SCATTER, save_scatter
from boxwood.storage import OutputKind, check_outputs
from boxwood.workflows.cluster import connected
from boxwood.workflows.comparing.comparison import TITLES, Comparison, Cost, Ranking
from boxwood.workflows.comparing.entrants import Entrant, entrants_for, train_all
from boxwood.workflows.comparing.grounds import Grounds, lay_out
from boxwood.workflows.comparing.judging import Marks, marks_of_files, marks_of_model, milliseconds
from boxwood.workflows.dividing import Split, as_dataset
from boxwood.workflows.loading import load
from boxwood.workflows.outputs import logging_failure
from boxwood.workflows.training import Budget

FIGURES, CHART = "comparison.json", "comparison.png"

_METRICS = {"detect": ("ap", "ap50"), "classify": ("balanced_accuracy", "accuracy")}
_KEYS = {"recommended", "advice", "metric", "max_ms", "methods", "failures", "val", "test", "notes"}
_COMPARISON = OutputKind("a comparison", lambda path: json.loads(path.read_bytes()).keys() >= _KEYS)


def compare(
    data: Dataset | str | os.PathLike[str],
    out: str | os.PathLike[str],
    methods: Sequence[str] | None = None,
    *,
    predictions: Mapping[str, str | os.PathLike[str]] | None = None,
    split: Split | None = None,
    val: Split | None = None,
    test: Split | None = None,
    metric: str | None = None,
    max_ms: float | None = None,
    minutes: float = 2.0,
    steps: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    device: str | None = None,
    cluster: str | None = None,
    force: bool = False,
    **settings: object,
) -> Comparison:
    """Train several methods on the same pictures, and say which to take.

    Called again with the same `out`, it trains only what is missing there.

    Args:
        out: The folder for the models, the figures and the chart.
        methods: By default six that suit the data, as far as they are installed.
        predictions: Files of other tools' results, by the name to show. Where the splits share
            picture ids or names, "NAME@val" or "NAME@test" says which a file is for.
        split, val: The pictures to learn from and to choose on, as for `train`.
        test: Pictures that are scored too, but have no say. By default the split `test`.
        metric: What ranks them: "ap" or "ap50"; "balanced_accuracy" or "accuracy".
        max_ms: Recommend only a method that takes no longer for a picture on one thread.
        minutes: The most time to train each method for.
        steps: Train the networks for this many steps, in place of `minutes`.
        cluster: A Ray cluster that trains them side by side: "HOST:PORT", "auto" or "local".
        force: Replace files in `out` that are of another kind, or models trained otherwise.
        settings: Changes for every method that has the setting; "METHOD.KEY" is for one.
    """
    files = {name: Path(path) for name, path in (predictions or {}).items()}
    contest = Contest(as_dataset(data), methods, settings, files, split, val, test, metric, max_ms)
    return contest.run(Budget(seed, minutes, steps, threads, device, cluster), Path(out), force)


@dataclass(frozen=True, slots=True, eq=False)
class Contest:
    """What is compared, and how; `compare` describes the fields."""

    data: Dataset
    methods: Sequence[str] | None
    changes: Mapping[str, object]
    predictions: Mapping[str, Path]
    split: Split | None
    val: Split | None
    test: Split | None
    metric: str | None
    max_ms: float | None

    def __post_init__(self) -> None:
        if self.metric not in (None, *(metrics := _METRICS[self.data.task])):
            raise UsageError(f"The metric is {' or '.join(metrics)} here, and not {self.metric}.")
        if self.max_ms is not None and not 0 < self.max_ms < math.inf:
            raise UsageError(f"max_ms must be a number above 0, and {self.max_ms} is not.")

    def run(self, budget: Budget, out: Path, force: bool = False) -> Comparison:
        """Whatever can be refused is refused before the first training."""
        entrants = entrants_for(self.methods, self.changes, self.data, out)
        self._check(entrants, out, force)
        threads = thread_count(budget.threads)
        with connected(budget.cluster, budget.device) as cluster:
            job = Job(budget.seed, Hardware(threads), Deadline.after(budget.minutes))
            grounds = lay_out(self.data, self.split, self.val, self.test, job)
            marks = marks_of_files(self.predictions, grounds.scored)
            failures = train_all(entrants, grounds.parts, budget, out, cluster, force)
        paths = {e.method.name: e.path for e in entrants if e.method.name not in failures}
        if not paths:
            raise TrainingError("Every method failed, so there is nothing to compare.")

        models = {n: load(path, threads=1, device=budget.device) for n, path in paths.items()}
        times, costs = milliseconds(models, grounds.parts.val), {}
        for name, model in models.items():
            pooled, path = replace(model, threads=threads), paths[name]
            marks[name] = {part: marks_of_model(pooled, on) for part, on in grounds.scored.items()}
            costs[name] = Cost(
                path, times[name], path.stat().st_size / 1e6, model.card.training["seconds"]
            )
        metric = self.metric or _METRICS[self.data.task][0]
        rankings = {
            part: Ranking(len(data), metric, {n: m[part] for n, m in marks.items() if part in m})
            for part, data in grounds.scored.items()
        }
        notes = _notes(grounds, marks, costs.keys())
        val, test = rankings["val"], rankings.get("test")
        result = Comparison(val, test, costs, failures, self.max_ms, notes)
        _write(result, out, "model-labelled validation" if self.data.notices else "validation")
        return result

    def _check(self, entrants: list[Entrant], out: Path, force: bool) -> None:
        tools = {name.partition("@")[0] for name in self.predictions}
        if clashes := tools & {entrant.method.name for entrant in entrants}:
            raise UsageError(f"{min(clashes)} is one of the methods. Give the tool another name.")
        if self.data.task == "classify" and out.resolve().is_relative_to(self.data.root.resolve()):
            raise OutputError(
                f"{out}: lies in the data set {self.data.root}, where it would pass for a class. "
                "Choose a place outside it."
            )
        models = [(entrant.path, model_kind(entrant.method.task)) for entrant in entrants]
        outputs = [(out / FIGURES, _COMPARISON), (out / CHART, SCATTER), *models]
        check_outputs(outputs, [*self.data.files, *self.predictions.values()], force=force)


def _notes(
    grounds: Grounds, marks: Mapping[str, Mapping[str, Marks]], trained: Collection[str]
) -> tuple[str, ...]:
    notes = [*grounds.parts.val.caveats, *grounds.notes]
    for name, own in marks.items():
        if "val" not in own:
            notes.append(f"{name} has no results for the validation pictures.")
        elif name not in trained and grounds.is_held_out:
            notes.append(f"{name} may have learnt from the pictures that were held out here.")
        for part, one in own.items():
            if name not in trained:
                notes += [f"{name}, {part}: {note}" for note in one.notes]
            elif part == "test":  # of the validation pictures, `grounds` has said it all
                notes += [f"test: {note}" for note in one.notes]
    return tuple(dict.fromkeys(notes))


def _write(result: Comparison, out: Path, kind: str) -> None:
    with logging_failure(out / FIGURES), text_file(out / FIGURES) as file:
        json.dump(result.as_dict(), file, indent=2)
    val, chosen = result.val, result.recommended
    points = {
        f"{name} (recommended)" if name == chosen else name: (cost.milliseconds, val.score(name))
        for name, cost in result.costs.items()
    }
    with logging_failure(out / CHART):
        save_scatter(
            out / CHART,
            points,
            (
                "Milliseconds a picture, one thread",
                f"{TITLES[val.metric]} on {val.images} {kind} pictures",
            ),
            others=result.costs.keys() - {chosen},
            levels={name: val.score(name) for name in val.names if name not in result.costs},
            limit=result.max_ms,
        )
