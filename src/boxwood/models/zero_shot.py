"""The backend of a zero-shot detector with an image tower and a text tower, such as OWL-ViT.

Each patch of an image gives a box and an embedding, which a name's embedding scores. So the image
tower runs once, whatever the names (Minderer and others, ECCV 2022).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NoReturn

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import UsageError
from boxwood.io.images import Rgb
from boxwood.models.letterbox import network_tiling
from boxwood.models.settings import DetectorSettings, Overlap, Precision
from boxwood.structures.boxes import Boxes, ioa
from boxwood.structures.detections import Detections
from boxwood.structures.numpy_nms import batched_nms
from boxwood.structures.tiling import SizeRange, Tiling

Floats = NDArray[np.float32]

_MAX_CANDIDATES = 600  # patches that enter NMS
_MAX_DETECTIONS = 300
_NESTED_IOA = 0.7
_NESTED_PENALTY = 1.0  # in logits


@dataclass(frozen=True, slots=True)
class ZeroShotSettings(DetectorSettings):
    """The settings of a zero-shot detector."""

    AT_LOAD: ClassVar[tuple[str, ...]] = (*DetectorSettings.AT_LOAD, "precision")

    overlap: Overlap = 0.5
    precision: Precision = "auto"


@dataclass(frozen=True, slots=True, eq=False)
class Patches:
    """What the image tower makes of one image."""

    boxes: Boxes  # (P, 4) in the image's pixels
    embeddings: Floats  # (P, D) of unit length
    shift: Floats  # (P,)
    scale: Floats  # (P,) positive

    def logits(self, queries: Floats) -> Floats:
        """(P, Q) for the embeddings of (Q, D) queries."""
        return (self.embeddings @ queries.T + self.shift[:, None]) * self.scale[:, None]

    def detections(self, queries: Floats, overlap: float = 0.5, of: str = "union") -> Detections:
        """`best_class_detections` for (Q, D) queries."""
        return best_class_detections(self.boxes, self.logits(queries), overlap, of)


def best_class_detections(
    boxes: Boxes, logits: NDArray[np.floating], overlap: float = 0.5, of: str = "union"
) -> Detections:
    """Each of (P, 4) boxes with the best of its (P, Q) logits, after NMS within each class."""
    found = Detections(boxes, logits.max(axis=1).astype(np.float64), logits.argmax(axis=1))
    best = np.argsort(-found.scores, kind="stable")[:_MAX_CANDIDATES]
    found = batched_nms(found[best], overlap, of)
    return demote_nested(found[np.argsort(-found.scores, kind="stable")[:_MAX_DETECTIONS]])


def demote_nested(found: Detections) -> Detections:
    """Lower a box that lies in a better one of its class, or holds one: a part, or a group."""
    found = found[np.argsort(-found.scores, kind="stable")]
    is_inside = ioa(found.boxes, found.boxes) > _NESTED_IOA
    is_better = np.tril(found.labels[:, None] == found.labels, -1)
    is_part, is_group = (is_inside & is_better).any(axis=1), (is_inside.T & is_better).any(axis=1)
    penalties = _NESTED_PENALTY * np.count_nonzero([is_part, is_group], axis=0)
    return replace(found, scores=found.scores - penalties)


class UnsavedBackend:
    """What the backends of zero-shot detectors share."""

    settings: ZeroShotSettings

    @property
    def tiling(self) -> Tiling:
        """Tiles of the `tile` setting, if it is set."""
        return network_tiling(self.settings.tile)

    def export(self) -> NoReturn:
        """Refuse, since it is too slow to deploy."""
        raise UsageError(
            "A zero-shot detector cannot be saved or exported. "
            "Train one that can, with `boxwood train --find`."
        )


@dataclass(frozen=True, slots=True, eq=False)
class ZeroShotBackend(UnsavedBackend):
    """A `DetectorBackend` that scores an image's patches against one query for each class."""

    embed_image: Callable[[Rgb], Patches]
    queries: Floats  # (classes, D)
    settings: ZeroShotSettings

    def predict(self, rgb: Rgb, size_range: SizeRange) -> Detections:
        """The detections in an image's pixels, with logits as their scores."""
        settings = self.settings
        return self.embed_image(rgb).detections(self.queries, settings.overlap, settings.overlap_of)
