"""Files of classification results: writing them one image at a time, and reading them back."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from boxwood.data.dataset import Dataset
from boxwood.data.formats.parsing import escape_cell, number, read_csv, snake_case
from boxwood.data.formats.rows import first_csv_rows, first_json_rows, open_records
from boxwood.data.formats.writing import RESULT_SUFFIXES, csv_score
from boxwood.errors import LabelError, UsageError
from boxwood.io.files import OutputKind

_COLUMNS = "file_name", "class", "probability"
_SEGMENT_COLUMNS = "file_name", "start", "end", "class", "probability"
_DROPOUT_COLUMNS = "uncertainty", "spread"

# The JSON Schema of each key of a JSON row, other than the file's name.
CLASS_FIELDS = {
    "class": {
        "type": "string",
        "description": "The most probable class, or unsure if it is unlike the training images.",
    },
    "probability": {"type": "number", "description": "The highest probability, from 0 to 1."},
    "probabilities": {
        "type": "object",
        "additionalProperties": {"type": "number"},
        "description": "Every class's probability, by name.",
    },
    "best_class": {"type": "string", "description": "The most probable class, even if unsure."},
    "sure": {"type": "boolean", "description": "False for an image that is unsure."},
    "novelty": {
        "type": ["number", "null"],
        "description": "Above 1, the image is unlike the training images. Null for an old model.",
    },
}
SEGMENT_FIELDS = {
    "start": {"type": "number", "description": "Seconds since the video's first frame."},
    "end": {"type": "number", "description": "Seconds since the video's first frame."},
    **{key: schema for key, schema in CLASS_FIELDS.items() if key != "novelty"},
}


class ClassRow(NamedTuple):
    """One image's row of a CSV file."""

    name: str  # of its most probable class
    probability: float
    is_unsure: bool


def _is_class_results(path: Path) -> bool:
    if path.suffix.lower() == ".csv":
        header = first_csv_rows(path)[0]
        probabilities = [name for name in header[len(_COLUMNS) :] if name not in _DROPOUT_COLUMNS]
        return (
            tuple(header[: len(_COLUMNS)]) == _COLUMNS
            and bool(probabilities)
            and all(column.startswith("p(") for column in probabilities)
        )
    rows = first_json_rows(path)
    required, optional = {*_COLUMNS, "probabilities"}, {*CLASS_FIELDS, *_DROPOUT_COLUMNS}
    return bool(rows) and all(required <= set(row) <= required | optional for row in rows)


CLASS_RESULTS = OutputKind("a file of class probabilities", _is_class_results)


def _is_timeline(path: Path) -> bool:
    if path.suffix.lower() == ".csv":
        header, count = first_csv_rows(path)[0], len(_SEGMENT_COLUMNS)
        return (
            tuple(header[:count]) == _SEGMENT_COLUMNS
            and bool(header[count:])
            and all(column.startswith("p(") for column in header[count:])
        )
    rows = first_json_rows(path)
    return bool(rows) and all(set(row) == {"file_name", *SEGMENT_FIELDS} for row in rows)


TIMELINE = OutputKind("a timeline of classes", _is_timeline)


def check_class_results_name(path: Path) -> None:
    """Raise a UsageError unless the extension is one that results can be written as."""
    if path.suffix.lower() not in RESULT_SUFFIXES:
        raise UsageError(f"{path}: the name must end in .csv, .json or .jsonl.")


@contextmanager
def open_class_results(
    path: Path, classes: Sequence[str], has_dropout: bool = False
) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yield a function that writes a `ClassificationResult.to_dict()`."""
    check_class_results_name(path)
    is_csv = path.suffix.lower() == ".csv"
    extra = _DROPOUT_COLUMNS if has_dropout else ()
    with open_records(path, [*_COLUMNS, *(f"p({name})" for name in classes), *extra]) as write:
        yield lambda result: write([_csv_row(result, extra) if is_csv else result])


@contextmanager
def open_timeline(
    path: Path, classes: Sequence[str], *, live: bool
) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yield a function that writes a `Segment.to_dict()`."""

    def csv_row(segment: Mapping[str, Any]) -> list[str]:
        file_name, *answer = _csv_row(segment, ())
        return [file_name, segment["start"], segment["end"], *answer]

    is_csv = path.suffix.lower() == ".csv"
    header = [*_SEGMENT_COLUMNS, *(f"p({name})" for name in classes)]
    with open_records(path, header, live=live) as write:
        yield lambda segment: write([csv_row(segment) if is_csv else segment])


def unread_class_row(classes: Sequence[str], unsure: str, has_dropout: bool) -> dict[str, Any]:
    """The row of an image that cannot be read, without its `file_name`."""
    keys = [*CLASS_FIELDS, *(_DROPOUT_COLUMNS if has_dropout else ())]
    known = {"class": unsure, "probabilities": dict.fromkeys(classes), "sure": False}
    return dict.fromkeys(keys) | known


def _csv_row(result: Mapping[str, Any], extra: Sequence[str]) -> list[str]:
    values = [result["probability"], *result["probabilities"].values()]
    values += [result[key] for key in extra]
    scores = ["" if value is None else csv_score(value) for value in values]
    return [escape_cell(result["file_name"]), escape_cell(result["class"]), *scores]


def read_class_results(path: Path, data: Dataset, unsure: str) -> dict[str, ClassRow]:
    """The rows by sample name. One whose class is `unsure` gets that of its highest `p(CLASS)`."""
    if path.suffix.lower() != ".csv":
        raise LabelError(f"{path}: classes are scored from a .csv file with file_name and class.")
    results = {}
    for line, row in read_csv(path, _COLUMNS[:2], _column_name):
        try:
            if not (row["file_name"] and row["class"]):
                raise ValueError("file_name or class is missing. Fill it in.")
            if row["class"] == unsure and row.get("probability") == "" and not _most_probable(row):
                continue  # the image could not be read
            if sample := data.find(row["file_name"]):
                if sample.name in results:
                    raise ValueError(f"{sample.name} appears twice. Keep one row.")
                score = number(row.get("probability") or "1", "probability", decimal_comma=True)
                is_unsure = row["class"] == unsure and unsure not in data.classes
                name = _most_probable(row) if is_unsure else None
                results[sample.name] = ClassRow(name or row["class"], score, is_unsure)
        except ValueError as error:
            raise LabelError(f"{path}: line {line}: {error}") from error
    return results


def _column_name(title: str) -> str:
    plain = unicodedata.normalize("NFKC", title).strip()
    return plain if plain.startswith("p(") else snake_case(title)


def _most_probable(row: Mapping[str, str]) -> str | None:
    scores = {
        column[2:-1]: number(cell, column, decimal_comma=True)
        for column, cell in row.items()
        if cell and column.startswith("p(")
    }
    return max(scores, key=scores.__getitem__, default=None)
