"""What the format writers share: what a format can hold, and fitting a data set to it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from boxwood.data.dataset import SAMPLE_KINDS, Dataset, Sample
from boxwood.data.formats.draft import enclosing
from boxwood.errors import DataError
from boxwood.structures.detections import EVERY_CLASS, NO_TRACK, BoxFlag
from boxwood.structures.outlines import Outline, Polygons

DECIMALS = 9  # of a pixel: keeps every digit that a tool wrote, and drops rounding noise
NO_SPLIT = "default"  # CVAT's word for it
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")

LostCounts = Counter[str]  # counts of what a format cannot hold, keyed by a description


@dataclass(frozen=True, slots=True)
class ExportFormat:
    """A format that data sets can be written in."""

    # Writes the labels into a folder where each sample's image lies under the sample's name.
    write: Callable[[Dataset, Path, LostCounts], None]
    images: str  # their folder; {split} stands for a split's name
    flags: tuple[BoxFlag, ...] = ()  # those that it can express
    keeps_ids: bool = False
    keeps_tracks: bool = False
    lists_classes: bool = True  # it has a class list, so a class without boxes is kept
    lists_splits: bool = False  # it lists splits, so they may overlap and have any names
    # Each image's path without a suffix, for a format that prescribes them in place of `images`.
    name_images: Callable[[Dataset], dict[Sample, str]] | None = None
    place_images: Callable[[Dataset], dict[Sample, str]] | None = None  # likewise, only the folders


def fit_to_format(data: Dataset, export: ExportFormat, lost: LostCounts) -> Dataset:
    """The same images, with only the boxes and flags that the format can express."""

    def fit(sample: Sample) -> Sample:
        truth = sample.truth
        if len(data.classes) == 1:
            truth = replace(truth, labels=np.zeros_like(truth.labels))
        dropped = truth.labels == EVERY_CLASS
        lost["regions ignored for every class; left out"] += int(dropped.sum())
        if BoxFlag.REGION not in export.flags:
            regions = (truth.flags == BoxFlag.REGION) & ~dropped
            if BoxFlag.DIFFICULT in export.flags:
                lost["crowd or ignore regions; marked difficult"] += int(regions.sum())
            else:
                lost["crowd or ignore regions; left out"] += int(regions.sum())
                dropped |= regions
        if BoxFlag.DIFFICULT not in export.flags:
            difficult = int((truth.flags == BoxFlag.DIFFICULT).sum())
            lost["difficult flags; written as ordinary objects"] += difficult
        if not export.keeps_tracks:
            lost["track ids; left out"] += int((truth.track_ids != NO_TRACK).sum())
        return replace(sample, truth=truth[~dropped])

    if BoxFlag.REGION not in export.flags:
        # Without its region, such an image would say that it has no object of that class.
        kept = {sample.name: sample for sample in data if not _is_ignored_whole(sample)}
        lost["images that are not labelled for every class; left out"] += len(data) - len(kept)
        data = data.with_samples(kept)
    if not export.keeps_ids:
        lost["image ids; left out"] += sum(s.source_id is not None for s in data)
    if not export.lists_classes:
        used = {label for sample in data for label in sample.labels.tolist()}
        noun = "boxes" if SAMPLE_KINDS[data.task].has_boxes else "images"
        lost[f"classes without {noun}; left out"] += len({*range(len(data.classes))} - used)
    lost["masks of defects; left out"] += sum(len(sample.masks) for sample in data)
    lost["flags that an image is a crop; left out"] += sum(s.is_crop for s in data)
    return data.with_samples({sample.name: fit(sample) for sample in data})


def _is_ignored_whole(sample: Sample) -> bool:
    regions = sample.truth.boxes[sample.truth.flags == BoxFlag.REGION]
    return [0, 0, sample.width, sample.height] in regions.tolist()


def by_split(data: Dataset) -> dict[str, list[Sample]]:
    """The samples by split, each exactly once. The splits must not overlap."""
    split_of = {sample: split for split, samples in data.splits.items() for sample in samples}
    parts = defaultdict(list)
    for sample in data:
        parts[split_of.get(sample, NO_SPLIT)].append(sample)
    return parts


def box_rows(sample: Sample) -> Iterator[tuple[int, list[float], BoxFlag, Outline | None, int]]:
    """Each box's label, corners, flag, outline and track id."""
    truth = sample.truth
    return zip(
        truth.labels.tolist(),
        truth.boxes.tolist(),
        map(BoxFlag, truth.flags.tolist()),
        truth.outlines or [None] * len(truth),
        truth.track_ids.tolist(),
        strict=True,
    )


def single_ring(outline: Outline | None) -> tuple[float, ...] | None:
    """The points of an outline that is exactly one polygon, or None."""
    return outline.rings[0] if isinstance(outline, Polygons) and len(outline.rings) == 1 else None


def ring_for_box(outline: Outline | None, box: list[float]) -> tuple[float, ...] | None:
    """The polygon, if it can be written in place of the box and give the same box back."""
    ring = single_ring(outline)
    if ring and all(abs(a - b) < 10**-DECIMALS for a, b in zip(enclosing(ring), box, strict=True)):
        return ring
    return None


def format_number(value: float, decimals: int = DECIMALS) -> str:
    """A number without an exponent, and without a point if it is whole."""
    return f"{value:z.{decimals}f}".rstrip("0").rstrip(".")


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text as it is, creating the folders above it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")


def add_texts(parent: ElementTree.Element, **children: object) -> None:
    """Give an XML element children that hold these values as text."""
    for tag, value in children.items():
        ElementTree.SubElement(parent, tag).text = str(value)


def write_xml(path: Path, root: ElementTree.Element) -> None:
    """Write an indented XML file. Raises DataError for characters that XML cannot hold."""
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="unicode")
    if found := _NOT_XML.search(text):
        raise DataError(
            f"A class name holds the character {found[0]!a}, which XML cannot. Rename the class."
        )
    write_text(path, text + "\n")
