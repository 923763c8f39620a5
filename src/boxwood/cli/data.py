"""The commands that make and check data sets: `check`, `convert` and `label`."""

import glob
import os
import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import boxwood
from boxwood.api.frontend import format_box, plural
from boxwood.cli import options
from boxwood.cli.terminal import echo, echo_json, echo_table

_PROBLEMS_SHOWN = 20  # of each kind
_SUSPECTS_SHOWN = 30


def check(
    data: options.Data,
    show_all: Annotated[
        bool,
        Option("--all", help="List every problem and suspect, not only the first."),
    ] = False,
    audit: Annotated[
        bool, Option("--audit", help="Also train models to find wrong and missing labels.")
    ] = False,
    minutes: Annotated[
        float | None, Option(metavar="N", help="The time limit with --audit.  [default: 5]")
    ] = None,
    method: Annotated[str, Option(metavar="NAME", help="The method of --audit.")] = "auto",
    seed: options.Seed = 0,
    settings: options.Settings = None,
    report: options.Report = None,
    format: options.Format = None,
    read: options.ReadOptions = None,
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Count a data set, and list what is wrong with it."""
    dataset = options.read_data(data, format, read, strict=False)
    findings = boxwood.check(
        dataset,
        threads,
        audit=audit,
        minutes=minutes,
        method=method,
        seed=seed,
        report=report,
        force=force,
        **options.parse_settings(settings, boxwood.check),
    )
    if as_json:
        echo_json(findings.as_dict())
        return
    _echo_counts(findings.as_dict(), findings.data.noun)
    if findings.shape_summary:
        echo(f"\n{findings.shape_summary}")
    if findings.unread_summary:
        echo(f"\n{findings.unread_summary}")
    _echo_problems(findings.problems, None if show_all else _PROBLEMS_SHOWN)
    if findings.audit:
        _echo_audit(findings.as_dict(), findings.data.noun, None if show_all else _SUSPECTS_SHOWN)


def _echo_counts(found: dict[str, Any], noun: str) -> None:
    splits, sizes = found["splits"], found["sizes"]
    size_names = ["smallest", "median", "largest"] if sizes else []
    rows = []
    for name, count in found["classes"].items():
        row = [name, count, *(split["classes"][name] for split in splits.values())]
        for key in size_names:
            row.append("{:.0f} x {:.0f}".format(*sizes[name][key]) if name in sizes else "")
        rows.append(row)
    images = [part["images"] for part in (found, *splits.values())]
    rows.append([f"({noun}s)", *images, *("" for _ in size_names)])
    facts = [plural(found["images"], noun)]
    if noun == "image":
        facts.append(plural(found["boxes"], "box"))
    if found["model_labelled"]:
        facts.append("model-labelled")
    echo(f"{found['format']}: {', '.join(facts)}\n")
    echo_table(["class", "all", *splits, *size_names], rows)


def _echo_problems(problems: Sequence[Any], limit: int | None) -> None:
    by_kind = defaultdict(list)
    for problem in problems:
        by_kind[problem.kind].append(problem)
    for kind, of_kind in by_kind.items():
        echo(f"\n{kind} ({len(of_kind)})")
        for problem in of_kind[:limit]:
            echo(f"  {problem}")
        if limit and len(of_kind) > limit:
            echo(f"  ... and {len(of_kind) - limit} more; --all lists them.")
    if not problems:
        echo("\nNo problems found.")


def _echo_audit(found: dict[str, Any], noun: str, limit: int | None) -> None:
    audit, suspects = found["audit"], found["suspects"]
    if audit["images"]:
        count, images = plural(len(suspects), "suspect label"), plural(audit["images"], noun)
        echo(f"\nAudit: {count} in {images}, by {audit['method']}.")
    else:
        echo(f"\nNo {noun} was audited.")
    if suspects:
        rows = [
            [
                f"{one['score']:.2f}",
                one["kind"],
                one["class"] or "",
                format_box(one["box"]),
                one["advice"],
                one["file"],
            ]
            for one in suspects[:limit]
        ]
        echo_table(["score", "kind", "labelled", "box", "fix", "file"], rows, left=6)
    if limit and len(suspects) > limit:
        echo(f"... and {len(suspects) - limit} more; --all lists them, and --report draws them.")
    for note in audit["notes"]:
        echo(f"Note: {note}")


def convert(
    data: Annotated[
        list[Path], Argument(metavar="DATA...", help="Labelled folders or label files, to merge.")
    ],
    out: Annotated[Path, Argument(metavar="OUT", help="A new or empty folder.")],
    to: Annotated[
        str,
        Option(
            metavar="FORMAT",
            help="coco, voc, yolo, cvat, csv, mot, labelme, label-studio, dota, masks or folders.",
        ),
    ],
    rename: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW", help="Rename a class. Those that get one name are joined."),
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B", help="The classes to keep, by new name.  [default: all]")
    ] = None,
    format: options.Format = None,
    read: options.ReadOptions = None,
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Merge data sets, or change their format. Images and splits are kept."""
    renames = options.parse_named(rename, "--rename", "OLD=NEW")
    datasets = [options.open_data(path, format, read) for one in data for path in _matches(one)]
    kept = options.parse_names(classes)
    lost = boxwood.convert(
        datasets, out, to, rename=renames, classes=kept, threads=threads, force=force
    )
    images = sum(map(len, datasets))
    if kept:  # an image with one class goes when its class does
        names = [one.classes[s.label] for one in datasets for s in one if s.label is not None]
        images -= sum(renames.get(name, name) not in kept for name in names)
    if as_json:
        echo_json({"out": str(out), "format": to.lower(), "images": images, "lost": lost})
    else:
        echo(f"Wrote {plural(images, 'image')} to {out}")


def _matches(pattern: Path) -> list[Path]:
    """The paths that an argument names. Windows's shells leave patterns to the program."""
    found = [] if os.path.lexists(pattern) else glob.glob(str(pattern), recursive=True)  # noqa: PTH207
    return sorted(map(Path, found)) or [pattern]


def label(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Images, videos, folders or patterns.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the data set.")],
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help=options.MODEL_HELP)
    ] = None,
    find: options.Find = None,
    classes: Annotated[
        str | None, Option(metavar="A,B", help="The classes to label.  [default: all found]")
    ] = None,
    most: Annotated[int, Option(metavar="N", help="The most images to label.")] = 150,
    threshold: Annotated[
        float | None,
        Option(metavar="X", help="The lowest score of an object.  [default: from the scores]"),
    ] = None,
    every: options.Every = 1,
    frames: options.Frames = None,
    settings: options.Settings = None,
    threads: options.Threads = None,
    device: options.Device = None,
    cluster: options.Cluster = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Pseudo-label images or video with a slow, accurate model. Then train a fast one on them."""
    data = boxwood.label(
        inputs,
        model,
        out,
        find=find,
        classes=options.parse_names(classes),
        most=most,
        threshold=threshold,
        frames=options.parse_frames(frames, every),
        threads=threads,
        device=device,
        cluster=cluster,
        force=force,
        **options.parse_settings(settings, boxwood.label),
    )
    counts, review = data.counts_by_name(), out / "review.csv"
    regions = data.box_count - sum(counts.values())
    if as_json:
        facts = {"images": len(data), "classes": counts, "ignore_regions": regions}
        echo_json({"out": str(out), "model_labelled": True, **facts, "review": str(review)})
        return
    echo_table(["class", "objects"], counts.items())
    images = plural(len(data), "model-labelled image")
    echo(f"{out} holds {images}, with {plural(regions, 'unsure box')} to ignore.")
    echo(f"The images to check first are listed in {review}")
    echo(f"Next: boxwood train {shlex.quote(str(out))}")
