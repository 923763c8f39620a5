"""Opening the one sequence that `track` follows: a video, a stream, or a folder of frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from boxwood.data.formats.frames import in_natural_order
from boxwood.data.formats.mot import sequence_numbers, sequence_rate
from boxwood.errors import UsageError
from boxwood.io.files import expand_home
from boxwood.io.images import Frame, as_lazy, read_image
from boxwood.io.source import (
    ImageSource,
    PathLike,
    SourceImage,
    find_files,
    input_names,
    open_source,
)
from boxwood.io.video.reader import with_references
from boxwood.io.video.sources import is_camera_or_stream, is_video
from boxwood.runtime.text import abbreviate, plural
from boxwood.tracking.regions import Size

ASSUMED_RATE = 25.0  # frames a second; for the tracker and drawings, and never in a result

_MOT_FRAMES = "img1"
_MOT_SUBFOLDERS = _MOT_FRAMES, "det", "gt"


@dataclass(frozen=True, slots=True)
class SequenceInfo:
    """What a MOTChallenge sequence's `seqinfo.ini` states."""

    rate: float | None = None  # frames a second
    size: Size | None = None


def read_sequence_info(folder: Path) -> SequenceInfo:
    """Read the `seqinfo.ini` in a folder, or above a sequence's `img1` or `det` folder."""
    folder = folder.resolve()
    sequence = folder.parent if folder.name in _MOT_SUBFOLDERS else folder
    numbers = sequence_numbers(sequence)
    values = {key: value for key, value in numbers.items() if 0 < value < 1e6}
    width, height = int(values.get("imwidth", 0)), int(values.get("imheight", 0))
    return SequenceInfo(sequence_rate(sequence), (width, height) if width and height else None)


@dataclass(frozen=True, eq=False)
class FrameFolder(ImageSource):
    """Image files as the frames of one video, numbered from 0 in the order of `files`."""

    @property
    def has_video(self) -> bool:
        """True, since its images have frame numbers and times."""
        return True

    @property
    def output_names(self) -> list[Path]:
        """One video, named after the folder."""
        folder = self.files[0].path.absolute().parent
        name = folder.parent.name if folder.name == _MOT_FRAMES else folder.name
        return [Path(f"{name or 'frames'}.mp4")]

    def __iter__(self) -> Iterator[SourceImage]:
        numbers = range(len(self.files))[self.frames.start : self.frames.stop : self.frames.step]
        output, rate = self.output_names[0], (self.fps or ASSUMED_RATE) / self.frames.step
        for frame in with_references(map(self._frame, self._with_progress(numbers, len(numbers)))):
            file = self.files[frame.number]
            yield SourceImage(file.name, output, frame.read, file.path, frame, rate)

    def _frame(self, number: int) -> Frame:
        path, time = self.files[number].path, round(number / (self.fps or ASSUMED_RATE), 6)
        read = partial(read_image, path, white=self.white)
        open_lazily = partial(as_lazy, path, white=self.white)
        return Frame(number, time, read, has_time=bool(self.fps), open=open_lazily)


@contextmanager
def open_sequence(
    given: PathLike,
    frames: range,
    rate: float | None = None,
    white: int | None = None,
    threads: int = 1,
) -> Iterator[ImageSource]:
    """Open a video, a camera or a stream; or a folder or a pattern of frames, at `rate`."""
    names = input_names(given)
    if len(names) != 1:
        raise UsageError("track follows one video, stream or folder of frames at a time.")
    name = names[0]
    if is_camera_or_stream(name):
        with open_source(name, frames=frames, white=white, threads=threads) as source:
            yield source.at_rate(rate)
        return
    mot_frames = expand_home(name) / _MOT_FRAMES
    files = find_files(mot_frames if mot_frames.is_dir() else name)
    videos = [file.name for file in files if is_video(file.path)]
    if videos and len(files) == 1:
        yield ImageSource(files, None, frames, white, threads, fps=rate)
        return
    if videos:
        raise UsageError(
            f"{name}: holds {plural(len(videos), 'video')} ({abbreviate(videos, 3)}) among "
            f"{len(files)} files. Give one video, or a folder that holds only frames."
        )
    folders = sorted({file.path.parent for file in files})
    if len(folders) > 1:
        raise UsageError(
            f"{name}: has images in {len(folders)} folders ({abbreviate(folders, 3)}). "
            'Give the frames of one sequence, as a folder or as a pattern such as "frames/*.jpg".'
        )
    by_path = {file.path: file for file in files}
    ordered = [by_path[path] for path in in_natural_order(by_path)]
    rate = rate or read_sequence_info(folders[0]).rate
    yield FrameFolder(ordered, None, frames, white, threads, fps=rate)
