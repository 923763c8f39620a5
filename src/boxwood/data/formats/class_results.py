"""Files of classification results: writing them one image at a time, and reading them back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from boxwood.data.dataset import Dataset
from boxwood.data.formats.parsing import escape_cell, number, read_csv
from boxwood.data.formats.rows import first_csv_rows, first_json_rows, open_records
from boxwood.data.formats.writing import RESULT_SUFFIXES, csv_score
from boxwood.errors import LabelError, UsageError
from boxwood.io.files import OutputKind

_COLUMNS = "file_name", "class", "probability"

# The JSON Schema of each key of a JSON row, other than the file's name.
CLASS_FIELDS = {
    "class": {"type": "string", "description": "The name of the most probable class."},
    "probability": {"type": "number", "description": "Its probability, from 0 to 1."},
    "probabilities": {
        "type": "object",
        "additionalProperties": {"type": "number"},
        "description": "Every class's probability, by name.",
    },
}


def _is_class_results(path: Path) -> bool:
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


CLASS_RESULTS = OutputKind("a file of class probabilities", _is_class_results)


def check_class_results_name(path: Path) -> None:
    """Raise a UsageError unless the extension is one that results can be written as."""
    if path.suffix.lower() not in RESULT_SUFFIXES:
        raise UsageError(f"{path}: the name must end in .csv, .json or .jsonl.")


@contextmanager
def open_class_results(
    path: Path, classes: Sequence[str]
) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yield a function that writes a `ClassificationResult.to_dict()`."""
    check_class_results_name(path)
    is_csv = path.suffix.lower() == ".csv"
    with open_records(path, [*_COLUMNS, *(f"p({name})" for name in classes)]) as write:
        yield lambda result: write([_csv_row(result) if is_csv else result])


def _csv_row(result: Mapping[str, Any]) -> list[str]:
    scores = map(csv_score, [result["probability"], *result["probabilities"].values()])
    return [escape_cell(result["file_name"]), escape_cell(result["class"]), *scores]


def read_class_results(path: Path, data: Dataset) -> dict[str, tuple[str, float]]:
    """The class and its probability by sample name, from a CSV file with those two columns."""
    if path.suffix.lower() != ".csv":
        raise LabelError(f"{path}: classes are scored from a .csv file with file_name and class.")
    results = {}
    for line, row in read_csv(path, _COLUMNS[:2]):
        try:
            if not (row["file_name"] and row["class"]):
                raise ValueError("file_name or class is missing. Fill it in.")
            if sample := data.find(row["file_name"]):
                if sample.name in results:
                    raise ValueError(f"{sample.name} appears twice. Keep one row.")
                score = number(row.get("probability") or "1", "probability", decimal_comma=True)
                results[sample.name] = row["class"], score
        except ValueError as error:
            raise LabelError(f"{path}: line {line}: {error}") from error
    return results
