"""A project's labels and images as a zip file, in any format that `convert` writes."""

import shutil
import threading
import zipfile
from dataclasses import dataclass
from pathlib import Path

from boxwood.data.dataset import Dataset
from boxwood.data.formats.conversion import export_format, export_formats, write_dataset
from boxwood.data.project.dataset import labelled_dataset
from boxwood.errors import DataError, NotFoundError
from boxwood.io.files import atomic_write, reporting_write_errors
from boxwood.io.images import is_image
from boxwood.io.names import safe_name
from boxwood.labelling.store import Store, as_text
from boxwood.labelling.wording import for_page
from boxwood.runtime.scratch import scratch_folder
from boxwood.runtime.text import plural
from boxwood.runtime.threads import thread_count


@dataclass(frozen=True, slots=True)
class Export:
    """A zip file that is ready, and a sentence for each thing that it lacks."""

    file_name: str
    images: int
    left_out: list[str]


class Exporter:
    """Writes a project's exports, one at a time. Only the latest is kept, until the exit."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._latest: Path | None = None

    def formats(self) -> list[str]:
        """The names of the formats that suit the project."""
        has_tracks = self._store.has_tracks()
        return [name for name in export_formats(self._store.task) if name != "mot" or has_tracks]

    def export(self, format: str) -> Export:
        """Write the finished and imported images, with their labels."""
        with self._lock:
            writer = export_format(format, self._store.task)
            data, unfinished = labelled_dataset(self._store), self._store.count("unfinished")
            if not len(data):
                raise DataError("No image is finished, so there is nothing to export yet.")
            if self._latest:
                shutil.rmtree(self._latest.parent, ignore_errors=True)
            source = self._store.source or self._store.folder
            folder = scratch_folder() / f"{safe_name(as_text(source.stem))}-{format.lower()}"
            self._latest = folder.with_name(f"{folder.name}.zip")
            with reporting_write_errors(folder):
                lost = write_dataset(data, folder, writer, thread_count(None), force=False)
                images = _move_into_zip(folder, self._latest)
            losses = [f"This format cannot hold {loss} ({count})." for loss, count in lost.items()]
            if format.lower() == "yolo" and not data.splits.get("val"):
                losses.append("There is no validation split, so data.yaml names the training one.")
            return Export(self._latest.name, images, self._left_out(data, unfinished) + losses)

    def file(self, name: str) -> Path:
        """The zip file of the latest export, which must have this name."""
        latest = self._latest
        if not (latest and latest.name == name and latest.is_file()):
            raise NotFoundError("That export is no longer there. Export again.")
        return latest

    def _left_out(self, data: Dataset, unfinished: int) -> list[str]:
        unreadable = sum(problem.kind == "unreadable picture" for problem in data.problems)
        images = {
            "not finished; left out, with any boxes and proposals": unfinished,
            "unreadable or changed since labelling; left out": unreadable,
        }
        notes = [f"{plural(count, 'image')} {why}." for why, count in images.items() if count]
        classes = (one.message for one in data.problems if one.kind == "unfinished class")
        return notes + [for_page(message, self._store) for message in classes]


def _move_into_zip(folder: Path, path: Path) -> int:
    """Returns the number of images. Each file goes once it is in, so little more space is used."""
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    with atomic_write(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for file in files:
            method = zipfile.ZIP_STORED if is_image(file) else zipfile.ZIP_DEFLATED
            archive.write(file, file.relative_to(folder), method)
            file.unlink()
    return sum(map(is_image, files))
