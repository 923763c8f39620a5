"""An object's outline: polygons, or a mask as COCO's run lengths."""

import numpy as np
from numpy.typing import NDArray

Rings = tuple[tuple[float, ...], ...]  # each x0, y0, x1, y1, ...; pixels


class Polygons:
    """An object's outline, in one or more pieces. A reader may put off parsing the `rings`."""

    __slots__ = ("_rings",)

    def __init__(self, rings: Rings) -> None:
        self._rings = rings

    @property
    def rings(self) -> Rings:
        return self._rings

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polygons) and self.rings == other.rings

    def __repr__(self) -> str:
        return f"Polygons({self.rings})"


class RunLengths:
    """An object's mask over the whole image; `np.asarray` gives its (height, width) booleans.

    A reader or a model may put off working out the `counts`.
    """

    __slots__ = ("_counts", "height", "width")

    def __init__(self, height: int, width: int, counts: tuple[int, ...] | str) -> None:
        self.height, self.width, self._counts = height, width, counts

    @property
    def counts(self) -> tuple[int, ...] | str:
        """Runs down the columns, background first; or COCO's packed text."""
        return self._counts

    @property
    def runs(self) -> NDArray[np.int64]:
        counts = self.counts
        return np.array(_unpacked(counts) if isinstance(counts, str) else counts, np.int64)

    def as_coco(self) -> dict[str, object]:
        """A `segmentation`, as pycocotools encodes it."""
        return {"size": [self.height, self.width], "counts": _packed(self.runs.tolist())}

    def __array__(self, dtype: None = None, copy: None = None) -> NDArray[np.bool_]:
        runs = self.runs
        return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(self.width, self.height).T

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunLengths) and repr(self) == repr(other)

    def __repr__(self) -> str:
        return f"RunLengths({self.height}, {self.width}, {self.counts!r})"


Outline = Polygons | RunLengths


def _packed(counts: list[int]) -> str:
    """Five bits a character, low first, signed; from the fourth on, less the count two back."""
    characters = []
    for n, count in enumerate(counts):
        value = count - (counts[n - 2] if n > 2 else 0)
        while not -16 <= value < 16:
            characters.append(chr(48 + 32 + (value & 31)))
            value >>= 5
        characters.append(chr(48 + (value & 31)))
    return "".join(characters)


def _unpacked(text: str) -> tuple[int, ...]:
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
