"""Receiving images within bounds: on each upload's size and speed, and on how many are held."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from boxwood.api.frontend import UsageError, plural

_SPARE_UPLOADS = 8  # memory holds this many of the largest uploads, besides one for each thread
_GRACE_SECONDS = 10.0  # an upload has this long, and more for each byte that arrives
_MIN_BYTES_PER_SECOND = 20_000
_MAX_FORM_FIELDS = 16
_HOW_TO_SEND = "Send an image file's bytes as the body, or as the one file of a form."


@dataclass(slots=True)
class Upload:
    """One request's image file."""

    contents: bytes = b""
    file_name: str | None = None  # what a form calls it
    received: int = 0  # bytes of the request's body so far


class UploadQueue:
    """Counts the uploads that the server holds, and refuses those that it has no room for.

    An upload takes a place in the queue only when it has arrived whole, so slow clients cannot
    fill the queue. Until then it counts by its bytes. Only the event loop's thread uses this.
    """

    def __init__(self, threads: int, max_queue: int, max_megabytes: float) -> None:
        if max_queue < 0:
            raise UsageError(f"max_queue must be 0 or more; got {max_queue}.")
        if not 0 < max_megabytes < math.inf:
            raise UsageError(f"max_megabytes must be above 0; got {max_megabytes:g}.")
        self.max_megabytes = max_megabytes
        self.images = 0  # running or waiting
        self._max_images = threads + max_queue
        self._max_upload_bytes = round(max_megabytes * 1e6)
        self._held_bytes = 0
        self._max_held_bytes = (threads + _SPARE_UPLOADS) * self._max_upload_bytes

    @asynccontextmanager
    async def receive(self, request: Request) -> AsyncIterator[Upload]:
        """Read a request's image, and hold its place until the block ends."""
        declared = request.headers.get("content-length", "")
        if declared.isdecimal():
            self._check_size(int(declared))
        self._check_room()
        upload = Upload()
        try:
            await self._read(request, upload)
            with self._take_place():
                yield upload
        finally:
            self._held_bytes -= upload.received

    @contextmanager
    def _take_place(self) -> Iterator[None]:
        self._check_room()
        self.images += 1
        try:
            yield
        finally:
            self.images -= 1

    async def _read(self, request: Request, upload: Upload) -> None:
        is_form = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
        try:
            async with (
                asyncio.timeout(_GRACE_SECONDS) as deadline,
                aclosing(self._counted_chunks(request, upload, deadline)) as chunks,
            ):
                if is_form:
                    upload.contents, upload.file_name = await _read_form(request, chunks)
                else:
                    upload.contents = await _read_bytes(chunks)
        except TimeoutError:
            rate = f"{_MIN_BYTES_PER_SECOND // 1000} kB a second"
            raise HTTPException(408, f"The upload was slower than {rate}. Try again.") from None
        if not upload.contents:
            raise HTTPException(400, f"The request holds no image. {_HOW_TO_SEND}")

    async def _counted_chunks(
        self, request: Request, upload: Upload, deadline: asyncio.Timeout
    ) -> AsyncGenerator[bytes, None]:
        """The body as it arrives. A chunked body declares no length, so every piece is counted."""
        while True:
            message = await request.receive()
            if message["type"] == "http.disconnect":
                raise HTTPException(400, "The upload was broken off.")
            chunk = message.get("body", b"")
            upload.received += len(chunk)
            self._held_bytes += len(chunk)
            self._check_size(upload.received)
            if self._held_bytes > self._max_held_bytes:
                raise _busy(f"it holds {self._max_held_bytes / 1e6:g} MB of uploads")
            yield chunk
            if not message.get("more_body"):
                return
            _extend(deadline, len(chunk) / _MIN_BYTES_PER_SECOND)

    def _check_size(self, size: int) -> None:
        if size > self._max_upload_bytes:
            raise HTTPException(
                413,
                f"The upload is over this server's limit of {self.max_megabytes:g} MB. "
                "Compress or shrink the image, or raise --max-megabytes.",
            )

    def _check_room(self) -> None:
        if self.images >= self._max_images:
            raise _busy(f"its queue is full, with {plural(self.images, 'image')}")


def _extend(deadline: asyncio.Timeout, seconds: float) -> None:
    """Extend a deadline, to at most `_GRACE_SECONDS` from now, so that a stall still times out."""
    now = asyncio.get_running_loop().time()
    deadline.reschedule(min((deadline.when() or now) + seconds, now + _GRACE_SECONDS))


def _busy(cause: str) -> HTTPException:
    message = f"The server is busy: {cause}. Try again in a moment."
    return HTTPException(503, message, {"Retry-After": "1"})


async def _read_bytes(chunks: AsyncIterator[bytes]) -> bytes:
    contents = bytearray()
    async for chunk in chunks:
        contents += chunk
    return bytes(contents)


class _FormParser(MultiPartParser):
    spool_max_size = 0  # never spill to disk, which a container may not be able to write


async def _read_form(
    request: Request, chunks: AsyncGenerator[bytes, None]
) -> tuple[bytes, str | None]:
    """The contents and the name of a form's one file, whatever its field is called."""
    parser = _FormParser(request.headers, chunks, max_files=1, max_fields=_MAX_FORM_FIELDS)
    try:
        form = await parser.parse()
    except MultiPartException as error:
        message = f"The form cannot be read ({error.message.rstrip('.')}). {_HOW_TO_SEND}"
        raise HTTPException(400, message) from None
    try:
        if "threshold" in form:
            raise HTTPException(400, "Give the threshold in the URL, as /predict?threshold=0.5.")
        for _, value in form.multi_items():
            if isinstance(value, UploadFile):
                return await value.read(), value.filename or None
        return b"", None
    finally:
        await form.close()
