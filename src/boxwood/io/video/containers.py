"""Opening a file, a camera or a stream with FFmpeg, and saying why that failed."""

import io
import warnings
from typing import Any

import av
from av.container import InputContainer

from boxwood.errors import PictureError
from boxwood.io.video.sources import Source

TIMEOUT = 10.0  # seconds of silence after which a stream counts as lost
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
    return av.open(target, "r", container_options=options, **_LENIENT_TAGS, **arguments)


def open_container(source: Source) -> InputContainer:
    """Open a source. An error names it without its password."""
    if source.device and source.device not in ",".join(av.formats_available).split(","):
        raise PictureError(
            f"{source.name}: this build of PyAV has no {source.device} driver for cameras. "
            "Install one that has, or serve the camera as a stream."
        )
    try:
        return open_input(
            source.target if source.contents is None else io.BytesIO(source.contents),
            source.options,
            format=source.device,
            timeout=None if source.is_file else TIMEOUT,
        )
    except av.FFmpegError as error:
        cause = "no answer" if isinstance(error, av.ExitError) else error.strerror
        if source.device:
            remedy = "Check that the camera is plugged in, allowed, and not in use."
        elif not source.is_file:
            remedy = "Check the address, the user and the password."
        elif source.path and isinstance(error, OSError):
            remedy = "Check the path and its permissions."
        else:
            remedy = "It is damaged, unfinished or not a video; playlists are not followed."
    # Raised out here, so that it keeps no link to FFmpeg's error, which holds the whole URL.
    raise PictureError(f"{source.name}: cannot be opened ({cause}). {remedy}")
