"""An image that is decoded only at the sizes that are asked for, and a video's reference frames."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, cast

from boxwood.io.pixels import Rgb, resize

Size = tuple[int, int]  # width and height
Result = TypeVar("Result")


@dataclass(eq=False)
class LazyImage:
    """An upright image. A video frame or a JPEG is much quicker to get small than to shrink.

    What `resized` gives never depends on what was read before. One thread uses it at a time, and
    its arrays must not be changed.
    """

    size: Size
    decode: Callable[[], Rgb]
    # The pixels at a smaller size; None where that would be no quicker than resizing them.
    decode_resized: Callable[[Size], Rgb | None] = lambda size: None
    references: tuple["ReferenceFrame", ...] = ()  # of a video's frame: the latest ones first
    is_reference: bool = False  # whether the first of `references` is this frame
    _decoded: dict[Size, Rgb] = field(default_factory=dict, init=False, repr=False)
    _resized: dict[Size, Rgb] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, rgb: Rgb) -> Self:
        """Wrap (H, W, 3) pixels that are decoded already."""
        return cls((rgb.shape[1], rgb.shape[0]), lambda: rgb)

    def read(self) -> Rgb:
        """The (H, W, 3) pixels at full size. This and `resized` may raise a `PictureError`."""
        if self.size not in self._decoded:
            self._decoded[self.size] = self.decode()
        return self._decoded[self.size]

    def resized(self, size: Size) -> Rgb:
        """The pixels, stretched to this size."""
        if size not in self._resized:
            small = self.read_small(size)
            self._resized[size] = resize(self.read(), size) if small is None else small
        return self._resized[size]

    def read_small(self, size: Size) -> Rgb | None:
        """`resized`, if the decoder can give that size itself."""
        if size not in self._decoded and (small := self.decode_resized(size)) is not None:
            self._decoded[size] = small
        return self._decoded.get(size)

    def smallest(self) -> Rgb:
        """The smallest pixels that were decoded so far, or else those at full size."""
        return self._decoded[min(self._decoded)] if self._decoded else self.read()


class ReferenceFrame:
    """A frame of a video, on which slow work is done once for the frames that follow it.

    Whichever thread first needs a result computes it, so none depends on the number of threads.
    """

    def __init__(self, number: int, open_image: Callable[[], LazyImage]) -> None:
        self.number, self.open = number, open_image
        self._results: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def cached(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """The result of `compute`, which is called only once for each key."""
        with self._lock:
            if key not in self._results:
                self._results[key] = compute()
            return cast(Result, self._results[key])
