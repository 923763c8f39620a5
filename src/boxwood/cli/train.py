from pathlib import Path
from typing import Annotated

from typer import Option

from boxwood.cli import options
from boxwood.cli.tables import say_scores
from boxwood.cli.terminal import say, say_json
from boxwood.errors import UsageError


def train(
    data: options.Data,
    method: Annotated[str, Option(metavar="NAME", help="One of `boxwood methods`.")] = "auto",
    out: Annotated[
        Path | None, Option(metavar="MODEL", help="The file to write.  [default: DATA's name]")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="S", help="The split, or list of pictures, to learn from.")
    ] = None,
    val: Annotated[
        str | None, Option(metavar="S", help="The split, or list of pictures, to validate on.")
    ] = None,
    negatives: Annotated[
        Path | None, Option(metavar="DIR", help="Further pictures that hold none of the objects.")
    ] = None,
    minutes: options.Minutes = None,
    steps: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Train a network for N steps, not by the clock."),
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with a network's training that was ended early.")
    ] = False,
    seed: Annotated[int, Option(min=0, metavar="N", help="Fixes every random choice.")] = 0,
    changes: options.Changes = None,
    format: options.Format = None,
    reading: options.Reading = None,
    threads: options.Threads = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Train a detector or a classifier on labelled pictures."""
    from boxwood.machine.threads import thread_count
    from boxwood.model.family import Hardware
    from boxwood.storage import check_outputs, unused_name
    from boxwood.workflows.training import choose_method, job_for, train_by

    dataset = options.open_data(data, format, reading)
    chosen, settings = choose_method(method, options.pairs(changes), dataset)
    named = out or Path(f"{data.resolve().stem or 'model'}.boxwood")
    out, checkpoint = out or unused_name(named), Path(f"{named}.resume")
    hardware = Hardware(thread_count(threads), device)
    job = job_for(chosen, hardware, seed, minutes, steps, checkpoint, resume)
    if job.checkpoint and checkpoint.exists() and not resume:
        raise UsageError(
            f"{checkpoint}: holds an unfinished training. Go on with --resume, or delete it."
        )
    lists = map(Path, filter(None, [split, val]))
    backgrounds = negatives.rglob("*.*") if negatives else ()
    pictures = (path for path in backgrounds if path.suffix != ".boxwood")
    check_outputs([out], [*options.files_of(dataset), *lists, *pictures])
    model = train_by(chosen, settings, dataset, split, val, negatives, job)
    is_whole = "cut_short" not in model.card.training
    out = out if is_whole else unused_name(out)  # half a model must not replace a whole one
    model.save(out)
    if job.checkpoint and is_whole:
        checkpoint.unlink(missing_ok=True)
    if as_json:
        say_json({"model": str(out), **model.describe()})
    else:
        say_scores(model.card.validation, "validation pictures", model.describe().get("thresholds"))
        say(f"Saved {out}")
