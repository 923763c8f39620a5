"""Promptable segmentation: from clicks or a box to candidate outlines, the likeliest first."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import UsageError
from boxwood.io.images import Rgb
from boxwood.structures.boxes import iou, sizes
from boxwood.structures.contours import Ring, contains, outer_contours, simplify
from boxwood.structures.detections import Boxes
from boxwood.structures.masks import Size

MAX_CLICKS = 32
_PRIOR_WEIGHT = 2.0  # of a box's fit to the expected size, against the model's own score
_SIZE_QUANTILE = 0.8  # a size is usual if a fifth of the known boxes are like it
_DUPLICATE_IOU = 0.97
_TOLERANCE = 0.005  # of a simplified polygon, over its box's diagonal


@dataclass(frozen=True, slots=True)
class Click:
    """A point on the object, or if not `positive` off it, in pixels."""

    x: float
    y: float
    positive: bool = True


@dataclass(frozen=True, slots=True)
class Prompt:
    """What points out one object: clicks, a box around it, or both."""

    clicks: tuple[Click, ...] = ()
    box: tuple[float, float, float, float] | None = None

    def __post_init__(self) -> None:
        if len(self.clicks) > MAX_CLICKS:
            raise UsageError(f"An outline takes at most {MAX_CLICKS} clicks. Start it again.")
        if not all(map(math.isfinite, [*self.points.ravel(), *(self.box or ())])):
            raise UsageError("The coordinates of clicks and boxes must be finite numbers.")
        if self.box and not (self.box[0] < self.box[2] and self.box[1] < self.box[3]):
            raise UsageError(f"The box {list(self.box)} is empty. Give x0, y0, x1, y1.")
        if not (self.box or self.is_positive.any()):
            raise UsageError("Click on the object first, or drag a box around it.")

    @property
    def points(self) -> NDArray[np.float64]:
        """(N, 2) x and y of the clicks."""
        return np.array([(click.x, click.y) for click in self.clicks], float).reshape(-1, 2)

    @property
    def is_positive(self) -> NDArray[np.bool_]:
        """(N,) for each click."""
        return np.array([click.positive for click in self.clicks], bool)


class Embedding(NamedTuple):
    """An encoded image, which serves any number of prompts."""

    features: tuple[NDArray[np.generic], ...]
    size: Size


class Masks(NamedTuple):
    """A segmenter's candidates for one prompt."""

    logits: NDArray[np.float32]  # (N, rows, columns) spanning the image; positive on the object
    scores: NDArray[np.float32]  # (N,) the IoU that the model expects of each


class SegmenterBackend(Protocol):
    """A model that encodes an image once, slowly, and then answers each prompt quickly."""

    def encode(self, rgb: Rgb) -> Embedding:
        """The part of the work that does not depend on the prompt."""

    def predict(self, embedding: Embedding, prompt: Prompt) -> Masks:
        """MaskProposal masks, in any order."""


@dataclass(frozen=True, slots=True, eq=False)
class MaskProposal:
    """One outline of the prompted object."""

    box: Boxes  # (4,)
    polygons: list[Ring]  # the largest part first, then any other that was clicked on
    score: float


def rank_candidates(
    masks: Masks, size: Size, prompt: Prompt, known_boxes: Boxes
) -> list[MaskProposal]:
    """The distinct outlines of the masks, the likeliest first.

    A click may mean a part, the object or a cluster of objects, and the model's scores do not say
    which. So masks that contradict the fewest clicks come first, and among them those that also
    fit the prompt's box, or else the sizes of the (N, 4) `known_boxes`.
    """
    scored = []
    for logits, score in zip(masks.logits, masks.scores.tolist(), strict=True):
        if candidate := _trace(logits, score, size, prompt):
            merit = score + _PRIOR_WEIGHT * _prior(candidate.box, prompt, known_boxes)
            scored.append((_count_contradictions(logits, size, prompt), -merit, candidate))
    ranked: list[MaskProposal] = []
    for _, _, candidate in sorted(scored, key=lambda row: row[:2]):
        if all(iou(candidate.box[None], other.box[None]) < _DUPLICATE_IOU for other in ranked):
            ranked.append(candidate)
    return ranked


def _trace(
    logits: NDArray[np.float32], score: float, size: Size, prompt: Prompt
) -> MaskProposal | None:
    """A mask's largest region and those that were clicked on. Stray specks would widen its box."""
    rings = outer_contours(logits, size)
    if not rings:
        return None
    clicked = prompt.points[prompt.is_positive]
    rings = [rings[0], *(ring for ring in rings[1:] if contains(ring, clicked).any())]
    corners = np.vstack(rings)
    box = np.concatenate([corners.min(axis=0), corners.max(axis=0)])
    tolerance = max(0.5, _TOLERANCE * math.dist(box[:2], box[2:]))
    return MaskProposal(box, [simplify(ring, tolerance) for ring in rings], score)


def _prior(box: Boxes, prompt: Prompt, known_boxes: Boxes) -> float:
    """From 0 to 1: the box's IoU with the prompt's, or with known boxes at the same corner."""
    if prompt.box:
        return float(iou(box[None], np.array([prompt.box], float))[0, 0])
    if not len(known_boxes):
        return 0.0
    at_origin = np.pad(sizes(np.vstack([box, known_boxes])), ((0, 0), (2, 0)))
    return float(np.quantile(iou(at_origin[:1], at_origin[1:]), _SIZE_QUANTILE))


def _count_contradictions(logits: NDArray[np.float32], size: Size, prompt: Prompt) -> int:
    """How many positive clicks lie off the mask, and negative ones on it, by more than a cell.

    Without that margin a click on an object's edge would rule the object out.
    """
    grid = np.array(logits.shape[::-1])
    cells = (prompt.points / size * grid).clip(0, grid - 1).astype(int)
    is_inside = np.pad(logits > 0, 1, "edge")
    return sum(
        is_positive not in is_inside[row : row + 3, column : column + 3]
        for (column, row), is_positive in zip(cells, prompt.is_positive, strict=True)
    )
