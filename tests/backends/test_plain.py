"""Plain exports give Boxwood's answers in OpenCV, OpenVINO and ncnn."""

import json
import re
import shutil
import subprocess
import sysconfig
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image
from torch import manual_seed

import boxwood
from boxwood.backends import plain_export
from boxwood.errors import ModelError, UsageError
from boxwood.learning.calibration import PlattScaling
from boxwood.models.context import Hardware
from boxwood.nn.cnn_network import build_classifier
from boxwood.nn.settings import CnnSettings

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests" / "golden"
DETECTORS = "default", "anchor-free", "retinanet", "ssd", "yolo-v1", "yolo-v2", "yolo-v3"
ANOMALY_DETECTORS = "patchcore", "flow", "vae", "gan"
RUNTIMES = "opencv", "openvino", "ncnn"

_SECTION = (ROOT / "docs/guides/deployment.md").read_text("utf-8").partition("## Plain export")[2]
PREPARE, OPENCV, FINISH, OPENVINO, NCNN = [
    part
    for block in re.findall(r"```python\n(.*?)```", _SECTION, re.DOTALL)
    for part in re.split(r"(?=# Run the network|# Apply the thresholds)", block)
]


def released(name):
    return boxwood.load(GOLDEN / "release_2" / f"{name}.boxwood", threads=1)


def summary_of(path):
    return json.loads(Path(path).read_bytes().splitlines()[-1])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Gives the plain export of a released model."""

    @cache
    def export(name):
        path = tmp_path_factory.mktemp("plain") / "plain.onnx"
        boxwood.export(released(name), path, plain=True)
        return path

    return export


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted_image(source, path):
    """Save an image at the size of a graph's input, so that no resizing can differ."""
    summary = summary_of(path)
    image = Image.open(source).convert("RGB").resize((summary["width"], summary["height"]))
    image.save("image.jpg", "PNG")
    return np.asarray(image)


def prepare(runtime):
    """Skip the test if the runtime is missing, and convert plain.onnx if it needs that."""
    if runtime != "opencv":
        pytest.importorskip(runtime)
    if runtime == "ncnn":
        pnnx = Path(sysconfig.get_path("scripts"), "pnnx")
        subprocess.run([pnnx, "plain.onnx", "fp16=0"], check=True, capture_output=True)


def outputs_in(runtime, rgb, names):
    """The flattened outputs of plain.onnx, whose `names` are in the graph's order."""
    prepare(runtime)
    blob = cv2.dnn.blobFromImage(rgb)
    if runtime == "opencv":
        net = cv2.dnn.readNet("plain.onnx")
        net.setInput(blob)
        outputs = net.forward(names)
    elif runtime == "openvino":
        import openvino

        net = openvino.compile_model("plain.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        outputs = net(blob).to_tuple()
    else:
        import ncnn

        net = ncnn.Net()
        assert net.load_param("plain.ncnn.param") == net.load_model("plain.ncnn.bin") == 0
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(blob[0]).clone())
        outputs = [extractor.extract(f"out{index}")[1] for index in range(len(names))]
    return [np.array(output).ravel() for output in outputs]


def run_example(runtime):
    prepare(runtime)
    variables = {}
    middle = {"opencv": OPENCV, "openvino": OPENVINO, "ncnn": NCNN}[runtime]
    exec(PREPARE + middle + FINISH, variables)
    return variables["found"]


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("name", DETECTORS)
def test_the_manuals_example_finds_what_boxwood_does(name, runtime, exported):
    rgb = fitted_image(GOLDEN / "v1" / "scene.png", shutil.copy(exported(name), "."))
    expected = released(name).detect(rgb)
    assert len(expected)
    names, scores, boxes = zip(*run_example(runtime), strict=True)
    corners = np.array([(x, y, x + width, y + height) for x, y, width, height in boxes])
    assert list(names) == [expected.classes[label] for label in expected.labels]
    np.testing.assert_allclose(scores, expected.scores, atol=1e-3)
    np.testing.assert_allclose(corners.clip(0, rgb.shape[1::-1] * 2), expected.boxes, atol=0.05)


def test_the_example_takes_any_size_and_an_empty_scene(exported):
    shutil.copy(exported("default"), ".")
    Image.open(GOLDEN / "v1" / "scene.png").resize((701, 503)).save("image.jpg")
    expected = released("default").detect("image.jpg")
    boxes = [(x, y, x + w, y + h) for _, _, (x, y, w, h) in run_example("opencv")]
    np.testing.assert_allclose(sorted(boxes), sorted(expected.boxes.tolist()), atol=5)
    Image.new("RGB", (90, 300), (120, 120, 120)).save("image.jpg")
    assert run_example("opencv") == []


def assert_classifies_alike(model, runtime):
    rgb = fitted_image(GOLDEN / "v1" / "portrait.png", "plain.onnx")
    expected, names = model.classify(rgb), ["probabilities", "heat", "novelty"]
    probabilities, heat, *novelty = outputs_in(runtime, rgb, names[: 3 if expected.novelty else 2])
    np.testing.assert_allclose(probabilities, expected.probabilities, atol=1e-3)
    expected_heat = np.ravel([model.backend.heat(rgb, label) for label in range(3)])
    np.testing.assert_allclose(heat, expected_heat, atol=1e-3 * np.abs(expected_heat).max())
    np.testing.assert_allclose(np.ravel(novelty), expected.novelty or [], atol=1e-3)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_classifier_gives_its_answers(runtime, exported):
    shutil.copy(exported("cnn"), ".")
    assert_classifies_alike(released("cnn"), runtime)


def test_opencv_reads_the_gates_of_a_mobilenet_v3():
    """It took a HardSigmoid gate for a HardSwish, and gave wrong answers without an error."""
    manual_seed(0)
    settings = CnnSettings(backbone="mobilenetv3_small_050", pretrained=False, size=64)
    backend = build_classifier(settings, 3, Hardware(1, "cpu"), load_pretrained=False)
    model = replace(released("cnn"), backend=backend)
    boxwood.export(model, "plain.onnx", plain=True)
    assert_classifies_alike(model, "opencv")


@pytest.mark.parametrize("runtime", ["opencv", "openvino"])
@pytest.mark.parametrize("name", ANOMALY_DETECTORS)
def test_an_anomaly_detector_gives_its_answers(name, runtime, exported):
    rgb = fitted_image(GOLDEN / "v2" / "plate.png", shutil.copy(exported(name), "."))
    expected = released(name).inspect(rgb)
    scores, maps = outputs_in(runtime, rgb, ["scores", "maps"])
    np.testing.assert_allclose(scores, [expected.score], atol=1e-3)
    np.testing.assert_allclose(maps, expected.heat.ravel(), atol=1e-3)


@pytest.mark.parametrize("name", [*DETECTORS, "cnn", *ANOMALY_DETECTORS])
def test_the_graph_is_standard_with_fixed_shapes_and_floats(name, exported):
    onnx.checker.check_model(exported(name), full_check=True)
    graph = onnx.shape_inference.infer_shapes(onnx.load(exported(name))).graph
    operators = {node.op_type for node in graph.node}
    assert not operators & {"NonMaxSuppression", "NonZero", "Shape", "Cast", "QuantizeLinear"}
    for value in *graph.input, *graph.value_info, *graph.output:
        assert all(side.dim_value > 0 for side in value.type.tensor_type.shape.dim), value.name
    for value in *graph.input, *graph.output:
        assert value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT


@pytest.mark.parametrize("name", ["default", "retinanet"])
def test_boxwood_runs_a_plain_detector(name, exported):
    scene = GOLDEN / "v1" / "scene.png"
    found, expected = boxwood.load(exported(name)).detect(scene), released(name).detect(scene)
    assert found.labels.tolist() == expected.labels.tolist() != []
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)


def test_the_command_exports_a_file_of_the_first_release_with_its_settings(run):
    source = GOLDEN / "v1" / "anchor-free.boxwood"
    run("export", source, "plain.onnx", "--plain", "--set", "overlap=0.25")
    summary, model = summary_of("plain.onnx"), boxwood.load(source)
    assert dict(zip(summary["classes"], summary["thresholds"], strict=True)) == model.thresholds
    assert summary["overlap"] == 0.25


def test_the_last_line_has_any_names_and_no_threshold_below_the_networks_own():
    model, classes = released("anchor-free"), ("clé\r\n", '螺丝 "}\u2028')
    fits = PlattScaling(threshold=0.001), PlattScaling(threshold=0.4)
    model = replace(model, card=replace(model.card, classes=classes, calibrations=fits))
    boxwood.export(model, "plain.onnx", plain=True)
    assert summary_of("plain.onnx")["classes"] == list(classes)
    assert summary_of("plain.onnx")["thresholds"] == pytest.approx([0.02, 0.4])


def test_a_damaged_file_is_refused(exported):
    contents = bytearray(exported("default").read_bytes())
    weights = max(onnx.load(exported("default")).graph.initializer, key=lambda t: len(t.raw_data))
    contents[contents.index(weights.raw_data)] ^= 1
    Path("damaged.onnx").write_bytes(contents)
    with pytest.raises(ModelError, match="is damaged"):
        boxwood.load("damaged.onnx")


def test_a_graph_that_disagrees_is_not_kept(monkeypatch):
    monkeypatch.setattr(plain_export, "as_planes", lambda x: np.zeros((1, 3, *x.shape[1:3]), "f"))
    with pytest.raises(ModelError, match="match the original"):
        boxwood.export(released("default"), "plain.onnx", plain=True)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["faster-rcnn", "rfcn", "mask-rcnn", "acf", "lstm"])
def test_what_cannot_be_plain_is_refused_by_name(name):
    with pytest.raises(UsageError, match=f"^{name} cannot be exported as a plain .*: anchor-free"):
        boxwood.export(released(name), "plain.onnx", plain=True)
