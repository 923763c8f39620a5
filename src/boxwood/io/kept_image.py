"""The pixels that a result keeps, so that it can be drawn without being given them again."""

import threading
import weakref
import zlib
from collections import deque

import numpy as np
from PIL import Image

from boxwood.io.images import ImageLike, Rgb, as_rgb

MAX_KEPT_BYTES = 256 * 2**20  # by all results together: 43 frames of 1080p


class KeptImage:
    """A copy of an image as it was when a model saw it. Callers often reuse their arrays.

    Programs may keep thousands of results, so the oldest copies are released. The caller's own
    array or Pillow image is then used, if it still exists and has not changed.
    """

    def __init__(self, image: ImageLike, rgb: Rgb, *, bgr: bool, white: int | None) -> None:
        is_shared = isinstance(image, np.ndarray) and np.may_share_memory(image, rgb)
        is_new = isinstance(image, np.ndarray | Image.Image | bytes) and not is_shared
        self._rgb: Rgb | None = rgb if is_new else rgb.copy()
        self._original = weakref.ref(image) if isinstance(image, np.ndarray | Image.Image) else None
        self._bgr, self._white = bgr, white
        self._checksum: int | None = None
        _copies.add(self, rgb.nbytes)

    def read(self) -> Rgb | None:
        """The (H, W, 3) pixels, or None if they are gone."""
        if (rgb := self._rgb) is not None:
            return rgb
        original = self._original() if self._original else None
        if original is None:
            return None
        rgb = as_rgb(original, bgr=self._bgr, white=self._white)
        return rgb if zlib.crc32(rgb.data) == self._checksum else None

    def release(self) -> None:
        """Free the copy."""
        if self._rgb is not None and self._original and self._original() is not None:
            self._checksum = zlib.crc32(self._rgb.data)
        self._rgb = None

    def __deepcopy__(self, memo: object) -> "KeptImage":
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return _no_image, ()  # a result that is sent or stored carries no pixels


def _no_image() -> None:
    return None


class _Copies:
    """The copies in memory, oldest first. The newest is kept, however large it is."""

    def __init__(self) -> None:
        self._sizes: dict[weakref.ref[KeptImage], int] = {}
        self._total = 0
        # The garbage collector may run inside `add`, so its callback only queues the reference.
        self._collected: deque[weakref.ref[KeptImage]] = deque()
        self._lock = threading.Lock()

    def add(self, image: KeptImage, size: int) -> None:
        with self._lock:
            while self._collected:
                self._total -= self._sizes.pop(self._collected.popleft(), 0)
            while self._sizes and self._total + size > MAX_KEPT_BYTES:
                reference = next(iter(self._sizes))
                self._total -= self._sizes.pop(reference)
                if oldest := reference():
                    oldest.release()
            self._sizes[weakref.ref(image, self._collected.append)] = size
            self._total += size


_copies = _Copies()
