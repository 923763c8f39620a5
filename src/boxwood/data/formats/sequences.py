"""Sorting a data set's images into sequences of frames, by their names."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from boxwood.data.dataset import Sample
from boxwood.data.formats.frames import in_natural_order
from boxwood.io.names import UniqueNames, safe_name

MAX_FRAME = 2**31
_COUNTED = re.compile(r"(.*?)\d{4,}")  # what comes before a frame's number
_FRAME_WORDS = re.compile(r"(([\W_]+|^)(frame|img1?))*[\W_]*$", re.IGNORECASE)
_FRAME_FOLDERS = ("img1", "images", "frames")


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
