"""Comparing methods on a data set, with the models, scores and a chart in one folder."""

import json
import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from boxwood.api.load import load
from boxwood.cluster import connect
from boxwood.comparison.candidates import Candidate, make_candidates, train_candidates
from boxwood.comparison.results import Comparison, Cost, Ranking
from boxwood.comparison.scoring import (
    BootstrapScores,
    EvalSplits,
    make_splits,
    measure_latency,
    score_files,
)
from boxwood.data.dataset import Dataset
from boxwood.data.formats.writing import text_file
from boxwood.errors import OutputError, TrainingError, UsageError
from boxwood.io.files import OutputKind, check_outputs
from boxwood.io.model_file import model_kind
from boxwood.models.context import Deadline, Hardware, TrainContext
from boxwood.report.scatter import SCATTER, save_scatter
from boxwood.runtime.events import EventHandler, listening, reporting_output_failure
from boxwood.runtime.text import plural
from boxwood.runtime.threads import thread_count
from boxwood.tasks import TASKS
from boxwood.tasks.splits import SplitName
from boxwood.tasks.training import TrainOptions, read_for_method

_SCORES_FILE, _CHART_FILE = "comparison.json", "comparison.png"
_KEYS = {"recommended", "advice", "metric", "max_ms", "methods", "failures", "val", "test", "notes"}
_COMPARISON = OutputKind("a comparison", lambda path: json.loads(path.read_bytes()).keys() >= _KEYS)


def compare(
    data: Dataset | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    methods: Sequence[str] | None = None,
    *,
    predictions: Mapping[str, str | os.PathLike[str]] | None = None,
    split: SplitName | None = None,
    val: SplitName | None = None,
    test: SplitName | None = None,
    metric: str | None = None,
    max_ms: float | None = None,
    minutes: float = 2.0,
    steps: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    device: str | None = None,
    cluster: str | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
    **settings: object,
) -> Comparison:
    """Train several methods on the same images, and recommend one.

    Called again with the same `out`, it trains only what is missing there.

    Args:
        out: The folder for the models, the scores and the chart. By default it is the data set's
            name with `-comparison`.
        methods: By default six that suit the data, as far as they are installed.
        predictions: Files of other tools' results, by the name to show. Where the splits share
            image ids or names, "NAME@val" or "NAME@test" says which split a file is for.
        split, val: The images to train on and to validate on, as for `train`.
        test: Images that are scored too, but do not affect the choice. By default the split `test`.
        metric: What ranks them: "ap" (COCO mAP) or "ap50"; "balanced_accuracy" or "accuracy";
            or "auroc".
        max_ms: Recommend only a method that takes no longer per image on one thread.
        minutes: The longest time to train each method for.
        steps: Train the networks for this many steps, in place of `minutes`.
        cluster: A Ray cluster that trains them side by side: "HOST:PORT", "auto" or "local".
        force: Replace files in `out` that are of another kind, and models from another run.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.
        settings: Changes for every method that has the setting; "METHOD.KEY" is for one.
    """
    with listening(on_event):
        data = read_for_method(
            data, methods[0] if isinstance(methods, list | tuple) and methods else "auto"
        )
        task, folder = TASKS[data.task], _output_folder(out, data)
        metric = metric or next(iter(task.metrics))
        if metric not in task.metrics:
            raise UsageError(f"The metric is {' or '.join(task.metrics)} here, and not {metric}.")
        if max_ms is not None and not 0 < max_ms < math.inf:
            raise UsageError(f"max_ms must be a number above 0; got {max_ms}.")
        files = {name: Path(path) for name, path in (predictions or {}).items()}
        candidates = make_candidates(methods, settings, data, folder)
        _check_names_and_outputs(candidates, files, data, folder, force)

        context = TrainContext(seed, Hardware(thread_count(threads)), Deadline.after(minutes))
        with connect(cluster, device) as nodes:
            splits = make_splits(data, split, val, test, context)
            scores = score_files(task, files, splits.scored)  # before training, as it may refuse
            options = TrainOptions(seed, minutes, steps, threads, device)
            failures = train_candidates(candidates, splits.training, options, folder, nodes, force)
        paths = {c.method.name: c.path for c in candidates if c.method.name not in failures}
        if not paths:
            raise TrainingError("Every method failed, so there is nothing to compare.")

        models = {name: load(path, threads=1, device=device) for name, path in paths.items()}
        latencies, costs = measure_latency(models, splits.training.val), {}
        for name, model in models.items():
            parallel = replace(model, threads=context.threads)
            scores[name] = {
                split_name: BootstrapScores.of(task.evaluate_model(parallel, images))
                for split_name, images in splits.scored.items()
            }
            megabytes, seconds = paths[name].stat().st_size / 1e6, model.card.training["seconds"]
            costs[name] = Cost(paths[name], latencies[name], megabytes, seconds)
        rankings = {}
        for split_name, images in splits.scored.items():
            on_split = {name: own[split_name] for name, own in scores.items() if split_name in own}
            rankings[split_name] = Ranking(len(images), metric, task.metrics, on_split)
        notes = _notes(splits, scores, costs.keys())
        result = Comparison(
            rankings["val"], rankings.get("test"), costs, failures, max_ms, notes, noun=data.noun
        )
        return _write_files(result, folder, is_model_labelled=bool(data.notices))


def _output_folder(out: str | os.PathLike[str] | None, data: Dataset) -> Path:
    root = data.root.resolve()
    avoids_root = TASKS[data.task].folders_are_classes
    if out is None:
        parent = root.parent if avoids_root and Path.cwd().is_relative_to(root) else Path()
        return parent / f"{root.stem}-comparison"
    if avoids_root and Path(out).resolve().is_relative_to(root):
        raise OutputError(
            f"{out}: lies in the data set {data.root}, where it would be taken for a class. "
            "Choose a place outside it."
        )
    return Path(out)


def _check_names_and_outputs(
    candidates: list[Candidate], files: Mapping[str, Path], data: Dataset, out: Path, force: bool
) -> None:
    tools = {name.partition("@")[0] for name in files}
    if clashes := tools & {candidate.method.name for candidate in candidates}:
        raise UsageError(f"{min(clashes)} is one of the methods. Give the tool another name.")
    models = [(candidate.path, model_kind(candidate.method.task)) for candidate in candidates]
    outputs = [(out / _SCORES_FILE, _COMPARISON), (out / _CHART_FILE, SCATTER), *models]
    check_outputs(outputs, [*data.files, *files.values()], force=force)


def _notes(
    splits: EvalSplits,
    scores: Mapping[str, Mapping[str, BootstrapScores]],
    trained: Collection[str],
) -> tuple[str, ...]:
    notes, noun = [*splits.training.val.caveats, *splits.notes], splits.training.val.noun
    for name, by_split in scores.items():
        if "val" not in by_split:
            notes.append(f"{name} has no results for the validation {noun}s.")
        elif name not in trained and splits.is_held_out:
            notes.append(f"{name} may have been trained on the {noun}s that were held out here.")
        for split, of_model in by_split.items():
            if name not in trained:
                notes += [f"{name}, {split}: {note}" for note in of_model.notes]
            elif split == "test":  # the notes of `splits` cover the validation images
                notes += [f"test: {note}" for note in of_model.notes]
    return tuple(dict.fromkeys(notes))


def _write_files(result: Comparison, out: Path, *, is_model_labelled: bool) -> Comparison:
    """Write the scores and the chart. Returns `result` with its `chart`, if that was written."""
    with reporting_output_failure(out / _SCORES_FILE), text_file(out / _SCORES_FILE) as file:
        json.dump(result.as_dict(), file, indent=2)
    val, chosen, chart = result.val, result.recommended, out / _CHART_FILE
    points = {
        f"{name} (recommended)" if name == chosen else name: (cost.milliseconds, val.score(name))
        for name, cost in result.costs.items()
    }
    noun = f"validation {result.noun}"
    if is_model_labelled:
        noun = f"model-labelled {noun}"
    y_title = f"{val.titles[val.metric]} on {plural(val.images, noun)}"
    with reporting_output_failure(chart):
        save_scatter(
            chart,
            points,
            (f"Milliseconds per {result.noun}, one thread", y_title),
            others=result.costs.keys() - {chosen},
            levels={name: val.score(name) for name in val.names if name not in result.costs},
            limit=result.max_ms,
        )
        result = replace(result, chart=chart)
    return result
