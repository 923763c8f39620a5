"""Frames: finding or decoding those that a track file labels, and sorting them into sequences."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from boxwood.data.dataset import Sample
from boxwood.data.formats.draft import Draft, Entry
from boxwood.errors import PictureError
from boxwood.io.names import UniqueNames, safe_name
from boxwood.io.portable import save_portable
from boxwood.io.video.reader import read_video
from boxwood.io.video.sources import is_video
from boxwood.runtime.events import track
from boxwood.runtime.scratch import scratch_folder
from boxwood.runtime.text import plural

MAX_FRAME = 2**31
_COUNTED = re.compile(r"(.*?)\d{4,}")  # what comes before a frame's number
_FRAME_WORDS = re.compile(r"(([\W_]+|^)(frame|img1?))*[\W_]*$", re.IGNORECASE)
_FRAME_FOLDERS = ("img1", "images", "frames")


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


def number_frames(images: Iterable[Path]) -> dict[int, Path]:
    """Images by frame, from 0: by the numbers in their names if those are frames, else in order."""
    images = in_natural_order(images)
    numbers = [int(found[0]) for path in images if (found := re.search(r"\d+$", path.stem))]
    if images and len(set(numbers)) == len(images) and max(numbers) < MAX_FRAME:
        if min(numbers) == 0:
            return dict(zip(numbers, images, strict=True))
        if min(numbers) == 1 or all(path.stem.isdecimal() for path in images):
            return {number - 1: path for number, path in zip(numbers, images, strict=True)}
    return dict(enumerate(images))


def split_sequences(samples: Iterable[Sample]) -> dict[str, dict[int, Sample]]:
    """Samples by the name of their sequence, and then by frame, from 0.

    A sequence is the images of one folder whose names are the same up to a number of four or more
    digits at their end, or those of a folder whose names have no such number.
    """
    groups: dict[tuple[Path, str], dict[Path, Sample]] = defaultdict(dict)
    for sample in samples:
        path = Path(sample.name)
        counted = _COUNTED.fullmatch(path.stem)
        groups[path.parent, counted[1] if counted else ""][path] = sample
    names, sequences = UniqueNames(), {}
    for (folder, prefix), group in groups.items():
        folders = [part for part in folder.parts if part.lower() not in (*_FRAME_FOLDERS, "..")]
        name = _FRAME_WORDS.sub("", prefix) or (folders[-1] if folders else "sequence")
        frames = {frame: group[path] for frame, path in number_frames(group).items()}
        sequences[names.take(safe_name(name))] = frames
    return sequences
