"""Key points: a per-object field, and the skeleton that names them.

A key point is x, y and a score. In labels the score is `UNLABELLED`, `OCCLUDED` or `VISIBLE`. A
model gives the probability that the point would be labelled, so one with a score under `OCCLUDED`
is left out of drawings and written labels.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import UsageError
from boxwood.structures import boxes as geometry
from boxwood.structures.affine import Affine, Size
from boxwood.structures.boxes import Boxes
from boxwood.structures.fields import DECIMALS, Field

Keypoints = NDArray[np.float64]  # (N, K, 3) x, y, score

UNLABELLED, OCCLUDED, VISIBLE = 0.0, 0.5, 1.0  # half of COCO's visibility
MAX_KEYPOINTS = 256  # of one object

_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


@dataclass(frozen=True, slots=True)
class Skeleton:
    """The key points of a data set or a model. All its classes share the one list."""

    names: tuple[str, ...]
    edges: tuple[tuple[int, int], ...] = ()  # pairs of indices that a drawing joins
    flip_indices: tuple[int, ...] = ()  # each point's counterpart in a mirror image, if stated
    sigmas: tuple[float, ...] = ()  # of object keypoint similarity (OKS), if stated

    def __post_init__(self) -> None:
        count = len(self.names)
        if not 0 < count <= MAX_KEYPOINTS:
            raise ValueError(f"an object can have 1 to {MAX_KEYPOINTS} key points, not {count}")
        if not all(0 <= index < count for edge in self.edges for index in edge):
            raise ValueError("the skeleton joins a key point that does not exist")
        if self.flip_indices and sorted(self.flip_indices) != list(range(count)):
            raise ValueError("the flip indices must name each key point once")
        if self.sigmas and not (len(self.sigmas) == count and min(self.sigmas) > 0):
            raise ValueError("each key point must have one positive sigma")

    @classmethod
    def numbered(cls, count: int) -> Self:
        """A skeleton for labels that do not name their points."""
        return cls(tuple(str(number) for number in range(count)))

    def index(self, name: str) -> int:
        """The index of the key point of this name."""
        if name not in self.names:
            raise UsageError(
                f"There is no key point {name!r}. Choose from: {', '.join(self.names)}."
            )
        return self.names.index(name)

    def mirrored_order(self) -> tuple[int, ...] | None:
        """Each point's counterpart in a mirror image: as stated, or by left and right in its name.

        None if there are three or more points and none has a counterpart. Those may be numbered
        around a part, and tools state such an order whenever nobody has set one.
        """
        names = [name.lower() for name in self.names]
        others = [_SIDE.sub(lambda side: _OTHER_SIDE[side[0]], name) for name in names]
        by_name = tuple(names.index(one) if one in names else n for n, one in enumerate(others))
        unchanged = tuple(range(len(names)))
        swaps = (order for order in (self.flip_indices, by_name) if order not in ((), unchanged))
        return next(swaps, unchanged if len(names) < 3 else None)


class KeypointField(Field):
    """(N, K, 3) key points. An object that lacks some has them with a score of 0."""

    def join(self, parts: Sequence[Keypoints]) -> Keypoints:
        count = max(part.shape[1] for part in parts)
        return np.concatenate([np.pad(p, ((0, 0), (0, count - p.shape[1]), (0, 0))) for p in parts])

    def fill(self, boxes: Boxes, size: Size | None) -> Keypoints:
        return np.zeros((len(boxes), 0, 3))

    def transform(self, values: Keypoints, affine: Affine) -> Keypoints:
        """A flip moves the points, and leaves swapping left and right to `mirrored_order`."""
        return np.dstack([affine.apply_to_points(values[..., :2]), values[..., 2]])

    def follow_boxes(self, values: Keypoints, old: Boxes, new: Boxes) -> Keypoints:
        scale, shift = geometry.scale_and_shift(old, new)
        return np.dstack([values[..., :2] * scale[:, None] + shift[:, None], values[..., 2]])

    def from_network(self, output: NDArray[Any], boxes: Boxes, size: Size) -> Keypoints:
        return output.astype(np.float64)

    def to_json(self, values: Keypoints) -> list[Any]:
        return list(values.round(DECIMALS).tolist())

    def from_json(self, values: list[Any]) -> Keypoints:
        return np.array(values, np.float64) if np.size(values) else np.zeros((len(values), 0, 3))


def is_labelled(keypoints: Keypoints) -> NDArray[np.bool_]:
    """(..., K) which points have a place: those in the labels, or those that a model is sure of."""
    return keypoints[..., 2] >= OCCLUDED


def to_columns(keypoints: Keypoints, skeleton: Skeleton | None) -> dict[str, NDArray[np.float64]]:
    """(N,) each point's x, y and score, by the name of its column. A missing one has no place.

    The prefix keeps a name apart from other columns, and from being a spreadsheet's formula.
    """
    names = skeleton.names if skeleton else ()
    if len(set(names)) != keypoints.shape[1]:
        names = tuple(map(str, range(keypoints.shape[1])))
    table = keypoints.round(DECIMALS)
    table[keypoints[..., 2] == UNLABELLED, :2] = np.nan
    return {
        f"keypoint_{name}_{part}": table[:, point, column]
        for point, name in enumerate(names)
        for column, part in enumerate(("x", "y", "score"))
    }


def coco_visibility(keypoints: Keypoints) -> NDArray[np.int64]:
    """(..., K) as in COCO and YOLO: 0 for unlabelled, 1 for occluded and 2 for visible."""
    return is_labelled(keypoints).astype(np.int64) + (keypoints[..., 2] > OCCLUDED)
