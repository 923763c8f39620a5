"""The data set of `train --find`: bare images or video, labelled by a zero-shot detector."""

import logging
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from boxwood.data.dataset import Dataset
from boxwood.data.formats.reading import read_dataset
from boxwood.errors import BoxwoodError
from boxwood.io.files import unused_name
from boxwood.io.image_sample import spread
from boxwood.io.inputs import InputFile
from boxwood.labelling.journal import read_plan
from boxwood.labelling.student import MAX_CANDIDATES, teaching_options
from boxwood.labelling.teacher import input_files, label_images, labelling_identity
from boxwood.models.context import TrainContext
from boxwood.models.detector import Detector
from boxwood.report.contact_sheet import write_contact_sheet

log = logging.getLogger(__name__)

CONTACT_SHEET = "contact-sheet.html"


@dataclass(frozen=True)
class BareImages:
    """The images and videos that a training by name starts from."""

    path: Path
    files: list[InputFile]

    @classmethod
    def find(cls, data: Dataset | str | os.PathLike[str]) -> Self:
        """The files of a folder, a pattern, a video or a data set, less earlier runs' copies."""
        if isinstance(data, Dataset):
            path, inputs = data.root, list(dict.fromkeys(str(sample.path) for sample in data))
        else:
            path, inputs = Path(data).expanduser(), [os.fspath(data)]
        files = input_files(inputs)
        copies = {
            folder
            for folder in {parent for file in files for parent in file.path.parents}
            if folder != path and folder.is_relative_to(path) and read_plan(folder).identity
        }
        if _has_labels(data):
            log.warning("%s: has labels. Leave out --find to train on them.", path)
        own = [file for file in files if copies.isdisjoint(file.path.parents)]
        return cls(path, own or files)

    @cached_property
    def placeholder(self) -> Dataset:
        """A data set with the inputs' name and files, to check a training's outputs against."""
        is_pattern = not self.path.exists() and re.search(r"[*?[]", str(self.path))
        root = self.files[0].path.parent if is_pattern else self.path
        return Dataset(root, "images", (), (), label_files=tuple(f.path for f in self.files))

    def label(
        self, teacher: Detector, out: Path, context: TrainContext
    ) -> tuple[Dataset, list[str]]:
        """The teacher's labels, and the notes that a score on them needs.

        They are kept with a contact sheet in NAME-labels, which is named after the model `out` or
        lies in that folder. It gets a number if it holds anything but this same labelling.
        """
        if out.is_dir():
            folder = out / f"{self.placeholder.name or 'model'}-labels"
        else:
            folder = out.with_name(f"{out.stem}-labels")
        files = spread(self.files, MAX_CANDIDATES)
        options = replace(teaching_options(files, context), needs_every_name=True)
        identity = labelling_identity(teacher, files, options)
        folder = unused_name(folder, lambda path: read_plan(path).identity == identity)
        data = label_images(teacher, files, folder, options)
        write_contact_sheet(folder / CONTACT_SHEET, data, teacher.name)
        log.info("Look at the labels in %s.", folder / CONTACT_SHEET)
        notes = []
        if unsure := read_plan(folder).unsure:
            notes.append(
                f"The teacher was unsure of {' and '.join(map(repr, unsure))}, so the labels may "
                "be poor whatever this score. Correct them in `boxwood studio`, and train on that."
            )
        return data, notes


def _has_labels(data: Dataset | str | os.PathLike[str]) -> bool:
    with suppress(BoxwoodError):
        if isinstance(data, Dataset) or Path(data).is_dir():
            labelled = data if isinstance(data, Dataset) else read_dataset(data)
            return bool(labelled.box_count and not labelled.notices)
    return False
