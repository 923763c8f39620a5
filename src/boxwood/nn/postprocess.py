"""From scored anchors to detections, by a score threshold and NMS. All of it exports to ONNX."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops

_CLASS_OFFSET = 8192.0  # pixels; twice the largest input
_PRE_NMS_TOP_K = 3000  # the cost of NMS is quadratic
_ALWAYS_KEPT = 0.2  # a box with a higher score passes any top-k limit


class Predictions(NamedTuple):
    """One image's detections, best first."""

    boxes: Tensor  # (N, 4) x0, y0, x1, y1; pixels of the network's input
    scores: Tensor  # (N,) probabilities, before calibration
    labels: Tensor  # (N,) class indices
    rows: Tensor  # (N,) the anchor, cell or region that each came from

    @classmethod
    def of_candidates(cls, boxes: Tensor, scores: Tensor) -> "Predictions":
        """All (A, 4) boxes in their own order, each with the best of its (A, classes) scores."""
        best, labels = scores.max(dim=1)
        return cls(boxes, best, labels, torch.arange(boxes.shape[0], device=boxes.device))

    def outputs(self) -> dict[str, Tensor]:
        """Those that every network gives, by name."""
        return {"boxes": self.boxes, "scores": self.scores, "labels": self.labels}

    def top_k(self, k: int) -> "Predictions":
        """About the best `k`, and any others that are not weak."""
        return self.select(torch.nonzero(self.scores >= top_k_threshold(self.scores, k)).flatten())

    def select(self, indices: Tensor) -> "Predictions":
        """These of the detections, in this order."""
        return Predictions(*(values[indices] for values in self))


def is_tracing() -> bool:
    """Whether this thread is tracing a network for the graph in its model file."""
    jit: Any = torch.jit  # which does not declare this function's type
    return bool(jit.is_tracing())


class _OnnxNms(torch.autograd.Function):
    """ONNX's NonMaxSuppression. torchvision's own `nms` would fix its threshold in a trace."""

    @staticmethod
    def forward(_: Any, boxes: Tensor, scores: Tensor, limit: Tensor, iou: Tensor) -> Tensor:
        kept = ops.nms(boxes[0], scores[0, 0], float(iou))
        return functional.pad(kept[:, None], (2, 0))  # rows of image, class and box

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op("NonMaxSuppression", *inputs)


def nms(boxes: Tensor, scores: Tensor, iou: float | Tensor) -> Tensor:
    """The rows of the (N, 4) boxes that are kept, best first. In a trace `iou` may be a scalar."""
    if not is_tracing():
        return ops.nms(boxes, scores, float(iou))
    no_limit, threshold = torch.tensor([2**31 - 1]), torch.zeros(1) + iou
    return _OnnxNms.apply(boxes[None], scores[None, None], no_limit, threshold)[:, 2]


def top_k_threshold(scores: Tensor, k: int) -> Tensor:
    """The score threshold that keeps the top `k`, but at most `_ALWAYS_KEPT`."""
    if is_tracing():  # the number of scores varies with `proposals`
        scores = torch.cat([scores.flatten(), scores.new_zeros(k + 1)])
    elif scores.numel() <= k:
        return scores.new_zeros(())
    return scores.flatten().topk(k + 1, sorted=False).values.min().clamp(max=_ALWAYS_KEPT)


def postprocess(
    boxes: Tensor, scores: Tensor, nms_iou: float | Tensor, min_score: float | Tensor = 0.02
) -> Predictions:
    """Drop weak boxes, and apply NMS within each class.

    Args:
        boxes: (A, 4), or (A, classes, 4).
        scores: (A, classes) probabilities.
        min_score: One for all, or (A, 1). The best box stays however weak it is, so that no
            tensor is ever empty, and an export always has a result to be checked by.
    """
    # Nothing here reads the number of rows, which would become a constant in a trace.
    best, classes = scores.argmax()[None], int(scores.shape[1])
    # `backends/onnx_files.py` finds this argmax and scatter, to add a caller's own threshold.
    is_kept = (
        (scores > min_score)
        .flatten()
        .scatter(0, best, torch.ones(1, dtype=torch.bool, device=best.device))
    )
    positions = torch.nonzero(is_kept).flatten()
    scores = scores.flatten()[positions]
    is_top = (scores > top_k_threshold(scores, _PRE_NMS_TOP_K)) | (positions == best)
    top = torch.nonzero(is_top).flatten()
    positions, scores = positions[top], scores[top]
    rows = positions.div(classes, rounding_mode="trunc")
    labels = positions - rows * classes
    boxes = boxes[rows] if boxes.dim() == 2 else boxes[rows, labels]
    # With an offset for each class, boxes of different classes cannot overlap.
    offset = boxes.clamp(-_CLASS_OFFSET / 2, _CLASS_OFFSET / 2) + _CLASS_OFFSET * labels[:, None]
    kept = nms(offset, scores, nms_iou)
    return Predictions(boxes[kept], scores[kept], labels[kept], rows[kept])
