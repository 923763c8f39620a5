"""What a reader takes down from label files, before any of it is checked against the pictures."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from boxwood.data.dataset import Problem, Task
from boxwood.data.names import PathIndex, some, standard_split
from boxwood.errors import LabelError
from boxwood.formats.tree import Tree
from boxwood.outlines import Outline
from boxwood.results import EVERY_CLASS, Mark

CaltechSubset = Literal[
    "auto",
    "as-written",
    "reasonable",
    "all",
    "large",
    "near",
    "medium",
    "far",
    "no-occlusion",
    "partial-occlusion",
    "heavy-occlusion",
]


@dataclass(frozen=True, slots=True)
class Options:
    """The choices that label files leave open. `read_dataset` describes them."""

    need_pictures: bool = True
    voc_pixels: Literal["devkit", "as-written"] = "devkit"
    boxes_on: Literal["auto", "upright", "stored"] = "auto"
    wrong_size: Literal["skip", "scale", "keep"] = "skip"
    point_size: float = 0
    subset: CaltechSubset = "auto"
    every: int | None = None


@dataclass(slots=True, eq=False)
class Entry:
    """One picture, as a label file describes it."""

    file: Path  # the label file
    name: str  # what that file calls the picture
    path: Path | None  # None where the picture was not found
    size: tuple[int, int] | None = None  # width and height as declared; zeros mean unknown
    source_id: int | str | None = None
    splits: list[str] = field(default_factory=list)  # if empty, its folders' names decide
    unit: str = "line"  # what its boxes' places count
    fractions: bool = False  # coordinates are shares of the picture, not pixels
    is_crop: bool = False
    is_embedded: bool = False  # it came inside the label file, so its path says nothing
    label: int | None = None  # of the whole picture
    frame: int | None = None  # where `path` is a video; `name` and `size` are then the frame's own


class Draft:
    """Pictures, boxes and problems, as a reader meets them. `builder.build` finishes the job.

    Boxes are kept in columns, so that a million of them stay small and are checked at once.
    """

    def __init__(self, asked: Path, tree: Tree, pictures: list[Path], options: Options) -> None:
        self.asked = asked  # the file or folder that the user gave
        self.tree = tree
        self.origin = tree.root  # where the user has it: for a zip, not where it was unpacked
        self.pictures = pictures
        self.options = options
        self.task: Task = "detect"
        self.videos: list[Path] = []
        self.pedestrian_heights: tuple[float, float] | None = None
        self.classes: dict[str, int] = {}
        self.class_ids: dict[str, int | str] = {}
        self.entries: list[Entry] = []
        self.label_files: list[Path] = []
        self.listed_splits: set[str] = set()  # even those whose lists name no picture
        self.problems: list[Problem] = []
        self.faults: list[Problem] = []  # the problems that stop the reading
        self.corners = array("d")
        self.areas = array("d")
        self.keys = array("q")  # four a box: entry, label, mark, place
        self.outlines: list[Outline | None] = []
        self._index = PathIndex(map(str, pictures))

    def locate(self, file: Path, *names: str) -> Path | None:
        """The one picture that fits the first of `names` to fit any, as `file` would mean it."""
        for name in names:
            found = [self.pictures[row] for row in self._index.match(name)]
            if len(found) > 1:
                found = self._nearest(file, found)
            if len(found) > 1:
                raise LabelError(
                    f"{file}: its picture '{name}' could be any of {some(found)}. "
                    "Rename the others, or say which folder holds the pictures."
                )
            if found:
                return found[0]
        return None

    def add_picture(self, entry: Entry) -> int:
        self.entries.append(entry)
        return len(self.entries) - 1

    def add_class(self, name: str, source_id: int | str | None = None) -> int:
        """The label of this name, new or known."""
        if source_id is not None:
            self.class_ids.setdefault(name, source_id)
        return self.classes.setdefault(name, len(self.classes))

    def order_classes(self, names: list[str]) -> None:
        """Make these the classes. They must include every name that has a box."""
        classes = {name: label for label, name in enumerate(names)}
        table = np.array([*(classes.get(name, 0) for name in self.classes), EVERY_CLASS])
        labels = np.frombuffer(self.keys, np.int64)[1::4]
        labels[:] = table[labels]
        self.classes = classes

    def add_box(
        self,
        picture: int,
        name: str | None,
        corners: Sequence[float],
        place: int,
        mark: Mark = Mark.OBJECT,
        area: float | None = None,
        outline: Outline | None = None,
    ) -> None:
        """Take down x0, y0, x1, y1 in edge coordinates. A region without a `name` is any class."""
        label = EVERY_CLASS if name is None else self.classes.setdefault(name, len(self.classes))
        self.corners.fromlist([*corners])
        self.keys.fromlist([picture, label, mark, place])
        self.areas.append(-1 if area is None else area)
        self.outlines.append(outline)

    def add_split(self, split: str, file: Path, lines: Iterable[tuple[int, str]]) -> None:
        """Put the pictures that `file` lists, by line number, into a split."""
        self.listed_splits.add(standard_split(split) or split)
        entries = [entry for entry in self.entries if entry.path or not self.options.need_pictures]
        index = PathIndex(str(entry.path or entry.name) for entry in entries)
        for line, name in lines:
            rows = index.match(name) or index.match(name.split()[0])
            if len(rows) == 1:
                entries[rows[0]].splits.append(standard_split(split) or split)
            elif rows:
                self.refuse(file, f"line {line}", f"'{name}' fits several pictures. Give its path.")
            else:
                message = f"'{name}' is not a labelled picture; left out of the split."
                self.note("unknown in split", file, f"line {line}", message)

    def note(self, kind: str, file: Path, place: str, message: str) -> None:
        """Record something that was repaired or skipped."""
        self.problems.append(Problem(kind, str(file), place, message))

    def refuse(self, file: Path, place: str, message: str) -> None:
        """Record something with no one meaning. Reading goes on, so that all are told at once."""
        self.faults.append(Problem("bad label", str(file), place, message))

    @contextmanager
    def reading(self, file: Path, place: str = "") -> Iterator[None]:
        """Turn a LabelError or ValueError in the block into a refusal of this file or place."""
        if not place:
            self.label_files.append(file)
        try:
            yield
        except (LabelError, OverflowError, ValueError) as error:
            self.refuse(file, place, str(error).removeprefix(f"{file}: "))

    def _nearest(self, file: Path, found: list[Path]) -> list[Path]:
        """Of namesakes: those beside the label file, else those whose folders are most like its."""
        words = _words(file.parent) | {split_in(file)}
        scores = [
            (
                path.parent == file.parent,
                len(words & _words(path.parent)),
                path.parent.name.lower() in ("images", "jpegimages", "pngimages"),
            )
            for path in found
        ]
        best = max(scores)
        return [path for path, score in zip(found, scores, strict=True) if score == best]


def split_in(file: Path) -> str | None:
    """The split that a label file's name tells, as `instances_val2017.json` does."""
    words = file.stem.replace("-", "_").replace(".", "_").split("_")
    return next(filter(None, map(standard_split, reversed(words))), None)


def _words(folder: Path) -> set[tuple[int, str] | str | None]:
    splits = filter(None, map(standard_split, folder.parts[-2:]))
    return {*enumerate(folder.parts), *splits}


def enclosing(points: Sequence[float]) -> tuple[float, float, float, float]:
    """The box around x0, y0, x1, y1, x2, ..."""
    xs, ys = points[0::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)
