"""`convert`: merge data sets, rename their classes and write them in another format."""

import logging
import os
import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats import box_table, coco, cvat_writing, mot, voc, yolo
from boxwood.data.formats.exporting import (
    NO_SPLIT,
    ExportFormat,
    LostCounts,
    fit_to_format,
)
from boxwood.data.formats.reading import as_dataset
from boxwood.data.formats.sequences import split_sequences
from boxwood.data.label_checks import UNREAD_KINDS
from boxwood.data.merging import merge
from boxwood.errors import DataError, OutputError, UsageError
from boxwood.io.files import move_files, temporary_sibling
from boxwood.io.images import is_image, white_level
from boxwood.io.names import UniqueNames, name_key, safe_name
from boxwood.io.portable import is_portable, portable_suffix, save_portable
from boxwood.io.video.sources import is_video
from boxwood.runtime.events import EventHandler, Failure, listening, report_failure, track
from boxwood.runtime.text import abbreviate, plural
from boxwood.runtime.threads import ordered_map, thread_count

log = logging.getLogger(__name__)

_EXPORT_FORMATS = {
    "coco": coco.EXPORT,
    "voc": voc.EXPORT,
    "yolo": yolo.EXPORT,
    "cvat": cvat_writing.EXPORT,
    "csv": box_table.EXPORT,
    "mot": mot.EXPORT,
}
_Data = Dataset | str | os.PathLike[str]
_LABEL_SUFFIXES = ".json", ".xml", ".csv", ".yaml", ".yml", ".ini", ".names"
_RESERVED = re.compile(r"(classes|labels|train|val|valid|validation|test)$|readme", re.IGNORECASE)


def convert(
    data: _Data | Sequence[_Data],
    out: str | os.PathLike[str],
    to: str,
    *,
    rename: Mapping[str, str] | None = None,
    classes: Sequence[str] | None = None,
    threads: int | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
) -> dict[str, int]:
    """Write images, labels and splits into a new folder, which is created atomically.

    Args:
        data: A data set or its path; or several, which are merged.
        to: "coco", "voc", "yolo", "cvat", "csv" or "mot".
        rename: Maps old class names to new ones. Classes that get the same name are joined.
        classes: The classes to keep, in this order, by their new names. By default all.
        force: Write into `out` even if it holds files, replacing those of the same names.
            It is refused if images or labels of another data set would be left among the new ones.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.

    Returns:
        A count for each kind of label that the format cannot hold, keyed by a description.
    """
    export = _export_format(to)
    with listening(on_event):
        given = [data] if isinstance(data, Dataset | str | os.PathLike) else data
        datasets = [as_dataset(one) for one in given]
        merged = _merge_classes(datasets, rename or {}, classes)
        if not merged.box_count:
            raise DataError(f"{merged.root}: has no boxes to write as {to}. Give a set with boxes.")
        folders = [_check_output_folder(Path(out), dataset, force) for dataset in datasets]
        lost = _write_dataset(merged, folders[0], export, thread_count(threads), force)
        for loss, count in lost.items():
            log.warning("%s cannot hold %s (%d).", to, loss, count)
        for problem in merged.problems:
            if problem.kind in UNREAD_KINDS:
                report_failure(Failure(problem.file, DataError(str(problem))))
    return lost


def _merge_classes(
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


def _write_dataset(
    data: Dataset, folder: Path, export: ExportFormat, threads: int, force: bool
) -> dict[str, int]:
    lost: LostCounts = Counter()
    data = fit_to_format(data, export, lost)
    data = _fit_splits(data, export, lost)
    copyable = [
        sample.frame is None and is_portable(sample.path)
        for sample in track(data, "Reading images", len(data))
    ]
    data = _with_output_names(data, export, copyable)
    reencoded = [sample for sample, copied in zip(data, copyable, strict=True) if not copied]
    white = white_level({sample.path for sample in reencoded})

    with ExitStack() as cleanup, temporary_sibling(folder) as temporary:
        cleanup.callback(shutil.rmtree, temporary, ignore_errors=True)
        temporary.mkdir()
        export.write(data, temporary, lost)
        for notice in data.notices[:1]:
            shutil.copyfile(notice, temporary / notice.name)
        labels = [file.relative_to(temporary) for file in temporary.rglob("*")]
        _check_nothing_is_left(folder, {*labels, *(Path(sample.name) for sample in data)})

        def copy_image(job: tuple[Sample, bool]) -> None:
            sample, copied = job
            path = temporary / sample.name
            path.parent.mkdir(parents=True, exist_ok=True)
            if copied:
                shutil.copyfile(sample.path, path)
            else:
                save_portable(replace(sample, white=white).read(), path)

        copies = ordered_map(copy_image, zip(data, copyable, strict=True), threads)
        for _ in track(copies, "Copying images", len(data)):
            pass
        if force and folder.exists():
            move_files(temporary, folder)
        else:
            if folder.exists():
                folder.rmdir()  # Windows cannot rename onto a folder, even an empty one
            temporary.replace(folder)

    if reencoded:
        log.info("Re-encoded %s: upright, 8-bit, as JPEG or PNG.", plural(len(reencoded), "image"))
    return dict(+lost)


def _export_format(name: str) -> ExportFormat:
    if name.lower() not in _EXPORT_FORMATS:
        raise UsageError(f"Cannot convert to '{name}'. Choose from {', '.join(_EXPORT_FORMATS)}.")
    return _EXPORT_FORMATS[name.lower()]


def _check_output_folder(out: Path, data: Dataset, force: bool) -> Path:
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
        raise OutputError(f"{out}: is the current folder, which cannot be replaced. Name another.")
    return folder


def _check_nothing_is_left(folder: Path, written: set[Path]) -> None:
    """Refuse to mix data sets: old labels would take the new classes, or old images lose theirs."""
    present = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    if left := sorted(file for file in present if file not in written and _is_data(file)):
        raise OutputError(
            f"{folder}: holds {plural(len(left), 'file')} of another data set "
            f"({abbreviate([file.as_posix() for file in left], 3)}), whose labels would become "
            "wrong. To join data sets, convert them together into a new folder, as in `boxwood "
            "convert A B NEW`. To replace this one, delete the folder first."
        )


def _is_data(file: Path) -> bool:
    """Whether a reader could take a file, by its path in the folder, for an image or for labels."""
    if any(part.startswith(".") for part in file.parts) or file.stem.lower().startswith("readme"):
        return False
    if file.suffix.lower() == ".txt":  # at the top, most are notes and licences
        return len(file.parts) > 1 or bool(_RESERVED.match(file.stem))
    return is_image(file) or is_video(file) or file.suffix.lower() in _LABEL_SUFFIXES


def _fit_splits(data: Dataset, export: ExportFormat, lost: LostCounts) -> Dataset:
    """Where splits are folders, put each image in only one: test before val before train."""
    if export.lists_splits:
        return replace(data, splits={safe_name(name): part for name, part in data.splits.items()})
    assigned: set[Sample] = set()
    splits = {}
    for name in ("test", "val", "train"):
        members = data.splits.get(name, ())
        splits[name] = tuple(sample for sample in members if sample not in assigned)
        lost[f"images in two splits; left out of {name}"] += len(members) - len(splits[name])
        assigned.update(members)
    for name in sorted(data.splits.keys() - splits.keys()):
        lost[f"the split '{name}'; its images are written without it"] += len(data.splits[name])
    return replace(data, splits=splits)


def _with_output_names(data: Dataset, export: ExportFormat, copyable: list[bool]) -> Dataset:
    """Name each sample by its output path."""
    stems = export.name_images(data) if export.name_images else _unique_paths(data, export)
    samples = {}
    for sample, copied in zip(data, copyable, strict=True):
        suffix = sample.path.suffix if copied else portable_suffix(sample.path)
        samples[sample.name] = replace(sample, name=f"{stems[sample]}{suffix}")
    return data.with_samples(samples)


def _unique_paths(data: Dataset, export: ExportFormat) -> dict[Sample, str]:
    """Paths without suffixes. Names that clash are prefixed with their folders."""
    split_of = {sample: split for split, samples in data.splits.items() for sample in samples}
    folders = [export.images.format(split=split_of.get(sample, NO_SPLIT)) for sample in data]
    frame_stems = _frame_stems(data)
    stems = [frame_stems.get(s) or _output_stem(s, Path(s.path.name)) for s in data]
    name_counts = Counter(name_key(f"{f}/{stem}") for f, stem in zip(folders, stems, strict=True))
    names, paths = UniqueNames(), {}
    for sample, folder, stem in zip(data, folders, stems, strict=True):
        if name_counts[name_key(f"{folder}/{stem}")] > 1:
            stem = _output_stem(sample, Path(sample.name if sample.frame is None else sample.path))
        paths[sample] = names.take(f"{folder}/{stem}")
    return paths


def _frame_stems(data: Dataset) -> dict[Sample, str]:
    """Names that tell several tracked sequences apart, since each has track ids of its own."""
    sequences = split_sequences(data) if data.has_tracks else {}
    if len(sequences) < 2:
        return {}
    return {
        sample: f"{name}_{frame + 1:06d}"
        for name, frames in sequences.items()
        for frame, sample in frames.items()
    }


def _output_stem(sample: Sample, path: Path) -> str:
    words = [*(part for part in path.parts[-3:-1] if part != ".."), path.stem]
    stem = safe_name("_".join(words if sample.frame is None else [*words, f"{sample.frame:06}"]))
    return f"_{stem}" if _RESERVED.match(stem) else stem
