"""Reading a file of detections, and matching it to a data set's images and classes."""

import io
import logging
import os
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.coco import Category, Id, Image, class_names, mask_box
from boxwood.data.formats.detection_shapes import ShapeFields, with_shapes
from boxwood.data.formats.draft import enclosing
from boxwood.data.formats.parsing import number, read_csv, read_json
from boxwood.data.formats.writing import CSV_COLUMNS
from boxwood.data.names import shared_ending
from boxwood.data.text import read_text
from boxwood.errors import DataError, LabelError
from boxwood.io.names import frame_name
from boxwood.runtime.text import abbreviate, plural
from boxwood.structures.detections import Detections

log = logging.getLogger(__name__)

_Box = tuple[float, float, float, float]
_Row = tuple[str, str, float, Sequence[float], ShapeFields]  # image, class, score, corners


class _Result(ShapeFields, gc=False):
    score: float
    bbox: _Box | None = None  # results with masks or key points may lack it
    image_id: Id | None = None
    category_id: Id | None = None
    file_name: str | None = None
    category_name: str | None = None
    frame: int | None = None


class _Results(msgspec.Struct):
    annotations: list[_Result]
    images: list[Image] = []
    categories: list[Category] = []


class _Detection(ShapeFields, gc=False):
    name: str = msgspec.field(name="class")
    score: float
    box: _Box


class _Line(msgspec.Struct):
    file_name: str
    detections: list[_Detection]
    frame: int | None = None


def read_predictions(
    path: str | os.PathLike[str], dataset: Dataset
) -> tuple[dict[str, Detections], tuple[str, ...]]:
    """Read COCO results, or the CSV or JSON Lines that `open_results` writes.

    Returns:
        Detections for every sample, by its name, and the classes that their labels index:
        the data set's, then any others that were predicted.
    """
    file = Path(path)
    errors: list[str] = []
    match file.suffix.lower():
        case ".json":
            rows = _coco_rows(file, dataset, errors)
        case ".csv":
            rows = _csv_rows(file, errors)
        case ".jsonl":
            rows = _jsonl_rows(file, errors)
        case _:
            raise LabelError(f"{file}: predictions must be a .json (COCO), .csv or .jsonl file.")
    values: dict[str, array[float]] = defaultdict(lambda: array("d"))
    predicted: dict[str, int] = {}
    shapes: dict[str, list[ShapeFields]] = defaultdict(list)
    for image_name, name, score, corners, fields in rows:
        if fields.has_shapes:
            shapes[image_name].append(fields)
        values[image_name].extend((*corners, score, predicted.setdefault(name, len(predicted))))
    tables = {image_name: np.reshape(flat, (-1, 6)) for image_name, flat in values.items()}
    by_image = {}
    for image_name, table in tables.items():
        if not np.isfinite(table).all() or (table[:, 2:4] < table[:, :2]).any():
            errors.append(f"{image_name}: a box has a negative size, or a value is not finite.")
        found = Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64))
        try:
            by_image[image_name] = with_shapes(found, shapes[image_name])
        except ValueError as error:
            errors.append(f"{image_name}: {error}.")
    if len({tuple(name for name, _, _ in one.fields()) for one in by_image.values()}) > 1:
        errors.append("some images have no masks, rotated boxes or key points. Give all the same.")
    matches = _match_images(list(tables), dataset, errors)
    if errors:
        shown = "".join(f"\n  {message}" for message in list(dict.fromkeys(errors))[:10])
        raise LabelError(f"{file}: cannot be scored as it is:{shown}")
    counts = {image_name: len(table) for image_name, table in tables.items()}
    _report_unmatched(file, dataset, counts, set(matches.values()))

    names = [_known_class(name, dataset.classes) for name in predicted]
    classes = tuple(dict.fromkeys([*dataset.classes, *names]))
    labels = np.array([classes.index(name) for name in names], np.int64)
    by_sample = dict.fromkeys((sample.name for sample in dataset), Detections.empty())
    for sample, image_name in matches.items():
        found = by_image[image_name]
        by_sample[sample.name] = replace(found, labels=labels[found.labels])
    return by_sample, classes


def _known_class(name: str, classes: tuple[str, ...]) -> str:
    """The data set's spelling of a name that differs from it only in case or outer spaces."""
    matches = [known for known in classes if known.strip().casefold() == name.strip().casefold()]
    return matches[0] if len(matches) == 1 else name


def _match_images(images: list[str], dataset: Dataset, errors: list[str]) -> dict[Sample, str]:
    """For each sample, the one name in the file that ends most like its path."""
    candidates: dict[Sample, list[str]] = defaultdict(list)
    for image_name in images:
        try:
            if sample := dataset.find(image_name):
                candidates[sample].append(image_name)
        except DataError as error:
            errors.append(str(error))
    matches = {}
    for sample, names in candidates.items():
        if len(names) > 1:
            depths = [shared_ending(name, str(sample.path)) for name in names]
            names = [n for n, depth in zip(names, depths, strict=True) if depth == max(depths)]
        if len(names) > 1:
            errors.append(f"{abbreviate(names)} could each be {sample.name}. Keep one of them.")
        matches[sample] = names[0]
    return matches


def _report_unmatched(
    file: Path, dataset: Dataset, counts: dict[str, int], matched: set[str]
) -> None:
    outside = {name: count for name, count in counts.items() if name not in matched}
    if outside and not matched:
        raise LabelError(
            f"{file}: none of its images ({abbreviate(outside, 3)}) is among those to be scored "
            f"({abbreviate((sample.name for sample in dataset), 3)}). Check the data and the split."
        )
    if not counts:
        log.warning("%s: holds no detections, so every object counts as missed.", file)
    if outside:
        boxes, images = plural(sum(outside.values()), "detection"), plural(len(outside), "image")
        names = abbreviate(outside, 3)
        log.info("%s: left out %s on %s not being scored (%s).", file, boxes, images, names)


def _image_name(file_name: str, frame: int | None) -> str:
    return file_name if frame is None else frame_name(file_name, frame)


def _csv_rows(file: Path, errors: list[str]) -> Iterator[_Row]:
    for line, row in read_csv(file, CSV_COLUMNS):
        try:
            if not (row["file_name"] and row["class"]):
                raise ValueError("file_name or class is missing. Fill it in.")
            decimal_comma = "," in row["score"]  # which settles what 12,345 means in a box
            score, *corners = (
                number(row[key], key, decimal_comma=decimal_comma) for key in CSV_COLUMNS[2:]
            )
            frame = int(number(row["frame"], "frame")) if row.get("frame") else None
            shapes = ShapeFields.from_cells(row, decimal_comma=decimal_comma)
        except ValueError as error:
            errors.append(f"line {line}: {error}")
        else:
            yield _image_name(row["file_name"], frame), row["class"], score, corners, shapes


def _jsonl_rows(file: Path, errors: list[str]) -> Iterator[_Row]:
    decode = msgspec.json.Decoder(_Line, strict=False).decode
    seen = set()
    for place, text in enumerate(io.StringIO(read_text(file), newline=None), 1):
        if not text.strip():
            continue
        try:
            line = decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            errors.append(f"line {place}: {error}. Correct it.")
            continue
        image_name = _image_name(line.file_name, line.frame)
        if image_name in seen:
            errors.append(f"line {place}: {image_name} appears twice. Keep one line.")
        seen.add(image_name)
        for found in line.detections:
            yield image_name, found.name, found.score, found.box, found


def _coco_rows(file: Path, dataset: Dataset, errors: list[str]) -> Iterator[_Row]:
    """Rows of COCO results. Names come from the row, else the file's lists, else the data set."""
    document = read_json(file, list[_Result] | _Results)
    results = _Results(document) if isinstance(document, list) else document
    images = {str(image.id): image.file_name for image in results.images}
    try:
        classes = class_names(results.categories)
    except ValueError as error:
        raise LabelError(f"{file}: {error}") from error
    # Use the data set's ids only if the file has no names: its own ids could match by accident.
    if not images and not any(result.file_name for result in results.annotations):
        images = _names_by_source_id(dataset)
    if not classes and not any(result.category_name for result in results.annotations):
        classes = _names_by_id([(key, name) for name, key in dataset.class_ids.items()])
    unknown_images: list[Id | None] = []
    unknown_classes: list[Id | None] = []
    for result in results.annotations:
        image_name = result.file_name or images.get(str(result.image_id))
        name = result.category_name or classes.get(str(result.category_id))
        if not image_name:
            unknown_images.append(result.image_id)
        if not name:
            unknown_classes.append(result.category_id)
        if image_name and name:
            try:
                corners = _corners(result)
            except ValueError as error:
                errors.append(f"{image_name}: {error}.")
            else:
                yield _image_name(image_name, result.frame), name, result.score, corners, result
    for kind, key, unknown in [
        ("image", "file_name", unknown_images),
        ("category", "category_name", unknown_classes),
    ]:
        if ids := abbreviate(dict.fromkeys(unknown)):
            errors.append(
                f"{kind} ids {ids} do not each stand for one {kind} of "
                f"{dataset.root}. Score against the COCO file that the ids came from, "
                f"or add {key} to each row."
            )


def _corners(result: _Result) -> Sequence[float]:
    """A result's box or, as in pycocotools, the box around its mask or its key points."""
    if result.bbox:
        left, top, width, height = result.bbox
        return left, top, left + width, top + height
    if mask := result.mask:
        return mask_box(mask)
    if len(points := result.points()) < 3:
        raise ValueError("a detection has no bbox. Give it one")
    return enclosing([value for n, value in enumerate(points) if n % 3 < 2])


def _names_by_source_id(dataset: Dataset) -> dict[str, str]:
    """Sample names by source id. Where splits share an id, the subset being scored wins."""
    whole, in_subset = (
        _names_by_id([(s.source_id, s.name) for s in samples if s.source_id is not None])
        for samples in (dataset.whole, dataset.samples)
    )
    return whole | in_subset


def _names_by_id(pairs: list[tuple[Id, str]]) -> dict[str, str]:
    """Names by id, as text. An id that several names share gives an empty one."""
    names: dict[str, str] = {}
    for key, name in pairs:
        names[str(key)] = "" if str(key) in names else name
    return names
