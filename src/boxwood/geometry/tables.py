"""Small tables of numbers as people type them: ground points and lights."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boxwood.data.formats.parsing import has_decimal_commas, is_number, number
from boxwood.data.text import read_text
from boxwood.errors import DataError
from boxwood.geometry.camera import Floats

_MAX_BYTES = 2**20
_DECORATION = re.compile(r"[\[\]()°=:]|->|(^|\s)#.*")
# Refuse spreadsheet errors (#N/A) and negatives ("(0.5)"), which the parser would misread.
_SPREADSHEET_CELL = re.compile(r"#(N/A|[A-Z/0]+[!?])|\([\d.]+\)")
_SEPARATORS = re.compile(r"[;\t|]")


@dataclass(frozen=True, slots=True, eq=False)
class NumberTable:
    """The numeric columns of a file, without any that only numbers the rows."""

    values: Floats  # (rows, columns)
    titles: list[str]  # of each column, in lower case; none if there is no header
    labels: list[str]  # the text in each row, such as a file's name

    def columns(self, *patterns: str) -> Floats | None:
        """The columns whose titles match these regular expressions, if each matches just one."""
        found = [[n for n, t in enumerate(self.titles) if re.search(p, t)] for p in patterns]
        if any(len(matches) != 1 for matches in found):
            return None
        return self.values[:, [matches[0] for matches in found]]


def read_number_table(path: Path, min_columns: int) -> NumberTable:
    """Read rows of numbers with any separator, skipping titles, comments and blank lines.

    A first column that counts the rows is dropped if `min_columns` remain.
    """
    if path.is_file() and path.stat().st_size > _MAX_BYTES:
        raise DataError(f"{path}: is over the limit of 1 MB for a table. Check the path.")
    above: list[list[str]] = []
    rows: list[tuple[int, list[str]]] = []
    for line, text in enumerate(read_text(path).splitlines(), 1):
        if cell := _SPREADSHEET_CELL.search(text):
            raise DataError(f"{path}: line {line}: has {cell[0]}. Write a plain number.")
        cells = _split(text, min_columns)
        if not rows and sum(map(is_number, cells)) < 2:
            above.append(cells)
        elif cells and cells not in above:
            rows.append((line, cells))
    if not rows:
        raise DataError(f"{path}: has no rows of numbers. Check the file.")
    values = _parse_rows(path, rows)
    first = rows[0][1]
    header = next((cells for cells in reversed(above) if len(cells) >= values.shape[1]), [])
    if len(header) == len(first):
        header = [title for title, cell in zip(header, first, strict=True) if is_number(cell)]
    titles = [title.lower() for title in header] if len(header) == values.shape[1] else []
    labels = [" ".join(cell for cell in cells if not is_number(cell)) for _, cells in rows]
    is_count = values[0, 0] in (0, 1) and (np.diff(values[:, 0]) == 1).all()
    if is_count and values.shape[1] > min_columns:
        return NumberTable(values[:, 1:], titles[1:], labels)
    return NumberTable(values, titles, labels)


def _parse_rows(path: Path, rows: list[tuple[int, list[str]]]) -> Floats:
    numeric = [(line, [*filter(is_number, cells)]) for line, cells in rows]
    commas = has_decimal_commas(cell for _, cells in numeric for cell in cells)
    width, values = max(len(cells) for _, cells in numeric), []
    for line, cells in numeric:
        try:
            if len(cells) != width:
                raise ValueError(f"needs {width} numbers, and has {len(cells)}. Correct it.")
            values.append([number(cell, "the value", decimal_comma=commas) for cell in cells])
        except ValueError as error:
            raise DataError(f"{path}: line {line}: {error}") from None
    return np.array(values)


def _split(line: str, min_columns: int) -> list[str]:
    """The cells of a line. Commas are decimal commas where something else separates values."""
    line = _DECORATION.sub(" ", line.replace("\N{MINUS SIGN}", "-"))
    words = [word.strip(",") for word in line.split()]
    if _SEPARATORS.search(line):
        cells = _SEPARATORS.split(line)
    elif "," not in line or sum(map(is_number, words)) >= min_columns:
        cells = words
    else:
        cells = next(csv.reader([line], skipinitialspace=True))
    split: list[str] = []
    for cell in (cell.strip().strip("\"',") for cell in cells):
        parts = cell.replace(", ", " ").split()
        split += parts if all(map(is_number, parts)) else [cell]
    return split
