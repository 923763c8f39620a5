"""What the neural methods promise beyond the contract of all methods."""

import json
import re
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from generated import QUICK, TINY, ground, rows_of, scene, tiled, train_briefly, write_shapes
from PIL import Image
from safetensors.torch import save_file

import boxwood
from boxwood.catalog import METHODS
from boxwood.data.demo_set import write_demo_set
from boxwood.errors import DataError, ModelError, UsageError
from boxwood.io.model_file import read_model_file, write_model_file
from boxwood.methods.detectors import (
    anchor_free,
    fast_rcnn,
    faster_rcnn,
    mask_rcnn,
    rcnn,
    retinanet,
    rfcn,
    ssd,
    yolo_v1,
    yolo_v2,
    yolo_v3,
)
from boxwood.models.context import TrainContext
from boxwood.nn import backbone, trainer
from boxwood.nn.matching import Targets
from boxwood.nn.training import mean_ap, prepare_network
from boxwood.runtime import extras
from boxwood.structures.masks import BoxMask
from boxwood.tasks.loading import on_pytorch

NETWORKS = {
    "anchor-free": anchor_free.prepare,
    "retinanet": partial(prepare_network, retinanet.RECIPE),
    "ssd": partial(prepare_network, ssd.RECIPE),
    "yolo-v1": partial(prepare_network, yolo_v1.RECIPE),
    "yolo-v2": partial(prepare_network, yolo_v2.RECIPE),
    "yolo-v3": partial(prepare_network, yolo_v3.RECIPE),
    "rcnn": partial(prepare_network, rcnn.RECIPE),
    "fast-rcnn": partial(prepare_network, fast_rcnn.RECIPE),
    "faster-rcnn": partial(prepare_network, faster_rcnn.RECIPE),
    "rfcn": partial(prepare_network, rfcn.RECIPE),
    "mask-rcnn": partial(prepare_network, mask_rcnn.RECIPE),
}
SETS = [f"--set={key}={value}" for key, value in TINY.items()]


@pytest.fixture(scope="module")
def shapes(outlined):
    return outlined


@pytest.fixture(scope="module")
def network(shapes):
    return boxwood.train(shapes, "anchor-free", threads=1, **QUICK["anchor-free"])


@pytest.fixture(scope="module")
def files(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    network.save(folder / "model.boxwood")
    boxwood.export(network, folder / "model.onnx")
    scene(np.random.default_rng(1))[0].save(folder / "image.jpg")
    return folder


@pytest.fixture(scope="module")
def counter_file(tmp_path_factory):
    """A network that has seen enough backgrounds to have no false positives in a large image."""
    folder = tmp_path_factory.mktemp("counter")
    data, out = write_shapes(folder / "shapes", train=48, val=16), folder / "model.boxwood"
    boxwood.train(data, "anchor-free", out=out, threads=1, **QUICK["anchor-free"])
    return out


def loss_of(method, shapes, boxes, regions=(), proposals=None):
    torch.manual_seed(0)
    defaults = METHODS[method].defaults
    settings = replace(defaults, **{k: v for k, v in TINY.items() if hasattr(defaults, k)})
    backend, sampler = NETWORKS[method](boxwood.read_dataset(shapes), settings, TrainContext())
    network, (images, (own, _)) = backend.network, next(sampler.batches(2, [0], 1))
    boxes, regions = (
        torch.tensor(one, dtype=torch.float32).view(-1, 4) for one in (boxes, regions)
    )
    empty_masks = tuple(BoxMask(np.zeros((8, 8), np.uint8), box, (96, 64)) for box in boxes.numpy())
    labels = torch.zeros(len(boxes), dtype=int)
    targets = [Targets(boxes, labels, regions, own.proposals[:proposals], empty_masks)] * 2
    images, targets = network.collate(images, targets)
    parts = network.loss(images, targets).values()
    loss = sum(parts, torch.zeros((), requires_grad=True))
    loss.backward()
    assert all(p.grad.isfinite().all() for p in network.parameters() if p.grad is not None)
    return loss.item()


@pytest.mark.parametrize("method", NETWORKS)
def test_empty_images_teach_and_ignored_ones_do_not(method, shapes):
    assert loss_of(method, shapes, []) > 0
    assert loss_of(method, shapes, [], regions=[-999, -999, 999, 999]) == 0


@pytest.mark.parametrize("method", NETWORKS)
def test_a_one_pixel_box_with_an_empty_mask_gives_a_finite_loss(method, shapes):
    assert np.isfinite(loss_of(method, shapes, [[0, 0, 1, 1], [31, 31, 32, 32]]))


@pytest.mark.parametrize("method", ["rcnn", "fast-rcnn"])
def test_no_proposals_give_a_finite_loss(method, shapes):
    assert loss_of(method, shapes, [], proposals=0) == 0
    assert np.isfinite(loss_of(method, shapes, [8, 8, 40, 40], proposals=0))


def test_start_pairs_classes_by_name(network, files, shapes):
    data = boxwood.read_dataset(shapes).with_classes(["new", "bar", "disc"])
    start = files / "model.boxwood"
    continued = boxwood.train(data, "anchor-free", start=start, steps=1, size=96, rate=1e-9)
    assert (continued.settings.backbone, continued.settings.start) == (TINY["backbone"], start.name)
    scores = boxwood.evaluate(continued, data).classes
    assert min(scores["bar"].ap50, scores["disc"].ap50) > 0.9


@pytest.mark.parametrize("classes", [["bar"], ["disc", "bar"]])
def test_start_stops_before_it_would_forget_a_class(files, shapes, classes):
    data = boxwood.read_dataset(shapes).with_classes(["bar"]).with_classes(classes)
    how = {"start": files / "model.boxwood", "steps": 1}
    with pytest.raises(DataError, match=r"no boxes of .?disc.*Add labelled images"):
        boxwood.train(data, "anchor-free", **how)
    assert "bar" in boxwood.train(data, "anchor-free", drop_classes=True, **how).classes


@pytest.mark.parametrize(
    ("method", "stop"), [("faster-rcnn", 4), ("yolo-v2", 8), ("rcnn", 4), ("cnn", 4)]
)
@pytest.mark.usefixtures("command_line_ctrl_c")
def test_a_resumed_run_equals_the_unbroken_one(
    method, stop, shapes, portraits, files, tmp_path, monkeypatch
):
    """Step 4 falls among those on cached features, and step 8 after them."""
    data, how = portraits, QUICK[method] | {"steps": 12, "threads": 1}
    if method != "cnn":
        data, how = shapes, how | {"start": files / "model.boxwood", "frozen": 0.6}
    whole = boxwood.train(data, method, **how)
    clip, steps = torch.nn.utils.clip_grad_norm_, []

    def clip_and_interrupt(*arguments):
        steps.append(clip(*arguments))
        if len(steps) == stop:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", clip_and_interrupt)
    boxwood.train(data, method, checkpoint=tmp_path / "state", **how)
    resumed = boxwood.train(data, method, checkpoint=tmp_path / "state", resume=True, **how)
    assert len(steps) == 12
    assert resumed.card.training["curve"] == whole.card.training["curve"]
    np.testing.assert_equal(resumed.backend.export(), whole.backend.export())


def test_the_default_pretrained_recipe_learns_coins_and_counts_them_in_a_mosaic(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", None
    )  # its weights are in the package
    data = boxwood.read_dataset(write_demo_set(tmp_path))
    model = boxwood.train(data, steps=200, threads=1)
    assert (model.method, model.settings.pretrained) == ("anchor-free", True)
    assert boxwood.evaluate(model, data, split="test").figures["ap50"] > 0.9

    scenes = [sample for sample in data if "test" in sample.path.name][:9]
    mosaic = np.vstack([np.hstack([one.read() for one in scenes[n::3]]) for n in range(3)])
    coins = sum(len(sample.truth) for sample in scenes)
    assert len(model.detect(mosaic)) == pytest.approx(coins, rel=0.15)


@pytest.mark.parametrize("stride", [8, 16])
def test_the_pretrained_detector_finds_objects_before_any_training(shapes, stride):
    data = boxwood.read_dataset(shapes).rename_classes({"disc": "thing", "bar": "thing"})
    settings = replace(METHODS["anchor-free"].defaults, stride=stride, shapes="boxes")
    backend, _ = anchor_free.prepare(data, settings, TrainContext())
    backend.network.eval()
    assert mean_ap(backend, data) > 0.5


def test_a_released_anchor_free_model_can_be_trained_further(shapes):
    start = Path(__file__).parents[1] / "golden" / "v1" / "anchor-free.boxwood"
    continued = boxwood.train(shapes, "anchor-free", start=start, steps=1, size=96, rate=1e-9)
    released = boxwood.evaluate(boxwood.load(start), shapes).ap50
    assert boxwood.evaluate(continued, shapes).ap50 == pytest.approx(released, abs=0.05)


def test_an_export_tiles_a_mosaic_as_its_model_does(counter_file, tmp_path):
    rng = np.random.default_rng(3)
    mosaic = np.vstack([np.hstack([scene(rng)[0] for _ in range(5)]) for _ in range(5)])
    stored = boxwood.load(counter_file)
    boxwood.export(stored, export := tmp_path / "model.onnx")
    for model in on_pytorch(stored), stored, boxwood.load(export):
        assert np.bincount(model.detect(mosaic).labels) == pytest.approx([25, 25], abs=2)
    assert len(boxwood.load(export, tile=0).detect(mosaic)) < 25


def test_start_remembers_what_the_earlier_model_saw(files, shapes):
    how = {"split": "test", "val": "train", "steps": 1, "start": files / "model.boxwood"}
    continued = boxwood.train(shapes, "anchor-free", **how)
    assert "trained on 16 of these 16" in continued.card.validation["notes"][0]
    assert "trained on 16" in boxwood.evaluate(continued, shapes, split="train").notes[0]


def test_small_objects_in_a_large_image_are_all_counted(counter_file, tmp_path):
    rng, large = np.random.default_rng(2), ground(np.random.default_rng(0), 1280, 960)
    for x, y in np.ndindex(8, 10):
        large.paste(scene(rng)[0], (160 * x, 96 * y))
    # In the halved image, this tiny network takes some groups of objects for one large object.
    model = tiled(counter_file, max_size=70)
    boxwood.export(model, tmp_path / "tiled.onnx")
    for one in model, boxwood.load(tmp_path / "tiled.onnx", max_size=70):
        assert np.bincount(one.detect(large).labels) == pytest.approx([80, 80], abs=2)


def test_weights_that_cannot_be_fetched_can_come_from_a_folder(shapes, tmp_path, monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "snapshot_download", unreachable)
    how = TINY | {"pretrained": True, "steps": 2, "frozen": 1}
    with pytest.raises(ModelError, match="--set weights=FOLDER"):
        boxwood.train(shapes, "anchor-free", **how)
    given = timm.create_model(TINY["backbone"]).state_dict()
    save_file(given, tmp_path / "model.safetensors")
    train_briefly(shapes, "anchor-free", weights=tmp_path, **how).save(tmp_path / "m.boxwood")
    (tmp_path / "model.safetensors").unlink()
    loaded = on_pytorch(
        boxwood.load(tmp_path / "m.boxwood")
    ).backend.network.backbone.body.state_dict()
    assert torch.equal(loaded["layer4.0.conv1.weight"], given["layer4.0.conv1.weight"])


def test_ctrl_c_saves_a_model_and_resume_finishes_it(run, shapes, monkeypatch):
    command = ["train", shapes, "--out", "m.boxwood", "--steps", 60, "--json", *SETS]
    step = trainer.Trainer._step
    run(*command)
    earlier = Path("m.boxwood").read_bytes()

    def interrupted(self):
        if self.state.step == 30:
            raise KeyboardInterrupt
        step(self)

    with monkeypatch.context() as patch:
        patch.setattr(trainer.Trainer, "_step", interrupted)
        run(*command, status=130)
    assert Path("m.boxwood").read_bytes() == earlier
    assert "interrupted at 50%" in run("info", "m-2.boxwood").stdout
    assert "unfinished training" in run(*command, status=2).stderr
    resumed = run(*command, "--resume")
    assert "Resuming at 50%" in resumed.stderr
    assert json.loads(resumed.stdout)["training"]["steps"] == 60
    assert "nothing to resume" in run(*command, "--resume", status=1).stderr


def test_without_the_extra_the_install_command_is_given(run, shapes, files, monkeypatch):
    absent, find_spec = {"torch", "onnxruntime"}, extras.find_spec
    monkeypatch.setattr(extras, "find_spec", lambda n: None if n in absent else find_spec(n))
    assert "boxwood[neural]" in run("train", shapes, "--method", "ssd", status=1).stderr
    assert "pip install onnxruntime" in run("info", files / "model.onnx", status=1).stderr
    assert "Method: acf" in run("train", shapes, "--set=trees=8", "--set=samples=100").stderr


@pytest.mark.parametrize(
    "options", [["--method=acf", "--steps=5"], ["--steps=5", "--minutes=1"], ["--device=abacus"]]
)
def test_options_that_cannot_apply_are_refused(run, shapes, options):
    run("train", shapes, *options, status=2)


def test_an_exported_file_runs_without_torch(network, files):
    script = (
        "import sys; sys.modules['torch'] = None; import boxwood;"
        "print(len(boxwood.load('model.onnx').detect('image.jpg')))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=files)
    assert int(printed) == len(network.detect(files / "image.jpg")) == 2


def test_the_documented_onnx_runtime_program_agrees(network, files, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "guides" / "deployment.md").read_text(
        encoding="utf-8"
    )
    monkeypatch.chdir(files)
    names = {}
    exec(re.search(r"```python\n(import json.*?)```", page, re.DOTALL)[1], names)
    boxes, _, labels = rows_of(network.detect(Image.open("image.jpg")))
    found = sorted(names["found"], key=lambda row: -row[1])
    assert [row[0] for row in found] == [network.classes[label] for label in labels]
    np.testing.assert_allclose([row[2] for row in found], boxes, atol=0.5)


def test_an_export_that_disagrees_is_not_written(network, tmp_path, monkeypatch):
    monkeypatch.setattr("boxwood.tasks.detection._BOX_TOLERANCE", -1)
    with pytest.raises(ModelError, match="not written"):
        boxwood.export(
            network, tmp_path / "m.onnx", [np.asarray(scene(np.random.default_rng(1))[0])]
        )
    assert not any(tmp_path.iterdir())


def test_a_damaged_or_fixed_onnx_file_says_so(files, tmp_path):
    (tmp_path / "cut.onnx").write_bytes((files / "model.onnx").read_bytes()[:5000])
    with pytest.raises(ModelError, match="not a whole ONNX file"):
        boxwood.load(tmp_path / "cut.onnx")
    with pytest.raises(UsageError, match="overlap is fixed"):
        boxwood.load(files / "model.onnx", overlap=0.3)


def test_the_report_has_the_training_curve(network, shapes, tmp_path):
    boxwood.evaluate(network, shapes, report=tmp_path / "report.html")
    assert 'id="series-loss-0"' in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_released_model_on_misread_strides_opens_with_them(shapes, tmp_path, monkeypatch):
    """The first release read DLA's strides 4, 8 and 16. It wrote no `measured_strides` or graph."""
    extractor, path = backbone._feature_extractor, tmp_path / "old.boxwood"
    with monkeypatch.context() as patch:
        patch.setattr(backbone, "_feature_extractor", lambda *given: extractor(*given[:3], False))
        how = TINY | {"backbone": "dla46_c", "steps": 2, "threads": 1, "shapes": "boxes"}
        old = train_briefly(shapes, "anchor-free", **how)
    old.save(path)
    arrays, metadata = read_model_file(path)
    del metadata["structure"]["plan"]["measured_strides"], metadata["graph"]
    write_model_file(path, arrays, metadata)

    loaded, image = boxwood.load(path, threads=1), scene(np.random.default_rng(1))[0]
    assert loaded.backend.network.backbone.body.feature_info.reduction() == [4, 8, 16]
    assert rows_of(loaded.detect(image, threshold=0)) == rows_of(old.detect(image, threshold=0))
    with pytest.raises(ModelError, match="Train without start="):
        boxwood.train(shapes, "anchor-free", start=path, steps=1)
