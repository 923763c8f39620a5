"""Files of inspection results: writing them one image at a time, and reading their scores back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from boxwood.data.dataset import Dataset
from boxwood.data.formats.class_results import RecordFormat
from boxwood.data.formats.parsing import escape_cell, number, read_csv
from boxwood.data.formats.rows import first_csv_rows, first_json_rows, with_utc, without_utc
from boxwood.data.formats.writing import csv_score
from boxwood.errors import LabelError
from boxwood.io.files import OutputKind

_COLUMNS = ["file_name", "verdict", "score", "reason", "defects", "frame", "time"]
_UNREAD = {"verdict": "unusable", "score": 1.0, "reason": "unreadable", "defects": []}

# The JSON Schema of each key of a JSON row, other than the file's name.
INSPECTION_FIELDS = {
    "verdict": {"type": "string", "description": "`good`, `defective` or `unusable`."},
    "score": {"type": "number", "description": "From 0 to 1. Training sets the threshold at 0.5."},
    "reason": {
        "type": ["string", "null"],
        "description": "Why it is defective: `local defect`, `large defect`, `wrong colour` or "
        "`missing or misplaced`. Why it is unusable: `blank`, `too dark` or `too bright`.",
    },
    "defects": {
        "type": "array",
        "description": "The regions that reach the threshold, the worst first.",
        "items": {
            "type": "object",
            "properties": {
                "score": {"type": "number", "description": "The region's peak, from 0 to 1."},
                "box": {"type": "array", "description": "x0, y0, x1, y1 in pixels."},
            },
        },
    },
}


def _is_inspection_results(path: Path) -> bool:
    if path.suffix.lower() == ".csv":
        return without_utc(first_csv_rows(path)[0]) == _COLUMNS
    rows = first_json_rows(path)
    return bool(rows) and all(without_utc(row) in (_COLUMNS, _COLUMNS[:-2]) for row in rows)


INSPECTION_RESULTS = OutputKind("a file of inspection results", _is_inspection_results)


def _csv_row(result: Mapping[str, Any]) -> list[object]:
    name, score = escape_cell(result["file_name"]), csv_score(result["score"])
    position = map(result.get, with_utc(["frame", "time"], "utc" in result))
    return [name, result["verdict"], score, result["reason"], len(result["defects"]), *position]


INSPECTION_FORMAT = RecordFormat(INSPECTION_RESULTS, _COLUMNS, _csv_row, _UNREAD)


def read_inspection_scores(path: Path, data: Dataset) -> dict[str, tuple[float, str | None]]:
    """The score and any verdict by sample name, from a CSV file with file_name and score."""
    if path.suffix.lower() != ".csv":
        raise LabelError(f"{path}: anomalies are scored from a .csv file with file_name and score.")
    results = {}
    for line, row in read_csv(path, ("file_name", "score")):
        try:
            if sample := data.find(row["file_name"]):
                if sample.name in results:
                    raise ValueError(f"{sample.name} appears twice. Keep one row.")
                score = number(row["score"], "score", decimal_comma=True)
                verdict = (row.get("verdict") or "").casefold()
                if verdict not in ("", "good", "defective", "unusable"):
                    raise ValueError(f"{verdict!r} is no verdict. Write good or defective.")
                results[sample.name] = score, verdict or None
        except ValueError as error:
            raise LabelError(f"{path}: line {line}: {error}") from error
    return results
