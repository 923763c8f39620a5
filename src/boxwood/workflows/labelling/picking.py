"""Choosing varied pictures and frames, and saving them as files for a data set."""

import logging
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from boxwood.data.variety import Glance, glance, most_varied
from boxwood.errors import PictureError
from boxwood.machine.progress import track
from boxwood.machine.threads import ordered_map
from boxwood.media.frames import Frame
from boxwood.media.inputs import InputPicture
from boxwood.media.pictures import Rgb, read_picture
from boxwood.media.portable import FreeNames, is_portable, portable_suffix, safe_name, save_portable
from boxwood.media.sources import is_video, source_of
from boxwood.media.video import Video
from boxwood.workflows.running import until_broken

log = logging.getLogger(__name__)

_Moment = tuple[InputPicture, int | None]  # a picture, or a video and one of its frames
_IN_BROWSERS = (".jpg", ".jpeg", ".png")  # Label Studio shows the file itself


@dataclass(frozen=True, slots=True)
class Pick:
    file: str  # its name among the saved pictures
    width: int
    height: int
    source: str  # the picture or video, as the user named it
    frame: int | None


@dataclass(frozen=True, slots=True)
class Picker:
    frames: range
    white: int | None  # the 16-bit sample that becomes 255
    threads: int

    def save_varied(self, files: list[InputPicture], count: int, folder: Path) -> list[Pick]:
        """Look at every picture and frame, and save up to `count` of them in `folder`."""
        seen = 0

        def counted() -> Iterator[tuple[_Moment, Glance]]:
            nonlocal seen
            for result in ordered_map(self._glance_at, self._moments(files), self.threads):
                if isinstance(result, PictureError):
                    log.error("%s", result)
                else:
                    seen += 1
                    yield result

        chosen = most_varied(track(counted(), "Looking", None), count)
        if not chosen:
            raise PictureError("No picture or frame was read, so nothing was written.")
        if len(chosen) < seen:
            why = "--most takes more" if len(chosen) == count else "the rest are near-duplicates"
            log.info("Taking the %d most varied of %d pictures; %s.", len(chosen), seen, why)
        return list(track(self._saved(chosen, folder), "Saving", len(chosen)))

    def _moments(self, files: list[InputPicture]) -> Iterator[tuple[InputPicture, Frame | None]]:
        for file in files:
            if not is_video(file.path):
                yield file, None
                continue
            try:
                with Video(source_of(file.path), self.frames, self.threads) as video:
                    yield from ((file, frame) for frame in until_broken(video))
            except PictureError as error:
                log.error("%s", error)

    def _glance_at(
        self, moment: tuple[InputPicture, Frame | None]
    ) -> tuple[_Moment, Glance] | PictureError:
        file, frame = moment
        try:
            rgb = frame.read() if frame else read_picture(file.path, white=self.white)
        except PictureError as error:
            return error
        return (file, frame.number if frame else None), glance(rgb)

    def _saved(self, chosen: list[_Moment], folder: Path) -> Iterator[Pick]:
        names = FreeNames()
        for file, moments in groupby(chosen, lambda moment: moment[0]):
            stem = names.take(safe_name("_".join(file.relative.with_suffix("").parts)))
            for number, rgb in self._pixels(file, {n for _, n in moments if n is not None}):
                name = stem if number is None else names.take(f"{stem}_frame{number:06}")
                if _can_be_copied(file.path, self.white):
                    shutil.copyfile(file.path, path := folder / f"{name}{file.path.suffix}")
                else:
                    save_portable(rgb, path := folder / f"{name}{portable_suffix(file.path)}")
                yield Pick(path.name, rgb.shape[1], rgb.shape[0], file.name, number)

    def _pixels(self, file: InputPicture, frames: set[int]) -> Iterator[tuple[int | None, Rgb]]:
        if not frames:
            yield None, read_picture(file.path, white=self.white)
            return
        wanted = range(min(frames), max(frames) + 1)
        with Video(source_of(file.path), wanted, self.threads) as video:
            yield from ((frame.number, frame.read()) for frame in video if frame.number in frames)


def _can_be_copied(path: Path, white: int | None) -> bool:
    return white is None and path.suffix.lower() in _IN_BROWSERS and is_portable(path)
