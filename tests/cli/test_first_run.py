"""`detect` says which model it took, and what to try when it finds nothing."""

import shlex
from pathlib import Path

import pytest
from generated import TINY_DETR
from PIL import Image

import boxwood
from boxwood.models.source import ModelSource

NETWORK = Path(__file__).parents[1] / "golden" / "v2" / "anchor-free.boxwood"


@pytest.fixture
def blank(run):
    Image.new("RGB", (160, 120), "grey").save("my photo.png")
    return "my photo.png"


def suggested(result):
    lines = [line for line in result.stderr.splitlines() if line.startswith("  boxwood detect")]
    return [shlex.split(line)[1:] for line in lines]


@pytest.mark.torch
def test_the_default_model_is_named_and_the_next_command_runs(run, blank, monkeypatch):
    downloads = []
    monkeypatch.setattr(
        "boxwood.io.pretrained_folder.download",
        lambda name, **_: downloads.append(name) or Path(TINY_DETR),
    )
    result = run("detect", blank)
    assert result.stdout == f"{blank}: nothing\n"
    assert "Model: everyday" in result.stderr
    assert suggested(result) == [["detect", blank, "--model", "coco"]]
    assert "Model: everyday" not in run(*suggested(result)[0]).stderr
    assert downloads == ["facebook/detr-resnet-50"]


def test_a_named_model_that_finds_nothing_suggests_a_lower_threshold_once(run, blank):
    (command,) = suggested(run("detect", blank, "--model", NETWORK))
    assert command[-2:] == ["--threshold", "0.1"]
    assert not run(*command).stderr


def test_a_users_own_model_called_coco_comes_first(run):
    Path("coco").mkdir()  # a data set
    assert ModelSource("coco").name == "hf:facebook/detr-resnet-50"
    Path("coco/config.json").write_text("{}")
    assert ModelSource("coco").repository is None


@pytest.mark.parametrize("command", ["detect", "classify", "eval"])
def test_inputs_are_checked_before_a_model_is_loaded(run, command, monkeypatch):
    monkeypatch.setattr(boxwood, "load", None, raising=False)
    assert "absent" in run(command, "absent", "--model", NETWORK, status=1).stderr
