"""From a draft's boxes and shapes to each image's `Annotations`: upright, in pixels and clipped."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.data.formats.draft import Draft
from boxwood.data.skeletons import join_skeletons, reorder_keypoints
from boxwood.structures import rotated
from boxwood.structures.detections import NO_TRACK, Annotations, Boxes, BoxFlag
from boxwood.structures.keypoints import Keypoints, Skeleton, is_labelled
from boxwood.structures.outlines import Outline, Polygons
from boxwood.structures.rotated import RotatedBoxes

_Floats = NDArray[np.float64]

_CLIP_TOLERANCE = 0.5  # pixels; a shape that sticks out by less is clipped without a report


class Geometry(NamedTuple):
    """An image's upright size, and the transform from its labels' coordinates to that image."""

    width: int
    height: int
    scale_x: float = 1
    scale_y: float = 1
    orientation: int = 1  # the EXIF orientation that must still be applied to the labels


def build_annotations(
    draft: Draft, geometries: list[Geometry | None]
) -> tuple[list[Annotations], Skeleton | None]:
    """The annotations of each of the draft's entries, and the skeleton of their key points."""
    owners, labels, flags, _ = np.array(draft.keys).reshape(-1, 4).T
    table = np.array([one or Geometry(0, 0) for one in geometries], float).reshape(-1, 5)[owners]
    boxes, kept = _repair_boxes(draft, table)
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
    all_outlines = [draft.outlines[row] for row in rows.tolist()]
    bounds = np.searchsorted(owners[rows], np.arange(len(geometries) + 1)).tolist()
    annotations = []
    for geometry, (start, stop) in zip(geometries, pairwise(bounds), strict=True):
        outlines = all_outlines[start:stop]
        if geometry and geometry[2:] != (1, 1, 1):  # scaled or rotated
            outlines = [_outline_to_upright(outline, geometry) for outline in outlines]
        own = {name: values[start:stop] for name, values in columns.items()}
        annotations.append(Annotations(**own, outlines=tuple(outlines) if any(outlines) else None))
    return annotations, skeleton


def _to_upright(points: _Floats, geometries: _Floats) -> _Floats:
    """Map (N, K, 2) points to their upright images, given as (N, 5) fields of `Geometry`."""
    points = points * geometries[:, None, 2:4]
    orientations = geometries[:, 4]
    points[orientations > 4] = points[orientations > 4, :, ::-1]
    for axis, mirroring in enumerate([(2, 3, 6, 7), (3, 4, 7, 8)]):
        rows = np.isin(orientations, mirroring)
        points[rows, :, axis] = geometries[rows, axis, None] - points[rows, :, axis]
    return points


def _outline_to_upright(outline: Outline | None, geometry: Geometry) -> Outline | None:
    if not isinstance(outline, Polygons):
        return None  # run lengths fit only the pixel grid that they were made on
    table = np.array([geometry])
    rings = (_to_upright(np.reshape(ring, (1, -1, 2)), table) for ring in outline.rings)
    return Polygons(tuple(tuple(ring.ravel().tolist()) for ring in rings))


def _repair_boxes(draft: Draft, table: _Floats) -> tuple[Boxes, NDArray[np.bool_]]:
    """Make every box upright, sort its corners and clip it. Also returns which boxes to keep."""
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
    return clipped, kept


def _note_mostly_ignored(draft: Draft, flags: NDArray[np.int64]) -> None:
    ignored = np.count_nonzero(flags != BoxFlag.OBJECT)
    if 2 * ignored > len(flags) and not draft.ignores_most_boxes:
        message = (
            f"{ignored} of {len(flags)} boxes are marked crowd, difficult or ignored, so they "
            "are neither learnt nor scored. Check the export."
        )
        draft.note("mostly ignored", draft.tree.root, "", message)


def _rotated_boxes(
    draft: Draft, table: _Floats, boxes: Boxes, kept: NDArray[np.bool_]
) -> RotatedBoxes | None:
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


def _keypoints(
    draft: Draft, table: _Floats, kept: NDArray[np.bool_]
) -> tuple[Keypoints, Skeleton] | None:
    """(N, K, 3) key points and their skeleton, or None if no point is labelled."""
    rows_by_names = defaultdict(list)
    for row, pose in draft.poses.items():
        if kept[row]:
            rows_by_names[pose.names].append(row)
    skeleton = join_skeletons([*draft.skeletons, *map(Skeleton, rows_by_names)])
    if not (skeleton and rows_by_names):
        return None
    values = np.zeros((len(kept), len(skeleton.names), 3))
    for names, rows in rows_by_names.items():
        written = np.reshape([draft.poses[row].values for row in rows], (len(rows), -1, 3))
        upright = _to_upright(written[..., :2], table[rows])
        clipped = upright.clip(0, table[rows, None, :2])
        points = np.dstack([clipped, written[..., 2].clip(0, 2) / 2])
        is_outside = is_labelled(points) & (np.abs(upright - clipped) > _CLIP_TOLERANCE).any(axis=2)
        for index in np.flatnonzero(is_outside.any(axis=1)):
            name = names[is_outside[index].argmax()]
            message = f"the key point '{name}' lies outside the image; taken as unlabelled."
            draft.note_box("key point outside", rows[index], message)
        points[is_outside | ~is_labelled(points)] = 0
        values[rows] = reorder_keypoints(points, names, skeleton)
    return (values, skeleton) if values.any() else None
