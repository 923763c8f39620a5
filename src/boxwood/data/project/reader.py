"""Reading the classes, images and labels of a studio project, as `read_dataset` does."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import msgspec

from boxwood.data.dataset import TaskName
from boxwood.data.project.database import FILE_NAME, Database
from boxwood.data.project.records import (
    Box,
    BoxKind,
    ClassRecord,
    ImageRecord,
    ImageState,
    Keypoint,
    LabelsVersion,
    Origin,
    Outline,
    RotatedBox,
)
from boxwood.errors import NotFoundError, UsageError
from boxwood.structures.keypoints import Skeleton

_LABELLED = "state IN ('done', 'imported')"
_UNCHECKED = f"{_LABELLED} AND finished_for < (SELECT coalesce(max(since), 0) FROM classes)"
FILTERS = {
    **{state.value: f"state = '{state}' AND problem IS NULL" for state in ImageState},
    "unfinished": f"NOT {_LABELLED} AND problem IS NULL",
    "labelled": f"{_LABELLED} AND problem IS NULL",
    "unchecked": f"{_UNCHECKED} AND problem IS NULL",
    "open": f"(NOT {_LABELLED} OR {_UNCHECKED}) AND problem IS NULL",
    "proposable": f"(state = 'todo' OR {_UNCHECKED}) AND problem IS NULL",
    "empty": (
        f"{_LABELLED} AND class_id IS NULL "
        "AND id NOT IN (SELECT image_id FROM boxes WHERE origin != 'proposed')"
    ),
    "problem": "problem IS NOT NULL",
}
HAS_CLASS = "(class_id = :class OR id IN (SELECT image_id FROM boxes WHERE class_id = :class))"
_ORDERS = {"name": "name", "priority": "priority IS NULL, priority DESC, name"}
_IMAGE_COLUMNS = (
    "id, name, state, revision, width, height, problem, model_labelled, splits, class_id, score, "
    "finished_for, file_size, checksum, author"
)
_CLASS_COUNTS = f"""
SELECT id, name,
    (SELECT count(*) FROM images WHERE class_id = classes.id AND {FILTERS["labelled"]})
    + (SELECT count(*) FROM boxes JOIN images ON images.id = image_id
       WHERE boxes.class_id = classes.id AND kind = 'object' AND origin != 'proposed'
       AND {FILTERS["labelled"]}),
    (SELECT count(*) FROM images WHERE class_id = classes.id AND state != 'todo')
    + (SELECT count(*) FROM boxes WHERE class_id = classes.id AND origin != 'proposed'),
    since,
    CASE WHEN since THEN
        (SELECT count(*) FROM images WHERE finished_for < since AND {FILTERS["labelled"]})
    ELSE 0 END
FROM classes ORDER BY id
"""


class ProjectReader:
    """A project's file, open for reading. `labelling.store.Store` adds the edits."""

    def __init__(self, folder: Path, *, create: bool = False, snapshot: bool = False) -> None:
        """Open the project in `folder`.

        Args:
            create: Make its file if there is none, and migrate one of an earlier release.
            snapshot: Read a copy in memory, which holds up no edit and does not show later ones.
        """
        self.folder = Path(folder).resolve()
        self._database = Database(self.folder / FILE_NAME, create=create, snapshot=snapshot)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file."""
        self._database.close()

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        """A block in which all calls see one state. Other processes cannot save meanwhile."""
        return self._database.transaction()

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self.reading() as db:
            try:
                return db.execute(query, values).fetchall()
            except OverflowError:  # an id that no row can have
                return []

    def get_value(self, key: str, default: Any = None) -> Any:
        """What `Store.set_value` stored."""
        rows = self._rows("SELECT value FROM settings WHERE key = ?", key)
        return msgspec.json.decode(rows[0][0]) if rows else default

    def get_path(self, key: str) -> Path | None:
        """What `Store.set_path` stored."""
        stored = self.get_value(key)
        return Path(self._resolve(unquote(stored, errors="surrogateescape"))) if stored else None

    @property
    def source(self) -> Path | None:
        """The folder or file that the project was made from."""
        return self.get_path("source")

    @property
    def task(self) -> TaskName:
        """Whether images get boxes, or one class each."""
        task: TaskName = self.get_value("task", "detect")
        return task

    @property
    def skeleton(self) -> Skeleton | None:
        """The key points that its objects can have."""
        stored = self.get_value("skeleton")
        return msgspec.convert(stored, Skeleton) if stored else None

    @property
    def changes(self) -> int:
        """How many edits people have made, to labels and to classes."""
        return int(self.get_value("changes", 0))

    @property
    def labels_version(self) -> LabelsVersion:
        """What changes with the finished images' labels, and not with work on the other images."""
        query = f"SELECT count(*), total(revision) FROM images WHERE {FILTERS['labelled']}"
        ((images, edits),) = self._rows(query)
        return images, int(edits) + self.get_value("relabellings", 0)

    def classes(self) -> list[ClassRecord]:
        """The classes, in the order of a data set's labels."""
        return [ClassRecord(*row) for row in self._rows(_CLASS_COUNTS)]

    def image(self, image_id: int) -> ImageRecord:
        """One image with its labels."""
        with self.reading():
            return self._record(self._image_row(_IMAGE_COLUMNS, image_id), outlines=True)

    def images(
        self,
        state: str | None = None,
        class_id: int | None = None,
        order: str = "name",
        offset: int = 0,
        limit: int = -1,
        *,
        outlines: bool = True,
        after: str = "",
        search: str = "",
    ) -> list[ImageRecord]:
        """A page of images.

        Args:
            state: An `ImageState`, "unfinished", "labelled", "empty" or "problem"; or
                "unchecked" for those labelled before a class was added, "open" for those and the
                unfinished ones, and "proposable" for those and the untouched ones.
            class_id: Only images that have this class.
            order: "name", or "priority" for the most informative first.
            outlines: False leaves them out, which is quicker.
            after: Names up to this one go last, where the order is otherwise by name.
            search: Only images whose names contain this, in any case.
        """
        if order not in _ORDERS:
            raise UsageError(f"order cannot be '{order}'. Choose from {', '.join(_ORDERS)}.")
        ordering = _ORDERS[order].replace("name", "name <= :after, name" if after else "name")
        query = (
            f"SELECT {_IMAGE_COLUMNS} FROM images WHERE {_condition(state, class_id, search)} "
            f"ORDER BY {ordering} LIMIT :limit OFFSET :offset"
        )
        values = {"class": class_id, "after": after, "limit": limit, "offset": offset}
        values["search"] = search
        with self.reading() as db:
            return [self._record(row, outlines) for row in db.execute(query, values).fetchall()]

    def count(self, state: str | None = None, class_id: int | None = None) -> int:
        """How many images `images` has for these filters."""
        query = f"SELECT count(*) FROM images WHERE {_condition(state, class_id)}"
        with self.reading() as db:
            return int(db.execute(query, {"class": class_id}).fetchone()[0])

    def count_by_filter(self, class_id: int | None = None, search: str = "") -> dict[str, int]:
        """How many images `images` has for each `state`, and for "all"."""
        conditions = {"all": "1", **FILTERS}
        sums = ", ".join(f"count(CASE WHEN {one} THEN 1 END)" for one in conditions.values())
        query = f"SELECT {sums} FROM images WHERE {_condition(None, class_id, search)}"
        with self.reading() as db:
            counts = db.execute(query, {"class": class_id, "search": search}).fetchone()
        return dict(zip(conditions, counts, strict=True))

    def path(self, image_id: int) -> Path:
        """An image's file."""
        return Path(self._resolve(os.fsdecode(self._image_row("path", image_id)[0])))

    def _resolve(self, stored: str) -> str:
        """A stored path as an absolute one."""
        return os.path.normpath(os.path.join(self.folder, stored))  # noqa: PTH118 - Path is slower

    def _image_row(self, columns: str, image_id: int) -> Any:
        if rows := self._rows(f"SELECT {columns} FROM images WHERE id = ?", image_id):
            return rows[0]
        raise NotFoundError(f"The project has no image {image_id}. Reload the page.")

    def _record(self, row: Sequence[Any], outlines: bool) -> ImageRecord:
        id, name, state, revision, width, height, problem, by_model, splits = row[:9]
        class_id, score, *rest = row[9:]
        query = (
            "SELECT x0, y0, x1, y1, class_id, kind, origin, score, track, area, rotated_box, "
            f"keypoints, {'outline' if outlines else 'NULL'} "
            "FROM boxes WHERE image_id = ? ORDER BY rowid"
        )
        return ImageRecord(
            id,
            name,
            ImageState(state),
            revision,
            width,
            height,
            problem,
            bool(by_model),
            tuple(msgspec.json.decode(splits)),
            class_id,
            score,
            tuple(map(_box_from_row, self._rows(query, id))),
            *rest,
        )


def _condition(state: str | None, class_id: int | None, search: str = "") -> str:
    if state and state not in FILTERS:
        raise UsageError(f"state cannot be '{state}'. Choose from {', '.join(FILTERS)}.")
    conditions = [FILTERS[state] if state else "1"]
    if class_id is not None:
        conditions.append(HAS_CLASS)
    if search:
        conditions.append("instr(name_key(name), name_key(:search))")
    return " AND ".join(conditions)


def _box_from_row(row: Sequence[Any]) -> Box:
    x0, y0, x1, y1, class_id, kind, origin, score, track, area, rotated, keypoints, outline = row
    return Box(
        *((x0, y0, x1, y1), class_id, BoxKind(kind), Origin(origin), score),
        outline=outline and msgspec.json.decode(outline, type=Outline),
        track=track,
        area=area,
        rotated_box=rotated and msgspec.json.decode(rotated, type=RotatedBox),
        keypoints=keypoints and msgspec.json.decode(keypoints, type=tuple[Keypoint, ...]),
    )
