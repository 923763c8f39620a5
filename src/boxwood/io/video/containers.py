"""Opening a file, a camera or a stream with FFmpeg, and saying why that failed."""

import errno
import io
import ssl
import warnings
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

import av
from av.container import InputContainer

from boxwood.errors import CertificateError, PictureError
from boxwood.io.video import tls
from boxwood.io.video.sources import TIMEOUT, Source

# A playlist's demuxer opens further URLs, and does not pass the TLS options on to them.
_PLAYLIST_FORMATS = {"hls", "dash", "concat", "imf"}
_STREAM_FORMATS = ",".join(sorted(av.formats_available - _PLAYLIST_FORMATS))
_HLS_OPTIONS = {
    "format_whitelist": f"hls,{_STREAM_FORMATS}",
    "http_persistent": "0",  # both work only on connections that the demuxer opened itself
    "http_multiple": "0",
}
_NOT_TLS_ERRORS = (av.ExitError, av.HTTPError, ConnectionRefusedError, TimeoutError)
# PyAV 18 raises on a tag that is not UTF-8 unless told otherwise. PyAV 19 has no such argument.
_LENIENT_TAGS: dict[str, Any] = (
    {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
)


def open_input(
    target: str | io.BytesIO, options: dict[str, str], **arguments: Any
) -> InputContainer:
    """`av.open` for reading, with the same behaviour in every supported version of PyAV."""
    # Which options apply depends on the format and on redirects, which are not known beforehand.
    warnings.filterwarnings("ignore", "The demuxer did not use", module=__name__)
    container: InputContainer = av.open(
        target, "r", container_options=options, **_LENIENT_TAGS, **arguments
    )
    return container


def open_container(source: Source) -> InputContainer:
    """Open a source. An error names it without its password."""
    if source.device and source.device not in ",".join(av.formats_available).split(","):
        raise PictureError(
            f"{source.name}: this build of PyAV has no {source.device} driver for cameras. "
            "Install one that has, or serve the camera as a stream."
        )
    try:
        if source.is_stream:
            return _open_stream(source)
        return open_input(
            source.target if source.contents is None else io.BytesIO(source.contents),
            source.options,
            format=source.device,
            timeout=None if source.is_file else TIMEOUT,
        )
    except av.FFmpegError as error:
        cause = "no answer" if isinstance(error, av.ExitError) else error.strerror
        may_be_certificate = source.is_stream and not isinstance(error, _NOT_TLS_ERRORS)
        if source.device:
            remedy = "Check that the camera is plugged in, allowed, and not in use."
        elif source.is_stream:
            remedy = "Check the address, the user and the password."
        elif source.path and isinstance(error, OSError):
            remedy = "Check the path and its permissions."
        else:
            remedy = "It is damaged, unfinished or not a video; playlists are not followed."
    # Raised out here, so that it keeps no link to FFmpeg's error, which holds the whole URL.
    if may_be_certificate:
        tls.check_certificate(source, source.target)
    raise PictureError(f"{source.name}: cannot be opened ({cause}). {remedy}")


def _open_stream(source: Source) -> InputContainer:
    options = source.options | tls.verify_options(source)
    try:
        only_streams = options | {"format_whitelist": _STREAM_FORMATS}
        return open_input(source.target, only_streams, timeout=TIMEOUT)
    except av.FFmpegError as error:
        is_playlist = error.errno == errno.EINVAL and source.target.startswith("http")
        if not is_playlist:
            raise
    playlist = source.target
    with suppress(ssl.SSLError):  # FFmpeg will refuse it too
        playlist = tls.follow_redirects(source, playlist)  # segments are relative to where it is
    opener = HlsOpener(source, options)
    with suppress(av.FFmpegError):
        return opener.open(playlist)
    opener.check()
    raise PictureError(
        f"{source.name}: is a playlist whose video cannot be read. Check that it is HLS, and that "
        "its segments need no cookies."
    )


class HlsOpener:
    """Opens the playlists, keys and segments of an HLS stream, with the options that verify TLS."""

    def __init__(self, source: Source, options: dict[str, str]) -> None:
        self._source, self._options = source, options
        self.has_lost_data = False  # FFmpeg skips a segment that cannot be read
        self._error: BaseException | None = None
        self._container: InputContainer | None = None

    def __del__(self) -> None:
        # Left open, PyAV 18's container would free its files twice when it is garbage collected.
        if self._container:
            self._container.close()

    def open(self, playlist: str) -> InputContainer:
        """A container that reads through this opener."""
        options = self._options | _HLS_OPTIONS
        self._container = open_input(playlist, options, format="hls", timeout=TIMEOUT, io_open=self)
        return self._container

    def __call__(self, url: str, flags: int, options: dict[str, str]) -> "_ChunkReader":
        return _ChunkReader(self._download(url, options | self._options))

    def demux(self, container: InputContainer) -> Iterator[Any]:
        """The packets of the container that reads through this opener."""
        try:
            for packet in container.demux():
                self.check()
                yield packet
        except av.FFmpegError:
            self.check()
            raise
        self.check()

    def check(self) -> None:
        """Raise the error that could not pass through FFmpeg, if there was one."""
        if self._error:
            raise self._error

    def _download(self, url: str, options: dict[str, str]) -> Generator[bytes, None, None]:
        if self._error:
            return
        try:
            # The `data` format gives a URL's bytes, after any byte range and decryption.
            with open_input(url, options, format="data", timeout=TIMEOUT) as container:
                yield from (bytes(packet) for packet in container.demux() if packet.size)
            return
        except av.FFmpegError as error:
            self.has_lost_data = True
            if isinstance(error, _NOT_TLS_ERRORS):
                return
        except KeyboardInterrupt as interrupt:
            self._error = interrupt
            return
        try:
            tls.check_certificate(self._source, url.removeprefix("crypto+"))
        except CertificateError as error:
            self._error = error


class _ChunkReader:
    """The file that PyAV wants, over chunks of bytes. Dropping it closes the connection."""

    def __init__(self, chunks: Generator[bytes, None, None]) -> None:
        self._chunks, self._rest = chunks, b""

    def read(self, size: int) -> bytes:
        chunk = self._rest or next(self._chunks, b"")
        self._rest = chunk[size:]
        return chunk[:size]
