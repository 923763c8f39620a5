"""What the format writers share: what a format can hold, and fitting a data set to it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import SAMPLE_KINDS, Dataset, Sample
from boxwood.data.formats.draft import enclosing
from boxwood.data.label_checks import is_damaged
from boxwood.data.skeletons import reorder_keypoints
from boxwood.errors import DataError
from boxwood.structures import masks, rotated
from boxwood.structures.detections import EVERY_CLASS, NO_TRACK, SHAPE_NOUNS, SHAPES, BoxFlag, Shape
from boxwood.structures.keypoints import Keypoints, Skeleton, coco_visibility, is_labelled
from boxwood.structures.outlines import Outline, Polygons, Rings, RunLengths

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
    shapes: tuple[Shape, ...] = ()  # those that it can hold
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
        if truth.outlines and "masks" in export.shapes:
            outlines = tuple(None if is_damaged(one, sample) else one for one in truth.outlines)
            damaged = sum(old is not new for old, new in zip(truth.outlines, outlines, strict=True))
            lost["masks that do not fit their images; left out"] += damaged
            truth = replace(truth, outlines=outlines)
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
    count_lost_shapes(data, (shape for shape in SHAPES if shape not in export.shapes), lost)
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


class MaskPatch(NamedTuple):
    """A mask within its own bounding box."""

    box: tuple[int, int, int, int]
    pixels: NDArray[np.bool_]


class ObjectRow(NamedTuple):
    """One object, as plain values."""

    label: int
    box: list[float]  # x0, y0, x1, y1
    flag: BoxFlag
    outline: Outline | None = None
    track: int = NO_TRACK
    rotated: list[float] | None = None  # centre x, centre y, width, height, degrees
    keypoints: Keypoints | None = None  # (K, 3) with zeros for an unlabelled point

    @property
    def corners(self) -> list[float]:
        """x and y of the four corners of its rotated box, or else of its upright one."""
        if self.rotated:
            return list(rotated.corners(np.array([self.rotated])).ravel().tolist())
        x0, y0, x1, y1 = self.box
        return [x0, y0, x1, y0, x1, y1, x0, y1]

    @property
    def rings(self) -> Rings:
        """Its polygons, if its outline has any."""
        return self.outline.rings if isinstance(self.outline, Polygons) else ()

    def with_visible_rotation(self) -> Self:
        """The same object, for tools in which a rectangle at 0 degrees is a plain box.

        A plain box would be clipped, or be a second box in its group. Then the rotated box is
        described as turned by a right angle.
        """
        if not self.rotated or round(self.rotated[4], DECIMALS):
            return self
        if not self.outline and np.allclose(enclosing(self.corners), self.box):
            return self
        x, y, width, height, _ = self.rotated
        return self._replace(rotated=[x, y, height, width, 90])

    def needs_box(self, patch: MaskPatch | None) -> bool:
        """Whether its other shapes, with this mask, fail to give its upright box."""
        points = patch.box if patch else [value for ring in self.rings for value in ring]
        if not points:
            return not self.rotated
        return math.dist(enclosing(points), self.box) > 10.0**-DECIMALS

    def labelled_points(self, skeleton: Skeleton | None) -> list[tuple[str, float, float, int]]:
        """The name, x, y and COCO's visibility of each key point that is labelled."""
        if self.keypoints is None or skeleton is None:
            return []
        flags = coco_visibility(self.keypoints).tolist()
        points = zip(skeleton.names, self.keypoints.tolist(), flags, strict=True)
        return [(name, x, y, flag) for name, (x, y, _), flag in points if flag]


def object_rows(sample: Sample, skeleton: Skeleton | None = None) -> Iterator[ObjectRow]:
    """Each object of an image. Given a skeleton, each has all of its key points."""
    truth = sample.truth
    absent: list[Any] = [None] * len(truth)
    rotated_boxes = keypoints = absent
    if truth.rotated_boxes is not None:
        rotated_boxes = [None if math.isnan(r[0]) else r for r in truth.rotated_boxes.tolist()]
    if skeleton:
        points = np.zeros((len(truth), 0, 3)) if truth.keypoints is None else truth.keypoints
        points = np.where(is_labelled(points)[..., None], points, 0)
        keypoints = [*reorder_keypoints(points, skeleton.names, skeleton)]
    return map(
        ObjectRow,
        truth.labels.tolist(),
        truth.boxes.tolist(),
        map(BoxFlag, truth.flags.tolist()),
        truth.outlines or absent,
        truth.track_ids.tolist(),
        rotated_boxes,
        keypoints,
    )


def mask_patch(outline: Outline | None, sample: Sample) -> MaskPatch | None:
    """The pixels of an outline that is a mask. None for any other, and for an empty one."""
    if not isinstance(outline, RunLengths):
        return None
    edges = masks.edges_of(outline, (sample.width, sample.height))
    box = masks.extent(edges, sample.height)
    return MaskPatch(box, masks.window(edges, sample.height, box)) if len(edges) else None


def single_ring(outline: Outline | None) -> tuple[float, ...] | None:
    """The points of an outline that is exactly one polygon, or None."""
    return outline.rings[0] if isinstance(outline, Polygons) and len(outline.rings) == 1 else None


def count_lost_shapes(
    data: Dataset, shapes: Iterable[Shape], lost: LostCounts, where: str = ""
) -> None:
    """Count the objects that have these shapes, which are not written."""
    for shape in shapes:
        count = sum(int(sample.truth.has_shape(shape).sum()) for sample in data)
        lost[f"{SHAPE_NOUNS[shape]}{where}; left out"] += count


def count_lost_skeleton(
    data: Dataset, lost: LostCounts, *, keeps_edges: bool = False, keeps_flips: bool = False
) -> None:
    """Count what the skeleton has besides its names, for a format that does not keep it."""
    if skeleton := data.skeleton:
        by_names = Skeleton(skeleton.names).mirrored_order()
        lost["the key points' sigmas; left out"] += len(skeleton.sigmas)
        if not keeps_edges:
            lost["the lines between key points; left out"] += len(skeleton.edges)
        if not keeps_flips and skeleton.mirrored_order() != by_names:
            lost["the key points' flip_idx; left out"] += len(skeleton.flip_indices)


def format_number(value: float, decimals: int = DECIMALS) -> str:
    """A number without an exponent, and without a point if it is whole."""
    return f"{value:z.{decimals}f}".rstrip("0").rstrip(".")


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text as it is, creating the folders above it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")


def add_texts(parent: ElementTree.Element, /, **children: object) -> None:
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
