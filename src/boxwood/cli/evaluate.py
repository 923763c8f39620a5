from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from boxwood.cli import options
from boxwood.cli.tables import say_scores
from boxwood.cli.terminal import say_json
from boxwood.errors import UsageError


def evaluate(
    data: options.Data,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help=options.MODEL_HELP)
    ] = None,
    predictions: Annotated[
        Path | None, Option(metavar="FILE", help="Detections to score: .json, .csv or .jsonl.")
    ] = None,
    split: Annotated[
        str | None,
        Option(metavar="S", help="A split, or a list of pictures.  [default: test, val or all]"),
    ] = None,
    protocol: Annotated[
        Literal["coco", "voc07", "voc12", "caltech"],
        Option(case_sensitive=False, help="Whose rules to score by."),
    ] = "coco",
    iou: Annotated[
        float | None, Option(min=0, max=1, metavar="X", help="Also score at this overlap.")
    ] = None,
    changes: options.Changes = None,
    format: options.Format = None,
    reading: options.Reading = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Score a model, or a file of detections, against labelled pictures."""
    from boxwood.workflows.evaluation import run_trial
    from boxwood.workflows.loading import load_with

    if model and not predictions:
        detector = load_with(model, threads, options.pairs(changes))
        trial = run_trial(detector, options.open_data(data, format, reading), split)
    elif predictions and not model and not changes:
        dataset = options.open_data(data, format, reading, need_pictures=False)
        trial = run_trial(predictions, dataset, split)
    else:
        raise UsageError("Give either --model MODEL, with any --set, or --predictions FILE.")
    scores = trial.scores(protocol, iou).as_dict()
    if as_json:
        say_json(scores)
    else:
        say_scores(scores, "pictures")
