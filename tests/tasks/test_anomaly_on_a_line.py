"""A `patchcore` model in use: adding false rejects, and a change of the light."""

import numpy as np
import pytest
from defects import plate, write_plates
from generated import QUICK
from PIL import ImageDraw
from videos import write_video

import boxwood
from boxwood.errors import UsageError

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("line")
    write_plates(folder / "good", 30, np.random.default_rng(0))
    options = QUICK["patchcore"] | {"threads": 1, "threshold": 0.55}
    return boxwood.train(folder / "good", out=folder / "plates.boxwood", **options)


def test_start_makes_false_rejects_pass_and_still_finds_stains(trained, tmp_path):
    rng = np.random.default_rng(1)
    images = [plate(rng)[0] for _ in range(3)]
    (tmp_path / "marked").mkdir()
    for number, image in enumerate(images):
        ImageDraw.Draw(image).rectangle((50, 8, 78, 20), "white")
        image.save(tmp_path / "marked" / f"{number}.png")
    assert not any(trained.inspect(image).is_good for image in images)

    out = tmp_path / "new.boxwood"
    boxwood.train(tmp_path / "marked", start=trained.files[0], out=out, threads=1)
    model = boxwood.load(out, threads=1)
    assert all(model.inspect(image).is_good for image in images)
    assert not model.inspect(plate(rng, stained=True)[0]).is_good
    assert (model.threshold, model.card.training["images"]) == (0.55, 33)
    with pytest.raises(UsageError, match="settings are those of"):
        boxwood.train(tmp_path / "marked", start=trained.files[0], size=64)


def test_inspect_says_when_a_video_gets_darker(trained, tmp_path):
    rng, events = np.random.default_rng(2), []
    frames = [
        (gain * np.asarray(plate(rng)[0])).astype(np.uint8) for gain in [1] * 20 + [0.75] * 20
    ]
    write_video(tmp_path / "belt.mp4", frames)
    boxwood.inspect(
        tmp_path / "belt.mp4", trained, draw=tmp_path / "drawn", on_event=events.append
    ).finish()
    notices = [one for one in events if isinstance(one, boxwood.SetupChanged)]
    assert [(one.frame, one.changes) for one in notices] == [(35, ("darker",))]
