from pathlib import Path

from boxwood.data.dataset import Dataset, Sample
from boxwood.metrics.suspects import box_suspects
from boxwood.structures.detections import Annotations, Detections
from boxwood.tasks.audit import label_probabilities

BOX = (100, 100, 200, 200)


def suspects_of(labelled, detected):
    """Each image has one box, with a labelled class and a detected one."""
    truths = [Annotations.of([BOX], label) for label in labelled] + [Annotations.of()]
    found = [Detections([BOX], [0.9], [label]) for label in detected] + [Detections.empty()]
    samples = tuple(Sample(str(n), Path(), 500, 500, one) for n, one in enumerate(truths))
    data = Dataset(Path(), "coco", ("cat", "lynx", "dog"), samples)
    suspects = box_suspects(data, found, label_probabilities(data, found))
    return [(one.file, one.name, one.suggested_name) for one in suspects]


def test_a_mistake_outranks_what_the_detector_often_confuses():
    labelled = [0] * 20 + [1] * 20 + [2] * 20 + [0]
    detected = [0] * 20 + [0, 1] * 10 + [2] * 20 + [2]  # it takes half of the lynxes for cats
    assert suspects_of(labelled, detected)[0] == ("60", "cat", "dog")


def test_a_single_class_is_never_wrong():
    assert suspects_of([0] * 9, [0] * 9) == []
