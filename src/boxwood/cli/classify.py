from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from boxwood.cli import options
from boxwood.cli.process import stdout_has_failed
from boxwood.cli.terminal import say, say_json
from boxwood.errors import UsageError


def classify(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Pictures, folders or patterns.")
    ],
    model: Annotated[
        str, Option("--model", metavar="MODEL", help="A .boxwood or .onnx classifier.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write every probability: .csv, .json or .jsonl.")
    ] = None,
    sort: Annotated[
        Path | None, Option(metavar="DIR", help="Copy the pictures here, into a folder a class.")
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Draw a heat map and a box into this folder.")
    ] = None,
    threshold: Annotated[
        float,
        Option(min=0, max=1, metavar="X", help="Under this probability, a picture is unsure."),
    ] = 0.0,
    changes: options.Changes = None,
    threads: options.Threads = None,
    device: options.Device = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Give each picture a class."""
    from boxwood.formats.answers import answer_row
    from boxwood.model.classifier import Classifier
    from boxwood.workflows.loading import ModelSource
    from boxwood.workflows.sorting import UNSURE, Outputs, classify_in

    source = ModelSource(model, options.pairs(changes), device)
    classifier = source.open(threads)
    if not isinstance(classifier, Classifier):
        raise UsageError(f"{model}: is a detector, which finds boxes. Use `boxwood detect`.")
    outputs = Outputs(out, sort, draw, force)
    run = classify_in(classifier, inputs, outputs, threshold, protected=source.files)
    counts, rows = Counter(dict.fromkeys(classifier.classes, 0)), []
    with closing(run) as verdicts:
        for name, answer, is_sure in verdicts:
            counts[answer.name if is_sure else UNSURE] += 1
            if as_json and not out:
                rows.append(answer_row(name, classifier.classes, answer.probabilities.tolist()))
            elif not out:
                say(
                    f"{name}: {answer.name} {answer.probability:.2f}{'' if is_sure else ', unsure'}"
                )
                if stdout_has_failed() and not (sort or draw):
                    break
    if as_json:
        say_json({"images": counts.total(), "counts": counts} | ({} if out else {"pictures": rows}))
        return
    if counts.total() > 1 or out:
        say(", ".join(f"{count} {name}" for name, count in counts.items() if count) + ".")
    for written in outputs.written:
        say(f"Wrote {written}")
