"""The command `segment`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import boxwood
from boxwood.api.frontend import check_inputs
from boxwood.cli import options
from boxwood.cli.prediction import Inputs, echo_answers


def segment(
    inputs: Inputs,
    model: Annotated[
        str, Option("--model", metavar="MODEL", help="A .boxwood or .onnx semantic segmenter.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the measurements: .csv, .json or .jsonl.")
    ] = None,
    masks: Annotated[
        Path | None, Option(metavar="DIR", help="Write each image's classes here, as a PNG mask.")
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the regions into this folder.")
    ] = None,
    pixel_size: options.PixelSize = None,
    threshold: options.Threshold = None,
    every: options.Every = 1,
    frames: options.Frames = None,
    settings: options.Settings = None,
    threads: options.Threads = None,
    device: options.Device = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Give each pixel a class, and measure regions such as cracks, rust or water."""
    wanted_frames = options.parse_frames(frames, every)
    check_inputs(inputs)
    run = boxwood.segment(
        inputs,
        options.load_model(model, settings, threads, device),
        out=out,
        masks=masks,
        draw=draw,
        pixel_size=pixel_size,
        threshold=threshold,
        frames=wanted_frames,
        force=force,
    )
    has_outputs = bool(masks or draw)
    echo_answers(
        run, "Segmented", _describe, as_json=as_json, is_quiet=bool(out), has_outputs=has_outputs
    )


def _describe(result: "boxwood.SegmentationResult") -> str:
    unit, area_unit = ("px", "px") if result.pixel_size is None else ("mm", "mm2")
    parts = []
    for name in result.names:
        area, share, length, width = result.measurements[name]
        part = f"{name} {share:.1%}, {_rounded(area)} {area_unit}"
        if length and width:
            part += f", {_rounded(length)} {unit} long and {_rounded(width)} {unit} wide"
        parts.append(part)
    return "; ".join(parts) or "nothing"


def _rounded(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
