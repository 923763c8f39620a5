"""The pipeline of `track`: its list of stages, its sinks and its totals."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from boxwood.errors import UsageError
from boxwood.geometry.camera import Camera
from boxwood.io.images import is_image
from boxwood.io.source import ImageSource
from boxwood.pipeline import track_stages as stages
from boxwood.pipeline.frame_source import ASSUMED_RATE
from boxwood.pipeline.motion import MotionGate
from boxwood.pipeline.stream import Pipeline, Stage, apply_stages
from boxwood.pipeline.track_sinks import TrackDrawingSink, TrackItem, TrackSummary
from boxwood.pipeline.track_stages import DetectedFrame, FrameDetector, FrameInfo, TrackedFrame
from boxwood.results import TrackEvent
from boxwood.structures.roi import WHOLE_IMAGE, RegionOfInterest
from boxwood.tracking.counting import RegionCounter
from boxwood.tracking.regions import Regions
from boxwood.tracking.settings import TrackerSettings
from boxwood.tracking.speeds import Speedometer

log = logging.getLogger(__name__)

TrackItems = Generator[TrackItem, None, None]


class TrackingPipeline:
    """Tracks one source. It yields a `TrackedFrame` for each frame, and then a `TrackSummary`."""

    def __init__(
        self,
        settings: TrackerSettings,
        regions: Regions,
        camera: Camera | None = None,
        draw: Path | None = None,
        roi: RegionOfInterest = WHOLE_IMAGE,
    ) -> None:
        self.settings, self.regions, self.roi = settings, regions, roi
        self.sinks = [TrackDrawingSink(draw, regions)] if draw else []
        self._counter = RegionCounter(regions, (), settings.max_gap)
        self._speedometer = Speedometer(camera) if camera else None
        self._frames, self._has_times = 0, True

    def run(
        self, source: ImageSource, detector: FrameDetector, checks: Sequence[Stage] = ()
    ) -> TrackItems:
        """Track the frames of a source. `checks` are stages that see each frame first."""
        if detector.skips_still:
            source = replace(source, is_still=MotionGate(self.roi).is_still)
        ordered = [*checks, *self._stages(source.is_live)]
        reads_ahead = self.settings.lookahead > 0 and not source.is_live
        pipeline = Pipeline("Tracking", detector.predict, ordered, self.sinks, reads_ahead)
        with closing(pipeline.run(source)) as frames:
            yield from self._with_summary(frames)

    def run_without_pixels(self, frames: Iterator[DetectedFrame]) -> TrackItems:
        """Track detections that come without their frames."""
        return self._with_summary(apply_stages(self._stages(is_live=False), frames))

    def replace_regions(self, regions: Regions) -> list[TrackEvent]:
        """Between two frames, change the lines and zones. Return the ends of cut-off visits."""
        self.regions, events = regions, self._counter.replace_regions(regions)
        return self._speedometer.with_speeds(events) if self._speedometer else events

    def totals(self) -> dict[str, Any]:
        """The totals so far, as plain values."""
        totals: dict[str, Any] = {"frames": self._frames} | self._counter.as_dict()
        if not self._has_times:
            for part in [totals, *totals["classes"].values()]:
                for zone in part["zones"].values():
                    zone["median_seconds"] = None
        return totals | {"speeds": self._speedometer.as_dict()} if self._speedometer else totals

    def _stages(self, is_live: bool) -> list[Stage]:
        """A live source gets no stage that waits for later frames."""
        settings = replace(self.settings, lookahead=0) if is_live else self.settings
        needs_one_view = any([self.regions.lines, self.regions.zones, self.roi, self._speedometer])
        ordered: list[Stage] = [] if is_live else [stages.mark_last]
        ordered += [
            self._check_first_frame,
            partial(stages.rescale_to_first, needs_one_view=needs_one_view),
            partial(stages.keep_inside, roi=self.roi),
            partial(stages.assign_ids, settings=settings),
            partial(stages.count_regions, counter=self._counter),
        ]
        if speedometer := self._speedometer:
            ordered.append(
                partial(stages.measure_speeds, speedometer=speedometer, max_gap=settings.max_gap)
            )
        return ordered

    def _with_summary(self, frames: Iterator[TrackedFrame]) -> TrackItems:
        frame = None
        for frame in frames:
            self._frames, self._has_times = self._frames + 1, frame.info.has_time
            yield frame
        if frame:
            info, events = frame.info, []
            if info.is_still and not info.is_last:  # so that visits last until this frame
                events = self._counter.update(
                    frame.objects, info.number, info.time, info.first_size
                )
            events = info.with_utc(events + self._counter.end_all())
            if self._speedometer:
                events = self._speedometer.with_speeds(events)
            yield TrackSummary(frame.source, events, self.totals())

    def _check_first_frame(self, frames: Iterator[DetectedFrame]) -> Iterator[DetectedFrame]:
        """Refuse lines, zones or a camera that do not fit, before the tracker reads ahead."""
        for index, frame in enumerate(frames):
            if index == 0:
                self._check_size(frame.info)
                self._check_time(frame.info)
            yield frame

    def _check_size(self, info: FrameInfo) -> None:
        self.regions.check(info.size)
        if info.size:
            self.roi.check(info.size)
            if self._speedometer:
                self._speedometer.set_size(info.size)
            return
        for region in self.regions.lines + self.regions.zones:
            low, high = region.points.min(axis=0), region.points.max(axis=0)
            if (low > info.extent).any() or (high < 0).any():
                raise UsageError(
                    f"{info.source}: its boxes all lie within {info.extent[0]} x "
                    f"{info.extent[1]} pixels, and {region.name} is outside that. Move it."
                )
        if self._speedometer:
            self._speedometer.assume_size(info.extent)

    def _check_time(self, info: FrameInfo) -> None:
        if info.has_time:
            return
        name = Path(info.source).parent if is_image(Path(info.source)) else info.source
        if self._speedometer:
            raise UsageError(f"{name}: states no frame rate, and speeds depend on it. Give --fps.")
        log.info(
            "%s: states no frame rate, so it is tracked as if at %g frames a second, and "
            "times and durations are left out. --fps gives the true rate.",
            name,
            ASSUMED_RATE,
        )
