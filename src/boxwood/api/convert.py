"""`convert`: merge data sets, rename their classes and write them in another format."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from boxwood.data.dataset import SAMPLE_KINDS, Dataset
from boxwood.data.formats.conversion import (
    check_format_name,
    check_output_folder,
    export_format,
    write_dataset,
)
from boxwood.data.formats.reading import as_dataset
from boxwood.data.label_checks import UNREAD_KINDS
from boxwood.data.merging import merge_with_classes
from boxwood.errors import DataError
from boxwood.runtime.events import EventHandler, Failure, listening, report_failure
from boxwood.runtime.threads import thread_count

log = logging.getLogger(__name__)

_Data = Dataset | str | os.PathLike[str]


def convert(
    data: _Data | Sequence[_Data],
    out: str | os.PathLike[str],
    to: str,
    *,
    rename: Mapping[str, str] | None = None,
    classes: Sequence[str] | None = None,
    threads: int | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
) -> dict[str, int]:
    """Write images, labels and splits into a new folder, which is created atomically.

    Args:
        data: A data set or its path; or several, which are merged.
        to: "coco", "voc", "yolo", "cvat", "csv", "mot", "labelme", "label-studio", "dota" or
            "masks" for objects; "folders" or "csv" for images with one class each; "csv" for
            images with several.
        rename: Maps old class names to new ones. Classes that get the same name are joined.
        classes: The classes to keep, in this order, by their new names. By default all.
        force: Write into `out` even if it holds files, replacing those of the same names.
            It is refused if images or labels of another data set would be left among the new ones.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.

    Returns:
        A count for each kind of label that the format cannot hold, keyed by a description.
    """
    check_format_name(to)
    with listening(on_event):
        given = [data] if isinstance(data, Dataset | str | os.PathLike) else data
        datasets = [as_dataset(one) for one in given]
        merged = merge_with_classes(datasets, rename or {}, classes)
        kind = SAMPLE_KINDS[merged.task]
        if kind.is_clip:
            raise DataError(f"{merged.root}: has clips, which cannot be converted. Give images.")
        export = export_format(to, merged.task)
        if kind.has_boxes and not merged.box_count:
            raise DataError(f"{merged.root}: has no boxes to write as {to}. Give a set with boxes.")
        folders = [check_output_folder(Path(out), dataset, force) for dataset in datasets]
        lost = write_dataset(merged, folders[0], export, thread_count(threads), force)
        for loss, count in lost.items():
            log.warning("%s cannot hold %s (%d).", to, loss, count)
        for problem in merged.problems:
            if problem.kind in UNREAD_KINDS:
                report_failure(Failure(problem.file, DataError(str(problem))))
    return lost
