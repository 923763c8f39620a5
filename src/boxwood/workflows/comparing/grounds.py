"""The pictures of a comparison: to learn from, to choose on, and to score without a say."""

from dataclasses import dataclass, replace
from itertools import compress

from boxwood.data.dataset import Dataset
from boxwood.errors import DataError
from boxwood.model.family import Job
from boxwood.workflows.dividing import Parts, Split, divide
from boxwood.workflows.pictures import over_pictures, with_white

_FEW_PICTURES = 30


@dataclass(frozen=True, slots=True, eq=False)
class Grounds:
    parts: Parts
    scored: dict[str, Dataset]  # "val" and any "test": readable, and the same for all contenders
    is_held_out: bool  # nobody named the validation pictures
    notes: tuple[str, ...]


def lay_out(
    data: Dataset, split: Split | None, val: Split | None, test: Split | None, job: Job
) -> Grounds:
    """No test picture is learnt from, and one that is named for validation is no test picture."""
    tested = data.splits.get("test", ()) if test is None else data.split(test).samples
    splits, apart = {**data.splits, "test": tested}, {sample.name for sample in tested}
    if split is not None:
        splits["train"] = data.split(split).samples
    validated = None if val is None else data.split(val)
    parts = divide(replace(data, splits=splits), None, validated, None, job)
    is_held_out, notes = val is None and not data.splits.get("val"), [*parts.notes]
    if data.task == "classify":
        parts = _with_enough_to_learn(parts, is_held_out)

    scored, chosen_on = {"val": parts.val}, {sample.name for sample in parts.val}
    if shared := len(apart & chosen_on):
        notes.append(
            f"{shared} test pictures are validation pictures too, and count only as those."
        )
    rest = data.subset(sample for sample in tested if sample.name not in chosen_on)
    if (rest := rest.with_classes(parts.val.classes)).object_counts().any():
        rest = with_white(rest, parts.white)
        scored["test"], _ = over_pictures(rest, lambda _: None, "Reading", job.threads)
    if len(parts.val) < _FEW_PICTURES:
        notes.append(
            f"With only {len(parts.val)} validation pictures, a tie may hide a real difference."
        )
    return Grounds(parts, scored, is_held_out, tuple(notes))


def _with_enough_to_learn(parts: Parts, is_held_out: bool) -> Parts:
    """A classifier needs two pictures of a class, and is not scored on one that it never saw."""
    counts = parts.train.object_counts()
    needed = [s for s in parts.val if is_held_out and s.label is not None and counts[s.label] < 2]
    train = parts.train.subset([*parts.train, *needed])
    val = parts.val.subset(sample for sample in parts.val if sample not in needed)
    if not (val := val.with_classes(compress(train.classes, train.object_counts()))):
        raise DataError(f"{train.root}: has too few pictures to choose on. Add some to each class.")
    return replace(parts, train=train, val=val)
