"""Writing pseudo-labels as a data set, with what a person needs to correct it."""

import csv
import shutil
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats import cvat_writing, label_studio_writing
from boxwood.data.formats.exporting import NO_SPLIT
from boxwood.data.formats.parsing import escape_cell
from boxwood.data.formats.side_files import NOTICE, write_notice
from boxwood.data.formats.writing import text_file
from boxwood.errors import OutputError
from boxwood.labelling.selection import SelectedImage
from boxwood.learning.pseudo_labels import PseudoLabels
from boxwood.structures.keypoints import Skeleton

_IMAGES = cvat_writing.EXPORT.images.format(split=NO_SPLIT)


def write_labelled_set(
    out: Path,
    saved: Path,
    labels: dict[SelectedImage, PseudoLabels],
    classes: tuple[str, ...],
    teacher: str,
    *,
    skeleton: Skeleton | None = None,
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
            data = Dataset(out, "cvat", classes, (*samples.values(),), skeleton=skeleton)
            cvat_writing.write(data, staging, Counter())
            tasks = data.subset(samples[image] for image in review_order)
            label_studio_writing.write(tasks, staging, Counter(), teacher)
            _write_review(staging / "review.csv", review_order, labels)

            (out / _IMAGES).mkdir(parents=True, exist_ok=True)
            labelled = {image.file for image in labels}  # a time limit may have left some out
            for file in saved.glob("[!.]*"):
                if file.name in labelled:
                    _move_into(file, out / _IMAGES, replace)
            # The notice goes first, so that no label is ever without it.
            for file in sorted(staging.iterdir(), key=lambda path: path.name != NOTICE):
                _move_into(file, out, replace)
        shutil.rmtree(saved, ignore_errors=True)
    except OSError as error:
        raise OutputError(
            f"{out}: cannot be written ({error.strerror}). Fix that, and run the command again."
        ) from error


def _move_into(file: Path, folder: Path, replace: bool) -> None:
    if replace or not (folder / file.name).exists():
        file.replace(folder / file.name)


def _write_review(
    path: Path, images: list[SelectedImage], labels: dict[SelectedImage, PseudoLabels]
) -> None:
    with text_file(path) as file:
        table = csv.writer(file)
        table.writerow(["picture", "doubt", "sure", "unsure", "source", "frame"])
        for image in images:
            is_object, name = labels[image].truth.is_object, f"{_IMAGES}/{image.file}"
            corrections = f"{labels[image].expected_corrections:.2f}"
            counts = is_object.sum(), (~is_object).sum()
            table.writerow([name, corrections, *counts, escape_cell(image.source), image.frame])
