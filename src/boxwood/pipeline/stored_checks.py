"""Refusing stored detections that do not fit the frames they are given with."""

from collections.abc import Iterator
from typing import NoReturn

from boxwood.data.formats.stored_detections import StoredDetections
from boxwood.errors import LabelError
from boxwood.io.source import ImageSource
from boxwood.pipeline.frame_source import FrameFolder, read_sequence_info
from boxwood.pipeline.tracking import FrameInfo, Observation

_EXTRA_FRAMES = 2  # decoders disagree on how many frames a video has
_TIME_SLACK, _RATE_SLACK = 0.1, 0.01  # seconds, and a share of the time; as after a remux
# Boxes wholly outside their frames. A few are, where another tracker predicted them.
_OUTSIDE_SHARE, _OUTSIDE_COUNT = 0.1, 20


def check_fit(
    stored: StoredDetections,
    source: ImageSource,
    observations: Iterator[Observation],
    *,
    checks_times: bool,
) -> Iterator[Observation]:
    """Pass the observations on, and raise a LabelError once they show another video's rows."""

    def refuse(fault: str) -> NoReturn:
        raise LabelError(
            f"{stored.path}: does not belong to this input: {fault}. "
            "Give the frames that its detections were made from, or leave INPUT out."
        )

    stated_size = read_sequence_info(stored.path.parent).size
    boxes = outside = 0
    frame = None
    for observation in observations:
        if frame is None and stated_size not in (None, observation.frame.size):
            refuse("its seqinfo.ini states another size of frame")
        frame, found = observation.frame, observation.detections.found
        if checks_times and (fault := _time_fault(stored, frame)):
            refuse(fault)
        assert frame.size is not None
        boxes += len(found)
        outside += int((found.boxes[:, :2] >= frame.size).any(axis=1).sum())
        if outside > max(_OUTSIDE_COUNT, _OUTSIDE_SHARE * boxes):
            break
        yield observation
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
