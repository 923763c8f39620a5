"""Tables with a row for each box: TensorFlow's, Roboflow's, RetinaNet's, Kaggle's and the like."""

import csv
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset
from boxwood.data.formats import open_images
from boxwood.data.formats.columns import (
    CLASS_COLUMNS,
    TABLE_SUFFIXES,
    Row,
    Table,
    open_table,
    peek_table,
    requested_class_column,
    row_entry,
)
from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.exporting import (
    NO_SPLIT,
    ExportFormat,
    LostCounts,
    by_split,
    format_number,
    object_rows,
)
from boxwood.data.formats.matching import read_size
from boxwood.data.formats.parsing import (
    escape_cell,
    has_decimal_commas,
    is_number,
    number,
    read_rows,
)
from boxwood.data.formats.shapes import box_flag, class_name, track_id
from boxwood.data.formats.tree import Tree
from boxwood.errors import LabelError, PictureError
from boxwood.structures.detections import NO_TRACK, BoxFlag

_DEFAULT_COLUMNS = ("filename", "xmin", "ymin", "xmax", "ymax", "class")  # RetinaNet's order
_MAX_FRACTION = 1.5  # if no coordinate is larger, the file is in fractions, not pixels
_MIN_SHARE_INSIDE = 0.98  # a layout is possible if this share of boxes fits the images
_LAYOUT_NAMES = {
    "xywh": "left, top, width, height",
    "xyxy": "left, top, right, bottom",
    "cxcywh": "centre x, centre y, width, height",
}
_CORNER_COLUMNS = (
    "xmin ymin xmax ymax",
    "minx miny maxx maxy",
    "x1 y1 x2 y2",
    "x0 y0 x1 y1",
    "left top right bottom",
    "xtl ytl xbr ybr",
)
_POINT_COLUMNS = {
    **dict.fromkeys(["xcenter ycenter", "xcentre ycentre", "centerx centery"], ("cxcywh",)),
    **dict.fromkeys(["centrex centrey", "cx cy", "xc yc"], ("cxcywh",)),
    **dict.fromkeys(["left top", "xmin ymin", "x1 y1", "x0 y0"], ("xywh",)),
    "x y": ("xywh", "cxcywh"),
}
_PREFIXES = ("bbox", "box", "roi", "")
_BOX_CELLS = ("bbox", "box", "boundingbox", "bboxes", "boxes")
_UNUSED_COLUMNS = {
    "key points": re.compile(r"(keypoint|landmark|kpt?)s?\d*[xy]?\d*"),
    "the angles of rotated boxes": re.compile(r"angle|rotation|theta"),
    "masks": re.compile(r"segmentation|polygon|mask|rle|encodedpixels"),
}
_WRITTEN_COLUMNS = ("filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax", "split")


class _BoxColumns(NamedTuple):
    names: tuple[str, ...]  # four columns, or one that holds all four values
    layouts: tuple[str, ...]  # what the values could mean, the customary one first


class _Box(NamedTuple):
    image: int
    name: str
    values: list[float]
    place: int
    flag: BoxFlag
    track: int


def find(tree: Tree) -> list[Path]:
    """The tables in a tree that have box columns."""
    tables = [table for table in map(peek_table, tree.ending(*TABLE_SUFFIXES)) if table]
    taken = open_images.find(tree)
    tables = [table for table in tables if table.file not in taken and _has_boxes(table)]
    # A model's results may lie beside the labels.
    unscored = [table for table in tables if not table.has_scores]
    return [table.file for table in unscored or tables]


def _has_boxes(table: Table) -> bool:
    if table.columns:
        return _box_columns(table) is not None
    return any(map(_is_headerless_box, table.sample))


def _is_headerless_box(cells: list[str]) -> bool:
    return len(cells) > 5 and all(map(is_number, cells[1:5]))


def _box_columns(table: Table) -> _BoxColumns | None:
    if {"x3", "y3"} <= set(table.columns):
        return None  # the corners of a quadrilateral
    choices: list[tuple[str, tuple[str, ...]]] = [(names, ("xyxy",)) for names in _CORNER_COLUMNS]
    for size in ("w h", "width height"):
        choices += [(f"{point} {size}", layouts) for point, layouts in _POINT_COLUMNS.items()]
    for prefix in _PREFIXES:
        for spelling, layouts in choices:
            names = tuple(prefix + name for name in spelling.split())
            if set(names) <= set(table.columns):
                return _BoxColumns(names, layouts)
    cell = table.column(_BOX_CELLS)
    return _BoxColumns((cell,), tuple(_LAYOUT_NAMES)) if cell else None


def read_file(draft: Draft, file: Path) -> None:
    """Read one table, with or without a header."""
    table = open_table(file)
    if table.columns:
        _read_rows(draft, table, list(table.rows()))
    else:
        _read_rows(draft, Table(file, _DEFAULT_COLUMNS, []), _headerless_rows(file))


def _headerless_rows(file: Path) -> list[tuple[int, Row]]:
    rows = list(read_rows(file, _is_headerless_box))
    for place, cells in rows:
        if any(cells[6:]):
            raise ValueError(
                f"line {place}: is not: path, x1, y1, x2, y2, class. Correct it, or add a header."
            )
    return [(n, dict(zip(_DEFAULT_COLUMNS, cells + [""] * 5, strict=False))) for n, cells in rows]


def _read_rows(draft: Draft, table: Table, rows: list[tuple[int, Row]]) -> None:
    file, image_column = table.file, table.image_column or ""
    if not (columns := _box_columns(table)):
        raise LabelError("has no header with box columns, such as xmin, ymin, xmax, ymax.")
    class_column = _class_column(draft, table)
    track_column = table.column(("trackid", "track"))
    commas = has_decimal_commas(row.get(name, "") for _, row in rows for name in columns.names)
    images: dict[str, int] = {}
    boxes = []
    for place, row in rows:
        with draft.reading(file, f"line {place}"):
            if not (name := row.get(image_column)):
                raise ValueError("names no image. Fill in its file name.")
            if name not in images:
                entry = row_entry(draft, table, row, name)
                entry.size = _image_size(row, columns)
                images[name] = draft.add_image(entry)
            label = row.get(class_column, "") if class_column else ""
            cells = [row.get(column, "").strip("[]() ") for column in columns.names]
            if label or any(cells):  # otherwise an image without objects
                label = class_name(label) if class_column else "object"
                values = _values(cells, columns.names, commas)
                track = track_id(row.get(track_column)) if track_column else NO_TRACK
                boxes.append(_Box(images[name], label, values, place, box_flag(row), track))
    written = np.array([box.values for box in boxes]).reshape(-1, 4)
    if boxes and 0 < written.max() <= _MAX_FRACTION:
        draft.note("fractions", file, "", "its boxes were taken as fractions of their images.")
        for image in images.values():
            draft.entries[image].fractions = True
    for what, pattern in _UNUSED_COLUMNS.items():
        if extra := [*filter(pattern.fullmatch, table.columns)]:
            filled = (any(row.get(name, "").strip("0.[]") for name in extra) for _, row in rows)
            draft.unused[what] += sum(filled)
    layout = _infer_layout(draft, columns, boxes, written)
    for box, corners in zip(boxes, _corners(written, layout).tolist(), strict=True):
        draft.add_box(box.image, box.name, corners, box.place, box.flag, track=box.track)


def _class_column(draft: Draft, table: Table) -> str | None:
    column = requested_class_column(draft, table)
    column = column or table.column(CLASS_COLUMNS, exclude=table.image_column)
    if column is None:
        message = (
            "has no column called class or label, so every box is an 'object'. "
            "If another column is the class, add --read class_field=NAME."
        )
        draft.note("no class list", table.file, "", message)
    return column


def _values(cells: list[str], columns: tuple[str, ...], commas: bool) -> list[float]:
    if len(cells) == 4:
        return [_coordinate(c, name, commas) for c, name in zip(cells, columns, strict=True)]
    values = re.split(r"[\s,;]+", cells[0])
    if len(values) != 4:
        raise ValueError(f"{columns[0]} needs 4 values, not {len(values)}. Write one box per row.")
    return [number(value, columns[0]) for value in values]


def _coordinate(cell: str, column: str, commas: bool) -> float:
    if commas and re.fullmatch(r"[1-9]\d?\.\d{3}", cell):
        raise ValueError(
            f"{column} '{cell}' could be thousands, beside decimal commas. Use one separator."
        )
    return number(cell, column, decimal_comma=commas)


def _image_size(row: Row, columns: _BoxColumns) -> tuple[int, int]:
    def side(name: str) -> int:
        spellings = [s for s in (f"image{name}", f"img{name}", name) if s not in columns.names]
        cell = next(filter(None, map(row.get, spellings)), "0")
        # A size is an integer, so in `1,920` and `1.920` the mark separates thousands.
        return round(number(re.sub(r"^(\d)[.,' ](\d{3})$", r"\1\2", cell), name))

    return side("width"), side("height")


def _corners(values: NDArray[np.float64], layout: str) -> NDArray[np.float64]:
    """(N, 4) x0, y0, x1, y1 from (N, 4) values in this layout."""
    if layout == "xyxy":
        return values
    size = values[:, 2:]
    start = values[:, :2] - size / 2 if layout == "cxcywh" else values[:, :2]
    return np.hstack([start, start + size])


def _infer_layout(
    draft: Draft, columns: _BoxColumns, boxes: list[_Box], written: NDArray[np.float64]
) -> str:
    """The only layout that puts the boxes in their images, where the header leaves a choice."""
    if len(columns.layouts) == 1 or not boxes:
        return columns.layouts[0]
    if draft.options.box_layout != "auto":
        return draft.options.box_layout
    extents = {image: _extent(draft.entries[image]) for image in {box.image for box in boxes}}
    limits = np.array([extents[box.image] for box in boxes])
    are_fractions = draft.entries[boxes[0].image].fractions
    slack = 0.01 if are_fractions else 1.5
    shares = {}
    for layout in columns.layouts:
        start, end = np.hsplit(_corners(written, layout), 2)
        inside = (start >= -slack) & (start < end) & (end <= limits + slack)
        shares[layout] = inside.all(axis=1).mean()
    possible = [name for name in shares if shares[name] >= _MIN_SHARE_INSIDE * max(shares.values())]
    if len(possible) > 1 and "cxcywh" in possible and not are_fractions:
        possible.remove("cxcywh")  # tools that write centres in pixels say so in the header
    if len(possible) > 1:
        meanings = " or ".join(f"{_LAYOUT_NAMES[name]} ({name})" for name in possible)
        raise LabelError(
            f"is {', '.join(columns.names)} {meanings}? Say with --read box_layout={possible[0]} "
            f"or --read box_layout={possible[1]}."
        )
    return possible[0]


def _extent(entry: Entry) -> tuple[float, float]:
    """The image's width and height in the unit of its boxes; infinite where unknown."""
    if entry.fractions:
        return 1, 1
    if entry.size and all(entry.size):
        return entry.size
    if entry.path:
        with suppress(PictureError):  # the builder reports it
            return read_size(entry.path)[:2]
    return np.inf, np.inf


def write(data: Dataset, folder: Path, lost: LostCounts) -> None:
    """Write TensorFlow's CSV, with a row per box, as `annotations.csv`."""
    with (folder / "annotations.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        header = [*_WRITTEN_COLUMNS, "difficult", "iscrowd"]
        if data.has_tracks:
            header.append("track_id")
        table.writerow(header)
        for name, samples in by_split(data).items():
            split = "" if name == NO_SPLIT else name
            for sample in samples:
                image = sample.name, sample.width, sample.height
                if not len(sample.truth):
                    table.writerow([*image, *[""] * 5, split, "", "", ""][: len(header)])
                for label, box, flag, _, track, *_ in object_rows(sample):
                    flags = int(flag == BoxFlag.DIFFICULT), int(flag == BoxFlag.REGION)
                    class_cell = escape_cell(data.classes[label])
                    cells = [*image, class_cell, *map(format_number, box), split, *flags]
                    table.writerow([*cells, "" if track == NO_TRACK else track][: len(header)])


EXPORT = ExportFormat(
    write,
    "images/{split}",
    (BoxFlag.DIFFICULT, BoxFlag.REGION),
    keeps_tracks=True,
    lists_classes=False,
)
