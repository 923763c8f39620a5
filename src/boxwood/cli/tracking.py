"""The command that follows objects through a video and counts them: `track`."""

import logging
import sys
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import boxwood
from boxwood.api.frontend import UsageError, check_inputs, list_counts, plural
from boxwood.cli import options
from boxwood.cli.terminal import echo, echo_json

log = logging.getLogger(__name__)


def track(
    input: Annotated[
        str | None,
        Argument(
            metavar="[INPUT]", help="A video or a folder of frames; or camera:0, or a stream's URL."
        ),
    ] = None,
    model: Annotated[
        str | None,
        Option("--model", metavar="MODEL", help=f"{options.MODEL_HELP}  [default: everyday]"),
    ] = None,
    find: options.Find = None,
    detections: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="In place of a model: MOTChallenge rows, or what `detect --out` wrote.",
        ),
    ] = None,
    line: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]X0,Y0,X1,Y1",
            help="Count crossings. Drawn from top to bottom, forward is left to right.",
        ),
    ] = None,
    zone: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]X,Y,X,Y,...", help="Count entries and time spent in a polygon."),
    ] = None,
    regions: options.Regions = None,
    ignore: options.Ignore = None,
    camera: Annotated[
        Path | None,
        Option(metavar="FILE", help="From `calibrate --ground`: adds positions and speeds."),
    ] = None,
    grid: Annotated[
        Path | None,
        Option(
            metavar="FILE.jpg",
            help="Only save the first frame, with a pixel grid and any lines and zones.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write every box and id: .txt (MOTChallenge), .csv or .jsonl."),
    ] = None,
    events: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Write each crossing, entry and exit as it happens."),
    ] = None,
    counts: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Write the crossings, entries and exits of each interval."),
    ] = None,
    interval: Annotated[
        float | None, Option(metavar="SECONDS", help="The intervals of --counts.  [default: 60]")
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Draw ids, trails and totals into this folder.")
    ] = None,
    report: options.Report = None,
    classes: Annotated[
        str | None, Option(metavar="A,B", help="The classes to track.  [default: all but parts]")
    ] = None,
    threshold: Annotated[
        float | None,
        Option(metavar="X", help="The score that starts a track.  [default: the model's own]"),
    ] = None,
    every: options.Every = 1,
    frames: options.Frames = None,
    fps: Annotated[
        float | None,
        Option(metavar="X", help="Frames a second.  [default: the input's own]"),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change max_gap or lookahead (seconds), appearance, weak, skip_still, "
            "or a model's setting.",
        ),
    ] = None,
    threads: options.Threads = None,
    device: options.Device = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Follow objects in video, and count them at lines and in zones."""
    wanted, lines, zones = options.parse_frames(frames, every), line or [], zone or []
    if input is not None:
        check_inputs([input])
    if grid:
        if input is None or out or events or counts or draw or report:
            raise UsageError("--grid saves one frame of INPUT and tracks nothing. Give it alone.")
        image = boxwood.draw_grid(input, grid, lines=lines, zones=zones, frames=wanted, force=force)
        if as_json:
            echo_json({"width": image.width, "height": image.height})
        else:
            echo(f"Wrote {grid}, a frame of {image.width} x {image.height} pixels.")
        return
    if input is not None and model is None and find is None and detections is None:
        log.info(options.DEFAULT_MODEL_NOTE)
    run = boxwood.track(
        input,
        model,
        find=find,
        detections=detections,
        lines=lines,
        zones=zones,
        regions=regions or (),
        ignore=ignore or (),
        camera=camera,
        out=out,
        events=events,
        counts=counts,
        interval=interval,
        draw=draw,
        report=report,
        classes=options.parse_names(classes),
        threshold=threshold,
        frames=wanted,
        fps=fps,
        threads=threads,
        device=device,
        force=force,
        **options.parse_settings(settings, boxwood.track),
    )
    with run:
        run.finish()
    if as_json:
        echo_json(run.as_dict())
        return
    for sentence in _describe(run):
        echo(sentence)
    for path in run.written:
        echo(f"Wrote {path}")
    if not (lines or zones or run.written):
        sys.stdout.flush()  # so that the advice follows the results where both go to one pipe
        log.info("To count them, add --line X0,Y0,X1,Y1. --grid FILE.jpg helps to place it.")


def _describe(run: "boxwood.TrackRun") -> Iterator[str]:
    totals = run.as_dict()
    tracks, frames = plural(totals["tracks"], "track"), plural(totals["frames"], "frame")
    yield f"{tracks} in {frames}{_by_class(totals, 'tracks')}."
    if run.dropped:
        yield f"Dropped to keep up: {plural(run.dropped, 'frame')}."
    if speeds := totals.get("speeds"):
        if speeds["tracks"]:
            median, fastest = (_speed(speeds[key]) for key in ("median", "max"))
            yield f"The median track moved at {median}, and the fastest at {fastest}."
        else:
            yield "No speed was measured: no object was seen whole on the ground for long enough."
    for name, directions in run.directions.items():
        for way, words in zip(("forward", "backward"), directions, strict=True):
            classes = _by_class(totals, "lines", name, way)
            yield f"{name}: {totals['lines'][name][way]} crossed {words} ({way}){classes}."
    for name, zone in totals["zones"].items():
        classes = _by_class(totals, "zones", name, "entered")
        sentence = f"{name}: {zone['entered']} entered{classes}."
        stay, most = zone["median_seconds"], zone["max_occupancy"]
        if zone["entered"] and stay is None:
            sentence += f" At most {most} were inside at once. Give --fps to time the stays."
        elif zone["entered"]:
            sentence += f" The median stay was {stay:.1f} s, with at most {most} inside at once."
        yield sentence


def _speed(metres_a_second: float) -> str:
    return f"{metres_a_second:.3g} m/s ({3.6 * metres_a_second:.3g} km/h)"


def _by_class(totals: dict[str, Any], *keys: str) -> str:
    """Each class's part of the total that `keys` lead to, if there are several classes."""
    classes = totals["classes"]
    counts = list_counts((name, reduce(getitem, keys, one)) for name, one in classes.items())
    return f": {counts}" if counts and len(classes) > 1 else ""
