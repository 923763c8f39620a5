"""What YOLO, KITTI, DOTA and VisDrone share: a text file for each image, and a row for each box."""

import re
from collections.abc import Callable
from pathlib import Path

from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.matching import folder_split
from boxwood.data.formats.parsing import split_cells
from boxwood.data.formats.tree import starts_like
from boxwood.data.text import read_lines
from boxwood.runtime.events import track

RowReader = Callable[[Draft, int, int, list[str]], None]  # draft, entry, line number, cells

_IMAGE_FOLDERS = {
    **dict.fromkeys(["labels", "labeltxt", "annotations"], "images"),
    "label_2": "image_2",
    "label_02": "image_02",
}
_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?):", re.IGNORECASE)  # DOTA's


def read_text_rows(
    draft: Draft, files: list[Path], pattern: str, read_row: RowReader, *, fractions: bool = False
) -> None:
    """Add each file's image and rows. Skip files with no image and no row like `pattern`."""
    for file in track(files, "Reading labels", len(files)):
        with draft.reading(file):
            path = _image_of(draft, file)
            if path is None and not starts_like(file, pattern):
                draft.label_files.pop()
                continue
            image = draft.add_image(Entry(file, file.stem, path, fractions=fractions))
            for place, line in read_lines(file):
                try:
                    if not _HEADER.match(line) and (cells := split_cells(line)):
                        read_row(draft, image, place, cells)
                except ValueError as error:
                    draft.refuse(file, f"line {place}", str(error))


def _image_of(draft: Draft, file: Path) -> Path | None:
    parts = [*file.parts[:-1], file.stem]
    for depth in reversed(range(len(parts) - 1)):
        if folder := _IMAGE_FOLDERS.get(parts[depth].lower()):
            parts[depth] = folder
            break
    path = draft.locate(file, "/".join(parts))
    if path and len({folder_split(path), folder_split(file)} - {None}) > 1:
        return None  # an image of the same name in another split
    return path
