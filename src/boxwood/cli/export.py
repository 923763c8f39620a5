from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from boxwood.cli import options
from boxwood.cli.terminal import say, say_json


def export(
    model: Annotated[str, Argument(metavar="MODEL", help="A neural .boxwood model.")],
    out: Annotated[Path, Argument(metavar="OUT.onnx", help="The file to write.")],
    check: Annotated[
        list[Path] | None,
        Option(metavar="PICTURE", help="Also compare the two on this picture of your own."),
    ] = None,
    changes: options.Changes = None,
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write a network as one ONNX file, which runs without PyTorch."""
    from dataclasses import asdict

    from boxwood.media.pictures import read_picture
    from boxwood.workflows import exporting
    from boxwood.workflows.loading import ModelSource

    original = ModelSource(model, options.pairs(changes), "cpu").open(threads)
    pictures = [read_picture(path, white=original.card.white) for path in check or ()]
    agreement = exporting.export(original, out, pictures, force=force)
    if as_json:
        say_json({"model": str(out), **asdict(agreement)})
        return
    say(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB). It agrees with the original.")
