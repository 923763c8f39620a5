"""What a labelling has done so far, in a hidden folder of its output, so that it can go on."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock
import msgspec

from boxwood.errors import OutputError
from boxwood.results import Detections
from boxwood.storage import check_writable, replacing, writing
from boxwood.workflows.labelling.picking import Pick


@dataclass(frozen=True, slots=True)
class _Plan:
    request: str  # a digest of the inputs, the teacher and the options
    picks: list[Pick]
    replaces_files: bool = False  # kept, so that a forced run goes on as one


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Keep other runs out of the folder. If it is made for this and stays empty, it is removed."""
    lock_file, is_new = out / ".labelling.lock", not out.exists()
    lock = filelock.FileLock(lock_file)
    with writing(out):
        check_writable(lock_file)
        out.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise OutputError(
                f"{out}: another `boxwood label` is writing here. "
                "Wait for it to end, or choose a new folder."
            ) from None
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            lock_file.unlink(missing_ok=True)
            if is_new:
                out.rmdir()


class Journal:
    """Use it only while the folder is `locked`."""

    def __init__(self, out: Path, request: str, force: bool = False) -> None:
        """Without `force`, refuse a folder that holds anything but this very labelling."""
        self._request, self._home = request, out / ".labelling"
        self._plan, self._found = self._home / "plan.json", self._home / "found"
        self.pictures = self._home / "pictures"
        self.picks: list[Pick] = []
        self.replaces_files = force
        with suppress(FileNotFoundError, ValueError):
            plan = msgspec.convert(json.loads(self._plan.read_bytes()), _Plan)
            if plan.request == request:
                self.picks, self.replaces_files = plan.picks, force or plan.replaces_files
        if self.picks or force:
            return
        if self._plan.exists():
            raise OutputError(
                f"{out}: holds a labelling with other inputs, options or teacher, which is never "
                "overwritten without --force. Give the same as then, or choose a new folder."
            )
        if any(out.glob("[!.]*")):
            raise OutputError(
                f"{out}: is not empty. Choose a new folder, or write into it with --force."
            )

    @property
    def is_finished(self) -> bool:
        return bool(self.picks) and not self._found.exists()

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Within the block, `pictures` are saved and `picks` set. If it fails, nothing is left."""
        shutil.rmtree(self._home, ignore_errors=True)
        try:
            with writing(self._home.parent):
                self._home.mkdir(exist_ok=True)
                self.pictures.mkdir()
                self._found.mkdir()
                yield
            with replacing(self._plan) as draft:
                plan = _Plan(self._request, self.picks, self.replaces_files)
                draft.write_text(json.dumps(msgspec.to_builtins(plan)))
        except BaseException:
            self.discard()
            raise

    def has(self, file: str) -> bool:
        return self._entry(file).exists()

    def note(self, file: str, found: Detections) -> None:
        columns = found.boxes, found.scores, found.labels
        with replacing(self._entry(file)) as draft:
            draft.write_text(json.dumps([column.tolist() for column in columns]))

    def found_in(self, file: str) -> Detections:
        return Detections(*json.loads(self._entry(file).read_bytes()))

    def finish(self) -> None:
        with writing(self._home):
            shutil.rmtree(self._found.rename(self._home / "spent"))  # a rename is never half done

    def discard(self) -> None:
        with suppress(OSError):
            self._plan.unlink()  # first, since a plan without results counts as finished
        shutil.rmtree(self._home, ignore_errors=True)

    def _entry(self, file: str) -> Path:
        return self._found / f"{file}.json"
