"""The commands that train and score models: `demo`, `train`, `eval` and `compare`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import boxwood
from boxwood.api.frontend import NothingLearntError, UsageError, parse_queries, plural
from boxwood.cli import options
from boxwood.cli.terminal import echo, echo_json, echo_scores, echo_table

_METHOD_HELP = (
    "auto chooses among anchor-free, owl-vit, acf, unet, cnn, bow, patchcore and two-stream. "
    "`boxwood methods` also lists the papers' methods."
)
_NEXT_STEPS = """
Now with your own images, as your labelling tool exported them:
  boxwood train my-images/ --out mine.boxwood
  boxwood eval my-images/ --model mine.boxwood
  boxwood detect new-images/ --model mine.boxwood --draw drawn/ --out boxes.csv"""


def demo(
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new folder to work in.  [default: boxwood-demo]")
    ] = None,
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train a coin detector, score it and draw what it finds. Offline, in under a minute."""
    result = boxwood.demo(out, threads=threads, force=force)
    if as_json:
        echo_json(
            {**result.scores, "model": str(result.model_file), "drawing": str(result.drawing)}
        )
        return
    echo_scores(result.model.card.task, result.scores, "unseen image", result.model.thresholds)
    echo(f"\nModel:   {result.model_file}\nDrawing: {result.drawing}")
    echo(_NEXT_STEPS)


def train(
    data: options.Data,
    method: Annotated[str, Option(metavar="NAME", help=_METHOD_HELP)] = "auto",
    find: options.Find = None,
    teacher: options.ZeroShotModel = None,
    out: Annotated[
        Path | None, Option(metavar="MODEL", help="The file to write.  [default: DATA's name]")
    ] = None,
    split: options.TrainSplit = None,
    val: options.ValSplit = None,
    negatives: Annotated[
        Path | None, Option(metavar="DIR", help="Background images, without any of the objects.")
    ] = None,
    regions: options.Regions = None,
    ignore: options.Ignore = None,
    minutes: Annotated[
        float | None,
        Option(metavar="N", help="The time limit for training.  [default: 5 for a network]"),
    ] = None,
    steps: options.Steps = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue a network's training that was ended early.")
    ] = False,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    format: options.Format = None,
    read: options.ReadOptions = None,
    threads: options.Threads = None,
    device: options.Device = None,
    cluster: options.Cluster = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Workers on the cluster.  [default: one per node]")
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train a detector, segmenter, classifier or anomaly detector. The data decides which."""
    is_bare = find is not None or teacher is not None
    if is_bare and (format or read):
        raise UsageError("--find starts from bare images. Leave out --format and --read.")
    try:
        model = boxwood.train(
            data if is_bare else options.open_training_data(data, method, format, read),
            method,
            find=find,
            model=teacher,
            out=out or Path(),
            split=split,
            val=val,
            negatives=negatives,
            regions=regions or (),
            ignore=ignore or (),
            minutes=minutes,
            steps=steps,
            resume=resume,
            force=force,
            seed=seed,
            threads=threads,
            device=device,
            cluster=cluster,
            workers=workers,
            **options.parse_settings(settings, boxwood.train),
        )
    except NothingLearntError as error:
        _echo_model(error.model, as_json)
        raise
    _echo_model(model, as_json)
    if model.card.is_interrupted:
        raise KeyboardInterrupt  # for its exit status, so that `train && deploy` stops here


def _echo_model(model: "boxwood.Model", as_json: bool) -> None:
    facts, path = model.describe(), str(model.files[0]) if model.files else None
    if as_json:
        echo_json({"model": path, **facts})
        return
    echo_scores(facts["task"], facts["validation"], "validation image", facts.get("thresholds"))
    if path:
        echo(f"Saved {path}")


def evaluate(
    data: options.Data,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help=options.MODEL_HELP)
    ] = None,
    find: options.Find = None,
    predictions: Annotated[
        Path | None, Option(metavar="FILE", help="Results to score: .json, .csv, .jsonl or masks.")
    ] = None,
    tracks: Annotated[
        Path | None,
        Option(metavar="FILE", help="Tracks to score: .txt, .csv or .jsonl; or a folder of them."),
    ] = None,
    split: Annotated[
        str | None,
        Option(
            metavar="S",
            help="A split, a list of images, or all.  [default: test, val, those held out, or all]",
        ),
    ] = None,
    protocol: Annotated[
        Literal["coco", "voc07", "voc12", "caltech"],
        Option(case_sensitive=False, help="The evaluation protocol for mAP or the miss rate."),
    ] = "coco",
    iou: Annotated[
        float | None, Option(min=0, max=1, metavar="X", help="Also score at this IoU threshold.")
    ] = None,
    report: options.Report = None,
    settings: options.Settings = None,
    format: options.Format = None,
    read: options.ReadOptions = None,
    threads: options.Threads = None,
    device: options.Device = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Score a model, or a file of results or tracks, against labels."""
    has_model = bool(model) or find is not None
    if tracks:
        if (
            has_model
            or predictions
            or split
            or iou
            or report
            or settings
            or read
            or protocol != "coco"
        ):
            raise UsageError("--tracks goes only with --format and --json. Remove the others.")
        _echo_tracking_scores(boxwood.evaluate_tracks(tracks, data, format=format), as_json)
        return
    if has_model == bool(predictions) or (predictions and settings):
        raise UsageError(
            "Give either --model MODEL or --find NAME, with any --set; or --predictions FILE; "
            "or --tracks FILE."
        )
    if find is not None:
        parse_queries(find)  # refuses wrong names before the labels are read
    dataset = options.open_data(data, format, read, need_pictures=not predictions)
    subject = predictions or options.load_model(model, settings, threads, device, find)
    scores = boxwood.evaluate(
        subject, dataset, split=split, protocol=protocol, iou=iou, report=report, force=force
    )
    if as_json:
        echo_json(scores.as_dict())
    else:
        task = dataset.task if isinstance(subject, Path) else subject.card.task
        if isinstance(scores, boxwood.SegmentationScores):  # a folder of masks names no task
            task = "segment"
        echo_scores(task, scores.as_dict(), "image")


def _echo_tracking_scores(scores: "boxwood.TrackingScores", as_json: bool) -> None:
    if as_json:
        echo_json(scores.as_dict())
        return
    header = ["", "HOTA", "MOTA", "IDF1", "DetA", "AssA", "id switches", "FP", "FN"]
    rows = []
    for name, one in [*scores.sequences.items(), ("all", scores)]:
        fractions = (f"{value:.3f}" for value in (one.hota, one.mota, one.idf1, one.deta, one.assa))
        rows.append([name, *fractions, one.id_switches, one.false_positives, one.false_negatives])
    truth = f"{plural(scores.true_tracks, 'true track')} of {plural(scores.true_boxes, 'box')}"
    echo(f"{plural(scores.predicted_tracks, 'track')}, against {truth}")
    echo_table(header, rows)


def compare(
    data: options.Data,
    methods: Annotated[
        str | None, Option(metavar="A,B", help="Methods to train.  [default: six that suit DATA]")
    ] = None,
    predictions: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="Another tool's results, to score too.")
    ] = None,
    minutes: Annotated[float, Option(metavar="N", help="The time limit for each method.")] = 2.0,
    steps: options.Steps = None,
    max_ms: Annotated[
        float | None, Option(metavar="N", help="Recommend only methods within N ms per image.")
    ] = None,
    metric: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="ap or ap50; balanced_accuracy or accuracy; map or f1; auroc; miou.",
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The output folder.  [default: DATA-comparison]")
    ] = None,
    split: options.TrainSplit = None,
    val: options.ValSplit = None,
    test: Annotated[
        str | None, Option(metavar="S", help="A test split, scored without affecting the choice.")
    ] = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    format: options.Format = None,
    read: options.ReadOptions = None,
    threads: options.Threads = None,
    device: options.Device = None,
    cluster: options.Cluster = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train several methods on the same images, and recommend one."""
    files = options.parse_named(predictions, "--predictions", "NAME=FILE")
    names = options.parse_names(methods)
    result = boxwood.compare(
        options.open_training_data(data, names[0] if names else "auto", format, read),
        out,
        names,
        predictions={name: Path(file).expanduser() for name, file in files.items()},
        split=split,
        val=val,
        test=test,
        metric=metric.lower() if metric else None,
        max_ms=max_ms,
        minutes=minutes,
        steps=steps,
        seed=seed,
        threads=threads,
        device=device,
        cluster=cluster,
        force=force,
        **options.parse_settings(settings, boxwood.compare),
    )
    if as_json:
        echo_json(result.as_dict())
        return
    echo(f"On {plural(result.val.images, f'validation {result.noun}')}")
    _echo_ranking(result.val, result.costs)
    if result.test:
        tested = plural(result.test.images, f"test {result.noun}")
        echo(f"\nOn {tested}, which did not affect the choice")
        _echo_ranking(result.test, {})
    echo()
    for note in result.notes:
        echo(f"Note: {note}")
    if result.failures:
        echo(f"Failed: {', '.join(result.failures)}.")
    echo(result.advice)
    if result.recommended:
        echo(f"Model: {result.costs[result.recommended].model}")
    if result.chart:
        echo(f"Chart: {result.chart}")


def _echo_ranking(ranking: Any, costs: Mapping[str, Any]) -> None:
    scored = {metric for scores in ranking.scores.values() for metric in scores.figures}
    titles = {metric: title for metric, title in ranking.titles.items() if metric in scored}
    header = ["method", *titles.values(), "gap to the best, 95%"]
    if costs:
        header += ["ms", "MB", "training s"]
    best, rows = ranking.names[0], []
    for name in ranking.names:
        figures, gap = ranking.scores[name].figures, ranking.gap(name, best)
        interval = f"{gap.low:+.3f} to {gap.high:+.3f}, {'  tied' if gap.is_tie else 'behind'}"
        row = [name, *(f"{figures[key]:.3f}" if key in figures else "-" for key in titles)]
        row.append("best" if name == best else interval)
        if cost := costs.get(name):
            row += f"{cost.milliseconds:.1f}", f"{cost.megabytes:.2f}"
            row.append(f"{cost.training_seconds:.0f}")
        elif costs:
            row += "-", "-", "-"
        rows.append(row)
    echo_table(header, rows)
