from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import entropy

from boxwood.labelling.active_learning import (
    Proposal,
    _one_for_each_object,
    most_informative_first,
    propose,
    with_fewest_edits,
)
from boxwood.learning.calibration import PlattScaling, logit, normalised_entropy
from boxwood.models.card import ModelCard
from boxwood.models.detector import Detector
from boxwood.structures import rotated
from boxwood.structures.detections import Annotations, Detections


def proposal(uncertainty, seed, novelty=1.0):
    image_hash = np.random.default_rng(seed).integers(0, 256, 32, np.uint8)
    return Proposal(Detections.empty(), None, None, uncertainty, image_hash, novelty)


def test_rotated_neighbours_are_both_proposed_and_a_second_class_on_one_is_not():
    bars = np.array([(50, 50, 100, 4, 45), (54, 46, 100, 4, 45), (50, 50, 98, 4, 45)], float)
    boxes = rotated.enclosing_boxes(bars)
    found = Detections(boxes, [0.9, 0.8, 0.7], [0, 0, 1], rotated_boxes=bars)
    assert _one_for_each_object(found).scores.tolist() == [0.9, 0.8]


def test_entropy_is_scipys():
    probabilities = np.vstack([np.random.default_rng(0).dirichlet([1] * 4, 9), np.eye(4)])
    assert normalised_entropy(probabilities) == pytest.approx(
        entropy(probabilities, base=4, axis=1)
    )


def test_uncertain_images_come_first_and_copies_last():
    sure, unsure, copy = proposal(0.1, seed=0), proposal(0.9, seed=1), proposal(0.8, seed=1)
    trained_on = proposal(1.0, seed=2, novelty=0.05)
    assert most_informative_first([copy, sure, trained_on, unsure]) == [3, 1, 2, 0]
    assert most_informative_first([]) == []


def test_an_object_gets_one_proposal_from_its_class_threshold_on(monkeypatch):
    boxes = np.array([[0, 0, 10, 10], [0, 0, 10, 11], [20, 20, 30, 30.0], [30, 0, 40, 9]])
    raw = Detections(boxes, logit(np.array([0.8, 0.9, 0.2, 0.3])), np.array([0, 1, 0, 1]))
    monkeypatch.setattr(Detector, "predict_raw", lambda *_: raw)
    card = ModelCard("acf", ("cat", "dog"), (PlattScaling(threshold=0.25),) * 2)
    result = propose(Detector(SimpleNamespace(), card), np.zeros((40, 40, 3), np.uint8))
    assert result.found.labels.tolist() == [1, 1]
    expected = entropy([[0.8, 0.9, 0.2, 0.3], [0.2, 0.1, 0.8, 0.7]], base=2).mean()
    assert result.uncertainty == pytest.approx(expected)


@pytest.mark.parametrize(
    ("right", "wrong", "threshold"),
    [
        ([0.9, 0.3], [], 0.2),
        ([0.9, 0.3], [0.6], 0.2),  # dropping both saves nothing
        ([0.9, 0.3], [0.4, 0.35], 0.41),
        ([0.9, 0.8, 0.3], [0.95, 0.25], 0.26),
    ],
)
def test_a_threshold_rises_only_as_far_as_that_saves_edits(monkeypatch, right, wrong, threshold):
    boxes = np.array([[10 * n, 0, 10 * n + 9, 9.0] for n in range(len(right + wrong))])
    raw = Detections(boxes, logit(np.array(right + wrong)), np.zeros(len(boxes), int))
    monkeypatch.setattr(Detector, "predict_raw", lambda *_: raw)
    model = Detector(SimpleNamespace(), ModelCard("acf", ("cat",), (PlattScaling(threshold=0.2),)))
    truth = Annotations.of(boxes[: len(right)])
    sample = SimpleNamespace(truth=truth, read=lambda: np.zeros((9, 60, 3), np.uint8))
    assert with_fewest_edits(model, [sample]).thresholds == {"cat": pytest.approx(threshold)}


def few_shot_model(*calibrations):
    card = ModelCard("owl-vit", ("cat", "dog"), calibrations, training={"chosen": {"penalty": 10}})
    return Detector(SimpleNamespace(), card)


def test_a_few_shot_model_proposes_a_part_of_an_object_only_if_it_is_sure(monkeypatch):
    whole, top, bottom = [0, 0, 10, 30], [0, 0, 10, 10], [0, 20, 10, 30]
    scores = logit(np.array([0.4, 0.9, 0.8, 0.4]))
    raw = Detections(np.array([top, whole, bottom, top], float), scores, np.array([0, 0, 0, 1]))
    monkeypatch.setattr(Detector, "predict_raw", lambda *_: raw)
    model = few_shot_model(*[PlattScaling(threshold=0.3)] * 2)
    found = propose(model, np.zeros((40, 40, 3), np.uint8)).found
    assert (found.boxes.tolist(), found.labels.tolist()) == ([whole, bottom, top], [0, 0, 1])
    assert found.scores[2] == pytest.approx(0.4)


def test_a_few_shot_models_thresholds_are_bounded_by_its_own_scores():
    model = few_shot_model(PlattScaling(threshold=0.01), PlattScaling(2, np.log(3), 0.99))
    assert with_fewest_edits(model, []).thresholds == pytest.approx({"cat": 0.3, "dog": 0.75})
