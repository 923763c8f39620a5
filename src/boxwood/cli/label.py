import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from boxwood.cli import options
from boxwood.cli.terminal import say, say_json, say_table


def label(
    inputs: options.Inputs,
    model: Annotated[str, Option("--model", metavar="MODEL", help=options.MODEL_HELP)],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the data set.")],
    classes: Annotated[
        str | None, Option(metavar="A,B", help="The classes to label.  [default: all found]")
    ] = None,
    most: Annotated[int, Option(metavar="N", help="The most pictures to label.")] = 150,
    threshold: Annotated[
        float | None,
        Option(metavar="X", help="The least score of an object.  [default: from the scores]"),
    ] = None,
    every: options.Every = 1,
    frames: options.Frames = None,
    changes: options.Changes = None,
    threads: options.Threads = None,
    device: options.Device = None,
    cluster: options.Cluster = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Have a slow, accurate model label pictures or video, to train a fast one on."""
    from boxwood.workflows.labelling.publishing import REVIEW
    from boxwood.workflows.labelling.teaching import Wanted, label_by
    from boxwood.workflows.loading import ModelSource

    wanted = Wanted(options.names(classes), most, threshold, options.frame_choice(frames, every))
    source = ModelSource(model, options.pairs(changes), device)
    data = label_by(source, inputs, out, wanted, threads, cluster, force)
    counts = data.counts_by_name()
    regions = sum(len(sample.truth) for sample in data) - sum(counts.values())
    if as_json:
        facts = {"images": len(data), "classes": counts, "ignore_regions": regions}
        say_json({"out": str(out), "model_labelled": True, **facts, "review": str(out / REVIEW)})
        return
    say_table(["class", "objects"], counts.items())
    say(f"{out} holds {len(data)} model-labelled pictures, with {regions} unsure boxes to ignore.")
    say(f"Those most worth a look come first in {out / REVIEW}")
    say(f"Next: boxwood train {shlex.quote(str(out))}")
