"""Where a training's model and checkpoint go, and what they must not replace."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from boxwood.catalog import Method
from boxwood.data.dataset import Dataset
from boxwood.errors import OutputError, UsageError
from boxwood.io.files import check_outputs, save_or_rescue, unused_name
from boxwood.io.model_file import CHECKPOINT, model_kind
from boxwood.models.model import Model, check_model_name
from boxwood.models.source import ModelSource
from boxwood.runtime.events import Failure, report_failure
from boxwood.tasks.splits import SplitRequest

_Path = str | os.PathLike[str] | None


@dataclass(frozen=True, slots=True)
class TrainOutput:
    """Where a training's model and checkpoint go."""

    path: Path | None
    checkpoint: Path | None
    owns_checkpoint: bool  # the caller did not name it, so it is deleted once the model is saved
    force: bool

    @classmethod
    def choose(
        cls, data: Dataset, method: Method, out: _Path, checkpoint: _Path, force: bool
    ) -> Self:
        """The paths for the arguments of `boxwood.train`."""
        path = named = None if out is None else Path(out).expanduser()
        if path and path.is_dir():
            named = path / f"{data.name or 'model'}.boxwood"
            path = unused_name(named)
        owns_checkpoint = checkpoint is None
        if owns_checkpoint and named:
            checkpoint = f"{named}.resume"
        state = Path(checkpoint) if checkpoint and method.is_network else None
        return cls(path, state, owns_checkpoint, force)

    def check(self, method: Method, request: SplitRequest, start: object, *, resume: bool) -> None:
        """Refuse, before any training, outputs that would replace something they must not."""
        outputs = [(self.path, model_kind(method.task)), (self.checkpoint, CHECKPOINT)]
        check_outputs(outputs, _input_files(request, start), force=self.force)
        if self.path:
            check_model_name(self.path, force=self.force)
        is_unfinished = self.owns_checkpoint and self.checkpoint and self.checkpoint.exists()
        if is_unfinished and not (resume or self.force):
            raise UsageError(
                f"{self.checkpoint}: holds an unfinished training. "
                "Continue with --resume, or start again with --force."
            )

    def save(self, model: Model, *, may_replace: bool) -> Model:
        """Save the model, and return it with its file. A failure to save is only reported."""
        if self.path is None:
            return model
        path = self.path if may_replace else unused_name(self.path)
        try:
            save_or_rescue(path, partial(model.save, force=self.force))
        except OutputError as error:
            report_failure(Failure(str(path), error))
            return replace(model, source=ModelSource(error.saved_as)) if error.saved_as else model
        if self.checkpoint and self.owns_checkpoint and not model.card.is_unfinished:
            self.checkpoint.unlink(missing_ok=True)
        return replace(model, source=ModelSource(path))


def paths_among(*arguments: object) -> list[Path]:
    """Those of the arguments that are paths, as opposed to None, a model or a data set."""
    return [Path(one).expanduser() for one in arguments if isinstance(one, str | os.PathLike)]


def _input_files(request: SplitRequest, start: object) -> list[Path]:
    files = request.data.files + paths_among(request.split, request.val, start)
    if request.negatives:
        backgrounds = Path(request.negatives).rglob("*.*")
        files += [path for path in backgrounds if path.suffix not in (".boxwood", ".resume")]
    return files
