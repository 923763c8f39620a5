"""Writing a teacher's labels as a data set, with what a person needs to correct it."""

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

REVIEW = "review.csv"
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
    samples = {
        image: Sample(name, out / name, image.width, image.height, own.truth)
        for image, own in labels.items()
        for name in [f"{_IMAGES}/{image.file}"]
    }
    doubtful = sorted(labels, key=lambda image: -labels[image].expected_corrections)
    try:
        with TemporaryDirectory(dir=saved.parent) as scratch:
            drafts = Path(scratch)
            write_notice(drafts, teacher)
            cvat.write(Dataset(out, "cvat", classes, (*samples.values(),)), drafts, Counter())
            tasks = [samples[image] for image in doubtful]
            label_studio.write_tasks(drafts / "label-studio.json", tasks, classes, teacher)
            label_studio.write_interface(drafts / "label-studio.xml", classes)
            _write_review(drafts / REVIEW, [(image, labels[image]) for image in doubtful])

            (out / _IMAGES).mkdir(parents=True, exist_ok=True)
            for image in saved.glob("[!.]*"):
                _place(image, out / _IMAGES, replace)
            for draft in sorted(drafts.iterdir(), key=lambda file: file.name != NOTICE):
                _place(draft, out, replace)  # the notice first, so that no label is ever without it
        shutil.rmtree(saved, ignore_errors=True)
    except OSError as error:
        raise OutputError(
            f"{out}: cannot be written ({error.strerror}). Mend that, and run the command again."
        ) from error


def _place(file: Path, folder: Path, replace: bool) -> None:
    if replace or not (folder / file.name).exists():
        file.replace(folder / file.name)


def _write_review(path: Path, rows: Sequence[tuple[SelectedImage, PseudoLabels]]) -> None:
    with text_file(path) as file:
        table = csv.writer(file)
        table.writerow(["picture", "doubt", "sure", "unsure", "source", "frame"])
        for image, own in rows:
            sure = int(own.truth.is_object.sum())
            figures = f"{own.expected_corrections:.2f}", sure, len(own.truth) - sure
            table.writerow(
                [f"{_IMAGES}/{image.file}", *figures, escape_cell(image.source), image.frame]
            )
