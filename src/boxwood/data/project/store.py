"""`Store`: the classes, images and labels of a studio project, and the rules for changing them."""

import os
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

import msgspec
from msgspec.structs import replace

from boxwood.data.dataset import TaskName
from boxwood.data.names import clean_class_name
from boxwood.data.project.database import FILE_NAME, Database
from boxwood.data.project.records import (
    Box,
    BoxKind,
    ClassRecord,
    Edit,
    ImageRecord,
    ImageState,
    Origin,
    Outline,
)
from boxwood.errors import ConflictError, NotFoundError, UsageError

MAX_CLASS_NAME = 200  # characters

_LABELLED = "state IN ('done', 'imported')"
_FILTERS = {
    **{state.value: f"state = '{state}' AND problem IS NULL" for state in ImageState},
    "unfinished": f"NOT {_LABELLED} AND problem IS NULL",
    "labelled": f"{_LABELLED} AND problem IS NULL",
    "empty": f"{_LABELLED} AND class_id IS NULL AND id NOT IN (SELECT image_id FROM boxes)",
    "problem": "problem IS NOT NULL",
}
_HAS_CLASS = "(class_id = :class OR id IN (SELECT image_id FROM boxes WHERE class_id = :class))"
_ORDERS = {"name": "name", "priority": "priority IS NULL, priority DESC, name"}
_IMAGE_COLUMNS = (
    "id, name, state, revision, width, height, problem, model_labelled, splits, class_id, score"
)
_CLASS_COUNTS = f"""
SELECT id, name,
    (SELECT count(*) FROM images WHERE class_id = classes.id AND {_LABELLED})
    + (SELECT count(*) FROM boxes JOIN images ON images.id = image_id
       WHERE boxes.class_id = classes.id AND kind = 'object' AND origin != 'proposed'
       AND {_LABELLED})
FROM classes ORDER BY id
"""


class Store:
    """An open project. Each change is one transaction, which is on the disk when it returns."""

    def __init__(self, folder: Path, *, create: bool = False, snapshot: bool = False) -> None:
        """Open the project in `folder`.

        Args:
            create: Make its file if there is none, and migrate one that is in WAL mode.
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

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        """A block whose changes are saved together, or not at all."""
        return self._database.transaction(write=True)

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self.reading() as db:
            try:
                return db.execute(query, values).fetchall()
            except OverflowError:  # an id that no row can have
                return []

    # Settings

    def get_value(self, key: str, default: Any = None) -> Any:
        """What `set_value` stored."""
        rows = self._rows("SELECT value FROM settings WHERE key = ?", key)
        return msgspec.json.decode(rows[0][0]) if rows else default

    def set_value(self, key: str, value: object) -> None:
        """Store anything that can be written as JSON."""
        with self.writing() as db:
            db.execute("REPLACE INTO settings VALUES (?, ?)", (key, _json(value)))

    def get_path(self, key: str) -> Path | None:
        """What `set_path` stored."""
        stored = self.get_value(key)
        return Path(self._resolve(unquote(stored, errors="surrogateescape"))) if stored else None

    def set_path(self, key: str, path: Path) -> None:
        """Store an absolute path, whose name need not be UTF-8."""
        self.set_value(key, quote(self._relative(path), errors="surrogateescape"))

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
    def changes(self) -> int:
        """How many edits people have made, to labels and to classes."""
        return int(self.get_value("changes", 0))

    def _count_change(self) -> None:
        self.set_value("changes", self.changes + 1)

    def set_task(self, task: TaskName) -> None:
        """Choose between boxes and whole-image classes, before any image is labelled."""
        with self.writing() as db:
            if task == self.task:
                return
            edited = self._rows("SELECT 1 FROM images WHERE state IN ('started', 'done')")
            if edited or self._rows("SELECT 1 FROM boxes WHERE origin = 'imported' LIMIT 1"):
                raise UsageError(
                    "This project has labels for its task. For the other task, start another "
                    "project with --no-labels --out FOLDER."
                )
            # Classes that were taken from folder names are no truth for boxes.
            db.execute("DELETE FROM boxes")
            db.execute(
                "UPDATE images SET state = 'todo', class_id = NULL, score = NULL, "
                "model_labelled = 0, revision = revision + 1"
            )
            self.set_value("task", task)
            self._count_change()

    # Classes

    def classes(self) -> list[ClassRecord]:
        """The classes, in the order of a data set's labels."""
        return [ClassRecord(*row) for row in self._rows(_CLASS_COUNTS)]

    def add_class(self, name: str) -> int:
        """Add a class, and return its id."""
        with self.writing():
            self._count_change()
            return self.import_class(self._checked_name(name))

    def import_class(self, name: str) -> int:
        """Add a class under exactly the name that a data set gives it, and return its id."""
        with self.writing() as db:
            return db.execute("INSERT INTO classes (name) VALUES (?)", (name,)).lastrowid or 0

    def rename_class(self, class_id: int, name: str) -> None:
        """Give a class a name that no other has."""
        with self.writing() as db:
            self._require_classes([class_id])
            name = self._checked_name(name, class_id)
            db.execute("UPDATE classes SET name = ? WHERE id = ?", (name, class_id))
            self._count_change()

    def merge_class(self, class_id: int, into: int) -> None:
        """Give all labels of a class to another, and remove it."""
        with self.writing() as db:
            self._require_classes([class_id, into])
            if class_id == into:
                raise UsageError("A class cannot be merged into itself. Choose another.")
            ids = {"class": class_id, "into": into}
            db.execute(f"UPDATE images SET revision = revision + 1 WHERE {_HAS_CLASS}", ids)
            db.execute("UPDATE images SET class_id = :into WHERE class_id = :class", ids)
            db.execute("UPDATE boxes SET class_id = :into WHERE class_id = :class", ids)
            db.execute("DELETE FROM classes WHERE id = :class", ids)
            self._count_change()

    def delete_class(self, class_id: int) -> None:
        """Remove a class that only untouched images have."""
        with self.writing() as db:
            self._require_classes([class_id])
            ids = {"class": class_id}
            in_use = f"SELECT 1 FROM images WHERE state != 'todo' AND {_HAS_CLASS}"
            if db.execute(in_use, ids).fetchone():
                raise UsageError("This class has labels. Merge it into another, or remove them.")
            db.execute("UPDATE images SET class_id = NULL WHERE class_id = :class", ids)
            db.execute("DELETE FROM boxes WHERE class_id = :class", ids)
            db.execute("DELETE FROM classes WHERE id = :class", ids)
            self._count_change()

    def _checked_name(self, name: str, own_id: int | None = None) -> str:
        name = clean_class_name(name)
        if not 0 < len(name) <= MAX_CLASS_NAME or any(character < " " for character in name):
            raise UsageError(
                f"A class needs a name of 1 to {MAX_CLASS_NAME} characters, on a line."
            )
        others = self._rows("SELECT name FROM classes WHERE id IS NOT ?", own_id)
        for (other,) in others:
            if other.casefold() == name.casefold():
                raise UsageError(f"There is a class '{other}' already. Use it, or merge the two.")
        return name

    def _class_ids(self) -> set[int | None]:
        """What a label's `class_id` may be."""
        return {None, *(class_id for (class_id,) in self._rows("SELECT id FROM classes"))}

    def _require_classes(self, class_ids: Iterable[int | None]) -> None:
        if not self._class_ids().issuperset(class_ids):
            raise ConflictError("That class has been merged or removed. Choose another.")

    # Images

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
    ) -> list[ImageRecord]:
        """A page of images.

        Args:
            state: An `ImageState`, "unfinished", "labelled", "empty" or "problem".
            class_id: Only images that have this class.
            order: "name", or "priority" for the most instructive first.
            outlines: False leaves them out, which is quicker.
            after: Names up to this one go last, where the order is otherwise by name.
        """
        if order not in _ORDERS:
            raise UsageError(f"order cannot be '{order}'. Choose from {', '.join(_ORDERS)}.")
        ordering = _ORDERS[order].replace("name", "name <= :after, name" if after else "name")
        query = (
            f"SELECT {_IMAGE_COLUMNS} FROM images WHERE {_condition(state, class_id)} "
            f"ORDER BY {ordering} LIMIT :limit OFFSET :offset"
        )
        values = {"class": class_id, "after": after, "limit": limit, "offset": offset}
        with self.reading() as db:
            return [self._record(row, outlines) for row in db.execute(query, values).fetchall()]

    def count(self, state: str | None = None, class_id: int | None = None) -> int:
        """How many images `images` has for these filters."""
        query = f"SELECT count(*) FROM images WHERE {_condition(state, class_id)}"
        with self.reading() as db:
            return int(db.execute(query, {"class": class_id}).fetchone()[0])

    def counts(self) -> dict[str, int]:
        """The number of images in all, in each state, and with a problem."""
        query = "SELECT CASE WHEN problem IS NULL THEN state ELSE 'problem' END, count(*) "
        found = dict(self._rows(query + "FROM images GROUP BY 1"))
        counts = {str(name): found.get(name, 0) for name in (*ImageState, "problem")}
        return {"all": sum(counts.values()), **counts}

    def is_untouched(self, image_id: int) -> bool:
        """Whether an image can take proposals: no person has edited it, and it has no problem."""
        return bool(
            self._rows(f"SELECT 1 FROM images WHERE id = ? AND {_FILTERS['todo']}", image_id)
        )

    def id_of(self, name: str) -> int:
        """The id of the image with this name."""
        if rows := self._rows("SELECT id FROM images WHERE name = ?", name):
            return int(rows[0][0])
        raise NotFoundError(f"The project has no image '{name}'.")

    def path(self, image_id: int) -> Path:
        """An image's file."""
        return Path(self._resolve(os.fsdecode(self._image_row("path", image_id)[0])))

    def files(self) -> list[tuple[int, str, str, str | None]]:
        """Every image's id, name, absolute path and problem."""
        rows = self._rows("SELECT id, name, path, problem FROM images")
        return [(id, name, self._resolve(os.fsdecode(path)), why) for id, name, path, why in rows]

    def _relative(self, path: Path) -> str:
        """An absolute path as it is stored, so that a project can move together with its data."""
        with suppress(ValueError):  # on Windows no relative path leads to another drive
            return f"{_relative_folder(os.path.dirname(path), self.folder)}/{path.name}"  # noqa: PTH120
        return path.as_posix()

    def _resolve(self, stored: str) -> str:
        """The inverse of `_relative`."""
        return os.path.normpath(f"{self.folder}/{stored}" if _is_relative(stored) else stored)

    def add_image(self, image: ImageRecord, path: Path) -> None:
        """Add an image, whose `id` is chosen here."""
        columns = "name, path, state, width, height, model_labelled, splits, class_id"
        values = (
            *(image.name, os.fsencode(self._relative(path)), image.state, image.width),
            *(image.height, image.model_labelled, _json(image.splits), image.class_id),
        )
        with self.writing() as db:
            added = db.execute(f"INSERT INTO images ({columns}) VALUES (?,?,?,?,?,?,?,?)", values)
            if image.boxes:
                self._set_boxes(added.lastrowid or 0, image.boxes)

    def set_file(self, image_id: int, path: Path) -> None:
        """Record where an image's file has moved to."""
        with self.writing() as db:
            stored = os.fsencode(self._relative(path))
            db.execute("UPDATE images SET path = ? WHERE id = ?", (stored, image_id))

    def set_size(self, image_id: int, width: int, height: int) -> None:
        """Record an image's upright size in pixels."""
        with self.writing() as db:
            query = "UPDATE images SET width = ?, height = ? WHERE id = ?"
            db.execute(query, (width, height, image_id))

    def set_problem(self, image_id: int, problem: str | None) -> None:
        """Mark an image that cannot be used, or with None one that can again. Its labels stay."""
        with self.writing() as db:
            text = problem and as_text(problem)
            db.execute("UPDATE images SET problem = ? WHERE id = ?", (text, image_id))

    def _image_row(self, columns: str, image_id: int) -> Any:
        if rows := self._rows(f"SELECT {columns} FROM images WHERE id = ?", image_id):
            return rows[0]
        raise NotFoundError(f"The project has no image {image_id}. Reload the page.")

    def _record(self, row: Sequence[Any], outlines: bool) -> ImageRecord:
        id, name, state, revision, width, height, problem, by_model, splits, class_id, score = row
        query = (
            "SELECT x0, y0, x1, y1, class_id, kind, origin, score, track, area, "
            f"{'outline' if outlines else 'NULL'} FROM boxes WHERE image_id = ? ORDER BY rowid"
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
        )

    # Labels

    def save(self, image_id: int, edit: Edit) -> ImageRecord:
        """Replace an image's labels with a person's. Finishing it accepts the proposals left.

        Raises:
            ConflictError: If the image has been edited since the revision that `edit` names.
        """
        with self.writing() as db:
            image = self.image(image_id)
            if edit.revision != image.revision:
                message = f"{image.name} was changed elsewhere, so this edit was not saved."
                raise ConflictError(message, image)
            state = edit.next_state(image.state)
            self._check_suits_task(edit, state)
            self._require_classes([edit.class_id, *(box.class_id for box in edit.boxes)])
            boxes = [box.checked(_size_of(image)) for box in edit.boxes]
            if state.is_labelled:
                boxes = [_accepted(box) for box in boxes]
            self._set_boxes(image_id, boxes)
            db.execute(
                "UPDATE images SET state = ?, class_id = ?, score = NULL, model_labelled = ?, "
                "revision = revision + 1 WHERE id = ?",
                (state, edit.class_id, image.model_labelled and not edit.done, image_id),
            )
            self._count_change()
            return self.image(image_id)

    def _check_suits_task(self, edit: Edit, state: ImageState) -> None:
        if self.task == "detect":
            if edit.class_id is not None:
                raise UsageError("This project has boxes, and no class for a whole image.")
        elif edit.boxes:
            raise UsageError("This project has one class for each image, and no boxes.")
        elif state.is_labelled and edit.class_id is None:
            raise UsageError("An image needs a class before it is finished. Choose one.")

    def propose(
        self,
        image_id: int,
        boxes: Iterable[Box] = (),
        *,
        class_id: int | None = None,
        score: float | None = None,
        priority: float | None = None,
    ) -> bool:
        """Replace an image's proposals, unless a person has touched it. Returns whether it did.

        The revision stays, so an edit that is on its way still succeeds, and replaces these.
        """
        with self.writing() as db:
            if self._image_row("state", image_id)[0] != ImageState.TODO:
                return False
            known = self._class_ids()  # a class may have gone while the model ran
            kept = [replace(b, origin=Origin.PROPOSED) for b in boxes if b.class_id in known]
            self._set_boxes(image_id, kept)
            db.execute(
                "UPDATE images SET class_id = ?, score = ?, priority = coalesce(?, priority) "
                "WHERE id = ?",
                (class_id if class_id in known else None, score, priority, image_id),
            )
            return True

    def prioritise(self, priorities: Mapping[int, float]) -> None:
        """Set how instructive images are, by id. The highest is labelled first."""
        with self.writing() as db:
            rows = [(float(priority), image_id) for image_id, priority in priorities.items()]
            db.executemany("UPDATE images SET priority = ? WHERE id = ?", rows)

    def _set_boxes(self, image_id: int, boxes: Iterable[Box]) -> None:
        rows = [(image_id, *_row_from_box(box)) for box in boxes]
        with self.writing() as db:
            db.execute("DELETE FROM boxes WHERE image_id = ?", (image_id,))
            db.executemany("INSERT INTO boxes VALUES (?,?,?,?,?,?,?,?,?,?,?,?)", rows)


def as_text(name: str) -> str:
    """A file's name with any bytes that are not UTF-8 written as escapes."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


@lru_cache(maxsize=256)  # called for every image
def _relative_folder(folder: str, start: Path) -> str:
    return os.path.relpath(folder, start).replace(os.sep, "/")


def _is_relative(path: str) -> bool:
    return not os.path.isabs(path)  # noqa: PTH117 - a Path for each image would slow the start


def _condition(state: str | None, class_id: int | None) -> str:
    if state and state not in _FILTERS:
        raise UsageError(f"state cannot be '{state}'. Choose from {', '.join(_FILTERS)}.")
    by_state = _FILTERS[state] if state else "1"
    return by_state if class_id is None else f"{by_state} AND {_HAS_CLASS}"


def _size_of(image: ImageRecord) -> tuple[int, int]:
    if image.width is None or image.height is None:
        raise UsageError(f"{image.name}: has not been opened, so its size is not known.")
    return image.width, image.height


def _accepted(box: Box) -> Box:
    return replace(box, origin=Origin.ACCEPTED) if box.origin is Origin.PROPOSED else box


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _row_from_box(box: Box) -> tuple[object, ...]:
    outline = box.outline and _json(box.outline)
    return *box.box, box.class_id, box.kind, box.origin, box.score, box.track, box.area, outline


def _box_from_row(row: Sequence[Any]) -> Box:
    x0, y0, x1, y1, class_id, kind, origin, score, track, area, outline = row
    outline = outline and msgspec.json.decode(outline, type=Outline)
    return Box(
        (x0, y0, x1, y1), class_id, BoxKind(kind), Origin(origin), score, outline, track, area
    )
