"""Writing a whole data set in another format."""

import logging
import os
import re
import shutil
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from boxwood.data.dataset import Dataset, Sample
from boxwood.errors import DataError, OutputError, UsageError
from boxwood.formats.export import TARGETS
from boxwood.formats.export.target import NO_SPLIT, Losses, Target, fitted, with_samples
from boxwood.machine.progress import track
from boxwood.machine.threads import ordered_map, thread_count
from boxwood.media.pictures import white_level
from boxwood.media.portable import (
    FreeNames,
    is_portable,
    name_key,
    portable_suffix,
    safe_name,
    save_portable,
)
from boxwood.storage import draft_for, move_files
from boxwood.workflows.dividing import as_dataset

log = logging.getLogger(__name__)

_RESERVED = re.compile(r"(classes|labels|train|val|valid|validation|test)$|readme", re.IGNORECASE)


def convert(
    data: Dataset | str | os.PathLike[str],
    out: str | os.PathLike[str],
    to: str,
    *,
    threads: int | None = None,
    force: bool = False,
) -> dict[str, int]:
    """Write pictures, labels and splits into a new folder, which appears whole or not at all.

    Args:
        to: "coco", "voc", "yolo", "cvat" or "csv".
        force: Write into `out` even if it holds files, replacing those of the same names.

    Returns:
        What the format cannot hold and what became of it, with how many there were of each.
    """
    target = target_named(to)
    data = as_dataset(data)
    if not any(len(sample.truth) for sample in data):
        raise DataError(f"{data.root}: has no boxes for {to} to hold. Give a set with boxes.")
    folder = _checked(Path(out), data, force)
    losses: Losses = Counter()
    data = fitted(data, target, losses)
    data = _with_splits_for(data, target, losses)
    as_is = [
        sample.frame is None and is_portable(sample.path)
        for sample in track(data, "Reading pictures", len(data))
    ]
    data = _renamed(data, target, as_is)
    redrawn = [sample for sample, copied in zip(data, as_is, strict=True) if not copied]
    white = white_level({sample.path for sample in redrawn})

    with ExitStack() as cleanup, draft_for(folder) as draft:
        cleanup.callback(shutil.rmtree, draft, ignore_errors=True)
        draft.mkdir()
        target.write(data, draft, losses)
        for notice in data.notices[:1]:
            shutil.copyfile(notice, draft / notice.name)

        def place(job: tuple[Sample, bool]) -> None:
            sample, copied = job
            path = draft / sample.name
            path.parent.mkdir(parents=True, exist_ok=True)
            if copied:
                shutil.copyfile(sample.path, path)
            else:
                save_portable(replace(sample, white=white).read(), path)

        placed = ordered_map(place, zip(data, as_is, strict=True), thread_count(threads))
        for _ in track(placed, "Copying pictures", len(data)):
            pass
        if force and folder.exists():
            move_files(draft, folder)
        else:
            if folder.exists():
                folder.rmdir()  # Windows renames onto nothing, however empty
            draft.replace(folder)

    if redrawn:
        log.info("%d pictures were saved anew: upright, 8-bit, as JPEG or PNG.", len(redrawn))
    for loss, count in (+losses).items():
        log.warning("%s cannot hold %s (%d).", to, loss, count)
    return dict(+losses)


def target_named(name: str) -> Target:
    if name.lower() not in TARGETS:
        raise UsageError(f"Cannot convert to '{name}'. Choose from {', '.join(TARGETS)}.")
    return TARGETS[name.lower()]


def _checked(out: Path, data: Dataset, force: bool) -> Path:
    folder = Path(os.path.realpath(out))
    if folder.is_relative_to(data.root.resolve()):
        raise OutputError(f"{out}: lies in the data set {data.root}. Choose a place outside it.")
    try:
        taken = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
    except OSError as error:
        raise OutputError(f"{out}: cannot be used ({error.strerror}). Choose another.") from error
    if taken and not (force and folder.is_dir()):
        raise OutputError(
            f"{out}: exists, and is not an empty folder. "
            "Choose a new name, or write into the folder with --force."
        )
    if taken and any(file.resolve().is_relative_to(folder) for file in data.files):
        raise OutputError(f"{out}: holds files of the data set. Choose another folder.")
    if folder == Path.cwd():
        raise OutputError(
            f"{out}: is the current folder, which cannot be replaced. Name a new one."
        )
    return folder


def _with_splits_for(data: Dataset, target: Target, losses: Losses) -> Dataset:
    """Where splits are folders, a picture lies in one: the one that keeps it from training."""
    if target.lists_splits:
        return replace(data, splits={safe_name(name): own for name, own in data.splits.items()})
    placed: set[Sample] = set()
    splits = {}
    for name in ("test", "val", "train"):
        members = data.splits.get(name, ())
        splits[name] = tuple(sample for sample in members if sample not in placed)
        losses[f"pictures in two splits; left out of {name}"] += len(members) - len(splits[name])
        placed.update(members)
    for name in sorted(data.splits.keys() - splits.keys()):
        losses[f"the split '{name}'; its pictures are written without it"] += len(data.splits[name])
    return replace(data, splits=splits)


def _renamed(data: Dataset, target: Target, as_is: list[bool]) -> Dataset:
    """Name each sample by its path in the output. Namesakes take their folders' names too."""
    homes = {sample: split for split, samples in data.splits.items() for sample in samples}
    folders = [target.pictures.format(split=homes.get(sample, NO_SPLIT)) for sample in data]
    stems = [_stem(sample, Path(sample.path.name)) for sample in data]
    claims = Counter(map(_key, folders, stems))
    names, samples = FreeNames(), []
    for sample, folder, stem, copied in zip(data, folders, stems, as_is, strict=True):
        if claims[_key(folder, stem)] > 1:
            stem = _stem(sample, Path(sample.name if sample.frame is None else sample.path))
        unique = names.take(f"{folder}/{stem}")
        suffix = sample.path.suffix
        if not copied:
            suffix = portable_suffix(sample.path)
        samples.append(replace(sample, name=f"{unique}{suffix}"))
    return with_samples(data, samples)


def _stem(sample: Sample, path: Path) -> str:
    words = [*(part for part in path.parts[-3:-1] if part != ".."), path.stem]
    stem = safe_name("_".join(words if sample.frame is None else [*words, f"{sample.frame:06}"]))
    return f"_{stem}" if _RESERVED.match(stem) else stem


def _key(folder: str, stem: str) -> str:
    return name_key(f"{folder}/{stem}")
