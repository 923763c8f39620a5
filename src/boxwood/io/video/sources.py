"""Telling video files, cameras and streams apart, and naming them without their passwords."""

import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from boxwood.errors import UsageError

TIMEOUT = 10.0  # seconds of silence after which a stream counts as lost
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv"}
    | {".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mxf", ".dav", ".y4m", ".seq"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpg", ".mjpeg"}
)
# FFmpeg's names for the formats that hold their own frames, as a playlist does not.
FILE_FORMATS = frozenset(
    {"mov", "matroska", "avi", "asf", "flv", "ogg", "mpeg", "mpegts", "mxf", "dhav"}
    | {"mpegvideo", "m4v", "yuv4mpegpipe", "h264", "hevc", "mjpeg", "jpeg_pipe"}
)
# FFmpeg goes by content, not by name, and would follow a playlist called `clip.mp4` anywhere.
_FILE_OPTIONS = {"protocol_whitelist": "file", "format_whitelist": ",".join(sorted(FILE_FORMATS))}
_STREAM_OPTIONS = {
    "protocol_whitelist": "http,https,httpproxy,tcp,tls,udp,rtp,rtmp,rtmps,crypto",
    "rtsp_flags": "prefer_tcp",  # over UDP, lost packets smear the image
    "analyzeduration": "1000000",  # microseconds
}
_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https")
_CERTIFICATE = "#certificate="  # ends a URL, before the path of a PEM file
_URL = re.compile(r"\s*[a-z][a-z0-9+]+://", re.IGNORECASE)
_CAMERA = re.compile(r"camera:(.+)|(/dev/(?:video\d+|v4l/.+))|(\d{1,2})")
_SECRET = re.compile(r"(?<=[/?&;_])(\w*?(?:pass|pwd|token|key|secret)[a-z]*=)[^&;]*", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Source:
    """What FFmpeg is asked to open."""

    name: str  # safe to print and to store
    target: str = field(repr=False)  # may hold a password
    options: dict[str, str] = field(default_factory=dict)
    device: str | None = None  # FFmpeg's driver, for a camera
    path: Path | None = None  # for a file
    contents: bytes | None = field(default=None, repr=False)  # of a file that is in memory
    certificate: Path | None = None  # of a stream: trusted in place of the system's authorities

    @property
    def is_file(self) -> bool:
        return self.path is not None or self.contents is not None

    @property
    def is_stream(self) -> bool:
        return not self.is_file and self.device is None


def is_video(path: Path) -> bool:
    """Whether a file's name marks it as a video."""
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.name.startswith(".")


def is_camera_or_stream(given: str) -> bool:
    """Whether an input is a camera or a URL. An existing file or folder named `0` is neither."""
    if camera := _CAMERA.fullmatch(given):
        return bool(camera[2]) or not os.path.lexists(given)
    return bool(_URL.match(given))


def source_of(given: str | os.PathLike[str]) -> Source:
    """Parse a path, a camera such as `camera:0`, or a URL."""
    if not (isinstance(given, str) and is_camera_or_stream(given)):
        path = Path(given)
        return Source(path.as_posix(), f"file:{path.absolute()}", _FILE_OPTIONS, path=path)
    if camera := _CAMERA.fullmatch(given):
        return _camera_source(next(filter(None, camera.groups())))
    address, has_certificate, certificate = given.strip().partition(_CERTIFICATE)
    scheme, _, rest = address.partition("://")
    url = f"{scheme.lower()}://{rest}"
    name = without_secrets(url)
    if scheme.lower() not in _SCHEMES:
        raise UsageError(f"{name}: a stream's URL must start with one of {', '.join(_SCHEMES)}.")
    try:
        urlsplit(url).port  # noqa: B018 - raises if a symbol in the password ends the host early
    except ValueError:
        raise UsageError(
            f"{name}: is not a valid URL. In a password, write / ? # [ ] as %2F %3F %23 %5B %5D."
        ) from None
    if has_certificate and not scheme.lower().endswith("s"):
        raise UsageError(f"{name}: is not encrypted, so it has no certificate. Use {scheme}s://.")
    trusted = Path(certificate).expanduser().absolute() if has_certificate else None
    return Source(name, url, _STREAM_OPTIONS, certificate=trusted)


def source_of_bytes(contents: bytes, name: str) -> Source:
    """A video file in memory. With no protocol allowed, it cannot refer to a file or a URL."""
    return Source(name, "", _FILE_OPTIONS | {"protocol_whitelist": "none"}, contents=contents)


def without_secrets(url: str) -> str:
    """A URL, even a mistyped one, without user, password or query."""
    masked = _SECRET.sub(r"\1***", url)  # some cameras take the password in the path
    return re.sub(r"^(\w+:/+)?.*@", r"\1", masked, flags=re.DOTALL).partition("?")[0]


def _camera_source(device: str) -> Source:
    name, system = f"camera:{device}", sys.platform
    if system == "darwin":
        return Source(name, f"{device}:none", {"framerate": "30"}, "avfoundation")
    if system == "win32":
        if device.isdecimal():
            raise UsageError(f'{name}: Windows knows cameras by name, as in "camera:USB Camera".')
        return Source(name, f"video={device}", device="dshow")
    return Source(name, f"/dev/video{device}" if device.isdecimal() else device, device="v4l2")
