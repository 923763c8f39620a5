"""The results that `detect`, `track`, `classify` and `inspect` return for one image.

A model's result knows its class names and where it came from. `Detections` and `Truth` are the
plain arrays that `boxwood.metrics` scores against each other.
"""

import base64
import html
import io
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.errors import PictureError, UsageError
from boxwood.io.drawing import (
    blur_boxes,
    crop_boxes,
    draw_detections,
    draw_inspection,
    draw_tracks,
    resize_heat,
)
from boxwood.io.files import expand_home
from boxwood.io.images import ImageLike, Rgb, as_rgb
from boxwood.io.kept_image import KeptImage
from boxwood.io.source import SourceImage
from boxwood.learning.calibration import normalised_entropy
from boxwood.runtime.extras import import_optional
from boxwood.runtime.text import list_counts
from boxwood.structures.detections import Annotations, Detections
from boxwood.structures.fields import Field

if TYPE_CHECKING:
    import pandas as pd
    import supervision

__all__ = [
    "ClassificationResult",
    "DetectionResult",
    "Detections",
    "Direction",
    "InspectionResult",
    "Location",
    "Segment",
    "TrackEvent",
    "TrackResult",
    "Truth",
    "Verdict",
]

Truth = Annotations  # its public name

UNSURE = "unsure"  # stands for the class of an image that is novel, or under the threshold

_NOTEBOOK_ROWS = 20
_NOTEBOOK_SIDE = 800  # pixels


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class DetectionResult(Detections):
    """The objects that a detector found in one image, best first.

    Iterating gives a `Detection` for each object. A slice or a mask selects rows.
    """

    classes: tuple[str, ...] = ()  # the names that `labels` index
    source: str | None = None  # the file or stream; None for pixels that were passed in
    frame: int | None = None  # from 0, in a video
    time: float | None = None  # seconds since the video's first frame
    white: int | None = None  # the model's white level for 16-bit images
    kept: KeptImage | None = field(default=None, kw_only=True)  # pixels that were passed in

    def class_name(self, label: int) -> str:
        """The name of a class index."""
        return self.classes[label]

    def __repr__(self) -> str:
        parts = [list_counts(Counter(self.names).items()) or "nothing"]
        if self.source:
            parts.append(f"in {self.source}")
        if self.frame is not None:
            parts.append(f"at frame {self.frame}")
        return f"<{type(self).__name__}: {' '.join(parts)}>"

    def draw(self, image: ImageLike | None = None, *, bgr: bool = False) -> Image.Image:
        """A copy of the image with the boxes, masks and captions on it.

        Args:
            image: The image that was searched. By default it is read again from `source`, or is
                the result's own copy of an image that was passed in.
            bgr: The array is in OpenCV's channel order.
        """
        return draw_detections(_read_image(self, image, bgr), self, self.classes)

    def crop(self, image: ImageLike | None = None, *, bgr: bool = False) -> list[Image.Image]:
        """Each object, cut out of the image along its box. The arguments are those of `draw`."""
        return crop_boxes(_read_image(self, image, bgr), self.boxes)

    def blur(self, image: ImageLike | None = None, *, bgr: bool = False) -> Image.Image:
        """A copy of the image with every object blurred. The arguments are those of `draw`."""
        return blur_boxes(_read_image(self, image, bgr), self.boxes)

    def to_dicts(self) -> list[dict[str, Any]]:
        """A dictionary of plain values for each object, as `boxwood detect --json` prints it."""
        origin: dict[str, Any] = {} if self.source is None else {"file_name": self.source}
        if self.frame is not None:
            origin |= {"frame": self.frame, "time": self.time}
        return [origin | row for row in self.as_rows(self.classes)]

    def to_pandas(self) -> "pd.DataFrame":
        """A table with a row for each object and the columns of `boxwood detect --out FILE.csv`."""
        corners = dict(zip(("x0", "y0", "x1", "y1"), self.boxes.T, strict=True))
        columns = {"file_name": self.source, "class": self.names, "score": self.scores, **corners}
        pandas = import_optional("pandas", "to_pandas")
        return pandas.DataFrame(columns | {"frame": self.frame, "time": self.time})

    def to_supervision(self) -> "supervision.Detections":
        """The same objects for the annotators and trackers of the supervision library."""
        return import_optional("supervision", "to_supervision").Detections(
            xyxy=self.boxes.astype(np.float32),
            mask=np.stack([np.asarray(mask) for mask in self.masks]) if self.masks else None,
            confidence=self.scores.astype(np.float32),
            class_id=self.labels.copy(),
            data={"class_name": np.array(self.names, str)},
        )

    def _repr_html_(self) -> str:
        """What a notebook shows: the drawing, if the image is at hand, and the best detections."""
        rows = []
        for found in self[:_NOTEBOOK_ROWS]:
            box = ", ".join(f"{edge:.0f}" for edge in found.box)
            cells = html.escape(found.name), f"{found.score:.2f}", box
            rows.append(f"<tr><td>{'</td><td>'.join(cells)}</td></tr>")
        return (
            f"<p>{html.escape(repr(self)[1:-1])}</p>{self._drawing_as_html()}<table>"
            f"<tr><th>class</th><th>score</th><th>x0, y0, x1, y1</th></tr>{''.join(rows)}</table>"
        )

    def _drawing_as_html(self) -> str:
        try:
            drawing = self.draw()
        except (PictureError, UsageError):
            return ""
        drawing.thumbnail((_NOTEBOOK_SIDE, _NOTEBOOK_SIDE))
        jpeg = io.BytesIO()
        drawing.save(jpeg, "JPEG", quality=90)
        return f'<img src="data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}">'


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
        return row if self.speed is None else row | {"speed": _measurement(self.speed)}


def _measurement(value: float) -> float | None:
    """Metres, or metres a second, as a JSON value."""
    return None if np.isnan(value) else round(float(value), 5)


@dataclass(frozen=True, slots=True, eq=False, repr=False, kw_only=True)
class TrackResult(DetectionResult):
    """The tracked objects of one frame, in ascending order of id, and the totals so far."""

    ids: Annotated[NDArray[np.int64], Field("track")]  # (N,) from 1
    events: tuple[TrackEvent, ...] = ()  # those that this frame settles; they may lie a little back
    # By the line's name, its crossings `forward` and `backward`.
    crossings: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    entered: Mapping[str, int] = field(default_factory=dict)  # by the zone's name
    occupancy: Mapping[str, int] = field(default_factory=dict)  # objects in each zone now
    # These two need a camera, and are NaN where they are not known. A position is that of the feet.
    positions: Annotated[NDArray[np.float64] | None, Field("position")] = None  # (N, 2) metres
    speeds: Annotated[NDArray[np.float64] | None, Field("speed")] = None  # (N,) metres a second

    def as_rows(self, classes: Sequence[str]) -> list[dict[str, Any]]:
        """Each row as JSON values: a detection's, `track`, and a camera's columns."""
        rows = Detections.as_rows(replace(self, positions=None, speeds=None), classes)
        for column, values in self._ground_columns().items():
            for row, value in zip(rows, values, strict=True):
                row[column] = _measurement(value)
        return rows

    def _ground_columns(self) -> dict[str, NDArray[np.float64]]:
        if self.positions is None or self.speeds is None:
            return {}
        x, y = self.positions.T
        return {"ground_x": x, "ground_y": y, "speed": self.speeds}

    def to_record(self) -> dict[str, Any]:
        """The frame as one line of `boxwood track --out FILE.jsonl`."""
        return {
            "file_name": self.source,
            "frame": self.frame,
            "time": self.time,
            "detections": self.as_rows(self.classes),
            "events": [event.to_dict() for event in self.events],
        }

    def draw(self, image: ImageLike | None = None, *, bgr: bool = False) -> Image.Image:
        """A copy of the frame, which must be passed in, with each object's box and id."""
        rgb = _read_image(self, image, bgr)
        return draw_tracks(rgb, self, self.ids, self.classes, self.speeds)

    def to_pandas(self) -> "pd.DataFrame":
        """A table with a row for each object and the columns of `boxwood track --out FILE.csv`."""
        return DetectionResult.to_pandas(self).assign(track=self.ids, **self._ground_columns())

    def to_supervision(self) -> "supervision.Detections":
        """The same objects for the supervision library, with their ids as `tracker_id`."""
        converted = DetectionResult.to_supervision(self)
        converted.tracker_id = self.ids.copy()
        return converted


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class ClassificationResult:
    """The class that a classifier gave one image."""

    label: int  # an index into `classes`
    probabilities: NDArray[np.float64]  # (classes,) as if all classes were equally common
    classes: tuple[str, ...]
    source: str | None = None  # the file; None for pixels that were passed in
    frame: int | None = None  # from 0, in a video
    time: float | None = None  # seconds since the video's first frame
    is_sure: bool = True  # False if it is novel, or under the threshold of `boxwood.classify`
    is_novel: bool = False  # unlike the training images: `novelty` is above `max_novelty`
    novelty: float | None = None  # None from a model that cannot tell
    samples: NDArray[np.float64] | None = None  # (passes, classes) of Monte Carlo dropout

    @property
    def name(self) -> str:
        """The most probable class's name, or `unsure` for an image unlike the training images."""
        return UNSURE if self.is_novel else self.best_name

    @property
    def best_name(self) -> str:
        """The most probable class's name, even for an image unlike the training images."""
        return self.classes[self.label]

    @property
    def uncertainty(self) -> float:
        """From 0 to 1: the entropy of the probabilities, averaged over any dropout passes."""
        probabilities = self.probabilities if self.samples is None else self.samples.mean(axis=0)
        return float(normalised_entropy(probabilities))

    @property
    def spread(self) -> float | None:
        """The standard deviation of `probability` over the dropout passes, if there were any."""
        return None if self.samples is None else float(self.samples[:, self.label].std())

    @property
    def probability(self) -> float:
        """The probability of the predicted class, from 0 to 1."""
        return float(self.probabilities[self.label])

    @property
    def names(self) -> list[str]:
        """The class's name, or `unsure`, as a list like `DetectionResult.names`."""
        return [self.name if self.is_sure else UNSURE]

    def __repr__(self) -> str:
        origin = f" for {self.source}" if self.source else ""
        return f"<ClassificationResult: {self.name} {self.probability:.2f}{origin}>"

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `boxwood classify --json` prints them."""
        row = {
            "file_name": self.source,
            "class": self.name,
            "probability": self.probability,
            "probabilities": dict(zip(self.classes, self.probabilities.tolist(), strict=True)),
            "best_class": self.best_name,
            "sure": self.is_sure,
            "novelty": self.novelty,
        }
        if self.samples is None:
            return row
        return row | {"uncertainty": self.uncertainty, "spread": self.spread}


@dataclass(frozen=True, slots=True, eq=False, repr=False, kw_only=True)
class Segment(ClassificationResult):
    """The class of a clip, or of a stretch of a video."""

    start: float  # seconds since the video's first frame
    end: float

    def __repr__(self) -> str:
        times = f"{self.start:.2f} to {self.end:.2f} s"
        return f"<Segment: {self.name} {self.probability:.2f} from {times}>"

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `boxwood classify --json` prints them."""
        row = ClassificationResult.to_dict(self)
        del row["novelty"]
        times = {"start": round(self.start, 3), "end": round(self.end, 3)}
        return {"file_name": self.source} | times | row


@dataclass(frozen=True, slots=True, eq=False)
class Location:
    """Where in an image the evidence for a class lies, as `Classifier.locate` returns it."""

    heat: NDArray[np.float32] = field(repr=False)  # (rows, columns) from 0 to 1, over the image
    peak: tuple[float, float]  # x and y, in pixels
    box: tuple[float, float, float, float]  # x0, y0, x1, y1


class Verdict(StrEnum):
    """What an anomaly detector makes of an image."""

    GOOD = "good"
    DEFECTIVE = "defective"
    UNUSABLE = "unusable"  # blank, or badly exposed


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class InspectionResult:
    """An anomaly detector's verdict on one image. Scores of all images share one scale."""

    verdict: Verdict
    score: float  # from 0 to 1; a typical good image has 0.25, and an unusable one 1
    heat: NDArray[np.float32]  # (rows, columns) scores, evenly over the whole image
    defects: Detections  # the regions that reach the threshold, the worst first
    size: tuple[int, int]  # of the image: width and height in pixels
    reason: str | None = None  # why it is unusable: "blank", "too dark" or "too bright"
    source: str | None = None  # the file or stream; None for pixels that were passed in
    frame: int | None = None  # from 0, in a video
    time: float | None = None  # seconds since the video's first frame
    white: int | None = None  # the model's white level for 16-bit images
    kept: KeptImage | None = field(default=None, kw_only=True)  # pixels that were passed in

    @property
    def is_good(self) -> bool:
        """Whether the part passes. An unusable image does not."""
        return self.verdict is Verdict.GOOD

    @property
    def names(self) -> list[str]:
        """The verdict, as a list like `DetectionResult.names`."""
        return [self.verdict.value]

    @property
    def summary(self) -> str:
        """The verdict with its score or its reason, such as "defective 0.83"."""
        detail = f"({self.reason})" if self.reason else f"{self.score:.2f}"
        return f"{self.verdict} {detail}"

    def __repr__(self) -> str:
        origin = f" for {self.source}" if self.source else ""
        return f"<InspectionResult: {self.summary}{origin}>"

    def full_heat(self) -> NDArray[np.float32]:
        """(height, width) the score of each pixel."""
        return resize_heat(self.heat, *self.size)

    def draw(self, image: ImageLike | None = None, *, bgr: bool = False) -> Image.Image:
        """A copy of the image with the heat map, the boxes and the verdict on it.

        Args:
            image: The image that was inspected. By default it is read again from `source`, or is
                the result's own copy of an image that was passed in.
            bgr: The array is in OpenCV's channel order.
        """
        rgb = _read_image(self, image, bgr)
        return draw_inspection(rgb, self.heat, self.defects.boxes, self.summary, self.is_good)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as one line of `boxwood inspect --out FILE.jsonl`."""
        rows = self.defects.as_rows(list(Verdict))
        record = {
            "file_name": self.source,
            "verdict": self.verdict.value,
            "score": self.score,
            "reason": self.reason,
            "defects": [{"score": row["score"], "box": row["box"]} for row in rows],
        }
        return record if self.frame is None else record | {"frame": self.frame, "time": self.time}


def _read_image(
    result: DetectionResult | InspectionResult, image: ImageLike | None, bgr: bool
) -> Rgb:
    if image is None and result.kept:
        if (rgb := result.kept.read()) is None:
            raise UsageError(
                "Only the latest results keep a copy of their image, and this one's original is "
                "gone or has changed. Pass the image, or draw each result as it comes."
            )
        return rgb
    if image is None:
        if result.source is None or result.frame is not None:
            raise UsageError("This result has no image of its own. Pass the image or frame.")
        image = expand_home(result.source)
    return as_rgb(image, bgr=bgr, white=result.white)


Result = TypeVar("Result", bound=DetectionResult | ClassificationResult | InspectionResult)


def with_source(result: Result, image: SourceImage) -> Result:
    """`result`, with the file and the frame that it came from."""
    if image.frame is None:
        return replace(result, source=image.name)
    time = image.frame.time if image.frame.has_time else None
    return replace(result, source=image.name, frame=image.frame.number, time=time)


def source_name(image: ImageLike) -> str | None:
    """The `source` of the result for an image that was given as a path."""
    return os.fspath(image) if isinstance(image, str | os.PathLike) else None
