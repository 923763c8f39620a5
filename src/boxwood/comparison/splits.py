"""The train, validation and test splits of a comparison."""

from dataclasses import dataclass, replace

from boxwood.data.dataset import Dataset
from boxwood.data.loading import map_readable
from boxwood.models.context import TrainContext
from boxwood.runtime.text import plural
from boxwood.tasks import TASKS
from boxwood.tasks.splits import SplitName, SplitRequest, Splits

_FEW_IMAGES = 30


@dataclass(frozen=True, slots=True, eq=False)
class EvalSplits:
    """The images that every method is trained and scored on."""

    training: Splits
    scored: dict[str, Dataset]  # "val", and "test" if there is one; all images can be read
    is_held_out: bool  # nobody named the validation images, so other tools may have trained on them
    notes: tuple[str, ...]


def make_splits(
    data: Dataset,
    split: SplitName | None,
    val: SplitName | None,
    test: SplitName | None,
    context: TrainContext,
) -> EvalSplits:
    """No test image is trained on, and an image that is named for validation is not a test image."""
    test_samples = data.splits.get("test", ()) if test is None else data.split(test).samples
    named = {**data.splits, "test": test_samples}
    if split is not None:
        named["train"] = data.split(split).samples
    val_data = None if val is None else data.split(val)
    request = SplitRequest(replace(data, splits=named), val=val_data, needs_val=True)
    training = TASKS[data.task].split(request, context)

    scored, notes = {"val": training.val}, list(training.notes)
    val_names = {sample.name for sample in training.val}
    test_data = data.subset(sample for sample in test_samples if sample.name not in val_names)
    if shared := len(test_samples) - len(test_data):
        notes.append(
            f"The test scores leave out {plural(shared, 'image')} that validation also has."
        )
    test_data = test_data.with_classes(training.val.classes).with_white(training.white)
    if test_data.object_counts().any():
        scored["test"], _ = map_readable(test_data, lambda _: None, "Reading", context.threads)
    if len(training.val) < _FEW_IMAGES:
        count = plural(len(training.val), "validation image")
        notes.append(f"With only {count}, a tie may hide a real difference.")
    return EvalSplits(training, scored, val is None and not data.splits.get("val"), tuple(notes))
