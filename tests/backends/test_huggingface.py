"""Pretrained detectors. The oracle is the transformers library's own pipeline."""

import json
import shutil
import socket
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from generated import scene
from random_detectors import NAMES, save_tiny, tiny
from safetensors.torch import load_file, save_file
from skimage import data

import boxwood
from boxwood.errors import ModelError


@pytest.fixture
def folder(tmp_path):
    return save_tiny(tmp_path / "teacher", "Detr")


@pytest.mark.parametrize("kind", ["Detr", "RTDetr", "Yolos"])
def test_finds_what_the_librarys_pipeline_finds(kind, tmp_path, monkeypatch):
    image, _ = scene(np.random.default_rng(0))
    pipeline = transformers.pipeline("object-detection", str(save_tiny(tmp_path, kind)))
    theirs = [row for row in pipeline(image, threshold=0) if row["label"] != "N/A"]
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    model = boxwood.load(tmp_path)
    found = model.detect(image, threshold=0)
    assert model.classes == ("disc", "bar")
    assert len(found)
    for box, score, label in zip(found.boxes, found.scores, found.labels, strict=True):
        assert any(
            row["label"] == model.classes[label]
            and abs(row["score"] - score) < 1e-4
            and np.abs(np.clip([*row["box"].values()], 0, image.size * 2) - box).max() < 1.01
            for row in theirs
        )
    for shape in (1, 1), (2, 900), (900, 3):
        assert (model.detect(np.zeros((*shape, 3), np.uint8)).boxes <= shape[::-1] * 2).all()


def test_detr_finds_the_cat_and_the_cup():
    try:
        model = boxwood.load("hf:facebook/detr-resnet-50", size=320)
    except ModelError as error:
        if "cannot be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    assert len(model.classes) > 79
    for image, name in (data.chelsea(), "cat"), (data.coffee(), "cup"):
        assert name in [model.classes[label] for label in model.detect(image).labels]


def test_serves_the_commands(folder, run, shapes):
    assert json.loads(run("eval", shapes, "--model", folder, "--json").stdout)["images"] == 4
    run(
        "label",
        shapes / "images" / "val",
        "--model",
        f"hf:{folder}",
        "--out",
        "out",
        "--threshold",
        0.1,
    )
    assert "teacher," in Path("out/MODEL-LABELLED.md").read_text()
    assert "disc, bar" in run("info", folder).stdout
    assert "cannot be saved or exported" in run("export", folder, "x.onnx", status=2).stderr


def test_pickled_weights_are_never_opened(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(ModelError, match=r"has no model\.safetensors"):
        boxwood.load(folder)
    shards = {"metadata": {}, "weight_map": {"x": "pytorch_model.bin"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(shards))
    with pytest.raises(ModelError, match=r"has no model\.safetensors"):
        boxwood.load(folder)


def test_a_config_cannot_name_other_weights(folder, monkeypatch):
    torch.save(load_file(folder / "model.safetensors"), folder / "adapter_model.bin")
    config = json.loads((folder / "config.json").read_text())
    config["transformers_weights"] = "adapter_model.bin"
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("unpickled"))
    assert boxwood.load(folder).classes == ("disc", "bar")


def test_a_timm_backbone_in_the_old_spelling_needs_no_network(folder, monkeypatch):
    backbone = {"backbone": "test_resnet", "out_indices": [1, 2, 3, 4]}
    sizes = tiny("Detr") | {"backbone_config": {"model_type": "timm_backbone", **backbone}}
    network = transformers.DetrForObjectDetection(transformers.DetrConfig(id2label=NAMES, **sizes))
    network.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    config |= {"backbone_config": None, "backbone": "test_resnet", "use_timm_backbone": True}
    config |= {"backbone_kwargs": {"in_chans": 3, "out_indices": [1, 2, 3, 4]}}
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("used the network"))
    assert boxwood.load(folder).classes == ("disc", "bar")


@pytest.mark.parametrize(("levels", "stages"), [(4, [2, 3, 4]), (1, [4])])
@pytest.mark.parametrize(
    "spelling",
    [{}, {"use_timm_backbone": True}, {"backbone_kwargs": {"in_chans": 3}}],
)
def test_older_deformable_detr_configurations(tmp_path, monkeypatch, levels, stages, spelling):
    backbone = {"model_type": "timm_backbone", "backbone": "test_resnet", "out_indices": stages}
    sizes = tiny("Detr") | {"backbone_config": backbone, "num_feature_levels": levels}
    sizes["decoder_layers"] = 2  # transformers cannot tie the heads of a single layer
    torch.manual_seed(0)
    config = transformers.DeformableDetrConfig(id2label={0: "disc", 1: "bar"}, **sizes)
    transformers.DeformableDetrForObjectDetection(config).save_pretrained(tmp_path)
    size = {"shortest_edge": 96, "longest_edge": 128}
    transformers.DeformableDetrImageProcessor(size=size).save_pretrained(tmp_path)
    image, _ = scene(np.random.default_rng(0))
    expected = boxwood.load(tmp_path).detect(image, threshold=0)
    saved = json.loads((tmp_path / "config.json").read_text())
    del saved["backbone_config"]
    saved |= {"backbone": "test_resnet", **spelling}
    (tmp_path / "config.json").write_text(json.dumps(saved))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("used the network"))
    found = boxwood.load(tmp_path).detect(image, threshold=0)
    assert len(found)
    np.testing.assert_array_equal(found.boxes, expected.boxes)


@pytest.mark.parametrize("shape", [(200, 400), (400, 200)])
@pytest.mark.parametrize("kind", ["Detr", "Yolos"])
def test_boxes_of_a_model_trained_on_padded_images(tmp_path, kind, shape):
    """The network is set to answer with the training target that the processor makes of a box."""
    processor = getattr(transformers, f"{kind}ImageProcessor")(
        size={"max_height": 64, "max_width": 64}, pad_size={"height": 64, "width": 64}
    )
    image = np.zeros((*shape, 3), np.uint8)
    label = {"bbox": [50, 100, 100, 50], "category_id": 0, "area": 5000}
    inputs = processor(image, annotations={"image_id": 0, "annotations": [label]})
    network = transformers.AutoModelForObjectDetection.from_pretrained(save_tiny(tmp_path, kind))
    last = network.bbox_predictor.layers[-1]
    last.weight.data.zero_()
    last.bias.data = torch.as_tensor(inputs["labels"][0]["boxes"][0]).logit()
    network.save_pretrained(tmp_path / "padded")
    processor.save_pretrained(tmp_path / "padded")
    found = boxwood.load(tmp_path / "padded").detect(image, threshold=0)
    np.testing.assert_allclose(found.boxes[0], [50, 100, 150, 150], atol=0.5)


def test_a_models_own_code_is_never_run(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    own = {"AutoConfig": "own.Config", "AutoModelForObjectDetection": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": own}))
    with pytest.raises(ModelError, match="without the model's own code"):
        boxwood.load(folder)
    assert not (folder / "ran").exists()


def test_weights_that_would_be_left_random_are_refused(folder):
    weights = load_file(folder / "model.safetensors")
    save_file(
        {k: v.clone() for k, v in weights.items() if "bbox" not in k}, folder / "model.safetensors"
    )
    with pytest.raises(ModelError, match="lacks 6 of a detector's weights"):
        boxwood.load(folder)


def test_a_download_that_broke_off_is_finished_and_announced(folder, tmp_path, monkeypatch, run):
    cache, asked = shutil.copytree(folder, tmp_path / "cache"), []
    (cache / "model.safetensors").unlink()

    def download(name, allow_patterns, local_files_only=False):
        if not local_files_only:
            asked.append(allow_patterns)
            shutil.copy(folder / "model.safetensors", cache)
        return cache

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert "Downloading some/model" in run("info", "hf:some/model").stderr
    assert "Downloading" not in run("info", "hf:some/model").stderr
    assert all(pattern.endswith((".json", ".safetensors")) for pattern in asked[0])
    assert "hf:facebook/" in run("info", "hf:no-owner", status=2).stderr
