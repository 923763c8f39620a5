import numpy as np
import pytest

from boxwood.metrics import PROTOCOLS, score
from boxwood.metrics.bootstrap import intervals, resampled_scores
from boxwood.metrics.matching import Matcher
from boxwood.structures.detections import Annotations, Detections


def scene(rng):
    """Up to five objects of any flag, and boxes that fit them more or less."""
    n = rng.integers(6)
    corners = rng.uniform(0, 60, (n, 2))
    boxes = np.hstack([corners, corners + rng.uniform(20, 40, (n, 2))])
    truth = Annotations.of(
        boxes, rng.choice(3, n, p=(0.6, 0.35, 0.05)), rng.choice([0, 0, 0, 1, 2], n)
    )
    rows = rng.integers(n, size=2 * n) if n else []
    predicted = boxes[rows] + rng.normal(0, 3, (2 * n, 4))
    return truth, Detections(predicted, rng.random(2 * n), truth.labels[rows])


@pytest.mark.parametrize("iou", [None, 0.3])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_resample_scores_as_its_images_do_when_written_out(protocol, iou):
    rng = np.random.default_rng(0)
    truths, found = zip(*(scene(rng) for _ in range(30)), strict=True)
    draws = [np.arange(30), *rng.integers(30, size=(8, 30))]
    weights = np.column_stack([np.bincount(draw, minlength=30) for draw in draws]).astype(np.uint8)
    figures = resampled_scores(Matcher(truths, found, 3), weights, protocol, iou)
    assert figures
    for column, draw in enumerate(draws):
        drawn = [truths[n] for n in draw], [found[n] for n in draw]
        expected = score(*drawn, "abc", protocol=protocol, iou=iou).figures
        for name, values in figures.items():
            assert values[column] == pytest.approx(expected[name], abs=1e-9), name


def test_the_interval_of_a_plain_share_is_the_binomial_one():
    # With one object an image and no false positive, AP is the share of the objects found.
    box = [[0, 0, 10, 10]]
    found = [Detections(box, [1], [0])] * 240 + [Detections.empty()] * 160
    margin = 1.96 * (0.6 * 0.4 / 400) ** 0.5
    assert intervals([Annotations.of(box)] * 400, found, 1, "voc12") == {
        "ap50": pytest.approx((0.6 - margin, 0.6 + margin), abs=0.008)
    }


@pytest.mark.parametrize("truths", [[Annotations.of([0, 0, 9, 9])], [Annotations.of()] * 3])
def test_one_image_or_no_objects_give_no_interval(truths):
    assert intervals(truths, [Detections.empty()] * len(truths), 1) == {}
