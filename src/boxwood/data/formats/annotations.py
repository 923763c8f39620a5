"""From a draft's boxes and shapes to each image's `Annotations`: upright, in pixels and clipped."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from boxwood.data.formats.draft import Draft
from boxwood.data.formats.shapes import LazyMask, Mask
from boxwood.data.skeletons import join_skeletons, reorder_keypoints
from boxwood.errors import LabelError
from boxwood.structures import polygons, rotated
from boxwood.structures.affine import Size
from boxwood.structures.detections import NO_TRACK, Annotations, Boxes, BoxFlag
from boxwood.structures.keypoints import OCCLUDED, Keypoints, Skeleton, is_labelled
from boxwood.structures.outlines import Outline, Polygons, RunLengths
from boxwood.structures.rotated import RotatedBoxes

_Floats = NDArray[np.float64]
_Bools = NDArray[np.bool_]

_CLIP_TOLERANCE = 0.5  # pixels; a shape that sticks out by less is clipped without a report


class Geometry(NamedTuple):
    """An image's upright size, and the transform from its labels' coordinates to that image."""

    width: int
    height: int
    scale_x: float = 1
    scale_y: float = 1
    orientation: int = 1  # the EXIF orientation that must still be applied to the labels

    @property
    def moves_labels(self) -> bool:
        """Whether the labels must be scaled or rotated."""
        return self[2:] != (1, 1, 1)

    @property
    def labelled_size(self) -> Size:
        """The width and height of the image that the labels were drawn on."""
        width, height = self[:2] if self.orientation <= 4 else self[1::-1]
        return round(width / self.scale_x), round(height / self.scale_y)


def build_annotations(
    draft: Draft, geometries: list[Geometry | None]
) -> tuple[list[Annotations], Skeleton | None]:
    """The annotations of each of the draft's entries, and the skeleton of their key points."""
    owners, labels, flags, _ = np.array(draft.keys).reshape(-1, 4).T
    table = np.array([one or Geometry(0, 0) for one in geometries], float).reshape(-1, 5)[owners]
    boxes, kept, was_clipped = _repair_boxes(draft, table)
    rows = np.flatnonzero(kept)[np.argsort(owners[kept], kind="stable")]
    _note_mostly_ignored(draft, flags[rows])
    declared, tracks = np.array(draft.areas), np.array(draft.tracks, np.int64)
    columns = {"boxes": boxes, "labels": labels, "flags": flags.astype(np.uint8)}
    if (declared[rows] >= 0).any():
        derived = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        columns["areas"] = np.where(declared < 0, derived, declared * table[:, 2:4].prod(axis=1))
    if (tracks[rows] != NO_TRACK).any():
        columns["tracks"] = tracks
    if (rotated_boxes := _rotated_boxes(draft, table, boxes, kept)) is not None:
        columns["rotated_boxes"] = rotated_boxes
    skeleton = None
    if found := _keypoints(draft, table, kept):
        columns["keypoints"], skeleton = found
    columns = {name: values[rows] for name, values in columns.items()}
    all_outlines = _outlines(draft, geometries, boxes, was_clipped, rows.tolist())
    bounds = np.searchsorted(owners[rows], np.arange(len(geometries) + 1)).tolist()
    annotations = []
    for start, stop in pairwise(bounds):
        outlines = all_outlines[start:stop]
        own: dict[str, Any] = {name: values[start:stop] for name, values in columns.items()}
        annotations.append(Annotations(**own, outlines=tuple(outlines) if any(outlines) else None))
    return annotations, skeleton


def wrong_mask_size(size: Size, expected: Size, of: str = "image") -> str:
    """The message for a mask whose width and height are not those of its image or box."""
    return (
        f"the mask is {size[0]} x {size[1]}, but its {of} is {expected[0]} x {expected[1]}; "
        "the mask is left out. Export the masks again, at the size of their images."
    )


def _to_upright(points: _Floats, geometries: _Floats) -> _Floats:
    """Map (N, K, 2) points to their upright images, given as (N, 5) fields of `Geometry`."""
    points = points * geometries[:, None, 2:4]
    orientations = geometries[:, 4]
    points[orientations > 4] = points[orientations > 4, :, ::-1]
    for axis, mirroring in enumerate([(2, 3, 6, 7), (3, 4, 7, 8)]):
        rows = np.isin(orientations, mirroring)
        points[rows, :, axis] = geometries[rows, axis, None] - points[rows, :, axis]
    return points


def _outlines(
    draft: Draft,
    geometries: list[Geometry | None],
    boxes: Boxes,
    was_clipped: _Bools,
    rows: list[int],
) -> list[Outline | None]:
    """The outlines of these boxes, on their upright images."""
    outlines = [draft.outlines[row] for row in rows]
    is_moved = np.array([bool(one and one.moves_labels) for one in geometries], bool)
    is_changed = (was_clipped | is_moved[np.array(draft.keys, np.int64)[::4]])[rows]
    is_mask = np.array([isinstance(outline, RunLengths) for outline in outlines], bool)
    for index in np.flatnonzero(is_changed | is_mask).tolist():
        row, outline = rows[index], outlines[index]
        if not (outline and (geometry := geometries[draft.keys[4 * row]])):
            continue
        if isinstance(outline, RunLengths):
            size, expected = (outline.width, outline.height), geometry.labelled_size
            if size != expected:
                draft.note_box("wrong mask size", row, wrong_mask_size(size, expected))
                outlines[index] = None
            elif geometry.moves_labels:
                draw = partial(_mask_to_upright, outline, geometry)
                outlines[index] = LazyMask(geometry.height, geometry.width, draw)
        else:
            outlines[index] = _polygons_to_upright(outline, geometry, was_clipped[row])
    # Many converters repeat each box as a polygon, which says nothing of the object's edge.
    pairs = ((outline, row) for outline, row in zip(outlines, rows, strict=True) if outline)
    if all(_is_only_box(outline, boxes[row]) for outline, row in pairs):
        return [None] * len(rows)
    return outlines


def _polygons_to_upright(outline: Polygons, geometry: Geometry, clip: bool) -> Polygons | None:
    table = np.array([geometry])
    rings = [_to_upright(np.reshape(ring, (1, -1, 2)), table)[0] for ring in outline.rings]
    if clip:
        rings = [polygons.clip(ring, geometry.width, geometry.height) for ring in rings]
    kept = tuple(tuple(ring.ravel().tolist()) for ring in rings if len(ring) > 2)
    return Polygons(kept) if kept else None


def _mask_to_upright(mask: RunLengths, geometry: Geometry) -> Mask:
    image = Image.fromarray(np.asarray(mask))
    image.getexif()[ExifTags.Base.Orientation] = geometry.orientation
    upright = ImageOps.exif_transpose(image)
    return np.array(upright.resize((geometry.width, geometry.height), Image.Resampling.NEAREST))


def _is_only_box(outline: Outline, box: Boxes) -> bool:
    if not isinstance(outline, Polygons):
        return False
    try:
        rings = outline.rings
    except LabelError:  # reported when it is used
        return False
    if [*map(len, rings)] not in ([8], [10]):  # the first corner may be repeated
        return False
    corners = np.reshape(rings[0], (-1, 1, 2))
    is_near = (np.abs(corners - polygons.rectangle(box.reshape(2, 2))) < 0.01).all(axis=2)
    return bool(is_near.any(axis=0).all() and is_near.any(axis=1).all())


def _repair_boxes(draft: Draft, table: _Floats) -> tuple[Boxes, _Bools, _Bools]:
    """Make every box upright, sort its corners and clip it.

    Also returns which boxes to keep, and which of them reached beyond their images.
    """
    written = np.array(draft.corners).reshape(-1, 2, 2)
    with np.errstate(over="ignore", invalid="ignore"):
        first, second = _to_upright(written, table).swapaxes(0, 1)
    corners = np.hstack([np.minimum(first, second), np.maximum(first, second)])
    clipped = corners.clip(0, table[:, [0, 1, 0, 1]])
    has_image = table[:, 0] > 0
    has_area = (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])
    kept = (clipped[:, 2] > clipped[:, 0]) & (clipped[:, 3] > clipped[:, 1])
    swapped = (written[:, 1] < written[:, 0]).any(axis=1)
    was_clipped = (np.abs(corners - clipped) > _CLIP_TOLERANCE).any(axis=1)
    for kind, rows, message in [
        ("empty box", has_image & ~has_area, "the box has no width or no height; dropped."),
        ("box outside", has_image & has_area & ~kept, "the box lies outside the image; dropped."),
        ("swapped corners", kept & swapped, "the box's corners were in the wrong order; sorted."),
        ("clipped box", kept & was_clipped, "the box reaches beyond the image; clipped."),
    ]:
        for row in np.flatnonzero(rows).tolist():
            draft.note_box(kind, row, message)
    return clipped, kept, was_clipped


def _note_mostly_ignored(draft: Draft, flags: NDArray[np.int64]) -> None:
    ignored = np.count_nonzero(flags != BoxFlag.OBJECT)
    if 2 * ignored > len(flags) and not draft.ignores_most_boxes:
        message = (
            f"{ignored} of {len(flags)} boxes are marked crowd, difficult or ignored, so they "
            "are neither learnt nor scored. Check the export."
        )
        draft.note("mostly ignored", draft.tree.root, "", message)


def _rotated_boxes(draft: Draft, table: _Floats, boxes: Boxes, kept: _Bools) -> RotatedBoxes | None:
    """(N, 5) or None if every box is upright. They are not clipped: that leaves no rectangle."""
    rows = [row for row in draft.rotated if kept[row]]
    written = np.reshape([draft.rotated[row] for row in rows], (-1, 4, 2))
    fitted = rotated.from_corners(_to_upright(written, table[rows]))
    if not (fitted[:, 4].round(6) % 90).any():
        return None
    values = np.full((len(boxes), 5), np.nan)
    if draft.boxes_can_rotate:
        is_plain = np.array([outline is None for outline in draft.outlines])
        values[is_plain] = rotated.from_upright(boxes[is_plain])
    values[rows] = fitted
    return values


def _skeleton(draft: Draft, name_lists: Iterable[tuple[str, ...]]) -> Skeleton | None:
    """The declared skeletons, with any other points in the order of the most complete object."""
    declared = {name for skeleton in draft.skeletons for name in skeleton.names}
    lists = sorted(name_lists, key=len, reverse=True)
    names = [*dict.fromkeys(name for names in lists for name in names if name not in declared)]
    if all(name.isdecimal() for name in names):
        names.sort(key=int)
    return join_skeletons([*draft.skeletons, *(Skeleton((name,)) for name in names)])


def _keypoints(draft: Draft, table: _Floats, kept: _Bools) -> tuple[Keypoints, Skeleton] | None:
    """(N, K, 3) key points and their skeleton, or None if no point is labelled."""
    rows_by_names = defaultdict(list)
    for row, pose in draft.poses.items():
        if kept[row]:
            rows_by_names[pose.names].append(row)
    skeleton = _skeleton(draft, rows_by_names) if rows_by_names else None
    if skeleton is None:
        return None
    values = np.zeros((len(kept), len(skeleton.names), 3))
    for names, rows in rows_by_names.items():
        written = np.reshape([draft.poses[row].values for row in rows], (len(rows), -1, 3))
        upright = _to_upright(written[..., :2], table[rows])
        clipped = upright.clip(0, table[rows, None, :2])
        flags = written[..., 2].clip(0, 2)
        is_confidence = (flags > 0) & (flags < 1)  # in labels that a model wrote
        points = np.dstack([clipped, np.where(is_confidence, flags >= OCCLUDED, flags / 2)])
        is_outside = is_labelled(points) & (np.abs(upright - clipped) > _CLIP_TOLERANCE).any(axis=2)
        for index in np.flatnonzero(is_outside.any(axis=1)):
            name = names[is_outside[index].argmax()]
            message = f"the key point '{name}' lies outside the image; taken as unlabelled."
            draft.note_box("key point outside", rows[index], message)
        points[is_outside | ~is_labelled(points)] = 0
        values[rows] = reorder_keypoints(points, names, skeleton)
    return (values, skeleton) if values.any() else None
