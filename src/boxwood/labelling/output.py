"""Writing pseudo-labels as a data set, with what a person needs to correct it."""

import csv
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats import cvat, label_studio
from boxwood.data.formats.exporting import NO_SPLIT
from boxwood.data.formats.parsing import escape_cell
from boxwood.data.formats.side_files import NOTICE, write_notice
from boxwood.data.formats.writing import text_file
from boxwood.errors import OutputError
from boxwood.labelling.selection import SelectedImage
from boxwood.learning.pseudo_labels import PseudoLabels

_REVIEW_FILE = "review.csv"
_IMAGES = cvat.EXPORT.images.format(split=NO_SPLIT)


def write_labelled_set(
    out: Path,
    saved: Path,
    labels: dict[SelectedImage, PseudoLabels],
    classes: tuple[str, ...],
    teacher: str,
    *,
    replace: bool = False,
) -> None:
    """Move the `saved` images into `out` and add the labels. Only `replace` overwrites files."""
    samples = {}
    for image, pseudo_labels in labels.items():
        name = f"{_IMAGES}/{image.file}"
        samples[image] = Sample(name, out / name, image.width, image.height, pseudo_labels.truth)
    review_order = sorted(labels, key=lambda image: -labels[image].expected_corrections)
    try:
        with TemporaryDirectory(dir=saved.parent) as scratch:
            staging = Path(scratch)
            write_notice(staging, teacher)
            cvat.write(Dataset(out, "cvat", classes, (*samples.values(),)), staging, Counter())
            tasks = [samples[image] for image in review_order]
            label_studio.write_tasks(staging / "label-studio.json", tasks, classes, teacher)
            label_studio.write_interface(staging / "label-studio.xml", classes)
            _write_review(
                staging / _REVIEW_FILE, [(image, labels[image]) for image in review_order]
            )

            (out / _IMAGES).mkdir(parents=True, exist_ok=True)
            for image in saved.glob("[!.]*"):
                _move_into(image, out / _IMAGES, replace)
            for file in sorted(staging.iterdir(), key=lambda path: path.name != NOTICE):
                _move_into(
                    file, out, replace
                )  # the notice first, so that no label is ever without it
        shutil.rmtree(saved, ignore_errors=True)
    except OSError as error:
        raise OutputError(
            f"{out}: cannot be written ({error.strerror}). Fix that, and run the command again."
        ) from error


def _move_into(file: Path, folder: Path, replace: bool) -> None:
    if replace or not (folder / file.name).exists():
        file.replace(folder / file.name)


def _write_review(path: Path, rows: Sequence[tuple[SelectedImage, PseudoLabels]]) -> None:
    with text_file(path) as file:
        table = csv.writer(file)
        table.writerow(["picture", "doubt", "sure", "unsure", "source", "frame"])
        for image, pseudo_labels in rows:
            objects = int(pseudo_labels.truth.is_object.sum())
            figures = (
                f"{pseudo_labels.expected_corrections:.2f}",
                objects,
                len(pseudo_labels.truth) - objects,
            )
            table.writerow(
                [f"{_IMAGES}/{image.file}", *figures, escape_cell(image.source), image.frame]
            )
