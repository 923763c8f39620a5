"""What `track` returns for one frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.io.drawing import draw_tracks
from boxwood.io.images import ImageLike
from boxwood.results.detection import DetectionResult
from boxwood.runtime.text import format_utc
from boxwood.structures.fields import Field

if TYPE_CHECKING:
    import supervision


class Direction(StrEnum):
    """What a tracked object did at a line or a zone."""

    FORWARD = "forward"
    BACKWARD = "backward"
    ENTER = "enter"
    EXIT = "exit"
    END = "end"  # its track, or the input, ended while it was in the zone


@dataclass(frozen=True, slots=True)
class TrackEvent:
    """An object crossed a line, or began or ended a visit to a zone."""

    time: float | None  # seconds since the first frame; None where the frame rate is unknown
    frame: int  # from 0
    track: int  # the object's id
    class_name: str
    name: str  # of the line or the zone
    direction: Direction
    seconds: float | None = None  # the length of the visit that it ends
    speed: float | None = None  # metres a second, with a camera; NaN where it is not known
    utc: datetime | None = None  # when it happened, on a live source

    def to_dict(self) -> dict[str, Any]:
        """Plain values, under the names of the columns of `boxwood track --events`."""
        is_line = self.direction in (Direction.FORWARD, Direction.BACKWARD)
        row = {
            "time": self.time,
            "frame": self.frame,
            "track": self.track,
            "class": self.class_name,
            "kind": "line" if is_line else "zone",
            "name": self.name,
            "direction": self.direction.value,
            "seconds": self.seconds,
        }
        if self.speed is not None:
            row["speed"] = _measurement(self.speed)
        return row | {"utc": format_utc(self.utc)} if self.utc else row


def _measurement(value: float) -> float | None:
    """Metres, or metres a second, as a JSON value."""
    return None if np.isnan(value) else round(float(value), 5)


@dataclass(frozen=True, slots=True, eq=False, repr=False, kw_only=True)
class TrackResult(DetectionResult):
    """The tracked objects of one frame, in ascending order of id, and the totals so far."""

    ids: Annotated[NDArray[np.int64], Field("track")]  # (N,) from 1
    events: tuple[TrackEvent, ...] = ()  # confirmed in this frame; they may be slightly older
    # Each line's `forward` and `backward` totals, by its name.
    crossings: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    entered: Mapping[str, int] = field(default_factory=dict)  # by the zone's name
    occupancy: Mapping[str, int] = field(default_factory=dict)  # objects in each zone now
    # These two need a camera, and are NaN where they are not known. A position is that of the feet.
    positions: Annotated[NDArray[np.float64] | None, Field("position")] = None  # (N, 2) metres
    speeds: Annotated[NDArray[np.float64] | None, Field("speed")] = None  # (N,) metres a second

    def as_rows(self, classes: Sequence[str]) -> list[dict[str, Any]]:
        """Each row as JSON values: a detection's, `track`, and a camera's columns."""
        rows = DetectionResult.as_rows(replace(self, positions=None, speeds=None), classes)
        for column, values in self._ground_columns().items():
            for row, value in zip(rows, values, strict=True):
                row[column] = _measurement(value)
        return rows

    def _ground_columns(self) -> dict[str, NDArray[np.float64]]:
        if self.positions is None or self.speeds is None:
            return {}
        x, y = self.positions.T
        return {"ground_x": x, "ground_y": y, "speed": self.speeds}

    def to_record(self, *, shapes: bool = True) -> dict[str, Any]:
        """The frame as one line of `boxwood track --out FILE.jsonl`.

        Args:
            shapes: Include masks, rotated boxes, key points and measurements.
        """
        shown = self
        if self.has_optional_fields and not shapes:
            shown = replace(self, masks=None, rotated_boxes=None, keypoints=None)
        record = {
            "file_name": self.source,
            "frame": self.frame,
            "time": self.time,
            "detections": shown.as_rows(self.classes),
            "events": [event.to_dict() for event in self.events],
        }
        return record | {"utc": format_utc(self.utc)} if self.utc else record

    def draw(self, image: ImageLike | None = None, *, bgr: bool = False) -> Image.Image:
        """A copy of the frame, which must be passed in, with each object's box and id."""
        rgb = self.read_image(image, bgr)
        return draw_tracks(rgb, self, self.ids, self.classes, self.speeds)

    def _origin_columns(self) -> dict[str, Any]:
        """With these, `to_pandas` has the columns of `boxwood track --out FILE.csv`."""
        return DetectionResult._origin_columns(self) | {"track": self.ids} | self._ground_columns()

    def to_supervision(self) -> "supervision.Detections":
        """The same objects for the supervision library, with their ids as `tracker_id`."""
        converted = DetectionResult.to_supervision(self)
        converted.tracker_id = self.ids.copy()
        return converted
