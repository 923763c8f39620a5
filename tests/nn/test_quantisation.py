"""int8 graphs. The oracle is the same graph in float32, which PyTorch checked."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import onnx
import pytest
import torch
from generated import TINY, rows_of, scene, train_briefly
from torch import nn

import boxwood
from boxwood.backends.onnx import is_int8
from boxwood.errors import UsageError
from boxwood.io.model_file import read_model_file
from boxwood.io.onnx_file import to_onnx
from boxwood.models.context import TrainContext
from boxwood.models.letterbox import Letterbox
from boxwood.nn.folding import equalise_channels, fold_convolutions
from boxwood.nn.quantisation import (
    measure_ranges,
    quantise,
    quantise_matrix_products,
    stays_in_int8,
)
from boxwood.nn.tracing import trace_graph
from boxwood.runtime.onnx_sessions import create_session
from boxwood.tasks import precision
from boxwood.tasks.loading import on_pytorch

RELEASE_2 = Path(__file__).parents[1] / "golden" / "release_2"
IMAGE = np.asarray(scene(np.random.default_rng(1))[0])


class Pyramid(nn.Module):
    """A stem, a residual depthwise block with channels of very uneven range, and an upsampling."""

    def __init__(self, stem, activation):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, stem, 2, stem // 2), nn.ReLU())
        self.block = nn.Sequential(
            nn.Conv2d(16, 16, 3, 1, 1, groups=16, bias=False),
            nn.BatchNorm2d(16),
            activation,
            nn.Conv2d(16, 16, 1),
        )
        self.coarse, self.predictor = nn.Conv2d(16, 16, 3, 2, 1), nn.Conv2d(16, 4, 3, 1, 1)
        self.block[1].weight.data = torch.logspace(-1, 1, 16)
        self.block[3].weight.data /= self.block[1].weight.data[:, None, None]

    def forward(self, image):
        mean = torch.tensor([124.0, 116, 104])[:, None, None]
        x = self.stem((image.permute(0, 3, 1, 2).float() - mean) / 58)
        x = x + self.block(x)
        return {
            "out": self.predictor(x + nn.functional.interpolate(self.coarse(x), None, 2.0)).flatten(
                2
            )
        }


def traced(stem=3, activation=None):
    torch.manual_seed(0)
    network, size = Pyramid(stem, activation or nn.ReLU()), Letterbox(64, 32)
    graph, arrays = trace_graph(
        network, Pyramid.forward, input_size=size, num_classes=1, checked_output="out"
    )
    images = np.random.default_rng(0).integers(0, 256, (8, 1, 32, 64, 3), np.uint8)
    return graph, graph.tensors(arrays, {}), [{"image": image} for image in images]


def run(graph, tensors, example):
    contents = to_onnx(graph.nodes, tensors, graph.input_types, dict.fromkeys(graph.outputs))
    return create_session(contents).run(None, example)[0]


@pytest.mark.parametrize("stem", [3, 7])
@pytest.mark.parametrize("keep_float", [None, lambda node: False], ids=["predictors", "none"])
def test_an_int8_graph_is_close_to_float32_at_its_borders_too(stem, keep_float):
    graph, tensors, (example, *others) = traced(stem)
    int8, arrays = quantise(graph, tensors, measure_ranges(graph, tensors, others, keep_float))
    expected = run(graph, tensors, example)
    errors = (run(int8, arrays, example) - expected) / expected.std()
    assert 0 < errors.std() < 0.04
    assert np.abs(errors).max() < 0.25
    weights = [array for array in arrays.values() if array.ndim == 4]
    assert sum(array.dtype == np.float32 for array in weights) == (keep_float is None)


def test_no_pair_of_weights_can_saturate_16_bits():
    graph, tensors, examples = traced()
    _, arrays = quantise(graph, tensors, measure_ranges(graph, tensors, examples, lambda _: False))
    dense = [
        array.astype(int)
        for array in arrays.values()
        if array.dtype == np.int8 and array.ndim == 4 < array.shape[1]
    ]
    assert len(dense) == 4
    for weight in dense:
        assert 255 * np.abs(weight[:, ::2] + weight[:, 1::2]).max() < 2**15


def test_a_linear_layer_cannot_saturate_16_bits_either():
    torch.manual_seed(0)
    layer = nn.Linear(96, 8, bias=False)
    nn.init.uniform_(layer.weight, 0.5, 1)
    graph, arrays = trace_graph(
        nn.Sequential(layer),
        lambda network, image: {"out": network(image.flatten(2).float())},
        input_size=Letterbox(32, 32),
        num_classes=0,
        checked_output="out",
    )
    graph, arrays = quantise_matrix_products(graph, graph.tensors(arrays, {}), lambda _: True)
    (weight,) = (array.astype(int) for array in arrays.values() if array.dtype == np.int8)
    assert 255 * np.abs(weight[::2] + weight[1::2]).max() < 2**15
    found = run(graph, arrays, {"image": np.full((1, 32, 32, 3), 255, np.uint8)})
    np.testing.assert_allclose(found.ravel()[:8], 255 * layer.weight.detach().sum(dim=1), rtol=0.01)


def test_folding_and_equalising_keep_the_results_and_even_the_ranges():
    graph, tensors, examples = traced()
    ranges, (nodes, arrays) = (
        measure_ranges(graph, tensors, examples),
        fold_convolutions(graph, tensors),
    )
    arrays, even = equalise_channels(nodes, arrays, ranges, graph.outputs)
    result = run(msgspec.structs.replace(graph, nodes=nodes), arrays, examples[0])
    np.testing.assert_allclose(result, run(graph, tensors, examples[0]), atol=1e-4)
    before, after = (
        max(one[1].max() / np.median(one[1]) for one in r.values()) for r in (ranges, even)
    )
    assert after < before / 2


def test_an_activation_without_an_int8_kernel_is_noticed():
    assert stays_in_int8(traced()[0])
    assert not stays_in_int8(traced(activation=nn.Hardswish())[0])


def calibrated(shapes, **settings):
    model = on_pytorch(boxwood.load(RELEASE_2 / "default.boxwood", threads=1, device="cpu"))
    backend = type(model.backend)(model.backend.network, replace(model.settings, **settings), 1)
    data = boxwood.read_dataset(shapes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(precision, "_MIN_PIXELS", 0)
        model = replace(model, backend=backend)
        return precision.with_int8(model, data.split("train"), data.split("val"), TrainContext())


@pytest.fixture(scope="module")
def int8_file(shapes, tmp_path_factory):
    calibrated(shapes).save(path := tmp_path_factory.mktemp("int8") / "m.boxwood")
    return path


@pytest.mark.parametrize("is_fast", [True, False])
def test_auto_takes_int8_only_on_a_cpu_where_it_is_fast(int8_file, monkeypatch, is_fast):
    monkeypatch.setattr("boxwood.nn.quantisation.has_fast_int8", lambda: is_fast)
    auto, int8, float32 = (
        boxwood.load(int8_file, threads=1, device="cpu", precision=one).detect(IMAGE)
        for one in ("auto", "int8", "float32")
    )
    assert rows_of(int8) != rows_of(float32)
    assert rows_of(auto) == rows_of(int8 if is_fast else float32)
    assert sorted(int8.labels) == sorted(float32.labels) != []
    np.testing.assert_allclose(*(np.sort(one.boxes, axis=0) for one in (int8, float32)), atol=2)


def test_auto_keeps_float32_where_int8_changes_the_results(shapes, monkeypatch):
    def too_narrow(*arguments, **options):
        return {name: one / 20 for name, one in measure_ranges(*arguments, **options).items()}

    monkeypatch.setattr(precision, "measure_ranges", too_narrow)
    model = calibrated(shapes)
    assert model.backend.export_graph()[0].int8_holds is False
    assert not is_int8(model.backend)


@pytest.mark.parametrize("setting", ["int8", "float32", "auto"])
def test_an_export_has_the_precision_that_is_set(int8_file, tmp_path, setting):
    model = boxwood.load(int8_file, threads=1, device="cpu", precision=setting)
    boxwood.export(model, path := tmp_path / "m.onnx")
    onnx.checker.check_model(path, full_check=True)
    operators = {node.op_type for node in onnx.load(path).graph.node}
    assert ("QuantizeLinear" in operators) == (setting == "int8")


def test_saving_again_keeps_the_calibration(int8_file, tmp_path):
    boxwood.load(int8_file, device="cpu", precision="float32").save(path := tmp_path / "m.boxwood")
    assert read_model_file(path)[0].keys() == read_model_file(int8_file)[0].keys()
    assert is_int8(boxwood.load(path, device="cpu", precision="int8").backend)


def test_training_in_int8_returns_the_model_that_it_saves(shapes, tmp_path):
    options = TINY | {"steps": 20, "threads": 1, "precision": "int8"}
    model = train_briefly(shapes, "anchor-free", out=tmp_path / "m.boxwood", **options)
    loaded = boxwood.load(model.files[0], threads=1, device="cpu")
    assert is_int8(loaded.backend)
    assert rows_of(loaded.detect(IMAGE, threshold=0)) == rows_of(model.detect(IMAGE, threshold=0))


@pytest.mark.parametrize("name", ["release_2/anchor-free", "v1/anchor-free", "release_2/rcnn"])
def test_int8_is_refused_for_a_model_that_was_not_calibrated(name):
    with pytest.raises(UsageError, match="int8"):
        boxwood.load(RELEASE_2.parent / f"{name}.boxwood", device="cpu", precision="int8")


@pytest.mark.parametrize("method", ["default", "ssd", "yolo-v1", "rfcn", "mask-rcnn"])
def test_a_threshold_before_nms_gives_the_same_detections(method):
    model = boxwood.load(RELEASE_2 / f"{method}.boxwood", threads=1, device="cpu")
    every = model.predict_raw(IMAGE)
    assert len(model.predict_raw(IMAGE, None)) < len(every)
    for threshold in (None, 0.01, 0.3, 1):
        expected = model.apply_calibration(every, threshold)
        assert rows_of(model.detect(IMAGE, threshold=threshold)) == rows_of(expected)
