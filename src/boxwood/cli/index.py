from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from boxwood.cli import options
from boxwood.cli.terminal import say, say_json


def index(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Pictures, in any subfolders.")],
    out: Annotated[
        Path, Option(metavar="INDEX", help="The file to write, or to bring up to date.")
    ],
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Prepare a folder of pictures for `search`."""
    from boxwood.workflows import indexing

    count = len(indexing.index(folder, out, threads=threads, force=force))
    if as_json:
        say_json({"index": str(out), "images": count})
    else:
        say(f"Wrote {out}, with {count} pictures.")
