"""Training on several processes."""

import math
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from generated import QUICK, TINY
from toy_network import Plane, Points, fit, points

import boxwood
from boxwood.methods.detectors import anchor_free
from boxwood.models.context import DistributedContext, Hardware, TrainContext
from boxwood.nn import loader, replicas, trainer
from boxwood.nn.optimizer import lr_factor
from boxwood.nn.settings import AnchorFreeSettings
from boxwood.runtime.events import listening
from boxwood.runtime.memory import total_memory

TWO = TrainContext(hardware=Hardware(2, "cpu"), steps=71)


@pytest.fixture
def children(monkeypatch):
    """Lets a tiny training use two processes, and lists the children that it starts."""
    started = []

    class Listed(replicas.ChildProcess):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append(self)

    monkeypatch.setattr(replicas, "ChildProcess", Listed)
    monkeypatch.setattr(replicas, "_MIN_ROUNDS", 1)
    monkeypatch.setattr(replicas, "_MIN_ACTIVATION_BYTES", 0)
    monkeypatch.setattr(replicas, "total_memory", lambda: 2**34)
    monkeypatch.setattr(trainer, "thread_count", lambda _: 2)
    yield started
    assert not any(child.is_alive for child in started)


def trained_plainly(steps):
    """What two processes must give: the mean gradient of two batches, after a start alone."""
    plane, step, numbers = Plane(), 0, [0, 0]
    optimizer = torch.optim.AdamW(plane.parameters(), betas=(0.9, 0.99), weight_decay=0)
    while step < steps:
        ranks = range(1 if step < trainer._SOLO_STEPS else min(2, steps - step))
        optimizer.zero_grad()
        for rank in ranks:
            numbers[rank] += 1
            (plane.loss(*points(rank, numbers[rank]))["error"] / len(ranks)).backward()
        torch.nn.utils.clip_grad_norm_(plane.parameters(), 10)
        optimizer.param_groups[0]["lr"] = 0.1 * math.sqrt(len(ranks)) * lr_factor(step / steps)
        optimizer.step()
        step += len(ranks)
    return plane


def test_two_processes_match_plain_training_even_across_a_ctrl_c(children, tmp_path):
    def press(event):
        if event.done > 80 and not event.is_finished:
            raise KeyboardInterrupt

    context = replace(TWO, checkpoint=tmp_path / "state")
    with listening(press):
        assert fit(context)[1].is_interrupted
    plane, history = fit(replace(context, resume=True))
    assert (len(children), history.curve[-1].step) == (2, 71)
    assert plane.offset.item() > 0.05
    torch.testing.assert_close(plane.state_dict(), trained_plainly(71).state_dict())


def test_the_parent_goes_on_alone_after_a_childs_crash(children, caplog):
    plane, history = fit(TWO, Points(crash_at=4))
    assert "ended with status 9" in caplog.text
    assert (history.curve[-1].step, history.cut_short) == (71, None)
    assert plane.slopes.tolist() == pytest.approx([2, -1], abs=0.3)


def test_by_the_clock_the_parent_does_not_wait_for_a_child(children, monkeypatch):
    monkeypatch.setattr(replicas.ReplicaPool, "is_ready", False)
    monkeypatch.setattr(replicas, "_MIN_SECONDS", 0)
    monkeypatch.setattr(replicas, "_MIN_TIMED_ROUNDS", 1e-6)
    plane, history = fit(replace(TWO, steps=None).lasting(0.5))
    assert (len(children), plane.offset.item()) == (1, 0)
    assert history.curve[-1].step > 0


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (trainer, "thread_count", lambda _: 1),  # a CPU quota
        (replicas, "total_memory", lambda: 2**30),
        (replicas, "_MIN_ROUNDS", 36),
        (replicas, "_MIN_ACTIVATION_BYTES", 1000),
        (replicas, "_MAX_PICKLED_BYTES", 100),
    ],
)
def test_each_limit_keeps_it_in_one_process(children, monkeypatch, owner, name, value):
    monkeypatch.setattr(owner, name, value)
    assert (fit(TWO)[1].curve[-1].step, children) == (71, [])


def test_one_thread_is_one_process(children):
    fit(replace(TWO, hardware=Hardware(1, "cpu")))
    assert not children


def test_the_machines_memory_is_plausible():
    assert 2**28 < total_memory() < 2**46


@pytest.mark.skipif(sys.platform == "win32", reason="the child does not inherit the pipe there")
def test_nothing_outlives_a_killed_parent(tmp_path):
    program = """if True:
        import os, toy_network
        from boxwood.models.context import Hardware, TrainContext
        from boxwood.nn import replicas, trainer
        from boxwood.runtime.events import listening
        replicas._max_processes = trainer.thread_count = lambda *_: 2
        with listening(lambda event: event.done > 10 and os.kill(os.getpid(), 9)):
            toy_network.fit(TrainContext(hardware=Hardware(2, "cpu"), steps=600))
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(tmp_path)}
    # Standard error ends only when the child, which shares it, has ended too.
    ended = subprocess.run(
        [sys.executable, "-c", program], env=environment, stderr=subprocess.PIPE, timeout=300
    )
    assert (ended.returncode, ended.stderr) == (-9, b"")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_shards_split_the_images_and_differ_in_their_crops(outlined, monkeypatch):
    data = boxwood.read_dataset(outlined)
    _, sampler = anchor_free.prepare(data, AnchorFreeSettings(**TINY), TrainContext())
    tiles, shards = sampler.cache.tiles, [DistributedContext(rank, 2) for rank in range(2)]
    assert loader._shard_of(tiles[:3], shards[1]) == tiles[:3]
    copy = pickle.loads(pickle.dumps(sampler))
    first, second = (next(sampler.batches(2, [0], 1, 0, shard))[0] for shard in shards)
    assert not torch.equal(first, second)
    assert torch.equal(second, next(copy.batches(2, [0], 1, 0, shards[1]))[0])
    monkeypatch.setattr(loader, "_MIN_SHARD_IMAGES", 1)
    assert [loader._shard_of(tiles, shard) for shard in shards] == [tiles[::2], tiles[1::2]]


@pytest.mark.parametrize(
    ("method", "data"),
    [
        *((name, "outlined") for name in ("anchor-free", "fast-rcnn", "mask-rcnn", "detr")),
        ("cnn", "portraits"),
        *((name, "plates") for name in ("flow", "gan")),
        ("i3d", "moves"),
    ],
)
def test_a_pickled_replica_has_the_same_loss(method, data, request, monkeypatch):
    def compare(replica, *_):
        copy, position = pickle.loads(pickle.dumps(replica)), replicas.Position(0, 1.0)
        first, second = (one.loss(one.load(position), 0).item() for one in (replica, copy))
        assert first == second > -math.inf
        raise SystemExit

    monkeypatch.setattr(trainer, "start_pool", compare)
    with pytest.raises(SystemExit):
        boxwood.train(request.getfixturevalue(data), method, threads=1, **QUICK[method])
