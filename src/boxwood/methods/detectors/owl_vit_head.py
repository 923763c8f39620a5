"""What `owl-vit` learns on the frozen patches of an image tower: queries, and a box correction.

Each class's query is a logistic regression whose L2 penalty pulls it to the embedding of the
class's name. Cross-validation chooses the penalty, and may keep the name as it is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment, minimize
from scipy.special import expit

from boxwood.io.onnx_graph import GraphBuilder
from boxwood.metrics import score
from boxwood.models.zero_shot import Floats, Patches
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Annotations, Detections
from boxwood.structures.numpy_nms import batched_nms

# Against the summed loss. The first keeps the names.
PENALTIES: tuple[float, ...] = math.inf, 30.0, 10.0, 3.0
MIN_SCORE = 1e-3  # a name that no box has refined can score very low

_BOX_PENALTY = 10.0  # against the summed squared deltas
_MATCH_IOU = 0.4  # an object whose patch overlaps it less gives no positive
_IGNORE_IOU = 0.5  # further patches on an object are left to NMS; as negatives they cost much AP
_ITERATIONS = 25
_FOLDS = 4
_SCORED_PER_IMAGE = 300  # the best pairs of a patch and a class, in cross-validation


@dataclass(frozen=True, slots=True, eq=False)
class LabelledPatches:
    """The patches of one image or tile, and what each should predict."""

    image_name: str
    patches: Patches
    truth: Annotations
    matched: NDArray[np.intp]  # (M,) the patch of each object that has one
    objects: Annotations  # those M objects

    @classmethod
    def match(cls, image_name: str, patches: Patches, truth: Annotations) -> Self:
        """Give each object its own patch, by the IoU of their boxes."""
        objects = truth[truth.is_object]
        overlaps = geometry.iou(patches.boxes, objects.boxes)
        rows, columns = linear_sum_assignment(overlaps, maximize=True)
        is_close = overlaps[rows, columns] > _MATCH_IOU
        return cls(image_name, patches, truth, rows[is_close], objects[columns[is_close]])

    def targets(self, num_classes: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """(P, classes) which logits are positives, and which count in the loss."""
        boxes, is_object = self.patches.boxes, self.truth.is_object
        objects, ignored = self.truth[is_object], self.truth[~is_object]
        is_positive = np.zeros((len(boxes), num_classes), np.bool_)
        is_positive[self.matched, self.objects.labels] = True
        is_counted = np.ones_like(is_positive)
        rows, columns = np.nonzero(geometry.iou(boxes, objects.boxes) > _IGNORE_IOU)
        is_counted[rows, objects.labels[columns]] = False
        is_counted[(geometry.ioa(boxes, ignored.boxes) > _IGNORE_IOU).any(axis=1)] = False
        return is_positive, is_counted | is_positive


@dataclass(frozen=True, slots=True, eq=False)
class Head:
    """From patches to detections. Unlike a zero-shot detector's, a patch scores every class."""

    queries: Floats  # (classes, D)
    box_weights: Floats  # (D, 4) from an embedding to the deltas of its box
    box_bias: Floats  # (4,)

    def detections(self, patches: Patches, overlap: float) -> Detections:
        """The best detections after NMS, with logits as their scores."""
        logits = patches.logits(self.queries)
        best = np.argsort(-logits, axis=None, kind="stable")[:_SCORED_PER_IMAGE]
        rows, labels = np.unravel_index(best, logits.shape)
        deltas = patches.embeddings[rows] @ self.box_weights + self.box_bias
        boxes = geometry.decode_deltas(deltas, patches.boxes[rows])
        found = Detections(boxes, logits[rows, labels].astype(np.float64), labels)
        return batched_nms(found, overlap)

    def append_to(self, graph: GraphBuilder, fields: dict[str, str]) -> dict[str, str]:
        """`detections` as ONNX nodes, with probabilities as scores and the input `overlap`.

        `fields` names the values that hold the fields of `Patches`. The result names the outputs.
        """
        op, first, second = graph.add_node, np.array([0]), np.array([1])
        embeddings, boxes = fields["embeddings"], fields["boxes"]
        products = op("MatMul", self.queries, op("Transpose", embeddings))
        scores = op("Sigmoid", op("Mul", op("Add", products, fields["shift"]), fields["scale"]))

        def halves(rows: str) -> tuple[str, str]:
            columns = np.arange(4).reshape(2, 2)
            return op("Gather", rows, columns[0], axis=1), op("Gather", rows, columns[1], axis=1)

        low, high = halves(boxes)
        shift, log_ratio = halves(op("Gemm", embeddings, self.box_weights, self.box_bias))
        size = op("Sub", high, low)
        centre = op("Add", low, op("Mul", size, op("Add", shift, 0.5)))
        radius = op("Mul", op("Mul", size, 0.5), op("Exp", log_ratio))
        boxes = op("Concat", op("Sub", centre, radius), op("Add", centre, radius), axis=1)

        batch = op("Unsqueeze", boxes, first), op("Unsqueeze", scores, first)
        no_limit = np.array([np.iinfo(np.int32).max], np.int64)
        kept = op("NonMaxSuppression", *batch, no_limit, "overlap", MIN_SCORE)  # 0, label, patch
        labels, rows = (
            op("Squeeze", op("Gather", kept, np.array([n]), axis=1), second) for n in (1, 2)
        )
        return {
            "boxes": op("Gather", boxes, rows),
            "scores": op("GatherND", batch[1], kept),
            "labels": labels,
        }


def fit_heads(
    views: Sequence[LabelledPatches], names: Floats, penalties: Sequence[float]
) -> list[Head]:
    """A head for each of the descending penalties, from the (classes, D) embeddings of the names.

    A class without a positive keeps its name, since negatives alone would only erase it.
    """
    width = names.shape[1]
    unchanged = Head(names, np.zeros((width, 4), np.float32), np.zeros(4, np.float32))
    seen = np.unique(np.concatenate([view.objects.labels for view in views]))
    if not len(seen):
        return [unchanged] * len(penalties)
    features = np.vstack([view.patches.embeddings * view.patches.scale[:, None] for view in views])
    name_logits = np.vstack([view.patches.logits(names[seen]) for view in views])
    targets = np.concatenate([view.targets(len(names)) for view in views], axis=1)
    is_positive, is_counted = targets[..., seen]

    def objective(flat: NDArray[np.float64], penalty: float) -> tuple[float, NDArray[np.float64]]:
        logits = name_logits + features @ flat.reshape(width, -1).astype(np.float32)
        losses = np.logaddexp(0, logits) - is_positive * logits
        gradient = features.T @ (is_counted * (expit(logits) - is_positive))
        loss = losses.sum(where=is_counted, dtype=np.float64) + penalty / 2 * flat @ flat
        return loss, gradient.ravel() + penalty * flat

    corrected = Head(names, *_fit_box_correction(views))
    heads, change, options = [], np.zeros(width * len(seen)), {"maxiter": _ITERATIONS}
    for penalty in penalties:
        if penalty == math.inf:
            heads.append(unchanged)
            continue
        change = minimize(objective, change, penalty, "L-BFGS-B", jac=True, options=options).x
        queries = names.copy()
        queries[seen] += change.reshape(width, -1).T
        heads.append(replace(corrected, queries=queries))
    return heads


def _fit_box_correction(views: Sequence[LabelledPatches]) -> tuple[Floats, Floats]:
    """Ridge regression of the deltas to the user's boxes. The bias is penalised too."""
    embeddings = np.vstack([view.patches.embeddings[view.matched] for view in views])
    boxes = np.vstack([view.patches.boxes[view.matched] for view in views])
    deltas = geometry.encode_deltas(np.vstack([view.objects.boxes for view in views]), boxes)
    features = np.column_stack([embeddings, np.ones(len(embeddings))])
    gram = features.T @ features + _BOX_PENALTY * np.eye(features.shape[1])
    weights = np.linalg.solve(gram, features.T @ deltas).astype(np.float32)
    return weights[:-1], weights[-1]


def cross_validate(
    views: Sequence[LabelledPatches],
    names: Floats,
    classes: Sequence[str],
    penalties: Sequence[float],
    overlap: float,
) -> list[float] | None:
    """Each penalty's AP on images that its head was not fitted to; None for a single image.

    Neighbours by name share a fold, since they are often alike.
    """
    images = sorted({view.image_name for view in views})
    if len(images) < 2:
        return None
    fold_of = {name: rank * _FOLDS // len(images) for rank, name in enumerate(images)}
    truths: list[Annotations] = []
    by_penalty: list[list[Detections]] = [[] for _ in penalties]
    for fold in sorted(set(fold_of.values())):
        others = [view for view in views if fold_of[view.image_name] != fold]
        held_out = [view for view in views if fold_of[view.image_name] == fold]
        truths += [view.truth for view in held_out]
        for found, head in zip(by_penalty, fit_heads(others, names, penalties), strict=True):
            found += [head.detections(view.patches, overlap) for view in held_out]
    return [score(truths, found, classes).figures["ap"] or 0.0 for found in by_penalty]
