"""Files that no reader takes: unknown labels, unread files and the model-labelled notice."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from boxwood.data.dataset import NOTICE as NOTICE
from boxwood.data.formats.columns import TABLE_SUFFIXES, is_image_name
from boxwood.data.formats.draft import Draft
from boxwood.data.formats.exporting import write_text
from boxwood.data.formats.mask_files import is_copy
from boxwood.data.formats.mask_images import suspected_masks
from boxwood.data.formats.matching import UNSUPPORTED_IMAGE_SUFFIXES
from boxwood.data.formats.tree import Tree, ascii_start
from boxwood.data.names import split_in_name
from boxwood.errors import LabelError
from boxwood.runtime.text import abbreviate

_TEXT_SUFFIXES = (*TABLE_SUFFIXES, ".json", ".ndjson", ".geojson", ".xml", ".txt", ".dat")
_BINARY_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".mat", ".tfrecord", ".record")
_LABEL_FOLDERS = {"ann", "annotation", "annotations", "label", "labels", "labeltxt"}
_SHAPE_WORDS = re.compile(r"\b(bbox|bndbox|x_?min|polygon|segmentation|shape_attributes)\b")
_NOTES = re.compile(r"readme|licen[cs]e|copying|citation|changelog", re.IGNORECASE)
_UNLABELLED_FOLDER = re.compile(r"unlabell?ed|unsorted|pred", re.IGNORECASE)
_OFFERED_FOLDER = re.compile(r"unlabell?ed", re.IGNORECASE)
_CLUTTER = ("thumbs.db", "desktop.ini", NOTICE.lower())
_SAMPLED_BYTES = 1 << 16
_MAX_NAMED_FILES = 6  # label-like files, to name in a message


def label_like_files(tree: Tree) -> list[Path]:
    """The first few files that may hold labels, in whatever format."""
    files = [f for f in tree.ending(*_TEXT_SUFFIXES, *_BINARY_SUFFIXES) if not _NOTES.match(f.name)]
    names = {name.lower() for path in tree.images for name in (path.name, path.stem)}
    found = (file for file in files if _is_label_like(file, names))
    return [*islice(found, _MAX_NAMED_FILES)] or suspected_masks(tree)


def _is_label_like(file: Path, image_names: set[str]) -> bool:
    suffix = file.suffix.lower()
    if suffix in _BINARY_SUFFIXES or file.stem.lower() in image_names:
        return True
    if file.parent.name.lower() in _LABEL_FOLDERS:
        return True
    text = ascii_start(file, _SAMPLED_BYTES).decode().lower()
    if _is_results(text):
        return False
    lines = [line.strip(" \t\"',;") for line in text.split("\n")]
    lines = [line for line in lines if line and not line.startswith("#")]
    if suffix in (".txt", ".csv") and all(_is_listed(n, image_names) for n in lines[:-1] or lines):
        return False  # a list of images, such as a split
    words = set(re.findall(r"[^\s,;|\"'<>/\\:=\[\]{}]+", text))
    if suffix not in TABLE_SUFFIXES:  # elsewhere a bare number or word is seldom an image's stem
        words = {word for word in words if is_image_name(word) or not word.isalnum()}
    return not words.isdisjoint(image_names) or _SHAPE_WORDS.search(text) is not None


def _is_results(text: str) -> bool:
    """Whether it has the fields that `detect` or `classify` writes."""
    return "file_name" in text and re.search(r"\b(score|probability|novelty)\b", text) is not None


def _is_listed(line: str, image_names: set[str]) -> bool:
    if re.search(r"[,;|\t]", line):
        return False
    return re.split(r"[/\\]", line)[-1] in image_names or (" " not in line and is_image_name(line))


def unread_files(draft: Draft, given: list[Path]) -> list[Path]:
    """Those of the `given` files that are neither labels that were read nor their images."""
    used = {str(entry.path) for entry in draft.entries}  # strings hash faster than paths
    used.update(map(str, draft.label_files))
    unread = [file for file in given if str(file) not in used and file.name.lower() not in _CLUTTER]
    for file in unread:
        if file.suffix.lower() in UNSUPPORTED_IMAGE_SUFFIXES:
            message = "is of a type that Boxwood does not decode; left out. Save it as PNG."
            draft.note("unsupported image", file, "", message)
    return unread


def account_for_images(draft: Draft, format: str, images: list[Path], *, is_guess: bool) -> None:
    """Report folders of `images` that the reader skipped without a report.

    If the format was guessed from the images alone, skipping most of them is an error.
    """
    read = {str(entry.path) for entry in draft.entries if entry.path}
    if draft.errors or not (skipped := [path for path in images if str(path) not in read]):
        return
    folders = {
        entry.path.parent for entry in draft.entries if entry.path
    }  # the builder reports these
    known = {*draft.label_files, *(draft.tree.masks if is_guess else ())}
    top = draft.requested if draft.requested.is_dir() else draft.requested.parent
    stems = {Path(name).stem for name in read}
    skipped = [p for p in skipped if not (p in known or is_copy(p.relative_to(top), stems))]
    unreported = [p for p in skipped if p.parent not in folders and p not in draft.left_out]
    unexpected = [path for path in unreported if not _may_lack_labels(path.relative_to(top))]
    counts = Counter(path.parent.relative_to(top).as_posix() for path in unreported)
    where = abbreviate(f"{count} in {folder}/" for folder, count in counts.most_common())
    summary = f"{len(skipped)} of its {len(skipped) + len(read)} images ({where})"
    if is_guess and len(unexpected) > len(read):
        raise LabelError(
            f"{top}: reading it as {format} would leave out {summary}. If those have no defects, "
            "name their folder good. If folders are the classes, add --format folders. To read "
            f"only the others, add --format {format}."
        )
    if unreported and len(skipped) > len(read):
        message = f"the {format} labels leave out {summary}. Label any that belong in it."
        draft.note("most images left out", top, "", message)
    elif is_guess and format == "masks":
        for path in unexpected:
            draft.leave_out(path, "has no mask", "If it has no defect, name its folder good.")


def _may_lack_labels(image: Path) -> bool:
    names = image.parts[:-1]
    return any(split_in_name(name) == "test" or _UNLABELLED_FOLDER.search(name) for name in names)


def unlabelled_images(draft: Draft, unread: Iterable[Path]) -> list[Path]:
    """Images without labels that may be trained on, since no folder marks them for scoring.

    They lie among labelled ones, or in a folder such as `unlabelled`. Others may be masks.
    """
    found = []
    for path in sorted(draft.left_out.union(unread).intersection(draft.images)):
        folders = Path(os.path.relpath(path, draft.tree.root)).parts[:-1]
        is_scored = any(split_in_name(name) in ("val", "test") for name in folders)
        is_offered = path in draft.left_out or any(map(_OFFERED_FOLDER.search, folders))
        if is_offered and not is_scored:
            found.append(path)
    return found


def notices_for(label_files: Iterable[Path], tree: Tree) -> list[Path]:
    """The model-labelled notices that lie beside a label file, or in a folder above one."""
    named = [file for file in tree.ending(NOTICE.lower()) if file.name.lower() == NOTICE.lower()]
    if not named:
        return []
    parents = {file.parent for file in label_files}
    folders = {above for folder in parents for above in (folder, *folder.parents)}
    return [file for file in named if file.parent in folders]


def write_notice(folder: Path, teacher: str) -> None:
    """Write the notice that marks the data set in `folder` as labelled by the model `teacher`."""
    write_text(
        folder / NOTICE,
        f"# Model-labelled\n\nThe labels here were made by a model, {teacher}, and not by people.\n"
        "A score on them measures agreement with that model, and Boxwood says so beside it.\n\n"
        "Keep this file with the labels until a person has checked all of them. Then delete it.\n",
    )
