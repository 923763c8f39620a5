"""Choosing and seeding a device, with stand-ins for GPUs."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from generated import QUICK, train_briefly

import boxwood
from boxwood.errors import UsageError
from boxwood.runtime.devices import get_device, seeded
from boxwood.tasks.loading import on_pytorch


@pytest.fixture
def old_gpu(monkeypatch):
    """It allocates memory, and has no kernel to compute with."""

    def add(_):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda *_, **__: SimpleNamespace(add=add))


def test_a_gpu_that_is_too_old_gives_way_to_the_cpu(old_gpu, caplog):
    assert get_device(None).type == "cpu"
    assert "no kernel image" in caplog.text


def test_a_named_gpu_that_is_too_old_is_refused(old_gpu):
    with pytest.raises(UsageError, match="no kernel image"):
        get_device("cuda")


@pytest.mark.parametrize("name", ["cuda:1", "mps"])
def test_a_gpu_is_seeded_only_within_the_block(name, monkeypatch):
    device, generator = torch.device(name), torch.Generator
    states = {device: "the host's"}
    backend = SimpleNamespace(
        get_rng_state=states.get, set_rng_state=lambda state, where: states.update({where: state})
    )
    monkeypatch.setattr(torch, "get_device_module", lambda _: backend)
    monkeypatch.setattr(torch, "Generator", lambda _: generator())
    with seeded(5, device):
        assert torch.equal(states[device], generator().manual_seed(5).get_state())
    assert states == {device: "the host's"}


@pytest.mark.parametrize("method", ["faster-rcnn", "cnn"])
def test_training_and_loading_leave_the_hosts_generators_alone(
    method, shapes, portraits, tmp_path, monkeypatch
):
    def states():
        return random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()  # noqa: NPY002

    gpu_seeds, before = [], states()
    monkeypatch.setattr(torch.cuda, "manual_seed_all", gpu_seeds.append)
    monkeypatch.setattr(torch.mps, "manual_seed", gpu_seeds.append)
    data = portraits if method == "cnn" else shapes
    train_briefly(data, method, threads=1, **QUICK[method] | {"steps": 2}).save(tmp_path / "m")
    on_pytorch(boxwood.load(tmp_path / "m"))
    np.testing.assert_equal(states(), before)
    assert not gpu_seeds
