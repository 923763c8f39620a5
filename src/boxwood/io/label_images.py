"""Label maps as images: palette PNGs that hold their values, and drawings."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image

from boxwood.io.captions import Caption, drawable_name, render_caption
from boxwood.io.drawing import class_colour, font_size
from boxwood.io.pixels import Rgb
from boxwood.structures.label_maps import MAX_CLASSES, VOID, LabelMap, count_values

_VOID_COLOUR = 224, 224, 192  # as in Pascal VOC
_OPACITY = 110, 230  # inside a region, and on its edge


def palette_image(labels: LabelMap) -> Image.Image:
    """An image whose values are the labels, and which shows each class in its colour."""
    image = Image.fromarray(labels)
    image.putpalette(_palette())
    return image


@cache
def _palette() -> bytes:
    colours = [(0, 0, 0), *map(class_colour, range(MAX_CLASSES)), _VOID_COLOUR]
    return np.array(colours, np.uint8).tobytes()


def tint_regions(rgb: Rgb, labels: LabelMap) -> Image.Image:
    """A copy of the image with each class in its colour, more strongly along its edge."""
    is_edge = np.zeros(labels.shape, bool)
    for lines, edges in (labels, is_edge), (labels.T, is_edge.T):
        differs = lines[1:] != lines[:-1]
        edges[1:] |= differs
        edges[:-1] |= differs
    inside, edge = map(np.uint8, _OPACITY)
    opacity = Image.fromarray(np.where(is_edge, edge, inside) * (labels > 0))
    return Image.composite(palette_image(labels).convert("RGB"), Image.fromarray(rgb), opacity)


def draw_regions(rgb: Rgb, labels: LabelMap, classes: Sequence[str]) -> Image.Image:
    """`tint_regions`, with the name and the share of each class in a corner, the largest first."""
    image, counts = tint_regions(rgb, labels), count_values(labels)[1:VOID]
    x = y = 0
    for label in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
        name, share = drawable_name(classes[label], f"class {label}"), counts[label] / labels.size
        caption = Caption(name, f": {share:.1%}" if share >= 0.0005 else ": <0.1%")
        rendered = render_caption(caption, class_colour(label), font_size(image), image.width)
        if x + rendered.width > image.width:
            x, y = 0, y + rendered.height
        if y > image.height / 4:
            break
        image.paste(rendered, (x, y))
        x += rendered.width
    return image
