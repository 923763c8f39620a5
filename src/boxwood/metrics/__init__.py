"""Detection metrics under the COCO, Pascal VOC and Caltech protocols."""

from collections.abc import Callable, Sequence
from functools import partial

from boxwood.errors import UsageError
from boxwood.metrics.caltech import score_caltech
from boxwood.metrics.coco import score_coco
from boxwood.metrics.matching import Matches, Outcome, match
from boxwood.metrics.scores import ClassScores, Scores
from boxwood.metrics.voc import score_voc
from boxwood.structures.detections import Annotations, Detections
from boxwood.structures.keypoints import Skeleton

__all__ = [
    "PROTOCOLS",
    "ClassScores",
    "Matches",
    "Outcome",
    "Scores",
    "match",
    "score",
    "score_caltech",
]

PROTOCOLS: dict[str, Callable[..., Scores]] = {
    "coco": score_coco,
    "voc07": partial(score_voc, protocol="voc07"),
    "voc12": partial(score_voc, protocol="voc12"),
    "caltech": score_caltech,
}


def check_protocol(protocol: str) -> None:
    """Refuse a name that is not in `PROTOCOLS`."""
    if protocol not in PROTOCOLS:
        raise UsageError(f"There is no protocol {protocol!r}. Use one of {', '.join(PROTOCOLS)}.")


def score(
    truths: Sequence[Annotations],
    found: Sequence[Detections],
    classes: Sequence[str],
    *,
    protocol: str = "coco",
    iou: float | None = None,
    skeleton: Skeleton | None = None,
) -> Scores:
    """Score detections against the ground truth.

    Args:
        truths: One per image, empty images included.
        found: One per image, in the same order. That order also settles ties between scores.
        classes: The names that the labels of both index.
        protocol: A key of `PROTOCOLS`.
        iou: The IoU threshold of a match, in place of 0.5. COCO and VOC keep their standard
            metrics and add `ap_at_iou`; Caltech measures its miss rates at this IoU.
        skeleton: Gives the sigmas by which COCO scores key points.
    """
    check_protocol(protocol)
    if protocol == "coco":
        return score_coco(truths, found, classes, iou=iou, skeleton=skeleton)
    return PROTOCOLS[protocol](truths, found, classes, iou=iou)
