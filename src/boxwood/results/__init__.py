"""The results that `detect`, `track`, `segment`, `classify` and `inspect` return for one image.

A model's result knows its class names and where it came from. `Detections` and `Truth` are the
plain arrays that `boxwood.metrics` scores against each other.
"""

import os
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from boxwood.io.images import ImageLike
from boxwood.io.source import SourceImage
from boxwood.results.classification import (
    UNSURE,
    ClassificationResult,
    Location,
    MultiLabelResult,
    Segment,
)
from boxwood.results.detection import DetectionResult
from boxwood.results.inspection import InspectionResult, Verdict
from boxwood.results.segmentation import SegmentationResult
from boxwood.results.tracking import Direction, TrackEvent, TrackResult
from boxwood.structures.detections import Annotations, Detections

__all__ = [
    "UNSURE",
    "ClassificationResult",
    "DetectionResult",
    "Detections",
    "Direction",
    "InspectionResult",
    "Location",
    "MultiLabelResult",
    "Segment",
    "SegmentationResult",
    "TrackEvent",
    "TrackResult",
    "Truth",
    "Verdict",
]

Truth = Annotations  # its public name

Result = TypeVar(
    "Result",
    bound=DetectionResult
    | ClassificationResult
    | MultiLabelResult
    | InspectionResult
    | SegmentationResult,
)


def with_source(result: Result, image: SourceImage) -> Result:
    """`result`, with the file and the frame that it came from."""
    if image.frame is None:
        return replace(result, source=image.name)
    time = image.frame.time if image.frame.has_time else None
    origin: dict[str, Any] = {"source": image.name, "frame": image.frame.number, "time": time}
    if image.frame.utc is not None and hasattr(result, "utc"):
        origin["utc"] = datetime.fromtimestamp(image.frame.utc, UTC)
    return replace(result, **origin)


def source_name(image: ImageLike) -> str | None:
    """The `source` of the result for an image that was given as a path."""
    return os.fspath(image) if isinstance(image, str | os.PathLike) else None
