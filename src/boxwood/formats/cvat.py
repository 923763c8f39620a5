"""CVAT XML: one file, of pictures with their shapes or of tracks through a video's frames."""

import posixpath
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from boxwood.data.names import standard_split
from boxwood.formats import shapes
from boxwood.formats.draft import Draft, Entry, split_in
from boxwood.formats.parsing import attributes, number, read_xml
from boxwood.formats.shapes import Mask, Piece, Shape
from boxwood.formats.tree import Tree, starts_like
from boxwood.media.pixels import check_size

_FRAME = re.compile(r"frame_(\d{1,9})", re.IGNORECASE)


def find(tree: Tree) -> list[Path]:
    pattern = r"<annotations[^>]*>\s*(<!--[^>]*>\s*)*<(version|meta|image|track)\b"
    return [file for file in tree.ending(".xml") if starts_like(file, pattern)]


def read(draft: Draft, files: list[Path]) -> None:
    for file in files:
        with draft.reading(file):
            root = read_xml(file)
            for label in root.iterfind("meta/*/labels/label"):
                if not label.findtext("parent") and label.findtext("type") != "tag":
                    draft.add_class(shapes.class_name(label.findtext("name")))
            for place, image in enumerate(root.iterfind("image"), 1):
                with draft.reading(file, f"image {place}"):
                    _read_image(draft, file, image)
            if root.find("track") is not None:
                _read_tracks(draft, file, root)


def _read_image(draft: Draft, file: Path, image: Element) -> None:
    stated = attributes(image)
    if not (name := stated.get("name")):
        raise ValueError("has no name. Give it its picture's.")
    size = _size(stated.get("width"), stated.get("height"))
    picture = _add_picture(draft, file, name, stated.get("subset", ""), size)
    draft.entries[picture].source_id = _source_id(stated.get("id"))
    _add_shapes(draft, picture, [(e, {}) for e in image if e.tag != "tag"])


def _read_tracks(draft: Draft, file: Path, root: Element) -> None:
    frames: dict[tuple[str, int], list[tuple[Element, dict[str, str]]]] = defaultdict(list)
    for place, track in enumerate(root.iterfind("track"), 1):
        stated = attributes(track)
        for element in track:
            with draft.reading(file, f"track {place}"):
                own = attributes(element)
                frame = round(number(own.get("frame"), "frame"))
                present = frames[stated.get("subset", ""), frame]
                if own.get("outside", "0").lower() not in ("1", "true"):
                    present.append((element, {"label": stated.get("label", "")}))
    sizes = {
        _size(size.findtext("width"), size.findtext("height"))
        for size in root.iter("original_size")
    }
    size = sizes.pop() if len(sizes) == 1 else None
    pictures = {
        _add_picture(draft, file, f"frame_{frame:06d}", subset, size): elements
        for (subset, frame), elements in sorted(frames.items())
    }
    for picture, elements in pictures.items():
        _add_shapes(draft, picture, elements)
    # The whole video was labelled, so a frame that no track crosses holds no objects.
    known = {entry.path for entry in draft.entries if entry.path}
    folders = {path.parent: draft.entries[p] for p in pictures if (path := draft.entries[p].path)}
    for path in draft.pictures:
        if path not in known and path.parent in folders and _FRAME.fullmatch(path.stem):
            draft.add_picture(Entry(file, path.name, path, splits=[*folders[path.parent].splits]))


def _add_picture(
    draft: Draft, file: Path, name: str, subset: str, size: tuple[int, int] | None
) -> int:
    inside = posixpath.join(subset, name)
    path = draft.locate(file, inside, posixpath.splitext(inside)[0])
    split = standard_split(subset) or (subset if subset.lower() != "default" else "")
    splits = [*filter(None, [split or split_in(file)])]
    return draft.add_picture(Entry(file, name, path, size, splits=splits, unit=f"{name}, shape"))


def _add_shapes(draft: Draft, picture: int, elements: list[tuple[Element, dict[str, str]]]) -> None:
    """Each element comes with the attributes that it inherits from its track."""
    entry = draft.entries[picture]
    pieces = []
    for place, (element, inherited) in enumerate(elements, 1):
        with draft.reading(entry.file, f"{entry.unit} {place}"):
            stated = inherited | attributes(element)
            name = shapes.class_name(stated.get("label"))
            flags = {attributes(e).get("name", ""): e.text for e in element.iterfind("attribute")}
            group = None if stated.get("group_id", "0") == "0" else stated["group_id"]
            for shape in _shapes(draft, picture, place, element.tag, stated):
                pieces.append(Piece(name, shape, place, shapes.mark_of(flags), group))
    shapes.add_pieces(draft, picture, pieces)


def _shapes(
    draft: Draft, picture: int, place: int, kind: str, stated: dict[str, str]
) -> list[Shape]:
    def values(*names: str) -> list[float]:
        return [number(stated.get(name), name) for name in names]

    degrees = number(stated.get("rotation") or "0", "rotation")
    if kind == "box":
        x0, y0, x1, y1 = corners = values("xtl", "ytl", "xbr", "ybr")
        return [shapes.rectangle(corners, degrees, ((x0 + x1) / 2, (y0 + y1) / 2))]
    if kind == "ellipse":
        return [shapes.ellipse(*values("cx", "cy", "rx", "ry"), *[degrees])]
    if kind == "mask":
        left, top, width, height = map(round, values("left", "top", "width", "height"))
        runs = [round(number(run, "the run")) for run in stated.get("rle", "").split(",")]
        if min(width, height, *runs) < 0 or sum(runs) != width * height:
            raise ValueError("the runs of its mask do not fit the mask's size. Export it again.")
        check_size(width, height)
        box = left, top, left + width, top + height
        return [shapes.patch(box, draft.entries[picture].size, partial(_mask, runs, height, width))]
    if kind in ("polygon", "points"):
        pairs = [pair.split(",") for pair in stated.get("points", "").split(";") if pair.strip()]
        if any(len(pair) != 2 for pair in pairs):
            raise ValueError("its points are not like x,y;x,y. Use decimal points.")
        points = [number(value, "the coordinate") for pair in pairs for value in pair]
        if kind == "polygon":
            return [shapes.polygon(points)]
        return shapes.points(draft, picture, place, points)
    shapes.skip(draft, picture, place, kind)
    return []


def _mask(runs: list[int], height: int, width: int) -> Mask:
    """Runs go along the rows, background first."""
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)


def _size(width: str | None, height: str | None) -> tuple[int, int]:
    return round(number(width or "0", "width")), round(number(height or "0", "height"))


def _source_id(text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text
