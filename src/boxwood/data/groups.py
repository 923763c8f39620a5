"""Images that belong together: copies of one image, and frames of one video."""

import re
from typing import NamedTuple

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.phash import Hashes, Indices, duplicate_pairs, hamming_distances

_ALIKE = 80  # bits; the most in which a numbered image differs from the frame before it
_ROBOFLOW = re.compile(r"\.rf\.[0-9a-f]{32}$")
_AUGMENTED = re.compile(
    r"(?<=.)([-_ ]+(aug(mented)?|flip(ped)?|mirror(ed)?|rot(ated)?|copy)[-_ ]?\d*)+$"
)
_CROP_LETTER = re.compile(r"(?<=\d)[a-z]$")  # as INRIA tells the crops of one photograph apart
_NUMBERED = re.compile(r"(.*?)(\d{1,18})(\D*)$")
_CUT_FROM_VIDEO = re.compile(r"(.+[._](?:mov|mp4|avi|mkv|webm)(?=[-_ ])|.+(?=_frame\d{6,}$))")


class Place(NamedTuple):
    """Where an image stands among its neighbours. Copies that are named as such share a place."""

    series: tuple[str, ...]
    number: int


def place_of(sample: Sample) -> Place:
    if sample.frame is not None:
        return Place((str(sample.path),), sample.frame)
    folder = str(sample.path.parent)
    stem = _AUGMENTED.sub("", _ROBOFLOW.sub("", sample.path.stem.casefold()))
    stem = _CROP_LETTER.sub("", stem) if sample.is_crop else stem
    if numbered := _NUMBERED.match(stem):
        before, number, after = numbered.groups()
        return Place((folder, before, after), int(number))
    return Place((folder, stem), 0)


def video_of(sample: Sample) -> str | None:
    """The video that an image is a frame of, where its path leaves no doubt."""
    if sample.frame is not None:
        return str(sample.path)
    if sample.path.parent.name.lower() == "img1":  # MOT's folder of frames
        return str(sample.path.parents[1])
    named = _CUT_FROM_VIDEO.match(sample.path.stem.casefold())
    return sample.path.stem[: named.end(1)] if named else None


def original_of(sample: Sample) -> str | None:
    """The upload that Roboflow made this image from, by name."""
    name, copies = _ROBOFLOW.subn("", sample.path.stem)
    return name if copies else None


def sequence_ranks(data: Dataset) -> Indices:
    """(N,) each image's rank by series and frame number. Named copies have the same rank."""
    places = [place_of(sample) for sample in data]
    ranks = {place: rank for rank, place in enumerate(sorted(set(places)))}
    return np.array([ranks[place] for place in places], np.intp)


def group_related(data: Dataset, prints: Hashes) -> Indices:
    """(N,) a number that copies, frames of one video and look-alike numbered images share."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    places = [place_of(sample) for sample in data]
    order = np.array(sorted(range(len(data)), key=places.__getitem__), np.intp)
    apart = hamming_distances(prints[order[:-1]], prints[order[1:]])
    alike = (apart <= _ALIKE) & prints[order[1:]].any(axis=1)
    links = [
        (one, other)
        for one, other, looks_alike in zip(order[:-1], order[1:], alike, strict=True)
        if places[one] == places[other]
        or (looks_alike and places[one].series == places[other].series)
    ]
    first_frames: dict[str, int] = {}
    for row, sample in enumerate(data):
        if video := video_of(sample):
            links.append((row, first_frames.setdefault(video, row)))
    ends = np.vstack([np.array(links, np.intp).reshape(-1, 2), duplicate_pairs(prints)]).T
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(len(data), len(data)))
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)
