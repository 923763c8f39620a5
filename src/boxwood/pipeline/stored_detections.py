"""Tracking a file of detections in place of a model, with or without its frames."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from boxwood.data.formats.stored_detections import StoredDetections, read_stored_detections
from boxwood.errors import LabelError, UsageError
from boxwood.io.source import EVERY_FRAME, ImageSource
from boxwood.pipeline.frame_source import ASSUMED_RATE, FrameFolder, read_sequence_info
from boxwood.pipeline.track_stages import DetectedFrame, FrameDetector, FrameInfo, class_mask
from boxwood.pipeline.tracking import TrackingPipeline, TrackItems
from boxwood.runtime.events import track
from boxwood.structures.detections import Detections
from boxwood.tracking.sequence import default_threshold

log = logging.getLogger(__name__)

_EXTRA_FRAMES = 2  # decoders disagree on how many frames a video has
_TIME_SLACK, _RATE_SLACK = 0.1, 0.01  # seconds, and a share of the time; as after a remux
# Boxes wholly outside their frames. A few are, where another tracker predicted them.
_OUTSIDE_SHARE, _OUTSIDE_COUNT = 0.1, 20


@dataclass(frozen=True, slots=True)
class StoredTracking:
    """Feeds a tracking pipeline from a file of detections, which is read when the run starts."""

    pipeline: TrackingPipeline
    file: Path
    classes: Sequence[str] | None  # None tracks all
    threshold: float | None  # None takes one from each class's scores
    fps: float | None  # as the user gave it

    def run(self, source: ImageSource) -> TrackItems:
        """Track the file's rows. A source without frames only chooses their numbers."""
        if source.is_live:
            raise UsageError("--detections belong to a recording. Give a live source a --model.")
        if not source.has_video:
            yield from self.pipeline.run_without_pixels(self._frames_without_pixels(source))
            return
        inputs = [Path(source.stream.name)] if source.stream else [f.path for f in source.files]
        stored = read_stored_detections(self.file, inputs)
        seen = stored.frames
        if seen.step > 1 and not source.stream:  # the frames between would look like misses
            every = range(seen.start, EVERY_FRAME.stop, seen.step)
            source = replace(source, frames=_common_frames(source.frames, every, self.file))
        check = partial(_check_fit, stored, source, checks_times=self.fps is None)
        yield from self.pipeline.run(source, self._detector(stored), [check])

    def _frames_without_pixels(self, source: ImageSource) -> Iterator[DetectedFrame]:
        """Each frame's detections, at a known rate or else at the times that the file gives."""
        stored = read_stored_detections(self.file)
        sequence = read_sequence_info(self.file.parent)
        numbers = _common_frames(source.frames, stored.frames, self.file)
        detector, name = self._detector(stored), stored.path.as_posix()
        rate = self.fps or (None if stored.times else sequence.rate)
        has_time = bool(rate or stored.times)
        rate = rate if has_time else ASSUMED_RATE
        timed, times = np.reshape(sorted(stored.times.items()), (-1, 2)).T.copy()
        width, height = np.ceil(stored.joined.boxes[:, 2:].max(axis=0, initial=1))
        extent = int(width), int(height)
        for number in track(numbers, "Frames", len(numbers)):
            time = round(number / rate if rate else float(np.interp(number, timed, times)), 6)
            info = FrameInfo(
                name, number, time, stored.classes, sequence.size, has_time=has_time, extent=extent
            )
            yield detector.prepare(info, _rows_of(stored, number))

    def _detector(self, stored: StoredDetections) -> FrameDetector:
        found, names, threshold = stored.joined, stored.classes, self.threshold
        if threshold is None:
            thresholds = _default_thresholds(found, len(names))
        else:
            thresholds = np.full(len(names), threshold)
            if not (found.scores >= threshold).any():
                log.warning("%s: no score reaches the threshold of %g.", stored.path, threshold)
        return FrameDetector(
            lambda number, _: _rows_of(stored, number),
            names,
            class_mask(self.classes, names, stored.path),
            thresholds,
            self.pipeline.settings.appearance,
        )


def _rows_of(stored: StoredDetections, number: int) -> Detections:
    return stored.by_frame.get(number, Detections.empty())


def _default_thresholds(found: Detections, classes: int) -> NDArray[np.float64]:
    """(classes,) each from its own class's scores, since a detector is less sure of some classes.

    A class without a positive score takes that of the whole file, where 0 may mean "ignore".
    """
    own = np.array([default_threshold(found.scores[found.labels == n]) for n in range(classes)])
    return np.where(np.isfinite(own), own, default_threshold(found.scores))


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


def _check_fit(
    stored: StoredDetections,
    source: ImageSource,
    frames: Iterator[DetectedFrame],
    *,
    checks_times: bool,
) -> Iterator[DetectedFrame]:
    """Pass the frames on, and raise a LabelError if the rows prove to be another video's."""

    def refuse(fault: str) -> NoReturn:
        raise LabelError(
            f"{stored.path}: does not belong to this input: {fault}. "
            "Give the frames that its detections were made from, or leave INPUT out."
        )

    stated_size = read_sequence_info(stored.path.parent).size
    boxes = outside = 0
    frame = None
    for detected in frames:
        if frame is None and stated_size not in (None, detected.info.size):
            refuse("its seqinfo.ini states another size of frame")
        frame, found = detected.info, detected.detections.found
        if checks_times and (fault := _time_fault(stored, frame)):
            refuse(fault)
        assert frame.size is not None
        boxes += len(found)
        outside += int((found.boxes[:, :2] >= frame.size).any(axis=1).sum())
        if outside > max(_OUTSIDE_COUNT, _OUTSIDE_SHARE * boxes):
            break
        yield detected
    if frame is None or frame.size is None:
        return
    if outside > _OUTSIDE_SHARE * boxes:
        refuse(f"its boxes lie outside the frame of {frame.size[0]} x {frame.size[1]} pixels")
    last = len(source.files) - 1 if isinstance(source, FrameFolder) else frame.number
    later = [n for n in stored.by_frame if n > last + _EXTRA_FRAMES and n in source.frames]
    if later and not source.broken_videos:
        refuse(f"it has rows up to frame {max(later)}, and the input ends at frame {last}")


def _time_fault(stored: StoredDetections, frame: FrameInfo) -> str | None:
    time = stored.times.get(frame.number, frame.time)
    if frame.has_time and abs(time - frame.time) > _TIME_SLACK + _RATE_SLACK * time:
        return f"it has frame {frame.number} at {time:.2f} s, and the input at {frame.time:.2f} s"
    return None
