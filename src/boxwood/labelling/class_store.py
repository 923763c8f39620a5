"""`ClassStore`: adding, renaming, merging and deleting the classes of a studio project."""

import sqlite3
from collections.abc import Iterable
from contextlib import AbstractContextManager

import msgspec
from msgspec.structs import replace

from boxwood.data.dataset import SAMPLE_KINDS
from boxwood.data.names import clean_class_name
from boxwood.data.project.reader import FILTERS, ProjectReader
from boxwood.data.project.records import (
    Box,
    ImageState,
    Origin,
)
from boxwood.errors import ConflictError, UsageError

MAX_CLASS_NAME = 200  # characters


class ClassStore(ProjectReader):
    """The transactions of `Store`, and its edits of classes."""

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        """A block whose changes are saved together, or not at all."""
        return self._database.transaction(write=True)

    def set_value(self, key: str, value: object) -> None:
        """Store anything that can be written as JSON."""
        with self.writing() as db:
            db.execute("REPLACE INTO settings VALUES (?, ?)", (key, as_json(value)))

    def _count_change(self) -> None:
        self.set_value("changes", self.changes + 1)

    def _count_relabelling(self) -> None:
        """Count a change to what finished images teach, which raises no image's revision."""
        self.set_value("relabellings", self.get_value("relabellings", 0) + 1)
        self._count_change()

    def add_class(self, name: str) -> int:
        """Add a class, and return its id. No image that has boxes is finished for it yet."""
        with self.writing() as db:
            self._count_change()
            class_id = self.import_class(self._checked_name(name))
            if SAMPLE_KINDS[self.task].has_boxes:
                db.execute("UPDATE classes SET since = id WHERE id = ?", (class_id,))
            return class_id

    def finish_class(self, class_id: int) -> None:
        """Record that no labelled image has an object of this class without a box."""
        with self.writing() as db:
            self._require_classes([class_id])
            db.execute("UPDATE classes SET since = 0 WHERE id = ?", (class_id,))
            db.execute(
                "DELETE FROM boxes WHERE class_id = ? AND origin = 'proposed' "
                f"AND image_id IN (SELECT id FROM images WHERE {FILTERS['labelled']})",
                (class_id,),
            )
            self._count_relabelling()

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
        """Give all labels of a class to another, and remove it.

        No revision changes, since an edit that still names the class is saved with the other.
        An image is finished for the result only if it was for both.
        """
        with self.writing() as db:
            self._require_classes([class_id, into])
            if class_id == into:
                raise UsageError("A class cannot be merged into itself. Choose another.")
            ids = {"class": class_id, "into": into}
            since = "SELECT max(since) FROM classes WHERE id IN (:class, :into)"
            db.execute(f"UPDATE classes SET since = ({since}) WHERE id = :into", ids)
            db.execute("UPDATE merged_classes SET into_id = :into WHERE into_id = :class", ids)
            db.execute("INSERT INTO merged_classes VALUES (:class, :into)", ids)
            self._count_relabelling()
            db.execute("UPDATE images SET class_id = :into WHERE class_id = :class", ids)
            db.execute("UPDATE boxes SET class_id = :into WHERE class_id = :class", ids)
            db.execute("DELETE FROM classes WHERE id = :class", ids)

    def delete_class(self, class_id: int) -> None:
        """Remove a class that only proposals have."""
        with self.writing() as db:
            self._require_classes([class_id])
            ids = {"class": class_id}
            if any(one.total for one in self.classes() if one.id == class_id):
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

    def class_ids(self) -> frozenset[int]:
        """The ids of the classes. It is quicker than `classes`, which counts their labels."""
        return frozenset(class_id for (class_id,) in self._rows("SELECT id FROM classes"))

    @property
    def newest_since(self) -> int:
        """The `finished_for` of an image that is finished for every class."""
        return int(self._rows("SELECT coalesce(max(since), 0) FROM classes")[0][0])

    def merged_classes(self) -> dict[int, int]:
        """For the id of each class that was merged away, that of the class that it is now."""
        return dict(self._rows("SELECT id, into_id FROM merged_classes"))

    def _unchecked_classes(self, state: ImageState, finished_for: int) -> set[int | None]:
        """The classes that an image is not finished for, and so may have proposals of."""
        if not state.is_labelled:
            return {None, *self.class_ids()}
        return {id for (id,) in self._rows("SELECT id FROM classes WHERE since > ?", finished_for)}

    def _with_current_classes(self, boxes: Iterable[Box]) -> list[Box]:
        """Boxes from before a merge as they are after it, without proposals of deleted classes."""
        merged, known = self.merged_classes(), {None, *self.class_ids()}
        boxes = (replace(b, class_id=merged.get(b.class_id or 0, b.class_id)) for b in boxes)
        return [box for box in boxes if box.class_id in known or box.origin is not Origin.PROPOSED]

    def _require_classes(self, class_ids: Iterable[int | None]) -> None:
        if not {None, *self.class_ids()}.issuperset(class_ids):
            raise ConflictError("That class has been merged or removed. Choose another.")


def as_json(value: object) -> str:
    """A value as the project's file stores it."""
    return msgspec.json.encode(value).decode()
