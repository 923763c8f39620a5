"""Making an index of a folder, bringing one up to date, and opening one."""

import hashlib
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from boxwood.errors import DataError, ModelError, PictureError
from boxwood.io.files import check_outputs, save_or_rescue
from boxwood.io.images import read_image
from boxwood.io.inputs import InputFile
from boxwood.io.model_file import INDEX
from boxwood.io.source import find_files, skip_failures
from boxwood.retrieval.collection import Collection, Entry, Record
from boxwood.retrieval.signatures import extract_features, new_projection
from boxwood.runtime.events import EventHandler, Failure, listening, track
from boxwood.runtime.extras import require_extra
from boxwood.runtime.text import plural
from boxwood.runtime.threads import limit_blas_threads, ordered_map, thread_count

if TYPE_CHECKING:
    from boxwood.retrieval.index import Index

log = logging.getLogger(__name__)


def index(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    threads: int | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
) -> "Index":
    """Index the images under `folder` into the file `out`, for searching by example.

    If `out` is an index already, only images that it does not know by their contents are read.

    Args:
        force: Replace `out` even if it is another kind of file, or a damaged index.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.
    """
    require_extra("opencv", "Indexing")
    from boxwood.retrieval.index import Index  # loads SciPy

    folder, out = Path(folder), Path(out)
    if folder.is_file():
        raise DataError(f"{folder}: is a file. Give a folder of images.")
    with listening(on_event):
        files = find_files(folder, videos=False)
        check_outputs([(out, INDEX)], (file.path for file in files), force=force)
        collection = _build(folder, files, _read_earlier(out, force), thread_count(threads))
    save_or_rescue(out, collection.save)
    return Index(collection)


def load_index(
    path: str | os.PathLike[str], *, folder: str | os.PathLike[str] | None = None
) -> "Index":
    """Open an index. `folder` is where its images are now, if they have moved without it."""
    require_extra("opencv", "Searching")
    from boxwood.retrieval.index import Index  # loads SciPy

    collection = Collection.load(Path(path))
    if folder is not None:
        collection = replace(collection, folder=Path(folder))
    if not collection.folder.is_dir():
        log.warning(
            "%s: does not exist, so matches have wrong paths. Give its new place with --folder.",
            collection.folder,
        )
    return Index(collection)


def _read_earlier(path: Path, force: bool) -> Collection | None:
    if not INDEX.matches(path):
        return None
    try:
        return Collection.load(path)
    except ModelError as error:
        if force:
            return None
        raise ModelError(f"{error} --force replaces it.") from error


def _build(
    folder: Path, files: Sequence[InputFile], earlier: Collection | None, threads: int
) -> Collection:
    known = [earlier.record(row) for row in range(len(earlier.entries))] if earlier else []
    by_name = {record.entry.name: record for record in known}
    by_digest = {record.entry.digest: record for record in known}
    projection = earlier.projection if earlier else new_projection()

    def find_or_compute(path: Path) -> Record:
        name, status = path.relative_to(folder).as_posix(), path.stat()
        stamp = name, status.st_size, status.st_mtime_ns
        if name in by_name and by_name[name].entry[:3] == stamp:
            return by_name[name]
        with path.open("rb") as contents:
            entry = Entry(*stamp, hashlib.file_digest(contents, "sha256").hexdigest()[:32])
        if entry.digest in by_digest:
            return by_digest[entry.digest]._replace(entry=entry)
        return Record(entry, extract_features(read_image(path), projection))

    def attempt(file: InputFile) -> tuple[InputFile, Record | Failure]:
        try:
            return file, find_or_compute(file.path)
        except (OSError, PictureError) as error:
            return file, Failure(file.name, PictureError(str(error)))

    with limit_blas_threads(1):
        results = track(ordered_map(attempt, files, threads), "Indexing", len(files))
        records = [record for _, record in skip_failures(results)]
    if not records:
        raise DataError(f"{folder}: none of its images can be read. Check the files.")
    new = sum(record.words is None for record in records)
    gone = len(by_name.keys() - {record.entry.name for record in records})
    log.info("Read %s, kept %d and dropped %d.", plural(new, "image"), len(records) - new, gone)
    return Collection.of(folder, records, projection, earlier.vocabulary if earlier else None)
