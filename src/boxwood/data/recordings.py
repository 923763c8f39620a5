"""Grouping clips by recording, from their source video, their names and their appearance."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from boxwood.data.dataset import Dataset, Problem, Sample
from boxwood.data.groups import connected_groups, video_of
from boxwood.data.phash import (
    HASH_BYTES,
    Hashes,
    Indices,
    duplicate_pairs,
    nearest_duplicates,
    phash,
)
from boxwood.io.images import Rgb
from boxwood.io.video.clips import WHOLE, sheet_frames
from boxwood.runtime.text import plural

SCENE_VIEWS = 3
_PART = re.compile(r"[-_ .]+(?:clip|part|seg|segment|scene|cut|chunk|c)[-_ ]?\d{1,4}$")
_TIME_RANGE = re.compile(r"_\d{6}_\d{6}$")  # Kinetics names a clip VIDEO_START_END
_NUMBER = re.compile(r"[-_ .]+\d{1,3}$")
_LETTER_AND_DIGIT = re.compile(r"[^\W\d_].*\d|\d.*[^\W\d_]")


def clip_hashes(sheet: Rgb) -> Hashes:
    """(1 + SCENE_VIEWS, 32) the perceptual hashes of a contact sheet and of views of its scene.

    The first hash finds copies. The median frame shows a static background. The first and last
    frames match the adjacent clips of a recording, even if the camera moves.
    """
    frames = sheet_frames(sheet)
    background = np.median(frames, axis=0).astype(np.uint8)
    return np.stack([phash(view) for view in (sheet, background, frames[0], frames[-1])])


def recording_of(sample: Sample, classes: Sequence[str]) -> str | None:
    """The recording that a clip is a part of, if its source or its name says so.

    `walk_10_3`, `v_walk_g01_c02`, `yard_part2` and `person1_walk` name one. `walk_003` does not.
    """
    if named := video_of(sample):
        return named
    stem, label = sample.path.stem.casefold(), classes[sample.label or 0].casefold()
    name = re.sub(rf"[-_ ]+{re.escape(label)}(?=[-_ ]|$)", "", stem)
    if part := _PART.search(name) or _TIME_RANGE.search(name):
        prefix = name[: part.start()]
        if prefix not in (label, "video", "vid", "v"):
            return prefix
    name = _NUMBER.sub("", name)
    if name not in (stem, label) and _LETTER_AND_DIGIT.search(name):
        return name
    return None if sample.span == WHOLE else str(sample.path)


def group_recordings(data: Dataset, copies: Hashes, scenes: Hashes) -> Indices:
    """(N,) group ids. Copies, and clips of one recording or one scene, share an id.

    A fixed camera gives every recording the same scene. So scenes are ignored if they would leave
    a class in one group, which could then not be validated.
    """
    first_rows: dict[str, int] = {}
    named = [
        (row, first_rows.setdefault(name, row))
        for row, sample in enumerate(data)
        if (name := recording_of(sample, data.classes))
    ]
    links = np.vstack([np.array(named, np.intp).reshape(-1, 2), duplicate_pairs(copies)])
    labels = np.array([sample.label for sample in data])
    for edges in (
        np.vstack([links, duplicate_pairs(scenes.reshape(-1, HASH_BYTES)) // SCENE_VIEWS]),
        links,
    ):
        groups = connected_groups(edges, len(data))
        if all(len(set(groups[labels == label])) > 1 for label in set(labels)):
            return groups
    return connected_groups(links[: len(named)], len(data))


def shared_scenes(
    splits: Mapping[str, Sequence[Sample]], scenes: Mapping[str, Hashes]
) -> Iterator[Problem]:
    """A problem for each split that has clips which look like those of the first split.

    Args:
        scenes: By split, the (N * SCENE_VIEWS, 32) hashes of its clips' scenes.
    """
    first, *others = splits or [""]
    for split in others:
        matches = defaultdict(list)
        rows = nearest_duplicates(scenes[split], scenes[first])
        rows = rows.reshape(-1, SCENE_VIEWS).max(axis=1) // SCENE_VIEWS
        for sample, row in zip(splits[split], rows.tolist(), strict=True):
            if row >= 0:
                matches[splits[first][row]].append(sample)
        for original, samples in matches.items():
            more = f", as do {plural(len(samples) - 1, 'other clip')}" if samples[1:] else ""
            message = (
                f"is in {split}, and shows the same scene as {original.name} in {first}{more}. "
                "If they are of one recording, scores are too high: keep them in one split."
            )
            yield Problem("scene across splits", str(samples[0].path), "", message)
