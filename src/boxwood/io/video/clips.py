"""Reading clips: a span of a video file, at a fixed frame rate and size or as a contact sheet."""

import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from boxwood.errors import ImageTooLargeError, PictureError
from boxwood.io.images import Frame, Rgb
from boxwood.io.pixels import shrink_to_fit
from boxwood.io.video.reader import read_video, require_times
from boxwood.io.video.seq import is_seq
from boxwood.io.video.sources import source_of, source_of_bytes

SHEET_SIDE = 2  # a contact sheet has this many rows and columns of frames
MAX_UPLOAD_SECONDS = 60
_MAX_UPLOAD_FRAMES = 3600
_MAX_UPLOAD_PIXELS = 4e9  # of all frames: a minute of 1080p at 30 frames a second
_TILE_SIZE = 320, 240  # of a frame in a contact sheet, at most
_SHEET_CANDIDATES = 16  # frames that are held while a sheet is chosen
_LONGEST_HOLD = 2.0  # seconds; a longer gap between two frames is skipped, and not filled
_TIME_TOLERANCE = 1e-3  # seconds, to which some containers round timestamps


class Span(NamedTuple):
    """A part of a video, in seconds since its first frame. By default it is all of it."""

    start: float = 0.0
    end: float = math.inf


WHOLE = Span()


class VideoFacts(NamedTuple):
    """What `probe` finds."""

    width: int  # pixels, upright
    height: int
    rate: float  # frames a second
    seconds: float


def probe(path: Path) -> VideoFacts:
    """Measure a video. Only one whose header gives no length is decoded beyond its first frame."""
    with read_video(path) as video:
        frames = require_times(video, path)
        first = next(frames)
        height, width, _ = first.read().shape
        seconds = video.seconds or max((f.time for f in frames), default=0) + 1 / video.rate
    return VideoFacts(width, height, video.rate, seconds)


def span_frames(path: Path, span: Span = WHOLE) -> Generator[Frame, None, None]:
    """The frames in a span, or the next one if it falls between two. Their numbers may be wrong."""
    is_empty = True
    with closing(_frames_from(path, span.start)) as frames:
        for frame in require_times(frames, path):
            if frame.time >= span.end - _TIME_TOLERANCE and not is_empty:
                return
            if frame.time >= span.start - _TIME_TOLERANCE:
                is_empty = False
                yield frame
    if is_empty:
        raise PictureError(f"{path}: has no frame after {span.start:g} s. Correct the segment.")


def _frames_from(path: Path, start: float) -> Generator[Frame, None, None]:
    """The frames from `start` on, and perhaps some before it."""
    if is_seq(path):
        yield from read_video(path)
        return
    from boxwood.io.video.ffmpeg import Decoder  # loads PyAV

    with closing(Decoder(source_of(path))) as decoder:
        yield from decoder.frames(skip_to=start)


def upload_frames(contents: bytes, name: str, max_pixels: int) -> Generator[Frame, None, None]:
    """The frames of a video file's bytes, which are refused if they would take long to decode."""
    from boxwood.io.video.ffmpeg import Decoder  # loads PyAV

    too_long = ImageTooLargeError(
        f"{name}: is over this server's limit for a clip: {MAX_UPLOAD_SECONDS} s, "
        f"{_MAX_UPLOAD_FRAMES} frames, and {_MAX_UPLOAD_PIXELS / 1e9:g} gigapixels in all. "
        "Cut or shrink it, or use `boxwood classify`."
    )
    with closing(Decoder(source_of_bytes(contents, name), max_pixels=max_pixels)) as decoder:
        width, height = decoder.size
        if width * height > max_pixels:
            raise ImageTooLargeError(
                f"{name}: {width} x {height} pixels is over this server's limit of "
                f"{max_pixels / 1e6:g} megapixels a frame. Shrink it."
            )
        if (decoder.seconds or 0) > MAX_UPLOAD_SECONDS + 1:
            raise too_long
        pixels = 0
        for frame in require_times(decoder.frames(), name):  # a header may understate its size
            pixels += math.prod(decoder.size)
            is_late = frame.time > MAX_UPLOAD_SECONDS or frame.number >= _MAX_UPLOAD_FRAMES
            if is_late or pixels > _MAX_UPLOAD_PIXELS:
                raise too_long
            yield frame


def longest_hold(fps: float) -> float:
    """The seconds between two frames beyond which `resample` leaves a gap."""
    return max(_LONGEST_HOLD, 2 / fps)


def resample(frames: Iterable[Frame], fps: float) -> Iterator[Frame]:
    """The nearest frame to each tick of a clock at `fps`, with the tick's time."""
    previous, origin, ticks = None, 0.0, 0
    for frame in frames:
        if previous is None or frame.time - previous.time > longest_hold(fps):
            previous, origin, ticks = frame, frame.time, 0
        while (time := origin + ticks / fps) <= frame.time + _TIME_TOLERANCE:
            nearest = previous if time - previous.time < frame.time - time else frame
            yield replace(nearest, time=time)
            ticks += 1
        previous = frame


def square_pixels(frame: Frame, size: int) -> Rgb:
    """(size, size, 3) the whole frame, stretched to a square."""
    image = Image.fromarray(frame.read())
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, reducing_gap=2))


def read_clip(path: Path, *, size: int, fps: float, span: Span | None = None) -> Iterator[Rgb]:
    """Yield a clip's (size, size, 3) frames at `fps`. A damaged file raises a `PictureError`."""
    for frame in resample(span_frames(path, span or WHOLE), fps):
        yield square_pixels(frame, size)


def contact_sheet(path: Path, span: Span) -> Rgb:
    """Evenly spaced frames of a clip as one image, in reading order. The whole clip is decoded."""
    kept: list[Frame] = []
    step = 1
    for index, frame in enumerate(span_frames(path, span)):
        if index % step == 0:
            kept.append(frame)
        if len(kept) > _SHEET_CANDIDATES:
            kept, step = kept[::2], 2 * step
    kept[-1] = frame  # the last one
    rows = np.linspace(0, len(kept) - 1, SHEET_SIDE**2).round().astype(int)
    images = [shrink_to_fit(kept[0].read(), _TILE_SIZE)]
    images += [Image.fromarray(kept[row].read()) for row in rows[1:]]
    tiles = np.array([image.resize(images[0].size, Image.Resampling.BOX) for image in images])
    return np.vstack([np.hstack(list(row)) for row in np.split(tiles, SHEET_SIDE)])


def sheet_frames(sheet: Rgb) -> Rgb:
    """(frames, H, W, 3) the frames of a contact sheet, in order."""
    return np.array(
        [tile for row in np.vsplit(sheet, SHEET_SIDE) for tile in np.hsplit(row, SHEET_SIDE)]
    )
