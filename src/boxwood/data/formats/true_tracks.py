"""Reading the ground truth of tracking.

MOT, CVAT and CVML files are read as they are written: no image is opened and no box is clipped,
since the benchmarks score boxes that reach past the frame.
"""

import logging
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats import archives, cvat, mot
from boxwood.data.formats.frames import MAX_FRAME, split_sequences
from boxwood.data.formats.mot_rows import read_mot_rows, sequence_folder
from boxwood.data.formats.parsing import attributes, number, read_xml
from boxwood.data.formats.reading import read_dataset
from boxwood.data.formats.shapes import track_id
from boxwood.data.formats.track_files import check_ids
from boxwood.data.formats.tree import Tree, starts_like
from boxwood.errors import DataError, LabelError
from boxwood.io.names import UniqueNames
from boxwood.runtime.text import plural
from boxwood.structures.detections import BoxFlag
from boxwood.structures.tracks import Tracks

log = logging.getLogger(__name__)

_Row = tuple[int, int, Sequence[float], BoxFlag]  # frame, track, corners, flag


@dataclass(frozen=True, slots=True, eq=False)
class TrueTracks:
    """Every labelled box of a sequence."""

    tracks: Tracks
    is_scored: NDArray[np.bool_]  # (N,) must be found
    is_distractor: NDArray[np.bool_]  # (N,) a predicted box that matches it is left out
    frames: Container[int] | None = None  # those that were labelled, if the labels say


def read_true_tracks(data: Dataset | Path, format: str | None = None) -> dict[str, TrueTracks]:
    """The ground truth of each sequence in a folder, a zip or a label file, by name."""
    if isinstance(data, Dataset):
        return _from_dataset(data)
    if not data.exists():
        raise LabelError(f"{data}: there is no such file or folder. Check the path.")
    path = archives.unpack(data) if data.suffix.lower() == ".zip" and data.is_file() else data
    tree = Tree.scan(path) if path.is_dir() else Tree(path.parent, [path])
    is_rows = path.is_file() and (format == "mot" or path.suffix.lower() == ".txt")
    for name, files, read in [
        ("mot", [path] if is_rows or mot.has_rows(path) else mot.find(tree), _read_mot),
        ("cvat", _find_cvat(tree), _read_cvat),
        ("cvml", _find_cvml(tree), _read_cvml),
    ]:
        if files and format in (None, name):
            names = UniqueNames()
            return {names.take(_sequence_name(file)): read(file) for file in files}
    return _from_dataset(read_dataset(data, format=format, need_pictures=False))


def _sequence_name(file: Path) -> str:
    if file.stem.lower() in ("gt", "annotations"):
        return sequence_folder(file.absolute()).name
    return file.stem


def _read_mot(file: Path) -> TrueTracks:
    has_names = bool(mot.class_names(file))
    rows = read_mot_rows(file, has_classes=has_names)
    is_scored, is_distractor = rows.scores != 0, np.zeros(len(rows), bool)
    if not has_names:
        is_mot20 = _sequence_name(file).upper().startswith("MOT20")
        distractors = mot.MOT20_DISTRACTORS if is_mot20 else mot.DISTRACTORS
        is_distractor = np.isin(rows.classes, distractors)
        is_pedestrian = rows.classes <= mot.PEDESTRIAN
        if others := np.count_nonzero(is_scored & ~is_pedestrian & ~is_distractor):
            log.warning(
                "%s: left out %s, since MOTChallenge scores only class 1. "
                "To score every class, list their names in labels.txt beside it.",
                file,
                plural(int(others), "box"),
            )
        is_scored &= is_pedestrian
    check_ids(file, rows.tracks[is_scored], rows.lines[is_scored])
    length = mot.sequence_info(file).get("seqlength", 0)
    frames = range(max(length, rows.frame_count)) if length else None
    return TrueTracks(rows.tracks, is_scored, is_distractor, frames)


def _find_cvat(tree: Tree) -> list[Path]:
    return [file for file in cvat.find(tree) if starts_like(file, r"<track\b", 1 << 20)]


def _read_cvat(file: Path) -> TrueTracks:
    root = read_xml(file)
    tracks = root.findall("track")
    if len({(track.get("task_id"), track.get("subset")) for track in tracks}) > 1:
        raise LabelError(f"{file}: holds the tracks of several tasks. Export each task by itself.")
    rows: list[_Row] = []
    for place, track in enumerate(tracks, 1):
        try:
            rows += cvat.track_boxes(track, place)
        except ValueError as error:
            raise LabelError(f"{file}: track {place}: {error}") from None
    return _from_rows(file, rows, cvat.labelled_frames(root))


def _find_cvml(tree: Tree) -> list[Path]:
    pattern = r"<frame\s+number[^>]*>\s*<objectlist"
    return [file for file in tree.ending(".xml") if starts_like(file, pattern)]


def _read_cvml(file: Path) -> TrueTracks:
    """CVML: frames count from 0, and a box is a centre and a size.

    Pixels count from 1, as MOTChallenge's copy of the PETS labels takes them.
    """
    rows: list[_Row] = []
    for place, element in enumerate(read_xml(file).iterfind("frame"), 1):
        try:
            frame = round(number(attributes(element).get("number"), "number"))
            for labelled in element.iterfind("objectlist/object"):
                track = track_id(attributes(labelled).get("id"))
                for box in map(attributes, labelled.iterfind("box")):
                    x, y, w, h = (number(box.get(key), key) for key in ("xc", "yc", "w", "h"))
                    left, top = x - w / 2 - 1, y - h / 2 - 1
                    corners = left, top, left + w, top + h
                    rows.append((frame, track, corners, BoxFlag.OBJECT))
        except ValueError as error:
            raise LabelError(f"{file}: frame element {place}: {error}") from None
    return _from_rows(file, rows, None)


def _from_dataset(data: Dataset) -> dict[str, TrueTracks]:
    if not data.has_tracks:
        raise DataError(
            f"{data.root}: its {data.format} labels have no track ids. Give a MOTChallenge gt.txt, "
            "or the tracks that CVAT exports as 'CVAT for video'."
        )
    return {
        name: _from_rows(data.root, _sample_rows(frames), frames.keys())
        for name, frames in split_sequences(data).items()
    }


def _sample_rows(frames: Mapping[int, Sample]) -> Iterable[_Row]:
    for frame, sample in frames.items():
        truth = sample.truth
        for track, box, flag in zip(truth.track_ids, truth.boxes, truth.flags, strict=True):
            yield frame, track, box, flag


def _from_rows(file: Path, rows: Iterable[_Row], frames: Container[int] | None) -> TrueTracks:
    """Boxes that are marked difficult or ignored are distractors."""
    values = [(frame, track, *box, flag) for frame, track, box, flag in rows]
    table = np.array(values, np.float64).reshape(-1, 7)
    if ((table[:, 0] < 0) | (table[:, 0] >= MAX_FRAME)).any():
        raise LabelError(f"{file}: a frame's number is not from 0 to {MAX_FRAME:,}. Correct it.")
    tracks = Tracks(table[:, 0].astype(np.int64), table[:, 1].astype(np.int64), table[:, 2:6])
    is_scored = table[:, 6] == BoxFlag.OBJECT
    check_ids(file, tracks[is_scored], tracks.frames[is_scored], "frame")
    return TrueTracks(tracks, is_scored, ~is_scored, frames)
