"""Images for a browser: decoded as Boxwood reads them, scaled down, encoded and cached."""

import io
import threading
from enum import StrEnum
from pathlib import Path

from cachetools import LRUCache
from PIL import Image

from boxwood.io.images import read_image, read_reduced, reporting_read_errors
from boxwood.io.portable import portable_suffix

CACHE_BYTES = 64 * 2**20
_MAX_JPEG_SIDE = 65_500
_DECODERS = 2  # for each size, which bounds memory and keeps thumbnails from delaying the editor


class PreviewSize(StrEnum):
    """How large a preview is."""

    THUMBNAIL = "thumbnail"
    VIEW = "view"
    FULL = "full"


_LONGEST_SIDE = {PreviewSize.THUMBNAIL: 320, PreviewSize.VIEW: 2048}


class Previews:
    """Encoded previews, of which the most recently used stay in memory."""

    def __init__(self, cache_bytes: int = CACHE_BYTES) -> None:
        self._cache: LRUCache[object, bytes] = LRUCache(cache_bytes, len)
        self._lock = threading.Lock()
        self._decoders = {size: threading.Semaphore(_DECODERS) for size in PreviewSize}

    def get(self, path: Path, size: PreviewSize) -> bytes:
        """A JPEG or PNG file, upright and without the colour profile that Boxwood ignores."""
        with reporting_read_errors(path):
            status = path.stat()
        key = path, size, status.st_size, status.st_mtime_ns
        with self._lock:
            encoded = self._cache.get(key)
        if encoded is None:
            with self._decoders[size]:
                encoded = _encode(path, size)
            if len(encoded) <= self._cache.maxsize / 4:
                with self._lock:
                    self._cache[key] = encoded
        return encoded


def media_type(encoded: bytes) -> str:
    """The media type of a preview."""
    return "image/png" if encoded.startswith(b"\x89PNG") else "image/jpeg"


def _encode(path: Path, size: PreviewSize) -> bytes:
    if side := _LONGEST_SIDE.get(size):
        # JPEG decodes quickly at 1/2, 1/4 or 1/8. A view takes the first of those that fits.
        image = Image.fromarray(read_reduced(path, side // 2 if size is PreviewSize.VIEW else side))
        is_lossless = size is PreviewSize.VIEW and max(image.size) <= side // 2
        if (factor := -(-max(image.size) // side)) > 1:
            image = image.reduce(factor)
    else:
        image = Image.fromarray(read_image(path))
        is_lossless = portable_suffix(path) == ".png" or max(image.size) > _MAX_JPEG_SIDE
    file = io.BytesIO()
    if is_lossless:  # a small image is zoomed into, which would show JPEG's artefacts
        image.save(file, "PNG", compress_level=1)
    else:
        image.save(file, "JPEG", quality=80 if size is PreviewSize.THUMBNAIL else 93, subsampling=0)
    return file.getvalue()
