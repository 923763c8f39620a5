"""TensorFlow's CSV, with a row a box: `annotations.csv` and `images/<split>/`."""

import csv
from pathlib import Path

from boxwood.data.dataset import Dataset
from boxwood.data.formats.export.target import NO_SPLIT, Losses, Target, by_split, digits, rows_of
from boxwood.data.formats.parsing import escape_cell
from boxwood.structures.detections import BoxFlag

_COLUMNS = ("filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax", "split")


def write(data: Dataset, folder: Path, losses: Losses) -> None:
    with (folder / "annotations.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow([*_COLUMNS, "difficult", "iscrowd"])
        for name, samples in by_split(data).items():
            split = "" if name == NO_SPLIT else name
            for sample in samples:
                image = sample.name, sample.width, sample.height
                if not len(sample.truth):
                    table.writerow([*image, *[""] * 5, split, "", ""])
                for label, box, mark, outline in rows_of(sample):
                    losses["outlines; only their boxes written"] += outline is not None
                    flags = int(mark == BoxFlag.DIFFICULT), int(mark == BoxFlag.REGION)
                    cells = escape_cell(data.classes[label]), *map(digits, box), split, *flags
                    table.writerow([*image, *cells])


TARGET = Target(write, "images/{split}", (BoxFlag.DIFFICULT, BoxFlag.REGION), lists_classes=False)
