"""dlib's imglab XML: one file per split."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from boxwood.data.formats.draft import Draft, Entry, Pose, splits_in
from boxwood.data.formats.parsing import attributes, declared_size, number, read_xml
from boxwood.data.formats.shapes import box_flag
from boxwood.data.formats.tree import Tree, starts_like
from boxwood.data.skeletons import distinct_names

_BOX_KEYS = ("left", "top", "width", "height")
_FILE = re.compile(r"(<image file=')([^\n<>]{0,4096}?)('(?: \w+='[^'\n]*')*\s*/?>)")


def find(tree: Tree) -> list[Path]:
    """The imglab XML files in a tree."""
    return [f for f in tree.ending(".xml") if starts_like(f, r"<dataset[\s>][\s\S]*<images[\s>]")]


def read(draft: Draft, files: list[Path]) -> None:
    """Read imglab files. A box without a label gets the class `object`."""
    # dlib's examples keep training.xml beside a copy with landmarks added.
    for file in files:
        if file.with_stem(re.sub(r"_with_\w*landmarks$", "", file.stem)) in set(files) - {file}:
            continue
        with draft.reading(file):
            root = read_xml(file, _escape_file_names)
            for place, image in enumerate(root.iterfind("images/image"), 1):
                with draft.reading(file, f"image {place}"):
                    _read_image(draft, file, image)


def _escape_file_names(text: str) -> str:
    """imglab writes `&` and `'` in file names as they are."""
    text = re.sub(r"&(?!#?\w+;)", "&amp;", text)
    return _FILE.sub(lambda found: found[1] + found[2].replace("'", "&apos;") + found[3], text)


def _read_image(draft: Draft, file: Path, image: Element) -> None:
    declared = attributes(image)
    if not (name := declared.get("file")):
        raise ValueError("has no file. Add the path of its image.")
    size = declared_size(declared.get("width"), declared.get("height"))
    path = draft.locate(file, str(file.parent / name))
    entry = Entry(file, name, path, size, splits=splits_in(file), unit=f"{name}, box")
    index = draft.add_image(entry)
    for place, box in enumerate(image.iterfind("box"), 1):
        with draft.reading(file, f"{entry.unit} {place}"):
            fields = attributes(box)
            x, y, width, height = (number(fields.get(key), key) for key in _BOX_KEYS)
            label = box.findtext("label", "").strip() or "object"
            corners = x, y, x + width, y + height
            draft.add_box(index, label, corners, place, box_flag(fields), pose=_parts(box))


def _parts(box: Element) -> Pose | None:
    """A box's landmarks. dlib gives the pixels that they lie in."""
    parts = [attributes(part) for part in box.iterfind("part")]
    values = []
    for part in parts:
        values += [number(part.get("x"), "x") + 0.5, number(part.get("y"), "y") + 0.5, 2]
    return Pose(distinct_names(part.get("name", "") for part in parts), values) if parts else None
