"""Open Images: one CSV file per split, and one that names the classes."""

from pathlib import Path

from boxwood.data.formats.columns import column_key
from boxwood.data.formats.draft import Draft, Entry, splits_in
from boxwood.data.formats.parsing import number, read_csv, read_rows
from boxwood.data.formats.shapes import box_flag, class_name
from boxwood.data.formats.tree import Tree, starts_like

_CORNERS = ("xmin", "ymin", "xmax", "ymax")

_MAX_FRACTION = 2  # beyond this a value is in pixels, not a box that sticks out


def find(tree: Tree) -> list[Path]:
    """The Open Images box tables in a tree."""
    pattern = r"^(?=.*\bimage ?id\b)(?=.*\blabel ?name\b)(?=.*\bx ?min\b)"
    return [file for file in tree.ending(".csv", ".tsv") if starts_like(file, pattern)]


def read(draft: Draft, files: list[Path]) -> None:
    """Read box tables, with class names from any class-descriptions file."""
    names: dict[str, str] = {}
    for file in draft.tree.ending(".csv"):
        if "class-descriptions" in file.name.lower() or file.name.lower() == "classes.csv":
            with draft.reading(file):
                rows = read_rows(file, lambda cells: len(cells) > 1, titles=False)
                names |= {cells[0]: cells[1] for _, cells in rows if len(cells) > 1 and cells[1]}
    for file in files:
        with draft.reading(file):
            _read_file(draft, file, names)

    if any(name.startswith("/m/") for name in draft.classes):
        message = "has classes that no class-descriptions file names, so they go by their ids."
        draft.note("no class list", draft.tree.root, "", message)


def _read_file(draft: Draft, file: Path, names: dict[str, str]) -> None:
    images: dict[str, int] = {}
    for place, row in read_csv(file, ("imageid", "labelname", *_CORNERS), column_key):
        with draft.reading(file, f"line {place}"):
            if not (image := row["imageid"]):
                raise ValueError("names no image. Fill in its ImageID.")
            if image not in images:
                entry = Entry(file, image, draft.locate(file, image), None, image, splits_in(file))
                entry.fractions = True
                images[image] = draft.add_image(entry)
            corners = [number(row[corner], corner, decimal_comma=True) for corner in _CORNERS]
            if max(corners) > _MAX_FRACTION:
                raise ValueError("is not in fractions of the image. Divide pixels by its size.")
            name = class_name(row["labelname"])
            if name in names:
                draft.add_class(names[name], name)
            flag = box_flag({"crowd": row.get("isgroupof")})
            draft.add_box(images[image], names.get(name, name), corners, place, flag)
