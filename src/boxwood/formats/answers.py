"""The classes that pictures were given, written a picture at a time, and read back."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from boxwood.data.dataset import Dataset
from boxwood.errors import LabelError, UsageError
from boxwood.formats.parsing import number, read_csv, to_cell
from boxwood.formats.writing import RESULT_SUFFIXES, text_file

_COLUMNS = "file_name", "class", "probability"


def answer_row(
    name: str, classes: Sequence[str], probabilities: Sequence[float]
) -> dict[str, object]:
    by_class = dict(zip(classes, probabilities, strict=True))
    best = max(by_class, key=by_class.__getitem__)
    return {
        "file_name": name,
        "class": best,
        "probability": by_class[best],
        "probabilities": by_class,
    }


@contextmanager
def open_answers(
    path: Path, classes: Sequence[str]
) -> Iterator[Callable[[str, list[float]], None]]:
    """Give a function of a picture's name and probabilities. The file appears on success."""
    if (suffix := path.suffix.lower()) not in RESULT_SUFFIXES:
        raise UsageError(f"{path}: the name must end in .csv, .json or .jsonl.")
    with text_file(path) as file:
        table, separator = csv.writer(file), "[\n"

        def write(name: str, probabilities: list[float]) -> None:
            nonlocal separator
            row = answer_row(name, classes, probabilities)
            if suffix == ".csv":
                table.writerow(
                    [to_cell(name), to_cell(str(row["class"])), row["probability"], *probabilities]
                )
            else:
                text = json.dumps(row, ensure_ascii=False)
                file.write(separator + text if suffix == ".json" else f"{text}\n")
                separator = ",\n"

        if suffix == ".csv":
            table.writerow([*_COLUMNS, *(f"p({name})" for name in classes)])
        yield write
        file.write("\n]\n" if suffix == ".json" else "")


def read_answers(path: Path, data: Dataset) -> dict[str, tuple[str, float]]:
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
