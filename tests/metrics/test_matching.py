"""What all protocols share: matching, flags, the table by class, and refusals."""

import json

import numpy as np
import pytest

from boxwood.errors import UsageError
from boxwood.metrics import PROTOCOLS, Outcome, match, score
from boxwood.structures.detections import EVERY_CLASS, Annotations, BoxFlag, Detections

LEFT, RIGHT = (0, 0, 10, 10), (50, 0, 60, 10)
REGION_BOX = (100, 0, 200, 100)
IN_REGION = (110, 10, 120, 20)


def test_matches_lead_back_to_images_and_rows():
    truths = [
        Annotations.of(),
        Annotations.of([RIGHT, REGION_BOX, LEFT], [1, EVERY_CLASS, 0], [0, BoxFlag.REGION, 0]),
    ]
    found = [
        Detections([IN_REGION], [0.5], [0]),
        Detections(
            [LEFT, IN_REGION, LEFT, RIGHT, IN_REGION], [0.5, 0.3, 0.9, 0.2, 0.1], [0, 1, 0, 1, 0]
        ),
    ]
    m = match(truths, found, 2)
    columns = m.labels, m.scores, m.pictures, m.rows, m.outcomes, m.truth_rows
    assert list(zip(*columns, strict=True)) == [
        (0, 0.9, 1, 2, Outcome.TRUE_POSITIVE, 2),
        (0, 0.5, 0, 0, Outcome.FALSE_POSITIVE, -1),
        (0, 0.5, 1, 0, Outcome.FALSE_POSITIVE, -1),
        (0, 0.1, 1, 4, Outcome.IGNORED, 1),
        (1, 0.3, 1, 1, Outcome.IGNORED, 1),
        (1, 0.2, 1, 3, Outcome.TRUE_POSITIVE, 0),
    ]
    assert m.objects.tolist() == [[0, 0], [1, 1]]
    assert (m.scores[m.hits].tolist(), m.scores[m.false_alarms].tolist()) == ([0.9, 0.2], [0.5] * 2)


def false_positives(truth, boxes, protocol):
    found = Detections(boxes, np.ones(len(boxes)), [0] * len(boxes))
    return score([truth], [found], ["a", "b"], protocol=protocol).classes["a"].false_alarms


@pytest.mark.parametrize(("protocol", "expected"), [("coco", 2), ("voc12", 1), ("caltech", 0)])
def test_detections_on_a_difficult_object_are_ignored(protocol, expected):
    truth = Annotations.of([REGION_BOX], 0, BoxFlag.DIFFICULT)
    assert false_positives(truth, [REGION_BOX, REGION_BOX, IN_REGION], protocol) == expected


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("label", "expected"), [(0, 0), (EVERY_CLASS, 0), (1, 2)])
def test_an_ignore_region_applies_to_its_class(protocol, label, expected):
    truth = Annotations.of([REGION_BOX, IN_REGION], [label, 0], [BoxFlag.REGION, BoxFlag.OBJECT])
    assert false_positives(truth, [IN_REGION] * 3, protocol) == expected


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_class_without_objects_reports_false_positives_and_stays_out_of_the_means(protocol):
    found = Detections([LEFT, RIGHT], [0.5, 0.9], [0, 1])
    scores = score([Annotations.of([LEFT])], [found], ["cat", "dog"], protocol=protocol)
    assert scores.figures == scores.classes["cat"].figures
    assert "dog (1)" in scores.notes[-1]
    dog = json.loads(json.dumps(scores.as_dict(), allow_nan=False))["classes"]["dog"]
    counts = {"objects": 0, "detections": 1, "hits": 0, "false_alarms": 1}
    assert dog == counts | dict.fromkeys(scores.figures)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("images", [0, 2])
@pytest.mark.parametrize("classes", [[], ["a"]])
def test_nothing_to_find_gives_no_figures(protocol, images, classes):
    truths, found = [Annotations.of()] * images, [Detections.empty()] * images
    assert set(score(truths, found, classes, protocol=protocol).figures.values()) == {None}


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("coco", (0, 0, 0, None)),
        ("voc07", (None, 0, None, None)),
        ("voc12", (None, 0, None, None)),
        ("caltech", (None, None, None, 1)),
    ],
)
def test_no_detections_give_the_worst_score(protocol, expected):
    scores = score([Annotations.of([LEFT])], [Detections.empty()], ["a"], protocol=protocol)
    assert (scores.ap, scores.ap50, scores.ap75, scores.log_average_miss_rate) == expected


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"protocol": "kitti"}, "no protocol 'kitti'"),
        ({"iou": 50}, "at most 1"),
        ({"iou": 0}, "above 0"),
        ({"iou": np.nan}, "above 0"),
        ({"found": []}, "detections for 0"),
        ({"found": [Detections([LEFT], [1], [1])]}, "detection has class 1"),
        ({"found": [Detections([LEFT], [np.nan], [0])]}, "not a finite"),
        ({"found": [Detections([(0, 0, 1, np.nan)], [1], [0])]}, "not a finite"),
        ({"truths": [Annotations.of([LEFT], 3)]}, "ground-truth box has class 3"),
    ],
)
def test_bad_input_is_refused_with_its_cause(protocol, change, cause):
    valid = {
        "truths": [Annotations.of([LEFT])],
        "found": [Detections.empty()],
        "protocol": protocol,
    }
    with pytest.raises(UsageError, match=cause):
        score(classes=["a"], **valid | change)
