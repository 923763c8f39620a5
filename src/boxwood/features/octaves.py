"""An image at half and at twice its size: the only scales that channels are computed at."""

from collections.abc import Iterator

import numpy as np

from boxwood.io.images import Rgb
from boxwood.runtime.jit import kernel


@kernel
def _halve(rgb: Rgb, means: np.ndarray, out: Rgb) -> None:
    rows, out_rows = rgb.reshape(len(rgb), -1), out.reshape(len(out), -1)
    width = out.shape[1]
    for y in range(len(out)):
        upper, lower, row = rows[2 * y], rows[2 * y + 1], out_rows[y]
        for i in range(6 * width - 3):  # twice the means that are needed, but in whole vectors
            means[i] = np.uint16(upper[i] + upper[i + 3] + lower[i] + lower[i + 3] + 2) >> 2
        for x in range(width):
            for c in range(3):
                row[3 * x + c] = means[6 * x + c]


@kernel
def _double(rgb: Rgb, blend: np.ndarray, sides: np.ndarray, out: Rgb) -> None:
    height, width = rgb.shape[:2]
    rows, out_rows = rgb.reshape(height, -1), out.reshape(2 * height, -1)
    left, right = sides[0], sides[1]
    for y in range(2 * height):
        near, far = rows[y // 2], rows[min(max(y // 2 + 2 * (y % 2) - 1, 0), height - 1)]
        for i in range(3 * width):
            blend[3 + i] = 3 * near[i] + far[i]
        for c in range(3):
            blend[c], blend[3 * width + 3 + c] = blend[3 + c], blend[3 * width + c]
        for i in range(3 * width):
            left[i] = np.uint16(3 * blend[i + 3] + 8 + blend[i]) >> 4
            right[i] = np.uint16(3 * blend[i + 3] + 8 + blend[i + 6]) >> 4
        row = out_rows[y]
        for x in range(width):
            for c in range(3):
                row[6 * x + c], row[6 * x + 3 + c] = left[3 * x + c], right[3 * x + c]


def _read_only(rgb: Rgb) -> Rgb:
    # Numba compiles apart for arrays that can be written; Pillow's cannot.
    view = rgb.view()
    view.flags.writeable = False
    return view


def halve(rgb: Rgb) -> Rgb:
    """Average blocks of 2 x 2 pixels. An odd last row or column is left out."""
    out = np.empty((rgb.shape[0] // 2, rgb.shape[1] // 2, 3), np.uint8)
    _halve(_read_only(rgb), np.empty(3 * rgb.shape[1], np.uint8), out)
    return _read_only(out)


def double(rgb: Rgb) -> Rgb:
    """Enlarge twofold, bilinearly, with pixel centres at the halves."""
    height, width = rgb.shape[:2]
    out = np.empty((2 * height, 2 * width, 3), np.uint8)
    blend, sides = np.empty(3 * width + 6, np.uint16), np.empty((2, 3 * width), np.uint8)
    _double(_read_only(rgb), blend, sides, out)
    return _read_only(out)


def octaves(rgb: Rgb, first: int) -> Iterator[Rgb]:
    """Yield the image at scale 2 ** -first, then at half of that, and so on."""
    enlarged = [_read_only(rgb)]
    for _ in range(-first):
        enlarged.append(double(enlarged[-1]))
    for _ in range(first):
        enlarged[0] = halve(enlarged[0])
    while len(enlarged) > 1:
        yield enlarged.pop()
    image = enlarged.pop()
    while True:
        yield image
        image = halve(image)
