"""VOC's figures against a published example and the development kit's rule, written out plainly."""

import numpy as np
import pytest

from boxwood.metrics import score
from boxwood.structures.detections import Annotations, BoxFlag, Detections


def edges(pixels):
    """From the first and last pixels of each box, counted from 1."""
    return np.reshape(pixels, (-1, 4)) - (1, 1, 0, 0)


@pytest.mark.parametrize(
    ("protocol", "published"), [("voc12", 0.2456866804), ("voc07", 0.2683982683)]
)
def test_published_example(shared_data, protocol, published):
    def boxes(table):
        corner, extent = table[:, -4:-2], table[:, -2:]
        return edges(np.hstack([corner, corner + extent]))

    folder = shared_data / "oracles/voc_toy"
    truths, found = [], []
    for path in sorted((folder / "groundtruths").iterdir()):
        truths.append(Annotations.of(boxes(np.loadtxt(path, usecols=range(1, 5)))))
        table = np.loadtxt(folder / "detections" / path.name, usecols=range(1, 6))
        found.append(Detections(boxes(table), table[:, 0], [0] * len(table)))

    scores = score(truths, found, ["person"], protocol=protocol, iou=0.3)
    assert scores.ap_at_iou == pytest.approx(published, abs=1e-9)
    assert scores.ap50 == score(truths, found, ["person"], protocol=protocol).ap50
    assert (scores.classes["person"].hits, scores.classes["person"].false_alarms) == (7, 17)


def inclusive_iou(a, b):
    def pixels(x0, y0, x1, y1):
        return max(x1 - x0 + 1, 0) * max(y1 - y0 + 1, 0)

    shared = pixels(*np.maximum(a[:2], b[:2]), *np.minimum(a[2:], b[2:]))
    return shared / (pixels(*a) + pixels(*b) - shared)


def plain_voc(objects, difficult, boxes, scores):
    """Both years' AP of one class. The arguments are indexed by image, then by row."""
    taken, hits = set(), []
    for image, row in sorted(np.ndindex(scores.shape), key=lambda index: -scores[index]):
        overlaps = [inclusive_iou(boxes[image, row], box) for box in objects[image]]
        nearest = image, np.argmax(overlaps)
        if max(overlaps) < 0.5:
            hits.append(False)
        elif not difficult[nearest]:
            hits.append(nearest not in taken)
            taken.add(nearest)
    recall = np.cumsum(hits) / (~difficult).sum()
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)

    def best_from(level):
        return precision[recall >= level].max(initial=0)

    return {
        "voc07": np.mean([best_from(level) for level in np.arange(0, 1.1, 0.1)]),
        "voc12": np.diff(recall, prepend=0) @ [best_from(level) for level in recall],
    }


@pytest.mark.parametrize("seed", range(10))
def test_generated_cases_follow_the_kit(seed):
    rng = np.random.default_rng(seed)

    def tiny_boxes(count):  # so small that overlaps tie and one pixel matters
        corner = rng.integers(1, 3, (8, count, 2))
        return np.concatenate([corner, corner + rng.integers(0, 4, corner.shape)], axis=2)

    objects, difficult = tiny_boxes(5), rng.random((8, 5)) < 0.25
    boxes, scores = tiny_boxes(12), rng.integers(0, 10, (8, 12))
    flags = np.where(difficult, BoxFlag.DIFFICULT, BoxFlag.OBJECT)
    truths = [Annotations.of(edges(own), 0, flag) for own, flag in zip(objects, flags, strict=True)]
    found = [Detections(edges(own), s, [0] * 12) for own, s in zip(boxes, scores, strict=True)]
    for protocol, expected in plain_voc(objects, difficult, boxes, scores).items():
        assert score(truths, found, ["a"], protocol=protocol).ap50 == pytest.approx(expected)
