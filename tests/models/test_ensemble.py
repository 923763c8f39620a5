"""Merging the classes and the detections of several models."""

from types import SimpleNamespace

import numpy as np
import pytest

from boxwood.errors import UsageError
from boxwood.models.ensemble import Ensemble, merge_detections
from boxwood.structures.detections import Detections


def ensemble(*classes):
    card = SimpleNamespace(skeleton=None)
    return Ensemble([SimpleNamespace(classes=names, card=card) for names in classes])


def test_classes_of_one_name_merge_unless_a_model_tells_them_apart():
    both = ensemble(("person", "car"), ("face", "Person"))
    assert both.classes == ("person", "car", "face")
    found = Detections([(0, 0, 1, 1)] * 2, [1, 1], [0, 1])
    assert [one.labels.tolist() for one in both.relabel([found, found])] == [[0, 1], [2, 0]]
    assert ensemble(("a",), ("A", "a")).classes == ("a", "A")
    assert ensemble(("A", "a"), ("a",)).classes == ("A", "a")
    with pytest.raises(UsageError, match="one or more"):
        ensemble()


def test_an_object_that_two_models_find_is_reported_once_and_close_objects_stay():
    left, right = (0, 0, 10, 10), (2, 0, 12, 10)  # IoU 0.67
    first = Detections([left], [0.9], [0])
    second = Detections([left, right, left], [0.8, 0.7, 0.95], [0, 0, 1])
    merged = merge_detections([first, second], (20, 20))
    assert merged.scores.tolist() == [0.95, 0.9, 0.7]
    assert len(merge_detections([second, second], (20, 20))) == 3
    assert len(merge_detections([Detections.empty()] * 2, (20, 20))) == 0


def test_beside_a_model_with_masks_a_box_is_its_own_mask():
    with_masks = Detections([], [], [], ())
    merged = merge_detections([with_masks, Detections([(2, 3, 7, 9)], [1], [0])], (20, 10))
    expected = np.zeros((10, 20), bool)
    expected[3:9, 2:7] = True
    assert (np.asarray(merged.masks[0]) == expected).all()
