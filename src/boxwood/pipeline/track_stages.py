"""The steps of `track`: prediction in parallel, then rescaling, tracking, counting and speed.

The stages work in the pixels of the first frame, and at an assumed frame rate if none is known.
`TrackedFrame.reported` undoes both.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain, pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import DataError
from boxwood.io.images import Rgb
from boxwood.io.lazy_image import LazyImage
from boxwood.io.source import SourceImage
from boxwood.models.detector import Detector, labels_of
from boxwood.pipeline.resizing import shows_same_view
from boxwood.results import Direction, TrackEvent, TrackResult
from boxwood.structures.affine import Affine, Size
from boxwood.structures.detections import Detections
from boxwood.structures.roi import RegionOfInterest
from boxwood.structures.tracks import TrackedObjects
from boxwood.tracking.appearance import describe_lazily
from boxwood.tracking.counting import RegionCounter
from boxwood.tracking.sequence import FrameDetections, track_frames
from boxwood.tracking.settings import TrackerSettings
from boxwood.tracking.speeds import Speedometer

log = logging.getLogger(__name__)

_STILL = FrameDetections(Detections.empty(), 0.0, np.empty(0, bool), is_still=True)


class FrameInfo(NamedTuple):
    """Where a frame came from. It holds no pixels, so many can wait for the tracker."""

    source: str
    number: int  # from 0
    time: float  # seconds
    classes: tuple[str, ...]  # the names of its detections' labels
    size: Size | None
    connection: int = 0  # of a live source
    has_time: bool = True  # False where `time` assumes a frame rate
    extent: Size = (1, 1)  # how far the stored boxes reach, where `size` is not known
    first_size: Size | None = None  # to which lines, zones and the camera refer
    is_restart: bool = False  # whether every track ends before this frame
    is_last: bool = False  # of a recording
    is_still: bool = False  # nothing had moved, so the detector did not run
    utc: float | None = None  # when a live source's frame arrived, as `time.time` gives it

    @property
    def from_first(self) -> Affine | None:
        """The transform from the first frame's pixels to this frame's. None if they are equal."""
        if self.size is None or self.first_size is None or self.size == self.first_size:
            return None
        return Affine.resize(self.first_size, self.size)

    def utc_at(self, time: float | None) -> datetime | None:
        """The UTC time of a moment of a live source, at or shortly before this frame."""
        if self.utc is None or time is None:
            return None
        return datetime.fromtimestamp(self.utc + time - self.time, UTC)

    def with_utc(self, events: Iterable[TrackEvent]) -> list[TrackEvent]:
        """Events that this frame confirms, with their UTC times if its source is live."""
        return [replace(event, utc=self.utc_at(event.time)) for event in events]


class DetectedFrame(NamedTuple):
    """A frame before the tracker."""

    info: FrameInfo
    detections: FrameDetections
    pixels: LazyImage | None = None


@dataclass(slots=True, eq=False)
class TrackedFrame:
    """A frame after the tracker. Each later stage replaces `result` with a fuller one."""

    info: FrameInfo
    objects: TrackedObjects
    result: TrackResult
    rgb: Rgb | None = None  # kept for the first frame only, as a report's background

    @property
    def source(self) -> str:
        """The name of the file or stream."""
        return self.info.source

    @property
    def frame(self) -> int:
        """The frame's number."""
        return self.info.number

    def reported(self) -> TrackResult:
        """The result in the pixels of its own frame, and without any assumed time."""
        result = self.result
        if resize := self.info.from_first:
            result = result.transform(resize)
        if self.info.has_time:
            return result
        events = tuple(replace(event, time=None, seconds=None) for event in result.events)
        return replace(result, time=None, events=events)


@dataclass(frozen=True, eq=False)
class FrameDetector:
    """Gives the tracker's input for a frame, weak detections included. It is thread-safe."""

    detect: Callable[[int, LazyImage], Detections]  # from a frame's number and pixels
    classes: tuple[str, ...]
    is_wanted: NDArray[np.bool_]  # (classes,)
    thresholds: NDArray[np.float64]  # (classes,) a weaker detection starts no track
    appearance: bool  # whether to compute appearance descriptors
    skips_still: bool = False  # whether `detect` is too slow to run where nothing has moved

    @classmethod
    def from_model(
        cls,
        detector: Detector,
        classes: Sequence[str] | None,
        threshold: float | None,
        settings: TrackerSettings,
    ) -> Self:
        """Run `detector`, down to the `weak` share of each class's threshold."""
        thresholds = np.array(list(detector.thresholds.values()))
        if threshold is not None:
            thresholds[:] = threshold
        lowest = settings.weak * thresholds

        def detect(_: int, pixels: LazyImage) -> Detections:
            found = detector.detect(pixels, threshold=float(lowest.min()), keep_image=False)
            return found.select(found.scores >= lowest[found.labels])

        wanted = detector.default_classes() if classes is None else classes
        is_wanted = class_mask(wanted, detector.classes, detector.name)
        return cls(
            detect,
            detector.classes,
            is_wanted,
            thresholds,
            settings.appearance,
            settings.skip_still,
        )

    def predict(self, image: SourceImage, pixels: LazyImage) -> DetectedFrame:
        """Detect the objects in a frame. Those of a still one are left to the tracker."""
        frame = image.frame
        assert frame is not None
        info = FrameInfo(
            image.name,
            frame.number,
            frame.time,
            self.classes,
            pixels.size,
            frame.connection,
            frame.has_time,
            is_still=image.is_still,
            utc=frame.utc,
        )
        if image.is_still:
            return DetectedFrame(info, _STILL._replace(time=info.time), pixels)
        return self.prepare(info, self.detect(frame.number, pixels), pixels)

    def prepare(
        self, info: FrameInfo, found: Detections, pixels: LazyImage | None = None
    ) -> DetectedFrame:
        """Keep the wanted classes, mark the confident detections, and add their descriptors."""
        found = found[self.is_wanted[found.labels]]
        is_confident = found.scores >= self.thresholds[found.labels]
        descriptors = describe_lazily(pixels, found.boxes) if pixels and self.appearance else None
        detections = FrameDetections(found, info.time, is_confident, descriptors)
        return DetectedFrame(info, detections, pixels)


def class_mask(
    wanted: Sequence[str] | None, classes: Sequence[str], owner: object
) -> NDArray[np.bool_]:
    """(classes,) whether each is among `wanted`. None wants all. An error names `owner`."""
    if wanted is None:
        return np.ones(len(classes), bool)
    return np.isin(range(len(classes)), labels_of(wanted, classes, owner))


def mark_last(frames: Iterator[DetectedFrame]) -> Iterator[DetectedFrame]:
    """Set `is_last` on a recording's final frame. This delays every frame by one."""
    for frame, following in pairwise(chain(frames, [None])):
        assert frame is not None
        yield frame if following else frame._replace(info=frame.info._replace(is_last=True))


def rescale_to_first(
    frames: Iterator[DetectedFrame], *, needs_one_view: bool
) -> Iterator[DetectedFrame]:
    """Scale boxes to the first frame's size. A reconnection or a new view restarts the tracks.

    Args:
        needs_one_view: Refuse a new view, since lines, zones or a camera refer to the first.
    """
    previous, first_size = None, None
    for frame in frames:
        first_size = first_size or frame.info.size
        is_restart = previous is not None and _is_restart(previous, frame, needs_one_view)
        info = frame.info._replace(first_size=first_size, is_restart=is_restart)
        detections, previous = frame.detections._replace(is_restart=is_restart), frame
        if first_size and (resize := info.from_first):
            found = detections.found.transform(resize.inverse(first_size))
            detections = detections._replace(found=found)
        yield DetectedFrame(info, detections, frame.pixels)


def _is_restart(previous: DetectedFrame, current: DetectedFrame, needs_one_view: bool) -> bool:
    before, frame = previous.info, current.info
    has_reconnected = frame.connection != before.connection
    if frame.size == before.size:
        return has_reconnected
    assert previous.pixels is not None
    assert current.pixels is not None
    width, height = current.pixels.size
    change = f"{frame.source}: changes to {width} x {height} pixels at frame {frame.number}"
    if shows_same_view(previous.pixels.read(), current.pixels.read()):
        log.info("%s. Tracks, lines and zones follow.", change)
        return has_reconnected
    if needs_one_view:
        raise DataError(
            f"{change}, and is cropped, turned or of another view from there, so no line, "
            "zone or camera fits both parts. Track each by itself, with --frames."
        )
    log.info("%s, and to another view. Tracks end there.", change)
    return True


def keep_inside(frames: Iterator[DetectedFrame], roi: RegionOfInterest) -> Iterator[DetectedFrame]:
    """Drop the detections whose centre is outside the region of interest."""
    for frame in frames:
        if roi and len(found := frame.detections.found):
            yield frame._replace(detections=frame.detections.select(roi.keeps(found.boxes)))
        else:
            yield frame


def assign_ids(
    frames: Iterator[DetectedFrame], settings: TrackerSettings
) -> Iterator[TrackedFrame]:
    """Run the tracker. Its results lag by `settings.lookahead` seconds."""
    waiting: deque[tuple[FrameInfo, Rgb | None]] = deque()
    nothing = Detections.empty()  # with the model's shapes, so that every frame has the same ones

    def detections() -> Iterator[FrameDetections]:
        nonlocal nothing
        for index, frame in enumerate(frames):
            if index == 0:
                nothing = frame.detections.found[:0]
            background = frame.pixels.read() if frame.pixels and index == 0 else None
            waiting.append((frame.info, background))
            yield frame.detections

    for objects in track_frames(detections(), settings):
        info, rgb = waiting.popleft()
        result = TrackResult.from_table(
            objects.found if len(objects.ids) else nothing,
            classes=info.classes,
            skeleton=nothing.skeleton,
            image_size=info.first_size,
            source=info.source,
            frame=info.number,
            time=info.time,
            utc=info.utc_at(info.time),
            ids=objects.ids,
        )
        yield TrackedFrame(info, objects, result, rgb)


def count_regions(frames: Iterator[TrackedFrame], counter: RegionCounter) -> Iterator[TrackedFrame]:
    """Add the events at lines and zones, and the totals so far."""
    counted = None
    for frame in frames:
        info = frame.info
        lines, zones, total = counter.regions.lines, counter.regions.zones, counter.total
        counter.classes = info.classes  # stored detections name theirs only once they are read
        events = counter.end_all() if info.is_restart else []
        # Frames that the tracker skipped share their objects.
        if (frame.objects, counter.regions) != counted or info.is_last:
            counted = frame.objects, counter.regions
            events += counter.update(frame.objects, info.number, info.time, info.first_size)
        events += counter.end_all() if info.is_last else []
        frame.result = replace(
            frame.result,
            events=tuple(info.with_utc(events)),
            crossings={line.name: total.crossings(line.name) for line in lines},
            entered={zone.name: total.events[zone.name, Direction.ENTER] for zone in zones},
            occupancy=dict(counter.occupancy),
        )
        yield frame


def measure_speeds(
    frames: Iterator[TrackedFrame], speedometer: Speedometer, max_gap: float
) -> Iterator[TrackedFrame]:
    """Add ground positions and speeds to the objects, and speeds to the events."""
    for frame in frames:
        size, living = frame.info.first_size, frame.objects.living
        frame.result = speedometer.measure(frame.result, size, max_gap, living)
        yield frame
