"""The commands that search by example: `index` and `search`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import boxwood
from boxwood.api.frontend import UsageError, plural
from boxwood.cli import options
from boxwood.cli.terminal import echo, echo_json, echo_table


def index(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Images, in any subfolders.")],
    out: Annotated[
        Path, Option(metavar="INDEX", help="The file to write, or to bring up to date.")
    ],
    threads: options.Threads = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Prepare a folder of images for `search`."""
    count = len(boxwood.index(folder, out, threads=threads, force=force))
    if as_json:
        echo_json({"index": str(out), "images": count})
    else:
        echo(f"Wrote {out}, with {plural(count, 'image')}.")


def search(
    index: Annotated[Path, Argument(metavar="INDEX", help="A file that `boxwood index` wrote.")],
    queries: Annotated[list[str], Argument(metavar="IMAGE...", help="What to look for.")],
    top: Annotated[int, Option(min=1, metavar="N", help="The most matches for each query.")] = 10,
    box: Annotated[
        str | None, Option(metavar="X0,Y0,X1,Y1", help="Look for this part of the image alone.")
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Draw a sheet of each query's matches here.")
    ] = None,
    folder: Annotated[
        Path | None, Option(metavar="DIR", help="Where the indexed images are, if they moved.")
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Find the indexed images that show the same object or place."""
    edges = _parse_box(box) if box else None
    found = boxwood.search(
        index, queries, top=top, box=edges, draw=draw, folder=folder, force=force
    )
    if as_json:
        echo_json([{"query": q, "matches": list(map(_as_row, found[q]))} for q in found])
        return
    for query, matches in found.items():
        if not matches:
            echo(f"{query}: nothing in the index matches it.")
            continue
        echo(f"{query}:")
        rows = [
            (m.path.as_posix(), "" if m.is_direct else "through another", m.score) for m in matches
        ]
        echo_table(["match", "", "points"], rows, left=2)


def _as_row(match: Any) -> dict[str, object]:
    return {
        "path": match.path.as_posix(),
        "score": match.score,
        "direct": match.is_direct,
        "outline": match.outline.round(1).tolist(),
    }


def _parse_box(text: str) -> tuple[float, float, float, float]:
    try:
        x0, y0, x1, y1 = map(float, text.split(","))
    except ValueError:
        raise UsageError(f"--box {text}: write four numbers of pixels, as 10,20,200,150.") from None
    return x0, y0, x1, y1
