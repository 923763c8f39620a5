"""Merging data sets into one."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.skeletons import join_skeletons
from boxwood.errors import DataError, UsageError
from boxwood.io.names import UniqueNames
from boxwood.runtime.text import abbreviate

log = logging.getLogger(__name__)


def merge(*datasets: Dataset) -> Dataset:
    """Combine data sets. Classes, key points and splits are matched by name.

    Each image's name starts with its data set's folder name. If any data set has a `train` split,
    the others give it all their images that are in neither `val` nor `test`.
    """
    if not datasets:
        raise UsageError("There is nothing to merge. Give one data set or more.")
    first = datasets[0]
    if len(datasets) == 1:
        return first
    _check_compatible(datasets)
    classes = tuple(dict.fromkeys(name for data in datasets for name in data.classes))
    skeleton = join_skeletons(data.skeleton for data in datasets)
    has_train = any("train" in data.splits for data in datasets)
    folders = UniqueNames()
    samples: list[Sample] = []
    splits: dict[str, list[Sample]] = defaultdict(list)
    for data in datasets:
        _warn_of_unlabelled_classes(data, classes)
        folder = folders.take(data.root.resolve().name)
        renamed = {
            sample.name: replace(sample, name=f"{folder}/{sample.name}", source_id=None)
            for sample in data.with_classes(classes).with_skeleton(skeleton)
        }
        samples += renamed.values()
        for split, members in data.splits.items():
            splits[split] += [renamed[sample.name] for sample in members]
        if has_train and "train" not in data.splits:
            held_out = {s.name for split in ("val", "test") for s in data.splits.get(split, ())}
            splits["train"] += [new for name, new in renamed.items() if name not in held_out]
    return Dataset(
        first.root,
        "+".join(dict.fromkeys(data.format for data in datasets)),
        classes,
        tuple(samples),
        {split: tuple(members) for split, members in splits.items()},
        problems=tuple(problem for data in datasets for problem in data.problems),
        label_files=tuple(file for data in datasets for file in data.label_files),
        task=first.task,
        notices=tuple(file for data in datasets for file in data.notices),
        unlabelled=tuple(file for data in datasets for file in data.unlabelled),
        skeleton=skeleton,
    )


def _check_compatible(datasets: tuple[Dataset, ...]) -> None:
    first = datasets[0]
    seen: set[tuple[Path, int | None]] = set()
    for data in datasets:
        if data.task != first.task:
            raise DataError(
                f"{data.root}: is labelled for the task '{data.task}', and {first.root} for "
                f"'{first.task}'. Merge data sets of one task."
            )
        images = {(sample.path.resolve(), sample.frame) for sample in data}
        if shared := images & seen:
            raise DataError(
                f"{next(iter(shared))[0]}: is in two of the data sets, whose labels could "
                "contradict each other. Give each image once."
            )
        seen |= images


def _warn_of_unlabelled_classes(data: Dataset, classes: tuple[str, ...]) -> None:
    absent = [name for name in classes if name not in data.classes]
    if absent and (data.box_count or data.task == "multi-label"):
        log.warning(
            "%s: has no labels for %s, so any such object in its images is learnt as background.",
            data.root,
            abbreviate(absent),
        )


def merge_with_classes(
    datasets: list[Dataset], rename: Mapping[str, str], classes: Sequence[str] | None
) -> Dataset:
    """Rename and select before merging, so that its warnings are about the final classes."""
    known = {name for dataset in datasets for name in dataset.classes}
    if unknown := [name for name in rename if name not in known]:
        raise UsageError(
            f"There is no class {abbreviate(unknown)} to rename. "
            f"Choose from: {abbreviate(sorted(known), 100)}."
        )
    renamed = [
        dataset.rename_classes({old: new for old, new in rename.items() if old in dataset.classes})
        for dataset in datasets
    ]
    if classes is None:
        return merge(*renamed)
    available = dict.fromkeys(name for dataset in renamed for name in dataset.classes)
    replace(renamed[0], classes=tuple(available)).check_classes(classes)
    kept = [data.with_classes(n for n in data.classes if n in classes) for data in renamed]
    return merge(*kept).with_classes(dict.fromkeys(classes))
