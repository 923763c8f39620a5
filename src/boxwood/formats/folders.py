"""A folder a class, for classification; with or without train, val and test above them."""

from collections import defaultdict
from pathlib import Path

from boxwood.data.names import standard_split
from boxwood.formats.draft import Draft, Entry
from boxwood.formats.tree import PICTURE_FOLDERS, Tree

_NOT_CLASSES = {"annotation", "annotations", "labels", "masks", "previews"}


def find(tree: Tree) -> list[Path]:
    """The class folders."""
    pictures = tree.pictures()
    # Box labels that are empty or damaged must not make their folders pass for classes.
    paired = {file.stem for file in tree.ending(".txt", ".xml", ".json")}
    if 2 * sum(path.stem in paired for path in pictures) > len(pictures):
        return []
    siblings: dict[Path, set[Path]] = defaultdict(set)
    for folder in {path.parent for path in pictures}:
        if own := _class_folder(folder, tree.root):
            siblings[own.parent].add(own)
    return sorted(
        folder
        for parent, folders in siblings.items()
        if len(folders) > 1 or (standard_split(parent.name) and _is_known(folders, siblings))
        for folder in folders
    )


def read(draft: Draft, files: list[Path]) -> None:
    draft.task = "classify"
    classes = set(files)
    for name in sorted({folder.name for folder in classes}):
        draft.add_class(name)
    for parent in sorted({folder.parent for folder in classes}):
        for other in sorted(set(parent.iterdir()) - classes):
            if other.is_dir() and other.name[0] != "." and not any(other.glob("[!.]*")):
                draft.note("empty class", other, "", "holds no pictures; left out.")
    for path in draft.tree.pictures():
        if folder := next((up for up in path.parents if up in classes), None):
            draft.add_picture(Entry(path, path.name, path, label=draft.classes[folder.name]))
        else:
            draft.note("unlabelled picture", path, "", "is in no class's folder; left out.")


def _class_folder(folder: Path, root: Path) -> Path | None:
    """The innermost folder with a name of its own, as `cat` is in `train/cat/images`."""
    while folder != root and (
        standard_split(folder.name) or folder.name.lower() in PICTURE_FOLDERS
    ):
        folder = folder.parent
    return None if folder == root or folder.name.lower() in _NOT_CLASSES else folder


def _is_known(lone: set[Path], siblings: dict[Path, set[Path]]) -> bool:
    """A split's only folder is a class if another split has it too; `test/unknown` is not."""
    names = {folder.name for folders in siblings.values() if len(folders) > 1 for folder in folders}
    return all(folder.name in names for folder in lone)
