"""Running a model of any task on files that arrive one at a time, as a server's do."""

import io
import math
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from boxwood.data.dataset import SAMPLE_KINDS
from boxwood.errors import ImageTooLargeError, PictureError, UsageError
from boxwood.io.images import EncodedImage
from boxwood.io.pixels import MAX_PIXELS, shrink_to_fit
from boxwood.io.video.clips import upload_frames
from boxwood.models.model import Model
from boxwood.runtime.events import Failure
from boxwood.runtime.threads import thread_pool
from boxwood.tasks import TASKS

Record = dict[str, Any]  # one line of `--out FILE.jsonl`

_LARGE_MEGAPIXELS = 16  # larger images are decoded and run one at a time, to bound memory
_BANDS_PER_PIXEL = 4  # a TIFF with more bands counts as several images of its size
_WARM_UP_SIZE = 640, 480
_REUSED_BYTES = 16 * 2**20
_PREVIEW_SIDE = 2048  # pixels
_UNNAMED = "The upload"


class Preview(NamedTuple):
    """A reduced copy of an image, and the upright size of the original in pixels."""

    jpeg: bytes
    width: int
    height: int


class Predictor:
    """Turns the bytes of image files into records, with one image on each of a model's threads."""

    def __init__(self, model: Model, max_megapixels: float) -> None:
        if not 0 < max_megapixels <= MAX_PIXELS / 1e6:
            raise UsageError(
                f"max_megapixels must be above 0 and at most {MAX_PIXELS // 10**6}; "
                f"got {max_megapixels:g}."
            )
        self.model = model
        self.max_megapixels = max_megapixels
        # A decoder holds many frames at once, so a clip's may not be large.
        self._max_frame_pixels = round(1e6 * min(max_megapixels, _LARGE_MEGAPIXELS))
        self.sample_kind = SAMPLE_KINDS[model.card.task]
        self._task = TASKS[model.card.task]
        self._pool = thread_pool(model.threads)
        self._large_image_lock = threading.Lock()

    @property
    def record_schema(self) -> dict[str, Any]:
        """The JSON Schema of this model's records."""
        name = {"type": ["string", "null"], "description": "The file's name, if it came with one."}
        fields = {"file_name": name, **self._task.record_fields}
        return {"type": "object", "required": list(fields), "properties": fields}

    def warm_up(self) -> None:
        """Run the model once, which compiles its kernels and builds its sessions."""
        # glibc returns freed memory to the system, to be faulted in again for the next image,
        # until a larger block has been freed once: see M_MMAP_THRESHOLD in `man mallopt`.
        np.empty(_REUSED_BYTES, np.uint8)
        rgb = EncodedImage(_warm_up_jpeg(), "The warm-up image").decode()
        # In a pool of its own, since threads do not survive if a host server forks after this.
        with thread_pool(1) as pool:
            if self.sample_kind.is_clip:
                frames: Any = [rgb, rgb]
                pool.submit(self.model.predict, frames).result()
            else:
                pool.submit(self._task.predict_record, self.model, rgb, None, None).result()

    def submit(
        self, contents: bytes, file_name: str | None = None, threshold: float | None = None
    ) -> Future[Record | Failure]:
        """Queue an image. One that cannot be read, or is too large, gives a `Failure`.

        Args:
            file_name: Only a label for the record and for errors. It is never opened.
            threshold: As for the task's own command.
        """
        return self._pool.submit(self._predict, contents, file_name, threshold)

    def submit_preview(self, contents: bytes) -> Future[Preview | Failure]:
        """Queue an image to be decoded as the model sees it, and encoded for a browser."""
        return self._pool.submit(self._preview, contents)

    def _preview(self, contents: bytes) -> Preview | Failure:
        try:
            with self._opened(contents, _UNNAMED) as encoded:
                rgb = encoded.decode(self.model.card.white)
                size = rgb.shape[1], rgb.shape[0]
                image = shrink_to_fit(rgb, (_PREVIEW_SIDE, _PREVIEW_SIDE))
        except PictureError as error:
            return _failure(_UNNAMED, error)
        jpeg = io.BytesIO()
        image.save(jpeg, "JPEG", quality=92)
        return Preview(jpeg.getvalue(), *size)

    def _predict(
        self, contents: bytes, file_name: str | None, threshold: float | None
    ) -> Record | Failure:
        name = file_name or _UNNAMED
        try:
            if self.sample_kind.is_clip:
                frames: Any = upload_frames(contents, name, self._max_frame_pixels)
                return self._task.predict_record(self.model, frames, file_name, threshold)
            with self._opened(contents, name) as image:
                return self._task.predict_record(
                    self.model, image.open(self.model.card.white), file_name, threshold
                )
        except PictureError as error:
            return _failure(name, error)

    @contextmanager
    def _opened(self, contents: bytes, name: str) -> Iterator[EncodedImage]:
        """An image that is within the limit, in a block that holds no other large one."""
        image = EncodedImage(contents, name)
        is_large = self._checked_megapixels(image) > _LARGE_MEGAPIXELS
        with self._large_image_lock if is_large else nullcontext():
            yield image

    def _checked_megapixels(self, image: EncodedImage) -> float:
        """The size that the header states, so a decompression bomb is refused before decoding."""
        width, height = image.padded_size
        megapixels: float = width * height * math.ceil(image.bands / _BANDS_PER_PIXEL) / 1e6
        if megapixels > self.max_megapixels:
            bands = f" in {image.bands} bands" if image.bands > _BANDS_PER_PIXEL else ""
            raise ImageTooLargeError(
                f"{image.name}: {width} x {height} pixels{bands} is over this server's limit of "
                f"{self.max_megapixels:g} megapixels. Shrink it, or raise --max-megapixels."
            )
        return megapixels


def _failure(name: str, error: PictureError) -> Failure:
    """A new error has no traceback, which would keep the decoder's pixels alive."""
    return Failure(name, type(error)(str(error)))


def _warm_up_jpeg() -> bytes:
    """Shapes of many sizes. On a blank image, a detector would never get as far as NMS."""
    random = np.random.default_rng(0)
    image = Image.new("RGB", _WARM_UP_SIZE, "grey")
    canvas = ImageDraw.Draw(image)
    for size in np.geomspace(200, 8, 400):
        corner = random.uniform(0, _WARM_UP_SIZE)
        box = [*corner, *(corner + random.uniform(0.2, 1, 2) * size)]
        shape = canvas.ellipse if random.random() < 0.5 else canvas.rectangle
        shape(box, fill=tuple(random.integers(0, 256, 3).tolist()))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG")
    return jpeg.getvalue()
