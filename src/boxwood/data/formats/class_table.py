"""Tables with a class for each image: file and label, Roboflow's, Hugging Face's metadata."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from boxwood.data.formats import folders
from boxwood.data.formats.columns import (
    CLASS_COLUMNS,
    IMAGE_COLUMNS,
    JOINED_COLUMNS,
    SPLIT_COLUMNS,
    TABLE_SUFFIXES,
    Row,
    Table,
    column_key,
    is_image_name,
    open_table,
    peek_table,
    requested_class_column,
    row_entry,
)
from boxwood.data.formats.draft import MULTI_LABEL, Draft
from boxwood.data.formats.matching import ImageMatcher
from boxwood.data.formats.parsing import is_number, read_rows, read_titles
from boxwood.data.formats.tree import Tree
from boxwood.errors import LabelError
from boxwood.runtime.text import abbreviate

_GEOMETRY = re.compile(
    r"[xy]\d*$|c[xy]$|[xy]m(in|ax)|.*(box|polygon|points|pixels|mask|segment|predictionstring)"
    r"|rle|annotations?$|geometry"
)
_NOT_CLASSES = {*IMAGE_COLUMNS, *SPLIT_COLUMNS, "", "width", "height", "index", "fold", "unnamed0"}
_NOT_CLASSES |= {"text", "caption"}
_NOT_CLASSES -= {*JOINED_COLUMNS}
_NOT_A_NAME = re.compile(r"[\[{].*|-?\d*[.,]\d*[1-9]\d*|(\d+ +){2,}\d+")  # a list or a measurement
_TAG_SEPARATORS = (r"\s*[|;]\s*", r"\s*[,+/&]\s*", r"\s+")  # the first never occur in class names
_REMEDY = "Say with --read class_field=NAME or, if folders are the classes, --format folders."
_FEW_TAGS = 20  # more distinct words than this, and than distinct cells, are not tags
_FEW_ROWS = 5  # with more rows, an all-distinct column is unlikely to be the class
_FLAGS = {"": False, "0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}


def find(tree: Tree) -> list[Path]:
    """The tables in a tree that give images a class, and have no boxes or scores."""
    files = [f for f in tree.ending(*TABLE_SUFFIXES) if "submission" not in f.name.lower()]
    tables = [table for table in map(peek_table, files) if table and _has_classes(table)]
    if tables and tree.images:
        matcher = ImageMatcher(tree.images)
        tables = [table for table in tables if _lists_images(table, matcher)]
    return [table.file for table in tables if not _is_unlabelled_test(table, tables)]


def _is_unlabelled_test(table: Table, others: list[Table]) -> bool:
    """Kaggle's test.csv has the columns of train.csv, less the class."""
    has_fewer_columns = any(set(table.columns) < set(other.columns) for other in others)
    return table.file.stem.lower() == "test" and has_fewer_columns


def _has_classes(table: Table) -> bool:
    if not table.columns:
        has_numbers = any(is_number(cell) for cells in table.sample for cell in cells[2:])
        return not has_numbers and any(any(cells[1:]) for cells in table.sample)
    if table.has_scores or _has_geometry(table):
        return False
    if table.image_column == "id" and len(table.sample) > 2:  # perhaps a list of the classes
        column = table.columns.index("id")
        rest = {(*cells[:column], *cells[column + 1 :]) for cells in table.sample}
        if len(rest) == len(table.sample) and len(table.columns) == 2:
            return False
    return bool(_value_columns(table))


def _has_geometry(table: Table) -> bool:
    """Whether it describes shapes. Roboflow's columns are classes, and one may be `box`."""
    return table.file.name != "_classes.csv" and any(map(_GEOMETRY.match, table.columns))


def _value_columns(table: Table) -> list[str]:
    skipped = {table.image_column, ""}
    if table.file.name != "_classes.csv":
        skipped |= _NOT_CLASSES - {"name"}
    return [name for name in table.columns if name not in skipped]


def _lists_images(table: Table, matcher: ImageMatcher) -> bool:
    column = table.columns.index(table.image_column) if table.image_column else 0
    names = [cells[column] for cells in table.sample if cells[column:]]
    return any(is_image_name(name) or matcher.has_match(name) for name in names)


def read_file(draft: Draft, file: Path) -> None:
    """Read one table, with or without a header."""
    table = open_table(file)
    if table.columns:
        _read_rows(draft, table, list(table.rows()))
    else:
        columns = "file", "class"
        lines = list(read_rows(file, lambda cells: len(cells) > 1))
        if place := next((line for line, cells in lines if any(cells[2:])), None):
            raise LabelError(
                f"line {place}: has more than an image and a class, and {MULTI_LABEL}. "
                "Keep one class, or add a header that names the columns."
            )
        rows = [(line, dict(zip(columns, cells, strict=False))) for line, cells in lines]
        _read_rows(draft, Table(file, columns, []), rows)


def _read_rows(draft: Draft, table: Table, rows: list[tuple[int, Row]]) -> None:
    image_column = table.image_column or ""
    # Take the columns from the rows, since the sampled header has lost its non-ASCII letters.
    table = replace(table, columns=tuple(dict.fromkeys(key for _, row in rows for key in row)))
    column = _class_column(draft, table, rows) if rows else None
    if column and draft.options.class_cells == "auto":
        _refuse_tags(column, {row.get(column, "") for _, row in rows})
    titles = _flag_titles(table) if rows and not column else {}
    field = draft.options.class_field or "class"
    images: dict[str, int] = {}
    for place, row in rows:
        with draft.reading(table.file, f"line {place}"):
            if not (name := row.get(image_column)):
                raise ValueError("names no image. Fill in its file name.")
            if column:
                classes = _parse_class(row.get(column, ""), column)
            else:
                classes = [title for key, title in titles.items() if _FLAGS[row[key].lower()]]
            if name not in images:
                images[name] = draft.add_image(row_entry(draft, table, row, name))
            draft.entries[images[name]].tags += tuple((field, value) for value in classes)


def _refuse_tags(column: str, cells: set[str]) -> None:
    """Refuse a column whose cells list several classes, such as `bicycle car person`."""
    for separator in _TAG_SEPARATORS:
        lists = {cell: [*filter(None, re.split(separator, cell))] for cell in sorted(cells)}
        several = [cell for cell, words in lists.items() if len(words) > 1]
        several = [cell for cell in several if not _NOT_A_NAME.fullmatch(cell)]
        is_certain = column == "tags" or separator == _TAG_SEPARATORS[0]
        if several and (is_certain or _are_tags([*filter(None, lists.values())])):
            raise LabelError(
                f"{column} '{several[0][:40]}' looks like several tags, and {MULTI_LABEL}. Keep "
                "one class for each image or, if each cell is one, add --read class_cells=whole."
            )


def _are_tags(lists: list[list[str]]) -> bool:
    """Whether the words of these distinct cells combine freely, unlike those of `red apple`."""
    several = [words for words in lists if len(words) > 1]
    alone = {words[0] for words in lists if len(words) == 1}
    combined = sum(all(word in alone or word.isdecimal() for word in words) for words in several)
    if 4 * combined >= len(several):
        return True
    counts = Counter(word for words in lists for word in set(words))
    recurring = [counts[word] > 1 for words in several for word in words]
    if 2 * sum(recurring) < len(recurring) or len(counts) > max(len(lists), _FEW_TAGS):
        return False
    # In class names, a last word (the noun) does not occur earlier too. Tags come in any order.
    ends = {words[-1] for words in lists}
    is_unordered = any(word in ends for words in several for word in words[:-1])
    is_alphabetical = all(words == sorted(words) for words in several)
    return is_unordered or (is_alphabetical and max(map(len, several)) > 2)


def _parse_class(cell: str, column: str) -> list[str]:
    if _NOT_A_NAME.fullmatch(cell):
        raise ValueError(
            f"{column} '{cell[:40]}' is not one class. If another column is the class, "
            "add --read class_field=NAME."
        )
    return [re.sub(r"^(\d+)\.0$", r"\1", cell)] if cell else []


def _class_column(draft: Draft, table: Table, rows: list[tuple[int, Row]]) -> str | None:
    """The column of class names; None where each class has a column of 0 and 1."""
    columns = _value_columns(table)
    if requested := requested_class_column(draft, table):
        return requested
    named = table.column(CLASS_COLUMNS, exclude=table.image_column)
    if named and table.file.name != "_classes.csv":
        return named
    are_flags = all(row.get(name, "?").lower() in _FLAGS for _, row in rows for name in columns)
    # Beside class folders, a table of 0 and 1 may as well hold counts of objects.
    has_class_folders = table.file.name != "_classes.csv" and bool(folders.find(draft.tree))
    if are_flags and len(columns) > 1 and not (has_class_folders or table.file.suffix == ".jsonl"):
        return None
    if len(columns) != 1:
        raise LabelError(f"which of {abbreviate(columns, 20)} is the class? {_REMEDY}")
    values = {row.get(columns[0]) for _, row in rows}
    if len(values) == len(rows) > _FEW_ROWS or has_class_folders:
        raise LabelError(f"is its column {columns[0]} the class? {_REMEDY}")
    return columns[0]


def _flag_titles(table: Table) -> dict[str, str]:
    """Class names as the header spells them, by column."""
    titles = read_titles(table.file, [table.image_column or ""], column_key)
    columns = set(_value_columns(table)) - {"unlabeled"}  # Roboflow's column for no class
    return {column_key(title): title for title in titles if column_key(title) in columns}
