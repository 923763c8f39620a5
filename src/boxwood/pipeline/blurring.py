"""Choosing the regions to blur in video, where a single missed frame would show a face.

Each box is carried on at its own velocity through the frames in which nothing continues it. A
recording gets the same pass backwards, which covers an object before it is first detected. Unlike
a tracker, this needs no identities, and never drops a box for being weak or unconfirmed.
"""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from boxwood.io.source import ImageSource
from boxwood.io.video.sources import is_video
from boxwood.pipeline.frame_source import ASSUMED_RATE
from boxwood.pipeline.stream import Pipeline
from boxwood.results import DetectionResult
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Boxes

BLUR_THRESHOLD_RATIO = 0.25  # of the threshold for reporting an object

_CARRY_SECONDS = 1.0
_CARRY_FRAMES = 2  # at least, however far apart the frames are
_VELOCITY_SECONDS = 0.5  # the time constant of the velocity's moving average
_MIN_IOU = 0.3  # for a detection to continue a box
_MAX_JUMP = 3.0  # object sizes a frame
_BLOCK_SECONDS = 4.0  # of frames that share one backward pass


@dataclass(frozen=True, slots=True, eq=False, repr=False, kw_only=True)
class BlurResult(DetectionResult):
    """The reported objects of one image, and the regions that its drawing hides."""

    regions: Boxes  # (M, 4) before the margin; includes weak detections and carried boxes


class BlurPipeline(Pipeline[DetectionResult]):
    """A pipeline whose `predict` gives a `BlurResult`. It carries regions within each video."""

    def run(self, source: ImageSource) -> Generator[DetectionResult, None, None]:
        """A recording is decoded twice, so that only boxes wait for later frames, not pixels."""
        for part in _split_videos(source):
            backwards = part.has_video and not part.is_live
            stages = [partial(carry_regions, backwards=backwards)] if part.has_video else []
            pipeline = Pipeline(self.name, self.predict, stages, self.sinks, reads_ahead=backwards)
            yield from pipeline.run(part)


def _split_videos(source: ImageSource) -> Iterator[ImageSource]:
    """A source for each video, and for each run of images between them."""
    if source.stream:
        yield source
    for _, files in groupby(source.files, lambda file: file if is_video(file.path) else None):
        yield replace(source, files=list(files))


def carry_regions(frames: Iterable[BlurResult], *, backwards: bool) -> Iterator[BlurResult]:
    """Add to the regions of each frame of one video those carried from nearby frames.

    Args:
        backwards: Also carry boxes to earlier frames. Results are then held back a few seconds.
    """
    pairs = _carry_backwards(frames) if backwards else ((one, one.regions) for one in frames)
    propagator = _BoxPropagator()
    for frame, regions in pairs:
        yield replace(frame, regions=np.vstack([regions, propagator.update(frame)]))


def _carry_backwards(frames: Iterable[BlurResult]) -> Iterator[tuple[BlurResult, Boxes]]:
    """Each frame, with its own regions and those from later frames. It works in blocks."""
    waiting: list[BlurResult] = []
    lookahead = _CARRY_SECONDS + 2 * _VELOCITY_SECONDS
    later_frames = _CARRY_FRAMES + 3  # three detections confirm a velocity
    ready = 0  # how many of `waiting` have all the later frames that they need
    for frame in frames:
        waiting.append(frame)
        while ready < len(waiting) - later_frames and _gap(waiting[ready], frame) > lookahead:
            ready += 1
        if _gap(waiting[0], waiting[ready]) >= _BLOCK_SECONDS:
            yield from _backward_pass(waiting)[:ready]
            waiting, ready = waiting[ready:], 0
    yield from _backward_pass(waiting)


def _backward_pass(frames: list[BlurResult]) -> list[tuple[BlurResult, Boxes]]:
    propagator = _BoxPropagator()
    return [(one, np.vstack([one.regions, propagator.update(one)])) for one in reversed(frames)][
        ::-1
    ]


def _gap(first: BlurResult, second: BlurResult) -> float:
    """The seconds between two frames, in either order. Raw Motion JPEG has only frame numbers."""
    if first.time is None or second.time is None:
        return abs((second.frame or 0) - (first.frame or 0)) / ASSUMED_RATE
    return abs(second.time - first.time)


@dataclass(slots=True)
class _MovingBox:
    box: NDArray[np.float64]  # (4,) where it was last detected
    frame: BlurResult  # in which it was last detected
    # Exponentially weighted sums of its (2,) displacements and of the seconds that they took.
    displacement: NDArray[np.float64]
    seconds: float = 0.0
    misses: int = 0
    is_tentative: bool = False  # its velocity is a guess, which the next frame must confirm

    def predict(self, frame: BlurResult) -> NDArray[np.float64]:
        """Its (4,) box at constant velocity."""
        elapsed = _gap(self.frame, frame)
        # Over a few frames, the displacement is mostly the detector's jitter.
        velocity = self.displacement / max(self.seconds, _VELOCITY_SECONDS / 2)
        return self.box + np.tile(velocity * elapsed, 2)

    def move_to(self, box: NDArray[np.float64], frame: BlurResult) -> None:
        """Continue with a detection."""
        elapsed, shift = _gap(self.frame, frame), box - self.box
        decay = np.exp(-elapsed / _VELOCITY_SECONDS)
        self.displacement = decay * self.displacement + (shift[:2] + shift[2:]) / 2
        self.seconds = decay * self.seconds + elapsed
        self.box, self.frame, self.misses, self.is_tentative = box, frame, 0, False


class _BoxPropagator:
    """Follows the regions of frames that come in order of time, forwards or backwards."""

    def __init__(self) -> None:
        self._objects: list[_MovingBox] = []

    def update(self, frame: BlurResult) -> Boxes:
        """Take the next frame, and return (N, 4) boxes for the objects that it misses."""
        objects = [
            one
            for one in self._objects
            if one.misses < _CARRY_FRAMES or _gap(one.frame, frame) <= _CARRY_SECONDS
        ]
        new_boxes = _associate(objects, frame)
        objects = [one for one in objects if not one.is_tentative]
        seen_once = [one for one in objects if one.misses == 1 and not one.seconds]
        self._objects = [
            *objects,
            *(_MovingBox(box, frame, np.zeros(2)) for box in new_boxes),
            *_fast_objects(seen_once, new_boxes, frame),
        ]
        return np.reshape([one.predict(frame) for one in objects if one.misses], (-1, 4))


def _associate(objects: list[_MovingBox], frame: BlurResult) -> Boxes:
    """Move each object to a region, greedily by IoU, or count a miss. Return the other regions."""
    predicted = np.reshape([one.predict(frame) for one in objects], (-1, 4))
    overlaps = geometry.iou(predicted, frame.regions)
    is_new = np.ones(len(frame.regions), bool)
    for one in objects:
        one.misses += 1
    pairs = np.argwhere(overlaps >= _MIN_IOU).tolist()
    for row, column in sorted(pairs, key=lambda pair: -overlaps[*pair]):
        if objects[row].misses and is_new[column]:
            objects[row].move_to(frame.regions[column], frame)
            is_new[column] = False
    return frame.regions[is_new]


def _fast_objects(
    earlier: list[_MovingBox], boxes: Boxes, frame: BlurResult
) -> Iterator[_MovingBox]:
    """Tentative objects, as if each earlier one had jumped to the nearest of (N, 4) new boxes.

    A fast object's boxes do not overlap from frame to frame, so IoU alone never gives its velocity.
    """
    centres, sizes = geometry.centres(boxes), geometry.longer_sides(boxes)
    for one in earlier:
        shifts = centres - geometry.centres(one.box[None])
        distances = np.linalg.norm(shifts, axis=1) / sizes
        if len(boxes) and distances.min() <= _MAX_JUMP and (elapsed := _gap(one.frame, frame)):
            nearest = distances.argmin()
            displacement = shifts[nearest] * _VELOCITY_SECONDS / elapsed
            yield _MovingBox(
                boxes[nearest], frame, displacement, _VELOCITY_SECONDS, is_tentative=True
            )
