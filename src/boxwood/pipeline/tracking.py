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

from boxwood.data.formats.stored_detections import StoredDetections
from boxwood.io.images import Rgb
from boxwood.io.source import SourceImage
from boxwood.models.detector import Detector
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
    rate: float | None  # frames a second, in place of the frames' own times

    @abstractmethod
    def detect(self, number: int, rgb: Rgb) -> Detections:
        """The detections of a frame, of all classes."""

    def observe(self, image: SourceImage, rgb: Rgb) -> Observation:
        """Detect the objects in a frame, and describe their appearance."""
        frame = image.frame
        assert frame is not None
        time = round(frame.number / self.rate, 6) if self.rate else frame.time
        size = rgb.shape[1], rgb.shape[0]
        info = FrameInfo(image.name, frame.number, time, size, frame.connection)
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
        """The detections down to the `weak` share of each class's threshold, without masks."""
        lowest = self.settings.weak * self.thresholds
        found = self.detector.detect(rgb, threshold=float(lowest.min()), keep_image=False)
        kept = found.scores >= lowest[found.labels]
        return Detections(found.boxes[kept], found.scores[kept], found.labels[kept])


@dataclass(frozen=True, eq=False)
class StoredObserver(Observer):
    """Looks detections up in a file."""

    stored: StoredDetections

    def detect(self, number: int, rgb: Rgb | None = None) -> Detections:
        """The file's rows for a frame."""
        return self.stored.by_frame.get(number, Detections.empty())

    def observe_without_frames(
        self, numbers: Iterable[int], size: Size | None
    ) -> Iterator[Observation]:
        """Each frame's detections, at `rate` or else at the times that the file gives."""
        name = self.stored.path.as_posix()
        timed, times = np.reshape(sorted(self.stored.times.items()), (-1, 2)).T.copy()
        for number in numbers:
            time = number / self.rate if self.rate else float(np.interp(number, timed, times))
            frame = FrameInfo(name, number, round(time, 6), size)
            yield self._observation(frame, self.detect(number), None)


class _Waiting(NamedTuple):
    frame: FrameInfo
    is_restart: bool
    is_last: bool


class TrackingStage:
    """The ordered stage that gives detections their ids, and counts them at lines and zones."""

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
        self._has_resized = False

    @property
    def reads_ahead(self) -> bool:
        """Whether its results lag its input by more than a frame."""
        return self._settings.lookahead > 0

    def __call__(self, observations: Iterator[Observation]) -> Generator[TrackResult, None, None]:
        """Yield one result for each observation. The last of a recording ends every track."""
        for objects in track_frames(self._detections(observations), self._settings):
            frame, is_restart, is_last = self._waiting.popleft()
            events = self.counter.end_all() if is_restart else []
            events += self.counter.update(objects, frame.number, frame.time, frame.size)
            events += self.counter.end_all() if is_last else []
            result = self._result(frame, objects, events)
            if self._speedometer:
                result = self._speedometer.measure(result, frame.size, self._settings.max_gap)
            yield result

    def _detections(self, observations: Iterator[Observation]) -> Iterator[FrameDetections]:
        previous: FrameInfo | None = None
        for observation, is_last in self._mark_last(observations):
            frame = observation.frame
            if previous is None:
                self.first = observation
                self.counter.regions.check(frame.size)
                if self._speedometer:
                    self._speedometer.set_size(frame.size)
            is_restart = previous is not None and self._is_restart(previous, frame)
            self._waiting.append(_Waiting(frame, is_restart, is_last))
            previous = frame
            yield observation.detections._replace(is_restart=is_restart)

    def _mark_last(self, observations: Iterator[Observation]) -> Iterator[tuple[Observation, bool]]:
        if self._is_live:  # waiting for the next frame would delay every result
            return ((observation, False) for observation in observations)
        pairs = pairwise(chain(observations, [None]))
        return ((current, following is None) for current, following in pairs if current)

    def _is_restart(self, previous: FrameInfo, frame: FrameInfo) -> bool:
        if frame.size != previous.size and not self._has_resized:
            self._has_resized = True
            log.warning(
                "%s: the size changes at frame %d. Tracks end there; lines and zones stay put.",
                frame.source,
                frame.number,
            )
        return frame.size != previous.size or frame.connection != previous.connection

    def _result(
        self, frame: FrameInfo, objects: TrackedObjects, events: Sequence[TrackEvent]
    ) -> TrackResult:
        counter, found = self.counter, objects.found
        lines, zones, total = counter.regions.lines, counter.regions.zones, counter.total
        return TrackResult(
            found.boxes,
            found.scores,
            found.labels,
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

    def render(self, image: SourceImage, rgb: Rgb, result: TrackResult) -> Rgb:
        """Pass the frame on, to be drawn by `write`."""
        return rgb

    def write(self, image: SourceImage, result: TrackResult, rendered: Rgb | None) -> None:
        """Draw a frame and append it to the video."""
        if rendered is not None:
            super().write(image, result, super().render(image, rendered, result))
