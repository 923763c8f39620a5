"""Unpacking a zip file into a temporary folder, within the size limits."""

import lzma
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from boxwood.errors import LabelError
from boxwood.runtime.events import track
from boxwood.runtime.scratch import folder_for_archive

MAX_UNPACKED_BYTES = 1024**3  # unless the zip is large itself
MAX_EXPANSION = 100

_BAD_ZIP = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OverflowError, ValueError)


def unpack(path: Path) -> Path:
    """Unpack a zip into a temporary folder of the same name. Links become plain files."""
    try:
        with _open_zip(path) as archive:
            members = _check_members(path, archive.infolist())
            folder = folder_for_archive(path)
            for member, parts in track(members, "Unpacking", len(members)):
                target = folder.joinpath(*parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, target.open("xb") as copy:
                    shutil.copyfileobj(source, copy)
    except FileExistsError as error:
        name = Path(error.filename).name
        raise LabelError(f"{path}: holds {name} twice. Unpack it, and keep one.") from error
    except RuntimeError as error:  # a password, or a rare way of compressing
        raise LabelError(f"{path}: cannot be unpacked ({error}). Unpack it yourself.") from error
    except OSError as error:
        raise LabelError(
            f"{path}: cannot be unpacked into {tempfile.gettempdir()} ({error.strerror or error}). "
            "Unpack it yourself, and give the folder."
        ) from error
    except _BAD_ZIP as error:
        raise LabelError(f"{path}: is damaged ({error}). Download or export it again.") from error
    return folder


def _open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path, metadata_encoding="utf-8")  # macOS does not flag its names
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)


def _check_members(
    path: Path, members: list[zipfile.ZipInfo]
) -> list[tuple[zipfile.ZipInfo, list[str]]]:
    """Check the zip against the limits, and return its visible files with their path parts."""
    total = sum(member.file_size for member in members)  # zipfile reads no more than is declared
    if total > max(MAX_UNPACKED_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise LabelError(
            f"{path}: would unpack to {total / 1024**3:.1f} GB, past the limit of both 1 GB and "
            f"{MAX_EXPANSION} times its size. If you trust it, unpack it and give the folder."
        )
    files = []
    for member in members:
        name = member.filename.replace("\\", "/")
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if ".." in parts or any(PureWindowsPath(part).drive for part in parts):
            raise LabelError(f"{path}: its file '{name}' points outside the zip. Zip it again.")
        if member.flag_bits & 1:
            raise LabelError(f"{path}: needs a password. Unpack it, and give the folder.")
        hidden = any(part.startswith(".") or part == "__MACOSX" for part in parts)
        if parts and not hidden and not name.endswith("/"):
            files.append((member, parts))
    return files
