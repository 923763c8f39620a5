"""Loading the values of a mask image: grey levels, palette indices or colours."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.errors import LabelError, PictureError
from boxwood.io.pixels import check_size

Values = NDArray[np.int32]  # (height, width) grey values, palette indices or colours

COLOUR = 1 << 24  # added to 0xRRGGBB, so that no colour equals an index


def load_mask(path: Path, exact: bool = False) -> Values:
    """Unless `exact`, a grey mask that is nearly all black or white is made binary."""
    try:
        with Image.open(path) as image:
            check_size(*image.size)
            is_indexed, is_lossy = image.mode == "P", image.format == "JPEG"
            pixels = np.asarray(image if len(image.getbands()) == 1 else _colours(image))
    except (OSError, ValueError, SyntaxError, PictureError, Image.DecompressionBombError) as error:
        raise LabelError(f"{path}: the mask cannot be read ({error}). Export it again.") from error
    values = pixels.astype(np.int32)
    if values.ndim == 3:
        if (values != values[..., :1]).any():
            return np.asarray(COLOUR + values @ np.array([1 << 16, 1 << 8, 1], np.int32))
        values = values[..., 0]
    if not (is_indexed or exact) and values.max() <= 255:
        # Compression and resizing blur the edges of a binary mask into many values.
        is_blurred = is_lossy or np.count_nonzero(np.bincount(values.ravel())[32:224]) > 16
        if is_blurred and ((values < 32) | (values > 223)).mean() > 0.9:
            return np.where(values > 127, 255, 0).astype(np.int32)
    return values


def _colours(image: Image.Image) -> Image.Image:
    """RGB, in which transparent pixels are the background. A mask may be in the alpha alone."""
    colours = image.convert("RGB")
    if "A" not in image.getbands() or len((alpha := image.getchannel("A")).getcolors() or ()) < 2:
        return colours
    if colours.getcolors(1):
        return alpha
    return Image.composite(colours, Image.new("RGB", image.size), alpha)
