from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from boxwood.cli import options
from boxwood.cli.terminal import say, say_json, say_table
from boxwood.errors import UsageError

if TYPE_CHECKING:
    from collections.abc import Mapping

    from boxwood.workflows.comparing.comparison import Cost, Ranking


def compare(
    data: options.Data,
    methods: Annotated[
        str | None, Option(metavar="A,B", help="Methods to train.  [default: six that suit DATA]")
    ] = None,
    predictions: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="Another tool's results, to score too.")
    ] = None,
    minutes: Annotated[float, Option(metavar="N", help="The most time for each method.")] = 2.0,
    steps: options.Steps = None,
    max_ms: Annotated[
        float | None, Option(metavar="N", help="Recommend only what is this quick on one thread.")
    ] = None,
    metric: Annotated[
        str | None,
        Option(metavar="NAME", help="ap or ap50; balanced_accuracy or accuracy.  [default: first]"),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For the results.  [default: DATA-comparison]")
    ] = None,
    split: options.Learnt = None,
    val: options.Validated = None,
    test: Annotated[
        str | None, Option(metavar="S", help="Pictures to score too, which have no say.")
    ] = None,
    seed: options.Seed = 0,
    changes: options.Changes = None,
    format: options.Format = None,
    reading: options.Reading = None,
    threads: options.Threads = None,
    device: options.Device = None,
    cluster: options.Cluster = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train several methods on the same pictures, and say which to take."""
    from boxwood.workflows.comparing.contest import CHART, Contest
    from boxwood.workflows.training import Budget

    files, dataset = _files(predictions or []), options.open_data(data, format, reading)
    root = dataset.root.resolve()
    is_among_classes = dataset.task == "classify" and Path.cwd().is_relative_to(root)
    out = out or (root.parent if is_among_classes else Path()) / f"{root.stem}-comparison"
    contest = Contest(
        dataset,
        options.names(methods),
        options.pairs(changes),
        files,
        split,
        val,
        test,
        metric and metric.lower(),
        max_ms,
    )
    result = contest.run(Budget(seed, minutes, steps, threads, device, cluster), out, force)
    if as_json:
        say_json(result.as_dict())
        return
    say(f"On {result.val.images} validation pictures")
    _say_ranking(result.val, result.costs)
    if result.test:
        say(f"\nOn {result.test.images} test pictures, which have no say in the choice")
        _say_ranking(result.test, {})
    say()
    for note in result.notes:
        say(f"Note: {note}")
    if result.failures:
        say(f"Failed: {', '.join(result.failures)}.")
    say(result.advice)
    if result.recommended:
        say(f"Model: {result.costs[result.recommended].model}")
    say(f"Chart: {out / CHART}")


def _files(given: list[str]) -> dict[str, Path]:
    pairs = [[part.strip() for part in text.split("=", 1)] for text in given]
    if not all(len(pair) == 2 and all(pair) for pair in pairs) or len(dict(pairs)) < len(pairs):
        raise UsageError("Write each --predictions as NAME=FILE, with a name of its own.")
    return {name: Path(file).expanduser() for name, file in pairs}


def _say_ranking(ranking: "Ranking", costs: "Mapping[str, Cost]") -> None:
    from boxwood.workflows.comparing.comparison import TITLES

    best, rows = ranking.names[0], []
    for name in ranking.names:
        gap, row = ranking.gap(name, best), [name]
        row += [f"{figure:.3f}" for figure in ranking.marks[name].figures.values()]
        standing = f"{gap.low:+.3f} to {gap.high:+.3f}, {'  tied' if gap.is_tie else 'behind'}"
        row.append("best" if name == best else standing)
        if cost := costs.get(name):
            row += (
                f"{cost.milliseconds:.1f}",
                f"{cost.megabytes:.2f}",
                f"{cost.training_seconds:.0f}",
            )
        rows.append(row + ["-"] * 3 * (bool(costs) and not cost))
    header = ["method", *(TITLES[figure] for figure in ranking.marks[best].figures)]
    header.append("gap to the best, 95%")
    say_table(header + ["ms", "MB", "training s"] * bool(costs), rows)
