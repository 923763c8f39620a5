import logging
import re

import numpy as np
import pytest
import torch
from clips import write_clips

import boxwood
from boxwood.errors import DataError
from boxwood.methods.actions import pretraining
from boxwood.methods.actions.i3d import I3d
from boxwood.methods.actions.settings import I3dSettings
from boxwood.models.clip_data import CacheBudget
from boxwood.models.context import TrainContext
from boxwood.nn.clip_backend import TorchClipBackend

SMALL = {"backbone": "test_resnet", "pretrained": False, "size": 64, "window": 8, "stack": 2}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("clips"), train=4, test=3)


@pytest.mark.parametrize("convolution", ["full", "pseudo", "depthwise"])
def test_each_convolution_is_traced_and_checked_on_onnx_runtime(convolution):
    settings = I3dSettings(**SMALL, members=1, convolution=convolution)
    assert TorchClipBackend(I3d(settings, 2, None).eval(), settings).export_graph()


def test_reversal_negates_flow_and_shuffling_keeps_a_frames_fields_together():
    torch.manual_seed(0)
    steps = list(range(1, 25))
    flow = torch.tensor(steps).float().view(1, 24, 1, 1, 1).expand(40, 24, 2, 1, 1)
    windows, changes = pretraining.reverse_and_shuffle(flow, 2)
    assert len(changes.unique(dim=0)) == 4
    for window, (is_reversed, is_shuffled) in zip(windows[:, :, 0, 0, 0], changes, strict=True):
        expected = [-step for step in steps[::-1]] if is_reversed else steps
        assert sorted(window.tolist()) == expected
        assert (window.tolist() != expected) == is_shuffled
        assert (window[1::2] - window[::2] == 1).all()


def test_pretraining_learns_that_things_fall_and_reaches_every_member(clips, caplog):
    torch.manual_seed(0)
    settings, budget = I3dSettings(**SMALL, rate=5e-3), CacheBudget(1)
    streams = I3d(settings, 2, None).members
    videos = pretraining.find_unlabelled(str(clips / "train" / "down"))
    with caplog.at_level(logging.INFO, "boxwood"):
        pretraining.pretrain(videos, budget, TrainContext(steps=40), streams, settings)
    assert float(re.search(r"([\d.]+) by arrow of time", caplog.text)[1]) > 0.85
    torch.testing.assert_close(*(stream.backbone.state_dict() for stream in streams))
    assert budget.bytes_left == 2**20


def test_pretraining_stops_reading_at_the_memory_cap(clips, caplog):
    settings, videos = I3dSettings(**SMALL), pretraining.find_unlabelled(str(clips / "train"))
    streams = I3d(settings, 2, None).members
    pretraining.pretrain(videos, CacheBudget(0), TrainContext(steps=1), streams, settings)
    assert "only 1 of 8 unlabelled videos" in caplog.text


def test_training_with_unlabelled_clips_skips_a_damaged_one_and_stores_no_path(clips, tmp_path):
    folder, events = tmp_path / "footage", []
    folder.mkdir()
    (folder / "good.mp4").write_bytes((clips / "train" / "up" / "0.mp4").read_bytes())
    (folder / "broken.mp4").write_bytes(np.random.default_rng(0).bytes(500))
    options = {"steps": 40, "members": 1, "rate": 5e-3, "on_event": events.append, **SMALL}
    boxwood.train(clips, "i3d", out=tmp_path / "m.boxwood", unlabelled=folder, **options)
    assert any("broken.mp4" in str(event) for event in events)
    assert str(tmp_path).encode() not in (tmp_path / "m.boxwood").read_bytes()
    model = boxwood.load(tmp_path / "m.boxwood")
    assert boxwood.evaluate(model, clips, split="test").accuracy == 1


@pytest.mark.parametrize("name", ["", "missing"])
def test_a_folder_without_videos_is_refused(clips, tmp_path, name):
    with pytest.raises(DataError, match="not a folder with videos"):
        boxwood.train(clips, "i3d", unlabelled=tmp_path / name, steps=1, **SMALL)
