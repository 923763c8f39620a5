"""CSV with a row a box: TensorFlow's and Roboflow's, with a header, and RetinaNet's, without."""

import posixpath
import re
from pathlib import Path

from boxwood.data.names import standard_split
from boxwood.formats.draft import Draft, Entry, split_in
from boxwood.formats.parsing import has_decimal_commas, is_number, number, read_csv, read_rows
from boxwood.formats.shapes import class_name, mark_of
from boxwood.formats.tree import Tree, starts_like

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_COLUMNS = ("filename", *_CORNERS, "class")  # in RetinaNet's order
_ALIASES = {
    **dict.fromkeys(["file_name", "file", "image", "image_name", "image_path"], "filename"),
    **dict.fromkeys(["label", "class_name"], "class"),
    **{f"{axis}_{end}": axis + end for axis in "xy" for end in ("min", "max")},
}
_HEADER = r"^(?!.*\blabel ?name\b)(?=.*\bx[_ ]?min\b)(?=.*\by[_ ]?max\b)"
_BARE_ROW = (
    r'\.(jpe?g|png|bmp|tiff?|webp|heic|p[gp]m)[" ]*([,;\t|][" ]*-?\d[\d.e+]*(,\d+)?[" ]*){4}[,;\t|]'
)
_LARGEST_FRACTION = 1.5  # no file of pixels has all its boxes within the first one and a half


def find(tree: Tree) -> list[Path]:
    files = tree.ending(".csv", ".tsv")
    files = [file for file in files if starts_like(file, f"{_HEADER}|{_BARE_ROW}")]
    # A model's results may lie beside the labels.
    return [f for f in files if not starts_like(f, _HEADER + r".*\b(score|confidence)\b")] or files


def read(draft: Draft, files: list[Path]) -> None:
    for file in files:
        with draft.reading(file):
            _read_file(draft, file)
    draft.order_classes(sorted(draft.classes))


def _rows(file: Path) -> list[tuple[int, dict[str, str]]]:
    if starts_like(file, _HEADER) or not starts_like(file, _BARE_ROW):
        return list(read_csv(file, _COLUMNS, _ALIASES))
    rows = list(read_rows(file, lambda cells: len(cells) > 5 and all(map(is_number, cells[1:5]))))
    for place, cells in rows:
        if any(cells[6:]):
            raise ValueError(
                f"line {place}: is not: path, x1, y1, x2, y2, class. Correct it, or add a header."
            )
    return [(place, dict(zip(_COLUMNS, cells + [""] * 5, strict=False))) for place, cells in rows]


def _read_file(draft: Draft, file: Path) -> None:
    rows = _rows(file)
    commas = has_decimal_commas(row[corner] for _, row in rows for corner in _CORNERS)
    pictures: dict[str, int] = {}
    largest = 0.0
    for place, row in rows:
        with draft.reading(file, f"line {place}"):
            if not (name := row["filename"]):
                raise ValueError("names no picture. Fill in its filename.")
            if name not in pictures:
                pictures[name] = _add_picture(draft, file, row)
            if any(row[column] for column in _COLUMNS[1:]):  # else a picture without objects
                corners = [_coordinate(row[c], c, commas) for c in _CORNERS]
                draft.add_box(
                    pictures[name], class_name(row["class"]), corners, place, mark_of(row)
                )
                largest = max(largest, *corners)
    if 0 < largest <= _LARGEST_FRACTION:
        draft.note("fractions", file, "", "its boxes were taken as fractions of their pictures.")
        for picture in pictures.values():
            draft.entries[picture].fractions = True


def _add_picture(draft: Draft, file: Path, row: dict[str, str]) -> int:
    name = row["filename"]
    path = draft.locate(file, name, posixpath.splitext(name)[0])
    width, height = (round(number(_whole(row.get(s) or "0"), s)) for s in ("width", "height"))
    stated = row.get("split", "")
    split = standard_split(stated) or stated or split_in(file)
    return draft.add_picture(
        Entry(file, name, path, (width, height), splits=[split] if split else [])
    )


def _coordinate(cell: str, column: str, commas: bool) -> float:
    if commas and re.fullmatch(r"[1-9]\d?\.\d{3}", cell):
        raise ValueError(
            f"{column} '{cell}' could be thousands, beside decimal commas. Use one kind of mark."
        )
    return number(cell, column, decimal_comma=commas)


def _whole(side: str) -> str:
    """A picture's side has no decimals, so in `1,920` and `1.920` the mark parts thousands."""
    return re.sub(r"^(\d)[.,' ](\d{3})$", r"\1\2", side)
