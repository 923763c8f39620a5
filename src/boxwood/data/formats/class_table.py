"""Tables with the classes of each image: file and label, Roboflow's, Hugging Face's metadata."""

import ast
import logging
import re
from collections import Counter
from contextlib import suppress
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
from boxwood.data.formats.draft import Draft
from boxwood.data.formats.matching import ImageMatcher
from boxwood.data.formats.parsing import escape_cell, is_number, read_rows, read_titles
from boxwood.data.formats.tree import Tree
from boxwood.errors import LabelError
from boxwood.runtime.text import abbreviate

log = logging.getLogger(__name__)

_GEOMETRY = re.compile(
    r"[xy]\d*$|c[xy]$|[xy]m(in|ax)|.*(box|polygon|points|pixels|mask|segment|predictionstring)"
    r"|rle|annotations?$|geometry"
)
_NOT_CLASSES = {*IMAGE_COLUMNS, *SPLIT_COLUMNS, "", "width", "height", "index", "fold", "unnamed0"}
_NOT_CLASSES |= {"text", "caption"}
_NOT_CLASSES -= {*JOINED_COLUMNS}
_NOT_A_NAME = re.compile(r"[\[{].*|-?\d*[.,]\d*[1-9]\d*|(\d+ +){2,}\d+")  # a list or a measurement
_BARS, _COMMAS = r"\s*[|;]\s*", r"\s*,\s*"  # the first never occur in class names
_PLURAL_COLUMNS = "labels", "classes", "categories"
_TAG_SEPARATORS = _BARS, _COMMAS, r"\s*[+/&]\s*", r"\s+"
_REMEDY = "Say with --read class_field=NAME or, if folders are the classes, --format folders."
_FEW_TAGS = 20  # more distinct words than this, and than distinct cells, are not tags
_FEW_ROWS = 5  # with more rows, an all-distinct column is unlikely to be the class
_FLAGS = {"": False, "0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
_FLAGS |= {"no": False, "yes": True}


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
    """Whether it describes shapes. Columns of 0 and 1 are classes, and one may be `box`."""
    if table.file.name == "_classes.csv" or not any(map(_GEOMETRY.match, table.columns)):
        return False
    columns = _value_columns(table)
    rows = (dict(zip(table.columns, cells, strict=False)) for cells in table.sample)
    cells = {row.get(name, "").lower() for row in rows for name in columns}
    return len(columns) < 2 or "" in cells or not (cells and cells <= _FLAGS.keys())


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
        if lines and all(any(cells[2:]) for _, cells in lines):
            raise LabelError(
                "has more than an image and a class in every row. "
                "Add a header that names the columns."
            )
        rows = [
            (line, {"file": name, "class": cell})
            for line, (name, *cells) in lines
            for cell in cells or [""]
        ]
        _read_rows(draft, Table(file, columns, []), rows)


def _read_rows(draft: Draft, table: Table, rows: list[tuple[int, Row]]) -> None:
    image_column = table.image_column or ""
    # Take the columns from the rows, since the sampled header has lost its non-ASCII letters.
    table = replace(table, columns=tuple(dict.fromkeys(key for _, row in rows for key in row)))
    column = _class_column(draft, table, rows) if rows else None
    lists = {}
    if column and draft.options.class_cells != "whole":
        lists = _split_cells(draft, table.file, column, {row.get(column, "") for _, row in rows})
    titles = _flag_titles(table) if rows and not column else {}
    field = draft.options.class_field or "class"
    images: dict[str, int] = {}
    for place, row in rows:
        with draft.reading(table.file, f"line {place}"):
            if not (name := row.get(image_column)):
                raise ValueError("names no image. Fill in its file name.")
            if column:
                cell = row.get(column, "")
                classes = [_class_name(one, column) for one in lists.get(cell, [cell]) if one]
            else:
                classes = [title for key, title in titles.items() if _FLAGS[row[key].lower()]]
            if name not in images:
                images[name] = draft.add_image(row_entry(draft, table, row, name))
            draft.entries[images[name]].tags += tuple((field, value) for value in classes)


def _split_cells(draft: Draft, file: Path, column: str, cells: set[str]) -> dict[str, list[str]]:
    """The classes in each cell, if the column's cells are lists, such as `bicycle car person`."""
    if any(cell.startswith("[") for cell in cells):
        return _parse_lists(cells)
    for separator in _TAG_SEPARATORS:
        lists = {cell: [*filter(None, re.split(separator, cell))] for cell in sorted(cells)}
        several = [cell for cell, words in lists.items() if len(words) > 1]
        several = [cell for cell in several if not _NOT_A_NAME.fullmatch(cell)]
        is_certain = separator == _BARS or draft.options.class_cells == "split"
        # Under such a title, one word that also stands alone is evidence enough.
        is_likely = column == "tags" or (separator == _COMMAS and column in _PLURAL_COLUMNS)
        is_certain |= is_likely and any(word in cells for cell in several for word in lists[cell])
        if several and (is_certain or _are_tags([*filter(None, lists.values())])):
            log.info(
                "%s: '%s' is read as %d classes. If it is one, add --read class_cells=whole.",
                file.name,
                several[0][:40],
                len(lists[several[0]]),
            )
            return lists
    return {}


def _parse_lists(cells: set[str]) -> dict[str, list[str]]:
    """The items of those cells that are lists, as JSON, Python or NumPy prints them."""
    lists = {}
    for cell in cells:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            items = ast.literal_eval(re.sub(r"""(?<=['"])\s+(?=['"])""", ",", cell))
            if isinstance(items, list) and all(type(item) in (str, int) for item in items):
                lists[cell] = items
    has_numbers = any(isinstance(item, int) for items in lists.values() for item in items)
    lengths = {len(lists[cell]) if cell in lists else 1 for cell in cells - {"", "[]"}}
    if has_numbers and len(lengths) == 1 and lengths != {1}:
        return {}  # vectors of 0 and 1, or coordinates
    return {cell: [str(item).strip() for item in items] for cell, items in lists.items()}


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


def _class_name(cell: str, column: str) -> str:
    if _NOT_A_NAME.fullmatch(cell):
        raise ValueError(
            f"{column} '{cell[:40]}' is not one class. If another column is the class, "
            "add --read class_field=NAME."
        )
    return re.sub(r"^(\d+)\.0$", r"\1", cell)


def _class_column(draft: Draft, table: Table, rows: list[tuple[int, Row]]) -> str | None:
    """The column of class names; None where each class has a column of 0 and 1."""
    columns = _value_columns(table)
    if requested := requested_class_column(draft, table):
        return requested
    are_flags = all(row.get(name, "?").lower() in _FLAGS for _, row in rows for name in columns)
    if are_flags and len(columns) > 1 and draft.options.classes_per_image == "several":
        return None
    named = table.column(CLASS_COLUMNS, exclude=table.image_column)
    if named and table.file.name != "_classes.csv":
        if not are_flags or len(columns) < 2:
            return named
        message = (
            f"only its column {named} is read. If each of {abbreviate(columns)} is a class, add "
            f"--read classes_per_image=several; if not, --read class_field={named}."
        )
        draft.note("unread columns", table.file, "", message)
        return named
    # Beside class folders, a table of 0 and 1 may as well hold counts of objects.
    has_class_folders = table.file.name != "_classes.csv" and bool(folders.find(draft.tree))
    if are_flags and len(columns) > 1 and not (has_class_folders or table.file.suffix == ".jsonl"):
        return None
    if "tags" in columns and not has_class_folders:
        return "tags"
    if len(columns) != 1:
        question = f"which of {abbreviate(columns, 20)} is the class? {_REMEDY}"
        raise LabelError(question + _first_bad_flag(columns, rows))
    values = {row.get(columns[0]) for _, row in rows}
    if len(values) == len(rows) > _FEW_ROWS or has_class_folders:
        raise LabelError(f"is its column {columns[0]} the class? {_REMEDY}")
    return columns[0]


def _first_bad_flag(columns: list[str], rows: list[tuple[int, Row]]) -> str:
    """A sentence on what keeps a table of mostly 0 and 1 from having a class in each column."""
    cells = [(place, name, row.get(name, "")) for place, row in rows for name in columns]
    bad = [(place, name, cell) for place, name, cell in cells if cell.lower() not in _FLAGS]
    if not 0 < 2 * len(bad) < len(cells):
        return ""
    place, name, cell = bad[0]
    return (
        f" If each column is a class, {name} must be 0 or 1 on line {place}, and not "
        f"'{cell[:40]}'. Correct that cell, or remove its row or column."
    )


def _flag_titles(table: Table) -> dict[str, str]:
    """Class names as the header spells them, by column."""
    titles = read_titles(table.file, [table.image_column or ""], column_key)
    columns = set(_value_columns(table)) - {"unlabeled"}  # Roboflow's column for no class
    keys = {
        title: key
        for title in titles
        for key in (column_key(title), column_key(escape_cell(title)))
        if key in columns
    }
    counts = Counter(keys[title] for title in titles if title in keys)
    if alike := [title for title, key in keys.items() if counts[key] > 1]:
        raise LabelError(f"the columns {abbreviate(alike)} have nearly one name. Join them.")
    return {key: title for title, key in keys.items()}
