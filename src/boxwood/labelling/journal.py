"""The progress of a `label` run, kept in a hidden folder of its output so that it can resume."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from boxwood.errors import OutputError
from boxwood.io.files import atomic_write, check_writable, holding_lock, reporting_write_errors
from boxwood.io.resuming import can_resume
from boxwood.labelling.selection import SelectedImage
from boxwood.structures.detections import Detections

_FOLDER, _PLAN = ".labelling", "plan.json"


@dataclass(frozen=True, slots=True)
class Plan:
    """What a run set out to label."""

    identity: str  # of the inputs, the teacher and the options
    selected: list[SelectedImage]
    replaces_files: bool  # kept, so that a forced run is resumed as one
    unsure: tuple[str, ...] = ()  # the names that a zero-shot teacher was unsure of


def read_plan(out: Path) -> Plan:
    """The plan of the run that wrote in `out`. One that cannot be read is another run's."""
    with suppress(OSError, ValueError):
        return msgspec.convert(json.loads((out / _FOLDER / _PLAN).read_bytes()), Plan)
    return Plan("", [], False)


def lock_folder(out: Path) -> AbstractContextManager[None]:
    """Keep other runs out of the folder. If it is made for this and stays empty, it is removed."""
    lock_file, remedy = out / ".labelling.lock", "Wait for it to end, or choose a new folder."
    with reporting_write_errors(out):
        check_writable(lock_file)
    when_busy = OutputError(f"{out}: another `boxwood label` is writing here. {remedy}")
    return holding_lock(lock_file, out, when_busy)


class Journal:
    """The selected images, and the teacher's detections so far. Use it under `lock_folder`."""

    def __init__(self, out: Path, identity: str, force: bool = False) -> None:
        """Without `force`, refuse a folder that holds anything but this same labelling."""
        self._identity, self._folder = identity, out / _FOLDER
        self._plan_file, self._found = self._folder / _PLAN, self._folder / "found"
        self.images = self._folder / "images"
        self.selected: list[SelectedImage] = []
        self.replaces_files = force
        if self._plan_file.exists():
            plan = read_plan(out)
            if can_resume(out, plan.identity, identity, force=force):
                self.selected, self.replaces_files = plan.selected, force or plan.replaces_files
        elif any(out.glob("[!.]*")) and not force:
            raise OutputError(
                f"{out}: is not empty. Choose a new folder, or write into it with --force."
            )

    @property
    def is_finished(self) -> bool:
        """Whether an earlier run has written this same data set."""
        return bool(self.selected) and not self._found.exists()

    @contextmanager
    def starting(self) -> Iterator[None]:
        """The block saves the `images` and sets `selected`. If it fails, nothing is left behind."""
        shutil.rmtree(self._folder, ignore_errors=True)
        try:
            with reporting_write_errors(self._folder.parent):
                self._folder.mkdir(exist_ok=True)
                self.images.mkdir()
                self._found.mkdir()
                yield
            self._write_plan()
        except BaseException:
            self.discard()
            raise

    def has_detections(self, file: str) -> bool:
        """Whether the teacher has been run on this selected image."""
        return self._detections_file(file).exists()

    def record(self, file: str, found: Detections) -> None:
        """Save the teacher's detections for one selected image."""
        with atomic_write(self._detections_file(file)) as temporary:
            temporary.write_text(json.dumps(found.to_json()))

    def detections(self) -> dict[SelectedImage, Detections]:
        """Everything that was recorded, in this run and in earlier ones."""
        return {
            image: Detections.from_json(json.loads(self._detections_file(image.file).read_bytes()))
            for image in self.selected
            if self.has_detections(image.file)
        }

    def finish(self, unsure: Sequence[str]) -> None:
        """Mark the labelling as finished, by a rename so that this is never half done."""
        self._write_plan(unsure)
        with reporting_write_errors(self._folder):
            shutil.rmtree(self._found.rename(self._folder / "finished"))

    def discard(self) -> None:
        """Remove the journal, so that the next run starts again."""
        with suppress(OSError):
            self._plan_file.unlink()  # first, since a plan without detections counts as finished
        shutil.rmtree(self._folder, ignore_errors=True)

    def _write_plan(self, unsure: Sequence[str] = ()) -> None:
        plan = Plan(self._identity, self.selected, self.replaces_files, tuple(unsure))
        with atomic_write(self._plan_file) as temporary:
            temporary.write_text(json.dumps(msgspec.to_builtins(plan)))

    def _detections_file(self, file: str) -> Path:
        return self._found / f"{file}.fields.json"
