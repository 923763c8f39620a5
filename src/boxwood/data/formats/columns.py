"""Reading tables of labels, in CSV or JSON Lines, and recognising their columns by name."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from boxwood.data.formats.draft import Draft, Entry, splits_in
from boxwood.data.formats.parsing import DELIMITERS, TITLE_ROWS, is_number, read_csv
from boxwood.data.formats.tree import ascii_start
from boxwood.data.names import standard_split
from boxwood.data.text import read_lines
from boxwood.errors import LabelError
from boxwood.io.images import IMAGE_SUFFIXES

Row = dict[str, str]

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
# Column names as `column_key` gives them, the most specific first.
JOINED_COLUMNS = ("imageidclassid", "imagelabel")  # Kaggle's, with cells such as a.jpg_3
IMAGE_COLUMNS = (
    *("filename", "filepath", "filepaths", "imagepath", "imgpath", "imagefile", "imagefilename"),
    *("imagename", "imgname", "file", "fname", "path", "image", "images", "img", "imageurl"),
    *("imageid", "imgid", "fileid", "idcode", "frame", "name", "id"),
    *JOINED_COLUMNS,
)
CLASS_COLUMNS = (
    *("class", "classname", "label", "labelname", "labels", "category", "categoryname"),
    *("categories", "classes", "name", "classid", "categoryid", "labelid", "target", "cls"),
)
SPLIT_COLUMNS = ("split", "subset", "dataset", "set")
_SCORE_COLUMNS = ("score", "confidence", "conf", "probability", "detections", "novelty")
_SAMPLED_BYTES = 1 << 16
_SAMPLED_ROWS = 1000


def column_key(title: str) -> str:
    """`Image ID`, `image_id` and `ImageID` are all `imageid`."""
    return re.sub(r"[\s_.#()-]", "", title.casefold())


def is_image_name(text: str) -> bool:
    """Whether the text ends in an image's extension."""
    return PurePosixPath(text.strip()).suffix.lower() in IMAGE_SUFFIXES


@dataclass(frozen=True, slots=True)
class Table:
    """A table's header and first rows. Without a header, `columns` is empty."""

    file: Path
    columns: tuple[str, ...]  # by `column_key`
    sample: list[list[str]]  # the first rows, or all without a header; perhaps reduced to ASCII

    def column(self, spellings: Sequence[str], exclude: str | None = None) -> str | None:
        """The first of `spellings` that is a column, other than `exclude`."""
        return next((name for name in spellings if name in self.columns and name != exclude), None)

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
                    yield from ((place, row) for row in _flatten_json_line(line))
                except msgspec.DecodeError as error:
                    raise ValueError(f"line {place}: {error}. Correct it.") from error
        else:
            # Only ASCII titles are known for certain from the sample.
            known = {*IMAGE_COLUMNS, *CLASS_COLUMNS, "xmin", "ymin", "xmax", "ymax"}
            columns = [name for name in self.columns if name in known]
            yield from read_csv(self.file, columns or [self.image_column or ""], key=column_key)


def peek_table(file: Path) -> Table | None:
    """The table in a file, if it names images. Without a header, all rows are inspected."""
    if file.suffix.lower() == ".jsonl":
        return _peek_json_lines(file)
    table = _peek_delimited(file, _SAMPLED_BYTES)
    if table and not table.columns and file.stat().st_size > _SAMPLED_BYTES:
        return _peek_delimited(file, file.stat().st_size)
    return table


def open_table(file: Path) -> Table:
    """`peek_table`, for a file that must be a table of labels."""
    if table := peek_table(file):
        return table
    raise LabelError("has no header that names an image column, such as filename.")


def requested_class_column(draft: Draft, table: Table) -> str | None:
    """The column that the `class_field` option names, if it is set."""
    name = draft.options.class_field
    if name and column_key(name) not in table.columns:
        raise LabelError(f"has no column '{name}'. Choose from {', '.join(table.columns)}.")
    return column_key(name) if name else None


def row_entry(draft: Draft, table: Table, row: Row, name: str) -> Entry:
    """The image that a row names, in the split that the row or the file's name gives."""
    known = (standard_split(row.get(column, "")) for column in SPLIT_COLUMNS)
    split = next(filter(None, known), row.get("split"))
    splits = [split] if split else splits_in(table.file)
    return Entry(table.file, name, draft.locate(table.file, name), splits=splits)


def _peek_json_lines(file: Path) -> Table | None:
    def table_of(lines: Iterable[str]) -> Table:
        titles: dict[str, str] = {}
        rows: list[Row] = []
        for line in lines:
            with suppress(msgspec.DecodeError, RecursionError):  # its reader reports the line
                for row in _flatten_json_line(line):
                    titles |= row
                    if len(rows) < _SAMPLED_ROWS:
                        rows.append(row)
        return Table(file, tuple(titles), [[row.get(key, "") for key in titles] for row in rows])

    start = table_of(ascii_start(file, _SAMPLED_BYTES).decode().split("\n"))
    if start.columns and (start.has_scores or not start.image_column):
        return start if start.image_column else None
    try:
        table = table_of(line for _, line in read_lines(file))
    except LabelError:
        table = start
    return table if table.image_column else None


def _peek_delimited(file: Path, size: int) -> Table | None:
    lines = [line for line in ascii_start(file, size).decode().split("\n") if line.strip()]
    tables = []
    for delimiter in DELIMITERS:
        with suppress(csv.Error):
            tables.append(_split_lines(file, lines, delimiter))
    return max(filter(None, tables), key=lambda table: len(table.columns), default=None)


def _split_lines(file: Path, lines: list[str], delimiter: str) -> Table | None:
    parsed = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [[cell.strip() for cell in row] for row in parsed if any(row)]
    for place, cells in enumerate(rows[:TITLE_ROWS]):
        if sum(map(bool, cells)) < 2 and not (len(cells) > 1 and is_image_name(cells[0])):
            continue
        if any(map(is_image_name, cells)):
            return Table(file, (), rows[place:]) if is_image_name(cells[0]) else None
        table = Table(file, tuple(map(column_key, cells)), rows[place + 1 :])
        below = table.sample[0] if table.sample else []
        is_title = len(below) > 1 and not {*map(column_key, below)}.isdisjoint(IMAGE_COLUMNS[:6])
        if table.image_column and not is_title and not all(map(is_number, cells)):
            return table
    return None


def _flatten_json_line(line: str) -> list[Row]:
    """A JSON line as rows: one for each of Hugging Face's `objects`, or one for the image."""
    record = msgspec.json.decode(line, type=dict[str, Any])
    objects = record.pop("objects", None)
    if isinstance(objects, dict):  # parallel lists
        lists = {key: values for key, values in objects.items() if isinstance(values, list)}
        objects = [dict(zip(lists, row, strict=True)) for row in zip_longest(*lists.values())]
    if not isinstance(objects, list):
        objects = [{}]
    merged = [record | fields for fields in objects or [{"bbox": None}] if isinstance(fields, dict)]
    return [{column_key(key): _cell(value) for key, value in row.items()} for row in merged]


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value in (None, []) else str(value).strip()
