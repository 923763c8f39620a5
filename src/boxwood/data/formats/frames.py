"""Finding or decoding the video frames that a track file labels."""

import re
from collections.abc import Iterable
from pathlib import Path

from boxwood.data.formats.draft import Draft, Entry
from boxwood.errors import PictureError
from boxwood.io.portable import save_portable
from boxwood.io.video.reader import read_video
from boxwood.io.video.sources import is_video
from boxwood.runtime.events import track
from boxwood.runtime.scratch import scratch_folder
from boxwood.runtime.text import plural


def in_natural_order(images: Iterable[Path]) -> list[Path]:
    """Sorted with numbers by value, so that frame2 comes before frame10."""

    def key(path: Path) -> list[str | int]:
        parts = re.split(r"(\d+)", path.name.casefold())
        return [int(part) if n % 2 else part for n, part in enumerate(parts)]

    return sorted(images, key=key)


def find_video(draft: Draft, folder: Path, name: str) -> Path | None:
    """The video with the stem of `name`, else the only one under `folder`."""
    videos = [file for file in draft.tree.files if is_video(file)]
    named = [video for video in videos if video.stem.casefold() == Path(name).stem.casefold()]
    near = [video for video in named or videos if video.is_relative_to(folder)] or named
    return near[0] if len(near) == 1 else None


def add_video_frames(draft: Draft, file: Path, video: Path, span: range) -> dict[int, int]:
    """Add frames of a video as images, and return their entries by frame number, from 0.

    Samples are read in any order, which a compressed video does not allow, so the frames are
    decoded once into a temporary folder.
    """
    draft.label_files.append(video)
    folder, entries = scratch_folder(), {}
    inside = video.parent.relative_to(draft.tree.root)
    step = span.step * (draft.options.every or 1)
    try:
        with read_video(video, start=span.start, stop=span.stop, every=step) as frames:
            for frame in track(frames, f"Decoding {video.name}", frames.expected):
                name = f"{video.stem}_frame{frame.number:06d}.jpg"
                save_portable(frame.read(), folder / name)
                entry = Entry(file, (inside / name).as_posix(), folder / name, is_embedded=True)
                entries[frame.number] = draft.add_image(entry)
    except PictureError as error:
        draft.note_unreadable(video, error)
    return entries


def note_absent_frames(draft: Draft, file: Path, video: Path, absent: set[int]) -> None:
    """Report labelled frames that the video turned out not to have."""
    if absent and not draft.options.every:
        message = f"labels {plural(len(absent), 'frame')} that {video.name} lacks; left out."
        draft.note("missing picture", file, "", message)
