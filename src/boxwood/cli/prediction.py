"""The commands that run a model over images: `detect`, `classify` and `inspect`."""

import json
import logging
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import Annotated, Any

from typer import Argument, Option

import boxwood
from boxwood.api.frontend import OutputError, check_inputs, list_counts, plural
from boxwood.cli import options
from boxwood.cli.process import stdout_has_failed
from boxwood.cli.terminal import echo, echo_json

log = logging.getLogger(__name__)

_DEFAULT_MODEL = "everyday"
_MAX_REPEATED_INPUTS = 3  # in a suggested command

Inputs = Annotated[
    list[str],
    Argument(
        metavar="INPUT...",
        help="Images, videos, folders or patterns; or camera:0, or a stream's URL.",
    ),
]


def detect(
    inputs: Inputs,
    models: Annotated[
        list[str] | None,
        Option(
            "--model",
            metavar="MODEL",
            help=f"{options.MODEL_HELP} Repeat it to run several.  [default: everyday]",
        ),
    ] = None,
    find: options.Find = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write every box: .json (COCO), .csv or .jsonl.")
    ] = None,
    counts: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Write each image's count of each class.")
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the boxes into this folder.")
    ] = None,
    crop: Annotated[
        Path | None, Option(metavar="DIR", help="Save each object here, in its class's folder.")
    ] = None,
    blur: Annotated[
        bool, Option("--blur", help="With --draw: blur the objects, and draw no boxes.")
    ] = False,
    classes: Annotated[
        str | None, Option(metavar="A,B", help="The classes to report.  [default: all but parts]")
    ] = None,
    regions: options.Regions = None,
    ignore: options.Ignore = None,
    threshold: options.Threshold = None,
    pixel_size: options.PixelSize = None,
    every: options.Every = 1,
    frames: options.Frames = None,
    settings: options.Settings = None,
    threads: options.Threads = None,
    device: options.Device = None,
    cluster: options.Cluster = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Find objects in images and video."""
    wanted_frames = options.parse_frames(frames, every)
    check_inputs(inputs)
    default = _DEFAULT_MODEL if find is None else None
    if default and not models:
        log.info(options.DEFAULT_MODEL_NOTE)
    names: Sequence[str | None] = models or [default]
    run = boxwood.detect(
        inputs,
        [options.load_model(one, settings, threads, device, find) for one in names],
        out=out,
        counts=counts,
        draw=draw,
        crop=crop,
        blur=blur,
        regions=regions or (),
        ignore=ignore or (),
        classes=options.parse_names(classes),
        threshold=threshold,
        pixel_size=pixel_size,
        frames=wanted_frames,
        threads=threads,
        cluster=cluster,
        force=force,
    )
    with run:
        if out or counts:
            run.finish()
        elif as_json:
            _echo_all_rows(run, "detections", boxwood.DetectionResult.to_dicts)
        else:
            _echo_each_image(run, _describe_objects, has_outputs=bool(draw or crop))
    if out or counts or not as_json:
        _echo_summary(run, _describe_totals(run), as_json=as_json, is_quiet=bool(out or counts))
    if not run.counts.total() and find is None:  # otherwise the verdict has said what to do
        _suggest_next_command(inputs, models or [], threshold)


def _suggest_next_command(inputs: list[str], models: list[str], threshold: float | None) -> None:
    """After a run that found nothing. A URL is not repeated, since it may hold a password."""
    sys.stdout.flush()  # so that the advice follows the results where both go to one pipe
    if len(inputs) > _MAX_REPEATED_INPUTS or any(":/" in name or "@" in name for name in inputs):
        inputs = ["INPUT"]
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    command = ["boxwood", "detect", *inputs]
    if not models:
        log.info(
            "Nothing was found. To look for 80 kinds of object, with a slower detector that "
            "needs the [hub] extra and is downloaded once (167 MB):\n  %s\n"
            "To detect objects of your own, label some images and run:\n  boxwood train FOLDER",
            join([*command, "--model", "coco"]),
        )
    elif threshold is None:
        for model in models:
            command += ["--model", model]
        log.info(
            "Nothing passed the model's thresholds. To see weaker detections:\n  %s",
            join([*command, "--threshold", "0.1"]),
        )


def _describe_objects(found: "boxwood.DetectionResult") -> str:
    return list_counts(Counter(found.names).items()) or "nothing"


def _echo_each_image(
    run: "boxwood.Run[Any]", describe: Callable[[Any], str], *, has_outputs: bool
) -> None:
    for result in run:
        origin = result.source
        if isinstance(result, boxwood.Segment):
            origin = f"{origin}, {result.start:.2f} to {result.end:.2f} s"
        elif result.frame is not None:
            origin = f"{origin}, frame {result.frame}"
        if result.time is not None:
            origin = f"{origin} at {result.time:.2f} s"
        echo(f"{origin}: {describe(result)}")
        sys.stdout.flush()  # another program may be following a camera through a pipe
        if stdout_has_failed() and not has_outputs:
            return


def _echo_all_rows(
    run: "boxwood.Run[Any]",
    key: str,
    rows_of: Callable[[Any], list[Any]],
    results: Iterable[Any] | None = None,
) -> None:
    """The rows wait on disk, so that memory stays flat and a failure prints no partial JSON."""
    try:
        with TemporaryFile("w+", encoding="ascii") as rows:
            separator = "\n"
            for result in results or run:
                for row in rows_of(result):
                    rows.write(f"{separator}  {json.dumps(row)}")
                    separator = ",\n"
            rows.seek(0)
            sys.stdout.write(json.dumps(_summary(run)).removesuffix("}") + f', "{key}": [')
            shutil.copyfileobj(rows, sys.stdout)
            sys.stdout.write("\n]}\n")
    except OSError as error:
        raise OutputError(
            f"{gettempdir()}: cannot be written ({error.strerror}). Free some space, or use --out."
        ) from error


def _summary(run: "boxwood.Run[Any]") -> dict[str, Any]:
    return {"images": run.images + run.frames, "counts": run.counts}


def _describe_totals(run: "boxwood.Run[Any]") -> str:
    inputs = [plural(n, noun) for n, noun in [(run.images, "image"), (run.frames, "frame")] if n]
    if not run.counts.total():
        return f"Found nothing in {' and '.join(inputs)}."
    objects = plural(run.counts.total(), "object")
    return f"Found {objects} in {' and '.join(inputs)}: {list_counts(run.counts.items())}."


def classify(
    inputs: Inputs,
    model: Annotated[
        str, Option("--model", metavar="MODEL", help="A .boxwood or .onnx classifier.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write every probability: .csv, .json or .jsonl.")
    ] = None,
    sort: Annotated[
        Path | None, Option(metavar="DIR", help="Copy each file here, into its class's folder.")
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Draw heat maps, or captioned videos, here.")
    ] = None,
    threshold: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            metavar="X",
            help="Under this, answer unsure; if multi-label, omit a class.",
        ),
    ] = None,
    every: options.Every = 1,
    frames: options.Frames = None,
    fps: Annotated[
        float | None,
        Option(metavar="X", help="The frame rate of videos that state none, or a wrong one."),
    ] = None,
    settings: options.Settings = None,
    threads: options.Threads = None,
    device: options.Device = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Give an image or a clip a class, and a longer video a timeline."""
    wanted_frames = options.parse_frames(frames, every)
    check_inputs(inputs)
    run = boxwood.classify(
        inputs,
        options.load_model(model, settings, threads, device),
        out=out,
        sort=sort,
        draw=draw,
        threshold=threshold,
        frames=wanted_frames,
        fps=fps,
        force=force,
    )
    echo_answers(
        run,
        "Classified",
        _describe_class,
        as_json=as_json,
        is_quiet=bool(out),
        has_outputs=bool(draw or sort),
    )


def inspect(
    inputs: Inputs,
    model: Annotated[
        str, Option("--model", metavar="MODEL", help="A .boxwood or .onnx anomaly detector.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write every verdict: .csv, .json or .jsonl.")
    ] = None,
    sort: Annotated[
        Path | None, Option(metavar="DIR", help="Copy each image here, into its verdict's folder.")
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Draw heat maps and boxes into this folder.")
    ] = None,
    regions: options.Regions = None,
    ignore: options.Ignore = None,
    threshold: Annotated[
        float | None,
        Option(min=0, max=1, metavar="X", help="The lowest defective score.  [default: its own]"),
    ] = None,
    every: options.Every = 1,
    frames: options.Frames = None,
    threads: options.Threads = None,
    device: options.Device = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Find defects, with a model that has seen only good images."""
    wanted_frames = options.parse_frames(frames, every)
    check_inputs(inputs)
    run = boxwood.inspect(
        inputs,
        options.load_model(model, None, threads, device),
        out=out,
        sort=sort,
        draw=draw,
        regions=regions or (),
        ignore=ignore or (),
        threshold=threshold,
        frames=wanted_frames,
        force=force,
    )
    echo_answers(
        run,
        "Inspected",
        lambda result: result.summary,
        as_json=as_json,
        is_quiet=bool(out),
        has_outputs=bool(draw or sort),
    )


def echo_answers(
    run: "boxwood.Run[Any]",
    verb: str,
    describe: Callable[[Any], str],
    *,
    as_json: bool,
    is_quiet: bool,
    has_outputs: bool,
) -> None:
    """Show a run that gives one answer to each image, frame or segment, and then its totals."""
    with run:
        if is_quiet:
            run.finish()
        elif as_json:
            results = chain([*islice(run, 1)], run)  # the first result shows what kind they are
            key = "segments" if run.segments else "pictures"
            _echo_all_rows(run, key, lambda result: [result.to_dict()], results)
            return
        else:
            _echo_each_image(run, describe, has_outputs=has_outputs)
    if run.segments:
        count = plural(run.segments, "segment")
    else:
        noun = "frame" if run.frames and not run.images else "image"
        count = plural(run.images + run.frames, noun)
    totals = f"{verb} {count}: {list_counts(run.counts.items())}."
    _echo_summary(run, totals, as_json=as_json, is_quiet=is_quiet)


def _describe_class(result: "boxwood.ClassificationResult | boxwood.MultiLabelResult") -> str:
    if isinstance(result, boxwood.MultiLabelResult):
        return result.summary
    if result.is_novel:
        novelty = "" if result.novelty is None else f" (novelty {result.novelty:.2f})"
        return f"{result.name}, unlike the training images{novelty}"
    words = f"{result.name} {result.probability:.2f}"
    if result.spread is not None:
        words += f", spread {result.spread:.2f}, uncertainty {result.uncertainty:.2f}"
    return words if result.is_sure else f"{words}, unsure"


def _echo_summary(run: "boxwood.Run[Any]", totals: str, *, as_json: bool, is_quiet: bool) -> None:
    """The totals are left out if they would repeat the line of a single image."""
    if as_json:
        echo_json(_summary(run))
        return
    if is_quiet or run.images + run.frames + run.segments > 1:
        echo(totals)
    for path in run.written:
        echo(f"Wrote {path}")
