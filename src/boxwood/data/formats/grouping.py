"""Joining what a labelling tool keeps apart: an object's box, outlines, rotated box and points."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from boxwood.data.formats import shapes
from boxwood.data.formats.draft import Draft, Pose, enclosing
from boxwood.data.formats.shapes import LazyMask, Shape
from boxwood.structures.detections import NO_TRACK, BoxFlag
from boxwood.structures.keypoints import MAX_KEYPOINTS
from boxwood.structures.outlines import Outline, Polygons

_MARGIN = 0.1  # of a box's longer side, by which its points or its outline may lie outside it
_MIN_SPAN = 0.5  # of a box's longer side, which a skeleton without a group must span to be its own


class LabelledShape(NamedTuple):
    """A shape with a class. Shapes of one class and group are one object."""

    name: str | None  # None for a region that is ignored for every class
    shape: Shape
    place: int
    flag: BoxFlag = BoxFlag.OBJECT
    group: Hashable = None
    track: int = NO_TRACK


class LabelledPoints(NamedTuple):
    """Points that were drawn as one shape. They belong to the object of their group."""

    name: str
    pose: Pose
    place: int
    flag: BoxFlag = BoxFlag.OBJECT
    group: Hashable = None
    track: int = NO_TRACK
    is_skeleton: bool = False  # if so, it is an object even without a box


def named_points(name: str, coordinates: Sequence[float], visibility: int = 2) -> Pose:
    """One point with this name, or several that are numbered in their order."""
    pairs = [*zip(coordinates[0::2], coordinates[1::2], strict=False)]
    names = (name,) if len(pairs) == 1 else tuple(map(str, range(len(pairs))))
    return Pose(names, [value for x, y in pairs for value in (x, y, visibility)])


def add_objects(draft: Draft, image: int, drawn: Iterable[LabelledShape | LabelledPoints]) -> None:
    """Add what was drawn on an image, joined into objects."""
    groups: dict[Hashable, list[LabelledShape]] = defaultdict(list)
    point_sets = []
    for row, part in enumerate(drawn):
        if isinstance(part, LabelledShape):
            groups[row if part.group is None else (part.name, part.group)].append(part)
        elif draft.options.point_size and not part.is_skeleton:
            squares = shapes.points(draft, image, part.place, part.pose.coordinates)
            groups |= {(row, n, None): [_as_object(part, one)] for n, one in enumerate(squares)}
        elif part.pose.coordinates:
            point_sets.append(part)
    objects = [one for group in groups.values() for one in _join_group(group)]
    if point_sets:
        objects = _with_points(draft, image, objects, point_sets)
    for one in objects:
        shapes.add(draft, image, one.name, one.shape, one.place, one.flag, one.track)


def _as_object(points: LabelledPoints, shape: Shape) -> LabelledShape:
    return LabelledShape(points.name, shape, points.place, points.flag, track=points.track)


def _join_group(group: list[LabelledShape]) -> list[LabelledShape]:
    """Join a group into one object, unless it has several boxes, which are only related."""
    if len(group) == 1:
        return group
    rotated = [part.shape for part in group if part.shape.rotated]
    upright = [part.shape for part in group if not part.shape.rotated]
    boxes = [shape.corners for shape in upright if not shape.outline]
    if len(boxes) > 1 or len(rotated) > 1:
        return group
    corners: Sequence[float] = enclosing([value for one in upright for value in one.corners])
    if boxes and _contains(boxes[0], corners):
        corners = boxes[0]
    outline = _join_outlines([shape.outline for shape in upright if shape.outline])
    joined = Shape(corners, outline, rotated[0].rotated if rotated else None)
    return [group[0]._replace(shape=joined)]


def _join_outlines(outlines: list[Outline]) -> Outline | None:
    if masks := [one for one in outlines if isinstance(one, LazyMask)]:
        return LazyMask.union(masks)
    rings = tuple(ring for one in outlines if isinstance(one, Polygons) for ring in one.rings)
    return Polygons(rings) if rings else None


def _with_points(
    draft: Draft, image: int, objects: list[LabelledShape], point_sets: list[LabelledPoints]
) -> list[LabelledShape]:
    """The objects with their key points. A skeleton that has no object becomes one."""
    owners = [_owner(points, objects) for points in point_sets]
    pairs = [*zip(owners, point_sets, strict=True)]
    uses = Counter((owner, name) for owner, points in pairs for name in points.pose.names)
    objects = [*objects]
    for owner, points in pairs:
        pose = points.pose
        is_repeated = any(uses[owner, name] > 1 for name in pose.names)
        if owner is not None and not is_repeated and len(pose.names) <= MAX_KEYPOINTS:
            shape = objects[owner].shape
            known = shape.pose or Pose((), [])
            joined = Pose(known.names + pose.names, [*known.values, *pose.values])
            objects[owner] = objects[owner]._replace(shape=shape._replace(pose=joined))
        elif points.is_skeleton:
            objects.append(_as_object(points, shapes.around_points(pose)))
        else:
            remedy = (
                " For a key point, group it with its box, and name each of the box's points "
                "differently. For an object, add --read point_size=PIXELS."
            )
            shapes.skip(draft, image, points.place, "point", remedy)
    return objects


def _owner(points: LabelledPoints, objects: list[LabelledShape]) -> int | None:
    """The one object of the points' group or, failing that, the one whose box they lie in."""
    rows = [n for n, one in enumerate(objects) if one.group == points.group]
    if points.group is not None and len(rows) == 1:
        return rows[0]
    extent = enclosing(points.pose.coordinates)
    if points.group is None or not rows:
        rows = [n for n, one in enumerate(objects) if _could_own(one, points, extent)]
    for margin in (_MARGIN, 0):
        rows = [n for n in rows if _contains(objects[n].shape.corners, extent, margin)]
        if len(rows) == 1:
            return rows[0]
    return None


def _could_own(one: LabelledShape, points: LabelledPoints, extent: Sequence[float]) -> bool:
    if one.name is None or (points.group is not None and one.group is not None):
        return False
    if points.is_skeleton:  # and not a hand, say, that lies in the box of a table
        return _longer_side(extent) >= _MIN_SPAN * _longer_side(one.shape.corners)
    return points.pose.names != (one.name,)  # that marks another object of the class


def _longer_side(box: Sequence[float]) -> float:
    return max(abs(box[2] - box[0]), abs(box[3] - box[1]))


def _contains(box: Sequence[float], inner: Sequence[float], margin: float = _MARGIN) -> bool:
    x0, y0, x1, y1 = enclosing(box)
    overhang = max(x0 - inner[0], y0 - inner[1], inner[2] - x1, inner[3] - y1)
    return overhang <= margin * _longer_side(box)
