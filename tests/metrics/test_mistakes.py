import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from boxwood.metrics import match
from boxwood.metrics.mistakes import Kind, confusion_matrix, counting_errors, find_mistakes
from boxwood.structures.detections import Annotations, BoxFlag, Detections


def squares(*lefts):
    return [[x, 0, x + 10, 10] for x in lefts]


TRUTHS = [
    Annotations.of(
        squares(0, 100, 200, 300, 400), [0, 1, 0, 1, 0], [0, 0, 0, 0, BoxFlag.DIFFICULT]
    ),
    Annotations.of(squares(0)),
]
FOUND = [
    Detections(squares(0, 1, 100, 206, 500, 400), [0.9, 0.8, 0.7, 0.6, 0.5, 0.4], [0] * 6),
    Detections.empty(),
]


def test_each_kind_of_mistake_is_told_apart():
    mistakes = find_mistakes(TRUTHS, FOUND, match(TRUTHS, FOUND, 2), 0.5)
    assert [(m.kind, m.image, m.row, m.truth_row) for m in mistakes] == [
        (Kind.DUPLICATE, 0, 1, 0),
        (Kind.WRONG_CLASS, 0, 2, 1),
        (Kind.LOOSE_BOX, 0, 3, 2),
        (Kind.BACKGROUND, 0, 4, -1),
        (Kind.MISSED, 0, -1, 3),
        (Kind.MISSED, 1, -1, 0),
    ]


def test_confusion_and_counts_of_a_known_scene():
    matches = match(TRUTHS, FOUND, 2)
    table = confusion_matrix(TRUTHS, matches, find_mistakes(TRUTHS, FOUND, matches, 0.5))
    assert table.tolist() == [[1, 0, 2], [1, 0, 1], [3, 0, 0]]
    # Class 0 is counted 5 for 2, then 0 for 1; class 1 is counted 0 for 2, then 0 for 0.
    assert np.array(counting_errors(matches)).tolist() == [[2, 1], [1, -1]]


positions_and_labels = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2)), max_size=6)


@given(st.lists(st.tuples(positions_and_labels, positions_and_labels), min_size=1, max_size=4))
def test_confusion_counts_every_object_and_detection_once(images):
    truths, found = [], []
    for objects, predicted in images:
        truths.append(Annotations.of(squares(*(x for x, _ in objects)), [c for _, c in objects]))
        boxes, labels = squares(*(x for x, _ in predicted)), [c for _, c in predicted]
        found.append(Detections(boxes, np.ones(len(predicted)), labels))
    matches = match(truths, found, 3)
    table = confusion_matrix(truths, matches, find_mistakes(truths, found, matches, 0.5))
    assert table.min() >= 0
    for sums, side in ((table.sum(axis=1), truths), (table.sum(axis=0), found)):
        labels = np.concatenate([part.labels for part in side])
        assert sums[:3].tolist() == np.bincount(labels, minlength=3).tolist()
