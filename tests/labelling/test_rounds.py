"""Which method a round takes, given each method's scores."""

from types import SimpleNamespace

import pytest
from generated import write_shapes

import boxwood
from boxwood.errors import ModelError
from boxwood.labelling import rounds
from boxwood.labelling.rounds import LoopSettings, Round, _RoundTrainer

BOTH = ["owl-vit", "anchor-free"]


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return boxwood.read_dataset(write_shapes(tmp_path_factory.mktemp("shapes"), train=4))


@pytest.mark.parametrize(
    ("last", "is_comparing", "scores", "cross_validated", "trained", "taken"),
    [
        (None, True, {"owl-vit": 0.7}, 0.7, ["owl-vit"], "owl-vit"),
        (
            None,
            True,
            {"owl-vit": 0.1, "anchor-free": 0.5},
            0.1,
            BOTH,
            "anchor-free",
        ),
        ("owl-vit", False, {"owl-vit": 0.1}, 0.1, ["owl-vit"], "owl-vit"),
        ("anchor-free", False, {"anchor-free": 0.1}, None, ["anchor-free"], "anchor-free"),
        ("owl-vit", True, {"owl-vit": 0.9, "anchor-free": 0.5}, None, BOTH, "owl-vit"),
        # Beating the default narrowly is enough only with a good cross-validated score.
        ("owl-vit", True, {"owl-vit": 0.6, "anchor-free": 0.58}, 0.6, BOTH, "owl-vit"),
        ("owl-vit", True, {"owl-vit": 0.6, "anchor-free": 0.58}, 0.5, BOTH, "anchor-free"),
        ("owl-vit", True, {"owl-vit": 0.6, "anchor-free": 0.58}, None, BOTH, "anchor-free"),
        ("owl-vit", True, {"owl-vit": 0.6, "anchor-free": 0.7}, 0.6, BOTH, "anchor-free"),
        (None, True, {"acf": 0.3}, None, ["owl-vit", "anchor-free", "acf"], "acf"),  # offline
    ],
)
@pytest.mark.torch
def test_methods_are_compared_only_when_due_and_the_better_is_taken(
    shapes, monkeypatch, last, is_comparing, scores, cross_validated, trained, taken
):
    calls = []

    def train(training, held_out, method, options, changes):
        calls.append(method)
        if method not in scores:
            raise ModelError("cannot be downloaded")
        facts = {"chosen": {"cross_validated_ap": cross_validated}}
        card = SimpleNamespace(
            validation={"ap": scores[method]}, training=facts, is_interrupted=False
        )
        return SimpleNamespace(method=method, card=card)

    monkeypatch.setattr(rounds, "_train_model", train)
    earlier = last and Round(1, 5, last, {}, 0.5, 1, 1.0, 5)
    model = _RoundTrainer(shapes, shapes, LoopSettings(), earlier, None).train_best(is_comparing)
    assert (calls, model.method) == (trained, taken)


@pytest.mark.torch
def test_the_few_shot_method_waits_until_its_download_is_agreed(shapes, monkeypatch):
    monkeypatch.setattr(rounds, "_train_model", lambda _, __, method, *rest: method)
    trainer = _RoundTrainer(shapes, shapes, LoopSettings(), None, None, may_try_few_shot=False)
    assert trainer.train_best(is_comparing=True) == "anchor-free"


@pytest.mark.parametrize(
    ("winner", "compared_at", "images", "is_due"),
    [
        ("owl-vit", 5, 19, False),
        ("owl-vit", 5, 20, True),
        ("anchor-free", 5, 20, False),
        ("anchor-free", 0, 8, True),  # the download was agreed to only after that round
    ],
)
def test_methods_are_compared_until_the_default_has_won(winner, compared_at, images, is_due):
    last = Round(1, 5, winner, {}, 0.5, 1, 1.0, compared_at)
    assert rounds._is_comparison_due(last, images) == is_due
