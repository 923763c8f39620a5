"""A studio project's review queue: the suspects of an audit, for a person to fix or dismiss.

Only dismissals are recorded. A suspect counts as fixed for as long as its image's labels no longer
show the mistake, so a correction by hand takes it off the queue, and undoing that puts it back.
"""

import threading
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Future
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from boxwood.data.project.dataset import labelled_dataset, moved_box
from boxwood.data.project.records import Box, BoxKind, Corners, Edit, ImageRecord, Origin
from boxwood.errors import BoxwoodError, Cancelled, DataError, NotFoundError, UsageError
from boxwood.labelling.project import Project
from boxwood.labelling.store import Store, as_text
from boxwood.metrics.suspects import Suspect, SuspectKind
from boxwood.models.time_budget import limit_seconds
from boxwood.runtime.events import Progress
from boxwood.runtime.worker import Job
from boxwood.structures.boxes import ioa, iou
from boxwood.tasks.audit import too_few_images
from boxwood.tasks.checking import AUDIT_MINUTES as AUDIT_MINUTES
from boxwood.tasks.checking import audit_dataset

MAX_SUSPECTS = 500  # of one audit
_KEY = "audit"  # of the queue among the store's values
_SAME_OBJECT = 0.5  # IoU, or the share of a box that lies in an ignore region
_SAME_LABEL = 0.3  # IoU of a box with itself after a nudge


class _Entry(Struct, frozen=True):
    """A suspect, by the ids of its image and classes, which renaming does not change."""

    id: int
    image: int
    kind: SuspectKind
    score: float
    box: Corners | None
    class_id: int | None
    suggested_class_id: int
    suggested_box: Corners | None
    is_dismissed: bool = False

    def repeats(self, other: Self) -> bool:
        """Whether two audits found the same suspect, though their models' boxes differ a little."""
        if (self.image, self.kind, self.class_id) != (other.image, other.kind, other.class_id):
            return False
        return (
            not self.box or iou(np.array([self.box]), np.array([other.box])).item() >= _SAME_OBJECT
        )

    def after_merges(self, merged: Mapping[int, int]) -> Self:
        """The suspect with the classes that its own have been merged into."""
        return replace(
            self,
            class_id=merged.get(self.class_id or 0, self.class_id),
            suggested_class_id=merged.get(self.suggested_class_id, self.suggested_class_id),
        )

    def applies(self, class_ids: Collection[int]) -> bool:
        """False once a class of it is deleted, or the two that were confused are one."""
        if self.kind is not SuspectKind.LOOSE and self.class_id == self.suggested_class_id:
            return False
        return {self.class_id, self.suggested_class_id} <= {None, *class_ids}

    def on(self, image: ImageRecord) -> Self | None:
        """The suspect as the image's labels have it now; None if they no longer show the mistake.

        A box that was only nudged still has the wrong class, and is loose until it is nearer to the
        suggested box than to where it was.
        """
        if not (self.box and self.suggested_box):
            return self if image.class_id == self.class_id else None
        if self.kind is SuspectKind.MISSING:
            return None if any(_covers(box, self.box) for box in image.labels) else self
        objects = [box for box in image.labels if box.kind is BoxKind.OBJECT]
        objects.sort(key=lambda box: box.class_id != self.class_id)  # for two in one place
        corners = np.array([box.box for box in objects]).reshape(-1, 4)
        to_old, to_suggested = iou(np.array([self.box, self.suggested_box]), corners)
        if to_old.max(initial=0) < _SAME_LABEL:
            return None
        row = int(to_old.argmax())
        label = objects[row]
        if self.kind is not SuspectKind.LOOSE:
            is_wrong = label.class_id == self.class_id
            return replace(self, box=label.box, suggested_box=label.box) if is_wrong else None
        if to_suggested[row] > to_old[row] or label.class_id is None:
            return None
        class_id = label.class_id
        return replace(self, box=label.box, class_id=class_id, suggested_class_id=class_id)

    def fix(self, image: ImageRecord) -> Edit:
        """The edit that corrects the image, for a suspect that `on` has given."""
        if not (self.box and self.suggested_box):
            return Edit(image.revision, class_id=self.suggested_class_id)
        boxes = list(image.boxes)
        if self.kind is SuspectKind.MISSING:
            boxes.append(Box(self.suggested_box, self.suggested_class_id, origin=Origin.ACCEPTED))
        else:
            label = next(
                b for b in image.labels if (b.box, b.class_id) == (self.box, self.class_id)
            )
            fixed = replace(label, class_id=self.suggested_class_id, origin=Origin.ACCEPTED)
            boxes[boxes.index(label)] = moved_box(fixed, self.suggested_box)
        return Edit(image.revision, tuple(boxes))


class _Queue(Struct, frozen=True):
    """What the project keeps of its audits."""

    entries: tuple[_Entry, ...] = ()  # the last audit's, the likeliest first
    earlier: tuple[_Entry, ...] = ()  # dismissed in audits before that
    images: int = 0  # that the last audit examined
    notes: tuple[str, ...] = ()
    next_id: int = 1  # so that a stale page cannot act on another audit's suspect


class AuditState(StrEnum):
    """The state of the latest audit."""

    IDLE = auto()
    RUNNING = auto()
    FAILED = auto()
    DONE = auto()


class ReviewStatus(NamedTuple):
    """The latest audit and the review queue, at one moment."""

    state: AuditState
    error: str | None
    progress: Progress | None
    images: int  # that the last finished audit examined
    notes: tuple[str, ...]
    fixed: int
    dismissed: int
    suspects: list[dict[str, Any]]  # the open ones, the likeliest first
    kept: list[dict[str, Any]]  # the dismissed ones, of earlier audits too


class Review:
    """Audits a project's finished images in the background, and keeps the suspects in it."""

    def __init__(self, project: Project) -> None:
        self._project, self._store = project, project.store
        self._job: Job[_Queue] | None = None
        self._error: str | None = None
        self._lock = threading.RLock()

    def start(self, minutes: float = AUDIT_MINUTES, **options: Any) -> None:
        """Start an audit, unless one is running. Its suspects replace the queue's when it ends.

        Args:
            options: As for `check`, such as `method` and its settings.
        """
        limit_seconds(minutes)  # refuses a bad number here, and not in the background
        if cause := too_few_images(labelled_dataset(self._store, check_images=False)):
            raise UsageError(cause)
        with self._lock:
            if self._job is None:
                options["minutes"] = minutes
                job = self._project.worker.submit(_audit_project, self._store.folder, options)
                self._job, self._error = job, None
                job.future.add_done_callback(self._finish)

    def cancel(self) -> None:
        """Stop a running audit. The queue stays as it was."""
        if job := self._job:
            job.cancel()

    def status(self) -> ReviewStatus:
        """The audit's state and the open suspects."""
        with self._lock, self._store.reading():
            job, error, queue = self._job, self._error, self._load()
            names = self._class_names()
            entries = [e for e in queue.entries if not e.is_dismissed and e.applies(names)]
            kept = [
                e for e in (*queue.entries, *queue.earlier) if e.is_dismissed and e.applies(names)
            ]
            images = {id: self._store.image(id) for id in {e.image for e in (*entries, *kept)}}
        still_open = filter(None, (entry.on(images[entry.image]) for entry in entries))
        suspects = [_describe(entry, images[entry.image], names) for entry in still_open]
        kept = [entry.on(images[entry.image]) or entry for entry in kept]
        if job:
            state = AuditState.RUNNING
        elif error:
            state = AuditState.FAILED
        else:
            state = AuditState.DONE if queue.images else AuditState.IDLE
        progress = job.progress if job else None
        return ReviewStatus(
            *(state, error, progress, queue.images, queue.notes),
            fixed=len(entries) - len(suspects),
            dismissed=len(kept),
            suspects=suspects,
            kept=[_describe(entry, images[entry.image], names) for entry in kept],
        )

    def fix(self, suspect_id: int) -> None:
        """Apply a suspect's suggested fix, as an edit of its image."""
        entry = _find(self._load().entries, suspect_id)
        image = self._store.image(entry.image)
        current = entry.on(image) if entry.applies(self._store.class_ids()) else None
        if current is None:
            raise UsageError(f"{image.name}: has changed since the audit, so it was left as it is.")
        self._project.save(image.id, current.fix(image))

    def set_dismissed(self, suspect_id: int, is_dismissed: bool) -> None:
        """Record that a label is right, so that no audit raises it again; or take that back."""
        with self._store.writing():
            queue = self._load()
            entry = _find((*queue.entries, *queue.earlier), suspect_id)
            entries = queue.entries if entry in queue.entries else (entry, *queue.entries)
            changed = replace(entry, is_dismissed=is_dismissed)
            entries = tuple(changed if one is entry else one for one in entries)
            earlier = tuple(one for one in queue.earlier if one is not entry)
            self._store.set_value(_KEY, replace(queue, entries=entries, earlier=earlier))

    def _load(self) -> _Queue:
        return self._after_merges(msgspec.convert(self._store.get_value(_KEY, {}), _Queue))

    def _after_merges(self, queue: _Queue) -> _Queue:
        merged = self._store.merged_classes()
        entries = tuple(entry.after_merges(merged) for entry in queue.entries)
        earlier = tuple(entry.after_merges(merged) for entry in queue.earlier)
        return replace(queue, entries=entries, earlier=earlier)

    def _class_names(self) -> dict[int, str]:
        return {one.id: one.name for one in self._store.classes()}

    def _finish(self, future: Future[_Queue]) -> None:
        with self._lock:
            try:
                found = self._after_merges(future.result())
                with self._store.writing():
                    self._store.set_value(_KEY, _next_queue(self._load(), found))
            except Cancelled:
                pass
            except BoxwoodError as error:
                self._error = as_text(str(error))
            finally:
                self._job = None


def _audit_project(folder: Path, options: Mapping[str, Any]) -> _Queue:
    """Audit a project's labelled images. This runs in the background process."""
    with Store(folder, snapshot=True) as store:
        data = labelled_dataset(store)
        class_ids = {one.name: one.id for one in store.classes()}
        audit = audit_dataset(data, **options).audit
        assert audit
        if not audit.images:
            raise DataError(" ".join(audit.notes))
        entries = tuple(
            _Entry(
                id=rank,
                image=store.id_of(suspect.file),
                kind=suspect.kind,
                score=suspect.score,
                box=suspect.box,
                class_id=None if suspect.name is None else class_ids[suspect.name],
                suggested_class_id=class_ids[suspect.suggested_name],
                suggested_box=suspect.suggested_box,
            )
            for rank, suspect in enumerate(audit.suspects[:MAX_SUSPECTS])
        )
    notes = list(audit.notes)
    if len(audit.suspects) > MAX_SUSPECTS:
        notes.append(f"These are the first {MAX_SUSPECTS} suspects. Audit again after fixing them.")
    return _Queue(entries, images=audit.images, notes=tuple(notes))


def _next_queue(last: _Queue, found: _Queue) -> _Queue:
    """A new audit's queue, with fresh ids and without the suspects that were dismissed before."""
    earlier = (*last.earlier, *(entry for entry in last.entries if entry.is_dismissed))
    new = [entry for entry in found.entries if not any(map(entry.repeats, earlier))]
    entries = tuple(replace(entry, id=id) for id, entry in enumerate(new, last.next_id))
    return replace(found, entries=entries, earlier=earlier, next_id=last.next_id + len(entries))


def _find(entries: Iterable[_Entry], suspect_id: int) -> _Entry:
    for entry in entries:
        if entry.id == suspect_id:
            return entry
    raise NotFoundError(f"There is no suspect {suspect_id}. A newer audit may have replaced it.")


def _covers(label: Box, place: Corners) -> bool:
    overlap = iou if label.kind is BoxKind.OBJECT else ioa
    return bool(overlap(np.array([place]), np.array([label.box])).item() >= _SAME_OBJECT)


def _describe(entry: _Entry, image: ImageRecord, names: Mapping[int, str]) -> dict[str, Any]:
    name = None if entry.class_id is None else names[entry.class_id]
    suggested = names[entry.suggested_class_id], entry.suggested_box
    suspect = Suspect(image.name, entry.kind, entry.score, entry.box, name, *suggested)
    return {"id": entry.id, "image": image.id, **suspect.as_dict()}
