"""Pascal VOC's average precision, as its development kit computes it.

The kit adds one to every width and height because its boxes name their first and last pixels.
Edges already enclose those pixels, so plain IoU is the kit's overlap and nothing is added here.
"""

from collections.abc import Sequence

from boxwood.metrics.curves import class_average_precisions
from boxwood.metrics.matching import STANDARD_IOU, Matcher
from boxwood.metrics.scores import Scores, collect_scores
from boxwood.structures.detections import Annotations, Detections

RECALL_POINTS = {"voc07": 11, "voc12": None}  # from 2010 on, the whole area under the curve


def score_voc(
    truths: Sequence[Annotations],
    found: Sequence[Detections],
    classes: Sequence[str],
    *,
    protocol: str,
    iou: float | None = None,
) -> Scores:
    """Compute `ap50` by "voc07" or "voc12", and `ap_at_iou` if an `iou` is given."""
    matcher = Matcher(truths, found, len(classes))
    ious = {"ap50": STANDARD_IOU}
    if iou is not None:
        ious["ap_at_iou"] = iou
    outcomes = matcher.outcomes(list(ious.values()), voc_rule=True)
    table = class_average_precisions(matcher, outcomes, matcher.is_object, RECALL_POINTS[protocol])
    figures = dict(zip(ious, table, strict=True))
    return collect_scores(protocol, matcher, classes, iou or STANDARD_IOU, outcomes[-1], figures)
