"""A network's model file runs on ONNX Runtime. PyTorch on the same weights is the oracle."""

import json
import subprocess
import sys
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from generated import assert_same_detections, rows_of, scene
from PIL import Image
from safetensors import safe_open

import boxwood
from boxwood.backends.onnx import OnnxBackend, OnnxDetector
from boxwood.errors import MissingExtraError, ModelError
from boxwood.io.model_file import read_model_file, write_model_file
from boxwood.io.onnx_file import to_onnx
from boxwood.io.onnx_graph import Graph, GraphBuilder
from boxwood.learning.calibration import PlattScaling, logistic, logit
from boxwood.nn import tracing
from boxwood.runtime import extras, gpu
from boxwood.runtime.onnx_sessions import create_session
from boxwood.structures.tiling import ANY_SIZE
from boxwood.tasks import loading

V1, V2 = (Path(__file__).parents[1] / "golden" / name for name in ("v1", "v2"))
RELEASE_2 = V1.with_name("release_2")
NETWORK = V2 / "anchor-free.boxwood"
IMAGE = np.asarray(scene(np.random.default_rng(1))[0])


def format_version(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["boxwood"])["format_version"]


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("anchor-free", {"overlap": 0.95}),
        ("anchor-free", {"overlap": 0.9, "overlap_of": "smaller", "tile": 96}),
        ("mask-rcnn", {"overlap": 1}),
        ("mask-rcnn", {"proposals": 1}),
        ("mask-rcnn", {"proposals": 2000, "overlap": 0.99}),  # more than it has anchors
    ],
    ids=str,
)
def test_settings_change_at_load_as_they_do_on_pytorch(method, changes):
    name = f"{method}.boxwood"
    found, expected, unchanged = (
        boxwood.load(folder / name, threads=1, device="cpu", **given).detect(IMAGE, threshold=0)
        for folder, given in [(V2, changes), (V1, changes), (V2, {})]
    )
    assert_same_detections(found, expected)
    assert len(found) != len(unchanged)


def test_a_classifiers_heat_map_is_pytorchs():
    models = (boxwood.load(folder / "cnn.boxwood", device="cpu") for folder in (V1, V2))
    np.testing.assert_allclose(*(m.locate(V1 / "portrait.png", 2).heat for m in models), atol=1e-3)


def test_a_released_network_gains_a_graph_and_keeps_one_copy_of_its_weights(tmp_path):
    released = boxwood.load(V1 / "faster-rcnn.boxwood", threads=1)
    released.save(path := tmp_path / "m.boxwood")
    loaded = boxwood.load(path, device="cpu")
    assert isinstance(loaded.backend, OnnxBackend)
    assert format_version(path) == 2
    assert_same_detections(*(m.detect(IMAGE, threshold=0) for m in (loaded, released)))
    graph, arrays = loaded.backend.export_graph()
    constants, weights = (
        [arrays[name] for name in part] for part in (graph.constants, graph.weights)
    )
    assert sum(a.nbytes for a in constants) < sum(a.nbytes for a in weights) / 10
    assert b"site-packages" not in path.read_bytes()


@pytest.mark.parametrize("method", ["anchor-free", "mask-rcnn", "cnn", "patchcore"])
def test_an_export_is_valid_onnx_and_gives_the_outputs_of_a_released_export(method, tmp_path):
    boxwood.export(RELEASE_2 / f"{method}.boxwood", path := tmp_path / "m.onnx")
    onnx.checker.check_model(path, full_check=True)
    new, old = (create_session(one.read_bytes()) for one in (path, RELEASE_2 / f"{method}.onnx"))
    _, height, width, _ = old.get_inputs()[0].shape
    feed = {"picture": np.array([Image.fromarray(IMAGE).resize((width, height))])}
    assert [one.name for one in new.get_outputs()] == [one.name for one in old.get_outputs()]
    for found, expected in zip(new.run(None, feed), old.run(None, feed), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-3, strict=True)


def test_an_export_calibrates_extreme_scores_as_the_model_does():
    scores = np.array([0, 1e-10, 1e-7, 0.3, 1 - 1e-7, 1], np.float32)
    empty = Graph(32, 32, 1, ["scores"], {}, {}, {}, [])
    builder = GraphBuilder(empty, {"scores": scores, "labels": np.zeros(6, np.int64)})
    name = OnnxDetector.calibrate(builder, [PlattScaling(0.1, 1)])["scores"]
    session = create_session(to_onnx(builder.nodes, builder.arrays, {}, {name: None}))
    expected = logistic(0.1 * logit(scores.astype(float)) + 1)
    np.testing.assert_allclose(session.run(None, {})[0], expected, atol=1e-5)


def test_a_new_graph_follows_the_settings_that_change_at_load(tmp_path):
    boxwood.load(V1 / "mask-rcnn.boxwood").save(path := tmp_path / "m.boxwood")
    counts = set()
    for changes in {}, {"overlap": 1}, {"proposals": 1}, {"proposals": 2000, "overlap": 0.99}:
        found, expected = (
            boxwood.load(one, threads=1, device="cpu", **changes).detect(IMAGE, threshold=0)
            for one in (path, V1 / "mask-rcnn.boxwood")
        )
        assert_same_detections(found, expected)
        counts.add(len(found))
    assert len(counts) == 4
    assert format_version(path) == 2


@pytest.mark.parametrize("part", [np.s_[:40], np.s_[:, :40]], ids=["wide", "tall"])
def test_a_new_graph_leaves_out_the_padding_of_a_narrow_image(part, tmp_path):
    on_pytorch = boxwood.load(V1 / "anchor-free.boxwood", threads=1, device="cpu")
    on_pytorch.save(path := tmp_path / "m.boxwood")
    backend, image = on_pytorch.backend, np.ascontiguousarray(IMAGE[part])
    trimmed, _ = backend.letterbox.apply(image, any_size=True)
    assert trimmed.size < backend.letterbox.apply(image)[0].size
    found = boxwood.load(path, device="cpu").backend.predict(image, ANY_SIZE)
    expected = backend.letterbox.predict(backend._run, image, backend.settings, any_size=True)
    np.testing.assert_allclose(found.boxes[0], expected.boxes[0], atol=0.05)
    np.testing.assert_allclose(found.scores[0], expected.scores[0], atol=1e-3)
    assert boxwood.load(NETWORK, device="cpu").backend.network.any_size_runner is None


def test_a_file_without_a_graph_stays_in_format_1(tmp_path):
    boxwood.load(V1 / "fast-rcnn.boxwood").save(tmp_path / "m.boxwood")
    assert format_version(tmp_path / "m.boxwood") == 1


def test_it_is_saved_again_with_its_changed_settings(tmp_path):
    changed = boxwood.load(NETWORK, device="cpu", overlap=0.95)
    changed.save(tmp_path / "m.boxwood")
    again = boxwood.load(tmp_path / "m.boxwood", device="cpu")
    assert rows_of(again.detect(IMAGE, threshold=0)) == rows_of(changed.detect(IMAGE, threshold=0))
    assert read_model_file(tmp_path / "m.boxwood")[0].keys() == read_model_file(NETWORK)[0].keys()


@pytest.mark.parametrize("fault", ["no exporter", "other results"])
def test_a_network_that_cannot_be_traced_is_saved_for_pytorch(fault, tmp_path, monkeypatch, caplog):
    if fault == "no exporter":
        monkeypatch.delattr(torch.onnx, "export")
    else:
        monkeypatch.setattr(tracing.np, "isclose", lambda *_, **__: False)
    boxwood.load(V1 / "cnn.boxwood").save(path := tmp_path / "m.boxwood")
    assert "will need PyTorch" in caplog.text
    assert format_version(path) == 1
    assert boxwood.load(path).classify(V1 / "portrait.png").name == "target"


def test_a_gpu_takes_the_weights_to_pytorch(monkeypatch):
    assert gpu.uses_gpu("cuda:1")
    assert not gpu.uses_gpu("cpu")
    expected = boxwood.load(V1 / NETWORK.name, threads=1).detect(IMAGE, threshold=0)
    monkeypatch.setattr(loading, "uses_gpu", lambda device: True)
    assert rows_of(boxwood.load(NETWORK, threads=1).detect(IMAGE, threshold=0)) == rows_of(expected)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("graph", None),
        ("graph/num_classes", 3),
        ("graph/width", 4096),
        ("graph/outputs", ["absent"]),
        ("graph/settings", {"absent": "float32"}),
        ("graph/nodes", []),
        ("graph/nodes/-1/0", "com.microsoft.Gather"),
        ("graph/nodes/-1/1", ["absent"]),
        ("graph/nodes/-1/3", {"value": {"location": "weights.bin"}}),
        ("graph/nodes/-1/3", {"axis": 2**70}),
        ("structure/plan/frame/width", 64),
    ],
    ids=json.dumps,
)
def test_an_invalid_graph_is_refused(place, value, tmp_path):
    arrays, metadata = read_model_file(NETWORK)
    *parents, last = (int(k) if k.lstrip("-").isdigit() else k for k in place.split("/"))
    reduce(getitem, parents, metadata)[last] = value
    write_model_file(tmp_path / "bad.boxwood", arrays, metadata)
    with pytest.raises(ModelError, match=r"bad\.boxwood"):
        boxwood.load(tmp_path / "bad.boxwood", device="cpu")


def test_a_network_needs_none_of_the_libraries_that_a_run_only_install_lacks(tmp_path):
    """A large image goes through the scale search or through tiles, and OpenCV's frames are BGR."""
    Image.fromarray(np.tile(IMAGE, (5, 5, 1))).save(tmp_path / "large.png")
    absent = ["torch", "timm", "onnx", *extras._BASE_PACKAGES.keys() - {"google", "onnxruntime"}]
    script = f"""
import sys
sys.modules.update(dict.fromkeys({absent}))
import boxwood, numpy, PIL.Image
from boxwood.cli import app
bgr = numpy.asarray(PIL.Image.open("large.png"))[..., ::-1].copy()
print(len(boxwood.load({str(NETWORK)!r}, tile=160).detect(bgr, bgr=True, threshold=0)))
app(["detect", "large.png", "--model", {str(NETWORK)!r}, "--draw", "drawn", "--out", "a.csv"])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    expected = boxwood.load(V1 / NETWORK.name, tile=160).detect(tmp_path / "large.png", threshold=0)
    assert int(printed.split()[0]) == len(expected) > 25
    assert (tmp_path / "drawn" / "large.png").is_file()


def test_without_pytorch_a_released_network_is_described_and_told_its_remedy(run, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    described = json.loads(run("info", V1 / NETWORK.name, "--set=overlap=0.3", "--json").stdout)
    assert (described["method"], described["settings"]["overlap"]) == ("anchor-free", 0.3)
    with pytest.raises(MissingExtraError, match=r"(?s)no ONNX graph.*\[neural\].*\.save\("):
        boxwood.load(V1 / NETWORK.name)


@pytest.mark.parametrize("path", sorted(V1.glob("*.boxwood")), ids=lambda path: path.stem)
def test_the_card_alone_describes_a_model_as_the_model_does(path):
    assert loading.describe_model(loading.ModelSource(path)) == boxwood.load(path).describe()
