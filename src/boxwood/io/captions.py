"""The captions of a drawing: finding a font for any script, rendering, and placing them."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, features

from boxwood.io.files import expand_home
from boxwood.structures import boxes as geometry
from boxwood.structures import rotated
from boxwood.structures.affine import Size
from boxwood.structures.detections import Boxes
from boxwood.structures.polygons import Points
from boxwood.structures.rotated import RotatedBoxes

log = logging.getLogger(__name__)

Colour = tuple[int, int, int]  # red, green and blue, from 0 to 255
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_FONT_FOLDERS = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "~/.fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
    "${WINDIR}/Fonts",
    "${LOCALAPPDATA}/Microsoft/Windows/Fonts",
)
_SANS_SERIF = re.compile(r"sans|arial|helvetica|segoe|gothic|hei", re.IGNORECASE)
_STYLED = re.compile(r"bold|black|italic|oblique|light|thin|condensed|mono", re.IGNORECASE)
_NO_GLYPH = "\uffff"  # a noncharacter, for which a font draws its sign for a missing glyph
_MAX_COVERED = 0.1  # the fraction of any box that captions may cover
_MAX_CAPTIONS = 500  # bounds the time to place them, which is quadratic


class Caption(NamedTuple):
    """A name in any script, and an ASCII suffix such as a score, which is never shortened."""

    name: str
    suffix: str = ""


def drawable_name(name: str, fallback: str) -> str:
    """`name` if an installed font has its letters; else without its accents; else `fallback`."""
    name = unicodedata.normalize("NFC", " ".join(name.split()))
    if name.isascii() or _find_font(name):
        return name or fallback
    letters = unicodedata.normalize("NFKD", name)
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return unaccented if unaccented.isascii() else fallback


@lru_cache(maxsize=512)
def render_caption(caption: Caption, colour: Colour, font_size: int, max_width: int) -> Image.Image:
    """The caption on a coloured background. Sizes are in pixels. Do not modify the image."""
    name = drawable_name(caption.name, "?")
    latin_font = _load_font(None, font_size)
    font = latin_font if name.isascii() else _load_font(_find_font(name), font_size)
    margin = max(2, font_size // 6)
    extra_width = round(latin_font.getlength(caption.suffix)) + 2 * margin
    text, kept = name, min(len(name), max_width)
    while font.getlength(text) + extra_width > max_width and kept > 1:
        kept = kept * 9 // 10
        text = f"{name[:kept]}..."
    _, latin_top, _, latin_bottom = latin_font.getbbox("Alg", anchor="ls")
    _, name_top, _, name_bottom = font.getbbox(text, anchor="ls")
    baseline, name_width = 1 - min(latin_top, name_top), round(font.getlength(text))
    height = round(baseline + max(latin_bottom, name_bottom)) + 1
    image = Image.new("RGB", (name_width + extra_width, height), colour)
    ink = "black" if np.dot(colour, (0.299, 0.587, 0.114)) > 120 else "white"
    pen = ImageDraw.Draw(image)
    pen.text((margin, baseline), text, ink, font, "ls")
    pen.text((margin + name_width, baseline), caption.suffix, ink, latin_font, "ls")
    return image


def paste_captions(
    image: Image.Image,
    boxes: Boxes,
    captions: Iterable[Image.Image],
    rotated_boxes: RotatedBoxes | None = None,
) -> None:
    """Put each caption at its box, of (N, 4), where it hides no object and no other caption.

    Earlier captions have priority. One for which there is no such place is left out. Any (N, 5)
    `rotated_boxes` take the place of the upright ones.
    """
    pasted = np.empty((0, 4))
    areas = geometry.areas(boxes) if rotated_boxes is None else rotated.areas(rotated_boxes)
    allowance = _MAX_COVERED * areas  # of each object, in square pixels
    for row, caption in zip(range(min(len(boxes), _MAX_CAPTIONS)), captions, strict=False):
        if rotated_boxes is None:
            corners = _places_at_box(boxes[row], caption.size)
        else:
            corners = _places_at_corners(rotated.corners(rotated_boxes[[row]])[0], caption.size)
        corners = np.maximum(np.minimum(corners, np.subtract(image.size, caption.size)), 0)
        places = np.hstack([corners, corners + caption.size])
        if rotated_boxes is None:
            covered = geometry.intersections(places, boxes)
        else:
            covered = rotated.intersections(rotated.from_upright(places), rotated_boxes)
        is_taken = geometry.intersections(places, pasted).any(axis=1)
        free = np.flatnonzero((covered <= allowance).all(axis=1) & ~is_taken)
        if len(free):
            left, top = corners[free[0]].astype(int).tolist()
            image.paste(caption, (left, top))
            pasted = np.vstack([pasted, places[free[0]]])
            allowance = allowance - covered[free[0]]


def _places_at_box(box: Boxes, size: Size) -> Points:
    """(5, 2) top left corners for a caption: above, inside, below, to the right and to the left."""
    (x0, y0, x1, y1), (width, height) = box, size
    return np.array([(x0, y0 - height), (x0, y0), (x0, y1), (x1, y0), (x0 - width, y0)])


def _places_at_corners(corners: Points, size: Size) -> Points:
    """(4, 2) top left corners for a caption that touches the top, bottom, right or left one of a
    rotated box's (4, 2) corners, and is as near to the box's centre as that allows.
    """
    (left, top), (right, bottom) = corners.argmin(axis=0), corners.argmax(axis=0)
    touched = corners[[top, bottom, right, left]]
    places = np.clip(corners.mean(axis=0) - np.divide(size, 2), touched - size, touched)
    places[:2, 1] = touched[:2, 1] - (size[1], 0)
    places[2:, 0] = touched[2:, 0] - (0, size[0])
    return np.asarray(places.round())


@cache
def _find_font(text: str) -> Path | None:
    """The first installed font that has every letter of `text`. Warns once if there is none."""
    if _needs_shaping(text) and not features.check("raqm"):
        log.warning("%s: cannot be drawn, since its script needs FriBiDi. Install that.", text)
        return None
    for path in _installed_fonts():
        try:
            font = ImageFont.truetype(path, 16, layout_engine=ImageFont.Layout.BASIC)
            missing = _glyph(font, _NO_GLYPH)
            if all(_glyph(font, letter) != missing for letter in text if not letter.isspace()):
                return path
        except OSError:  # a damaged font, or one of fixed-size bitmaps
            continue
    log.warning("%s: no installed font can draw this name. Install one, such as Noto Sans.", text)
    return None


def _needs_shaping(text: str) -> bool:
    """Whether it runs right to left or has marks that attach to letters, as Indic scripts do."""
    return any(
        unicodedata.bidirectional(letter) in ("R", "AL") or unicodedata.category(letter)[0] == "M"
        for letter in text
    )


def _glyph(font: ImageFont.FreeTypeFont, letter: str) -> bytes:
    return bytes(font.getmask(letter))


@cache
def _installed_fonts() -> list[Path]:
    """The system's font files, with regular sans-serif ones first."""
    folders = (expand_home(os.path.expandvars(name)) for name in _FONT_FOLDERS)
    fonts = [
        path
        for folder in folders
        for path in folder.rglob("*")
        # A LastResort font has a placeholder for every letter.
        if path.suffix.lower() in (".ttf", ".otf", ".ttc") and "LastResort" not in path.stem
    ]
    return sorted(fonts, key=_font_rank)


def _font_rank(path: Path) -> tuple[bool, bool, Path]:
    return bool(_STYLED.search(path.stem)), not _SANS_SERIF.search(path.stem), path


@lru_cache(maxsize=32)
def _load_font(path: Path | None, size: int) -> Font:
    """None gives Pillow's built-in font, so that ASCII looks the same on every machine."""
    return ImageFont.truetype(path, size) if path else ImageFont.load_default(size)
