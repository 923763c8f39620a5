"""Kaggle's tables of masks: a row has an image, perhaps a class, and runs of pixels."""

import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.data.formats import mask_images, shapes
from boxwood.data.formats.columns import (
    CLASS_COLUMNS,
    JOINED_COLUMNS,
    TABLE_SUFFIXES,
    Row,
    Table,
    open_table,
    peek_table,
    requested_class_column,
    row_entry,
)
from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.matching import read_size
from boxwood.data.formats.tree import Tree
from boxwood.errors import LabelError, PictureError
from boxwood.runtime.events import track

_KAGGLE_COLUMN = "encodedpixels"
_RUN_COLUMNS = (_KAGGLE_COLUMN, "rle", "rlemask", "maskrle", "encoding")
_COMPARED_MASKS = 200  # to tell runs down the columns from runs along the rows


class _Runs(NamedTuple):
    image: int
    name: str
    place: int
    size: tuple[int, int]  # the image's width and height
    runs: NDArray[np.int64]  # (N, 2) the first pixel, counted from 0, and the length

    def pixels(self) -> NDArray[np.bool_]:
        """(width * height,) the mask in the order of its runs."""
        pixels = np.zeros(self.size[0] * self.size[1], bool)
        for start, length in self.runs.tolist():
            pixels[start : start + length] = True
        return pixels


def find(tree: Tree) -> list[Path]:
    """The tables in a tree that have a column of runs."""
    files = [f for f in tree.ending(*TABLE_SUFFIXES) if "submission" not in f.name.lower()]
    return [table.file for table in map(peek_table, files) if table and table.column(_RUN_COLUMNS)]


def read_file(draft: Draft, file: Path) -> None:
    """Read a table. A row is one instance if any image repeats a class; else its components are."""
    table = open_table(file)
    if not (column := table.column(_RUN_COLUMNS)):
        raise LabelError("has no column of runs, such as EncodedPixels.")
    masks = _read_masks(draft, table, column)
    by_columns = _runs_down_columns(draft, column, masks)
    are_instances = len({(mask.image, mask.name) for mask in masks}) < len(masks)
    for mask in track(masks, "Reading masks", len(masks)):
        area = mask.pixels().reshape(mask.size[::-1], order="F" if by_columns else "C")
        for shape in mask_images.split_area(area, area if are_instances else None):
            draft.add_box(mask.image, mask.name, shape.corners, mask.place, outline=shape.outline)
    if draft.options.unlabelled == "background":
        labelled = {entry.path for entry in draft.entries if entry.path}
        folders = {path.parent for path in labelled}
        for path in draft.images:
            if path.parent in folders and path not in labelled:
                draft.add_image(Entry(path, path.name, path))


def _read_masks(draft: Draft, table: Table, column: str) -> list[_Runs]:
    class_column = requested_class_column(draft, table)
    class_column = class_column or table.column(CLASS_COLUMNS, exclude=table.image_column)
    images: dict[str, int] = {}
    masks = []
    for place, row in table.rows():
        # The builder reports an image that cannot be read.
        with draft.reading(table.file, f"line {place}"), suppress(PictureError):
            name, label = _image_and_class(table, row, class_column)
            if name not in images:
                images[name] = draft.add_image(row_entry(draft, table, row, name))
            path, cell = draft.entries[images[name]].path, row.get(column, "")
            if path and cell.lower() not in ("", "-1", "nan"):
                size = read_size(path)[:2]
                runs = _parse_runs(cell, size)
                masks.append(_Runs(images[name], shapes.class_name(label), place, size, runs))
    return masks


def _image_and_class(table: Table, row: Row, class_column: str | None) -> tuple[str, str]:
    name, label = row.get(table.image_column or "", ""), row.get(class_column or "", "object")
    if table.image_column in JOINED_COLUMNS:
        name, _, label = name.rpartition("_")
    if not name:
        raise ValueError("names no image. Fill in its file name.")
    return name, re.sub(r"^(\d+)\.0$", r"\1", label)  # as pandas writes a column with gaps


def _parse_runs(cell: str, size: tuple[int, int]) -> NDArray[np.int64]:
    values = cell.split()
    if len(values) % 2 or not all(map(str.isdecimal, values)):
        raise ValueError(f"'{cell[:40]}' is not pairs of a start and a length. Correct it.")
    runs = np.array(values, np.int64).reshape(-1, 2) - (1, 0)
    if runs.min() < 0 or runs.max() >= 2**40 or runs.sum(axis=1).max() > size[0] * size[1]:
        raise ValueError(
            f"its runs, which count from 1, do not fit an image of {size[0]} x {size[1]}. "
            "Give the images at the size that was labelled."
        )
    return runs


def _runs_down_columns(draft: Draft, column: str, masks: list[_Runs]) -> bool:
    """Whether runs are column-major: the order in which adjacent lines of a mask overlap more."""
    if draft.options.rle_order != "auto":
        return draft.options.rle_order == "columns"
    overlaps: Counter[str] = Counter()
    for mask in islice((m for m in masks if m.size[0] != m.size[1]), _COMPARED_MASKS):
        pixels = mask.pixels()
        for order, step in zip(("rows", "columns"), mask.size, strict=True):
            overlaps[order] += int(np.count_nonzero(pixels[step:] & pixels[:-step]))
    if overlaps["rows"] != overlaps["columns"]:
        return overlaps["columns"] > overlaps["rows"]
    if column == _KAGGLE_COLUMN or not masks:
        return True
    raise LabelError(
        "do its runs go down the columns or along the rows? "
        "Say with --read rle_order=columns or --read rle_order=rows."
    )
