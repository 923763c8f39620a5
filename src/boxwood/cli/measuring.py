"""The commands that measure a camera or a surface: `calibrate` and `normals`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import boxwood
from boxwood.api.frontend import UsageError, plural
from boxwood.cli import options
from boxwood.cli.terminal import echo, echo_json


def calibrate(
    out: Annotated[Path, Option(metavar="FILE", help="The camera file: .yml, .xml or .json.")],
    inputs: Annotated[
        list[str] | None,
        Argument(
            metavar="INPUT...",
            help="Images or a video of a board; without --board, of the scene.",
        ),
    ] = None,
    board: Annotated[
        str | None, Option(metavar="9x6", help="The inner corners or circles, each way.")
    ] = None,
    square: Annotated[
        float | None, Option(metavar="MM", help="The side of a square, to record in the file.")
    ] = None,
    ground: Annotated[
        Path | None,
        Option(metavar="FILE", help="Four or more ground points: x, y in pixels; x, y in metres."),
    ] = None,
    point: Annotated[
        list[str] | None,
        Option(metavar="X,Y=X,Y", help="In place of --ground: a pixel and its position in metres."),
    ] = None,
    camera: Annotated[
        Path | None, Option(metavar="FILE", help="In place of --board: an earlier calibration.")
    ] = None,
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Measure a camera's lens with a board, and its ground plane."""
    if ground and point:
        raise UsageError("Give either --ground or --point, not both.")
    points = [text.replace("=", ",").split(",") for text in point] if point else None
    values = boxwood.calibrate(
        inputs or (),
        out,
        board=board,
        square=square,
        ground=ground or points,
        camera=camera,
        threads=threads,
        force=force,
    ).as_dict()
    if as_json:
        echo_json(values)
        return
    for sentence in _describe(values):
        echo(sentence)
    echo(f"Wrote {out}, for images of {values['width']} x {values['height']} pixels.")


def _describe(values: dict[str, Any]) -> Iterator[str]:
    if "error" in values:
        views, error = plural(len(values["used"]), "view"), values["error"]
        yield f"Calibrated from {views}, with a reprojection error of {error:.2f} pixels."
        yield "Focal length {fx:.1f}, {fy:.1f}; centre {cx:.1f}, {cy:.1f}.".format(**values)
    if "ground" not in values:
        return
    if (error := values["ground"]["error"]) is None:
        yield "Added the ground plane. Four points always fit: a fifth would show their error."
    else:
        yield f"Added the ground plane, with an error of {error:.3f} m."
    if "fx" not in values:
        yield "The lens is taken to have no distortion. --board or --camera corrects for it."


def normals(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="One image for each light, or their folder.")
    ],
    lights: Annotated[
        Path, Option(metavar="FILE", help="A row for each image: x right, y up, z to the camera.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for normals, albedo and relief.")],
    name: Annotated[
        str | None,
        Option(metavar="PART", help="Write DIR/relief/PART.png and so on, to collect many parts."),
    ] = None,
    gamma: Annotated[
        float | None,
        Option(metavar="X", help="The images' gamma.  [default: 2.2 for JPEG and HEIC, else 1]"),
    ] = None,
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Show scratches and dents, from images under known lights."""
    surface = boxwood.normals(
        inputs, lights, out, name=name, gamma=gamma, threads=threads, force=force
    )
    height, width = surface.albedo.shape
    if as_json:
        echo_json({"out": str(out), "width": width, "height": height})
    else:
        echo(f"Wrote the normals, albedo and relief of {width} x {height} pixels to {out}.")
