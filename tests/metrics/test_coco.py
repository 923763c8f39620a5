"""COCO's figures against pycocotools and its published results."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import boxwood
from boxwood.metrics import score
from boxwood.structures.detections import Annotations, BoxFlag, Detections

COCO_METRICS = [
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
]
CLASSES = ["cat", "dog", "never found", "never labelled", "neither"]


def grid_boxes(rng, count):
    """Boxes on a coarse grid, so that overlaps tie and areas fall on the size limits."""
    corner = rng.integers(0, 4, (count, 2)) * 8.0
    return np.hstack([corner, corner + rng.choice([16, 24, 32, 48, 96, 112], (count, 2))])


def generate(seed):
    rng = np.random.default_rng(seed)
    truths, found = [], []
    for _ in range(12):
        n, false_positives = rng.choice([0, 3, 12]), rng.choice([0, 0, 10, 40, 330])
        boxes, labels = grid_boxes(rng, n), rng.integers(0, 3, n)
        flags = rng.choice([BoxFlag.OBJECT, BoxFlag.REGION], n, p=[0.85, 0.15]).astype(np.uint8)
        stated = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) * rng.choice([0.5, 1], n)
        truths.append(Annotations(boxes, labels, flags, stated))

        seen = np.flatnonzero((labels < 2) & (rng.random(n) < 0.7))
        shifted = boxes[seen] + rng.integers(-2, 3, (len(seen), 4))
        found.append(
            Detections(
                np.vstack([grid_boxes(rng, false_positives), shifted]),
                rng.integers(0, 10, false_positives + len(seen)) / 10,
                np.append(rng.choice([0, 1, 3], false_positives), labels[seen]),
            )
        )
    return truths, found


def evaluate_with_pycocotools(truths, found, n_classes, **parameters):
    def record(image, box, label):
        x0, y0, x1, y1 = box.tolist()
        return {"image_id": image, "category_id": int(label), "bbox": [x0, y0, x1 - x0, y1 - y0]}

    objects = [
        record(image, box, label) | {"iscrowd": int(flag == BoxFlag.REGION), "area": area}
        for image, t in enumerate(truths)
        for box, label, flag, area in zip(t.boxes, t.labels, t.flags, t.areas, strict=True)
    ]
    results = [
        record(image, box, label) | {"score": value}
        for image, d in enumerate(found)
        for box, label, value in zip(d.boxes, d.labels, d.scores, strict=True)
    ]
    labelled = COCO()
    labelled.dataset = {
        "images": [{"id": image} for image in range(len(truths))],
        "categories": [{"id": label} for label in range(n_classes)],
        "annotations": [entry | {"id": number} for number, entry in enumerate(objects, 1)],
    }
    labelled.createIndex()
    peer = COCOeval(labelled, labelled.loadRes(results), "bbox")
    vars(peer.params).update(parameters)
    peer.evaluate()
    peer.accumulate()
    return peer


@pytest.mark.parametrize("seed", range(12))
def test_generated_cases_agree_with_pycocotools(seed):
    truths, found = generate(seed)
    peer = evaluate_with_pycocotools(truths, found, len(CLASSES))
    peer.summarize()
    scores = score(truths, found, CLASSES)

    def defined(values):
        return pytest.approx([None if value == -1 else value for value in values], abs=1e-9)

    assert [scores.figures[name] for name in COCO_METRICS] == defined(peer.stats)
    by_class = peer.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    assert [row.ap for row in scores.classes.values()] == defined(by_class)


def test_another_iou_adds_a_figure_and_changes_none():
    truths, found = generate(0)
    peer = evaluate_with_pycocotools(truths, found, len(CLASSES), iouThrs=np.array([0.3]))
    precision = peer.eval["precision"][..., 0, -1]
    expected = {
        **score(truths, found, CLASSES).figures,
        "ap_at_iou": precision[precision > -1].mean(),
    }
    assert score(truths, found, CLASSES, iou=0.3).figures == pytest.approx(expected, abs=1e-9)


def test_tied_scores_are_ranked_by_image_id_whatever_the_order_of_the_file(tmp_path):
    box = {"category_id": 1, "bbox": [0, 0, 10, 10]}
    labelled = {
        "images": [
            {"id": n, "file_name": f"{9 - n}.jpg", "width": 50, "height": 50} for n in (2, 1)
        ],
        "annotations": [box | {"id": 1, "image_id": 2, "area": 100, "iscrowd": 0}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    results = [box | {"image_id": n, "score": 0.5} for n in (2, 1)]
    (tmp_path / "labels.json").write_text(json.dumps(labelled))
    (tmp_path / "results.json").write_text(json.dumps(results))
    data = boxwood.read_dataset(tmp_path / "labels.json", need_pictures=False)
    # The false positive in image 1 comes first, so precision is a half at every recall.
    assert boxwood.evaluate(tmp_path / "results.json", data).ap == pytest.approx(0.5)


def test_published_figures(shared_data):
    folder = shared_data / "oracles/coco"
    data = boxwood.read_dataset(folder / "sampled_gts_bbox_area.json", need_pictures=False)
    scores = boxwood.evaluate(folder / "instances_val2014_fakebbox100_results.json", data)
    published = [
        *(0.503647, 0.696973, 0.571667, 0.593252, 0.557991, 0.489363),
        *(0.386813, 0.593680, 0.595353, 0.654764, 0.603130, 0.553744),
    ]
    assert [scores.figures[name] for name in COCO_METRICS] == pytest.approx(published, abs=1e-6)


def row_of_boxes(count):
    return np.array([(20 * i, 0, 20 * i + 10, 10) for i in range(count)])


@pytest.mark.parametrize(("count", "lifted"), [(100, False), (125, True)])
def test_the_detection_limit_is_lifted_for_a_crowded_image(count, lifted):
    boxes = row_of_boxes(count)
    scores = score(
        [Annotations.of(boxes)], [Detections(boxes, np.ones(count), [0] * count)], ["cell"]
    )
    assert (scores.ap, scores.figures["ar_small"], scores.figures["ar100"]) == (1, 1, 100 / count)
    assert any("lifted" in note for note in scores.notes) == lifted


def test_a_true_positive_lost_to_the_limit_is_noted():
    boxes = row_of_boxes(101)
    scores = score(
        [Annotations.of(boxes[-1])], [Detections(boxes, np.ones(101), [0] * 101)], ["cell"]
    )
    assert scores.ap == 0
    assert "left out 1 true positive" in scores.notes[0]
