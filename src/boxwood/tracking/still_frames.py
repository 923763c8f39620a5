"""Tracking through still frames, on which the detector did not run."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from boxwood.structures.boxes import iou
from boxwood.structures.detections import Detections
from boxwood.tracking.frames import FrameDetections, merge_classes

SETTLING_FRAMES = 5  # of one still scene, which the detector must see before it is skipped

_SAME_OBJECT_IOU = 0.5
_MIN_FRAMES = 2  # of those, in which an object must be detected
_SETTLING_SECONDS = 1.0  # for which the tracker still gets every frame, so that velocities settle
_UPDATE_SECONDS = 0.95  # between the still frames that it gets later; within its longest gap
_SLOWDOWN = 8  # of its clock, and so of those updates, once every lost track has ended


def fill_still_frames(
    frames: Iterable[FrameDetections], max_gap: float
) -> Iterator[FrameDetections | None]:
    """Give each still frame the objects of its scene, or None where the tracker can skip it.

    The frames have been through a `Clock`, so that skipping leaves the frame interval as it is.
    """
    recent: deque[FrameDetections] = deque(maxlen=SETTLING_FRAMES)
    scene, updated, previous = None, -math.inf, 0.0
    delay = 0.0  # seconds by which the tracker's clock has fallen behind
    for frame in frames:
        step, previous = frame.time - previous, frame.time
        if not (frame.is_still and recent):
            scene = None
            recent.append(merge_classes(frame._replace(time=frame.time - delay)))
            yield recent[-1]
            continue
        still_for = frame.time - delay - recent[-1].time
        if still_for > _SETTLING_SECONDS + frame.gap(max_gap):
            delay += step * (1 - 1 / _SLOWDOWN)
        time = frame.time - delay
        if still_for > _SETTLING_SECONDS and time - updated < _UPDATE_SECONDS:
            yield None
            continue
        scene, updated = scene or _consensus(recent), time
        yield frame._replace(
            found=scene.found,
            time=time,
            is_confident=scene.is_confident,
            descriptors=scene.descriptors,
        )


def _consensus(frames: Sequence[FrameDetections]) -> FrameDetections:
    """The latest detection of each object that several frames of one scene show.

    Repeating only the last frame would make a single miss or false positive last with the scene.
    """
    found = Detections.join([frame.found for frame in frames])
    numbers = np.repeat(np.arange(len(frames)), [len(frame.found) for frame in frames])
    seen_in = np.zeros((2, len(found)), int)  # frames with any match, and with a confident one
    is_latest = np.ones(len(found), bool)
    for number, frame in enumerate(frames):
        is_same = iou(found.boxes, frame.found.boxes) >= _SAME_OBJECT_IOU
        seen_in += is_same.any(axis=1), is_same[:, frame.is_confident].any(axis=1)
        is_latest &= (numbers >= number) | ~is_same.any(axis=1)
    is_seen, is_confident = seen_in >= min(_MIN_FRAMES, len(frames))
    described = [frame.descriptors for frame in frames if frame.descriptors is not None]
    descriptors = np.concatenate(described) if described else None
    return FrameDetections(found, 0.0, is_confident, descriptors).select(is_latest & is_seen)
