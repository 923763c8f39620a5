"""dlib's imglab XML: one file a split."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from boxwood.data.formats.draft import Draft, Entry, split_in
from boxwood.data.formats.parsing import attributes, number, read_xml
from boxwood.data.formats.shapes import mark_of
from boxwood.data.formats.tree import Tree, starts_like

_FILE = re.compile(r"(<image file=')([^\n<>]{0,4096}?)('(?: \w+='[^'\n]*')*\s*/?>)")


def find(tree: Tree) -> list[Path]:
    return [f for f in tree.ending(".xml") if starts_like(f, r"<dataset[\s>][\s\S]*<images[\s>]")]


def read(draft: Draft, files: list[Path]) -> None:
    # dlib's examples keep training.xml beside a copy with landmarks added.
    for file in files:
        if file.with_stem(re.sub(r"_with_\w*landmarks$", "", file.stem)) in set(files) - {file}:
            continue
        with draft.reading(file):
            for place, image in enumerate(read_xml(file, _escaped).iterfind("images/image"), 1):
                with draft.reading(file, f"image {place}"):
                    _read_image(draft, file, image)
    draft.order_classes(sorted(draft.classes))


def _escaped(text: str) -> str:
    """imglab writes `&` and `'` in file names as they are."""
    text = re.sub(r"&(?!#?\w+;)", "&amp;", text)
    return _FILE.sub(lambda found: found[1] + found[2].replace("'", "&apos;") + found[3], text)


def _read_image(draft: Draft, file: Path, image: Element) -> None:
    stated = attributes(image)
    if not (name := stated.get("file")):
        raise ValueError("has no file. Give it its image's path.")
    width, height = (round(number(stated.get(side) or "0", side)) for side in ("width", "height"))
    path = draft.locate(file, str(file.parent / name))
    splits = [*filter(None, [split_in(file)])]
    entry = Entry(file, name, path, (width, height), splits=splits, unit=f"{name}, box")
    entry_index = draft.add_image(entry)
    for place, box in enumerate(image.iterfind("box"), 1):
        with draft.reading(file, f"{entry.unit} {place}"):
            own = attributes(box)
            x, y, across, down = (number(own.get(k), k) for k in ("left", "top", "width", "height"))
            label = box.findtext("label", "").strip() or "object"
            draft.add_box(entry_index, label, (x, y, x + across, y + down), place, mark_of(own))
