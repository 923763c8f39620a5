"""An even sample of a source's images and frames, to look at before a run."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from boxwood.errors import PictureError
from boxwood.io.images import Rgb, read_image
from boxwood.io.source import ImageSource
from boxwood.io.video.reader import Video
from boxwood.io.video.sources import is_video, source_of
from boxwood.runtime.events import track

Item = TypeVar("Item")
Reader = Callable[[], Rgb]  # may raise a `PictureError`


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """Up to `count` items, evenly spaced from the first to the last."""
    positions = np.linspace(0, len(items) - 1, min(count, len(items)))
    return [items[round(position)] for position in positions]


def sample_images(source: ImageSource, count: int) -> list[Reader]:
    """Up to `count` images and frames of a source's files. Failures are left for the run itself."""
    files, frames = source.files, source.frames
    videos = sum(is_video(file.path) for file in files)
    if not videos:  # they may be the frames of one sequence
        files = files[frames.start : frames.stop : frames.step]
    paths = [file.path for file in spread(files, count)]
    sample: list[Reader] = [
        partial(read_image, path, white=source.white) for path in paths if not is_video(path)
    ]
    clips = [path for path in paths if is_video(path)]
    each = (count - len(sample)) // max(len(clips), 1)
    sampled = (frame for path in clips for frame in _sample_frames(path, source, each))
    return sample + list(track(sampled, "Sampling frames", each * len(clips))) if clips else sample


def _sample_frames(path: Path, source: ImageSource, count: int) -> Iterator[Reader]:
    """Over the whole video or, if its length is unknown, one a second from its start."""
    with suppress(PictureError):
        with Video(source_of(path), source.frames) as video:
            length = video.expected or count * video.rate / source.frames.step
        frames = source.frames[:: max(math.ceil(length / count), 1)]
        with Video(source_of(path), frames, source.threads) as video:
            yield from (frame.read for frame in islice(video, count))
