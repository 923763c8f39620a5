"""Drawing masks, rotated boxes and key points onto an image. Earlier objects lie on top.

Each function takes a colour and a line width in pixels for each object.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from boxwood.io.captions import Caption, Colour, drawable_name, render_caption
from boxwood.structures import masks, rotated
from boxwood.structures.keypoints import Keypoints, is_labelled
from boxwood.structures.outlines import RunLengths
from boxwood.structures.polygons import Points
from boxwood.structures.rotated import RotatedBoxes

_MASK_OPACITY = 100  # of 255, inside its edge
_DARK: Colour = 16, 20, 19
_LEGEND_SHARE = 0.6  # of the image's width, at most
_FAR = 1e6  # pixels; Pillow's integer coordinates must not overflow


def draw_masks(
    image: Image.Image,
    outlines: Sequence[RunLengths],
    colours: Sequence[Colour],
    widths: Sequence[int],
) -> None:
    """Tint each mask, and draw its edge."""
    for mask, colour, width in reversed([*zip(outlines, colours, widths, strict=True)]):
        edges = masks.edges_of(mask, (mask.width, mask.height))
        if masks.is_whole_box(mask) or not len(edges):
            continue
        box = masks.extent(edges, mask.height)
        inside = masks.window(edges, mask.height, box)
        padded, far = np.pad(inside, width), 2 * width
        is_core = inside & padded[far:, width:-width] & padded[:-far, width:-width]
        is_core &= padded[width:-width, far:] & padded[width:-width, :-far]
        opacity = np.where(is_core, np.uint8(_MASK_OPACITY), inside * np.uint8(255))
        image.paste(colour, box, Image.fromarray(opacity))


def draw_rotated_boxes(
    image: Image.Image, boxes: RotatedBoxes, colours: Sequence[Colour], widths: Sequence[int]
) -> None:
    """Draw the sides of (N, 5) rotated boxes."""
    pen, rings = ImageDraw.Draw(image), _pixels(rotated.corners(boxes)[:, [0, 1, 2, 3, 0, 1]])
    for ring, colour, width in reversed([*zip(rings, colours, widths, strict=True)]):
        pen.line(ring.ravel().tolist(), colour, width, "curve")


def draw_keypoints(
    image: Image.Image,
    keypoints: Keypoints,
    edges: Sequence[tuple[int, int]],
    colours: Sequence[Colour],
    dot_colours: Sequence[Colour],
    widths: Sequence[int],
) -> None:
    """Draw the sure points, each in its own colour, and their edges in the object's."""
    pen = ImageDraw.Draw(image)
    for points, colour, width in reversed([*zip(keypoints, colours, widths, strict=True)]):
        places, is_shown = _pixels(points[:, :2]), is_labelled(points)
        radius, rim = 1 + round(1.5 * width), (width + 2) // 3
        lines = [
            [*places[one], *places[other]] for one, other in edges if is_shown[[one, other]].all()
        ]
        # Dark beneath, so that the edges show on an object of any colour.
        for ink, thickness in (_DARK, width + 2 * rim), (colour, width):
            for line in lines:
                pen.line(line, ink, thickness)
        for index in np.flatnonzero(is_shown).tolist():
            x, y = places[index]
            square = x - radius, y - radius, x + radius, y + radius
            pen.ellipse(square, dot_colours[index], _DARK, rim)


def draw_legend(
    image: Image.Image, names: Sequence[str], colours: Sequence[Colour], font_size: int
) -> None:
    """Name the key points' colours along the bottom of the image, if they all fit."""
    labels = [
        render_caption(Caption(drawable_name(name, str(index))), colour, font_size, image.width)
        for index, (name, colour) in enumerate(zip(names, colours, strict=True))
    ]
    if sum(label.width for label in labels) > _LEGEND_SHARE * image.width:
        return
    left = 0
    for label in labels:
        image.paste(label, (left, image.height - label.height))
        left += label.width


def _pixels(points: Points) -> Points:
    """The column and row of the pixel that each point lies in."""
    return np.floor(points.clip(-_FAR, _FAR))
