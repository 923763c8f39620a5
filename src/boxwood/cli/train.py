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
    split: options.Learnt = None,
    val: options.Validated = None,
    negatives: Annotated[
        Path | None, Option(metavar="DIR", help="Further pictures that hold none of the objects.")
    ] = None,
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with a network's training that was ended early.")
    ] = False,
    seed: options.Seed = 0,
    changes: options.Changes = None,
    format: options.Format = None,
    reading: options.Reading = None,
    threads: options.Threads = None,
    device: options.Device = None,
    cluster: options.Cluster = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Workers on the cluster.  [default: one a node]")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Train a detector or a classifier on labelled pictures."""
    from boxwood.storage import check_outputs, unused_name
    from boxwood.workflows.training import Budget, Training, choose_method

    dataset = options.open_data(data, format, reading)
    chosen, settings = choose_method(method, options.pairs(changes), dataset)
    named = out or Path(f"{data.resolve().stem or 'model'}.boxwood")
    out, checkpoint = out or unused_name(named), Path(f"{named}.resume")
    budget = Budget(seed, minutes, steps, threads, device, cluster, workers)
    if chosen.is_network and checkpoint.exists() and not resume:
        raise UsageError(
            f"{checkpoint}: holds an unfinished training. Go on with --resume, or delete it."
        )
    named_files = map(Path, filter(None, [split, val, getattr(settings, "start", None)]))
    backgrounds = negatives.rglob("*.*") if negatives else ()
    pictures = (path for path in backgrounds if path.suffix != ".boxwood")
    check_outputs([out], [*dataset.files, *named_files, *pictures])
    model = Training(chosen, settings, dataset, split, val, negatives).run(
        budget, checkpoint, resume
    )
    is_whole = "cut_short" not in model.card.training
    out = out if is_whole else unused_name(out)  # half a model must not replace a whole one
    model.save(out)
    if chosen.is_network and is_whole:
        checkpoint.unlink(missing_ok=True)
    if as_json:
        say_json({"model": str(out), **model.describe()})
    else:
        say_scores(model.card.validation, "validation pictures", model.describe().get("thresholds"))
        say(f"Saved {out}")
