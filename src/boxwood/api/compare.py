"""Comparing methods on a data set, with the models, scores and a chart in one folder."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from boxwood.api.load import load
from boxwood.cluster import connect
from boxwood.comparison.candidates import make_candidates, train_candidates
from boxwood.comparison.output import check_names_and_outputs, output_folder, write_comparison
from boxwood.comparison.results import Comparison, Cost, Ranking
from boxwood.comparison.scoring import (
    BootstrapScores,
    collect_notes,
    make_splits,
    measure_latency,
    score_files,
)
from boxwood.data.dataset import Dataset
from boxwood.errors import TrainingError, UsageError
from boxwood.models.context import Hardware, TrainContext
from boxwood.runtime.events import EventHandler, listening
from boxwood.runtime.threads import thread_count
from boxwood.tasks import TASKS
from boxwood.tasks.splits import SplitName
from boxwood.tasks.training import TrainOptions, read_for_method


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
            for multi-label, "map" or "f1"; or "auroc".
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
        task, folder = TASKS[data.task], output_folder(out, data)
        metric = metric or next(iter(task.metrics))
        if metric not in task.metrics:
            raise UsageError(f"The metric is {' or '.join(task.metrics)} here, and not {metric}.")
        if max_ms is not None and not 0 < max_ms < math.inf:
            raise UsageError(f"max_ms must be a number above 0; got {max_ms}.")
        files = {name: Path(path) for name, path in (predictions or {}).items()}
        candidates = make_candidates(methods, settings, data, folder)
        check_names_and_outputs(candidates, files, data, folder, force)

        context = TrainContext(seed, Hardware(thread_count(threads))).limited_to(minutes)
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
            titles = {**task.metrics, **task.other_metrics}
            rankings[split_name] = Ranking(len(images), metric, titles, on_split)
        notes = collect_notes(splits, scores, costs.keys())
        result = Comparison(
            rankings["val"], rankings.get("test"), costs, failures, max_ms, notes, noun=data.noun
        )
        return write_comparison(result, folder, is_model_labelled=bool(data.notices))
