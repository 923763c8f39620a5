"""Temporary folders that last until exit, because samples read their images lazily."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

_archives: dict[str, str] = {}  # by the folder that each was extracted to
_folders: list[str] = []


def scratch_folder() -> Path:
    """A new folder that is removed at exit."""
    folder = Path(tempfile.mkdtemp(prefix="boxwood-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    _folders.append(f"{folder}{os.sep}")
    return folder


def is_scratch(path: Path) -> bool:
    """Whether a file lies in a scratch folder, and so will be gone after this run."""
    return str(path).startswith(tuple(_folders))


def folder_for_archive(archive: Path) -> Path:
    """An empty scratch folder for the contents of `archive`, with its name."""
    folder = scratch_folder() / archive.name
    folder.mkdir()
    _archives[str(folder)] = str(archive)
    return folder


def restore_archive_paths(message: object) -> str:
    """Rewrite paths of extracted files in a message as paths inside the user's archive."""
    text = str(message)
    for folder, archive in _archives.items():
        text = text.replace(folder, archive)
    return text
