"""The classes that images were given, written an image at a time, and read back."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from boxwood.data.dataset import Dataset
from boxwood.data.formats.parsing import escape_cell, number, read_csv
from boxwood.data.formats.rows import (
    JSON_LIST_END,
    csv_text,
    first_csv_rows,
    first_json_rows,
    open_rows,
)
from boxwood.data.formats.writing import RESULT_SUFFIXES, csv_score
from boxwood.errors import LabelError, UsageError
from boxwood.io.files import OutputKind

_COLUMNS = "file_name", "class", "probability"


def _is_answers(path: Path) -> bool:
    if path.suffix.lower() == ".csv":
        header = first_csv_rows(path)[0]
        probabilities = header[len(_COLUMNS) :]
        return (
            tuple(header[: len(_COLUMNS)]) == _COLUMNS
            and bool(probabilities)
            and all(column.startswith("p(") for column in probabilities)
        )
    rows = first_json_rows(path)
    return bool(rows) and all(tuple(row) == (*_COLUMNS, "probabilities") for row in rows)


CLASS_RESULTS = OutputKind("a file of class probabilities", _is_answers)


def check_class_results_name(path: Path) -> None:
    if path.suffix.lower() not in RESULT_SUFFIXES:
        raise UsageError(f"{path}: the name must end in .csv, .json or .jsonl.")


@contextmanager
def open_class_results(
    path: Path, classes: Sequence[str]
) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Give a function that writes a `ClassificationResult.to_dict()`. The file appears on success."""
    check_class_results_name(path)
    suffix = path.suffix.lower()
    with open_rows(path, JSON_LIST_END if suffix == ".json" else "") as append:
        separator = "\n"

        def write(row: Mapping[str, Any]) -> None:
            nonlocal separator
            if suffix == ".csv":
                texts = map(escape_cell, [row["file_name"], row["class"]])
                numbers = map(csv_score, [row["probability"], *row["probabilities"].values()])
                append(csv_text([[*texts, *numbers]]))
            else:
                text = json.dumps(row, ensure_ascii=False)
                append(separator + text if suffix == ".json" else f"{text}\n")
                separator = ",\n"

        if suffix == ".csv":
            append(csv_text([[*_COLUMNS, *(f"p({name})" for name in classes)]]))
        elif suffix == ".json":
            append("[")
        yield write


def read_class_results(path: Path, data: Dataset) -> dict[str, tuple[str, float]]:
    """The class and its probability by sample name, from a CSV file with those two columns."""
    if path.suffix.lower() != ".csv":
        raise LabelError(f"{path}: classes are scored from a .csv file with file_name and class.")
    answers = {}
    for line, row in read_csv(path, _COLUMNS[:2]):
        try:
            if not (row["file_name"] and row["class"]):
                raise ValueError("file_name or class is missing. Fill it in.")
            if sample := data.find(row["file_name"]):
                if sample.name in answers:
                    raise ValueError(f"{sample.name} comes a second time. Keep one row.")
                sureness = number(row.get("probability") or "1", "probability", decimal_comma=True)
                answers[sample.name] = row["class"], sureness
        except ValueError as error:
            raise LabelError(f"{path}: line {line}: {error}") from error
    return answers
