"""One reader for tables of labels, in CSV or JSON Lines, and what their columns are called."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from boxwood.data.formats.parsing import DELIMITERS, TITLE_ROWS, is_number, read_csv
from boxwood.data.formats.tree import ascii_start
from boxwood.data.text import read_lines
from boxwood.io.images import IMAGE_SUFFIXES

Row = dict[str, str]

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
# Spellings by `column_key`, the most telling first.
IMAGE_COLUMNS = (
    *("filename", "filepath", "filepaths", "imagepath", "imgpath", "imagefile", "imagefilename"),
    *("imagename", "imgname", "file", "fname", "path", "image", "images", "img", "imageurl"),
    *("imageid", "imgid", "fileid", "idcode", "frame", "name", "id"),
)
CLASS_COLUMNS = (
    *("class", "classname", "label", "labelname", "labels", "category", "categoryname"),
    *("categories", "classes", "name", "classid", "categoryid", "labelid", "target", "cls"),
)
SPLIT_COLUMNS = ("split", "subset", "dataset", "set")
_SCORE_COLUMNS = ("score", "confidence", "conf", "probability", "detections")
_SAMPLED_BYTES = 1 << 16


def column_key(title: str) -> str:
    """`Image ID`, `image_id` and `ImageID` are all `imageid`."""
    return re.sub(r"[\s_.#()-]", "", title.casefold())


def is_image_name(text: str) -> bool:
    return PurePosixPath(text.strip()).suffix.lower() in IMAGE_SUFFIXES


@dataclass(frozen=True, slots=True)
class Table:
    """A table as its first rows show it. Without a header, `columns` is empty."""

    file: Path
    columns: tuple[str, ...]  # by `column_key`
    sample: list[list[str]]  # the first rows, reduced to ASCII

    def column(self, spellings: Sequence[str], but: str | None = None) -> str | None:
        return next((name for name in spellings if name in self.columns and name != but), None)

    @property
    def image_column(self) -> str | None:
        """The column whose cells are image files, else the one that is named like it."""
        first = dict(zip(self.columns, self.sample[0] if self.sample else (), strict=False))
        files = [name for name, cell in first.items() if is_image_name(cell)]
        named = [name for name in IMAGE_COLUMNS if name in self.columns]
        return next(iter([name for name in named if name in files] or files or named), None)

    @property
    def has_scores(self) -> bool:
        """Whether it looks like a model's results."""
        return self.column(_SCORE_COLUMNS) is not None

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Line numbers, and cells by column."""
        if self.file.suffix.lower() == ".jsonl":
            for place, line in read_lines(self.file):
                try:
                    yield from ((place, row) for row in _flattened(line))
                except msgspec.DecodeError as error:
                    raise ValueError(f"line {place}: {error}. Correct it.") from error
        else:
            # Only ASCII titles are known for certain from the sample.
            known = {*IMAGE_COLUMNS, *CLASS_COLUMNS, "xmin", "ymin", "xmax", "ymax"}
            columns = [name for name in self.columns if name in known]
            yield from read_csv(self.file, columns or [self.image_column or ""], key=column_key)


def peek(file: Path) -> Table | None:
    """The table in a file, if it names images. Only the start of the file is read."""
    lines = ascii_start(file, _SAMPLED_BYTES).decode().split("\n")
    lines = [line for line in lines if line.strip()]
    try:
        if file.suffix.lower() == ".jsonl":
            rows = [row for line in lines[:-1] or lines for row in _flattened(line)]
            titles = [*dict.fromkeys(title for row in rows for title in row)]
            cells = [[row.get(title, "") for title in titles] for row in rows]
            table = Table(file, tuple(titles), cells)
            return table if table.image_column else None
        tables = [_peek_csv(file, lines, delimiter) for delimiter in DELIMITERS]
    except (csv.Error, msgspec.DecodeError, RecursionError):
        return None
    return max(filter(None, tables), key=lambda table: len(table.columns), default=None)


def _peek_csv(file: Path, lines: list[str], delimiter: str) -> Table | None:
    parsed = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [[cell.strip() for cell in row] for row in islice(parsed, 1000) if any(row)]
    for place, cells in enumerate(rows[:TITLE_ROWS]):
        if sum(map(bool, cells)) < 2:
            continue
        if any(map(is_image_name, cells)):
            return Table(file, (), rows[place:]) if is_image_name(cells[0]) else None
        table = Table(file, tuple(map(column_key, cells)), rows[place + 1 :])
        below = table.sample[0] if table.sample else []
        is_title = len(below) > 1 and not {*map(column_key, below)}.isdisjoint(IMAGE_COLUMNS[:6])
        if table.image_column and not is_title and not all(map(is_number, cells)):
            return table
    return None


def _flattened(line: str) -> list[Row]:
    """A JSON line as rows: one for each of Hugging Face's `objects`, or one for the image."""
    record = msgspec.json.decode(line, type=dict[str, Any])
    objects = record.pop("objects", None)
    if isinstance(objects, dict):  # parallel lists
        lists = {key: values for key, values in objects.items() if isinstance(values, list)}
        objects = [dict(zip(lists, row, strict=True)) for row in zip_longest(*lists.values())]
    if not isinstance(objects, list):
        objects = [{}]
    merged = [record | own for own in objects or [{"bbox": None}] if isinstance(own, dict)]
    return [{column_key(key): _cell(value) for key, value in row.items()} for row in merged]


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value in (None, []) else str(value).strip()
