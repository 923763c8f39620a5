"""Selecting diverse images and frames, and saving them as the files of a data set."""

import logging
import math
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from boxwood.data.sampling import Thumbnail, farthest_point_sampling, thumbnail
from boxwood.errors import PictureError
from boxwood.io.images import Rgb, read_image
from boxwood.io.inputs import InputFile
from boxwood.io.names import UniqueNames, safe_name
from boxwood.io.portable import is_portable, portable_suffix, save_portable
from boxwood.io.source import ImageSource, skip_failures
from boxwood.io.video.reader import Video
from boxwood.io.video.sources import source_of
from boxwood.runtime.events import track

log = logging.getLogger(__name__)

_SHOWN_BY_BROWSERS = (".jpg", ".jpeg", ".png")  # Label Studio shows the file itself


@dataclass(frozen=True, slots=True)
class SelectedImage:
    """An image or a frame that was saved for labelling."""

    file: str  # its name among the saved images
    width: int
    height: int
    source: str  # the image or video, as the user named it
    frame: int | None


class _FrameLocation(NamedTuple):
    file: InputFile
    frame: int | None


def save_diverse_images(
    source: ImageSource, count: int, folder: Path, deadline: float = math.inf
) -> list[SelectedImage]:
    """Look at every image and frame, and save up to `count` that differ most in `folder`.

    It stops looking at `deadline`, by `time.monotonic`, once it has seen more than `count`.
    """
    files = {file.output_name: file for file in source.files}
    seen = 0

    def candidates() -> Iterator[tuple[_FrameLocation, Thumbnail]]:
        nonlocal seen
        for image, small in skip_failures(source.map(thumbnail)):
            seen += 1
            frame = image.frame.number if image.frame else None
            yield _FrameLocation(files[image.output_name], frame), small
            if seen > count and time.monotonic() > deadline:
                place = files[image.output_name].name + (f", frame {frame}" if frame else "")
                log.warning("--minutes left time to select images only up to %s.", place)
                return

    selected = farthest_point_sampling(track(candidates(), "Selecting", None), count)
    if not selected:
        raise PictureError("No image or frame was read, so nothing was written.")
    if len(selected) < seen:
        reason = "that is the limit" if len(selected) == count else "the rest are near-duplicates"
        log.info("Taking the %d most varied of %d images; %s.", len(selected), seen, reason)
    return list(track(_save(selected, source, folder), "Saving", len(selected)))


def _save(
    selected: list[_FrameLocation], source: ImageSource, folder: Path
) -> Iterator[SelectedImage]:
    names = UniqueNames()
    for file, candidates in groupby(selected, lambda candidate: candidate.file):
        stem = names.take(safe_name("_".join(file.output_name.with_suffix("").parts)))
        frames = {candidate.frame for candidate in candidates if candidate.frame is not None}
        for frame, rgb in _read_again(file, frames, source):
            name = stem if frame is None else names.take(f"{stem}_frame{frame:06}")
            if _can_be_copied(file.path, source.white):
                path = folder / f"{name}{file.path.suffix}"
                shutil.copyfile(file.path, path)
            else:
                path = folder / f"{name}{portable_suffix(file.path)}"
                save_portable(rgb, path)
            yield SelectedImage(path.name, rgb.shape[1], rgb.shape[0], file.name, frame)


def _read_again(
    file: InputFile, frames: set[int], source: ImageSource
) -> Iterator[tuple[int | None, Rgb]]:
    """The pixels of these frames of a video or, with no frames, of an image."""
    if not frames:
        yield None, read_image(file.path, white=source.white)
        return
    with Video(source_of(file.path), range(min(frames), max(frames) + 1), source.threads) as video:
        yield from ((frame.number, frame.read()) for frame in video if frame.number in frames)


def _can_be_copied(path: Path, white: int | None) -> bool:
    return white is None and path.suffix.lower() in _SHOWN_BY_BROWSERS and is_portable(path)
