"""Writing a data set, with copies of its images, into a new folder in one of the export formats."""

import logging
import os
import re
import shutil
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from boxwood.data.dataset import SAMPLE_KINDS, Dataset, Sample, TaskName
from boxwood.data.formats import (
    aerial,
    box_table,
    class_writing,
    coco_writing,
    cvat_writing,
    instance_writing,
    label_studio_writing,
    labelme_writing,
    mot,
    voc,
    yolo_writing,
)
from boxwood.data.formats.exporting import NO_SPLIT, ExportFormat, LostCounts, fit_to_format
from boxwood.data.formats.frames import split_sequences
from boxwood.errors import OutputError, UsageError
from boxwood.io.files import move_files, temporary_sibling
from boxwood.io.images import is_image, white_level
from boxwood.io.names import UniqueNames, name_key, safe_name
from boxwood.io.portable import is_portable, portable_suffix, save_portable
from boxwood.io.video.sources import is_video
from boxwood.runtime.events import track
from boxwood.runtime.text import abbreviate, plural
from boxwood.runtime.threads import ordered_map

log = logging.getLogger(__name__)


_BOX_FORMATS = {
    "coco": coco_writing.EXPORT,
    "voc": voc.EXPORT,
    "yolo": yolo_writing.EXPORT,
    "cvat": cvat_writing.EXPORT,
    "csv": box_table.EXPORT,
    "mot": mot.EXPORT,
    "labelme": labelme_writing.EXPORT,
    "label-studio": label_studio_writing.EXPORT,
    "dota": aerial.DOTA,
    "masks": instance_writing.EXPORT,
}
_CLASS_FORMATS = {"folders": class_writing.FOLDERS, "csv": class_writing.TABLE}
_LABEL_SUFFIXES = ".json", ".xml", ".csv", ".yaml", ".yml", ".ini", ".names"
_RESERVED = re.compile(r"(classes|labels|train|val|valid|validation|test)$|readme", re.IGNORECASE)


def write_dataset(
    data: Dataset, folder: Path, export: ExportFormat, threads: int, force: bool
) -> dict[str, int]:
    """Write the folder atomically, and return a count of each kind of label that is lost."""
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
        _check_no_stale_files(folder, {*labels, *(Path(sample.name) for sample in data)})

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


def export_formats(task: TaskName) -> dict[str, ExportFormat]:
    """The formats that hold the labels of a task's images, by name."""
    if task == "multi-label":
        return {"csv": class_writing.FLAGS}
    return _BOX_FORMATS if SAMPLE_KINDS[task].has_boxes else _CLASS_FORMATS


def check_format_name(name: str) -> None:
    """Refuse a name that no format has, in any case."""
    if name.lower() not in (known := _BOX_FORMATS | _CLASS_FORMATS):
        raise UsageError(f"Cannot convert to '{name}'. Choose from {', '.join(known)}.")


def export_format(name: str, task: TaskName) -> ExportFormat:
    """The format with this name, in any case, for the labels of a task."""
    if name.lower() not in (formats := export_formats(task)):
        labels = "boxes" if SAMPLE_KINDS[task].has_boxes else "one class for each image"
        labels = "several classes for an image" if task == "multi-label" else labels
        raise UsageError(
            f"Cannot convert to '{name}': the data set has {labels}. "
            f"Choose from {', '.join(formats)}."
        )
    return formats[name.lower()]


def check_output_folder(out: Path, data: Dataset, force: bool) -> Path:
    """The real path of `out`, unless writing there would change the data set or other files."""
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


def _check_no_stale_files(folder: Path, written: set[Path]) -> None:
    """Refuse a folder with another data set's files, whose labels would become wrong."""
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
    places = export.place_images(data) if export.place_images else {}
    folders = [places.get(s) or export.images.format(split=split_of.get(s, NO_SPLIT)) for s in data]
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
