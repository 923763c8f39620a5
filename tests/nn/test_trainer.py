"""The trainer, on a line fit whose answer is known."""

import errno
import itertools
import math
import signal
from dataclasses import replace

import pytest
import torch
from torch import nn

from boxwood.errors import TrainingError
from boxwood.io.files import atomic_write
from boxwood.models.context import Deadline, TrainContext
from boxwood.nn import checkpoint, trainer
from boxwood.nn.optimiser import Group, orthogonalised
from boxwood.nn.trainer import Course, fit

X = torch.linspace(-1, 1, 20)[:, None]


def line(trouble=None, at=0, scores=None, identity="line"):
    """A course towards y = 2x + 1, in which `trouble` is raised, or is the loss, `at` a step."""
    model, steps = nn.Linear(1, 1), itertools.count(1)
    model.load_state_dict({"weight": torch.zeros(1, 1), "bias": torch.zeros(1)})

    def error():
        return (model(X) - 2 * X - 1).square().mean()

    def loss(done):
        if next(steps) != at:
            return error()
        if isinstance(trouble, float):
            return error() * trouble
        raise trouble

    score = scores or (lambda: -error().item())
    return Course(model, [Group(model.parameters(), 0.1)], loss, score, "fit", identity)


def test_learns_the_line_in_the_steps_given():
    course = line()
    history = fit(course, TrainContext(steps=200))
    assert (course.model.weight.item(), course.model.bias.item()) == pytest.approx((2, 1), abs=0.05)
    assert (history.curve[-1].step, history.cut_short) == (200, None)


def test_the_clock_can_drive_it(monkeypatch):
    seconds = itertools.count()
    monkeypatch.setattr(trainer.time, "monotonic", lambda: next(seconds))
    history = fit(line(), TrainContext(deadline=Deadline(300)))
    assert 270 < history.curve[-1].step <= 300


def test_no_time_left_is_an_error_and_no_untrained_model():
    with pytest.raises(TrainingError, match="more --minutes"):
        fit(line(), TrainContext(deadline=Deadline(0)))


def test_the_rate_warms_up_and_decays():
    rates = [trainer.rate_at(done) for done in (0, 0.02, 0.05, 0.5, 1)]
    assert rates[0] < rates[1] < rates[2] > rates[3] > rates[4] > 0
    assert trainer.rate_at(0.5, start=0.5) < trainer.rate_at(0.5) / 10


@pytest.mark.parametrize("shape", [(40, 300), (90, 32)])
def test_orthogonalising_keeps_directions_and_evens_out_their_sizes(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    sizes = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(sizes, torch.eye(min(shape)), atol=0.35, rtol=0)


def test_keeps_the_weights_with_the_best_score():
    seen = []

    def second_is_best():
        seen.append(course.model.weight.item())
        return float(len(seen) == 2)

    course = line(scores=second_is_best)
    fit(course, TrainContext(steps=80))
    assert course.model.weight.item() == seen[1] != seen[-1]


def test_nan_stops_it_with_the_best_weights(caplog):
    course = line(math.nan, at=70)
    history = fit(course, TrainContext(steps=100))
    assert "became nan at step 70" in history.cut_short
    assert history.cut_short in caplog.text
    assert course.model.weight.item() > 1


def test_nan_before_anything_is_learnt_is_an_error():
    with pytest.raises(TrainingError, match=r"step 2.*--set rate="):
        fit(line(math.nan, at=2), TrainContext(steps=100))


def test_ctrl_c_keeps_what_was_learnt():
    course = line(KeyboardInterrupt, at=9)
    assert "interrupted at 8%" in fit(course, TrainContext(steps=100)).cut_short
    assert course.model.weight.item() > 0.3


def test_a_killed_run_resumes_to_the_same_end(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_STORE_EVERY", -1)
    whole, resumed, path = line(), line(), tmp_path / "state"
    expected = fit(whole, TrainContext(steps=40))
    with pytest.raises(SystemExit):
        fit(line(SystemExit, at=21), TrainContext(steps=40, checkpoint=path))
    with pytest.raises(TrainingError, match="other images, settings or seed"):
        fit(line(identity="other"), TrainContext(steps=40, checkpoint=path, resume=True))
    history = fit(resumed, TrainContext(steps=40, checkpoint=path, resume=True))
    assert history.curve == expected.curve
    assert history.earlier_seconds > expected.earlier_seconds == 0
    assert resumed.model.weight.item() == whole.model.weight.item()


def test_ctrl_c_waits_for_the_end_of_the_step():
    course, handler = line(), signal.getsignal(signal.SIGINT)

    def loss(done):
        if done == 0.08:
            signal.raise_signal(signal.SIGINT)
        return course.loss(done)

    history = fit(replace(course, loss=loss), TrainContext(steps=100))
    assert (history.is_interrupted, history.curve[-1].step) == (True, 9)
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_full_disk_does_not_end_the_training(tmp_path, monkeypatch, caplog):
    def save_on_a_full_disk(path, *_):
        with atomic_write(path):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoint, "save_container", save_on_a_full_disk)
    monkeypatch.setattr(trainer, "_STORE_EVERY", -1)
    history = fit(line(), TrainContext(steps=20, checkpoint=tmp_path / "state"))
    assert (history.curve[-1].step, history.cut_short) == (20, None)
    assert caplog.text.count("No space left") == 1


def test_gradients_are_clipped_on_a_device_without_foreach_kernels(monkeypatch):
    """MPS is such a device."""
    for check in "_has_foreach_support", "_device_has_foreach_support":
        monkeypatch.setattr(nn.utils.clip_grad, check, lambda *_: False)
    assert fit(line(), TrainContext(steps=2)).curve[-1].step == 2
