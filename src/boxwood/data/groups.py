"""Groups of related images: copies and crops of one image, and frames of one video."""

import re
from typing import NamedTuple

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.phash import Hashes, Indices, duplicate_pairs, hamming_distances
from boxwood.io.origin import read_origin

_MAX_FRAME_DISTANCE = 80  # Hamming distance between the hashes of consecutive frames
_ROBOFLOW = re.compile(r"\.rf\.[0-9a-f]{32}$")
_AUGMENTED = re.compile(
    r"(?<=.)([-_ ]+(aug(mented)?|flip(ped)?|mirror(ed)?|rot(ated)?|copy)[-_ ]?\d*)+$"
)
_CROP_LETTER = re.compile(r"(?<=\d)[a-z]$")  # INRIA's suffix for crops of one photograph
_NUMBERED = re.compile(r"(.*?)(\d{1,18})(\D*)$")
_NAMED_AFTER_VIDEO = re.compile(r".+[._](?:mov|mp4|avi|mkv|webm)(?=[-_ ])")
_SAVED_FRAME = re.compile(r"(.+)_frame(\d{6,18})(?!\d)")  # also the start of its crops' names
_SAVED_CROP = re.compile(r"_\d+(-\d+)?$")


class _Position(NamedTuple):
    """An image's position in a numbered series. Images named as copies share a position."""

    series: tuple[str, ...]
    number: int


def _position(sample: Sample) -> _Position:
    if sample.frame is not None:
        return _Position((str(sample.path),), sample.frame)
    if frame := _SAVED_FRAME.match(sample.path.stem.casefold()):
        return _Position((frame[1],), int(frame[2]))  # its crops lie in several classes' folders
    folder = str(sample.path.parent)
    stem = _AUGMENTED.sub("", _ROBOFLOW.sub("", sample.path.stem.casefold()))
    stem = _CROP_LETTER.sub("", stem) if sample.is_crop else stem
    if numbered := _NUMBERED.match(stem):
        before, number, after = numbered.groups()
        return _Position((folder, before, after), int(number))
    return _Position((folder, stem), 0)


def video_of(sample: Sample) -> str | None:
    """The video that an image is a frame of, if its path clearly says so."""
    if sample.frame is not None:
        return str(sample.path)
    if sample.path.parent.name.lower() == "img1":  # MOT's folder of frames
        return str(sample.path.parents[1])
    stem = sample.path.stem.casefold()
    if named := _NAMED_AFTER_VIDEO.match(stem):
        return sample.path.stem[: named.end()]
    frame = _SAVED_FRAME.match(stem)
    return sample.path.stem[: frame.end(1)] if frame else None


def _cropped_from(sample: Sample) -> str | None:
    """The image that `detect --crop` cut this one from. `cat_1.jpg` alone does not say so."""
    origin = read_origin(sample.path) if _SAVED_CROP.search(sample.path.stem) else None
    return origin.contents if origin else None


def original_of(sample: Sample) -> str | None:
    """The name of the upload that Roboflow made this image from, if any."""
    name, copies = _ROBOFLOW.subn("", sample.path.stem)
    return name if copies else None


def sequence_ranks(data: Dataset) -> Indices:
    """(N,) each image's rank by series and frame number. Named copies have the same rank."""
    positions = [_position(sample) for sample in data]
    ranks = {position: rank for rank, position in enumerate(sorted(set(positions)))}
    return np.array([ranks[position] for position in positions], np.intp)


def group_related(data: Dataset, hashes: Hashes) -> Indices:
    """(N,) group ids. Copies, parts of one image or video, and similar numbered ones share one."""
    positions = [_position(sample) for sample in data]
    order = np.array(sorted(range(len(data)), key=positions.__getitem__), np.intp)
    distances = hamming_distances(hashes[order[:-1]], hashes[order[1:]])
    similar = (distances <= _MAX_FRAME_DISTANCE) & hashes[order[1:]].any(axis=1)
    links = [
        (one, other)
        for one, other, is_similar in zip(order[:-1], order[1:], similar, strict=True)
        if positions[one] == positions[other]
        or (is_similar and positions[one].series == positions[other].series)
    ]
    first_rows: dict[str, int] = {}
    for row, sample in enumerate(data):
        if source := video_of(sample) or _cropped_from(sample):
            links.append((row, first_rows.setdefault(source, row)))
    edges = np.vstack([np.array(links, np.intp).reshape(-1, 2), duplicate_pairs(hashes)])
    return connected_groups(edges, len(data))


def connected_groups(edges: Indices, count: int) -> Indices:
    """(count,) group ids, which the two rows of each of (M, 2) edges share."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)
