from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from boxwood.cli import options
from boxwood.cli.terminal import say, say_json


def detect(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Pictures, folders or patterns.")
    ],
    model: Annotated[str, Option("--model", metavar="MODEL", help=options.MODEL_HELP)] = "people",
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write every box: .json (COCO), .csv or .jsonl.")
    ] = None,
    counts: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Write a row a picture, a column a class.")
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the boxes into this folder.")
    ] = None,
    threshold: Annotated[
        float | None,
        Option(min=0, max=1, metavar="X", help="The least score.  [default: the model's own]"),
    ] = None,
    changes: options.Changes = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Find objects in pictures."""
    from boxwood.storage import check_outputs
    from boxwood.workflows.detection import Outputs, detect_in_files
    from boxwood.workflows.loading import load_with, model_path

    detector = load_with(model, threads, options.pairs(changes))
    check_outputs([out, counts], [model_path(model)])
    totals = Counter(dict.fromkeys(detector.classes, 0))
    images, listed = 0, []
    for name, found in detect_in_files(
        detector, inputs, Outputs(out, counts, draw), threshold=threshold
    ):
        names = [detector.classes[label] for label in found.labels]
        totals.update(names)
        images += 1
        if out or counts:
            continue
        if as_json:
            rows = zip(names, found.scores.tolist(), found.boxes.round(3).tolist(), strict=True)
            listed += [{"file_name": name, "class": c, "score": s, "box": b} for c, s, b in rows]
        else:
            say(f"{name}: {_in_words(Counter(names))}")

    if as_json:
        say_json(
            {"images": images, "counts": totals} | ({} if out or counts else {"detections": listed})
        )
        return
    if images > 1 or out or counts:
        say(f"Found {_in_words(totals)} in {images} picture{'s' * (images != 1)}.")
    for written in filter(None, [out, counts, draw]):
        say(f"Wrote {written}")


def _in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count) or "nothing"
