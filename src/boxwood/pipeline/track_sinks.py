"""The outputs of `track`. Each is written from the items alone, and knows no stage."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from boxwood.data.formats import track_writing
from boxwood.io.images import Rgb
from boxwood.io.source import ImageSource, SourceImage
from boxwood.pipeline.sinks import DrawingSink, RowSink
from boxwood.pipeline.track_stages import TrackedFrame
from boxwood.results import TrackEvent
from boxwood.tracking.drawing import TrackPainter
from boxwood.tracking.regions import Regions

if TYPE_CHECKING:
    from boxwood.report.tracking import TrackReport


class TrackSummary(NamedTuple):
    """The item that follows the last frame."""

    source: str
    events: list[TrackEvent]  # of the tracks that were still open when a live source ended
    totals: dict[str, Any]  # as `boxwood track --json` prints them
    frame: None = None


TrackItem = TrackedFrame | TrackSummary


def tracks_sink(path: Path, has_ground: bool) -> RowSink[TrackItem, Any]:
    """The file of `--out`, with every box and its id."""

    def write(append: Callable[[Any], None], item: TrackItem) -> None:
        if isinstance(item, TrackedFrame):
            append(item.reported())

    return RowSink(
        path,
        track_writing.TRACKS,
        partial(track_writing.check_track_names, events=None),
        lambda file, source: track_writing.open_tracks(
            file, live=source.is_live, has_ground=has_ground
        ),
        write,
    )


def events_sink(path: Path, has_ground: bool) -> RowSink[TrackItem, Any]:
    """The file of `--events`, which gets each event as it happens."""

    def write(append: Callable[[Any], None], item: TrackItem) -> None:
        events = item.reported().events if isinstance(item, TrackedFrame) else item.events
        append([event.to_dict() for event in events])

    return RowSink(
        path,
        track_writing.EVENTS,
        partial(track_writing.check_track_names, None),
        lambda file, source: track_writing.open_events(
            file, live=source.is_live, has_ground=has_ground
        ),
        write,
        grows_in_place=True,
    )


def report_sink(path: Path, regions: Regions) -> RowSink[TrackItem, Any]:
    """The page of `--report`."""
    from boxwood.report.page import REPORT, check_report_path  # loads Jinja

    return RowSink(
        path,
        REPORT,
        partial(check_report_path, inputs=(), force=True),  # only its name is left to check
        lambda file, source: nullcontext(_ReportWriter(file, source, regions)),
        _ReportWriter.write,
    )


class _ReportWriter:
    """Adds each frame to a report, and writes the page when the summary comes."""

    def __init__(self, path: Path, source: ImageSource, regions: Regions) -> None:
        self._path, self._source, self._regions = path, source, regions
        self._report: TrackReport | None = None

    def write(self, item: TrackItem) -> None:
        if isinstance(item, TrackedFrame):
            self._report = self._report or self._start(item)
            self._report.add(item.result)
        elif self._report:
            name = item.source if self._source.stream else Path(item.source).name
            if len(self._source.files) > 1:
                name = self._source.output_names[0].stem
            self._report.write(self._path, f"Tracks in {name}", item.totals)

    def _start(self, first: TrackedFrame) -> "TrackReport":
        from boxwood.report.tracking import TrackReport  # loads Matplotlib

        size = first.info.size or first.info.extent
        return TrackReport(self._regions, size, first.rgb, has_times=first.info.has_time)


class TrackDrawingSink(DrawingSink[TrackedFrame]):
    """An MP4 with ids, trails, lines, zones and totals. Trails need the frames in order."""

    def __init__(self, folder: Path, regions: Regions) -> None:
        painter = TrackPainter(regions)
        super().__init__(folder, lambda rgb, frame: painter.draw(rgb, frame.result))

    def render(self, image: SourceImage, rgb: Rgb, result: TrackedFrame) -> Rgb:
        """The frame at the size of the first one, to be drawn by `write`."""
        if (size := result.info.first_size) is None or size == result.info.size:
            return rgb
        return np.asarray(Image.fromarray(rgb).resize(size, Image.Resampling.BILINEAR))

    def write(self, image: SourceImage, result: TrackedFrame, rendered: Rgb | None) -> None:
        """Draw a frame and append it to the video."""
        if rendered is not None:
            super().write(image, result, super().render(image, rendered, result))
