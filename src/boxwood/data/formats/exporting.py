"""What the writers share: what a format can hold, and fitting a data set to that."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.draft import enclosing
from boxwood.errors import DataError
from boxwood.structures.detections import EVERY_CLASS, BoxFlag
from boxwood.structures.outlines import Outline, Polygons

DECIMALS = 9  # of a pixel: every digit that a tool wrote, and none of arithmetic's noise
NO_SPLIT = "default"  # CVAT's word for it
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")

Losses = Counter[str]  # how many of what a format cannot hold, and what was done with them


@dataclass(frozen=True, slots=True)
class ExportFormat:
    """A format to write."""

    # Writes the labels into a folder where each sample's image lies under the sample's name.
    write: Callable[[Dataset, Path, Losses], None]
    images: str  # their folder; {split} stands for a split's name
    flags: tuple[BoxFlag, ...] = ()  # those that it can express
    keeps_ids: bool = False
    lists_classes: bool = True  # so that one without boxes is kept
    lists_splits: bool = False  # so that they may overlap, and have any names


def fit_to_format(data: Dataset, target: ExportFormat, losses: Losses) -> Dataset:
    """The same images, with only the boxes and marks that `target` can express."""

    def fit(sample: Sample) -> Sample:
        truth = sample.truth
        if len(data.classes) == 1:
            truth = replace(truth, labels=np.zeros_like(truth.labels))
        dropped = truth.labels == EVERY_CLASS
        losses["regions ignored for every class; left out"] += int(dropped.sum())
        if BoxFlag.REGION not in target.flags:
            regions = (truth.flags == BoxFlag.REGION) & ~dropped
            if BoxFlag.DIFFICULT in target.flags:
                losses["crowd or ignore regions; marked difficult"] += int(regions.sum())
            else:
                losses["crowd or ignore regions; left out"] += int(regions.sum())
                dropped |= regions
        if BoxFlag.DIFFICULT not in target.flags:
            difficult = int((truth.flags == BoxFlag.DIFFICULT).sum())
            losses["difficult marks; written as ordinary objects"] += difficult
        return replace(sample, truth=truth[~dropped])

    if not target.keeps_ids:
        losses["image ids; left out"] += sum(s.source_id is not None for s in data)
    if not target.lists_classes:
        used = {label for sample in data for label in sample.truth.labels.tolist()}
        losses["classes without boxes; left out"] += len({*range(len(data.classes))} - used)
    losses["marks that an image is a crop; left out"] += sum(s.is_crop for s in data)
    return with_samples(data, [fit(sample) for sample in data])


def with_samples(data: Dataset, samples: list[Sample]) -> Dataset:
    """`data` with each sample, in its splits too, replaced by the one in the same position."""
    new = {old.name: sample for old, sample in zip(data, samples, strict=True)}
    splits = {split: tuple(new[s.name] for s in old) for split, old in data.splits.items()}
    return replace(data, samples=tuple(samples), splits=splits)


def by_split(data: Dataset) -> dict[str, list[Sample]]:
    """Every sample once, of a data set whose splits do not overlap."""
    homes = {sample: split for split, samples in data.splits.items() for sample in samples}
    parts = defaultdict(list)
    for sample in data:
        parts[homes.get(sample, NO_SPLIT)].append(sample)
    return parts


def rows_of(sample: Sample) -> Iterator[tuple[int, list[float], BoxFlag, Outline | None]]:
    """Each box's label, corners, mark and outline."""
    truth = sample.truth
    return zip(
        truth.labels.tolist(),
        truth.boxes.tolist(),
        map(BoxFlag, truth.flags.tolist()),
        truth.outlines or [None] * len(truth),
        strict=True,
    )


def one_ring(outline: Outline | None) -> tuple[float, ...] | None:
    return outline.rings[0] if isinstance(outline, Polygons) and len(outline.rings) == 1 else None


def ring_for_box(outline: Outline | None, box: list[float]) -> tuple[float, ...] | None:
    """The polygon, if it can be written in place of the box and give the same box back."""
    ring = one_ring(outline)
    if ring and all(abs(a - b) < 10**-DECIMALS for a, b in zip(enclosing(ring), box, strict=True)):
        return ring
    return None


def digits(value: float, decimals: int = DECIMALS) -> str:
    """A number without an exponent, and without a point if it is whole."""
    return f"{value:z.{decimals}f}".rstrip("0").rstrip(".")


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")


def add(parent: ElementTree.Element, **children: object) -> None:
    """Give an XML element children that hold these values as text."""
    for tag, value in children.items():
        ElementTree.SubElement(parent, tag).text = str(value)


def write_xml(path: Path, root: ElementTree.Element) -> None:
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="unicode")
    if found := _NOT_XML.search(text):
        raise DataError(
            f"A class name holds the character {found[0]!a}, which XML cannot. Rename the class."
        )
    write_text(path, text + "\n")
