"""`Store`: the edits of a studio project's images and labels, and their rules."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

import numpy as np
from msgspec.structs import replace

from boxwood.data.dataset import SAMPLE_KINDS, TaskName
from boxwood.data.project.dataset import REPLACED, RESIZED
from boxwood.data.project.reader import FILTERS
from boxwood.data.project.records import (
    Box,
    Edit,
    ImageRecord,
    ImageState,
    Origin,
)
from boxwood.errors import ConflictError, NotFoundError, UsageError
from boxwood.labelling.class_store import ClassStore, as_json
from boxwood.structures.boxes import iou

_SAME_OBJECT_IOU = 0.6


class Store(ClassStore):
    """An open project. Each change is one transaction, which is on the disk when it returns."""

    # Settings

    def set_path(self, key: str, path: Path) -> None:
        """Store an absolute path, whose name need not be UTF-8."""
        self.set_value(key, quote(self._relative(path), errors="surrogateescape"))

    def set_task(self, task: TaskName) -> None:
        """Choose between boxes and whole-image classes, before any image is labelled."""
        if task != self.task:
            self.restart(task)

    def has_work(self) -> bool:
        """Whether it has labels other than proposals and imported classes of whole images."""
        query = (
            "SELECT 1 FROM images WHERE state = 'done' OR state = 'imported' AND revision > 0 "
            "OR state = 'started' AND class_id IS NOT NULL "
            "UNION ALL SELECT 1 FROM boxes WHERE origin != 'proposed' LIMIT 1"
        )
        return bool(self._rows(query))

    def has_tracks(self) -> bool:
        """Whether any box has a track id."""
        return bool(self._rows("SELECT 1 FROM boxes WHERE track IS NOT NULL LIMIT 1"))

    def has_rotated_boxes(self) -> bool:
        """Whether any box is rotated."""
        return bool(self._rows("SELECT 1 FROM boxes WHERE rotated_box IS NOT NULL LIMIT 1"))

    def restart(self, task: TaskName) -> None:
        """Make every image untouched, for this task. It is refused where work would be lost."""
        with self.writing() as db:
            if self.has_work():
                raise UsageError(
                    "This project has labels for its task. For the other task, start another "
                    "project with --no-labels --out FOLDER."
                )
            # Classes that were taken from folder names do not apply to boxes.
            db.execute("DELETE FROM boxes")
            db.execute("UPDATE classes SET since = 0")
            db.execute(
                "UPDATE images SET state = 'todo', class_id = NULL, score = NULL, "
                "model_labelled = 0, revision = revision + 1"
            )
            self.set_value("task", task)
            self.set_value("fresh_starts", self.get_value("fresh_starts", 0) + 1)
            self._count_change()

    # Images

    def counts(self) -> dict[str, int]:
        """The number of images in all, in each state, with a problem, and unchecked."""
        query = "SELECT CASE WHEN problem IS NULL THEN state ELSE 'problem' END, count(*) "
        found = dict(self._rows(query + "FROM images GROUP BY 1"))
        counts = {str(name): found.get(name, 0) for name in (*ImageState, "problem")}
        return {"all": sum(counts.values()), **counts, "unchecked": self.count("unchecked")}

    def is_untouched(self, image_id: int) -> bool:
        """Whether an image can take proposals: no person has edited it, and it has no problem."""
        return bool(
            self._rows(f"SELECT 1 FROM images WHERE id = ? AND {FILTERS['todo']}", image_id)
        )

    def proposable_revision(self, image_id: int) -> int | None:
        """An image's revision if it can take proposals: it is untouched, or lacks a class."""
        query = f"SELECT revision FROM images WHERE id = ? AND {FILTERS['proposable']}"
        rows = self._rows(query, image_id)
        return int(rows[0][0]) if rows else None

    def has_outlines(self, image_id: int) -> bool:
        """Whether any box of an image has an outline."""
        query = "SELECT 1 FROM boxes WHERE image_id = ? AND outline IS NOT NULL LIMIT 1"
        return bool(self._rows(query, image_id))

    def id_of(self, name: str) -> int:
        """The id of the image with this name."""
        if rows := self._rows("SELECT id FROM images WHERE name = ?", name):
            return int(rows[0][0])
        raise NotFoundError(f"The project has no image '{name}'.")

    def files(self) -> list[tuple[int, str, str, str | None]]:
        """Every image's id, name, absolute path and problem."""
        rows = self._rows("SELECT id, name, path, problem FROM images")
        return [(id, name, self._resolve(os.fsdecode(path)), why) for id, name, path, why in rows]

    def replaced(self) -> dict[int, bool]:
        """For each image whose file has changed, whether its size in pixels is still the same."""
        query = "SELECT id, problem FROM images WHERE problem = ? OR instr(problem, ?)"
        return {id: problem == REPLACED for id, problem in self._rows(query, REPLACED, RESIZED)}

    def edited_files(self) -> list[ImageRecord]:
        """The images that are not untouched, with only their states, problems and fingerprints."""
        columns = "id, name, state, problem, file_size, checksum"
        rows = self._rows(f"SELECT {columns} FROM images WHERE state != 'todo'")
        return [
            ImageRecord(id, name, ImageState(state), problem=why, file_size=size, checksum=checksum)
            for id, name, state, why, size, checksum in rows
        ]

    def _relative(self, path: Path) -> str:
        """An absolute path as it is stored, so that a project can move together with its data."""
        with suppress(ValueError):  # on Windows no relative path leads to another drive
            return f"{_relative_folder(os.path.dirname(path), self.folder)}/{path.name}"  # noqa: PTH120
        return path.as_posix()

    def add_image(self, image: ImageRecord, path: Path) -> None:
        """Add an image, whose `id` is chosen here."""
        columns = "name, path, state, width, height, model_labelled, splits, class_id"
        values = (
            *(image.name, os.fsencode(self._relative(path)), image.state, image.width),
            *(image.height, image.model_labelled, as_json(image.splits), image.class_id),
        )
        with self.writing() as db:
            added = db.execute(f"INSERT INTO images ({columns}) VALUES (?,?,?,?,?,?,?,?)", values)
            if image.boxes:
                self._set_boxes(added.lastrowid or 0, image.boxes)

    def set_file(self, image_id: int, path: Path) -> None:
        """Record where an image's file has moved to."""
        self._update(image_id, path=os.fsencode(self._relative(path)))

    def set_size(self, image_id: int, width: int, height: int) -> None:
        """Record an image's upright size in pixels."""
        self._update(image_id, width=width, height=height)

    def set_fingerprint(self, image_id: int, file_size: int, checksum: int | None = None) -> None:
        """Record which file an image's labels are for."""
        self._update(image_id, file_size=file_size, checksum=checksum)

    def clear(self, image_id: int) -> None:
        """Remove an image's labels and proposals, since its file holds another image now."""
        with self.writing():
            self._set_boxes(image_id, ())
            revision = self._image_row("revision", image_id)[0] + 1
            self._update(image_id, state=ImageState.TODO, revision=revision, model_labelled=False)
            self._update(image_id, class_id=None, score=None, checksum=None, file_size=None)
            self._update(image_id, author=None)
            self._count_change()

    def set_problem(self, image_id: int, problem: str | None) -> None:
        """Mark an image that cannot be used, or with None one that can again. Its labels stay."""
        self._update(image_id, problem=problem and as_text(problem))

    def _update(self, image_id: int, **values: object) -> None:
        columns = ", ".join(f"{column} = :{column}" for column in values)
        with self.writing() as db:
            db.execute(f"UPDATE images SET {columns} WHERE id = :id", values | {"id": image_id})

    # Labels

    def save(self, image_id: int, edit: Edit) -> ImageRecord:
        """Replace an image's labels with a person's. Finishing it accepts the proposals left.

        An edit that its author has saved or outdated already changes nothing.

        Raises:
            ConflictError: If another author has edited it since the revision that `edit` names.
        """
        with self.writing() as db:
            image = self.image(image_id)
            query = "SELECT sequence, revision FROM last_edits WHERE image_id = ? AND author = ?"
            sequence, revision = db.execute(query, (image_id, edit.author)).fetchone() or (-1, 0)
            if edit.sequence <= sequence:
                return image
            if max(edit.revision, revision) != image.revision:
                message = f"{image.name} was changed elsewhere, so this edit was not saved."
                raise ConflictError(message, image)
            self._apply(image, edit)
            if edit.author is not None:
                last_edit = image_id, edit.author, edit.sequence, image.revision + 1
                db.execute("REPLACE INTO last_edits VALUES (?,?,?,?)", last_edit)
            self._count_change()
            return self.image(image_id)

    def _apply(self, image: ImageRecord, edit: Edit) -> None:
        state, finished_for = edit.next_state(image.state), edit.finished_for
        self._check_suits_task(edit, state)
        if finished_for is None:
            finished_for = self.newest_since if edit.done else image.finished_for
        class_id = self.merged_classes().get(edit.class_id or 0, edit.class_id)
        if state is ImageState.TODO and class_id not in self.class_ids():
            class_id = None  # it was only proposed
        points = len(skeleton.names) if (skeleton := self.skeleton) else 0
        boxes = [b.checked(_size_of(image), points) for b in self._with_current_classes(edit.boxes)]
        self._require_classes([class_id, *(box.class_id for box in boxes)])
        unchecked = self._unchecked_classes(state, finished_for)
        accepted = self._unchecked_classes(image.state, image.finished_for) - unchecked
        boxes = [_accepted(box) if box.class_id in accepted else box for box in boxes]
        kept = [b for b in boxes if b.origin is not Origin.PROPOSED or b.class_id in unchecked]
        self._set_boxes(image.id, kept)
        self._update(
            image.id,
            state=state,
            finished_for=finished_for,
            class_id=class_id,
            score=None,
            model_labelled=image.model_labelled and not edit.done,
            revision=image.revision + 1,
            author=edit.author,
        )

    def _check_suits_task(self, edit: Edit, state: ImageState) -> None:
        if SAMPLE_KINDS[self.task].has_boxes:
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
    ) -> bool:
        """Replace an image's proposals, unless a person is at work on it. Returns whether it did.

        A labelled image gets only those of the classes that it is not finished for. The revision
        stays, so an edit that is on its way still succeeds, and replaces these.
        """
        with self.writing():
            image = self.image(image_id)
            wanted = self._unchecked_classes(image.state, image.finished_for)
            if image.state is ImageState.STARTED or not wanted:
                return False
            # A class may have gone while the model ran.
            proposals = self._with_current_classes(
                replace(b, origin=Origin.PROPOSED) for b in boxes
            )
            labels = image.labels
            kept = [b for b in proposals if b.class_id in wanted and not _repeats(b, labels)]
            self._set_boxes(image_id, [*labels, *kept])
            self._update(image_id, class_id=class_id if class_id in wanted else None, score=score)
            return True

    def prioritise(self, priorities: Mapping[int, float]) -> None:
        """Set how informative images are, by id. The highest is labelled first."""
        with self.writing() as db:
            rows = [(float(priority), image_id) for image_id, priority in priorities.items()]
            db.executemany("UPDATE images SET priority = ? WHERE id = ?", rows)

    def _set_boxes(self, image_id: int, boxes: Iterable[Box]) -> None:
        rows = [(image_id, *_row_from_box(box)) for box in boxes]
        with self.writing() as db:
            db.execute("DELETE FROM boxes WHERE image_id = ?", (image_id,))
            db.executemany("INSERT INTO boxes VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?)", rows)


def as_text(name: str) -> str:
    """A file's name with any bytes that are not UTF-8 written as escapes."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


@lru_cache(maxsize=256)  # called for every image
def _relative_folder(folder: str, start: Path) -> str:
    return os.path.relpath(folder, start).replace(os.sep, "/")


def _size_of(image: ImageRecord) -> tuple[int, int]:
    if image.width is None or image.height is None:
        raise UsageError(f"{image.name}: has not been opened, so its size is not known.")
    return image.width, image.height


def _repeats(box: Box, labels: Iterable[Box]) -> bool:
    corners = np.array([label.box for label in labels]).reshape(-1, 4)
    return bool((iou(np.array([box.box]), corners) >= _SAME_OBJECT_IOU).any())


def _accepted(box: Box) -> Box:
    return replace(box, origin=Origin.ACCEPTED) if box.origin is Origin.PROPOSED else box


def _row_from_box(box: Box) -> tuple[object, ...]:
    shapes = (as_json(s) if s else None for s in (box.outline, box.rotated_box, box.keypoints))
    return *box.box, box.class_id, box.kind, box.origin, box.score, box.track, box.area, *shapes
