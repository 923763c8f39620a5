"""Class folders: one folder per class, with or without train, val and test above or below."""

from collections import defaultdict
from pathlib import Path

from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.tree import IMAGE_FOLDERS, Tree
from boxwood.data.names import split_in_name, standard_split
from boxwood.runtime.text import plural

_NOT_CLASSES = {"annotation", "annotations", "labels", "masks", "previews"}
_SPLITS_OR_CLASSES = {"train", "valid"}  # these count as classes when they lie among class folders

_Children = dict[Path, set[Path]]  # the subfolders that have images somewhere below them


def find(tree: Tree) -> list[Path]:
    """The class folders of a tree's images."""
    return class_folders(tree.root, tree.photographs)


def class_folders(root: Path, files: list[Path]) -> list[Path]:
    """The folders that sort these files into classes: the outermost level that has two or more."""
    children: _Children = defaultdict(set)
    for folder in {path.parent for path in files}:
        while folder != root:
            if folder.name.lower() not in _NOT_CLASSES:
                children[folder.parent].add(folder)
            folder = folder.parent
    classes = _classes_in(root, children)
    # A lone folder in a split, such as `test/unknown`, is a class only if another split has it.
    names = {folder.name for folder in classes}
    in_splits = [found for parent, found in children.items() if standard_split(parent.name)]
    lone = [folder for found in in_splits if len(found) == 1 for folder in found]
    return sorted({*classes, *(folder for folder in lone if folder.name in names)})


def _classes_in(folder: Path, children: _Children) -> list[Path]:
    """The class folders below `folder`, looking inside split folders and `images` first."""
    subfolders = children.get(folder, set())
    parts = {f for f in subfolders if standard_split(f.name) or f.name.lower() in IMAGE_FOLDERS}
    if len({split_in_name(f.name) for f in subfolders} - {None}) > 1:  # seg_train beside seg_test
        parts |= {f for f in subfolders if split_in_name(f.name)}
    if inner := [found for part in parts for found in _classes_in(part, children)]:
        return inner
    named = subfolders - parts
    if any(f not in children for f in named):
        named |= {f for f in parts if f.name.lower() in _SPLITS_OR_CLASSES and f not in children}
    below = [found for one in named for found in _classes_in(one, children)]
    are_data_sets = any(
        standard_split(found.parent.name) for found in below if found.parent != folder
    )
    return below if len(named) < 2 or are_data_sets else [*named]


def read(draft: Draft, files: list[Path]) -> None:
    """Label each image with the class folder that it is in."""
    if draft.tree.masks:
        draft.exclude_images(set(draft.tree.images) - set(draft.tree.photographs))
    for entry in label_by_folder(draft, files, draft.tree.photographs, "image"):
        draft.add_image(entry)
    note_other_kind(draft, files, draft.tree.videos, "clip")


def note_other_kind(draft: Draft, folders: list[Path], paths: list[Path], noun: str) -> None:
    """Report clips that lie in class folders of images, or images in those of clips."""
    classes = set(folders)
    if strays := [path for path in paths if not classes.isdisjoint(path.parents)]:
        message = f"the class folders mix images and clips; {plural(len(strays), noun)} left out."
        draft.note("images and clips", strays[0], "", message)


def label_by_folder(draft: Draft, folders: list[Path], paths: list[Path], noun: str) -> list[Entry]:
    """Add the folders as classes, and give an entry for each of the files that is in one."""
    classes, entries = set(folders), []
    for name in sorted({folder.name for folder in classes}):
        draft.add_class(name)
    for parent in sorted({folder.parent for folder in classes}):
        for other in sorted(set(parent.iterdir()) - classes):
            if other.is_dir() and other.name[0] != "." and not any(other.glob("[!.]*")):
                draft.note("empty class", other, "", f"holds no {noun}s; left out.")
    splits = {folder.parent: split_in_name(folder.parent.name) for folder in classes}
    if len(set(splits.values()) - {None}) < 2:
        splits.clear()
    merged = set()
    for path in paths:
        if folder := next((up for up in path.parents if up in classes), None):
            entry = Entry(path, path.name, path, label=draft.classes[folder.name])
            entry.splits += filter(None, [splits.get(folder.parent)])
            entries.append(entry)
            inner = path.parent.relative_to(folder).parts
            if any(not standard_split(p) and p.lower() not in IMAGE_FOLDERS for p in inner):
                merged.add(folder)
        else:
            draft.leave_out(path, "is in no class's folder")
    for folder in sorted(merged):
        draft.note("subfolders in class", folder, "", "all its subfolders count as this one class.")
    return entries
