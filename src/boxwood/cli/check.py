import logging
from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from boxwood.cli import options
from boxwood.cli.terminal import say, say_json, say_table

if TYPE_CHECKING:
    from boxwood.data.dataset import Problem

log = logging.getLogger(__name__)

_SHOWN = 20  # problems of one kind


def check(
    data: options.Data,
    every: Annotated[
        bool, Option("--all", help=f"List every problem, not the first {_SHOWN} of each kind.")
    ] = False,
    report: options.Report = None,
    format: options.Format = None,
    reading: options.Reading = None,
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Count a data set, and list what is wrong with it."""
    from boxwood.data.review import describe_unread
    from boxwood.workflows import checking

    dataset = options.read_data(data, format, reading, strict=False)
    if report:
        from boxwood.workflows import reporting  # loads Matplotlib

        reporting.check_report(report, dataset, force=force)
    findings = checking.check(dataset, threads)
    if report:
        reporting.report_findings(report, findings)
    if as_json:
        say_json(findings.as_dict())
    else:
        _say_counts(findings.as_dict())
        if dataset.unread_files:
            say(f"\n{describe_unread(dataset)}")
        _say_problems(findings.problems, None if every else _SHOWN)
    if unread := sum(problem.kind in checking.UNREAD_KINDS for problem in findings.problems):
        log.error("%s: %d pictures or labels could not be read.", data, unread)


def _say_counts(found: dict[str, Any]) -> None:
    splits, sizes = found["splits"], found["sizes"]
    size_names = ["smallest", "median", "largest"] if sizes else []
    rows = [
        [
            name,
            count,
            *(split["classes"][name] for split in splits.values()),
            *(
                "{:.0f} x {:.0f}".format(*sizes[name][key]) if name in sizes else ""
                for key in size_names
            ),
        ]
        for name, count in found["classes"].items()
    ]
    pictures = [part["images"] for part in (found, *splits.values())]
    rows.append(["(pictures)", *pictures, *[""] * len(size_names)])
    whose = ", model-labelled" * found["model_labelled"]
    say(f"{found['format']}: {found['images']} pictures, {found['boxes']} boxes{whose}\n")
    say_table(["class", "all", *splits, *size_names], rows)


def _say_problems(problems: "tuple[Problem, ...]", limit: int | None) -> None:
    by_kind = defaultdict(list)
    for problem in problems:
        by_kind[problem.kind].append(problem)
    for kind, own in by_kind.items():
        say(f"\n{kind} ({len(own)})")
        for problem in own[:limit]:
            say(f"  {problem}")
        if limit and len(own) > limit:
            say(f"  ... and {len(own) - limit} more; --all lists them.")
    if not problems:
        say("\nNo problems found.")
