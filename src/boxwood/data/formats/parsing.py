"""Parsing XML, JSON, YAML, CSV and numbers, within size limits and with clear errors."""

import csv
import io
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import dropwhile, islice
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, ParseError

import msgspec
from defusedxml import DefusedXmlException, ElementTree

from boxwood.data.text import is_comment, read_text
from boxwood.errors import LabelError
from boxwood.io.images import is_image

Schema = TypeVar("Schema")

MAX_YAML_VALUES = 1_000_000
TITLE_ROWS = 20  # how far down a CSV header is looked for
DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_SEPARATORS = re.compile(r'",|[;"]|,(?=\s|$)')
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


def number(text: str | None, what: str, *, decimal_comma: bool = False) -> float:
    """Parse a finite number with a decimal point or comma, or raise a ValueError naming `what`.

    `1,234` is ambiguous, and is refused unless `decimal_comma` is set.
    """
    text = (text or "").strip()
    if "," in text and not decimal_comma and _THOUSANDS.fullmatch(text):
        raise ValueError(f"{what} '{text}' could be a decimal or thousands. Use a decimal point.")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        cause = f"'{text[:40]}' is not a number" if text else "is missing"
        raise ValueError(f"{what} {cause}. Correct it.")
    return value


def numbers(cells: list[str], what: str) -> list[float]:
    """`number` of each cell, where a comma is a decimal comma. Quick for plain cells."""
    try:
        values = [*map(float, cells)]
        if math.isfinite(sum(values)):
            return values
    except ValueError:
        pass
    return [number(cell, what, decimal_comma=True) for cell in cells]


def declared_size(width: str | None, height: str | None) -> tuple[int, int]:
    """An image's width and height as a label file gives them, with 0 for a missing one."""
    return round(number(width or "0", "width")), round(number(height or "0", "height"))


def is_number(text: str) -> bool:
    """Whether the text is a number, with a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(text) is not None


def split_cells(line: str) -> list[str]:
    """Split a space-separated row, even if a spreadsheet saved it with other separators."""
    cells = _SEPARATORS.sub(" ", line).split()
    if len(cells) < 5:  # commas separate the values; otherwise they are decimal commas
        cells = " ".join(cells).replace(",", " ").split()
    return cells


def has_decimal_commas(cells: Iterable[str]) -> bool:
    """Whether any cell has a comma that cannot be a thousands separator."""
    return any("," in cell and not _THOUSANDS.fullmatch(cell) for cell in cells)


def attributes(element: Element) -> dict[str, str]:
    """An XML element's attributes, by lower-case name."""
    return {name.lower(): value.strip() for name, value in element.items()}


def read_xml(path: Path, preprocess: Callable[[str], str] = str) -> Element:
    """The root element. Tags are in lower case, without namespaces."""
    try:
        root = ElementTree.fromstring(preprocess(read_text(path)).lstrip())
    except DefusedXmlException as error:
        raise LabelError(
            f"{path}: declares XML entities, which are refused. Remove them."
        ) from error
    except ParseError as error:
        raise LabelError(f"{path}: is not valid XML ({error}). Export it again.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def read_json(path: Path, schema: type[Schema] | UnionType) -> Schema | Any:
    """The file as `schema`, any type that msgspec can check. Numbers may be quoted."""
    try:
        return msgspec.json.decode(read_text(path), type=schema, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise LabelError(f"{path}: {error}. Correct it or export it again.") from error


def read_json_lines(path: Path, schema: type[Schema]) -> Iterator[tuple[int, Schema]]:
    """Line numbers and values of a JSON Lines file, each as `schema`. Blank lines are skipped."""
    decode = msgspec.json.Decoder(schema, strict=False).decode
    for place, text in enumerate(io.StringIO(read_text(path), newline=None), 1):
        try:
            if text.strip():
                yield place, decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise LabelError(f"{path}: line {place}: {error}. Correct it.") from error


def read_yaml(path: Path, preprocess: Callable[[str], str] = str) -> Any:
    """Lists, dictionaries and strings only, so that a class called `no` or `007` keeps its name."""
    import yaml

    text = preprocess(read_text(path))
    try:
        # Aliases share objects, so loading is cheap; it is walking the result that can blow up.
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise LabelError(f"{path}: is not valid YAML ({cause}). Correct it.") from error
    values = [document]
    for value in values:
        if isinstance(value, list | dict):
            values.extend(value.values() if isinstance(value, dict) else value)
        if len(values) > MAX_YAML_VALUES:
            raise LabelError(
                f"{path}: expands past the limit of {MAX_YAML_VALUES:,} values. Remove its aliases."
            )
    return document


def snake_case(title: str) -> str:
    return "_".join(title.lower().split())


def read_csv(
    path: Path, columns: Collection[str], key: Callable[[str], str] = snake_case
) -> Iterator[tuple[int, dict[str, str]]]:
    """Line numbers and rows under the first header that has all these `columns`.

    The header settles the delimiter. Titles above it, blank rows and repeats of it are skipped.
    `key` turns its titles into column names.
    """
    rows = _from_header(path, columns, key)
    _, titles = next(rows)
    header = [*map(key, titles)]
    if repeated := [column for column in columns if header.count(column) > 1]:
        raise LabelError(f"{path}: has two columns called {repeated[0]}. Remove one.")
    for line, row in rows:
        if any(map(str.strip, row[len(header) :])):
            raise LabelError(
                f"{path}: line {line}: has more cells than the header. "
                "Put quotes around cells that hold the delimiter."
            )
        if any(map(str.strip, row)) and row != titles:
            cells = [*map(unescape_cell, row), *[""] * (len(header) - len(row))]
            yield line, dict(zip(header, cells, strict=False))


def read_titles(path: Path, columns: Collection[str], key: Callable[[str], str]) -> list[str]:
    """The header that `read_csv` finds, as it is written."""
    return [*map(unescape_cell, next(_from_header(path, columns, key))[1])]


def _from_header(
    path: Path, columns: Collection[str], key: Callable[[str], str]
) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells of the header, and of every row after it."""
    text = io.StringIO(read_text(path), newline="")
    try:
        for delimiter in DELIMITERS:
            text.seek(0)
            rows = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
            for titles in islice(rows, TITLE_ROWS):
                if set(columns) <= set(map(key, titles)):
                    yield rows.line_num, titles
                    yield from ((rows.line_num, row) for row in rows)
                    return
    except csv.Error as error:
        raise LabelError(f"{path}: is not valid CSV ({error}). Export it again.") from error
    raise LabelError(f"{path}: has no header with the columns {', '.join(columns)}. Add one.")


def read_rows(
    path: Path, fits: Callable[[list[str]], bool], *, titles: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells of a table that needs no header.

    The first row that `fits` settles the delimiter. Blank rows and any `titles` are skipped.
    """
    text = io.StringIO(read_text(path), newline="")

    def rows(delimiter: str) -> Iterator[tuple[int, list[str]]]:
        text.seek(0)
        table = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        for row in table:
            if any(cells := [*map(unescape_cell, row)]) and not is_comment(cells[0]):
                yield table.line_num, cells

    try:
        for delimiter in DELIMITERS + " ":
            if any(fits(cells) for _, cells in rows(delimiter)):
                yield from dropwhile(lambda row: titles and _is_title(row[1]), rows(delimiter))
                return
    except csv.Error as error:
        raise LabelError(f"{path}: is not valid CSV ({error}). Export it again.") from error
    if next(rows(","), None):
        raise LabelError(f"{path}: has no row with the columns of its format. Export it again.")


def _is_title(cells: list[str]) -> bool:
    """Whether a row is a title or header, not a damaged row or an image without objects."""
    return sum(map(is_number, cells)) < 2 and not is_image(Path(cells[0]))


def escape_cell(text: str) -> str:
    """Text that a spreadsheet will not run as a formula. `unescape_cell` undoes it."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_cell(cell: str) -> str:
    """Undo `escape_cell`, or strip the spaces around a cell that was not escaped."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell.strip()
