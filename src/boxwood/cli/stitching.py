"""The command that joins overlapping images: `stitch`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import boxwood
from boxwood.api.frontend import list_counts, plural
from boxwood.cli import options
from boxwood.cli.terminal import echo, echo_json


def stitch(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Images, folders or patterns, in any order.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The mosaic to write: .png or .jpg.")],
    mode: Annotated[
        str,
        Option(metavar="NAME", help="panorama if the camera turned, flat if it moved, or auto."),
    ] = "auto",
    overlap: Annotated[
        float | None,
        Option(metavar="X", help="For a repeating pattern: the tiles' overlap, such as 0.3."),
    ] = None,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="A detector to run on the mosaic.")
    ] = None,
    threshold: options.Threshold = None,
    draw: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the mosaic with the boxes on it.")
    ] = None,
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Join overlapping images into a panorama or a flat mosaic."""
    mosaic = boxwood.stitch(
        inputs,
        out,
        mode=mode,
        overlap=overlap,
        model=model,
        threshold=threshold,
        draw=draw,
        threads=threads,
        force=force,
    )
    if as_json:
        echo_json(mosaic.as_dict())
        return
    joined, size = plural(len(mosaic.used), "image"), f"{mosaic.width} x {mosaic.height}"
    echo(f"Wrote {out}: {joined} joined in {mosaic.mode} mode, {size} pixels.")
    if mosaic.detections is not None:
        echo(f"Found {list_counts(Counter(mosaic.detections.names).items()) or 'nothing'}.")
