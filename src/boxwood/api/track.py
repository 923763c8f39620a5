"""Following objects through a video, and counting them across lines and in zones."""

import difflib
import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.api.calibrate import load_camera
from boxwood.api.load import load
from boxwood.data.formats.stored_detections import StoredDetections, read_stored_detections
from boxwood.errors import PictureError, UsageError
from boxwood.geometry.camera import Camera
from boxwood.io.drawing import DRAWING, save_drawing
from boxwood.io.files import check_outputs, expand_home, optional_path
from boxwood.io.source import EVERY_FRAME, ImageSource, PathLike
from boxwood.io.video.reader import check_rate
from boxwood.models.detector import Detector, labels_of
from boxwood.models.model import Model
from boxwood.models.settings import apply_changes, settings_as_dict
from boxwood.pipeline.frame_source import open_sequence, read_sequence_info
from boxwood.pipeline.run import Run
from boxwood.pipeline.stored_checks import check_fit
from boxwood.pipeline.track_job import Results, TrackJob, TrackOutputs
from boxwood.pipeline.tracking import ModelObserver, StoredObserver
from boxwood.results import TrackResult
from boxwood.runtime.events import EventHandler
from boxwood.runtime.threads import thread_count
from boxwood.structures.detections import Detections
from boxwood.tasks.loading import as_detector
from boxwood.tracking import drawing
from boxwood.tracking.regions import Regions, RegionSpecs
from boxwood.tracking.sequence import default_threshold
from boxwood.tracking.settings import TrackerSettings

log = logging.getLogger(__name__)


class TrackRun(Run[TrackResult]):
    """The `Run` that `boxwood.track` returns. Its totals grow as its results are taken."""

    def __init__(self, results: Results, job: TrackJob, on_event: EventHandler | None) -> None:
        super().__init__(results, (), job.sinks, on_event)
        self._job = job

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
        return {line.name: line.direction_words for line in self._job.regions.lines}

    def as_dict(self) -> dict[str, Any]:
        """The totals, also for each class, as `boxwood track --json` prints them."""
        totals = self._job.summary()
        return totals | {"dropped": self.dropped} if self.dropped else totals


def track(
    input: PathLike | None = None,
    model: Model | PathLike | None = None,
    *,
    detections: PathLike | None = None,
    lines: RegionSpecs = (),
    zones: RegionSpecs = (),
    camera: Camera | PathLike | None = None,
    out: PathLike | None = None,
    events: PathLike | None = None,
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
        model: A detector, or a path or name that `load` opens. By default "people".
        detections: In place of a model, a file of MOTChallenge rows or one that `detect` wrote.
        lines: Segments as x0, y0, x1, y1 in pixels: in a dictionary by name, or in a list. For
            one that runs from top to bottom, forward is from left to right.
        zones: Polygons as x, y, x, y and so on, or as a list of points; likewise.
        camera: A camera with a ground plane, or its file. It adds positions and speeds.
        out: A file for every box and its id: `.txt` (MOTChallenge), `.csv` or `.jsonl`.
        events: A CSV file with a row for each crossing, entry and exit, written as it happens.
        draw: A folder for a video with the ids, trails, lines, zones and totals drawn on it.
        report: An HTML page with counts over time, paths, and where objects spent their time.
        classes: The classes to track. By default all.
        threshold: The lowest score that starts a track, in place of the model's own thresholds.
        frames: The frames to take, such as `range(0, 1000, 5)`.
        fps: The frame rate of a folder of frames or of `detections`; or a video's true rate.
        threads: Cores to use; all of them if not given. A loaded model keeps its own number.
        device: Where a network that is loaded here runs.
        force: Replace files that are not Boxwood's earlier output of the same kind.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.
        settings: The tracker's `max_gap`, `lookahead`, `appearance` and `weak`; and those of a
            model that is loaded here, such as `min_size`.
    """
    if input is None and detections is None:
        raise UsageError("Give a video, a stream or a folder of frames; or --detections FILE.")
    if input is None and draw:
        raise UsageError("--draw needs frames to draw on. Give the video or its frames as INPUT.")
    if model is not None and detections is not None:
        raise UsageError("Give either --model or --detections, not both.")
    check_rate(fps)
    paths = optional_path(out), optional_path(events), optional_path(draw), optional_path(report)
    protected: tuple[Path, ...] = ()
    if camera is not None and not isinstance(camera, Camera):
        protected, camera = (expand_home(str(camera)),), load_camera(camera)
    job = TrackJob(Regions.parse(lines, zones), TrackOutputs(*paths, force, protected), camera)
    loads_model = detections is None and not isinstance(model, Model)
    tracker_settings, model_settings = _split_settings(settings, loads_model)
    options = _Options(classes, threshold, frames, fps, tracker_settings)
    if detections is not None:
        file = expand_home(str(detections))
        if input is None:
            return TrackRun(_track_stored_alone(job, file, options), job, on_event)
        results = _track_stored(job, input, file, options, thread_count(threads))
        return TrackRun(results, job, on_event)
    assert input is not None
    if not isinstance(model, Model):
        model = load(model or "people", threads=threads, device=device, **model_settings)
    observer = options.model_observer(as_detector(model))
    return TrackRun(_track_with_model(job, input, observer, options), job, on_event)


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


@dataclass(frozen=True, slots=True)
class _Options:
    """Which detections to track, in which frames, and how."""

    classes: Sequence[str] | None
    threshold: float | None
    frames: range
    rate: float | None
    settings: TrackerSettings

    def open(
        self, input: PathLike, threads: int, white: int | None = None
    ) -> AbstractContextManager[ImageSource]:
        return open_sequence(input, self.frames, self.rate, white, threads)

    def model_observer(self, detector: Detector) -> ModelObserver:
        thresholds = np.array(list(detector.thresholds.values()))
        if self.threshold is not None:
            if not 0 <= self.threshold <= 1:
                raise UsageError(f"threshold must be a score from 0 to 1; got {self.threshold}.")
            thresholds[:] = self.threshold
        names, is_wanted = detector.classes, self._is_wanted(detector.classes, detector.name)
        return ModelObserver(names, is_wanted, thresholds, self.settings, detector)

    def stored_observer(self, stored: StoredDetections) -> StoredObserver:
        found, names = stored.joined, stored.classes
        if self.threshold is None:
            thresholds = _default_thresholds(found, len(names))
        else:
            thresholds = np.full(len(names), self.threshold)
            if not (found.scores >= self.threshold).any():
                log.warning(
                    "%s: no score reaches the threshold of %g.", stored.path, self.threshold
                )
        is_wanted = self._is_wanted(names, stored.path)
        return StoredObserver(names, is_wanted, thresholds, self.settings, stored)

    def _is_wanted(self, names: Sequence[str], owner: object) -> NDArray[np.bool_]:
        if self.classes is None:
            return np.ones(len(names), bool)
        return np.isin(range(len(names)), labels_of(self.classes, names, owner))


def _default_thresholds(found: Detections, classes: int) -> NDArray[np.float64]:
    """(classes,) each from its own class's scores, since a detector is less sure of some classes.

    A class without a positive score takes that of the whole file, where 0 may mean "ignore".
    """
    own = np.array([default_threshold(found.scores[found.labels == n]) for n in range(classes)])
    return np.where(np.isfinite(own), own, default_threshold(found.scores))


def _split_settings(
    settings: Mapping[str, object], loads_model: bool
) -> tuple[TrackerSettings, dict[str, Any]]:
    """The tracker's settings, and the changes to the model's. A near miss is the tracker's."""
    names = list(settings_as_dict(TrackerSettings()))
    for_model = {
        name: value
        for name, value in settings.items()
        if loads_model and not difflib.get_close_matches(name, names, cutoff=0.75)
    }
    for_tracker = {name: value for name, value in settings.items() if name not in for_model}
    return apply_changes(TrackerSettings(), for_tracker), for_model


def _track_with_model(
    job: TrackJob, input: PathLike, observer: ModelObserver, options: _Options
) -> Results:
    detector = observer.detector
    with options.open(input, detector.threads, detector.card.white) as source:
        yield from job.run(source, observer, detector.files)


def _track_stored(
    job: TrackJob, input: PathLike, file: Path, options: _Options, threads: int
) -> Results:
    with options.open(input, threads) as source:
        if source.is_live:
            raise UsageError("--detections belong to a recording. Give a live source a --model.")
        inputs = [Path(source.stream.name)] if source.stream else [f.path for f in source.files]
        stored = read_stored_detections(file, inputs)
        seen = stored.frames
        if seen.step > 1 and not source.stream:  # the frames between would look like misses
            every = range(seen.start, EVERY_FRAME.stop, seen.step)
            source = replace(source, frames=_common_frames(options.frames, every, file))
        check = partial(check_fit, stored, source, checks_times=options.rate is None)
        yield from job.run(source, options.stored_observer(stored), [file], [check])


def _track_stored_alone(job: TrackJob, file: Path, options: _Options) -> Results:
    stored, info = read_stored_detections(file), read_sequence_info(file.parent)
    rate = options.rate or (None if stored.times else info.rate)
    numbers = _common_frames(options.frames, stored.frames, file)
    yield from job.run_without_frames(options.stored_observer(stored), numbers, info.size, rate)


def _common_frames(wanted: range, seen: range, file: Path) -> range:
    """The frames that were asked for and that the detector saw."""
    step, stop = math.lcm(wanted.step, seen.step), min(wanted.stop, seen.stop)
    first = wanted[max(0, -((wanted.start - seen.start) // wanted.step)) :]
    start = next((number for number in first[: seen.step] if number in seen), None)
    if start is None:
        raise UsageError(
            f"{file}: has none of the frames that --frames and --every choose. "
            f"Its own go from {seen.start} in steps of {seen.step}."
        )
    return range(start, stop, step)
