"""A contact sheet: small images in rows, each with a caption and an outline."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageOps

from boxwood.io.drawing import class_colour, tag
from boxwood.io.pixels import Rgb

_CELL = 320, 240  # pixels
_GAP, _CAPTION, _COLUMNS = 8, 20, 4
_GROUND = 32, 36, 34


class Print(NamedTuple):
    image: Image.Image
    caption: str


def small_print(rgb: Rgb, caption: str, outline: ArrayLike) -> Print:
    """The image at a sheet's size, with a polygon of (N, 2) points in its own pixels."""
    whole = Image.fromarray(rgb)
    image = (
        ImageOps.contain(whole, _CELL)
        if max(whole.size) < 200 * min(whole.size)
        else whole.resize(_CELL)
    )
    corners = (np.asarray(outline) * image.size / whole.size).clip(-1e4, 1e4).tolist()
    ImageDraw.Draw(image).line(
        [*map(tuple, corners), tuple(corners[0])], class_colour(0), 3, "curve"
    )
    return Print(image, caption)


def contact_sheet(prints: Sequence[Print]) -> Image.Image:
    columns, rows = min(len(prints), _COLUMNS), -(-len(prints) // _COLUMNS)
    across, down = _CELL[0] + _GAP, _CELL[1] + _CAPTION + _GAP
    sheet = Image.new("RGB", (columns * across + _GAP, rows * down + _GAP), _GROUND)
    for n, (image, caption) in enumerate(prints):
        left, top = _GAP + n % columns * across, _GAP + n // columns * down
        sheet.paste(tag(caption, _GROUND, 14, _CELL[0]), (left, top))
        sheet.paste(image, (left, top + _CAPTION))
    return sheet
