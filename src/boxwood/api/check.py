"""`check`: count a data set and list all of its problems, in one pass; and audit its labels."""

import os
from pathlib import Path

from boxwood.data.dataset import Dataset
from boxwood.data.formats.reading import read_dataset
from boxwood.data.label_checks import (
    UNREAD_KINDS,
)
from boxwood.errors import DataError, UsageError
from boxwood.runtime.events import (
    EventHandler,
    Failure,
    listening,
    report_failure,
    reporting_output_failure,
)
from boxwood.runtime.threads import thread_count
from boxwood.tasks.checking import Findings, audit_dataset, find_problems, write_report


def check(
    data: Dataset | str | os.PathLike[str],
    threads: int | None = None,
    *,
    audit: bool = False,
    minutes: float | None = None,
    method: str = "auto",
    seed: int = 0,
    report: str | os.PathLike[str] | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
    **settings: object,
) -> Findings:
    """Count a data set, decode every image, and list every problem.

    Args:
        data: A path, or a data set; `read_dataset(path, strict=False)` keeps its bad labels.
        threads: Cores to use; all of them if not given.
        audit: Also look for wrong labels. Models are trained on parts of the data, and the
            labels of the other part that they disagree with become the `suspects`.
        minutes: The wall-clock time limit of a check with an audit; 5 by default.
        method: The method of the audit's models, from `boxwood methods`.
        report: An HTML file to write, with charts, the problems and sample images.
        force: Replace that file even if it is not a report.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.
        settings: Changes to that method's settings.
    """
    if not audit and (minutes is not None or method != "auto" or seed or settings):
        raise UsageError("--minutes, --method, --seed and settings are for an audit. Add --audit.")
    with listening(on_event):
        if not isinstance(data, Dataset):
            data = read_dataset(data, strict=False)
        if report:
            from boxwood.report.page import check_report_path

            check_report_path(Path(report), data.files, force=force)
        if audit:
            findings = audit_dataset(data, minutes, method, seed=seed, threads=threads, **settings)
        else:
            findings, _, _ = find_problems(data, thread_count(threads))
        if report:
            with reporting_output_failure(report):
                write_report(Path(report), findings)
        if unread := sum(problem.kind in UNREAD_KINDS for problem in findings.problems):
            error = DataError(
                f"{data.root}: {unread} of its {data.noun}s or labels could not be read."
            )
            report_failure(Failure(str(data.root), error))
    return findings
