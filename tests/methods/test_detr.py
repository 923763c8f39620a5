"""What is particular to `detr`. The detector contract covers the rest."""

import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from generated import QUICK, TINY_DETR, rows_of, scene, train_briefly
from random_detectors import save_tiny
from transformers.loss.loss_for_object_detection import HungarianMatcher

import boxwood
from boxwood.backends.onnx import OnnxDetector
from boxwood.data.tile_cache import TileCache
from boxwood.errors import Cancelled, DataError, ModelError, UsageError
from boxwood.io.model_file import read_model_file, write_model_file
from boxwood.methods.detectors import detr_training
from boxwood.methods.detectors.detr_network import hungarian_match, set_loss
from boxwood.models.letterbox import Letterbox
from boxwood.nn.matching import Targets
from boxwood.nn.settings import DetrSettings
from boxwood.tasks.loading import on_pytorch

IMAGE, _ = scene(np.random.default_rng(1))
NO_REGIONS = torch.zeros(0, 4)


def train(data, **changes):
    return train_briefly(data, "detr", threads=1, **QUICK["detr"] | {"views": 1} | changes)


@pytest.fixture(scope="module")
def probe(shapes):
    return train(shapes, fine_tune=False)


@pytest.fixture
def probe_file(probe, tmp_path):
    probe.save(tmp_path / "probe.boxwood")
    return tmp_path / "probe.boxwood"


@pytest.mark.parametrize("kind", ["Detr", "ConditionalDetr", "DeformableDetr", "DFine", "Yolos"])
def test_any_architecture_trains_and_loads_without_its_folder(kind, shapes, tmp_path, monkeypatch):
    start = save_tiny(tmp_path / "start", kind)
    model = train(shapes, start=start, size=96, steps=2)
    assert model.card.training.get("steps") == (None if kind == "Yolos" else 2)  # it has no decoder
    model.save(tmp_path / "model.boxwood")
    assert model.backend.export_graph()[0].outputs == ["boxes", "scores", "labels"]
    shutil.rmtree(start)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("used the network"))
    loaded = boxwood.load(tmp_path / "model.boxwood", threads=1)
    assert isinstance(loaded.backend, OnnxDetector)
    before, after = (rows_of(on_pytorch(one).detect(IMAGE, threshold=0)) for one in (model, loaded))
    assert before == after
    assert str(tmp_path).encode() not in (tmp_path / "model.boxwood").read_bytes()


@pytest.mark.parametrize("kind", ["Detr", "Yolos"], ids=["masked", "stretched"])
@pytest.mark.parametrize("shape", [(200, 400), (400, 200)])
def test_boxes_are_fractions_of_the_image_and_not_of_its_padding(kind, shape, shapes, tmp_path):
    start = save_tiny(tmp_path, kind)
    model = train(shapes, start=start, size=96, fine_tune=False)
    last = model.backend.network.transformer.bbox_predictor.layers[-1]
    last.weight.data.zero_()
    last.bias.data = torch.tensor([0.5, 0.25, 0.5, 0.25]).logit()
    found = model.detect(np.zeros((*shape, 3), np.uint8), threshold=0)
    expected = np.multiply([0.25, 0.125, 0.75, 0.375], shape[::-1] * 2)
    np.testing.assert_allclose(found.boxes[0], expected, atol=0.01)


def test_augmented_boxes_stay_on_their_objects(shapes):
    cache, rng = TileCache(boxwood.read_dataset(shapes).samples[:2]), np.random.default_rng(0)
    views = detr_training.letterboxed_views(
        cache, cache.tiles, Letterbox(128, 96), DetrSettings(mirror=True), rng
    )
    for _ in range(12):
        _, view = next(views)
        red = np.argwhere(view.rgb[..., 0] > 2.5 * view.rgb[..., 1] + 20)[:, ::-1]
        (disc,) = view.truth.boxes[view.truth.labels == 0]
        np.testing.assert_allclose([*red.min(axis=0), *red.max(axis=0) + 1], disc, atol=3)


def test_matching_is_that_of_transformers():
    generator = torch.Generator().manual_seed(0)
    scores = torch.rand(30, 3, generator=generator).softmax(dim=1)
    centred = 0.1 + 0.4 * torch.rand(38, 4, generator=generator)
    corners = torch.cat(
        [centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2], 1
    )
    labels = torch.arange(8) % 3
    ((queries, objects),) = HungarianMatcher(1, 5, 2)(
        {"logits": scores.log()[None], "pred_boxes": centred[None, :30]},
        [{"class_labels": labels, "boxes": centred[30:]}],
    )
    targets = Targets(100 * corners[30:], labels, NO_REGIONS)
    rows = hungarian_match(scores, 100 * corners[:30], targets, 100)
    assert rows[queries].tolist() == objects.tolist()
    assert (rows >= 0).sum() == 8


def test_a_query_in_an_ignore_region_costs_nothing():
    boxes = torch.tensor([[[0.0, 0, 10, 10], [50, 50, 60, 60]]])
    logits = torch.full((1, 2, 1), 20.0)

    def loss(regions):
        targets = Targets(boxes[0, :1], torch.tensor([0]), regions)
        return sum(set_loss(logits, boxes, [targets], 100).values()).item()

    assert loss(NO_REGIONS) == pytest.approx(20, abs=1e-3)
    assert loss(torch.tensor([[40.0, 40, 90, 90]])) == pytest.approx(0, abs=1e-3)


def test_fine_tuning_is_kept_only_if_validation_improves(probe, shapes):
    spoilt, tuned = train(shapes, rate=1, steps=3), train(shapes, rate=2e-3, steps=40, views=8)
    assert not spoilt.card.training["chosen"]["fine_tuned"]
    np.testing.assert_equal(spoilt.backend.export(), probe.backend.export())
    assert tuned.card.training["chosen"]["fine_tuned"]
    assert tuned.card.validation["ap"] > probe.card.validation["ap"]


def test_a_resumed_training_ends_as_an_unbroken_one(shapes, tmp_path):
    def cancel(event):
        if event.stage == "Training" and event.done >= 50:
            raise Cancelled

    how = {"steps": 6, "checkpoint": tmp_path / "state"}
    assert train(shapes, on_event=cancel, **how).card.is_interrupted
    resumed, unbroken = train(shapes, resume=True, **how), train(shapes, steps=6)
    assert resumed.card.training["curve"][-1] == unbroken.card.training["curve"][-1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "bert"}, "parts do not fit"),
        ({"decoder_layers": 10**9}, "decoder_layers is over"),
        ({"decoder_ffn_dim": 10**9}, "larger network"),
        ({"backbone_config": {"model_type": "timm_backbone", "backbone": "hf-hub:a/b"}}, "timm"),
    ],
)
def test_a_stored_configuration_is_checked(probe_file, change, cause):
    arrays, metadata = read_model_file(probe_file)
    metadata["structure"]["transformer"] |= change
    write_model_file(probe_file, arrays, metadata)
    with pytest.raises(ModelError, match=cause):
        on_pytorch(boxwood.load(probe_file))


def test_a_stored_configuration_cannot_name_code(probe, probe_file):
    arrays, metadata = read_model_file(probe_file)
    metadata["structure"]["transformer"] |= {
        "auto_map": {"AutoModelForObjectDetection": "own.Model"},
        "attn_implementation": "no-such-kernel",
        "quantization_config": {"quant_method": "none"},
    }
    write_model_file(probe_file, arrays, metadata)
    loaded = on_pytorch(boxwood.load(probe_file, threads=1))
    assert rows_of(loaded.detect(IMAGE)) == rows_of(probe.detect(IMAGE))


def test_the_graph_reads_the_files_own_weights_and_settings(probe, probe_file):
    arrays, _ = read_model_file(probe_file)
    weights = sum(array.nbytes for array in probe.backend.export()[0].values())
    assert sum(array.nbytes for array in arrays.values()) < 1.5 * weights  # a copy would double it
    loose, tight = (boxwood.load(probe_file, overlap=overlap) for overlap in (1, 0.01))
    assert len(loose.detect(IMAGE, threshold=0)) > len(tight.detect(IMAGE, threshold=0))


def test_int8_is_as_accurate_and_runs_without_pytorch(probe, shapes, tmp_path):
    model, path = train(shapes, fine_tune=False, precision="int8"), tmp_path / "int8.boxwood"
    assert model.card.validation["ap50"] > probe.card.validation["ap50"] - 0.05
    model.save(path)
    program = f"""if True:
        import sys, boxwood, numpy
        model = boxwood.load({str(path)!r}, device="cpu")
        model.detect(numpy.zeros((90, 70, 3), "uint8"))
        assert model.backend.network.is_int8 and "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_auto_continues_from_a_detr_model_and_keeps_its_classes(probe_file, shapes):
    assert train_briefly(shapes, "auto", start=probe_file, steps=1, views=1).method == "detr"
    with pytest.raises(DataError, match="would forget"):
        train(boxwood.read_dataset(shapes).drop_classes("bar"), start=probe_file)


def test_what_it_cannot_do_is_refused(shapes, model_file):
    with pytest.raises(ModelError, match="is not a whole detr model"):
        train(shapes, start=model_file)
    with pytest.raises(UsageError, match="one machine"):
        train(shapes, cluster="local")
    with pytest.raises(UsageError, match="cannot be used"):
        train(shapes, device="abacus")


def test_tiles_and_images_without_objects(shapes):
    data = boxwood.read_dataset(shapes).split("train")
    emptied = [replace(sample, truth=sample.truth[:0]) for sample in data.samples[:2]]
    model = train(data.subset([*emptied, *data.samples[2:]]), tile=128, steps=2)
    assert model.card.training["chosen"]["views"] > 16
    assert model.card.validation["ap50"] > 0.2


def test_it_is_compared_and_teaches(run, shapes):
    settings = "--set", f"start={TINY_DETR}", "--set", "views=1"
    run("compare", shapes, "--methods", "detr", "--steps", 2, "--out", "models", *settings)
    run("label", shapes / "images" / "test", "--model", "models/detr.boxwood", "--out", "taught")
    assert boxwood.read_dataset(Path("taught")).box_count >= 4
