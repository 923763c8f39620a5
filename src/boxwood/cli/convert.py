import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from boxwood.cli import options
from boxwood.cli.terminal import say, say_json

log = logging.getLogger(__name__)


def convert(
    data: options.Data,
    out: Annotated[Path, Argument(metavar="OUT", help="A new or empty folder.")],
    to: Annotated[str, Option(metavar="FORMAT", help="coco, voc, yolo, cvat or csv.")],
    format: options.Format = None,
    reading: options.Reading = None,
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write a data set, with its pictures and splits, in another format."""
    from boxwood.workflows import converting
    from boxwood.workflows.checking import UNREAD_KINDS

    converting.target_named(to)
    dataset = options.open_data(data, format, reading)
    losses = converting.convert(dataset, out, to, threads=threads, force=force)
    for problem in dataset.problems:
        if problem.kind in UNREAD_KINDS:
            log.error("%s", problem)
    if as_json:
        say_json({"out": str(out), "format": to.lower(), "images": len(dataset), "lost": losses})
    else:
        say(f"Wrote {len(dataset)} pictures to {out}")
