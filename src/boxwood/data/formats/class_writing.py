"""Writing images that are labelled as a whole: in class folders, or with a table."""

import csv
from pathlib import Path

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.exporting import NO_SPLIT, ExportFormat, LostCounts, by_split
from boxwood.data.formats.parsing import escape_cell
from boxwood.io.names import class_folder_names


def _class_folders(data: Dataset) -> dict[Sample, str]:
    """`SPLIT/CLASS` for each image, or `CLASS` in a set without splits."""
    names, parts = class_folder_names(data.classes), by_split(data)
    folders = {}
    for split, samples in parts.items():
        above = "train/" if split == NO_SPLIT else f"{split}/"
        for sample in samples:
            name = names[sample.labels[0]]
            folders[sample] = name if parts.keys() == {NO_SPLIT} else f"{above}{name}"
    return folders


def _count_folder_losses(data: Dataset, _: Path, lost: LostCounts) -> None:
    """The images' places are the labels, so no file is written."""
    pairs = zip(data.classes, class_folder_names(data.classes), strict=True)
    lost["some characters of class names; renamed"] += sum(old != new for old, new in pairs)
    if len(parts := by_split(data)) > 1:
        lost["images in no split; put into train"] += len(parts.get(NO_SPLIT, ()))


def _write_table(data: Dataset, folder: Path, _: LostCounts) -> None:
    with (folder / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["filename", "class", "split"])
        for split, samples in by_split(data).items():
            for sample in samples:
                name = escape_cell(data.classes[sample.labels[0]])
                table.writerow([sample.name, name, "" if split == NO_SPLIT else split])


def _write_flags(data: Dataset, folder: Path, _: LostCounts) -> None:
    """Roboflow's table, with a column of 0 and 1 for each class. The folders give the splits."""
    with (folder / "_classes.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["filename", *map(escape_cell, data.classes)])
        for sample, flags in zip(data, data.presence().astype(int), strict=True):
            table.writerow([sample.name, *flags])


FOLDERS = ExportFormat(_count_folder_losses, "", lists_classes=False, place_images=_class_folders)
TABLE = ExportFormat(_write_table, "images/{split}", lists_classes=False)
FLAGS = ExportFormat(_write_flags, "images/{split}")
