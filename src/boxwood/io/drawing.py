"""Drawing detections and heat maps on an image; contact sheets; saving drawings."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import ExifTags, Image, ImageDraw, ImageOps

from boxwood.errors import OutputError
from boxwood.io import shape_drawing as shapes
from boxwood.io.captions import Caption, Colour, drawable_name, paste_captions, render_caption
from boxwood.io.files import DRAWING_MARKER, OutputKind, atomic_write
from boxwood.io.origin import EXIF_TAG, Origin
from boxwood.io.pixels import Rgb
from boxwood.structures import boxes as geometry
from boxwood.structures import rotated
from boxwood.structures.detections import Boxes, Detections
from boxwood.structures.keypoints import Skeleton, is_labelled
from boxwood.structures.rotated import RotatedBoxes

MAX_JPEG_SIDE = 65_500

_MOSAIC_MARKER = "Boxwood mosaic"
_CROP_MARKER = "Boxwood crop"
_MASK_MARKER = "Boxwood mask"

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
_COLOUR_LEVELS = 32  # for each channel of the further colours
# An anomaly score, and its red, green, blue and opacity. The default threshold is 0.5.
_ANOMALY_COLOURS = np.array(
    [
        (0.0, 30, 60, 200, 50),
        (0.35, 30, 110, 230, 50),
        (0.45, 0, 200, 220, 70),
        (0.5, 255, 224, 48, 100),
        (0.65, 255, 130, 20, 120),
        (0.85, 224, 20, 32, 140),
    ]
)
_NO_CLASS: Colour = 200, 200, 200
_REJECTED: Colour = 255, 80, 80


def class_colour(label: int) -> Colour:
    """The colour of a class index. It is the same in every image, and no other class has it."""
    if label < len(_PALETTE):
        return _PALETTE[label]
    return _extended_palette(2 ** int(label).bit_length())[label]


def track_colour(track: int) -> Colour:
    """The colour of a track id. Colours repeat, but not among ids that are close."""
    return _PALETTE[track % len(_PALETTE)]


def keypoint_colour(index: int) -> Colour:
    """The colour of a key point. None has that of the first class, and so of most edges."""
    return class_colour(index + 1)


def mask_colours(boxes: Boxes) -> list[Colour]:
    """A colour for the mask in each of (N, 4) boxes. Objects that touch get different ones."""
    grown, chosen = np.add(boxes, (-1, -1, 1, 1)), np.zeros(len(boxes), np.int64)
    for row in range(len(boxes)):
        is_near = geometry.intersections(grown[row : row + 1], grown[:row])[0] > 0
        uses = np.bincount(chosen[:row][is_near], minlength=len(_PALETTE))
        chosen[row] = (row + np.roll(uses, -row).argmin()) % len(_PALETTE)
    return [_PALETTE[index] for index in chosen]


@cache
def _extended_palette(count: int) -> list[Colour]:
    """`_PALETTE`, continued by farthest-point sampling in RGB, away from black, grey and white."""
    steps = np.indices((_COLOUR_LEVELS,) * 3).reshape(3, -1)
    candidates = steps * 255 // (_COLOUR_LEVELS - 1)
    distances = candidates.var(axis=0) * 3  # squared, from the nearest grey
    colours = list(_PALETTE)
    for index in range(count):
        if index == len(colours):
            colours.append(tuple(candidates[:, distances.argmax()].tolist()))
        to_colour = ((candidates - np.reshape(colours[index], (3, 1))) ** 2).sum(axis=0)
        distances = np.minimum(distances, to_colour)
    return colours


def draw_detections(rgb: Rgb, found: Detections, classes: Sequence[str]) -> Image.Image:
    """A copy of the image with each detection's box, class, score and shapes; the best on top."""
    found = found[np.argsort(-found.scores, kind="stable")]
    labels = found.labels.tolist()
    names = {label: drawable_name(classes[label], f"class {label}") for label in set(labels)}
    captions = [
        Caption(names[label], f": {score:.2f}")
        for label, score in zip(labels, found.scores, strict=True)
    ]
    colours = [class_colour(label) for label in labels]
    fills = mask_colours(found.boxes) if found.masks else []
    return _draw_objects(rgb, found, colours, fills, captions)


def draw_tracks(
    rgb: Rgb,
    found: Detections,
    ids: NDArray[np.int64],
    classes: Sequence[str],
    speeds: NDArray[np.float64] | None = None,
) -> Image.Image:
    """A copy of the image with each object's box, id, speed, and class if there are several."""
    tracks = ids.tolist()
    texts = [str(track) for track in tracks]
    if speeds is not None:
        for row in np.flatnonzero(np.isfinite(speeds)):
            texts[row] += f": {speeds[row]:.1f} m/s"
    if len(classes) > 1:
        names = [drawable_name(classes[label], f"class {label}") for label in found.labels.tolist()]
        captions = [Caption(name, f" {text}") for name, text in zip(names, texts, strict=True)]
    else:
        captions = [Caption(text) for text in texts]
    colours = [*map(track_colour, tracks)]
    return _draw_objects(rgb, found, colours, colours, captions)


def _draw_objects(
    rgb: Rgb,
    found: Detections,
    colours: Sequence[Colour],
    fills: Sequence[Colour],
    captions: Sequence[Caption],
) -> Image.Image:
    """A copy of the image with each object's shapes and caption. `fills` colour the masks."""
    if not found.has_optional_fields:
        return draw_boxes(rgb, found.boxes, colours, captions)
    image = Image.fromarray(rgb)
    longer, shorter = rotated.or_upright(found.rotated_boxes, found.boxes)[:, 2:4].T
    widths = _line_widths(image, shorter)
    box_widths = [(width + 1) // 2 for width in widths] if found.masks else widths
    if found.rotated_boxes is None:
        _draw_rectangles(image, found.boxes, colours, box_widths)
    else:
        shapes.draw_rotated_boxes(image, found.rotated_boxes, colours, box_widths)
    if found.masks:
        shapes.draw_masks(image, found.masks, fills, widths)
    _paste_captions(image, found.boxes, colours, captions, found.rotated_boxes)
    if found.keypoints is not None and is_labelled(found.keypoints).any():
        skeleton = found.skeleton or Skeleton.numbered(found.keypoints.shape[1])
        dots = [*map(keypoint_colour, range(len(skeleton.names)))]
        shapes.draw_legend(image, skeleton.names, dots, font_size(image))
        widths = _line_widths(image, longer / 3)  # a thin object's points must show too
        shapes.draw_keypoints(image, found.keypoints, skeleton.edges, colours, dots, widths)
    return image


def draw_heat(
    rgb: Rgb, heat: NDArray[np.float32], boxes: ArrayLike, probabilities: Mapping[str, float]
) -> Image.Image:
    """A copy of the image under a (rows, columns) heat map from 0 to 1, with captioned boxes."""
    resized = Image.fromarray(heat).resize(rgb.shape[1::-1], Image.Resampling.BICUBIC)
    grey = Image.fromarray((np.asarray(resized).clip(0, 1) * 255).astype(np.uint8))
    overlay = ImageOps.colorize(grey, "#101040", "#ffe030", "#e03020")
    blended = np.asarray(Image.blend(Image.fromarray(rgb), overlay, 0.45))
    captions = [
        Caption(drawable_name(name, "class"), f": {probability:.2f}")
        for name, probability in probabilities.items()
    ]
    return draw_boxes(blended, boxes, [*map(class_colour, range(len(captions)))], captions)


def resize_heat(heat: NDArray[np.float32], width: int, height: int) -> NDArray[np.float32]:
    """A (rows, columns) map, interpolated to (height, width)."""
    return np.asarray(Image.fromarray(heat).resize((width, height), Image.Resampling.BILINEAR))


def tint_anomalies(rgb: Rgb, heat: NDArray[np.float32]) -> Rgb:
    """The image under a (rows, columns) map of anomaly scores. A score always has one colour."""
    scores, *channels = _ANOMALY_COLOURS.T
    palette = np.column_stack([np.interp(np.arange(256) / 255, scores, one) for one in channels])
    levels = (255 * resize_heat(heat, rgb.shape[1], rgb.shape[0])).clip(0, 255).astype(np.uint8)
    image, overlay = Image.fromarray(rgb), Image.fromarray(palette.astype(np.uint8)[levels])
    image.paste(overlay, mask=overlay)
    return np.asarray(image)


def draw_inspection(
    rgb: Rgb, heat: NDArray[np.float32], boxes: Boxes, verdict: str, is_good: bool
) -> Image.Image:
    """A copy of the image under its anomaly map, with (N, 4) boxes and the verdict in a corner."""
    image = draw_boxes(tint_anomalies(rgb, heat), boxes, [_REJECTED] * len(boxes))
    colour = class_colour(0) if is_good else _REJECTED
    caption = render_caption(Caption(verdict), colour, font_size(image), image.width)
    hides_a_box = (boxes[:, :2] < caption.size).all(axis=1).any()
    image.paste(caption, (0, image.height - caption.height if hides_a_box else 0))
    return image


def draw_beside(drawing: Image.Image, other: Image.Image, title: str) -> Image.Image:
    """The drawing, and on its right another image at the same size, under a title."""
    pair = Image.new("RGB", (2 * drawing.width, drawing.height))
    pair.paste(drawing)
    pair.paste(other.resize(drawing.size, Image.Resampling.BILINEAR), (drawing.width, 0))
    caption = render_caption(Caption(title), class_colour(0), font_size(drawing), drawing.width)
    pair.paste(caption, (drawing.width, 0))
    return pair


def draw_class(rgb: Rgb, name: str, label: int | None, probability: float | None) -> Image.Image:
    """A copy of the image with its class in a corner: in the label's colour, or grey for None."""
    image = Image.fromarray(rgb)
    suffix = "" if probability is None else f": {probability:.2f}"
    colour = _NO_CLASS if label is None else class_colour(label)
    caption = Caption(drawable_name(name, f"class {label}"), suffix)
    image.paste(render_caption(caption, colour, round(1.5 * font_size(image)), image.width))
    return image


def draw_boxes(
    rgb: Rgb, boxes: ArrayLike, colours: Sequence[Colour], captions: Sequence[Caption] = ()
) -> Image.Image:
    """A copy of the image with (N, 4) boxes, earlier ones on top, and the captions that fit."""
    image = Image.fromarray(rgb)
    visible = geometry.clip(np.reshape(boxes, (-1, 4)), *image.size).round()
    _draw_rectangles(image, visible, colours, _line_widths(image, geometry.sizes(visible).min(1)))
    _paste_captions(image, visible, colours, captions)
    return image


def _draw_rectangles(
    image: Image.Image, boxes: Boxes, colours: Sequence[Colour], widths: Sequence[int]
) -> None:
    pen, visible = ImageDraw.Draw(image), geometry.clip(boxes, *image.size).round().tolist()
    for (x0, y0, x1, y1), colour, width in reversed([*zip(visible, colours, widths, strict=True)]):
        # Pillow includes the last row and column; box edges do not.
        pen.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), outline=colour, width=width)


def _paste_captions(
    image: Image.Image,
    boxes: Boxes,
    colours: Sequence[Colour],
    captions: Sequence[Caption],
    rotated_boxes: RotatedBoxes | None = None,
) -> None:
    rendered = (
        render_caption(caption, colour, font_size(image), image.width)
        for caption, colour in zip(captions, colours, strict=False)
    )
    paste_captions(image, geometry.clip(boxes, *image.size).round(), rendered, rotated_boxes)


def _line_widths(image: Image.Image, shorter_sides: NDArray[np.float64]) -> list[int]:
    """The width of each object's lines, which are thinner on a small one."""
    return list((shorter_sides / 8).clip(1, line_width(image)).astype(int).tolist())


def line_width(image: Image.Image) -> int:
    """The width of the lines that are drawn on an image, in pixels."""
    return max(2, round(math.sqrt(image.width * image.height) / 300))


def font_size(image: Image.Image) -> int:
    """The size of the captions that are drawn on an image, in pixels."""
    return max(11, round(math.sqrt(image.width * image.height) / 45))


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
    cell.paste(render_caption(Caption(caption), _SHEET_BACKGROUND, 14, width))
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
        from boxwood.io.video.mp4 import read_metadata  # loads PyAV

        return read_metadata(path).get("comment") == marker
    with Image.open(path) as image:
        return image.getexif().get(ExifTags.Base.Software) == marker


DRAWING = OutputKind("a drawing", partial(_has_marker, DRAWING_MARKER))
CROP = OutputKind("a crop", partial(_has_marker, _CROP_MARKER))
MASK = OutputKind("a mask", partial(_has_marker, _MASK_MARKER))
MOSAIC = OutputKind("a mosaic", partial(_has_marker, _MOSAIC_MARKER))


def save_drawing(image: Image.Image, path: Path, origin: Origin | None = None) -> None:
    """Write a drawing in the format that the extension names."""
    if path.suffix.lower() not in (".jpg", ".jpeg", ".png", ".webp", ".bmp"):
        raise OutputError(f"{path}: a drawing cannot have this extension. Use .jpg or .png.")
    _save_with_marker(image, path, DRAWING_MARKER, origin, quality=90)


def save_mosaic(image: Image.Image, path: Path) -> None:
    """Write stitched images as JPEG or PNG."""
    _save_with_marker(image, path, _MOSAIC_MARKER, quality=95)


def save_crop(image: Image.Image, path: Path, origin: Origin | None = None) -> None:
    """Write a crop as JPEG or PNG."""
    _save_with_marker(image, path, _CROP_MARKER, origin, quality=95)


def save_mask(image: Image.Image, path: Path, origin: Origin) -> None:
    """Write a palette image of labels as PNG."""
    _save_with_marker(image, path, _MASK_MARKER, origin, quality=100)


def _save_with_marker(
    image: Image.Image, path: Path, marker: str, origin: Origin | None = None, *, quality: int
) -> None:
    if path.suffix.lower() in (".jpg", ".jpeg") and max(image.size) > MAX_JPEG_SIDE:
        raise OutputError(
            f"{path}: {image.width} x {image.height} pixels is too long for JPEG. "
            "Use PNG, for the image and for this file."
        )
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = marker
    if origin:
        exif[EXIF_TAG] = str(origin)
    with atomic_write(path) as temporary:
        # Without colour subsampling, thin coloured lines stay sharp.
        image.save(temporary, quality=quality, subsampling=0, compress_level=3, exif=exif)
