"""Searching an index for several query images, and drawing their matches."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from boxwood.api.index import load_index
from boxwood.io.drawing import DRAWING, contact_sheet, make_thumbnail, save_drawing
from boxwood.io.files import check_outputs
from boxwood.io.images import Rgb
from boxwood.io.inputs import InputFile
from boxwood.io.origin import Origin, drawing_path
from boxwood.io.source import ImageSource, Inputs, find_files, skip_failures
from boxwood.runtime.events import EventHandler, listening, reporting_output_failure, track

if TYPE_CHECKING:
    from boxwood.retrieval.index import Match


def search(
    index: str | os.PathLike[str],
    queries: Inputs,
    *,
    top: int = 10,
    box: Sequence[float] | None = None,
    draw: str | os.PathLike[str] | None = None,
    folder: str | os.PathLike[str] | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
) -> dict[str, list["Match"]]:
    """Find the indexed images that show the same object or place as each query.

    Args:
        index: A file that `boxwood.index` wrote.
        queries: Images, folders or patterns.
        top: The most matches for each query.
        box: x0, y0, x1, y1 in pixels, to search for that part of each query alone.
        draw: A folder for a contact sheet of each query's matches.
        folder: Where the indexed images are now, if they have moved without the index.
        force: Replace files in `draw` that are not drawings.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.

    Returns:
        By query, its matches with the best first.
    """
    opened, results = load_index(index, folder=folder), {}
    with listening(on_event):
        files = find_files(queries, videos=False)
        targets: dict[str, tuple[Path, Origin]] = {}
        if draw:
            indexed = [opened.collection.folder / e.name for e in opened.collection.entries]
            for file in files:
                origin = Origin.of_files([file.path])
                targets[file.name] = drawing_path(Path(draw, file.output_name), origin), origin
            sheets = [(path, DRAWING) for path, _ in targets.values()]
            check_outputs(sheets, [Path(index), *indexed, *(f.path for f in files)], force=force)
        images = track(ImageSource(files).map(lambda rgb: rgb), "Searching", len(files))
        for query, rgb in skip_failures(images):
            matches = results[query.name] = opened.search(rgb, top=top, box=box)
            if draw and matches:
                with reporting_output_failure(draw):
                    _draw_sheet(*targets[query.name], rgb, box, matches)
    return results


def _draw_sheet(
    path: Path, origin: Origin, query: Rgb, box: Sequence[float] | None, matches: list["Match"]
) -> None:
    x0, y0, x1, y1 = (0, 0, query.shape[1], query.shape[0]) if box is None else box
    thumbnails = [make_thumbnail(query, "Query", [(x0, y0), (x1, y0), (x1, y1), (x0, y1)])]
    for rank, match in enumerate(matches, 1):
        source = ImageSource([InputFile(match.path, str(match.path), Path(match.path.name))])
        for _, rgb in skip_failures(source.map(lambda rgb: rgb)):
            caption = f"{rank}. {match.path.name} ({match.score})"
            thumbnails.append(make_thumbnail(rgb, caption, match.outline))
    save_drawing(contact_sheet(thumbnails), path, origin)
