import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from boxwood.cli import options
from boxwood.cli.terminal import say, say_json, say_table
from boxwood.errors import PictureError, UsageError

if TYPE_CHECKING:
    from boxwood.media.pictures import Rgb
    from boxwood.retrieval.index import Match

log = logging.getLogger(__name__)


def search(
    index: Annotated[Path, Argument(metavar="INDEX", help="A file that `boxwood index` wrote.")],
    queries: Annotated[list[str], Argument(metavar="PICTURE...", help="What to look for.")],
    top: Annotated[int, Option(min=1, metavar="N", help="The most matches of each.")] = 10,
    box: Annotated[
        str | None, Option(metavar="X0,Y0,X1,Y1", help="Look for this part of the picture alone.")
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Draw a sheet of each query's matches here.")
    ] = None,
    folder: Annotated[
        Path | None, Option(metavar="DIR", help="Where the indexed pictures are, if they moved.")
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Find the indexed pictures that show the same object or place."""
    from boxwood.media.drawing import DRAWING
    from boxwood.media.inputs import find_pictures
    from boxwood.storage import check_outputs
    from boxwood.workflows.indexing import load_index
    from boxwood.workflows.outputs import logging_failure

    edges = _edges(box) if box else None
    opened, (pictures, problems) = load_index(index, folder=folder), find_pictures(queries)
    for problem in problems:
        log.error("%s", problem)
    indexed = (opened.collection.folder / entry.name for entry in opened.collection.entries)
    sheets = [(draw / picture.relative, DRAWING) for picture in pictures] if draw else []
    check_outputs(sheets, [index, *(picture.path for picture in pictures), *indexed], force=force)
    results: list[dict[str, Any]] = []
    for picture in pictures:
        if (rgb := _read(picture.path)) is None:
            continue
        matches = opened.search(rgb, top=top, box=edges)
        rows = [
            {
                "path": m.path.as_posix(),
                "score": m.score,
                "direct": m.is_direct,
                "outline": m.outline.round(1).tolist(),
            }
            for m in matches
        ]
        results.append({"query": picture.name, "matches": rows})
        if draw and matches:
            with logging_failure(draw):
                _draw(draw / picture.relative, rgb, edges, matches)
        if not as_json:
            say(f"{picture.name}:{'' if matches else ' nothing in the index matches it.'}")
        if matches and not as_json:
            lines = [
                (row["path"], "" if row["direct"] else "through another", row["score"])
                for row in rows
            ]
            say_table(["match", "", "points"], lines, left=2)
    if as_json:
        say_json(results)


def _edges(text: str) -> tuple[float, float, float, float]:
    try:
        x0, y0, x1, y1 = map(float, text.split(","))
    except ValueError:
        raise UsageError(f"--box {text}: write four numbers of pixels, as 10,20,200,150.") from None
    return x0, y0, x1, y1


def _read(path: Path) -> "Rgb | None":
    from boxwood.media.pictures import read_picture, white_level

    try:
        return read_picture(path, white=white_level([path]))
    except PictureError as error:
        log.error("%s", error)
        return None


def _draw(path: Path, query: "Rgb", box: tuple[float, ...] | None, matches: list["Match"]) -> None:
    from boxwood.media.drawing import save_drawing
    from boxwood.media.sheets import contact_sheet, small_print

    x0, y0, x1, y1 = box or (0, 0, query.shape[1], query.shape[0])
    prints = [small_print(query, "Query", [(x0, y0), (x1, y0), (x1, y1), (x0, y1)])]
    for rank, match in enumerate(matches, 1):
        if (rgb := _read(match.path)) is not None:
            prints.append(
                small_print(rgb, f"{rank}. {match.path.name} ({match.score})", match.outline)
            )
    save_drawing(contact_sheet(prints), path)
