"""Plain exports: the summary on their last line, and running one in Boxwood.

OpenCV and ncnn cannot read ONNX metadata. So a plain export ends with an entry whose value is a
line of JSON, which any program can read as the file's last line.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from boxwood.io.onnx_file import ModelProto
from boxwood.runtime.onnx_sessions import Names, OnnxRunner
from boxwood.structures.detections import Detections
from boxwood.structures.fields import Field
from boxwood.structures.keypoints import Skeleton
from boxwood.structures.numpy_nms import batched_nms
from boxwood.structures.rotated import canonical

SUMMARY_KEY = "plain"
_PRE_NMS_TOP_K = 3000  # the cost of NMS is quadratic
_MIN_SCORE = 1e-4  # far lower scores are rounded to ties


class Summary(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a program needs besides the graph."""

    classes: list[str]
    thresholds: list[float]
    width: int
    height: int
    overlap: float | None = None  # a detector's NMS IoU threshold
    min_scores: list[float] = []  # each class's score below which the original gives no box
    skeleton: Skeleton | None = None


@dataclass(frozen=True, slots=True, eq=False)
class _Candidates(Detections):
    """Detections that know their rows of the graph's outputs."""

    rows: Annotated[NDArray[np.intp], Field("row")] = field(kw_only=True)


def summary_value(summary: Summary) -> str:
    """A line of ASCII, whatever the names of the classes."""
    return "\n" + json.dumps(msgspec.to_builtins(summary))


def summary_entry(value: str) -> bytes:
    """The end of a plain export, after its checksum. Protobuf merges concatenated messages."""
    entry = {"key": SUMMARY_KEY, "value": value}
    return bytes(ModelProto(metadata_props=[entry]).SerializeToString())


class PlainRunner(OnnxRunner):
    """Gives a plain export the input and the outputs of an ordinary one."""

    def __init__(self, path: Path, contents: bytes, threads: int, summary: Summary) -> None:
        super().__init__(path, lambda outputs: contents, threads)
        self._summary = summary
        if summary.overlap is not None and len(summary.min_scores) != len(summary.classes):
            raise ValueError("min_scores does not have a score for each class")

    def run(self, outputs: Names, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        results = super().run(outputs, {name: as_planes(one) for name, one in inputs.items()})
        if self._summary.overlap is None:
            return results
        (boxes,), (scores,) = results["boxes"], results["scores"]
        rows, labels = np.nonzero(scores > np.maximum(self._summary.min_scores, _MIN_SCORE))
        rotated = (
            canonical(results["rotated_boxes"][0, rows]) if "rotated_boxes" in results else None
        )
        found = _Candidates(
            boxes[rows], scores[rows, labels], labels, rotated_boxes=rotated, rows=rows
        )
        strongest = found[np.argsort(-found.scores, kind="stable")[:_PRE_NMS_TOP_K]]
        kept = cast(_Candidates, batched_nms(strongest, self._summary.overlap))
        fields = {
            name: results[name][0, kept.rows] for name in results.keys() & found.schema().keys()
        }
        return (
            results | fields | {"boxes": kept.boxes, "scores": kept.scores, "labels": kept.labels}
        )


def as_planes(images: NDArray[Any]) -> NDArray[np.float32]:
    """A plain export's (1, 3, H, W) input, for (1, H, W, 3) RGB bytes."""
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32)
