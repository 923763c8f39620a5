"""Pretrained detectors. The oracle is the transformers library's own pipeline."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from generated import TINY_DETR, scene
from PIL import Image
from random_detectors import NAMES, save_tiny, tiny
from safetensors.torch import load_file, save_file
from skimage import data

import boxwood
from boxwood.backends import huggingface, huggingface_conversion
from boxwood.backends.huggingface_backend import GraphRunner, InputSizing
from boxwood.backends.huggingface_torch import TorchRunner
from boxwood.errors import ModelError
from boxwood.structures.boxes import iou


@pytest.fixture
def folder(tmp_path):
    return save_tiny(tmp_path / "teacher", "Detr")


@pytest.fixture
def on_pytorch(monkeypatch):
    """As with a GPU, although the device is the CPU."""
    monkeypatch.setattr(huggingface, "uses_gpu", lambda _: True)


@pytest.fixture
def hub(folder, tmp_path, monkeypatch):
    """Makes the commit of this name the hub client's cached copy of every model; None for none."""

    def download(name, allow_patterns, local_files_only=False):
        if not (tmp_path / "main").exists():
            raise OSError("offline")
        return tmp_path / (tmp_path / "main").read_text()

    def check_out(commit):
        (tmp_path / "main").unlink(missing_ok=True)
        if commit:
            shutil.copytree(folder, tmp_path / commit)
            (tmp_path / "main").write_text(commit)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return check_out


@pytest.mark.parametrize("runner", [GraphRunner, TorchRunner])
@pytest.mark.parametrize("kind", ["Detr", "RTDetr", "Yolos"])
def test_finds_what_the_librarys_pipeline_finds(kind, runner, tmp_path, monkeypatch):
    image, _ = scene(np.random.default_rng(0))
    # A random RT-DETR's queries tie, and each runtime breaks ties in its own way.
    folder = TINY_DETR if kind == "RTDetr" else str(save_tiny(tmp_path, kind))
    pipeline = transformers.pipeline("object-detection", folder)
    monkeypatch.setattr(huggingface, "uses_gpu", lambda _: runner is TorchRunner)
    if runner is GraphRunner:  # Pillow and torchvision round differently as they resize
        image = image.resize(pipeline.image_processor(image)["pixel_values"][0].shape[:0:-1])
    theirs = [row for row in pipeline(image, threshold=0) if row["label"] != "N/A"]
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    model = boxwood.load(folder)
    found = model.detect(image, threshold=0)
    assert isinstance(model.backend.runner, runner)
    assert model.classes == (("object",) if kind == "RTDetr" else ("disc", "bar"))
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
        model = boxwood.load("coco")
    except ModelError as error:
        if "cannot be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    assert len(model.classes) > 79
    portrait, wide = data.chelsea()[:, 100:350], np.hstack([data.coffee(), data.rocket()[:400]])
    for image, name in (portrait, "cat"), (wide, "cup"):
        assert name in [model.classes[label] for label in model.detect(image).labels]


@pytest.mark.parametrize("kind", ["Detr", "Yolos"])
def test_inputs_have_the_image_processors_sizes(kind):
    processor = getattr(transformers, f"{kind}ImageProcessor")(
        size={"shortest_edge": 96, "longest_edge": 160}
    )
    sizing = huggingface_conversion._sizing_of(processor)
    for width, height in np.random.default_rng(0).integers(50, 300, (40, 2)).tolist():
        theirs = processor(np.zeros((height, width, 3), np.uint8))["pixel_values"][0].shape
        assert sizing.size_for(width, height) == theirs[:0:-1]


def test_an_input_of_fixed_area_keeps_the_images_shape():
    sizing = InputSizing(Image.Resampling.BILINEAR, shorter=800, longer=1333).with_area(640 * 480)
    sizes = [sizing.size_for(*size) for size in [(40, 30), (3000, 4000), (1920, 1080), (600, 100)]]
    assert sizes == [(640, 480), (480, 640), (736, 416), (1344, 224)]


@pytest.mark.parametrize("kind", ["Detr", "RTDetr"])
def test_size_is_the_shorter_side(kind, tmp_path):
    runner = boxwood.load(save_tiny(tmp_path, kind), size=96).backend.runner
    assert runner.sizing.size_for(200, 300) == ((96, 144) if kind == "Detr" else (96, 96))
    assert len(runner(Image.new("RGB", (200, 300)))["boxes"])


def test_int8_is_only_on_request_and_finds_what_float32_finds(monkeypatch):
    image, _ = scene(np.random.default_rng(0))
    samples = [scene(np.random.default_rng(seed))[0] for seed in range(1, 9)]
    monkeypatch.setattr(huggingface_conversion, "_sample_photographs", lambda: samples)
    exact, int8 = boxwood.load(TINY_DETR), boxwood.load(TINY_DETR, precision="int8")
    for model in exact, int8:
        operators = {node.operator for node in model.backend.runner.graph.nodes}
        assert ({"QuantizeLinear", "MatMulInteger"} <= operators) == (model is int8)
    wanted, found = exact.detect(image), int8.detect(image, threshold=0.3)
    assert len(wanted)
    assert (iou(wanted.boxes, found.boxes).max(axis=1) > 0.8).all()


def test_a_converted_model_starts_without_pytorch(folder):
    wanted = boxwood.load(folder).detect(np.zeros((90, 70, 3), np.uint8), threshold=0)
    program = f"""if True:
        import sys, boxwood, numpy
        model = boxwood.load({str(folder)!r}, device="cpu")
        print(model.detect(numpy.zeros((90, 70, 3), "uint8"), threshold=0).boxes.tolist())
        assert not {{"torch", "transformers"}} & set(sys.modules)
    """
    output = subprocess.check_output([sys.executable, "-c", program])
    np.testing.assert_allclose(json.loads(output), wanted.boxes, atol=1e-3)


def test_each_revision_is_converted_once_and_then_needs_no_files(hub, run):
    hub("first")
    assert "Converting some/revised" in run("info", "hf:some/revised").stderr
    assert "Converting" not in run("info", "hf:some/revised").stderr
    hub("second")
    assert "Converting" in run("info", "hf:some/revised").stderr
    hub(None)
    assert "disc, bar" in run("info", "hf:some/revised").stdout


def test_a_folder_is_converted_again_when_it_changes(folder):
    assert boxwood.load(folder).classes == ("disc", "bar")
    config = folder / "config.json"
    config.write_text(config.read_text().replace("disc", "ring"))
    assert boxwood.load(folder).classes == ("ring", "bar")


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
@pytest.mark.usefixtures("on_pytorch")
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
    model = boxwood.load(tmp_path / "padded")
    assert isinstance(model.backend.runner, TorchRunner)  # no graph pads as its processor does
    found = model.detect(image, threshold=0)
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
