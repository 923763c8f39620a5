"""Opening a studio project, and editing its labels."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from boxwood.data.project.dataset import REPLACED, fingerprint, has_other_file, replacement_problem
from boxwood.data.project.location import (
    as_project,
    find_project,
    new_project_folder,
)
from boxwood.data.project.records import Edit as Edit
from boxwood.data.project.records import ImageRecord, ImageState
from boxwood.data.project.records import NonNegativeInt as NonNegativeInt
from boxwood.errors import DataError, OutputError, PictureError, UsageError
from boxwood.io.files import expand_home, reporting_write_errors
from boxwood.io.images import Rgb, read_header, read_image
from boxwood.labelling import importing, setting_up
from boxwood.labelling.previews import Previews, PreviewSize, media_type
from boxwood.labelling.store import Store, as_text
from boxwood.labelling.wording import for_page
from boxwood.runtime.events import EventHandler, listening
from boxwood.runtime.text import abbreviate
from boxwood.runtime.worker import Worker

log = logging.getLogger(__name__)

MAX_PAGE = 500  # images in one answer


class Project:
    """An open studio project. Any thread may use it, and each edit is saved before it returns."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.on_edit: list[Callable[[], object]] = []
        self.worker = Worker()  # runs trainings and audits in turn
        self.on_close: list[Callable[[], object]] = [self.worker.close]
        self._previews = Previews()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the background work, and close the file."""
        with ExitStack() as stack:
            stack.callback(self.store.close)
            while self.on_close:
                stack.callback(self.on_close.pop(0))

    def lock(self) -> None:
        """Keep a second studio from training in this project, until it is closed."""
        lock = FileLock(self.store.folder / ".lock", timeout=0, thread_local=False)
        with reporting_write_errors(self.store.folder):
            try:
                lock.acquire()
            except Timeout:
                raise OutputError(
                    f"{self.store.folder}: is open in another studio. Use that one, or stop it."
                ) from None
        self.on_close.insert(0, lock.release)

    def describe(self) -> dict[str, Any]:
        """Its name, task, classes and progress."""
        store = self.store
        with store.reading():
            source = store.source or store.folder
            return {
                "name": as_text(source.name),
                "folder": as_text(str(store.folder)),
                "source": as_text(str(source)),
                "task": store.task,
                "classes": store.classes(),
                "skeleton": store.skeleton,
                "has_rotated_boxes": store.has_rotated_boxes(),
                "merged": store.merged_classes(),
                "replaced": store.replaced(),
                "counts": store.counts(),
                "notes": [for_page(note, store) for note in store.get_value("notes", [])],
                "skipped_videos": store.get_value("skipped_videos", []),
                "has_work": store.has_work(),
                "unconfirmed_origin": setting_up.unconfirmed_origin(store),
                "changes": store.changes,
            }

    def page(
        self,
        state: str | None,
        class_id: int | None,
        order: str,
        offset: int,
        limit: int,
        search: str = "",
    ) -> dict[str, Any]:
        """A page of the `images` that fit the filters of `Store.images`, and their `total`.

        `counts` has the total for each state that could be asked for, with the other filters.
        Outlines can be large and are left out, so `outlined` has the ids of the images with any.
        """
        _check_page(limit)
        with self.store.reading():
            images = self.store.images(
                state, class_id, order, offset, limit, outlines=False, search=search
            )
            counts = self.store.count_by_filter(class_id, search)
            outlined = [one.id for one in images if one.boxes and self.store.has_outlines(one.id)]
        total = counts[state or "all"]
        return {"total": total, "counts": counts, "images": images, "outlined": outlined}

    def next_images(self, after: int | None = None, count: int = 1) -> list[ImageRecord]:
        """Images to finish, other than `after`: the most informative, or else the next by name."""
        _check_page(count)
        name = "" if after is None else self.store.image(after).name
        while True:
            found = self.store.images("open", order="priority", limit=count + 1, after=name)
            opened = [self.image(image.id) for image in found if image.id != after][:count]
            if not any(image.problem for image in opened):  # those that have one are now marked
                return opened

    def image(self, image_id: int) -> ImageRecord:
        """An image with its size and labels. One that cannot be opened has a `problem`."""
        image, path = self.store.image(image_id), self.store.path(image_id)
        with suppress(PictureError), self._marking_problems(image_id, path):
            size = read_header(path)[:2]
            if problem := replacement_problem(image, path, size):
                raise PictureError(problem)
            if image.state is ImageState.TODO and has_other_file(image, path):
                self._clear_if_untouched(image_id)
            if self.store.image(image_id).checksum is None:
                self.store.set_fingerprint(image_id, *fingerprint(path))
            if image.problem:
                read_image(path)  # a truncated file has a good header
            if size != (image.width, image.height):
                self.store.set_size(image_id, *size)
            if image.problem:
                self.store.set_problem(image_id, None)
        return self.store.image(image_id)

    def _clear_if_untouched(self, image_id: int) -> None:
        with self.store.writing():
            if self.store.image(image_id).state is ImageState.TODO:
                self.store.clear(image_id)

    def label_afresh(self, image_id: int) -> ImageRecord:
        """Remove the labels of an image whose file was replaced."""
        image, path = self.store.image(image_id), self.store.path(image_id)
        if not replacement_problem(image, path, read_header(path)[:2]):
            raise UsageError(f"{image.name}: its file is the one that was labelled.")
        with self.editing():
            self.store.clear(image_id)
        return self.image(image_id)

    def keep_labels(self, image_id: int | None = None) -> None:
        """Take the labels of an image whose file has changed, or of all such, for the new file."""
        with self.editing(), self.store.writing():
            for id, _, path, problem in self.store.files():
                if problem == REPLACED and image_id in (None, id):
                    self.store.set_fingerprint(id, *fingerprint(Path(path)))
                    self.store.set_problem(id, None)

    def check_files(self) -> None:
        """Mark the edited and imported images whose files have been replaced, or restored."""
        with self.store.writing():
            for image in self.store.edited_files():
                id, path = image.id, self.store.path(image.id)
                with suppress(OSError, PictureError):  # a file that has gone is marked already
                    if image.problem == REPLACED or has_other_file(image, path):
                        self.image(id)
                    elif image.file_size is None and image.state is ImageState.IMPORTED:
                        self.store.set_fingerprint(id, path.stat().st_size)  # reading all is slow
                    elif image.file_size is None:
                        self.store.set_fingerprint(id, *fingerprint(path))

    def read(self, image_id: int) -> Rgb:
        """An image's upright (H, W, 3) pixels."""
        path = self.store.path(image_id)
        with self._marking_problems(image_id, path):
            return read_image(path)

    def preview(self, image_id: int, size: PreviewSize) -> tuple[bytes, str]:
        """An image as a file that a browser shows, and that file's media type."""
        path = self.store.path(image_id)
        with self._marking_problems(image_id, path):
            encoded = self._previews.get(path, size)
        return encoded, media_type(encoded)

    @contextmanager
    def _marking_problems(self, image_id: int, path: Path) -> Iterator[None]:
        try:
            yield
        except PictureError as error:
            cause = str(error).removeprefix(f"{path}: ")
            exists = os.path.exists(path)  # noqa: PTH110 - Path.exists may raise
            self.store.set_problem(image_id, cause if exists else importing.REMOVED)
            raise

    def save(self, image_id: int, edit: Edit) -> ImageRecord:
        """Replace an image's labels, as `Store.save` does."""
        image = self.store.image(image_id)
        if image.checksum is None and (problem := self.image(image_id).problem):
            raise PictureError(f"{image.name}: {problem}")
        with self.editing():
            return self.store.save(image_id, edit)

    def rescan(self) -> None:
        """Add the images and videos that are new in its folder, and mark those that are gone."""
        with self.editing():
            importing.rescan(self.store)
            self.check_files()

    def take_frames(self) -> None:
        """Add frames of the videos that were left out of a labelled set."""
        with self.editing():
            importing.set_most_frames(self.store, importing.MOST_FRAMES)
            importing.rescan(self.store)

    @contextmanager
    def editing(self) -> Iterator[None]:
        """A block that changes the store. The `on_edit` callbacks run after it."""
        yield
        for callback in self.on_edit:
            try:
                callback()
            except Exception:  # the edit is saved, and must be acknowledged
                log.exception("A task that follows edits failed.")


def _check_page(count: int) -> None:
    if not 0 <= count <= MAX_PAGE:
        raise UsageError(f"Ask for 0 to {MAX_PAGE} images at a time; got {count}.")


def open_project(
    data: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    labels: bool = True,
    most: int | None = None,
    on_event: EventHandler | None = None,
    **read_options: Any,
) -> Project:
    """Open the studio project of some data, and make it if there is none. The data is not changed.

    Args:
        data: A folder or zip of images and videos, a video, a labelled data set, or a project.
        out: The project's folder. By default it is NAME-studio, beside the data.
        labels: False starts a new project without the labels that the data has.
        most: The largest number of frames to take from each video; at first, 150.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.
        read_options: As for `read_dataset`.
    """
    if most is not None and most < 1:
        raise UsageError(f"most must be at least 1; got {most}.")
    if not os.path.exists(given := expand_home(os.fspath(data))):  # noqa: PTH110
        raise DataError(f"{data}: there is no such file or folder. Check the path.")
    path = given.resolve()
    own = as_project(path)
    if own and out is not None:
        raise UsageError(f"{data}: is a studio project already. Leave out --out.")
    folder = own or (find_project(path) if out is None else _checked_out(path, Path(out)))
    with listening(on_event), ExitStack() as on_failure:
        store = None
        if folder and as_project(folder):
            store = on_failure.enter_context(Store(folder, create=True))
        if store and store.count():
            if not own and store.source != path:
                importing.relink(store, path)
            if read_options or not labels:
                log.warning("%s: exists, so the labels are not read again. Try --out DIR.", folder)
            if most is not None:
                importing.set_most_frames(store, most)
            importing.rescan(store)
            if store.count("problem") and store.source and not store.source.exists():
                message = "%s: is gone. If it has moved, give its new place, with --out %s."
                log.warning(message, store.source, folder)
        elif own:
            raise DataError(f"{own}: its import did not finish. Open its images or video again.")
        else:
            source = importing.Source.read(path, labels=labels, options=read_options)
            folder = folder or new_project_folder(path)
            if not folder.exists():
                on_failure.callback(shutil.rmtree, folder, ignore_errors=True)
            with reporting_write_errors(folder):
                folder.mkdir(parents=True, exist_ok=True)
            store = store or on_failure.enter_context(Store(folder, create=True))
            importing.import_source(store, source, most)
        if videos := store.get_value("skipped_videos"):
            message = "%s: is in a labelled set, and left out. Add its frames with --most N."
            log.warning(message, abbreviate(videos))
        project = Project(store)
        project.check_files()
        on_failure.pop_all()
    return project


def _checked_out(source: Path, out: Path) -> Path:
    with reporting_write_errors(out):
        folder = out.resolve()
        is_free = not folder.exists() or (folder.is_dir() and not any(folder.glob("[!.]*")))
    if folder == source or not (is_free or as_project(folder)):
        raise OutputError(f"{out}: holds other files. Choose a new or empty folder.")
    return folder
