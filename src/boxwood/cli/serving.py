"""The commands that answer over HTTP: `serve`, `watch` and `studio`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import boxwood
from boxwood.cli import options
from boxwood.cli.process import limit_exit_time
from boxwood.cli.terminal import echo

_Host = Annotated[
    str,
    Option(
        metavar="ADDRESS",
        help="Where to listen. Beyond loopback, requests need the token in BOXWOOD_TOKEN, "
        "or one that is generated.",
    ),
]
_Port = Annotated[int, Option(min=0, max=65535, metavar="N", help="The port; 0 takes a free one.")]


def serve(
    model: Annotated[str, Argument(metavar="MODEL", help=options.MODEL_HELP)],
    host: _Host = "127.0.0.1",
    port: _Port = 8000,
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
    limit_exit_time()


def watch(
    site: Annotated[
        Path, Argument(metavar="SITE.yaml", help="The cameras, the rules and the receivers.")
    ],
    check: Annotated[
        bool, Option("--check", help="Name the file's mistakes, and start nothing.")
    ] = False,
    host: _Host = "127.0.0.1",
    port: _Port = 8000,
    threads: options.Threads = None,
) -> None:
    """Run many cameras unattended: count, store and send their events, and show a page."""
    if check:
        echo(boxwood.check_site(site))
        return
    boxwood.run_watch(site, host=host, port=port, threads=threads, on_ready=_echo_at_once)
    limit_exit_time()


def studio(
    data: Annotated[
        Path,
        Argument(metavar="FOLDER", help="Images, a video, a labelled data set, or a project."),
    ],
    find: options.Find = None,
    model: options.ZeroShotModel = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The project's folder.  [default: FOLDER-studio]"),
    ] = None,
    port: _Port = 0,
    no_browser: Annotated[
        bool, Option("--no-browser", help="Print the address, and do not open it.")
    ] = False,
    no_labels: Annotated[
        bool, Option("--no-labels", help="Start a new project without the data's labels.")
    ] = False,
    most: Annotated[
        int | None,
        Option(min=1, metavar="N", help="The most frames to take from each video.  [default: 150]"),
    ] = None,
    format: options.Format = None,
    read: options.ReadOptions = None,
) -> None:
    """Label images in the browser, while a model proposes the rest."""
    read_options = options.parse_read_options(read)
    if format:
        read_options["format"] = format
    boxwood.run_studio(
        data,
        find=find,
        model=model,
        out=out,
        port=port,
        browser=not no_browser,
        labels=not no_labels,
        most=most,
        on_ready=_echo_at_once,
        **read_options,
    )
    limit_exit_time()


def _echo_at_once(announcement: object) -> None:
    echo(str(announcement))
    sys.stdout.flush()  # a supervisor may be reading it through a pipe
