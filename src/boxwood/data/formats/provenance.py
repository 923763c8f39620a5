"""The notice that marks a data set as model-labelled, whatever its format."""

from collections.abc import Iterable
from pathlib import Path

from boxwood.data.formats.export.target import write_text
from boxwood.data.formats.tree import Tree

NOTICE = "MODEL-LABELLED.md"


def notices_for(label_files: Iterable[Path], tree: Tree) -> list[Path]:
    """Those that lie beside one of the label files, or in a folder above it."""
    named = [file for file in tree.ending(NOTICE.lower()) if file.name.lower() == NOTICE.lower()]
    if not named:
        return []
    folders = {
        above for folder in {f.parent for f in label_files} for above in (folder, *folder.parents)
    }
    return [file for file in named if file.parent in folders]


def write_notice(folder: Path, teacher: str) -> None:
    write_text(
        folder / NOTICE,
        f"# Model-labelled\n\nThe labels here were made by a model, {teacher}, and not by people.\n"
        "A score on them measures agreement with that model, and Boxwood says so beside it.\n\n"
        "Keep this file with the labels until a person has checked all of them. Then delete it.\n",
    )
