"""Boxes as the Caltech benchmark sees them, for figures that must agree with its score."""

from collections.abc import Sequence

from boxwood.metrics.caltech import HEIGHT_MARGIN, PEDESTRIAN_ASPECT, prepare_found, prepare_truth
from boxwood.results import Detections, Truth


def as_pedestrians(
    truths: Sequence[Truth], found: Sequence[Detections], heights: tuple[float, float]
) -> tuple[list[Truth], list[Detections]]:
    """Both reshaped, less the detections far outside a subset's `heights` in pixels."""
    low, high = heights[0] / HEIGHT_MARGIN, heights[1] * HEIGHT_MARGIN
    return (
        [prepare_truth(truth, PEDESTRIAN_ASPECT) for truth in truths],
        [prepare_found(one, PEDESTRIAN_ASPECT, low, high) for one in found],
    )
