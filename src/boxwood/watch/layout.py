"""A camera's lines, zones and regions: those of the site file, or those drawn on the page.

The size of frame to which they refer is stored, so they follow a camera whose resolution changes.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwood.io.video.sources import without_secrets
from boxwood.structures.affine import Size
from boxwood.structures.roi import RegionOfInterest
from boxwood.tracking.regions import Line, Regions, Zone
from boxwood.watch.site import CameraSpec

State = dict[str, Any]  # JSON values by key, for the store


class Layout:
    """What is stored about a camera holds until the file's own shapes are edited."""

    def __init__(self, name: str, spec: CameraSpec, state: Mapping[str, Any]) -> None:
        self._size_key, self._drawn_key = f"frame size/{name}", f"drawn/{name}"
        self._shapes_digest = _digest(spec.lines, spec.zones)
        source = without_secrets(spec.source.value)
        self._file_digest = _digest(source, spec.lines, spec.zones, spec.regions, spec.ignore)
        self._roi = RegionOfInterest.parse(spec.regions, spec.ignore)
        self._regions = Regions.parse(spec.lines, spec.zones)
        self.file_size: Size | None = None  # to which the file's shapes refer, once it is known
        self._drawn_size: Size | None = None
        if (seen := state.get(self._size_key)) and seen["digest"] == self._file_digest:
            self.file_size = tuple(seen["size"])
        if (drawn := state.get(self._drawn_key)) and drawn["digest"] == self._shapes_digest:
            self._regions = Regions.parse(drawn["lines"], drawn["zones"])
            self._drawn_size = tuple(drawn["size"])

    @property
    def is_drawn(self) -> bool:
        """Whether lines and zones from the page replace those of the file."""
        return self._drawn_size is not None

    def regions(self, size: Size | None = None) -> Regions:
        """The lines and zones in frames of this size, or else as they were given."""
        given, before = self._regions, self._drawn_size or self.file_size
        return Regions(
            tuple(Line(one.name, _scaled(one.points, before, size)) for one in given.lines),
            tuple(Zone(one.name, _scaled(one.points, before, size)) for one in given.zones),
        )

    def roi(self, size: Size | None = None) -> RegionOfInterest:
        """The region of interest in frames of this size, or else as it was given."""
        return RegionOfInterest(
            tuple(_scaled(points, self.file_size, size) for points in self._roi.regions),
            tuple(_scaled(points, self.file_size, size) for points in self._roi.ignored),
        )

    def fit(self, size: Size) -> State:
        """Refuse shapes that leave a frame of this size. Return the state to store."""
        self.regions(size).check(size)
        self.roi(size).check(size)
        self.file_size = self.file_size or size
        return {self._size_key: {"digest": self._file_digest, "size": self.file_size}}

    def drawn_state(self, regions: Regions, size: Size) -> State:
        """The state to store for `draw`."""
        lines = {line.name: line.points.tolist() for line in regions.lines}
        zones = {zone.name: zone.points.tolist() for zone in regions.zones}
        drawn = {"digest": self._shapes_digest, "size": size, "lines": lines, "zones": zones}
        return {self._drawn_key: drawn}

    def stale_state(self) -> State:
        """The state that forgets a drawing which an edit of the file has replaced."""
        return {} if self.is_drawn else {self._drawn_key: None}

    def draw(self, regions: Regions, size: Size) -> None:
        """Replace the lines and zones by some in frames of this size."""
        self._regions, self._drawn_size = regions, size


def _scaled(
    points: NDArray[np.float64], before: Size | None, after: Size | None
) -> NDArray[np.float64]:
    if before is None or after is None or before == after:
        return points
    return np.asarray(points * after / before)  # in this order, an edge stays exactly on the edge


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
