"""Miss rates against the reference evaluator's, and against cases worked on paper."""

import csv
from collections import defaultdict
from functools import cache

import numpy as np
import pytest

from boxwood.metrics import score, score_caltech
from boxwood.structures.detections import Annotations, BoxFlag, Detections


@cache
def read_boxes(path):
    """For each image, rows of x0, y0, x1, y1 and the file's last column."""
    rows = defaultdict(list)
    for image, *numbers in csv.reader(path.read_text().splitlines()[1:]):
        x, y, width, height, last = map(float, numbers)
        rows[image].append((x, y, x + width, y + height, last))
    return defaultdict(lambda: np.empty((0, 5)), {key: np.array(own) for key, own in rows.items()})


@pytest.mark.parametrize("line", range(19))
def test_reference_evaluator(shared_data, line):
    folder = shared_data / "oracles/miss_rate"
    case = list(csv.DictReader((folder / "expected.csv").read_text().splitlines()))[line]
    images = (folder / f"{case['image_list']}_images.txt").read_text().split()
    labelled = read_boxes(folder / f"{case['set']}_gt.csv")
    detected = read_boxes(folder / f"{case['set']}_{case['detector']}.csv")
    truths = [
        Annotations.of(t[:, :4], 0, t[:, 4] * BoxFlag.REGION) for t in (labelled[p] for p in images)
    ]
    found = [Detections(d[:, :4], d[:, 4], [0] * len(d)) for d in (detected[p] for p in images)]

    if case["gt_squarified"] == "1":
        scores = score_caltech(truths, found, ["person"], truth_aspect=0.41)
    else:
        scores = score(truths, found, ["person"], protocol="caltech")

    expected = {"log_average_miss_rate": float(case["log_avg_miss_rate"])}
    expected |= {f"miss_rate_{key[3:]}": float(case[key]) for key in case if key.startswith("mr_")}
    assert scores.figures == pytest.approx(expected, abs=1e-6)
    row = scores.classes["person"]
    counts = scores.images, row.objects, row.hits, row.false_alarms
    assert counts == tuple(int(case[key]) for key in ("images", "gt", "tp", "fp"))
    assert row.detections - row.hits - row.false_alarms == int(case["ignored"])


def test_nine_points_count_empty_images_and_do_not_interpolate():
    people = [(100 * i, 0, 100 * i + 41, 100) for i in range(4)]
    stray = (0, 200, 41, 300)
    found = Detections([people[0], stray, people[1], stray, people[2]], [5, 4, 3, 2, 1], [0] * 5)
    scores = score_caltech(
        [Annotations.of(people)] + [Annotations.of()] * 9,
        [found] + [Detections.empty()] * 9,
        ["person"],
    )
    # The second hit comes at exactly 0.1 false positives an image, and the third at 0.2.
    nine = [0.75] * 4 + [0.5] * 2 + [0.25] * 3
    assert list(scores.figures.values()) == pytest.approx([np.prod(nine) ** (1 / 9), *nine])


def test_reshaping_spares_ignore_regions():
    truth = Annotations.of(
        [(0, 0, 200, 100), (300, 0, 600, 100)], 0, [BoxFlag.OBJECT, BoxFlag.REGION]
    )
    found = Detections([(95, 0, 105, 100), (300, 0, 341, 100)], [1, 1], [0, 0])

    def counts(**aspects):
        row = score_caltech([truth], [found], ["person"], **aspects).classes["person"]
        return row.hits, row.false_alarms

    assert counts() == counts(truth_aspect=0.41) == counts(found_aspect=0.41) == (0, 1)
    assert counts(truth_aspect=0.41, found_aspect=0.41) == (1, 0)


@pytest.mark.parametrize(("height", "kept"), [(39.9, 0), (40, 1), (99.9, 1), (100, 0)])
def test_expanded_filtering(height, kept):
    found = Detections([(0, 0, 20, height)], [1], [0])
    scores = score_caltech([Annotations.of()], [found], ["person"], min_height=50, max_height=80)
    assert scores.classes["person"].false_alarms == kept


def test_another_iou_is_used_and_noted():
    truths, found = [Annotations.of([(0, 0, 10, 10)])], [Detections([(0, 0, 10, 4)], [1], [0])]
    assert score(truths, found, ["a"], protocol="caltech").log_average_miss_rate == 1
    loose = score(truths, found, ["a"], protocol="caltech", iou=0.4)
    assert loose.log_average_miss_rate == pytest.approx(1e-10)
    assert "IoU of 0.4" in loose.notes[-1]
