"""The trainer, on a line fit whose answer is known."""

import errno
import itertools
import math
import signal

import pytest
import torch
from torch import nn

from boxwood.errors import OutputError, TrainingError
from boxwood.io.files import atomic_write
from boxwood.models.context import TrainContext
from boxwood.nn import checkpoint, trainer
from boxwood.nn.optimizer import ParamGroup, lr_factor, orthogonalise
from boxwood.nn.trainer import DataLoader, Trainer, Validation

X = torch.linspace(-1, 1, 20)[:, None]


class Line(nn.Linear):
    """Learns y = 2x + 1. At step number `at`, `trouble` is called, and gives the loss's factor."""

    def __init__(self, trouble=None, at=0):
        super().__init__(1, 1)
        self.load_state_dict({"weight": torch.zeros(1, 1), "bias": torch.zeros(1)})
        self.trouble, self.at, self.steps = trouble, at, itertools.count(1)

    def error(self, x, y):
        return (self(x) - y).square().mean()

    def loss(self, x, y):
        factor = self.trouble() if next(self.steps) == self.at else 1
        return {"error": self.error(x, y) * factor}

    def param_groups(self):
        return [ParamGroup([*self.parameters()], 0.1)]


class Points(DataLoader):
    def __next__(self):
        return X, 2 * X + 1


def fit(line, context, score=None, run_id="line"):
    validation = Validation("fit", score or (lambda: -line.error(*next(Points())).item()))
    return Trainer(line, Points(), validation, context, run_id).fit()


def raising(error):
    def trouble():
        raise error

    return trouble


def test_learns_the_line_in_the_steps_given():
    line = Line()
    history = fit(line, TrainContext(steps=200))
    assert (line.weight.item(), line.bias.item()) == pytest.approx((2, 1), abs=0.05)
    assert (history.curve[-1].step, history.cut_short) == (200, None)


def test_the_clock_can_drive_it(monkeypatch):
    seconds = itertools.count()
    monkeypatch.setattr(trainer.time, "monotonic", lambda: next(seconds))
    history = fit(Line(), TrainContext(deadline=300))
    assert 270 < history.curve[-1].step <= 300


def test_no_time_left_is_an_error_and_no_untrained_model():
    with pytest.raises(TrainingError, match="more --minutes"):
        fit(Line(), TrainContext(deadline=0))


def test_the_rate_warms_up_and_decays():
    rates = [lr_factor(done) for done in (0, 0.02, 0.05, 0.5, 1)]
    assert rates[0] < rates[1] < rates[2] > rates[3] > rates[4] > 0
    assert lr_factor(0.5, start=0.5) < lr_factor(0.5) / 10


@pytest.mark.parametrize("shape", [(40, 300), (90, 32)])
def test_orthogonalising_keeps_directions_and_evens_out_their_sizes(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    sizes = left.T @ orthogonalise(matrix) @ right.T
    torch.testing.assert_close(sizes, torch.eye(min(shape)), atol=0.35, rtol=0)


def test_keeps_the_weights_with_the_best_score():
    seen = []

    def second_is_best():
        seen.append(line.weight.item())
        return float(len(seen) == 2)

    line = Line()
    fit(line, TrainContext(steps=80), second_is_best)
    assert line.weight.item() == seen[1] != seen[-1]


def test_nan_stops_it_with_the_best_weights(caplog):
    line = Line(lambda: math.nan, at=70)
    history = fit(line, TrainContext(steps=100))
    assert "became nan at step 70" in history.cut_short
    assert history.cut_short in caplog.text
    assert line.weight.item() > 1


def test_nan_before_anything_is_learnt_is_an_error():
    with pytest.raises(TrainingError, match=r"step 2.*--set rate="):
        fit(Line(lambda: math.nan, at=2), TrainContext(steps=100))


def test_ctrl_c_keeps_what_was_learnt():
    line = Line(raising(KeyboardInterrupt), at=9)
    assert "interrupted at 8%" in fit(line, TrainContext(steps=100)).cut_short
    assert line.weight.item() > 0.3


def test_a_killed_run_resumes_to_the_same_end(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_CHECKPOINT_SECONDS", -1)
    whole, resumed, path = Line(), Line(), tmp_path / "state"
    expected = fit(whole, TrainContext(steps=40))
    with pytest.raises(SystemExit):
        fit(Line(raising(SystemExit), at=21), TrainContext(steps=40, checkpoint=path))
    with pytest.raises(OutputError, match="other inputs, settings or seed"):
        fit(Line(), TrainContext(steps=40, checkpoint=path, resume=True), run_id="other")
    history = fit(resumed, TrainContext(steps=40, checkpoint=path, resume=True))
    assert history.curve == expected.curve
    assert history.earlier_seconds > expected.earlier_seconds == 0
    assert resumed.weight.item() == whole.weight.item()


def ctrl_c():
    signal.raise_signal(signal.SIGINT)
    return 1


@pytest.mark.usefixtures("command_line_ctrl_c")
def test_a_commands_ctrl_c_waits_for_the_end_of_the_step():
    history = fit(Line(ctrl_c, at=9), TrainContext(steps=100))
    assert (history.is_interrupted, history.curve[-1].step) == (True, 9)


def test_ctrl_c_in_python_keeps_the_weights_and_a_checkpoint_that_resumes(tmp_path):
    path = tmp_path / "state"
    history = fit(Line(ctrl_c, at=9), TrainContext(steps=100, checkpoint=path))
    assert (history.is_interrupted, history.curve[-1].step) == (True, 8)
    resumed = fit(Line(), TrainContext(steps=100, checkpoint=path, resume=True))
    assert (resumed.is_interrupted, resumed.curve[-1].step) == (False, 100)


def test_a_full_disk_does_not_end_the_training(tmp_path, monkeypatch, caplog):
    def save_on_a_full_disk(path, *_):
        with atomic_write(path):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoint, "write_model_file", save_on_a_full_disk)
    monkeypatch.setattr(trainer, "_CHECKPOINT_SECONDS", -1)
    history = fit(Line(), TrainContext(steps=20, checkpoint=tmp_path / "state"))
    assert (history.curve[-1].step, history.cut_short) == (20, None)
    assert caplog.text.count("No space left") == 1


def test_gradients_are_clipped_on_a_device_without_foreach_kernels(monkeypatch):
    """MPS is such a device."""
    for check in "_has_foreach_support", "_device_has_foreach_support":
        monkeypatch.setattr(nn.utils.clip_grad, check, lambda *_: False)
    assert fit(Line(), TrainContext(steps=2)).curve[-1].step == 2
