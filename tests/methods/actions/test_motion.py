import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from boxwood.catalog import METHODS
from boxwood.errors import UsageError
from boxwood.methods.actions import training
from boxwood.methods.actions.augmentation import augment_flow, flips_are_safe, random_window
from boxwood.methods.actions.frame_pool import out_of_fold_logits
from boxwood.methods.actions.layers import crop_to_motion
from boxwood.methods.actions.lstm import displacement
from boxwood.methods.actions.training import appearance_weight
from boxwood.models.clip_data import CacheBudget, ClipCache, ClipData
from boxwood.models.context import TrainContext
from boxwood.models.settings import apply_changes

SMALL = {"backbone": "test_resnet", "pretrained": False, "size": 64, "window": 8}
MOTION = SMALL | {"members": 2, "width": 8, "batch": 8}


def texture(rng, *shape):
    noise = gaussian_filter(rng.normal(size=shape), 1.5, axes=(-2, -1))
    return noise / noise.std()


def crossing(seed, *, backwards):
    """Eight frames of a square that moves right, or the same frames in reverse."""
    rng = np.random.default_rng(seed)
    frames = np.stack([90 + 15 * texture(rng, 64, 64)] * 8)
    square, (x, y) = 180 + 30 * texture(rng, 20, 20), rng.integers(4, 26, 2)
    for step, frame in enumerate(frames):
        frame[y : y + 20, x + 2 * step : x + 2 * step + 20] = square
    rgb = frames.clip(0, 255).astype(np.uint8)[..., None].repeat(3, axis=3)
    return rgb[::-1] if backwards else rgb


def fit(name, changes, context):
    settings = apply_changes(METHODS[name].defaults, changes)
    groups, labels = np.divmod(np.arange(24), 2)

    def read(row):
        return np.stack([*settings.preprocess(iter(crossing(row // 2, backwards=row % 2)))])

    data = ClipData(ClipCache(24, read, CacheBudget(64)), labels, groups, groups % 2, 2)
    return METHODS[name].module.train(data, settings, context), labels


def logits_of(backend, clip):
    frames = backend.settings.preprocess(iter(clip))
    return backend.classify(np.stack([backend.embed(frame) for frame in frames]))


@pytest.mark.parametrize("name", ["lstm", "two-stream"])
def test_leftwards_is_told_from_rightwards(name):
    result, labels = fit(name, MOTION, TrainContext(steps=60))
    assert result.backend.settings.mirror is False
    assert np.mean(result.logits.argmax(axis=1) == labels) >= 0.9
    for backwards in 0, 1:
        assert logits_of(result.backend, crossing(99, backwards=backwards)).argmax() == backwards


def test_frame_pool_cannot_see_order():
    backend = fit("frame-pool", SMALL, TrainContext())[0].backend
    forwards, backwards = (logits_of(backend, crossing(99, backwards=one)) for one in (0, 1))
    np.testing.assert_allclose(forwards, backwards, atol=1e-3)


def test_training_ends_before_a_distant_deadline(monkeypatch):
    monkeypatch.setattr(training, "_MIN_STEPS", 5)
    monkeypatch.setattr(training, "_EPOCHS", 1)
    result, _ = fit("two-stream", MOTION, TrainContext().lasting(600))
    assert result.history.curve[-1].step == 5


def test_a_window_holds_whole_snippets():
    with pytest.raises(UsageError, match="multiple of stack"):
        apply_changes(METHODS["two-stream"].defaults, {"window": 20})


@pytest.mark.parametrize(("signal", "is_used"), [(0.0, False), (0.6, True)])
def test_appearance_is_used_only_if_it_holds_in_other_scenes(signal, is_used):
    rng, scenes = np.random.default_rng(0), np.arange(240) // 20
    labels = scenes // 2  # each of six classes was filmed in two scenes of its own
    features = rng.normal(size=(12, 400))[scenes] + 0.1 * rng.normal(size=(240, 400))
    features = (features + signal * rng.normal(size=(6, 400))[labels]).astype(np.float32)
    data = ClipData(None, labels, scenes, np.arange(240) % 5, 6)
    assert (out_of_fold_logits(features, data, data.folds).argmax(axis=1) == labels).all()
    motion = (np.eye(6)[labels] + rng.normal(size=(240, 6))).astype(np.float32)
    assert (appearance_weight(motion, features, data) > 0) == is_used


@pytest.mark.parametrize(("axis", "is_safe"), [(0, False), (1, True)])
def test_flips_are_safe_for_up_and_down_but_not_for_left_and_right(axis, is_safe):
    labels = np.arange(30) % 2
    flows = 0.2 * torch.randn(30, 6, 2, 8, 8, generator=torch.Generator().manual_seed(0))
    flows[:, :, axis] += torch.tensor(2 * labels - 1).view(-1, 1, 1, 1)
    assert flips_are_safe(flows, labels, np.arange(30)) == is_safe


def test_a_flip_reverses_only_horizontal_motion():
    torch.manual_seed(0)
    for mirror, signs in (False, {1}), (True, {-1, 1}):
        means = augment_flow(torch.ones(32, 4, 2, 8, 8), mirror=mirror).mean(dim=(1, 3, 4))
        assert set(means[:, 0].sign().tolist()) == signs
        assert (means[:, 1] > 0).all()


@pytest.mark.parametrize("length", [1, 5, 24, 100])
def test_a_random_window_runs_forwards_within_its_clip(length):
    for _ in range(20):
        rows, _ = random_window(length, 24)
        assert len(rows) == 24
        assert (np.diff([0, *rows, length - 1]) >= 0).all()


def test_the_crop_is_the_same_wherever_the_actor_is():
    flow = torch.zeros(2, 2, 40, 40)
    flow[0, 0, 4:10, 6:10] = flow[1, 0, 28:34, 25:29] = 1
    first, second = crop_to_motion(flow, 24)
    torch.testing.assert_close(first, second, atol=0.01, rtol=0)
    assert first[0].mean() > 5 * flow[0, 0].mean()


def test_displacement_of_features_is_that_of_the_moved_patch():
    before = torch.tensor(texture(np.random.default_rng(0), 1, 16, 32, 32)).float()
    after = before.clone()
    after[..., 8:20, 8:20] = before[..., 9:21, 8:20]
    moved = displacement(before, after)[0]
    assert moved[:, 11:17, 11:17].mean(dim=(1, 2)).tolist() == pytest.approx([0, -1], abs=0.3)
    assert moved[:, 26:].abs().max() < 1e-3
