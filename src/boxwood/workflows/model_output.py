"""Where a training's model and checkpoint go: checked before it starts, and saved after it."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from boxwood.container import CHECKPOINT, model_kind
from boxwood.errors import UsageError
from boxwood.model.trained import Model, check_model_name
from boxwood.storage import check_outputs, save_or_rescue, unused_name
from boxwood.workflows.training import Training


@dataclass(frozen=True, slots=True)
class ModelOutput:
    path: Path
    checkpoint: Path | None  # of a network
    force: bool

    @classmethod
    def plan(
        cls, training: Training, out: Path | None, default: Path, *, resume: bool, force: bool
    ) -> Self:
        """Without `out`, the model gets the name `default`, with a number if that is taken."""
        path = out or unused_name(default)
        checkpoint = Path(f"{out or default}.resume") if training.method.is_network else None
        outputs = [(path, model_kind(training.method.task)), (checkpoint, CHECKPOINT)]
        check_outputs(outputs, _inputs_of(training), force=force)
        check_model_name(path, force=force)
        if checkpoint and checkpoint.exists() and not (resume or force):
            raise UsageError(
                f"{checkpoint}: holds an unfinished training. "
                "Go on with --resume, or start again with --force."
            )
        return cls(path, checkpoint, force)

    def save(self, model: Model, *, has_failed: bool = False) -> Path:
        """Save the model and return its path. The checkpoint stays until a whole one is there."""
        is_whole = "cut_short" not in model.card.training
        may_replace = is_whole and not has_failed
        path = self.path if may_replace else unused_name(self.path)
        save_or_rescue(path, partial(model.save, force=self.force))
        if is_whole and self.checkpoint:
            self.checkpoint.unlink(missing_ok=True)
        return path


def _inputs_of(training: Training) -> list[Path]:
    named = training.split, training.val, getattr(training.settings, "start", None)
    files = [*training.data.files, *(Path(one) for one in named if isinstance(one, str | Path))]
    if training.negatives:
        backgrounds = Path(training.negatives).rglob("*.*")
        files += [path for path in backgrounds if path.suffix not in (".boxwood", ".resume")]
    return files
