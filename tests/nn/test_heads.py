"""Heads as parts: adding one to a network, and released files whose layers have since moved."""

from pathlib import Path

import numpy as np
import pytest
import torch
from generated import TINY, assert_same_detections, scene, train_briefly

import boxwood
from boxwood.catalog import METHODS
from boxwood.io.model_file import read_model_file
from boxwood.methods.detectors import anchor_free
from boxwood.models.context import TrainContext
from boxwood.nn.checkpoint import saved_weights
from boxwood.nn.heads.mask import MaskHead
from boxwood.nn.network import DetectionNetwork
from boxwood.nn.settings import AnchorFreeSettings, NeuralSettings
from boxwood.nn.training import Recipe, prepare_network
from boxwood.nn.transfer import current_name
from boxwood.tasks.loading import on_pytorch

GOLDEN = Path(__file__).parents[1] / "golden"
NETWORKS = [name for name, one in METHODS.items() if isinstance(one.defaults, NeuralSettings)]
RELEASED = [f"release_2/{name}" for name in [*NETWORKS, "default"]]
RELEASED += ["v1/anchor-free", "v1/mask-rcnn"]  # the first release had other layers and names


def with_mask_head(spec):
    boxes = anchor_free.build(spec)
    masks = MaskHead(spec.settings.width, 1, boxes.box_head.strides, spec.num_classes)
    return DetectionNetwork(spec, boxes.backbone, boxes.neck, boxes.box_head, masks=masks)


def test_an_object_head_joins_the_anchor_free_detector(outlined):
    recipe, data = Recipe(with_mask_head, shapes=("masks",)), boxwood.read_dataset(outlined)
    settings = AnchorFreeSettings(**TINY, batch=2)
    backend, sampler = prepare_network(recipe, data, settings, TrainContext())
    network, (images, targets) = backend.network, next(sampler.batches(2, [0], 1))
    network.loss(images, targets)["mask"].backward()
    for part in network.object_heads, network.neck:
        assert any(one.grad is not None and one.grad.any() for one in part.parameters())
    assert {*network.object_heads.parameters()} < {*network.param_groups()[0].parameters}
    found = network.eval().predict(images[:1])
    assert list(found) == ["boxes", "scores", "labels", "masks"]
    assert found["masks"].shape == (len(found["boxes"]), 28, 28)


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_network_runs_on_pytorch_and_gives_all_its_weights_to_start(name, outlined):
    path = GOLDEN / f"{name}.boxwood"
    model, image = boxwood.load(path, threads=1), scene(np.random.default_rng(1))[0]
    on_torch = on_pytorch(model)
    assert_same_detections(*(one.detect(image, threshold=0)[:2] for one in (model, on_torch)))
    saved = saved_weights(read_model_file(path)[0])
    loaded = on_torch.backend.network.state_dict()
    assert (
        {current_name(key) for key in saved} == {current_name(key) for key in loaded} == {*loaded}
    )

    how = {"size": model.settings.size, "rate": 1e-12, "steps": 1, "threads": 1}
    if model.method in ("rcnn", "fast-rcnn"):
        how["proposals"] = 20
    data = boxwood.read_dataset(outlined)
    data = data.rename_classes(dict(zip(data.classes, model.classes, strict=False)))
    continued = train_briefly(data, model.method, start=path, drop_classes=True, **how)
    for key, parameter in continued.backend.network.named_parameters():
        if model.method == "anchor-free" and key.startswith("object_heads"):
            continue  # a head that is new, for the masks that these labels hold
        if model.method != "rcnn" or "box_head" not in key:  # its SVMs are fitted anew
            torch.testing.assert_close(parameter, loaded[key], atol=1e-6, rtol=0, msg=key)


@pytest.mark.parametrize("name", ["v1/anchor-free", "v1/mask-rcnn"])
def test_a_released_network_without_a_graph_exports(name, tmp_path):
    model = boxwood.load(GOLDEN / f"{name}.boxwood", threads=1)
    boxwood.export(model, tmp_path / "model.onnx")
    exported, image = boxwood.load(tmp_path / "model.onnx"), scene(np.random.default_rng(1))[0]
    assert_same_detections(*(one.detect(image) for one in (exported, model)))
