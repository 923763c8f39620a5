"""What every clip method in the catalog must do."""

import subprocess
import sys

import numpy as np
import pytest
from clips import moving_square
from damage import DAMAGE, check_that_damage_is_refused
from generated import QUICK

import boxwood
from boxwood.catalog import METHODS
from boxwood.io.video.clips import read_clip
from boxwood.models.clip_data import window_rows

CLIP = moving_square(np.random.default_rng(99), "up")


@pytest.fixture(scope="module", params=[n for n, m in METHODS.items() if m.task == "actions"])
def trained(request, moves, tmp_path_factory):
    out = tmp_path_factory.mktemp("actions") / "model.boxwood"
    try:
        return boxwood.train(moves, request.param, out=out, threads=1, **QUICK[request.param])
    except boxwood.NothingLearntError as error:
        if request.param != "frame-pool":  # which cannot see order
            raise
        return error.model


@pytest.fixture(scope="module")
def loaded(trained):
    return boxwood.load(trained.files[0], threads=1)


def test_sees_the_order_of_frames_unless_it_pools_them(loaded, moves):
    if loaded.method == "frame-pool":
        forwards, backwards = (loaded.predict(CLIP[:8][::step]) for step in (1, -1))
        np.testing.assert_allclose(forwards.probabilities, backwards.probabilities, atol=1e-3)
    else:
        assert boxwood.evaluate(loaded, moves).accuracy == 1


def test_runs_from_its_graph_once_saved(trained, loaded):
    assert type(loaded.backend).__name__ == "OnnxClipClassifier"
    first, second = (model.classify(CLIP, fps=25).probabilities for model in (trained, loaded))
    np.testing.assert_allclose(first, second, atol=2e-3)


def test_runs_without_pytorch(trained, moves):
    program = (
        "import sys, boxwood; boxwood.load(sys.argv[1], device='cpu').classify(sys.argv[2]);"
        "assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", program, trained.files[0], moves / "test/up/0.mp4"]
    subprocess.run(command, check=True)


def test_prediction_sees_the_windows_that_training_does(loaded, moves):
    path, settings, backend = moves / "test/up/0.mp4", loaded.settings, loaded.backend
    frames = settings.preprocess(read_clip(path, size=settings.size, fps=settings.fps))
    features = np.stack([backend.embed(frame) for frame in frames])
    rows = window_rows(len(features), settings.window)
    streamed = [window.logits for window in loaded.windows(boxwood.read_video(path))]
    np.testing.assert_allclose(streamed, [backend.classify(features[row]) for row in rows])


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 50, 50), (40, 2, 300)])
def test_takes_a_blank_clip_of_any_length_and_size(loaded, shape):
    result = loaded.classify(np.zeros((*shape, 3), np.uint8), fps=10)
    assert result.probabilities.sum() == pytest.approx(1)
    assert (result.start, result.end) == pytest.approx((0, shape[0] / 10))


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_array_is_refused(loaded, tmp_path, damage):
    check_that_damage_is_refused(loaded, tmp_path, damage)
