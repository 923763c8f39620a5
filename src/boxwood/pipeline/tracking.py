"""The pipeline of `track`: detect and describe in parallel, then track and count in order."""

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.data.formats.stored_detections import StoredDetections
from boxwood.errors import DataError, UsageError
from boxwood.io.images import Rgb, is_image
from boxwood.io.source import SourceImage
from boxwood.models.detector import Detector
from boxwood.pipeline.frame_source import ASSUMED_RATE
from boxwood.pipeline.resizing import FrameSizes, shows_same_view
from boxwood.pipeline.sinks import DrawingSink
from boxwood.results import Direction, TrackEvent, TrackResult
from boxwood.structures.detections import Detections
from boxwood.structures.tracks import TrackedObjects
from boxwood.tracking.appearance import describe
from boxwood.tracking.counting import RegionCounter
from boxwood.tracking.drawing import TrackPainter
from boxwood.tracking.regions import Regions, Size
from boxwood.tracking.sequence import FrameDetections, track_frames
from boxwood.tracking.settings import TrackerSettings
from boxwood.tracking.speeds import Speedometer

log = logging.getLogger(__name__)


class FrameInfo(NamedTuple):
    """Where a frame came from. It holds no pixels, so many can wait for the tracker."""

    source: str
    number: int  # from 0
    time: float  # seconds
    size: Size | None
    connection: int = 0  # of a live source
    has_time: bool = True  # False where `time` assumes a frame rate


class Observation(NamedTuple):
    """What the parallel step finds in one frame."""

    frame: FrameInfo
    detections: FrameDetections
    rgb: Rgb | None = None


@dataclass(frozen=True, eq=False)
class Observer(ABC):
    """Gives the detections of a frame, weak ones included. It may be used from several threads."""

    classes: tuple[str, ...]
    is_wanted: NDArray[np.bool_]  # (classes,)
    thresholds: NDArray[np.float64]  # (classes,) a weaker detection starts no track
    settings: TrackerSettings

    @abstractmethod
    def detect(self, number: int, rgb: Rgb) -> Detections:
        """The detections of a frame, of all classes."""

    def observe(self, image: SourceImage, rgb: Rgb) -> Observation:
        """Detect the objects in a frame, and describe their appearance."""
        frame = image.frame
        assert frame is not None
        size = rgb.shape[1], rgb.shape[0]
        info = FrameInfo(
            image.name, frame.number, frame.time, size, frame.connection, frame.has_time
        )
        return self._observation(info, self.detect(frame.number, rgb), rgb)

    def _observation(self, frame: FrameInfo, found: Detections, rgb: Rgb | None) -> Observation:
        found = found[self.is_wanted[found.labels]]
        is_confident = found.scores >= self.thresholds[found.labels]
        descriptors = None
        if rgb is not None and self.settings.appearance:
            descriptors = describe(rgb, found.boxes)
        detections = FrameDetections(found, frame.time, is_confident, descriptors)
        return Observation(frame, detections, rgb)


@dataclass(frozen=True, eq=False)
class ModelObserver(Observer):
    """Runs a detector."""

    detector: Detector

    def detect(self, number: int, rgb: Rgb) -> Detections:
        """The detections down to the `weak` share of each class's threshold."""
        lowest = self.settings.weak * self.thresholds
        found = self.detector.detect(rgb, threshold=float(lowest.min()), keep_image=False)
        return found[found.scores >= lowest[found.labels]]


@dataclass(frozen=True, eq=False)
class StoredObserver(Observer):
    """Looks detections up in a file."""

    stored: StoredDetections

    def detect(self, number: int, rgb: Rgb | None = None) -> Detections:
        """The file's rows for a frame."""
        return self.stored.by_frame.get(number, Detections.empty())

    def observe_without_frames(
        self, numbers: Iterable[int], size: Size | None, rate: float | None
    ) -> Iterator[Observation]:
        """Each frame's detections, at `rate` or else at the times that the file gives."""
        name = self.stored.path.as_posix()
        timed, times = np.reshape(sorted(self.stored.times.items()), (-1, 2)).T.copy()
        has_time = bool(rate or self.stored.times)
        rate = rate if has_time else ASSUMED_RATE
        for number in numbers:
            time = number / rate if rate else float(np.interp(number, timed, times))
            frame = FrameInfo(name, number, round(time, 6), size, has_time=has_time)
            yield self._observation(frame, self.detect(number), None)


class _Waiting(NamedTuple):
    frame: FrameInfo
    is_restart: bool
    is_last: bool


class TrackingStage:
    """The ordered stage that gives detections their ids, and counts them at lines and zones.

    It works in the pixels of the first frame, and at an assumed frame rate if none is known.
    `as_reported` undoes both.
    """

    def __init__(
        self,
        counter: RegionCounter,
        settings: TrackerSettings,
        speedometer: Speedometer | None = None,
        *,
        is_live: bool,
    ) -> None:
        self.counter = counter
        self.first: Observation | None = None  # for the size and the background of a report
        self._settings = replace(settings, lookahead=0) if is_live else settings
        self._speedometer = speedometer
        self._is_live = is_live
        self._waiting: deque[_Waiting] = deque()  # the frames that the tracker has not given back
        self._sizes = FrameSizes()

    @property
    def reads_ahead(self) -> bool:
        """Whether its results lag its input by more than a frame."""
        return self._settings.lookahead > 0

    @property
    def has_times(self) -> bool:
        """Whether the frames have true times."""
        return self.first is None or self.first.frame.has_time

    def as_reported(self, result: TrackResult) -> TrackResult:
        """One of its results in the pixels of its own frame, and without any assumed time."""
        if (resize := self._sizes.from_first(result.frame or 0)) is not None:
            result = result.transform(resize)
        if self.has_times:
            return result
        events = tuple(replace(event, time=None, seconds=None) for event in result.events)
        return replace(result, time=None, events=events)

    def __call__(self, observations: Iterator[Observation]) -> Generator[TrackResult, None, None]:
        """Yield one result for each observation. The last of a recording ends every track."""
        for objects in track_frames(self._detections(observations), self._settings):
            frame, is_restart, is_last = self._waiting.popleft()
            events = self.counter.end_all() if is_restart else []
            events += self.counter.update(objects, frame.number, frame.time, self._sizes.first)
            events += self.counter.end_all() if is_last else []
            result = self._result(frame, objects, events)
            if self._speedometer:
                result = self._speedometer.measure(
                    result, self._sizes.first, self._settings.max_gap, objects.living
                )
            yield result

    def _detections(self, observations: Iterator[Observation]) -> Iterator[FrameDetections]:
        previous: Observation | None = None
        for observation, is_last in self._mark_last(observations):
            frame, detections = observation.frame, observation.detections
            if previous is None:
                self._begin(observation)
            is_restart = previous is not None and self._is_restart(previous, observation)
            self._sizes.add(frame.number, frame.size)
            if (resize := self._sizes.to_first(frame.number)) is not None:
                detections = detections._replace(found=detections.found.transform(resize))
            self._waiting.append(_Waiting(frame, is_restart, is_last))
            previous = observation
            yield detections._replace(is_restart=is_restart)

    def _begin(self, first: Observation) -> None:
        self.first, frame = first, first.frame
        self.counter.regions.check(frame.size)
        if not frame.has_time:
            is_image_file = first.rgb is not None and is_image(Path(frame.source))
            name = Path(frame.source).parent if is_image_file else frame.source
            if self._speedometer:
                raise UsageError(
                    f"{name}: states no frame rate, and speeds depend on it. Give --fps."
                )
            log.info(
                "%s: states no frame rate, so it is tracked as if at %g frames a second, and "
                "times and durations are left out. --fps gives the true rate.",
                name,
                ASSUMED_RATE,
            )
        if self._speedometer:
            self._speedometer.set_size(frame.size)

    def _mark_last(self, observations: Iterator[Observation]) -> Iterator[tuple[Observation, bool]]:
        if self._is_live:  # waiting for the next frame would delay every result
            return ((observation, False) for observation in observations)
        pairs = pairwise(chain(observations, [None]))
        return ((current, following is None) for current, following in pairs if current)

    def _is_restart(self, previous: Observation, current: Observation) -> bool:
        """Whether every track ends before a frame. Another view is refused if it is measured in."""
        before, frame = previous.frame, current.frame
        has_reconnected = frame.connection != before.connection
        if frame.size == before.size:
            return has_reconnected
        assert previous.rgb is not None
        assert current.rgb is not None
        height, width, _ = current.rgb.shape
        change = f"{frame.source}: changes to {width} x {height} pixels at frame {frame.number}"
        if shows_same_view(previous.rgb, current.rgb):
            log.info("%s. Tracks, lines and zones follow.", change)
            return has_reconnected
        if self.counter.regions.lines or self.counter.regions.zones or self._speedometer:
            raise DataError(
                f"{change}, and is cropped, turned or of another view from there, so no line, "
                "zone or camera fits both parts. Track each by itself, with --frames."
            )
        log.info("%s, and to another view. Tracks end there.", change)
        return True

    def _result(
        self, frame: FrameInfo, objects: TrackedObjects, events: Sequence[TrackEvent]
    ) -> TrackResult:
        counter = self.counter
        lines, zones, total = counter.regions.lines, counter.regions.zones, counter.total
        return TrackResult.from_table(
            objects.found,
            classes=tuple(counter.classes),
            source=frame.source,
            frame=frame.number,
            time=frame.time,
            ids=objects.ids,
            events=tuple(events),
            crossings={line.name: total.crossings(line.name) for line in lines},
            entered={zone.name: total.events[zone.name, Direction.ENTER] for zone in zones},
            occupancy=dict(counter.occupancy),
        )


class TrackDrawingSink(DrawingSink[TrackResult]):
    """An MP4 with ids, trails, lines, zones and totals. Trails need the frames in order."""

    def __init__(self, folder: Path, regions: Regions) -> None:
        super().__init__(folder, TrackPainter(regions).draw)
        self._size: Size | None = None  # of the first frame, in whose pixels the results are

    def render(self, image: SourceImage, rgb: Rgb, result: TrackResult) -> Rgb:
        """Pass the frame on, to be drawn by `write`."""
        return rgb

    def write(self, image: SourceImage, result: TrackResult, rendered: Rgb | None) -> None:
        """Draw a frame and append it to the video."""
        if rendered is None:
            return
        size = rendered.shape[1], rendered.shape[0]
        self._size = self._size or size
        if size != self._size:
            resized = Image.fromarray(rendered).resize(self._size, Image.Resampling.BILINEAR)
            rendered = np.asarray(resized)
        super().write(image, result, super().render(image, rendered, result))
