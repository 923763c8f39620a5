"""The folder of a comparison: where it is, what it may replace, and its scores and chart."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from boxwood.comparison.candidates import Candidate
from boxwood.comparison.results import Comparison
from boxwood.data.dataset import Dataset
from boxwood.data.formats.writing import text_file
from boxwood.errors import OutputError, UsageError
from boxwood.io.files import OutputKind, check_outputs
from boxwood.io.model_file import model_kind
from boxwood.report.scatter import SCATTER, save_scatter
from boxwood.runtime.events import reporting_output_failure
from boxwood.runtime.text import plural
from boxwood.tasks import TASKS

_SCORES_FILE, _CHART_FILE = "comparison.json", "comparison.png"
_KEYS = {"recommended", "advice", "metric", "max_ms", "methods", "failures", "val", "test", "notes"}
_COMPARISON = OutputKind("a comparison", lambda path: json.loads(path.read_bytes()).keys() >= _KEYS)


def output_folder(out: str | os.PathLike[str] | None, data: Dataset) -> Path:
    """`out` or the default folder, which must not be read as a class of the data set."""
    root = data.root.resolve()
    avoids_root = TASKS[data.task].folders_are_classes
    if out is None:
        parent = root.parent if avoids_root and Path.cwd().is_relative_to(root) else Path()
        return parent / f"{root.stem}-comparison"
    if avoids_root and Path(out).resolve().is_relative_to(root):
        raise OutputError(
            f"{out}: lies in the data set {data.root}, where it would be taken for a class. "
            "Choose a place outside it."
        )
    return Path(out)


def check_names_and_outputs(
    candidates: list[Candidate], files: Mapping[str, Path], data: Dataset, out: Path, force: bool
) -> None:
    """Refuse a tool with a method's name, and outputs that would replace other files."""
    tools = {name.partition("@")[0] for name in files}
    if clashes := tools & {candidate.method.name for candidate in candidates}:
        raise UsageError(f"{min(clashes)} is one of the methods. Give the tool another name.")
    models = [(candidate.path, model_kind(candidate.method.task)) for candidate in candidates]
    outputs = [(out / _SCORES_FILE, _COMPARISON), (out / _CHART_FILE, SCATTER), *models]
    check_outputs(outputs, [*data.files, *files.values()], force=force)


def write_comparison(result: Comparison, out: Path, *, is_model_labelled: bool) -> Comparison:
    """Write the scores and the chart. Returns `result` with its `chart`, if that was written."""
    with reporting_output_failure(out / _SCORES_FILE), text_file(out / _SCORES_FILE) as file:
        json.dump(result.as_dict(), file, indent=2)
    val, chosen, chart = result.val, result.recommended, out / _CHART_FILE
    points = {
        f"{name} (recommended)" if name == chosen else name: (cost.milliseconds, val.score(name))
        for name, cost in result.costs.items()
    }
    noun = f"validation {result.noun}"
    if is_model_labelled:
        noun = f"model-labelled {noun}"
    y_title = f"{val.titles[val.metric]} on {plural(val.images, noun)}"
    with reporting_output_failure(chart):
        save_scatter(
            chart,
            points,
            (f"Milliseconds per {result.noun}, one thread", y_title),
            others=result.costs.keys() - {chosen},
            levels={name: val.score(name) for name in val.names if name not in result.costs},
            limit=result.max_ms,
        )
        result = replace(result, chart=chart)
    return result
