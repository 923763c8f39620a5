"""Files of classification results: writing them one image at a time, and reading them back."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from boxwood.data.dataset import Dataset
from boxwood.data.formats.parsing import escape_cell, number, read_csv, snake_case
from boxwood.data.formats.rows import first_csv_rows, first_json_rows
from boxwood.data.formats.writing import RESULT_SUFFIXES, csv_score
from boxwood.errors import LabelError, UsageError
from boxwood.io.files import OutputKind

_Row = TypeVar("_Row")

_COLUMNS = "file_name", "class", "probability"
_SEGMENT_COLUMNS = "file_name", "start", "end", "class", "probability"
_DROPOUT_COLUMNS = "uncertainty", "spread"
_MULTI_LABEL_COLUMNS = "file_name", "classes", "novelty"
_BETWEEN_CLASSES = "|"  # in a cell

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
_NAMES = {"type": "array", "items": {"type": "string"}}
MULTI_LABEL_FIELDS = {
    "classes": _NAMES | {"description": "Those that reach their thresholds, or only unsure."},
    "probabilities": CLASS_FIELDS["probabilities"],
    "best_classes": _NAMES | {"description": "Those that reach their thresholds, even if unsure."},
    "sure": CLASS_FIELDS["sure"],
    "novelty": CLASS_FIELDS["novelty"],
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


class MultiLabelRow(NamedTuple):
    """One image's row of a CSV file of multi-label results."""

    names: list[str]
    probabilities: dict[str, float]  # empty if the file has none


@dataclass(frozen=True, slots=True)
class RecordFormat:
    """A file with a record for each result: its `to_dict()` in JSON, or `csv_row` of it in CSV."""

    kind: OutputKind
    header: Sequence[str]  # of a CSV file
    csv_row: Callable[[Mapping[str, Any]], Sequence[object]]
    unread: Mapping[str, Any]  # the record of an unreadable input, less its name; empty for none


def _has_probability_columns(header: Sequence[str], first: tuple[str, ...]) -> bool:
    """Whether the columns are `first`, and then one or more of the form p(CLASS)."""
    start, rest = tuple(header[: len(first)]), header[len(first) :]
    return start == first and bool(rest) and all(column.startswith("p(") for column in rest)


def _is_class_results(path: Path) -> bool:
    if path.suffix.lower() == ".csv":
        header = [name for name in first_csv_rows(path)[0] if name not in _DROPOUT_COLUMNS]
        return _has_probability_columns(header, _COLUMNS)
    rows = first_json_rows(path)
    required, optional = {*_COLUMNS, "probabilities"}, {*CLASS_FIELDS, *_DROPOUT_COLUMNS}
    return bool(rows) and all(required <= set(row) <= required | optional for row in rows)


CLASS_RESULTS = OutputKind("a file of class probabilities", _is_class_results)


def _is_timeline(path: Path) -> bool:
    if path.suffix.lower() == ".csv":
        return _has_probability_columns(first_csv_rows(path)[0], _SEGMENT_COLUMNS)
    rows = first_json_rows(path)
    return bool(rows) and all(set(row) == {"file_name", *SEGMENT_FIELDS} for row in rows)


TIMELINE = OutputKind("a timeline of classes", _is_timeline)


def _is_multi_label_results(path: Path) -> bool:
    if path.suffix.lower() == ".csv":
        return _has_probability_columns(first_csv_rows(path)[0], _MULTI_LABEL_COLUMNS)
    rows, keys = first_json_rows(path), {"file_name", *MULTI_LABEL_FIELDS}
    return bool(rows) and all(set(row) - {"spreads"} == keys for row in rows)


MULTI_LABEL_RESULTS = OutputKind("a file of multi-label probabilities", _is_multi_label_results)


def check_class_results_name(path: Path) -> None:
    """Raise a UsageError unless the extension is one that results can be written as."""
    if path.suffix.lower() not in RESULT_SUFFIXES:
        raise UsageError(f"{path}: the name must end in .csv, .json or .jsonl.")


def class_format(classes: Sequence[str], unsure: str, has_dropout: bool) -> RecordFormat:
    """The file of `ClassificationResult`s. An image that cannot be read has the class `unsure`."""
    extra = _DROPOUT_COLUMNS if has_dropout else ()
    header = [*_COLUMNS, *(f"p({name})" for name in classes), *extra]
    unread: dict[str, Any] = dict.fromkeys([*CLASS_FIELDS, *extra])
    unread |= {"class": unsure, "probabilities": dict.fromkeys(classes), "sure": False}
    return RecordFormat(CLASS_RESULTS, header, lambda result: _csv_row(result, extra), unread)


def multi_label_format(classes: Sequence[str], unsure: str) -> RecordFormat:
    """The file of `MultiLabelResult`s. An image that cannot be read has the class `unsure`."""

    def csv_row(result: Mapping[str, Any]) -> list[str]:
        texts = result["file_name"], _BETWEEN_CLASSES.join(result["classes"])
        scores = _score_cells([result["novelty"], *result["probabilities"].values()])
        return [*map(escape_cell, texts), *scores]

    header = [*_MULTI_LABEL_COLUMNS, *(f"p({name})" for name in classes)]
    unread: dict[str, Any] = dict.fromkeys(MULTI_LABEL_FIELDS)
    unread |= {"classes": [unsure], "probabilities": dict.fromkeys(classes), "sure": False}
    return RecordFormat(MULTI_LABEL_RESULTS, header, csv_row, unread)


def timeline_format(classes: Sequence[str]) -> RecordFormat:
    """The file of `Segment`s."""

    def csv_row(segment: Mapping[str, Any]) -> list[str]:
        file_name, *answer = _csv_row(segment, ())
        return [file_name, segment["start"], segment["end"], *answer]

    header = [*_SEGMENT_COLUMNS, *(f"p({name})" for name in classes)]
    return RecordFormat(TIMELINE, header, csv_row, unread={})


def _csv_row(result: Mapping[str, Any], extra: Sequence[str]) -> list[str]:
    values = [result["probability"], *result["probabilities"].values()]
    values += [result[key] for key in extra]
    return [escape_cell(result["file_name"]), escape_cell(result["class"]), *_score_cells(values)]


def _score_cells(values: Sequence[float | None]) -> list[str]:
    return ["" if value is None else csv_score(value) for value in values]


def read_class_results(path: Path, data: Dataset, unsure: str) -> dict[str, ClassRow]:
    """The rows by sample name. One whose class is `unsure` gets that of its highest `p(CLASS)`."""

    def parse(row: Mapping[str, str]) -> ClassRow | None:
        if not row["class"]:
            raise ValueError("file_name or class is missing. Fill it in.")
        is_unsure = row["class"] == unsure and unsure not in data.classes
        scores = _probabilities(row) if row["class"] == unsure else {}
        if row["class"] == unsure and row.get("probability") == "" and not scores:
            return None  # the image could not be read
        score = number(row.get("probability") or "1", "probability", decimal_comma=True)
        name = max(scores, key=scores.__getitem__) if is_unsure and scores else row["class"]
        return ClassRow(name, score, is_unsure)

    return _read_results(path, data, "class", parse)


def read_multi_label_results(path: Path, data: Dataset, unsure: str) -> dict[str, MultiLabelRow]:
    """The rows by sample name, other than those of images that could not be read."""

    def parse(row: Mapping[str, str]) -> MultiLabelRow | None:
        names = [*filter(None, map(str.strip, row["classes"].split(_BETWEEN_CLASSES)))]
        scores = _probabilities(row)
        return None if names == [unsure] and not scores else MultiLabelRow(names, scores)

    return _read_results(path, data, "classes", parse)


def _read_results(
    path: Path, data: Dataset, column: str, parse: Callable[[Mapping[str, str]], _Row | None]
) -> dict[str, _Row]:
    if path.suffix.lower() != ".csv":
        raise LabelError(
            f"{path}: classes are scored from a .csv file with file_name and {column}."
        )
    results = {}
    for line, row in read_csv(path, ["file_name", column], _column_name):
        try:
            if not row["file_name"]:
                raise ValueError(f"file_name or {column} is missing. Fill it in.")
            if (parsed := parse(row)) and (sample := data.find(row["file_name"])):
                if sample.name in results:
                    raise ValueError(f"{sample.name} appears twice. Keep one row.")
                results[sample.name] = parsed
        except ValueError as error:
            raise LabelError(f"{path}: line {line}: {error}") from error
    return results


def _column_name(title: str) -> str:
    plain = unicodedata.normalize("NFKC", title).strip()
    return plain if plain.startswith("p(") else snake_case(title)


def _probabilities(row: Mapping[str, str]) -> dict[str, float]:
    return {
        column[2:-1]: number(cell, column, decimal_comma=True)
        for column, cell in row.items()
        if cell and column.startswith("p(")
    }
