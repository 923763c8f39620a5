"""Objects' masks, rotated boxes and key points, as SVG paths on a thumbnail."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from boxwood.io.drawing import keypoint_colour
from boxwood.structures import masks, rotated
from boxwood.structures.affine import Affine
from boxwood.structures.contours import outer_contours, simplify
from boxwood.structures.detections import Annotations, Detections
from boxwood.structures.keypoints import Keypoints, Skeleton, is_labelled
from boxwood.structures.outlines import Outline, Polygons, RunLengths
from boxwood.structures.polygons import Points
from boxwood.structures.rotated import RotatedBoxes

_DOT_RADIUS = 4  # pixels of the thumbnail
_TOLERANCE = 0.5  # likewise, of a mask's outline


class SvgPath(NamedTuple):
    """A `path` element."""

    data: str
    kind: str  # a CSS class: "mask", "line" or "dot"
    colour: str = ""  # in place of the object's


@dataclass(frozen=True, slots=True, eq=False)
class Shapes:
    """What one object has beside its box, in pixels of the image."""

    mask: Outline | None = None
    rotated_box: RotatedBoxes | None = None  # (1, 5); it is drawn in place of the box
    keypoints: Keypoints | None = None  # (K, 3)
    skeleton: Skeleton | None = None
    mask_colour: str = ""

    @classmethod
    def of(cls, objects: Annotations | Detections, row: int, skeleton: Skeleton | None) -> Self:
        """The shapes in one row of labels or of detections."""
        outlines = objects.outlines if isinstance(objects, Annotations) else objects.masks
        boxes, points = objects.rotated_boxes, objects.keypoints
        return cls(
            outlines[row] if outlines else None,
            None if boxes is None or np.isnan(boxes[row, 0]) else boxes[[row]],
            None if points is None else points[row],
            skeleton,
        )

    def paths(self, to_thumbnail: Affine) -> Iterator[SvgPath]:
        """What to draw, from the bottom up."""
        move = to_thumbnail.apply_to_points
        if self.mask:
            rings = _rings(self.mask, to_thumbnail.scale[0])
            data = "".join(_line(simplify(move(ring), _TOLERANCE)) + "Z" for ring in rings)
            yield SvgPath(data, "mask", self.mask_colour)
        if self.rotated_box is not None:
            yield SvgPath(_line(move(rotated.corners(self.rotated_box)[0])) + "Z", "line")
        if self.keypoints is None:
            return
        places, shown = move(self.keypoints[:, :2]), np.flatnonzero(is_labelled(self.keypoints))
        edges = self.skeleton.edges if self.skeleton else ()
        if lines := [_line(places[[*edge]]) for edge in edges if np.isin(edge, shown).all()]:
            yield SvgPath("".join(lines), "line")
        for index in shown.tolist():
            yield SvgPath(_circle(places[index]), "dot", f"rgb{keypoint_colour(index)}")


def _rings(outline: Outline, scale: float) -> list[Points]:
    """A mask's outer contours, traced no finer than they are shown."""
    if isinstance(outline, Polygons):
        return [np.reshape(ring, (-1, 2)) for ring in outline.rings if ring]
    assert isinstance(outline, RunLengths)
    edges = masks.edges_of(outline, (outline.width, outline.height))
    if not len(edges):
        return []
    box = masks.extent(edges, outline.height)
    bitmap = Image.fromarray(masks.window(edges, outline.height, box) * np.uint8(255))
    # Any pixel marks its cell, or a thin mask would vanish.
    cells = np.asarray(bitmap.reduce(max(1, int(1 / scale)))) > 0
    return [ring + box[:2] for ring in outer_contours(cells - 0.5, bitmap.size)]


def _line(points: Points) -> str:
    return "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points.tolist())


def _circle(centre: Points) -> str:
    x, y, radius = *centre, _DOT_RADIUS
    half = f"a{radius},{radius} 0 0 0"
    return f"M{x - radius:.1f},{y:.1f}{half} {2 * radius},0{half} {-2 * radius},0"
