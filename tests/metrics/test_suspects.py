from pathlib import Path

import numpy as np
import pytest

from boxwood.data.dataset import Dataset, Sample
from boxwood.metrics.suspects import box_suspects, class_suspects
from boxwood.structures.detections import EVERY_CLASS, Annotations, BoxFlag, Detections

BOX = (100, 100, 200, 200)


def suspects_of(truth, boxes, scores, labels, jitter=2, cat=1.0):
    """The suspects of one image, among 40 well-labelled ones whose detections are `jitter` off."""
    rng = np.random.default_rng(0)
    truths = [truth, *[Annotations.of([BOX])] * 40]
    found = [Detections(boxes, scores, labels)]
    found += [Detections([BOX + rng.normal(0, jitter, 4)], [0.9], [0]) for _ in range(40)]
    samples = tuple(Sample(str(n), Path(), 500, 500, one) for n, one in enumerate(truths))
    probabilities = [np.tile([cat, 1 - cat], (len(truth), 1)), *[np.array([[1.0, 0]])] * 40]
    suspects = box_suspects(Dataset(Path(), "coco", ("cat", "dog"), samples), found, probabilities)
    return [suspect for suspect in suspects if suspect.file == "0"]


def test_a_detection_without_a_label_is_one_missing_object():
    (suspect,) = suspects_of(Annotations.of(), [BOX, (101, 100, 200, 200)], [0.9, 0.4], [1, 0])
    assert (suspect.kind, suspect.box, suspect.name) == ("missing object", BOX, None)
    assert (suspect.score, suspect.advice) == (0.9, "Add a box of dog.")


def test_a_wrong_class_is_less_likely_where_the_model_also_sees_the_labelled_one():
    (sure,) = suspects_of(Annotations.of([BOX]), [BOX], [0.9], [1], cat=0.01)
    (unsure,) = suspects_of(Annotations.of([BOX]), [BOX, BOX], [0.9, 0.5], [1, 0], cat=0.3)
    assert (sure.kind, sure.name, sure.suggested_name) == ("wrong class", "cat", "dog")
    assert unsure.score < sure.score


@pytest.mark.parametrize("label", [(80, 80, 230, 220), (100, 100, 200, 140)])
def test_a_loose_box_is_not_also_a_missing_object(label):
    (suspect,) = suspects_of(Annotations.of([label]), [BOX], [0.9], [0])
    assert (suspect.kind, suspect.box, suspect.suggested_box) == ("loose box", label, BOX)
    assert suspect.score > 0.8


def test_a_box_is_loose_only_beyond_the_models_own_error():
    label = Annotations.of([(90, 90, 210, 205)])
    assert suspects_of(label, [BOX], [0.9], [0], jitter=2)
    assert not suspects_of(label, [BOX], [0.9], [0], jitter=12)


@pytest.mark.parametrize(
    "truth",
    [
        Annotations.of([(101, 99, 202, 200)]),
        Annotations.of([BOX], 1, BoxFlag.DIFFICULT),
        Annotations.of([(0, 0, 400, 400)], EVERY_CLASS, BoxFlag.REGION),
    ],
)
def test_good_and_ignored_labels_are_not_suspect(truth):
    assert suspects_of(truth, [BOX], [0.9], [0]) == []


def test_a_missing_object_beside_a_labelled_one_is_found():
    beside = (160, 100, 260, 200)
    (suspect,) = suspects_of(Annotations.of([BOX]), [BOX, beside], [0.8, 0.9], [0, 0])
    assert (suspect.kind, suspect.box) == ("missing object", beside)


def test_misfiled_images_rank_by_the_margin_of_the_other_class():
    samples = tuple(Sample(name, Path(), 9, 9, Annotations.of(), label=0) for name in "abc")
    data = Dataset(Path(), "folders", ("cat", "dog"), samples, task="classify")
    suspects = class_suspects(data, np.array([[0.3, 0.7], [0.8, 0.2], [0.1, 0.9]]))
    assert [(one.file, one.suggested_name) for one in suspects] == [("c", "dog"), ("a", "dog")]
