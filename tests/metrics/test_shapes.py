"""Key point AP against pycocotools, and rotated AP against it with Shapely's IoU."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from boxwood.metrics import score
from boxwood.structures import rotated
from boxwood.structures.boxes import areas, sizes
from boxwood.structures.detections import Annotations, BoxFlag, Detections
from boxwood.structures.keypoints import Skeleton, coco_visibility

CLASSES = "a", "b"


def random_image(rng, points):
    """Objects, crowds and objects without points; and noisy detections, up to 30 of a class."""
    count = rng.integers(0, 7)
    shapes = rotated.canonical(
        rng.uniform((40, 40, 20, 10, -90), (160, 160, 70, 40, 90), (count, 5))
    )
    boxes = rotated.enclosing_boxes(shapes)
    places = boxes[:, None, :2] + rng.random((count, points, 2)) * sizes(boxes)[:, None]
    scores = rng.integers(0, 3, (count, points)) / 2 * (rng.random((count, 1)) < 0.8)
    flags = np.where(rng.random(count) < 0.15, BoxFlag.REGION, BoxFlag.OBJECT)
    truth = replace(
        Annotations.of(boxes, rng.integers(0, 2, count), flags),
        areas=0.7 * areas(boxes),
        rotated_boxes=shapes,
        keypoints=np.dstack([places, scores]),
    )
    copies = truth[np.repeat(np.arange(count), rng.integers(0, 14, count))]
    noise = rng.uniform(0.3, 5, (len(copies), 1))
    shapes = rotated.canonical(
        abs(
            np.add(copies.rotated_boxes, (0, 0, 0, 0, 180)) + rng.normal(0, noise, (len(copies), 5))
        )
    )
    keypoints = copies.keypoints + rng.normal(0, noise[..., None], copies.keypoints.shape)
    found = Detections(
        copies.boxes,
        rng.random(len(copies)),
        copies.labels,
        rotated_boxes=shapes,
        keypoints=keypoints,
    )
    return truth, found


def as_coco(tables):
    coco, rows = COCO(), []
    for image, table in enumerate(tables):
        for row in range(len(table)):
            visibility = coco_visibility(table.keypoints[row])
            entry = {
                "id": len(rows) + 1,
                "image_id": image,
                "category_id": table.labels[row],
                "bbox": [*table.boxes[row, :2], *sizes(table.boxes)[row]],
                "keypoints": np.c_[table.keypoints[row, :, :2], visibility].ravel().tolist(),
                "num_keypoints": np.count_nonzero(visibility),
                "polygon": shapely.Polygon(rotated.corners(table.rotated_boxes)[row]),
            }
            if isinstance(table, Detections):
                rows.append(entry | {"score": table.scores[row], "area": 1})
            else:
                rows.append(entry | {"area": table.areas[row], "iscrowd": ~table.is_object[row]})
    images = [{"id": number} for number in range(len(tables))]
    coco.dataset = {"images": images, "annotations": rows, "categories": [{"id": 0}, {"id": 1}]}
    coco.createIndex()
    return coco


class PolygonEval(COCOeval):
    def computeIoU(self, image, label):  # noqa: N802
        def iou(found, true):
            whole = found["polygon"] if true["iscrowd"] else found["polygon"] | true["polygon"]
            return (found["polygon"] & true["polygon"]).area / whole.area

        found = sorted(self._dts[image, label], key=lambda one: -one["score"])
        return np.array([[iou(one, true) for true in self._gts[image, label]] for one in found])


def summary(evaluation):
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return pytest.approx(list(evaluation.stats[:3]), abs=1e-9)


def random_data(seed, points):
    rng = np.random.default_rng(seed)
    return zip(*(random_image(rng, points) for _ in range(25)), strict=True)


@pytest.mark.parametrize(("points", "sigmas"), [(17, ()), (12, ()), (3, (0.02, 0.05, 0.1))])
def test_keypoint_ap(points, sigmas):
    truths, found = random_data(points, points)
    skeleton = replace(Skeleton.numbered(points), sigmas=sigmas)
    figures = score(truths, found, CLASSES, skeleton=skeleton).figures
    oracle = COCOeval(as_coco(truths), as_coco(found), "keypoints")
    if points != 17:
        oracle.params.kpt_oks_sigmas = np.array(sigmas or [1 / points] * points)
    assert [figures[f"keypoint_ap{level}"] for level in ("", 50, 75)] == summary(oracle)
    assert 0.05 < figures["keypoint_ap"] < 0.95


def test_rotated_ap():
    truths, found = random_data(0, 1)
    figures = score(truths, found, CLASSES).figures
    oracle = PolygonEval(as_coco(truths), as_coco(found), "bbox")
    assert [figures[f"rotated_ap{level}"] for level in ("", 50, 75)] == summary(oracle)
    assert 0.05 < figures["rotated_ap"] < 0.95


def test_shapes_that_the_labels_lack_are_not_scored():
    truths, found = random_data(0, 2)
    scores = score([replace(t, rotated_boxes=None, keypoints=None) for t in truths], found, CLASSES)
    assert (scores.rotated_ap, scores.keypoint_ap) == (None, None)
    assert [note.split(" are ")[0] for note in scores.notes] == ["Rotated boxes", "Key points"]
