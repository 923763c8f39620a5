"""Folders that last as long as the process, since samples read their images long after."""

import atexit
import shutil
import tempfile
from pathlib import Path

_originals: dict[str, str] = {}  # by stand-in


def scratch_folder() -> Path:
    """A new folder that is removed at exit."""
    folder = Path(tempfile.mkdtemp(prefix="boxwood-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def folder_for_archive(archive: Path) -> Path:
    """An empty scratch folder for the contents of `archive`, with its name."""
    folder = scratch_folder() / archive.name
    folder.mkdir()
    _originals[str(folder)] = str(archive)
    return folder


def restore_archive_paths(message: object) -> str:
    """The message with each path in a stand-in told as the user has it, inside the archive."""
    text = str(message)
    for folder, archive in _originals.items():
        text = text.replace(folder, archive)
    return text
