"""What an operator sees: a reject's reason, the nearest good image, and a changed set-up."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw

import boxwood
from boxwood.errors import ModelError
from boxwood.models.reject_reasons import reason_for
from boxwood.models.setup_monitor import SetupMonitor
from boxwood.results.good_examples import GoodExamples, shrink

GOLDEN = Path(__file__).parents[1] / "golden" / "v2"
BLUE, RED = (40, 80, 200), (200, 60, 40)


def part(colour=BLUE, x=20):
    image = Image.new("RGB", (128, 96), (150, 150, 150))
    if colour:
        ImageDraw.Draw(image).rectangle((x, 20, x + 50, 70), colour)
    return np.array(image)


def with_examples(*files):
    model = boxwood.load(GOLDEN / "patchcore.boxwood", threads=1)
    return replace(model, card=replace(model.card, examples=files, exposure=None))


def spotted():
    rgb = part()
    rgb[40:48, 40:48] = 255
    return rgb


@pytest.mark.parametrize(
    ("rgb", "reason"),
    [
        (part(RED), "wrong colour"),
        (part(x=70), "missing or misplaced"),
        (part(None), "missing or misplaced"),
        (spotted(), "local defect"),
        (
            part() - 25 + np.random.default_rng(0).integers(0, 51, (96, 128, 1), np.uint8),
            "large defect",
        ),
    ],
)
def test_the_reason_fits_the_defect(rgb, reason):
    heat = (np.abs(rgb - part().astype(float)).max(axis=2) > 10).astype(np.float32)
    assert reason_for(rgb, heat, 0.5, GoodExamples([shrink(part())])) == reason


def test_a_reject_is_drawn_beside_the_nearest_good_image_after_saving(tmp_path):
    with_examples(shrink(part(x=20)), shrink(part(x=70))).save(tmp_path / "m.boxwood")
    result = boxwood.load(tmp_path / "m.boxwood", threads=1).inspect(part(x=70), threshold=0)
    assert result.to_dict()["reason"] == result.reason == "large defect"
    drawing = np.asarray(result.draw(), float)
    assert np.abs(drawing[20:, 128:] - part(x=70)[20:]).mean() < 4
    assert result.draw(nearest_good=False).size == (128, 96)


def test_a_good_part_is_drawn_alone_except_in_video():
    result = with_examples(shrink(part())).inspect(part(), threshold=1)
    assert (result.reason, result.draw().size) == (None, (128, 96))
    assert replace(result, frame=0).draw(part()).size == (256, 96)


def test_a_damaged_example_is_reported():
    with pytest.raises(ModelError, match="damaged"):
        with_examples(b"no image").inspect(part(), threshold=0)


def notices(*stretches):
    """The part's number and the changes of each notice, for stretches of (parts, mean drift)."""
    rng = np.random.default_rng(0)
    arrays = {"network.good_drifts": rng.normal(0, 0.005, (50, 5))}
    monitor = SetupMonitor(SimpleNamespace(export=lambda: (arrays, {})))
    drifts = np.vstack([rng.normal(mean, 0.005, (count, 5)) for count, mean in stretches])
    found = (monitor.update(drift, "belt", number) for number, drift in enumerate(drifts))
    return [(one.frame, one.changes) for one in found if one]


def test_a_lasting_change_gives_one_notice_and_one_more_when_it_ends():
    dim = [-0.1, -0.1, -0.1, 0, 0]
    assert notices((100, 0), (100, dim), (100, 0)) == [(115, ("darker",)), (215, ())]
    assert notices((30, [0, 0, 0, 0.05, 0])) == [(15, ("further right",))]


def test_brief_or_opposite_changes_give_no_notice():
    assert notices((30, 0), (10, 0.2), (30, 0), *[(1, 0.2), (1, -0.2)] * 30) == []
