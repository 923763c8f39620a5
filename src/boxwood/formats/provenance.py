"""The notice that marks a data set as model-labelled, whatever its format."""

from pathlib import Path

from boxwood.formats.export.target import write_text
from boxwood.formats.tree import Tree

NOTICE = "MODEL-LABELLED.md"


def notices_in(tree: Tree) -> list[Path]:
    return [file for file in tree.ending(NOTICE.lower()) if file.name.lower() == NOTICE.lower()]


def write_notice(folder: Path, teacher: str) -> None:
    write_text(
        folder / NOTICE,
        f"# Model-labelled\n\nThe labels here were made by a model, {teacher}, and not by people.\n"
        "A score on them measures agreement with that model, and Boxwood says so beside it.\n\n"
        "Keep this file with the labels until a person has checked all of them. Then delete it.\n",
    )
