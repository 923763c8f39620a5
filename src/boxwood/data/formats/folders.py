"""A folder a class, for classification; with or without train, val and test above or below."""

from collections import defaultdict
from pathlib import Path

from boxwood.data.formats.draft import Draft, Entry
from boxwood.data.formats.tree import IMAGE_FOLDERS, Tree
from boxwood.data.names import split_among_words, standard_split

_NOT_CLASSES = {"annotation", "annotations", "labels", "masks", "previews"}
_ALSO_THINGS = {"train", "valid"}  # names of splits that are classes where they stand among classes

_Children = dict[Path, set[Path]]  # the subfolders that have images somewhere below them


def find(tree: Tree) -> list[Path]:
    """The class folders: the outermost that are two or more."""
    children: _Children = defaultdict(set)
    for folder in {path.parent for path in tree.images()}:
        while folder != tree.root:
            if folder.name.lower() not in _NOT_CLASSES:
                children[folder.parent].add(folder)
            folder = folder.parent
    classes = _classes_in(tree.root, children)
    # A split's only folder is a class if another split has it too; `test/unknown` is not.
    names = {folder.name for folder in classes}
    lone = [
        own for parent, own in children.items() if standard_split(parent.name) and len(own) == 1
    ]
    return sorted({*classes, *(folder for [folder] in lone if folder.name in names)})


def _classes_in(folder: Path, children: _Children) -> list[Path]:
    own = children.get(folder, set())
    parts = {f for f in own if standard_split(f.name) or f.name.lower() in IMAGE_FOLDERS}
    if len({split_among_words(f.name) for f in own} - {None}) > 1:  # seg_train beside seg_test
        parts |= {f for f in own if split_among_words(f.name)}
    if inner := [found for part in parts for found in _classes_in(part, children)]:
        return inner
    named = own - parts
    if any(f not in children for f in named):
        named |= {f for f in parts if f.name.lower() in _ALSO_THINGS and f not in children}
    below = [found for one in named for found in _classes_in(one, children)]
    are_data_sets = any(
        standard_split(found.parent.name) for found in below if found.parent != folder
    )
    return below if len(named) < 2 or are_data_sets else [*named]


def read(draft: Draft, files: list[Path]) -> None:
    draft.task = "classify"
    classes = set(files)
    for name in sorted({folder.name for folder in classes}):
        draft.add_class(name)
    for parent in sorted({folder.parent for folder in classes}):
        for other in sorted(set(parent.iterdir()) - classes):
            if other.is_dir() and other.name[0] != "." and not any(other.glob("[!.]*")):
                draft.note("empty class", other, "", "holds no images; left out.")
    splits = {folder.parent: split_among_words(folder.parent.name) for folder in classes}
    if len(set(splits.values()) - {None}) < 2:
        splits.clear()
    merged = set()
    for path in draft.tree.images():
        if folder := next((up for up in path.parents if up in classes), None):
            entry = Entry(path, path.name, path, label=draft.classes[folder.name])
            entry.splits += filter(None, [splits.get(folder.parent)])
            draft.add_image(entry)
            inner = path.parent.relative_to(folder).parts
            if any(not standard_split(p) and p.lower() not in IMAGE_FOLDERS for p in inner):
                merged.add(folder)
        else:
            draft.leave_out(path, "is in no class's folder")
    for folder in sorted(merged):
        draft.note("subfolders in class", folder, "", "all its subfolders count as this one class.")
