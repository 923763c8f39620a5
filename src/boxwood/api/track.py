"""Following objects through a video, and counting them across lines and in zones."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from PIL import Image

from boxwood.api.calibrate import load_camera
from boxwood.api.load import load, refuse_names_for_loaded
from boxwood.errors import PictureError, UsageError
from boxwood.geometry.camera import Camera
from boxwood.io.drawing import DRAWING, save_drawing
from boxwood.io.files import check_outputs, expand_home, optional_path
from boxwood.io.source import EVERY_FRAME, ImageSource, PathLike
from boxwood.io.video.reader import check_rate
from boxwood.models.detector import Detector, check_threshold
from boxwood.models.model import Model
from boxwood.models.queries import Find
from boxwood.models.settings import (
    SettingNameError,
    apply_changes,
    check_setting_names,
    settings_as_dict,
)
from boxwood.models.source import DEFAULT_MODEL
from boxwood.pipeline.frame_source import open_sequence
from boxwood.pipeline.interval_counts import DEFAULT_INTERVAL, counts_sink
from boxwood.pipeline.outputs import Outputs
from boxwood.pipeline.run import Process, Run
from boxwood.pipeline.sinks import Sink
from boxwood.pipeline.stored_detections import StoredTracking
from boxwood.pipeline.track_sinks import events_sink, report_sink, tracks_sink
from boxwood.pipeline.track_stages import FrameDetector, TrackedFrame
from boxwood.pipeline.tracking import TrackingPipeline, TrackItems
from boxwood.results import TrackResult
from boxwood.runtime.events import EventHandler
from boxwood.runtime.threads import thread_count
from boxwood.structures.roi import PolygonSpecs, RegionOfInterest
from boxwood.tasks.finding import fit_to_source
from boxwood.tasks.loading import as_detector
from boxwood.tracking import drawing
from boxwood.tracking.regions import Regions, RegionSpecs
from boxwood.tracking.settings import TrackerSettings

_TRACKER_SETTINGS = list(settings_as_dict(TrackerSettings()))


class TrackRun(Run[TrackResult]):
    """The `Run` that `boxwood.track` returns. Its totals grow as its results are taken."""

    def __init__(
        self,
        source: AbstractContextManager[ImageSource],
        process: Process,
        outputs: Outputs,
        pipeline: TrackingPipeline,
        on_event: EventHandler | None,
    ) -> None:
        super().__init__(source, process, outputs, (), on_event)
        self._pipeline = pipeline

    @property
    def tracks(self) -> int:
        """The number of ids so far."""
        return int(self.as_dict()["tracks"])

    @property
    def lines(self) -> dict[str, dict[str, int]]:
        """For each line, by name: its crossings `forward` and `backward`."""
        return dict(self.as_dict()["lines"])

    @property
    def zones(self) -> dict[str, dict[str, Any]]:
        """For each zone, by name: `entered`, `median_seconds` and `max_occupancy`."""
        return dict(self.as_dict()["zones"])

    @property
    def directions(self) -> dict[str, tuple[str, str]]:
        """For each line, by name: forward and backward in words, such as "left to right"."""
        return {line.name: line.direction_words for line in self._pipeline.regions.lines}

    def as_dict(self) -> dict[str, Any]:
        """The totals, also for each class, as `boxwood track --json` prints them."""
        totals = self._pipeline.totals()
        return totals | {"dropped": self.dropped} if self.dropped else totals

    def _next_result(self) -> TrackResult:
        return next(item.reported() for item in self._items if isinstance(item, TrackedFrame))


def track(
    input: PathLike | None = None,
    model: Model | PathLike | None = None,
    *,
    find: Find | None = None,
    detections: PathLike | None = None,
    lines: RegionSpecs = (),
    zones: RegionSpecs = (),
    regions: PolygonSpecs = (),
    ignore: PolygonSpecs = (),
    camera: Camera | PathLike | None = None,
    out: PathLike | None = None,
    events: PathLike | None = None,
    counts: PathLike | None = None,
    interval: float | None = None,
    draw: PathLike | None = None,
    report: PathLike | None = None,
    classes: Sequence[str] | None = None,
    threshold: float | None = None,
    frames: range = EVERY_FRAME,
    fps: float | None = None,
    threads: int | None = None,
    device: str | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
    **settings: object,
) -> TrackRun:
    """Give objects ids that last from frame to frame, and count them, as `boxwood track` does.

    Nothing is read until you iterate over the returned run, or call its `finish`.

        run = boxwood.track("street.mp4", lines={"door": (384, 0, 384, 576)}).finish()
        print(run.lines["door"])

    Args:
        input: A video, a camera, a stream, or a folder or a pattern of frames. It may be left out
            where `detections` is given.
        model: A detector, or a path or name that `load` opens. By default "everyday".
        find: Names for a zero-shot detector to find, as `load` takes them. Each name's threshold
            is chosen from the inputs.
        detections: In place of a model, a file of MOTChallenge rows or one that `detect` wrote.
        lines: Segments as x0, y0, x1, y1 in pixels: in a dictionary by name, or in a list. For
            one that runs from top to bottom, forward is from left to right.
        zones: Polygons as x, y, x, y and so on, or as a list of points; likewise.
        regions: Polygons, in a list. Only objects whose centre is in one are tracked. Two points
            give a rectangle.
        ignore: Polygons in which objects and motion are left out; likewise.
        camera: A camera with a ground plane, or its file. It adds positions and speeds.
        out: A file for every box and its id: `.txt` (MOTChallenge), `.csv` or `.jsonl`.
        events: A CSV file with a row for each crossing, entry and exit, written as it happens.
        counts: A CSV file with the crossings, entries and exits of each interval.
        interval: The length of those intervals, in seconds. By default 60.
        draw: A folder for a video with the ids, trails, lines, zones and totals drawn on it.
        report: An HTML page with counts over time, paths, and where objects spent their time.
        classes: The classes to track. By default all but parts, such as the faces of "everyday".
        threshold: The lowest score that starts a track, in place of the model's own thresholds.
        frames: The frames to take, such as `range(0, 1000, 5)`.
        fps: The frame rate of a folder of frames or of `detections`; or a video's true rate.
        threads: Cores to use; all of them if not given. A loaded model keeps its own number.
        device: Where a network that is loaded here runs.
        force: Replace files that are not Boxwood's earlier output of the same kind.
        on_event: Is called with each event, such as a `Progress`, and may raise `Cancelled`.
        settings: The tracker's `max_gap`, `lookahead`, `appearance`, `skip_still` and `weak`;
            and those of a model that is loaded here, such as `min_size`.
    """
    if input is None and detections is None:
        raise UsageError("Give a video, a stream or a folder of frames; or --detections FILE.")
    if input is None and draw:
        raise UsageError("--draw needs frames to draw on. Give the video or its frames as INPUT.")
    if model is not None and detections is not None:
        raise UsageError("Give either --model or --detections, not both.")
    if find is not None and detections is not None:
        raise UsageError("Give either --find or --detections, not both.")
    refuse_names_for_loaded(model, find)
    check_rate(fps)
    roi = RegionOfInterest.parse(regions, ignore)
    shapes, protected = Regions.parse(lines, zones), []
    if events and not (shapes.lines or shapes.zones):
        raise UsageError("--events needs a --line or a --zone, at which events happen.")
    if counts and not (shapes.lines or shapes.zones):
        raise UsageError("--counts needs a --line or a --zone, at which objects are counted.")
    if interval is not None and not counts:
        raise UsageError("--interval needs --counts FILE.csv, the file for the counts.")
    if camera is not None and not isinstance(camera, Camera):
        protected, camera = [expand_home(str(camera))], load_camera(camera)
    # The tracker owns its settings by name, and a model that is loaded here gets the rest.
    loads_model = detections is None and not isinstance(model, Model)
    for_model = {k: v for k, v in settings.items() if loads_model and k not in _TRACKER_SETTINGS}
    for_tracker = {k: v for k, v in settings.items() if k not in for_model}
    tracker_settings = apply_changes(TrackerSettings(), for_tracker)
    pipeline = TrackingPipeline(tracker_settings, shapes, camera, optional_path(draw), roi)

    process: Process
    if detections is not None:
        file = expand_home(str(detections))
        process = StoredTracking(pipeline, file, classes, threshold, fps).run
        white, cores, protected = None, thread_count(threads), [*protected, file]
    else:
        if not model and find is None:
            model = DEFAULT_MODEL
        detector = _load_detector(model, find, threads, device, for_model)
        process = _tracking_with(pipeline, detector, classes, threshold)
        white, cores = detector.card.white, detector.threads
        protected += detector.files
    source: AbstractContextManager[ImageSource] = nullcontext(ImageSource(frames=frames))
    if input is not None:
        source = open_sequence(input, frames, fps, white, cores)

    sinks: list[Sink] = []
    if out:
        sinks.append(tracks_sink(Path(out), has_ground=camera is not None))
    if events:
        sinks.append(events_sink(Path(events), has_ground=camera is not None))
    if counts:
        seconds = DEFAULT_INTERVAL if interval is None else interval
        sinks.append(counts_sink(Path(counts), shapes, seconds))
    if report:
        sinks.append(report_sink(Path(report), shapes))
    outputs = Outputs([*sinks, *pipeline.sinks], protected, force)
    return TrackRun(source, process, outputs, pipeline, on_event)


def _tracking_with(
    pipeline: TrackingPipeline,
    detector: Detector,
    classes: Sequence[str] | None,
    threshold: float | None,
) -> Process:
    """Refuse wrong classes or a wrong threshold now, and fit the detector when the run starts."""
    check_threshold(threshold)
    if classes is not None:
        classes = [detector.classes[label] for label in detector.labels_of(classes)]

    def process(source: ImageSource) -> TrackItems:
        fitted = fit_to_source(detector, source, threshold, classes)
        frame_detector = FrameDetector.from_model(fitted, classes, threshold, pipeline.settings)
        yield from pipeline.run(source, frame_detector)

    return process


def _load_detector(
    model: Model | PathLike | None,
    find: Find | None,
    threads: int | None,
    device: str | None,
    settings: dict[str, Any],
) -> Detector:
    """An error about a setting's name offers the tracker's settings as well as the model's."""
    if isinstance(model, Model):
        return as_detector(model)
    try:
        return as_detector(load(model, find=find, threads=threads, device=device, **settings))
    except SettingNameError as error:
        check_setting_names(settings, [*_TRACKER_SETTINGS, *error.choices], error.fixed)
        raise


def draw_grid(
    input: PathLike,
    out: PathLike | None = None,
    *,
    lines: RegionSpecs = (),
    zones: RegionSpecs = (),
    frames: range = EVERY_FRAME,
    force: bool = False,
) -> Image.Image:
    """The first of `frames` with a labelled pixel grid, from which to read off lines and zones.

    Any `lines` and `zones` are drawn too. It is also saved as `out`, if that is given.
    """
    regions, path = Regions.parse(lines, zones), optional_path(out)
    with open_sequence(input, frames) as source:
        check_outputs([(path, DRAWING)], [file.path for file in source.files], force=force)
        if (first := next(iter(source), None)) is None:
            raise PictureError("No frame was read, so nothing was written.")
        rgb = first.read()
    regions.check((rgb.shape[1], rgb.shape[0]))
    image = drawing.draw_grid(rgb, regions)
    if path:
        save_drawing(image, path)
    return image
