"""One run of `track`: its source of detections, its stage and its output files."""

import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from boxwood.data.formats import track_writing
from boxwood.data.formats.stored_detections import StoredDetections
from boxwood.errors import UsageError
from boxwood.geometry.camera import Camera
from boxwood.io.source import ImageSource
from boxwood.pipeline.sinks import ImageSink, RowSink, Sink
from boxwood.pipeline.stream import Pipeline, Stage, check_sinks, write_rows
from boxwood.pipeline.tracking import Observer, StoredObserver, TrackDrawingSink, TrackingStage
from boxwood.results import TrackResult
from boxwood.runtime.events import track
from boxwood.tracking.counting import RegionCounter
from boxwood.tracking.regions import Regions, Size
from boxwood.tracking.settings import TrackerSettings
from boxwood.tracking.speeds import Speedometer

log = logging.getLogger(__name__)

Results = Generator[TrackResult, None, None]
_RowSink = RowSink[TrackResult, Any]


@dataclass(frozen=True, slots=True)
class TrackOutputs:
    """The files and the folder that a run writes."""

    tracks: Path | None = None
    events: Path | None = None
    draw: Path | None = None
    report: Path | None = None
    force: bool = False
    protected: tuple[Path, ...] = ()  # further inputs, which none of these may replace


class TrackJob:
    """Tracks one source, or one file of detections, and writes the outputs."""

    def __init__(
        self, regions: Regions, outputs: TrackOutputs, camera: Camera | None = None
    ) -> None:
        if outputs.events and not (regions.lines or regions.zones):
            raise UsageError("--events needs a --line or a --zone, at which events happen.")
        self.regions, self._outputs = regions, outputs
        self.speedometer = Speedometer(camera) if camera else None
        has_ground = camera is not None
        self._frames = 0
        self._counter = RegionCounter(regions, (), 0)  # replaced once the classes are known
        self._stage = TrackingStage(self._counter, TrackerSettings(), is_live=False)  # likewise
        self._extent: Size = 1, 1  # of the detections, where there are no frames
        self._events = self._events_sink(outputs.events, has_ground) if outputs.events else None
        self._drawings: list[ImageSink[TrackResult]] = []
        self.sinks: list[Sink] = (
            [self._tracks_sink(outputs.tracks, has_ground)] if outputs.tracks else []
        )
        if self._events:
            self.sinks.append(self._events)
        if outputs.report:
            self.sinks.append(self._report_sink(outputs.report))
        if outputs.draw:
            self._drawings.append(TrackDrawingSink(outputs.draw, regions))
        self.sinks += self._drawings

    def summary(self) -> dict[str, Any]:
        """The totals so far, as plain values."""
        totals: dict[str, Any] = {"frames": self._frames} | self._counter.as_dict()
        if not self._stage.has_times:
            for part in [totals, *totals["classes"].values()]:
                for zone in part["zones"].values():
                    zone["median_seconds"] = None
        return totals | {"speeds": self.speedometer.as_dict()} if self.speedometer else totals

    def run(
        self,
        source: ImageSource,
        observer: Observer,
        protected: Sequence[Path],
        checks: Sequence[Stage] = (),
    ) -> Results:
        """Track the frames of a source.

        Args:
            protected: Other inputs, such as the model's file.
            checks: Stages that see each `Observation` before the tracker does.
        """
        stage = self._start(source, observer, protected)
        pipeline = Pipeline(
            "Tracking", observer.observe, [*checks, stage], self._drawings, stage.reads_ahead
        )
        return self._write(pipeline.run(source), source)

    def run_without_frames(
        self, observer: StoredObserver, numbers: range, size: Size | None, rate: float | None
    ) -> Results:
        """Track stored detections, in frames of `size` and at `rate` if those are known."""
        source = ImageSource()
        stage = self._start(source, observer, [observer.stored.path])
        self._extent = _extent(observer.stored)
        self.regions.check(size)
        if size is None:
            self._check_reach(observer.stored)
            if self.speedometer:
                self.speedometer.assume_size(self._extent)
        counted = track(numbers, "Frames", len(numbers))
        return self._write(stage(observer.observe_without_frames(counted, size, rate)), source)

    def _write(self, results: Results, source: ImageSource) -> Results:
        growing = [self._events.path] if self._events else []
        with closing(write_rows(self._until_end(results), self.sinks, source, growing)) as written:
            yield from map(self._stage.as_reported, written)

    def _start(
        self, source: ImageSource, observer: Observer, protected: Sequence[Path]
    ) -> TrackingStage:
        outputs = self._outputs
        protected = [*protected, *outputs.protected]
        check_sinks(self.sinks, source, protected, force=outputs.force)
        track_writing.check_track_names(outputs.tracks, outputs.events)
        if outputs.report:
            from boxwood.report.page import check_report_path

            check_report_path(outputs.report, protected, force=outputs.force)
        self._counter = RegionCounter(self.regions, observer.classes, observer.settings.max_gap)
        self._stage = TrackingStage(
            self._counter, observer.settings, self.speedometer, is_live=source.is_live
        )
        return self._stage

    def _until_end(self, results: Results) -> Results:
        """Pass the results on. The end of a live source settles events that no frame carries."""
        result = None
        with closing(results):
            for result in results:
                self._frames += 1
                yield result
        events = self._counter.end_all()
        if self.speedometer:
            events = self.speedometer.with_speeds(events)
        if self._events and result is not None:
            self._events.write(replace(result, events=tuple(events)))

    def _check_reach(self, stored: StoredDetections) -> None:
        for region in self.regions.lines + self.regions.zones:
            low, high = region.points.min(axis=0), region.points.max(axis=0)
            if (low > self._extent).any() or (high < 0).any():
                raise UsageError(
                    f"{stored.path}: its boxes all lie within {self._extent[0]} x "
                    f"{self._extent[1]} pixels, and {region.name} is outside that. Move it."
                )

    def _report_sink(self, path: Path) -> _RowSink:
        from boxwood.report.page import REPORT  # loads Jinja
        from boxwood.report.tracking import TrackReport  # loads Matplotlib

        @contextmanager
        def open_report(file: Path, source: ImageSource) -> Iterator[TrackReport]:
            first = self._stage.first
            assert first is not None
            report = TrackReport(
                self.regions,
                first.frame.size or self._extent,
                first.rgb,
                has_times=self._stage.has_times,
            )
            yield report
            name = first.frame.source
            if len(source.files) > 1:
                name = source.output_names[0].stem
            elif not source.stream:
                name = Path(name).name
            report.write(file, f"Tracks in {name}", self.summary())

        return RowSink(path, REPORT, open_report, TrackReport.add)

    def _tracks_sink(self, path: Path, has_ground: bool) -> _RowSink:
        def write(append: Callable[[Any], None], result: TrackResult) -> None:
            append(self._stage.as_reported(result).to_record())

        return RowSink(
            path,
            track_writing.TRACKS,
            lambda file, source: track_writing.open_tracks(
                file, live=source.is_live, has_ground=has_ground
            ),
            write,
        )

    def _events_sink(self, path: Path, has_ground: bool) -> _RowSink:
        def write(append: Callable[[Any], None], result: TrackResult) -> None:
            append([event.to_dict() for event in self._stage.as_reported(result).events])

        return RowSink(
            path,
            track_writing.EVENTS,
            lambda file, _: track_writing.open_events(file, has_ground=has_ground),
            write,
        )


def _extent(stored: StoredDetections) -> Size:
    boxes = stored.joined.boxes
    width, height = np.ceil(boxes[:, 2:].max(axis=0, initial=1))
    return int(width), int(height)
