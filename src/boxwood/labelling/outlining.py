"""Click to outline: encoding a project's images ahead of the labeller, and answering prompts."""

import logging
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from cachetools import LRUCache

from boxwood.data.project.records import BoxKind, Origin
from boxwood.errors import BoxwoodError, Cancelled, MissingExtraError, PictureError
from boxwood.io.images import Rgb
from boxwood.labelling.project import Project
from boxwood.labelling.sam_processes import SamProcesses
from boxwood.models.segmenter import Click as Click
from boxwood.models.segmenter import Embedding, MaskProposal, rank_candidates
from boxwood.models.segmenter import Prompt as Prompt
from boxwood.runtime.extras import require_extra
from boxwood.structures.detections import Boxes

log = logging.getLogger(__name__)

Key = TypeVar("Key", bound=Hashable)

MAX_QUEUED = 4  # images
MAX_CACHED = 16  # embeddings, of 8 MB each
_KNOWN_IMAGES = 20  # labelled images whose boxes give the expected object size


class State(StrEnum):
    """The state of the outlining model, or of one image."""

    NOT_INSTALLED = auto()
    OFF = auto()
    DOWNLOADING = auto()
    LOADING = auto()
    ENCODING = auto()
    READY = auto()
    FAILED = auto()


@dataclass(frozen=True, slots=True)
class Status:
    """The state of the tool or of one image, with the cause if it cannot be used."""

    state: State
    error: str | None = None


_OFF, _LOADING, _READY = Status(State.OFF), Status(State.LOADING), Status(State.READY)


class Outliner(Generic[Key]):
    """Encodes the images that are asked for, in the background, and keeps the latest embeddings.

    Nothing is downloaded or loaded before the first image is asked for. No method waits for the
    download or the encoder, and several threads may call them at once.
    """

    def __init__(self, read: Callable[[Key], Rgb]) -> None:
        """`read` decodes the image that a key stands for."""
        self._read = read
        self._status = _find_initial_status()
        self._segmenter: SamProcesses | None = None
        self._wanted: list[Key] = []
        self._embeddings: LRUCache[Key, Embedding] = LRUCache(MAX_CACHED)
        self._unreadable: dict[Key, str] = {}  # why, for images that are wanted
        self._changed = threading.Condition()
        self._is_closed = False

    def status(self, key: Key | None = None) -> Status:
        """An image's status or, if no image is given, the model's."""
        with self._changed:
            if key is None or self._status != _READY:
                return self._status
            if key in self._embeddings:
                return _READY
            if key in self._unreadable:
                return Status(State.FAILED, self._unreadable[key])
            return Status(State.ENCODING) if key in self._wanted else _OFF

    def poll(self, key: Key) -> Status:
        """An image's status. It is queued again if it is neither encoded nor queued.

        Another browser tab may have replaced the queue meanwhile.
        """
        with self._changed:
            if self._status == _READY and self.status(key) == _OFF:
                self._wanted = [*self._wanted[: MAX_QUEUED - 1], key]
                self._changed.notify_all()
            return self.status(key)

    def prepare(self, keys: Sequence[Key]) -> None:
        """Replace the encoder's queue with the first few of these images.

        Whatever had failed is tried again.
        """
        with self._changed:
            self._wanted = list(dict.fromkeys(keys))[:MAX_QUEUED]
            self._unreadable.clear()
            for key in reversed(self._wanted):
                self._embeddings.get(key)  # marks it as recently used
            if keys and self._status.state in (State.OFF, State.FAILED) and not self._is_closed:
                self._status = _LOADING
                threading.Thread(target=self._run, name="outlining", daemon=True).start()
            self._changed.notify_all()

    def outline(
        self, key: Key, prompt: Prompt, known_boxes: Boxes
    ) -> tuple[Status, list[MaskProposal]]:
        """The prompted object's outlines, the likeliest first, given the (N, 4) boxes of its kind.

        An image that is not ready has none, and moves to the front of the queue.
        """
        with self._changed:
            status = self.status(key)
            if status != _READY:
                if status.state is not State.FAILED:
                    self.prepare([key, *self._wanted])
                return self.status(key), []
            segmenter, embedding = self._segmenter, self._embeddings[key]
        assert segmenter
        try:
            masks = segmenter.predict(embedding, prompt)
        except BoxwoodError as error:
            return Status(State.FAILED, str(error)), []
        except Cancelled:
            return _OFF, []
        return _READY, rank_candidates(masks, embedding.size, prompt, known_boxes)

    def close(self) -> None:
        """Stop whatever is running, and end the model's processes."""
        with self._changed:
            self._is_closed, segmenter = True, self._segmenter
            self._changed.notify_all()
        if segmenter:
            segmenter.close()

    def _run(self) -> None:
        """The background thread. It ends at `close`, or at a failure that is not one image's."""
        try:
            segmenter = self._start_segmenter()
            while True:
                self._encode(segmenter, self._wait_for_image())
        except Cancelled:
            self._set_status(_OFF)
        except Exception as error:  # nobody else would see it
            is_expected = isinstance(error, BoxwoodError)
            log.warning("Click to outline failed: %s", error, exc_info=not is_expected)
            if self._segmenter:
                self._segmenter.close()  # the next try starts afresh
            self._set_status(Status(State.FAILED, str(error)))

    def _start_segmenter(self) -> SamProcesses:
        segmenter = SamProcesses()
        with self._changed:
            self._segmenter, is_closed = segmenter, self._is_closed
        if is_closed:
            segmenter.close()
            raise Cancelled
        if not segmenter.is_downloaded:
            self._set_status(Status(State.DOWNLOADING))
            segmenter.download()
            self._set_status(_LOADING)
        segmenter.load()
        self._set_status(_READY)
        return segmenter

    def _wait_for_image(self) -> Key:
        with self._changed:
            while not self._is_closed:
                for key in self._wanted:
                    if key not in self._embeddings and key not in self._unreadable:
                        return key
                self._changed.wait()
        raise Cancelled

    def _encode(self, segmenter: SamProcesses, key: Key) -> None:
        try:
            rgb = self._read(key)
        except PictureError as error:
            with self._changed:
                self._unreadable[key] = str(error)
            return
        embedding = segmenter.encode(rgb)
        with self._changed:
            self._embeddings[key] = embedding

    def _set_status(self, status: Status) -> None:
        with self._changed:
            self._status = status


def _find_initial_status() -> Status:
    try:
        require_extra("hub", "Click to outline")
    except MissingExtraError as error:
        return Status(State.NOT_INSTALLED, str(error))
    return _OFF


class _ImageVersion(NamedTuple):
    """What an embedding is cached under, so that a replaced file is encoded again."""

    id: int
    modified_ns: int | None


class OutlineTool:
    """Outlines objects in a project's images. It saves nothing, and closes with the project."""

    def __init__(self, project: Project) -> None:
        self._store = project.store
        self._outliner: Outliner[_ImageVersion] = Outliner(lambda image: project.read(image.id))
        project.on_close.append(self._outliner.close)

    def status(self, image_id: int | None = None) -> Status:
        """An image's status or, if no image is given, the model's."""
        if image_id is None:
            return self._outliner.status()
        return self._outliner.poll(self._version(image_id))

    def prepare(self, image_ids: Sequence[int]) -> Status:
        """Encode the first few of these images next. The status is that of the first."""
        images = [self._version(image_id) for image_id in image_ids[:MAX_QUEUED]]
        self._outliner.prepare(images)
        return self._outliner.status(images[0] if images else None)

    def outline(
        self, image_id: int, prompt: Prompt, label: str | None = None
    ) -> tuple[Status, list[dict[str, Any]]]:
        """Outlines of an object of the class `label`, best first; none until the image is ready."""
        image, known_boxes = self._version(image_id), self._known_boxes(image_id, label)
        status, candidates = self._outliner.outline(image, prompt, known_boxes)
        return status, [_describe(candidate) for candidate in candidates]

    def _version(self, image_id: int) -> _ImageVersion:
        path = self._store.path(image_id)
        try:
            return _ImageVersion(image_id, path.stat().st_mtime_ns)
        except OSError:  # reading it will say why
            return _ImageVersion(image_id, None)

    def _known_boxes(self, image_id: int, label: str | None) -> Boxes:
        """(N, 4) the objects of a class, or of any, in this image and in some labelled ones."""
        class_id = next((each.id for each in self._store.classes() if each.name == label), None)
        labelled = self._store.images("labelled", class_id, limit=_KNOWN_IMAGES, outlines=False)
        others = [image for image in labelled if image.id != image_id]
        boxes = [
            box.box
            for image in (self._store.image(image_id), *others)
            for box in image.boxes
            if box.kind is BoxKind.OBJECT
            and box.origin is not Origin.PROPOSED
            and class_id in (None, box.class_id)
        ]
        return np.array(boxes, float).reshape(-1, 4)


def _describe(candidate: MaskProposal) -> dict[str, Any]:
    return {
        "box": candidate.box.round(2).tolist(),
        "polygons": [ring.round(2).ravel().tolist() for ring in candidate.polygons],
        "score": round(candidate.score, 3),
    }
