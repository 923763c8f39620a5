"""Click to outline: encoding images ahead of the person who labels them, and answering prompts."""

import logging
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Generic, TypeVar

from cachetools import LRUCache

from boxwood.errors import BoxwoodError, Cancelled, MissingExtraError, PictureError
from boxwood.io.images import Rgb
from boxwood.labelling.sam_processes import SamProcesses
from boxwood.models.segmenter import Embedding, MaskProposal, Prompt, rank_candidates
from boxwood.runtime.extras import require_extra
from boxwood.structures.detections import Boxes

log = logging.getLogger(__name__)

Key = TypeVar("Key", bound=Hashable)

MAX_QUEUED = 4  # images
MAX_CACHED = 16  # embeddings, of 8 MB each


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
