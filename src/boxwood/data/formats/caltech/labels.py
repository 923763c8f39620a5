"""The Caltech pedestrian benchmark: `.vbb` beside `.seq` video, or bbGt text beside images."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from boxwood.data.formats.caltech.subsets import FRAME_SIZE, Pedestrian, add_frame, choose_subset
from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.matlab import READ_ERRORS, find_variable, read_flat
from boxwood.data.formats.parsing import number
from boxwood.data.formats.tree import Tree
from boxwood.data.names import standard_split
from boxwood.data.text import read_bytes, read_lines
from boxwood.errors import LabelError, PictureError
from boxwood.io.images import read_header
from boxwood.io.names import frame_name
from boxwood.io.video.seq import open_seq
from boxwood.runtime.events import track
from boxwood.runtime.text import abbreviate, plural

_FRAME_STEP = 30  # the benchmark scores frames 29, 59, 89, ...
_FIRST_TEST_SET = 6
_SET = re.compile(r"set(\d\d)", re.IGNORECASE)
_FRAME_NAME = re.compile(r"set\d\d_V\d{3}_I(\d{5})", re.IGNORECASE)
_BBGT_FIELDS = (
    *("left", "top", "width", "height", "occluded"),
    *("visible left", "visible top", "visible width", "visible height", "ignore", "angle"),
)


def find_vbb(tree: Tree) -> list[Path]:
    """The .vbb label files in a tree."""
    return tree.ending(".vbb")


def find_bbgt(tree: Tree) -> list[Path]:
    """The bbGt text files in a tree."""
    headerless = r"\A[a-z]\S*([ \t]+-?\d+){9}[ \t]*$"
    return tree.folders_like(".txt", rf"^[ \t]*%\s*bbGt\s+version|{headerless}")


def read_vbb(draft: Draft, files: list[Path]) -> None:
    """Read .vbb labels, with every nth frame of their .seq videos as the images."""
    subset = choose_subset(draft, is_benchmark=True)
    every = draft.options.every or _FRAME_STEP
    for file in track(files, "Reading labels", len(files)):
        with draft.reading(file):
            frames = _vbb_frames(file, every)
            video, size, length = _find_video(draft, file)
            if video is None and draft.options.need_pictures:
                continue
            splits = _splits(draft, file, file.parent.name)
            inside = file.relative_to(draft.tree.root).parent
            for frame, boxes in frames.items():
                if video and frame >= length:
                    message = f"has only {plural(length, 'frame')}; later labels are left out."
                    draft.note("missing picture", video, "", message)
                    break
                name = (inside / Path(frame_name(file.as_posix(), frame)).name).as_posix()
                entry = Entry(file, name, video, size, splits=[*splits], frame=frame)
                entry.unit = f"frame {frame}, track"
                add_frame(draft, entry, size, boxes, subset)


def read_bbgt(draft: Draft, files: list[Path]) -> None:
    """Read bbGt text files, one per image."""
    is_benchmark = all(_FRAME_NAME.fullmatch(file.stem) for file in files)
    subset, every = choose_subset(draft, is_benchmark=is_benchmark), draft.options.every or 1
    for file in track(files, "Reading labels", len(files)):
        named = _FRAME_NAME.fullmatch(file.stem)
        if named and (int(named[1]) + 1) % every:
            continue
        with draft.reading(file):
            boxes = list(_bbgt_boxes(draft, file))
            path = draft.locate(file, str(file.with_suffix("")))
            entry = Entry(file, f"{file.stem}.jpg", path, splits=_splits(draft, file, file.stem))
            size = FRAME_SIZE
            if path and subset:
                with suppress(PictureError):  # the builder reports it
                    size = read_header(path)[:2]
            elif named and not path:
                entry.size = size
            add_frame(draft, entry, size, boxes, subset)


def _splits(draft: Draft, file: Path, name: str) -> list[str]:
    """The splits that the file's folders are named for, or else that of the set's number."""
    folders = file.relative_to(draft.tree.root).parts[:-1]
    if named := list(filter(None, map(standard_split, folders))):
        return named
    if found := _SET.match(name):
        return ["train" if int(found[1]) < _FIRST_TEST_SET else "test"]
    return []


def _find_video(draft: Draft, file: Path) -> tuple[Path | None, tuple[int, int], int]:
    """The video, its width and height, and its number of frames."""
    videos = [video for video in draft.videos if video.stem.lower() == file.stem.lower()]
    same_set = [video for video in videos if video.parent.name.lower() == file.parent.name.lower()]
    if same_set or _SET.match(file.parent.name):  # every set has a V000
        videos = same_set
    videos = [video for video in videos if video.parent == file.parent] or videos
    if len(videos) > 1:
        raise LabelError(f"its video could be any of {abbreviate(videos)}. Remove the others.")
    if videos:
        try:
            seq = open_seq(videos[0])
            return seq.path, (seq.width, seq.height), len(seq)
        except PictureError as error:
            draft.note_unreadable(videos[0], error)
    elif draft.options.need_pictures:
        message = (
            f"its video {file.parent.name}/{file.stem}.seq was not found; left out. "
            "Unpack it beside the labels, or add --read pictures=FOLDER."
        )
        draft.note("missing picture", file, "", message)
    return None, FRAME_SIZE, 0


def _vbb_frames(file: Path, every: int) -> dict[int, list[Pedestrian]]:
    """The boxes of every `every`th frame, by its number from 0."""
    try:
        [tracks] = read_flat(find_variable(read_bytes(file), b"A"))
        names = dict(enumerate(map(read_flat, read_flat(tracks[b"objLbl"])), 1))
        frames = read_flat(tracks[b"objLists"])[every - 1 :: every]
        return {
            frame: [_vbb_box(fields, names) for fields in read_flat(objects)]
            for frame, objects in zip(count(every - 1, every), frames)
        }
    except READ_ERRORS as error:
        raise LabelError(f"is not a valid .vbb file ({error}). Copy it again.") from error


def _vbb_box(fields: dict[bytes, memoryview], names: dict[int, object]) -> Pedestrian:
    [track], visible = read_flat(fields[b"id"]), read_flat(fields[b"posv"])
    if not isinstance(label := names.get(track), str):
        raise ValueError(f"track {track} has no label")
    left, top, width, height = (number(str(x), "pos") for x in read_flat(fields[b"pos"]))
    visible_area = float(visible[2] * visible[3]) if any(visible) else None
    return Pedestrian(label, left, top, width, height, visible_area, False, int(track))


def _bbgt_boxes(draft: Draft, file: Path) -> Iterator[Pedestrian]:
    for place, line in read_lines(file):
        if line.startswith("%"):
            continue
        with draft.reading(file, f"line {place}"):
            label, *fields = line.split()
            if not 9 <= len(fields) <= 11:  # versions before 3 lack the last one or two
                raise ValueError(
                    f"has {plural(len(fields) + 1, 'field')}, not a label and 9 to 11 numbers "
                    "with spaces between them. Correct it."
                )
            values = [*map(number, fields, _BBGT_FIELDS), 0, 0]
            left, top, width, height = values[:4]
            visible_area = values[7] * values[8] if any(values[5:9]) else None
            if values[10] % 180:
                message = f"the box is rotated by {values[10]:g} degrees; taken as upright."
                draft.note("turned boxes", file, f"line {place}", message)
            yield Pedestrian(label, left, top, width, height, visible_area, bool(values[9]), place)
