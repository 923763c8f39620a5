from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from boxwood.cli import options
from boxwood.cli.tables import say_scores
from boxwood.cli.terminal import say, say_json
from boxwood.errors import NothingLearntError, OutputError

if TYPE_CHECKING:
    from boxwood.model.trained import Model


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
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train a detector or a classifier on labelled pictures."""
    from boxwood.workflows.model_output import ModelOutput
    from boxwood.workflows.training import Budget, Training, choose_method

    dataset = options.open_data(data, format, reading)
    chosen, settings = choose_method(method, options.pairs(changes), dataset)
    budget = Budget(seed, minutes, steps, threads, device, cluster, workers)
    training = Training(chosen, settings, dataset, split, val, negatives)
    default = Path(f"{data.resolve().stem or 'model'}.boxwood")
    output = ModelOutput.plan(training, out, default, resume=resume, force=force)
    try:
        model = training.run(budget, output.checkpoint, resume)
    except NothingLearntError as error:
        _say_model(error.model, output.save(error.model, has_failed=True), as_json)
        raise
    try:
        path = output.save(model)
    except OutputError as error:
        _say_model(model, error.saved_as, as_json)
        raise
    _say_model(model, path, as_json)
    if model.card.training.get("interrupted"):
        raise KeyboardInterrupt  # so that `train && deploy` stops here


def _say_model(model: "Model", path: Path | None, as_json: bool) -> None:
    if as_json:
        say_json({"model": path and str(path), **model.describe()})
        return
    say_scores(model.card.validation, "validation pictures", model.describe().get("thresholds"))
    if path:
        say(f"Saved {path}")
