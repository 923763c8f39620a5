"""What a labelling has done so far, in a hidden folder of its output, so that it can go on."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from boxwood.errors import OutputError
from boxwood.results import Detections
from boxwood.storage import check_outputs, replacing
from boxwood.workflows.labelling.picking import Pick


@dataclass(frozen=True, slots=True)
class _Plan:
    request: str  # a digest of the inputs, the teacher and the options
    picks: list[Pick]


class Journal:
    def __init__(self, out: Path, request: str) -> None:
        """Refuse a folder that holds anything but this very labelling, whole or in part."""
        self._out, self._request, self._home = out, request, out / ".labelling"
        self._plan, self._found = self._home / "plan.json", self._home / "found"
        self.pictures = self._home / "pictures"
        self.picks: list[Pick] = []
        self._was_there = out.exists()
        check_outputs([self._plan])
        if self._plan.exists():
            with suppress(ValueError):
                plan = msgspec.convert(json.loads(self._plan.read_bytes()), _Plan)
                self.picks = plan.picks if plan.request == request else []
            if not self.picks:
                raise OutputError(
                    f"{out}: holds a labelling with other inputs, options or teacher, which is "
                    "never overwritten. Give the same as then, or choose a new folder."
                )
        elif any(out.glob("[!.]*")):
            raise OutputError(
                f"{out}: is not empty, and is never overwritten. Choose a new folder."
            )

    @property
    def is_finished(self) -> bool:
        return bool(self.picks) and not self._found.exists()

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Within the block, `pictures` are saved and `picks` set. If it fails, nothing is left."""
        shutil.rmtree(self._home, ignore_errors=True)
        try:
            with replacing(self._plan) as draft:
                self.pictures.mkdir()
                self._found.mkdir()
                yield
                draft.write_text(json.dumps(msgspec.to_builtins(_Plan(self._request, self.picks))))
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
        shutil.rmtree(self._found.rename(self._home / "spent"))  # a rename cannot be half done

    def discard(self) -> None:
        with suppress(OSError):
            self._plan.unlink()  # first, since a plan without results counts as finished
        shutil.rmtree(self._home, ignore_errors=True)
        if not self._was_there:
            with suppress(OSError):
                self._out.rmdir()

    def _entry(self, file: str) -> Path:
        return self._found / f"{file}.json"
