"""Making an index of a folder, or bringing one up to date."""

import hashlib
import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from boxwood.container import INDEX
from boxwood.errors import DataError, ModelError, PictureError
from boxwood.machine.extras import need
from boxwood.machine.progress import track
from boxwood.machine.threads import limited_to, ordered_map, thread_count
from boxwood.media.inputs import find_pictures
from boxwood.media.pictures import read_picture, white_level
from boxwood.retrieval.collection import Collection, Entry, Record
from boxwood.retrieval.signatures import features_of, new_projection
from boxwood.storage import check_outputs, save_or_rescue

if TYPE_CHECKING:
    from boxwood.retrieval.index import Index

log = logging.getLogger(__name__)


def index(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    threads: int | None = None,
    force: bool = False,
) -> "Index":
    """Index the pictures under `folder` into the file `out`.

    If that is an index already, only pictures that it does not know by their contents are read.
    `force` replaces `out` even if it is another kind of file, or a damaged index.
    """
    need("sift", "Indexing")
    from boxwood.retrieval.index import Index

    folder, out = Path(folder), Path(out)
    pictures, problems = find_pictures([str(folder)])
    if not (pictures and folder.is_dir()):
        raise DataError("\n".join(problems) or f"{folder}: is a file. Give a folder of pictures.")
    for problem in problems:
        log.error("%s", problem)
    check_outputs([(out, INDEX)], (picture.path for picture in pictures), force=force)
    earlier = _earlier_index(out, force)
    known = [earlier.record(row) for row in range(len(earlier.entries))] if earlier else []
    by_name, by_digest = {r.entry.name: r for r in known}, {r.entry.digest: r for r in known}
    projection = earlier.projection if earlier else new_projection()

    def record(path: Path) -> Record | str:
        name = path.relative_to(folder).as_posix()
        try:
            status = path.stat()
            stamp = name, status.st_size, status.st_mtime_ns
            if name in by_name and by_name[name].entry[:3] == stamp:
                return by_name[name]
            with path.open("rb") as file:
                entry = Entry(*stamp, hashlib.file_digest(file, "sha256").hexdigest()[:32])
            if entry.digest in by_digest:
                return by_digest[entry.digest]._replace(entry=entry)
            return Record(
                entry, features_of(read_picture(path, white=white_level([path])), projection)
            )
        except (OSError, PictureError) as error:
            return str(error)

    records = []
    with limited_to(1):
        results = ordered_map(record, (picture.path for picture in pictures), thread_count(threads))
        for result in track(results, "Indexing", len(pictures)):
            if isinstance(result, str):
                log.error("%s", result)
            else:
                records.append(result)
    if not records:
        raise DataError(f"{folder}: none of its {len(pictures)} pictures can be read. Check them.")
    collection = Collection.of(folder, records, projection, earlier.vocabulary if earlier else None)
    save_or_rescue(out, collection.save)
    read = sum(record.words is None for record in records)
    gone = len(by_name.keys() - {record.entry.name for record in records})
    log.info("Read %d pictures, kept %d and dropped %d.", read, len(records) - read, gone)
    return Index(collection)


def _earlier_index(path: Path, force: bool) -> Collection | None:
    if not INDEX.matches(path):
        return None
    try:
        return Collection.load(path)
    except ModelError as error:
        if force:
            return None
        raise ModelError(f"{error} --force replaces it.") from error


def load_index(
    path: str | os.PathLike[str], *, folder: str | os.PathLike[str] | None = None
) -> "Index":
    """Open an index. `folder` is where its pictures are now, if they have moved without it."""
    need("sift", "Searching")
    from boxwood.retrieval.index import Index

    collection = Collection.load(Path(path))
    if folder is not None:
        collection = replace(collection, folder=Path(folder))
    if not collection.folder.is_dir():
        log.warning(
            "%s: is gone, so matches name it in vain. Give its new place with --folder.",
            collection.folder,
        )
    return Index(collection)
