"""The command that serves a model over HTTP: `serve`."""

import sys
from typing import Annotated

from typer import Argument, Option

import boxwood
from boxwood.cli import options
from boxwood.cli.terminal import echo


def serve(
    model: Annotated[str, Argument(metavar="MODEL", help=options.MODEL_HELP)],
    host: Annotated[
        str,
        Option(
            metavar="ADDRESS",
            help="Where to listen. Beyond loopback, requests need the token in BOXWOOD_TOKEN, "
            "or one that is generated.",
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="The port; 0 takes a free one.")
    ] = 8000,
    max_queue: Annotated[
        int, Option(min=0, metavar="N", help="How many images may wait for a core.")
    ] = 64,
    max_megabytes: Annotated[float, Option(metavar="X", help="The largest upload.")] = 32,
    max_megapixels: Annotated[float, Option(metavar="X", help="The largest image.")] = 64,
    settings: options.Settings = None,
    threads: options.Threads = None,
    device: options.Device = None,
) -> None:
    """Answer HTTP requests with a model: POST an image to /predict."""
    boxwood.serve(
        model,
        host=host,
        port=port,
        max_queue=max_queue,
        max_megabytes=max_megabytes,
        max_megapixels=max_megapixels,
        threads=threads,
        device=device,
        on_ready=_echo_at_once,
        **options.parse_settings(settings, boxwood.serve),
    )


def _echo_at_once(announcement: object) -> None:
    echo(str(announcement))
    sys.stdout.flush()  # a supervisor may be reading it through a pipe
