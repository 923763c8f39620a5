"""An object's outline: polygons, or a mask in COCO's run-length encoding (RLE)."""

import numpy as np
from numpy.typing import NDArray

Rings = tuple[tuple[float, ...], ...]  # each x0, y0, x1, y1, ...; pixels


class Polygons:
    """An object's outline, as one or more polygons. A subclass may parse `rings` lazily."""

    __slots__ = ("_rings",)

    def __init__(self, rings: Rings) -> None:
        self._rings = rings

    @property
    def rings(self) -> Rings:
        """Each polygon as x0, y0, x1, y1 and so on, in pixels."""
        return self._rings

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polygons) and self.rings == other.rings

    def __repr__(self) -> str:
        return f"Polygons({self.rings})"


class RunLengths:
    """An object's mask over the whole image; `np.asarray` gives its (height, width) booleans.

    A subclass may compute `counts` lazily.
    """

    __slots__ = ("_counts", "height", "width")

    def __init__(self, height: int, width: int, counts: tuple[int, ...] | str) -> None:
        self.height, self.width, self._counts = height, width, counts

    @property
    def counts(self) -> tuple[int, ...] | str:
        """Run lengths down the columns, background first; or COCO's compressed string."""
        return self._counts

    @property
    def runs(self) -> NDArray[np.int64]:
        """`counts` as an array of run lengths, in pixels."""
        counts = self.counts
        return np.array(_decompress_rle(counts) if isinstance(counts, str) else counts, np.int64)

    def as_coco(self) -> dict[str, object]:
        """A `segmentation`, as pycocotools encodes it."""
        return {"size": [self.height, self.width], "counts": _compress_rle(self.runs.tolist())}

    def __array__(self, dtype: None = None, copy: None = None) -> NDArray[np.bool_]:
        runs = self.runs
        return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(self.width, self.height).T

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunLengths) and repr(self) == repr(other)

    def __repr__(self) -> str:
        return f"RunLengths({self.height}, {self.width}, {self.counts!r})"


Outline = Polygons | RunLengths


def _compress_rle(counts: list[int]) -> str:
    """COCO's string form: five bits a character, lowest first, signed.

    From the fourth count on, each is stored as its difference from the count two before it.
    """
    characters = []
    for n, count in enumerate(counts):
        value = count - (counts[n - 2] if n > 2 else 0)
        while not -16 <= value < 16:
            characters.append(chr(48 + 32 + (value & 31)))
            value >>= 5
        characters.append(chr(48 + (value & 31)))
    return "".join(characters)


def _decompress_rle(text: str) -> tuple[int, ...]:
    counts: list[int] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - 48
        value |= (bits & 31) << shift
        shift = min(shift + 5, 60)
        if not bits & 32:
            value -= (1 << shift) if bits & 16 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return tuple(counts)
