"""Pascal VOC's average precision, as its development kit computes it.

The kit adds one to every width and height because its boxes name their first and last pixels.
Edges already enclose those pixels, so plain IoU is the kit's overlap and nothing is added here.
"""

from collections.abc import Sequence

import numpy as np

from boxwood.metrics.curves import average_precision
from boxwood.metrics.matching import STANDARD_IOU, Pool, outcomes_of
from boxwood.metrics.scores import Scores, tabulate
from boxwood.structures.detections import Detections, Truth

RECALL_POINTS = {"voc07": 11, "voc12": None}  # from 2010 on, the whole area under the curve


def score_voc(
    truths: Sequence[Truth],
    found: Sequence[Detections],
    classes: Sequence[str],
    *,
    protocol: str,
    iou: float | None = None,
) -> Scores:
    """`ap50`, and `ap_at_iou` if an `iou` is given."""
    pool = Pool(truths, found, len(classes))
    ious = {"ap50": STANDARD_IOU} | ({} if iou is None else {"ap_at_iou": iou})
    matched = pool.assign(list(ious.values()), pool.is_object, nearest_only=True)
    outcomes = outcomes_of(matched, pool.is_object)

    objects = pool.objects(pool.is_object)
    table = np.full((len(ious), len(classes)), np.nan)
    for label in np.flatnonzero(objects):
        table[:, label] = [
            average_precision(row, objects[label], RECALL_POINTS[protocol])
            for row in outcomes[:, pool.class_rows[label]]
        ]
    return tabulate(
        protocol,
        pool,
        classes,
        images=len(truths),
        iou=iou or STANDARD_IOU,
        outcomes=outcomes[-1],
        figures=dict(zip(ious, table, strict=True)),
    )
