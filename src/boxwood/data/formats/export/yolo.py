"""YOLO, as Ultralytics lays it out: `data.yaml`, `images/<split>/` and `labels/<split>/`."""

import logging
from itertools import cycle
from pathlib import Path

import yaml

from boxwood.data.dataset import Dataset
from boxwood.data.formats.export.target import (
    NO_SPLIT,
    Losses,
    Target,
    by_split,
    digits,
    ring_for_box,
    rows_of,
    write_text,
)
from boxwood.runtime.events import track

log = logging.getLogger(__name__)

_DECIMALS = 15  # of a fraction of the image


def write(data: Dataset, folder: Path, losses: Losses) -> None:
    # A polygon takes its box's place, and Ultralytics wants rows of one kind only.
    polygons = all(ring_for_box(outline, box) for s in data for _, box, _, outline in rows_of(s))
    parts = by_split(data)
    for split, samples in parts.items():
        if not any(len(sample.truth) for sample in samples):
            losses["a split without any box; its images look unlabelled"] += len(samples)
        for sample in track(samples, "Writing labels", len(samples)):
            lines = []
            for label, (x0, y0, x1, y1), _, outline in rows_of(sample):
                ring = ring_for_box(outline, [x0, y0, x1, y1]) if polygons else None
                if outline and not ring:
                    losses["outlines, unless each box has one polygon; boxes written"] += 1
                values = ring or ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0)
                sides = cycle([sample.width, sample.height])
                shares = (digits(value / next(sides), _DECIMALS) for value in values)
                lines.append(f"{label} {' '.join(shares)}\n")
            write_text(folder / "labels" / split / f"{Path(sample.name).stem}.txt", "".join(lines))
    losses["class ids; numbered from 0"] += sum(
        data.class_ids.get(name, label) != label for label, name in enumerate(data.classes)
    )
    project: dict[str, object] = {**_split_folders([*parts])}
    project["names"] = dict(enumerate(data.classes))
    write_text(folder / "data.yaml", yaml.safe_dump(project, allow_unicode=True, sort_keys=False))


def _split_folders(splits: list[str]) -> dict[str, str]:
    """Ultralytics needs `train` and `val`. Where one is lacking, another folder stands in."""
    train = next(name for name in ("train", NO_SPLIT, "val", "test") if name in splits)
    folders = {"train": train, "val": "val" if "val" in splits else train}
    if folders["val"] == train:
        log.warning(
            "data.yaml gives images/%s as both train and val, because the data lacks one of them. "
            "Ultralytics will validate on its training images until you set some aside.",
            train,
        )
    if "test" in splits:
        folders["test"] = "test"
    return {split: f"images/{folder}" for split, folder in folders.items()}


TARGET = Target(write, "images/{split}")
