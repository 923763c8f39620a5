"""Boxes and captions drawn over an image."""

import colorsys
import math
import unicodedata
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import ExifTags, Image, ImageDraw, ImageFont, ImageOps

from boxwood.errors import OutputError
from boxwood.io.files import DRAWING_MARKER, OutputKind, atomic_write
from boxwood.io.pixels import Rgb
from boxwood.structures import masks
from boxwood.structures.detections import Boxes, Detections
from boxwood.structures.outlines import RunLengths

Colour = tuple[int, int, int]
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_CROP_MARKER = "Boxwood crop"
_BLUR_CELLS = 6  # along a box's longer side
_SMALLEST_BLUR_CELL = 8  # pixels

_THUMBNAIL_SIZE = 320, 240  # pixels
_SHEET_COLUMNS = 4
_SHEET_GAP, _SHEET_CAPTION_HEIGHT = 8, 20  # pixels
_SHEET_BACKGROUND = 32, 36, 34

_PALETTE: tuple[Colour, ...] = (
    (0, 224, 112),
    (255, 64, 160),
    (0, 184, 255),
    (255, 214, 0),
    (112, 56, 232),
    (255, 120, 0),
    (150, 255, 240),
    (200, 16, 32),
    (16, 72, 176),
    (240, 190, 255),
)
_GOLDEN_RATIO = 0.618034  # steps of it round the hue circle never come back to one place


def class_colour(label: int) -> Colour:
    """The colour of a class index: the same in every image, and far from its neighbours'."""
    if label < len(_PALETTE):
        return _PALETTE[label]
    hue, lightness = label * _GOLDEN_RATIO % 1, (0.35, 0.5, 0.7)[label % 3]
    red, green, blue = colorsys.hls_to_rgb(hue, lightness, 0.9)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_detections(rgb: Rgb, found: Detections, classes: Sequence[str]) -> Image.Image:
    """A copy of the image with each detection's box, class, score and mask; the surest on top."""
    found = found[np.argsort(found.scores, kind="stable")]
    labels = found.labels.tolist()
    names = {label: _spelt_in_font(classes[label]) or f"class {label}" for label in set(labels)}
    captions = [
        f"{names[label]}: {score:.2f}" for label, score in zip(labels, found.scores, strict=True)
    ]
    colours = [class_colour(label) for label in labels]
    return draw_boxes(_tinted(rgb, found.masks or ()), found.boxes, colours, captions)


def _tinted(rgb: Rgb, outlines: Sequence[RunLengths]) -> Rgb:
    """Each mask has a colour of its own, so that objects that touch can be told apart."""
    tinted = rgb.copy() if outlines else rgb
    for number, outline in enumerate(reversed(outlines)):
        edges = masks.edges_of(outline, (outline.width, outline.height))
        x0, y0, x1, y1 = box = masks.extent(edges, outline.height)
        inside, part = masks.window(edges, outline.height, box), tinted[y0:y1, x0:x1]
        part[inside] = part[inside] // 2 + np.array(class_colour(number), np.uint8) // 2
    return tinted


def draw_heat(
    rgb: Rgb, heat: NDArray[np.float32], box: ArrayLike, name: str, probability: float
) -> Image.Image:
    """A copy of the image that glows where `heat`, from 0 to 1, is high; and one box."""
    stretched = Image.fromarray(heat).resize(rgb.shape[1::-1], Image.Resampling.BICUBIC)
    warmth = Image.fromarray((np.asarray(stretched).clip(0, 1) * 255).astype(np.uint8))
    glow = ImageOps.colorize(warmth, "#101040", "#ffe030", "#e03020")
    blended = np.asarray(Image.blend(Image.fromarray(rgb), glow, 0.45))
    caption = f"{_spelt_in_font(name) or 'class'}: {probability:.2f}"
    return draw_boxes(blended, box, [class_colour(0)], [caption])


def draw_boxes(
    rgb: Rgb, boxes: ArrayLike, colours: Sequence[Colour], captions: Sequence[str] | None = None
) -> Image.Image:
    """A copy of the image with (N, 4) boxes, later ones on top and captions above them all."""
    image = Image.fromarray(rgb)
    pen = ImageDraw.Draw(image)
    extent = (image.width * image.height) ** 0.5
    line_width, font_size = max(2, round(extent / 300)), max(11, round(extent / 45))
    corners = np.clip(np.reshape(boxes, (-1, 4)), 0, image.size * 2).round().astype(int).tolist()
    for (x0, y0, x1, y1), colour in zip(corners, colours, strict=True):
        # Pillow includes the last row and column; box edges do not.
        pen.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), outline=colour, width=line_width)
    if captions is not None:
        for (x0, y0, _, _), colour, caption in zip(corners, colours, captions, strict=True):
            if caption:
                label = tag(caption, colour, font_size, image.width)
                left, top = min(x0, image.width - label.width), y0 - label.height
                image.paste(label, (max(0, left), top if top >= 0 else 0))
    return image


def crop_boxes(rgb: Rgb, boxes: Boxes) -> list[Image.Image]:
    """The pixels that each of (N, 4) boxes touches; at least one."""
    return [Image.fromarray(rgb[y0:y1, x0:x1]) for x0, y0, x1, y1 in _covering_pixels(rgb, boxes)]


def blur_boxes(rgb: Rgb, boxes: Boxes) -> Image.Image:
    """A copy of the image in which each of (N, 4) boxes is blurred beyond recognition."""
    image = Image.fromarray(rgb)
    for box in _covering_pixels(rgb, boxes):
        part = image.crop(box)
        # Averaging into a few cells discards the detail, which a Gaussian blur would only hide.
        cell = max(max(part.size) / _BLUR_CELLS, _SMALLEST_BLUR_CELL)
        cells = math.ceil(part.width / cell), math.ceil(part.height / cell)
        coarse = part.resize(cells, Image.Resampling.BOX)
        image.paste(coarse.resize(part.size, Image.Resampling.BICUBIC), box)
    return image


def _covering_pixels(rgb: Rgb, boxes: Boxes) -> list[tuple[int, int, int, int]]:
    size = np.array(rgb.shape[1::-1])
    start = np.floor(boxes[:, :2]).clip(0, size - 1)
    stop = np.ceil(boxes[:, 2:]).clip(start + 1, size)
    return [tuple(box) for box in np.hstack([start, stop]).astype(int).tolist()]


def make_thumbnail(rgb: Rgb, caption: str, outline: ArrayLike) -> Image.Image:
    """A captioned cell of a contact sheet. `outline` is a polygon of (N, 2) pixels in `rgb`."""
    full = Image.fromarray(rgb)
    if max(full.size) < 200 * min(full.size):
        small = ImageOps.contain(full, _THUMBNAIL_SIZE)
    else:  # keeping its aspect ratio would leave it less than a pixel thick
        small = full.resize(_THUMBNAIL_SIZE)
    points = (np.asarray(outline) * small.size / full.size).clip(-1e4, 1e4).tolist()
    ImageDraw.Draw(small).line([*map(tuple, points), tuple(points[0])], class_colour(0), 3, "curve")
    width, height = _THUMBNAIL_SIZE
    cell = Image.new("RGB", (width, height + _SHEET_CAPTION_HEIGHT), _SHEET_BACKGROUND)
    cell.paste(tag(caption, _SHEET_BACKGROUND, 14, width))
    cell.paste(small, (0, _SHEET_CAPTION_HEIGHT))
    return cell


def contact_sheet(thumbnails: Sequence[Image.Image]) -> Image.Image:
    """Lay the results of `make_thumbnail` out in a grid."""
    columns, rows = (
        min(len(thumbnails), _SHEET_COLUMNS),
        math.ceil(len(thumbnails) / _SHEET_COLUMNS),
    )
    width, height = thumbnails[0].width + _SHEET_GAP, thumbnails[0].height + _SHEET_GAP
    size = columns * width + _SHEET_GAP, rows * height + _SHEET_GAP
    sheet = Image.new("RGB", size, _SHEET_BACKGROUND)
    for index, thumbnail in enumerate(thumbnails):
        row, column = divmod(index, columns)
        sheet.paste(thumbnail, (_SHEET_GAP + column * width, _SHEET_GAP + row * height))
    return sheet


def _has_marker(marker: str, path: Path) -> bool:
    if path.suffix.lower() == ".mp4":
        from boxwood.io.video.mp4 import comment_of  # loads PyAV

        return comment_of(path) == marker
    with Image.open(path) as image:
        return image.getexif().get(ExifTags.Base.Software) == marker


DRAWING = OutputKind("a drawing", partial(_has_marker, DRAWING_MARKER))
CROP = OutputKind("a crop", partial(_has_marker, _CROP_MARKER))


def save_drawing(image: Image.Image, path: Path) -> None:
    """Write a drawing in the format that the extension names."""
    if path.suffix.lower() not in (".jpg", ".jpeg", ".png", ".webp", ".bmp"):
        raise OutputError(f"{path}: a drawing cannot have this extension. Use .jpg or .png.")
    _save_with_marker(image, path, DRAWING_MARKER, quality=90)


def save_crop(image: Image.Image, path: Path) -> None:
    """Write a crop as JPEG or PNG."""
    _save_with_marker(image, path, _CROP_MARKER, quality=95)


def _save_with_marker(image: Image.Image, path: Path, marker: str, *, quality: int) -> None:
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = marker
    with atomic_write(path) as temporary:
        # Without colour subsampling, thin coloured lines stay sharp.
        image.save(temporary, quality=quality, subsampling=0, compress_level=3, exif=exif)


def tag(caption: str, colour: Colour, font_size: int, max_width: int) -> Image.Image:
    """The caption on a coloured ground. A long one loses its middle, so that a score stays."""
    caption, font = " ".join(caption.split()), _font(font_size)
    _, top, _, bottom = font.getbbox("Ålg")
    margin = max(2, round((bottom - top) / 6))
    text, kept = caption, min(len(caption), max_width)
    while font.getlength(text) + 2 * margin > max_width and kept > 6:
        kept = kept * 9 // 10
        text = f"{caption[: kept - 5]}...{caption[-5:]}"
    size = round(font.getlength(text)) + 2 * margin, round(bottom - top) + 2
    image = Image.new("RGB", size, colour)
    is_light = np.dot(colour, (0.299, 0.587, 0.114)) > 120
    ImageDraw.Draw(image).text((margin, -top), text, "black" if is_light else "white", font)
    return image


def _spelt_in_font(name: str) -> str:
    """The name without accents, which Pillow's font lacks; empty if other letters are missing."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return plain if plain.isascii() else ""


@lru_cache(maxsize=8)
def _font(size: int) -> Font:
    return ImageFont.load_default(size)
