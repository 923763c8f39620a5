"""The masks, rotated boxes and key points in a file of detections."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import msgspec
import numpy as np

from boxwood.data.formats.coco import Mask, mask_box
from boxwood.data.formats.parsing import number
from boxwood.data.formats.writing import KEYPOINT_COLUMN
from boxwood.structures import rotated
from boxwood.structures.detections import Detections
from boxwood.structures.outlines import RunLengths


class ShapeFields(msgspec.Struct, gc=False, kw_only=True):
    """What a detection may have besides its box. The rows of each kind of JSON extend it."""

    segmentation: Mask | list[object] | None = None  # polygons are not read
    rotated_box: tuple[float, float, float, float, float] | None = None
    keypoints: list[float | tuple[float, float, float]] | None = None  # flat in COCO's results

    @classmethod
    def from_cells(cls, row: Mapping[str, str], *, decimal_comma: bool) -> Self:
        """From a row of CSV, which has no masks. A key point without a place has empty cells."""
        shapes = cls()
        if row.get(rotated.COLUMNS[0]):
            x, y, width, height, degrees = (
                number(row.get(key), key, decimal_comma=decimal_comma) for key in rotated.COLUMNS
            )
            shapes.rotated_box = x, y, width, height, degrees
        keys = filter(KEYPOINT_COLUMN.fullmatch, row)
        shapes.keypoints = [number(row[k] or "0", k, decimal_comma=decimal_comma) for k in keys]
        return shapes

    @property
    def mask(self) -> RunLengths | None:
        """Its segmentation, if that is run-length encoded."""
        found = self.segmentation
        return RunLengths(*found.size, found.counts) if isinstance(found, Mask) else None

    @property
    def has_shapes(self) -> bool:
        """Whether it has any of the three."""
        return bool(isinstance(self.segmentation, Mask) or self.rotated_box or self.keypoints)

    def points(self) -> list[float]:
        """x, y and score of each key point, in one list."""
        parts = (part if isinstance(part, tuple) else [part] for part in self.keypoints or ())
        return [value for part in parts for value in part]


def with_shapes(found: Detections, rows: Sequence[ShapeFields]) -> Detections:
    """Add to detections the shapes of those rows that have any. Raises ValueError."""
    masks = tuple(mask for row in rows if (mask := row.mask))
    boxes = [row.rotated_box for row in rows if row.rotated_box]
    points = [row.points() for row in rows if row.keypoints]
    for noun, count in (
        ("mask", len(masks)),
        ("rotated box", len(boxes)),
        ("key points", len(points)),
    ):
        if 0 < count < len(found):
            raise ValueError(f"some detections have no {noun}. Give one to all or none")
    for mask in masks:
        mask_box(mask)
    keypoints = None
    if points:
        if len({len(values) for values in points}) > 1 or len(points[0]) % 3:
            raise ValueError("keypoints must have x, y and a score for each of the same points")
        keypoints = np.reshape(points, (len(points), -1, 3)).astype(np.float64)
        keypoints[..., 2] = keypoints[..., 2].clip(0, 1)  # some tools write COCO's visibility
    rotated_boxes = rotated.canonical(boxes) if boxes else None
    if not all(np.isfinite(one).all() for one in (keypoints, rotated_boxes) if one is not None):
        raise ValueError("a shape has a value that is not finite. Correct it")
    if rotated_boxes is not None and (rotated_boxes[:, 3] < 0).any():
        raise ValueError("a rotated box has a negative size. Correct it")
    return replace(found, masks=masks or None, rotated_boxes=rotated_boxes, keypoints=keypoints)
