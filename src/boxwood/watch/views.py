"""A camera's latest frame with its result, and the JPEG files that are made of it."""

import io
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np
from PIL import Image

from boxwood.io.cropping import blur_boxes
from boxwood.io.drawing import draw_class
from boxwood.io.images import Frame, Rgb, as_lazy
from boxwood.results import TrackResult
from boxwood.structures.affine import Affine, Size
from boxwood.tracking.drawing import draw_regions
from boxwood.tracking.regions import Regions

_SNAPSHOT_WIDTH = 640
_KEPT_VIEWS = 3  # each holds a decoded frame
_SPACING = 0.25  # seconds; longer than the tracker shows an object that is gone
_QUALITY = 75
_BLUR_CELLS = 40  # along the longer side


@dataclass(frozen=True, slots=True, eq=False)
class View:
    """One processed frame. Its pixels are converted only when they are asked for."""

    number: int  # grows with each frame
    frame: Frame
    timestamp: float  # POSIX seconds
    size: Size  # to which the result, the lines and the zones refer
    is_blurred: bool
    result: TrackResult | None = None
    verdict: str | None = None
    score: float | None = None
    _jpegs: dict[int, bytes] = field(default_factory=dict, init=False, repr=False)

    @property
    def utc(self) -> datetime:
        """When the frame arrived."""
        return datetime.fromtimestamp(self.timestamp, UTC)

    def jpeg(self, max_width: int = 960) -> bytes:
        """The frame, with nothing drawn on it."""
        if max_width not in self._jpegs:
            self._jpegs[max_width] = _encode(Image.fromarray(self._pixels(max_width)[0]))
        return self._jpegs[max_width]

    def snapshot(self, regions: Regions) -> bytes:
        """A small JPEG file of the frame with its tracks, lines and zones, or with its verdict."""
        rgb, result = self._pixels(_SNAPSHOT_WIDTH)
        if result is None:
            image = Image.fromarray(rgb)
            if self.verdict:
                image = draw_class(rgb, self.verdict, None, None)
        else:
            image = result.draw(rgb)
            draw_regions(image, regions.scaled(image.width / self.size[0]))
        return _encode(image)

    def _pixels(self, max_width: int) -> tuple[Rgb, TrackResult | None]:
        """The pixels and the result, at no more than this width."""
        width, height = self.size
        scale = min(max_width / width, 1)
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        rgb, result = as_lazy(self.frame).resized(size), self.result
        if result is not None:
            result = result.transform(Affine.resize(self.size, size))
        return _blur(rgb, result) if self.is_blurred else rgb, result


class RecentViews:
    """The latest view, and one from shortly before each of the last few objects left."""

    def __init__(self) -> None:
        self.latest: View | None = None
        self._spaced: deque[View] = deque(maxlen=2)  # the first is at least `_SPACING` old
        self._before_leaving: deque[View] = deque(maxlen=_KEPT_VIEWS)

    def add(self, view: View) -> None:
        """Take the next frame's view."""
        if self.latest and (gone := _tracks(self.latest) - _tracks(view)):
            earlier = (one for one in self._spaced if gone <= _tracks(one))
            self._before_leaving.appendleft(next(earlier, self.latest))
        if not (self._spaced and 0 <= view.frame.time - self._spaced[-1].frame.time < _SPACING):
            self._spaced.append(view)
        self.latest = view

    def showing(self, track: int | None) -> View | None:
        """The last view with this track, or else the latest. A track's end is known only later."""
        views = filter(None, [self.latest, *self._before_leaving.copy()])
        return next((view for view in views if track in _tracks(view)), self.latest)


def _tracks(view: View) -> set[int]:
    return set() if view.result is None else set(view.result.ids.tolist())


def _blur(rgb: Rgb, result: TrackResult | None) -> Rgb:
    """Blur the whole frame, since a detector misses some people, and each object still more."""
    image = Image.fromarray(rgb) if result is None else blur_boxes(rgb, result.covering_boxes())
    cells = image.reduce(max(max(image.size) // _BLUR_CELLS, 4))
    return np.asarray(cells.resize(image.size, Image.Resampling.BICUBIC))


def _encode(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=_QUALITY)
    return file.getvalue()
