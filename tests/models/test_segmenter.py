import numpy as np
import pytest

from boxwood.errors import UsageError
from boxwood.models.segmenter import Click, Masks, Prompt, rank_candidates

PART, OBJECT, CLUSTER = [20, 20, 30, 26], [16, 16, 40, 40], [16, 16, 90, 44]
CLICK = Click(25, 23)


def logits_of(*boxes):
    """At half the resolution of a 100 x 60 image."""
    logits = np.full((30, 50), -1, np.float32)
    for x0, y0, x1, y1 in boxes:
        logits[y0 // 2 : y1 // 2, x0 // 2 : x1 // 2] = 1
    return logits


def rank(prompt, known=(), regions=([PART], [OBJECT], [CLUSTER])):
    masks = Masks(np.stack([logits_of(*boxes) for boxes in regions]), np.float32([0.7, 0.6, 0.9]))
    return rank_candidates(masks, (100, 60), prompt, np.reshape(known, (-1, 4)))


def boxes_of(candidates):
    return [candidate.box.tolist() for candidate in candidates]


def test_the_models_scores_decide_when_nothing_else_is_known():
    assert boxes_of(rank(Prompt((CLICK,)))) == [CLUSTER, PART, OBJECT]


def test_the_size_of_labelled_boxes_wins_wherever_they_lie():
    known = [[500, 500, 526, 522], [0, 0, 22, 25], [0, 0, 200, 200]]
    assert boxes_of(rank(Prompt((CLICK,)), known))[0] == OBJECT


def test_a_prompts_box_wins_over_labelled_boxes():
    assert boxes_of(rank(Prompt(box=(14, 15, 42, 41)), [CLUSTER]))[0] == OBJECT


def test_masks_that_contradict_a_click_come_last():
    prompt = Prompt((CLICK, Click(36, 36), Click(70, 30, positive=False), Click(-5, 900, False)))
    assert boxes_of(rank(prompt, [CLUSTER]))[0] == OBJECT


def test_a_click_just_off_an_edge_does_not_rule_the_object_out():
    assert boxes_of(rank(Prompt((Click(41, 30),)), [OBJECT]))[0] == OBJECT
    assert boxes_of(rank(Prompt((Click(45, 30),)), [OBJECT]))[0] == CLUSTER


def test_empty_and_repeated_masks_are_left_out():
    assert boxes_of(rank(Prompt((CLICK,)), regions=([], [OBJECT], [OBJECT]))) == [OBJECT]


def test_a_separate_region_counts_only_once_it_is_clicked_on():
    regions = [[OBJECT, [80, 50, 84, 54]]] * 3
    assert boxes_of(rank(Prompt((CLICK,)), regions=regions)) == [OBJECT]
    (both,) = rank(Prompt((CLICK, Click(82, 52))), regions=regions)
    assert both.box.tolist() == [16, 16, 84, 54]
    assert len(both.polygons) == 2


@pytest.mark.parametrize(
    ("clicks", "box", "message"),
    [
        ((), None, "Click on the object"),
        ((Click(1, 1, positive=False),), None, "Click on the object"),
        ((Click(float("nan"), 1),), None, "finite"),
        ((), (5, 5, 5, 9), "empty"),
        ((CLICK,) * 33, None, "at most 32"),
    ],
)
def test_a_prompt_that_points_at_nothing_is_refused(clicks, box, message):
    with pytest.raises(UsageError, match=message):
        Prompt(clicks, box)
