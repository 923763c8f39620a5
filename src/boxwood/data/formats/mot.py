"""MOTChallenge: one `gt.txt` per sequence, with its frames in `img1`."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats import frames
from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.exporting import (
    NO_SPLIT,
    ExportFormat,
    LostCounts,
    by_split,
    object_rows,
    write_text,
)
from boxwood.data.formats.frames import number_frames, split_sequences
from boxwood.data.formats.matching import by_folder
from boxwood.data.formats.mot_rows import (
    CLASS_LIST,
    SEQUENCE_INFO,
    files_named,
    format_mot_row,
    read_mot_rows,
    sequence_folder,
)
from boxwood.data.formats.parsing import is_number
from boxwood.data.formats.tree import Tree, starts_like
from boxwood.data.text import read_lines
from boxwood.errors import PictureError
from boxwood.io.video.reader import read_video
from boxwood.io.video.sources import is_video
from boxwood.runtime.text import plural
from boxwood.structures.detections import NO_TRACK, BoxFlag

PEDESTRIAN, _CROWD = 1, 13
DISTRACTORS = (2, 7, 8, 12)  # a person on a vehicle, a static person, a distractor, a reflection
MOT20_DISTRACTORS = (*DISTRACTORS, 6)  # and a vehicle without a motor, such as a pram
# Other tools need a whole `frameRate`. Where that is not the true one, a comment says so.
_RATE_COMMENT, _UNKNOWN_RATE, _PLACEHOLDER_RATE = "; true frame rate: ", "unknown", 25


class _Row(NamedTuple):
    place: int
    name: str
    corners: tuple[float, ...]
    flag: BoxFlag
    track: int


def find(tree: Tree) -> list[Path]:
    """The `gt.txt` files in a tree, if any of them has MOT's rows."""
    files = [file for file in tree.ending("gt.txt") if file.name.lower() == "gt.txt"]
    return files if any(map(has_rows, files)) else []


def has_rows(file: Path) -> bool:
    """Whether a file has a row like MOT's near its start."""
    return starts_like(file, r'^[ \t"]*\d+(\.0+)?([ \t,;|"]+-?\d[\d.e+]*){5}')


def class_names(file: Path) -> list[str]:
    """The names of the classes from 1, which CVAT lists beside a `gt.txt`."""
    return _lines(file.parent, CLASS_LIST)


def sequence_info(file: Path) -> dict[str, int]:
    """The whole numbers in the `seqinfo.ini` of a `gt.txt`, by their lower-case keys."""
    values = sequence_numbers(sequence_folder(file))
    return {key: int(value) for key, value in values.items() if value.is_integer() and value >= 0}


def sequence_numbers(folder: Path) -> dict[str, float]:
    """The numbers in a folder's `seqinfo.ini`, if it has one, by their lower-case keys."""
    pairs = (line.lower().partition("=") for line in _lines(folder, SEQUENCE_INFO))
    texts = {key.strip(): value.strip() for key, _, value in pairs}
    return {key: float(text.replace(",", ".")) for key, text in texts.items() if is_number(text)}


def sequence_rate(folder: Path) -> float | None:
    """The frame rate in `seqinfo.ini`: our comment's, unless `frameRate` has been edited."""
    rate = sequence_numbers(folder).get("framerate", 0)
    for line in _lines(folder, SEQUENCE_INFO):
        if line.startswith(_RATE_COMMENT):
            text = line.removeprefix(_RATE_COMMENT).strip()
            true_rate = float(text.replace(",", ".")) if is_number(text) else None
            if rate == _whole_rate(true_rate):
                rate = true_rate or 0
    return rate if 0 < rate < 1e6 else None


def _whole_rate(rate: float | None) -> int:
    return max(round(rate), 1) if rate else _PLACEHOLDER_RATE


def read(draft: Draft, files: list[Path]) -> None:
    """Read each sequence, taking its frames from a folder of images or from its video."""
    folders = by_folder(draft.images)
    for file in files:
        with draft.reading(file):
            sequence = sequence_folder(file)
            draft.label_files += files_named(file.parent, CLASS_LIST) + files_named(
                sequence, SEQUENCE_INFO
            )
            matches = [f for f in folders if sequence.name in (f.name, f.parent.name)]
            matches = [f for f in matches if f.is_relative_to(sequence)] or matches
            matches = [f for f in matches if f.name.lower() == "img1"] or matches
            if not matches and len(files) == 1:
                matches = list(folders)
            images = folders[matches[0]] if len(matches) == 1 else []
            video = None if images else frames.find_video(draft, sequence, sequence.name)
            if video and draft.options.need_pictures:
                _read_video(draft, file, video)
            else:
                _read_sequence(draft, file, sequence, images)


def _read_video(draft: Draft, file: Path, video: Path) -> None:
    rows = _rows(draft, file)
    images = frames.add_video_frames(draft, file, video, range(max(rows, default=0) + 1))
    for frame, image in images.items():
        _add_rows(draft, image, rows.get(frame, []))
    frames.note_absent_frames(draft, file, video, rows.keys() - images.keys())


def _add_rows(draft: Draft, image: int, rows: list[_Row]) -> None:
    for row in rows:
        draft.add_box(image, row.name, row.corners, row.place, row.flag, track=row.track)


def _read_sequence(draft: Draft, file: Path, sequence: Path, images: list[Path]) -> None:
    rows, paths = _rows(draft, file), number_frames(images)
    size = _declared_size(file)
    if not (size or paths or draft.options.need_pictures):
        boxes = [row.corners for frame_rows in rows.values() for row in frame_rows]
        width, height = (math.ceil(max((box[n] for box in boxes), default=0)) for n in (2, 3))
        size = width, height
        message = (
            f"has no frames and no seqinfo.ini; taken as {width} x {height}, to fit its boxes."
        )
        draft.note("unknown size", file, "", message)
    folder = (
        sequence.relative_to(draft.tree.root) if draft.tree.root in sequence.parents else Path()
    )
    for frame in sorted(rows.keys() | paths.keys()):
        name = (folder / "img1" / f"{frame + 1:06d}.jpg").as_posix()
        image = draft.add_image(Entry(file, name, paths.get(frame), size))
        _add_rows(draft, image, rows.get(frame, []))


def _rows(draft: Draft, file: Path) -> dict[int, list[_Row]]:
    """The rows by frame, from 0."""
    names = class_names(file)
    for label, name in enumerate(names, 1):
        draft.add_class(name, label)

    def refuse(line: int, message: str) -> None:
        draft.refuse(file, f"line {line}", message)

    table = read_mot_rows(file, has_classes=bool(names), refuse=refuse)
    tracks = table.tracks
    ids = tracks.ids.clip(min=NO_TRACK)
    columns = table.lines, tracks.frames, ids, tracks.boxes, table.scores, table.classes
    rows: dict[int, list[_Row]] = defaultdict(list)
    skipped = 0
    for place, frame, track, box, scored, class_id in zip(
        *(column.tolist() for column in columns), strict=True
    ):
        with draft.reading(file, f"line {place}"):
            frame_rows = rows[frame]
            if resolved := _class_and_flag(class_id, scored != 0, names):
                name, flag = resolved
                frame_rows.append(_Row(place, name, tuple(box), flag, track))
            else:
                skipped += 1
    if skipped:
        message = f"{plural(skipped, 'box')} of vehicles or occluders, not scored by MOT; skipped."
        draft.note("other classes", file, "", message)
    return rows


def _class_and_flag(class_id: int, is_scored: bool, names: list[str]) -> tuple[str, BoxFlag] | None:
    flag = BoxFlag.OBJECT if is_scored else BoxFlag.DIFFICULT
    if names:
        if not 1 <= class_id <= len(names):
            raise ValueError(f"class {class_id} is not in labels.txt, which ends at {len(names)}.")
        return names[class_id - 1], flag
    if class_id <= PEDESTRIAN or (class_id in DISTRACTORS and not is_scored):
        return "person", flag
    if is_scored:
        return str(class_id), flag  # the benchmark itself counts no other class
    return ("person", BoxFlag.REGION) if class_id == _CROWD else None


def _declared_size(file: Path) -> tuple[int, int] | None:
    info = sequence_info(file)
    return (info["imwidth"], info["imheight"]) if {"imwidth", "imheight"} <= info.keys() else None


def _lines(folder: Path, name: str) -> list[str]:
    """The lines of the file with this name, or none if it is absent."""
    files = files_named(folder, name)
    return [line for _, line in read_lines(files[0])] if files else []


def _name_images(data: Dataset) -> dict[Sample, str]:
    names = {}
    for split, samples in by_split(data).items():
        folder = "" if split == NO_SPLIT else f"{split}/"
        for sequence, by_frame in split_sequences(samples).items():
            for frame, sample in by_frame.items():
                names[sample] = f"{folder}{sequence}/img1/{frame + 1:06d}"
    return names


def write(data: Dataset, folder: Path, lost: LostCounts) -> None:
    """Write `gt/gt.txt`, `gt/labels.txt` and `seqinfo.ini` for each sequence."""
    lost["outlines; only their boxes written"] += sum(
        outline is not None for sample in data for outline in sample.truth.outlines or ()
    )
    for by_frame in split_sequences(data).values():
        first = Path(next(iter(by_frame.values())).name)
        sequence = folder / first.parent.parent
        write_text(sequence / "gt" / "gt.txt", "".join(_format_rows(by_frame)))
        write_text(sequence / "gt" / CLASS_LIST, "".join(f"{name}\n" for name in data.classes))
        rate = _source_rate(next(iter(by_frame.values())), data)
        info = {"name": sequence.name, "imDir": "img1", "frameRate": _whole_rate(rate)}
        info["seqLength"] = max(by_frame) + 1
        sizes = {(sample.width, sample.height) for sample in by_frame.values()}
        if len(sizes) == 1:
            info["imWidth"], info["imHeight"] = sizes.pop()
        info["imExt"] = first.suffix
        lines = "".join(f"{key}={value}\n" for key, value in info.items())
        if rate != _whole_rate(rate):
            lines += f"{_RATE_COMMENT}{rate or _UNKNOWN_RATE}\n"
        write_text(sequence / SEQUENCE_INFO, f"[Sequence]\n{lines}")


def _source_rate(sample: Sample, data: Dataset) -> float | None:
    """The frames a second of the sequence or the video that a sample was read from."""
    stem = sample.path.stem.rpartition("_frame")[0]  # as `add_video_frames` names them
    videos = [sample.path, *(file for file in data.label_files if file.stem == stem)]
    if video := next(filter(is_video, videos), None):
        with suppress(PictureError), read_video(video) as opened:
            return round(opened.rate, 6) if next(iter(opened)).has_time else None
    return sequence_rate(sample.path.parent.parent) or sequence_rate(sample.path.parent)


def _format_rows(by_frame: dict[int, Sample]) -> Iterator[str]:
    for frame, sample in by_frame.items():
        for row in object_rows(sample):
            is_scored, visibility = row.flag == BoxFlag.OBJECT, 1
            yield format_mot_row(frame, row.track, row.box, is_scored, row.label + 1, visibility)


EXPORT = ExportFormat(
    write, "img1", (BoxFlag.DIFFICULT,), keeps_tracks=True, name_images=_name_images
)
