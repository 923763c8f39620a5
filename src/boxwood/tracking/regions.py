"""The lines and zones at which objects are counted, in pixels of the frame."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxwood.errors import UsageError
from boxwood.structures import polygons
from boxwood.structures.polygons import Points

Size = tuple[int, int]  # width and height, in pixels
# By name; or in a list, as coordinates or as the command line's "NAME=X,Y,X,Y".
RegionSpecs = Mapping[str, ArrayLike] | Sequence[ArrayLike]

_GRID_HINT = "--grid FILE.jpg saves a frame with its pixel coordinates."


@dataclass(frozen=True, slots=True, eq=False)
class Line:
    """A segment. If it is drawn from top to bottom, forward is from left to right."""

    name: str
    points: Points  # (2, 2) its start and its end

    @property
    def forward(self) -> Points:
        """(2,) the unit vector of a forward crossing."""
        dx, dy = self.points[1] - self.points[0]
        return np.asarray([dy, -dx] / np.hypot(dx, dy))

    @property
    def direction_words(self) -> tuple[str, str]:
        """Forward and backward as they look in the frame, such as "left to right"."""
        x, y = self.forward
        if abs(x) >= abs(y):
            words, is_positive = ("left to right", "right to left"), x > 0
        else:
            words, is_positive = ("top to bottom", "bottom to top"), y > 0
        return words if is_positive else (words[1], words[0])


@dataclass(frozen=True, slots=True, eq=False)
class Zone:
    """A polygon."""

    name: str
    points: Points  # (N, 2) its corners, in order

    def contains(self, points: Points) -> NDArray[np.bool_]:
        """(N,) whether each of (N, 2) points is inside."""
        return polygons.contains(self.points, points)

    def distances(self, points: Points) -> NDArray[np.float64]:
        """(N,) pixels from each of (N, 2) points to the nearest edge."""
        return polygons.edge_distances(self.points, points)


@dataclass(frozen=True, slots=True, eq=False)
class Regions:
    """The lines and zones of one run."""

    lines: tuple[Line, ...] = ()
    zones: tuple[Zone, ...] = ()

    @classmethod
    def parse(cls, lines: RegionSpecs = (), zones: RegionSpecs = ()) -> Self:
        """Read names and coordinates. Those without a name become line1, zone1 and so on."""
        return cls(
            tuple(Line(*named) for named in _named_points(lines, "line")),
            tuple(Zone(*named) for named in _named_points(zones, "zone")),
        )

    def scaled(self, factor: float) -> Self:
        """The same lines and zones in a frame that is resized by `factor`."""
        return type(self)(
            tuple(Line(line.name, line.points * factor) for line in self.lines),
            tuple(Zone(zone.name, zone.points * factor) for zone in self.zones),
        )

    def check(self, size: Size | None) -> None:
        """Refuse a shape that can count nothing, or leaves a frame of `size`, if that is known."""
        frame = f"The frame is {size[0]} x {size[1]} pixels. {_GRID_HINT}" if size else ""
        faults = [(f"Line {line.name}", line.points, _line_fault(line)) for line in self.lines]
        faults += [(f"Zone {zone.name}", zone.points, _zone_fault(zone)) for zone in self.zones]
        for title, points, fault in faults:
            if fault:
                raise UsageError(f"{title} {fault} {frame}".strip())
            if size is None:
                continue
            if len(outside := points[((points < 0) | (points > size)).any(axis=1)]):
                x, y = outside[0]
                raise UsageError(f"{title} has the point {x:g},{y:g} outside the frame. {frame}")


def feet(boxes: NDArray[np.float64]) -> Points:
    """(N, 2) the middle of the bottom edge of each of (N, 4) boxes."""
    return np.column_stack([(boxes[:, 0] + boxes[:, 2]) / 2, boxes[:, 3]])


def _line_fault(line: Line) -> str | None:
    if len(line.points) != 2:
        return "needs exactly two points: X0,Y0,X1,Y1."
    if (line.points[0] == line.points[1]).all():
        return "starts and ends at the same point. Give two different points."
    return polygons.fraction_fault(line.points)


def _zone_fault(zone: Zone) -> str | None:
    if len(zone.points) == 2:
        corners = ",".join(f"{value:g}" for value in polygons.rectangle(zone.points).flat)
        return f"has two points, and needs three or more. For a rectangle, give {corners}."
    return polygons.polygon_fault(zone.points)


def _named_points(specs: RegionSpecs, kind: str) -> Iterator[tuple[str, Points]]:
    if isinstance(specs, Mapping):
        pairs = [(str(name), spec) for name, spec in specs.items()]
    else:
        pairs = [_split_name(spec) for spec in ([specs] if isinstance(specs, str) else specs)]
    names = [name or f"{kind}{number}" for number, (name, _) in enumerate(pairs, 1)]
    for name, (_, spec) in zip(names, pairs, strict=True):
        if names.count(name) > 1:
            raise UsageError(f"Two {kind}s are called {name}. Give each a name of its own.")
        yield name, polygons.parse_points(spec, f"{kind.capitalize()} {name}", "door=384,0,384,576")


def _split_name(spec: ArrayLike) -> tuple[str, ArrayLike]:
    if not isinstance(spec, str):
        return "", spec
    name, _, coordinates = spec.rpartition("=")
    return name.strip(), coordinates
