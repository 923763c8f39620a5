from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from boxwood.cli import options
from boxwood.cli.tables import say_scores
from boxwood.cli.terminal import say_json
from boxwood.errors import UsageError

if TYPE_CHECKING:
    from boxwood.model.classifier import Classifier
    from boxwood.model.detector import Detector


def evaluate(
    data: options.Data,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help=options.MODEL_HELP)
    ] = None,
    predictions: Annotated[
        Path | None, Option(metavar="FILE", help="Results to score: .json, .csv or .jsonl.")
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
    report: options.Report = None,
    changes: options.Changes = None,
    format: options.Format = None,
    reading: options.Reading = None,
    threads: options.Threads = None,
    device: options.Device = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Score a model, or a file of results, against labelled pictures."""
    from boxwood.workflows.evaluation import score_on
    from boxwood.workflows.loading import ModelSource

    subject: Detector | Classifier | Path
    if model and not predictions:
        source = ModelSource(model, options.pairs(changes), device)
        if report:
            from boxwood.report.page import REPORT
            from boxwood.storage import check_outputs

            check_outputs([(report, REPORT)], source.files, force=force)
        subject = source.open(threads)
        dataset = options.open_data(data, format, reading)
    elif predictions and not model and not changes:
        subject = predictions
        dataset = options.open_data(data, format, reading, need_pictures=False)
    else:
        raise UsageError("Give either --model MODEL, with any --set, or --predictions FILE.")
    name = Path(model or "").name
    scores = score_on(subject, dataset, split, protocol, iou, report, name, force=force)
    if as_json:
        say_json(scores.as_dict())
    else:
        say_scores(scores.as_dict(), "pictures")
