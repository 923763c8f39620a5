"""Where the studio project of a folder or file is kept."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from boxwood.data.project.database import FILE_NAME, is_project
from boxwood.data.project.reader import ProjectReader
from boxwood.errors import BoxwoodError, OutputError

_MAX_NUMBER = 9  # of folders with one name, as for clip.mp4 beside clip.mov


def as_project(path: Path) -> Path | None:
    """The project's folder, if `path` is that or its SQLite file."""
    folder = path.parent if path.name == FILE_NAME else path
    return folder if is_project(folder) else None


def find_project(source: Path) -> Path | None:
    """The project that was made from `source` in one of the default places."""
    source = source.resolve()
    for folder in filter(is_project, _places(source)):
        with ProjectReader(folder) as store:
            if store.source in (source, None):
                return folder
    return None


def edited_project(source: Path) -> Path | None:
    """`find_project`, if a person has changed anything in it. A damaged one is passed over."""
    with suppress(BoxwoodError, OSError, RuntimeError):
        if folder := find_project(source):
            with ProjectReader(folder) as store:
                return folder if store.changes else None
    return None


def new_project_folder(source: Path) -> Path:
    """The first default place that is unused and can be written."""
    for folder in _places(source.resolve()):
        existing = next(above for above in folder.parents if above.exists())
        if not os.path.lexists(folder) and os.access(existing, os.W_OK):
            return folder
    raise OutputError(f"{source}: there is no place for its studio project. Give --out FOLDER.")


def _places(source: Path) -> Iterator[Path]:
    """Beside the data, which thus stays as it is; or, where that is read-only, in the home."""
    name = source.name if source.is_dir() else source.stem
    yield source.parent / f"{name}-studio"
    for number in range(2, _MAX_NUMBER + 1):
        yield source.parent / f"{name}-studio-{number}"
    digest = hashlib.sha256(os.fsencode(source)).hexdigest()[:8]
    yield Path.home() / "boxwood-studio" / f"{name}-{digest}"
