"""One frame of a video."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction

from boxwood.io.pixels import Rgb


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """`read()` gives the upright (H, W, 3) RGB pixels, on any thread.

    Colours are converted only then, so a frame that is passed over costs only its decoding.
    """

    number: int  # from 0, counting every frame decoded
    time: float  # seconds since the first frame, by the frame's own stamp
    read: Callable[[], Rgb] = field(repr=False)
    pixel_aspect: Fraction = Fraction(1)  # an upright pixel's width over its height, as played


def frame_name(video: str, number: int) -> str:
    """A frame's name as an image, by Caltech's rule: `set06/set06_V000_I00029.jpg`."""
    folder, name = posixpath.split(video.replace("\\", "/"))
    parent = posixpath.basename(folder)
    prefix = f"{parent}_" if re.fullmatch(r"set\d\d", parent, re.IGNORECASE) else ""
    return posixpath.join(folder, f"{prefix}{posixpath.splitext(name)[0]}_I{number:05}.jpg")
