"""Semantic segmentation, from masks to scores, files and exports."""

import csv
import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from generated import QUICK
from PIL import Image
from pycocotools import mask as coco_mask
from regions import marked_scene, save, write_regions
from sklearn import metrics

import boxwood
from boxwood.errors import DataError, OutputError, UsageError

GOLDEN = Path(__file__).parents[1] / "golden"
MODEL = GOLDEN / "v3" / "unet.boxwood"  # trained on `write_regions`; it needs no PyTorch


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_regions(tmp_path_factory.mktemp("regions"), train=12, val=3, test=3)


@pytest.fixture(scope="module")
def segmenter():
    return boxwood.load(MODEL, threads=1)


def pixels_of(folder):
    return np.array([Image.open(path) for path in sorted(folder.iterdir())]).ravel()


def test_scores_are_scikit_learns(run, data):
    run("segment", data / "test/images", "--model", MODEL, "--masks", "found")
    truth, found = pixels_of(data / "test/masks"), pixels_of(Path("found"))
    pair = truth[truth != 255], found[truth != 255]
    for given in ["--model", MODEL], ["--predictions", "found"]:
        scores = json.loads(run("eval", data, *given, "--json").stdout)
        assert list(scores["classes"]) == ["background", "patch", "line"]
        assert scores["miou"] == pytest.approx(metrics.jaccard_score(*pair, average="macro"))
        assert scores["pixel_accuracy"] == pytest.approx(metrics.accuracy_score(*pair))
        for key, oracle in [
            ("iou", metrics.jaccard_score),
            ("dice", metrics.f1_score),
            ("precision", metrics.precision_score),
            ("recall", metrics.recall_score),
        ]:
            values = [row[key] for row in scores["classes"].values()]
            assert values == pytest.approx(oracle(*pair, average=None))
    assert scores["miou"] > 0.8
    assert "Mean IoU" in run("eval", data, "--predictions", "found", "--report", "a.html").stdout
    assert Path("a.html").read_text("utf-8").count("<image ") == 9


def test_the_files_hold_what_python_gives(run, segmenter):
    pixels, labels = marked_scene(np.random.default_rng(5))
    save(Path("=a.png"), pixels)
    result = segmenter.segment(pixels, pixel_size=0.5)
    patch, line = result.measurements.values()
    assert patch.area == pytest.approx((labels == 1).sum() / 4, rel=0.1)
    assert (patch.length, line.width) == (None, pytest.approx(2.5, rel=0.2))
    for name in "a.csv", "a.csv", "a.jsonl", "a.jsonl":  # a run replaces its own files
        options = ["--out", name, "--masks", "masks", "--draw", "drawn", "--pixel-size", 0.5]
        run("segment", "=a.png", "--model", MODEL, *options)
    first, second = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert (first["file_name"], first["class"], first["length_mm"]) == ("'=a.png", "patch", "")
    assert float(first["area_mm2"]) == patch.area
    assert float(second["length_mm"]) == pytest.approx(line.length, rel=1e-5)
    runs = json.loads(Path("a.jsonl").read_text())["regions"][1]["segmentation"]
    np.testing.assert_array_equal(coco_mask.decode(runs), result.mask("line"))
    np.testing.assert_array_equal(Image.open("masks/=a.png"), result.labels)
    np.testing.assert_array_equal(Image.open("drawn/=a.png"), result.draw())
    assert "mm long" in run("segment", "=a.png", "--model", MODEL, "--pixel-size", 0.5).stdout


def test_each_class_is_a_detection_of_supervision(segmenter):
    pixels = marked_scene(np.random.default_rng(5))[0]
    result = segmenter.segment(pixels)
    found = result.to_supervision()
    assert found.area.tolist() == [region.area for region in result.measurements.values()]
    assert found.xyxy[1, [0, 2]].tolist() == [0, 160]
    assert len(segmenter.with_threshold(1).segment(pixels * 0 + 120).to_supervision()) == 0


def test_masks_replace_neither_labels_nor_inputs(tmp_path, data, segmenter):
    test = shutil.copytree(data / "test", tmp_path / "test")
    with pytest.raises(OutputError, match="is not a mask"):
        boxwood.segment(test / "images", segmenter, masks=test / "masks").finish()
    with pytest.raises(OutputError, match="overwrite an input"):
        boxwood.segment(test / "images", segmenter, masks=test / "images", force=True).finish()
    for split in "test", "val":  # other images of the same names
        boxwood.segment(data / split / "images", segmenter, masks=tmp_path / "out").finish()
    assert len(list((tmp_path / "out").iterdir())) == 6


def test_each_frame_of_a_video_gets_a_mask_and_rows(tmp_path, segmenter):
    with av.open(str(tmp_path / "v.mp4"), "w") as video:
        stream = video.add_stream("mpeg4", rate=5, width=160, height=96)
        for seed in range(3):
            pixels = marked_scene(np.random.default_rng(seed))[0]
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        video.mux(stream.encode())
    outputs = {"out": tmp_path / "v.csv", "masks": tmp_path / "m", "draw": tmp_path / "d"}
    for _ in range(2):
        assert boxwood.segment(tmp_path / "v.mp4", segmenter, **outputs).finish().frames == 3
    names = sorted(path.name for path in outputs["masks"].iterdir())
    assert names == [f"v_frame00000{number}.png" for number in range(3)]
    rows = csv.DictReader(outputs["out"].read_text().splitlines())
    assert [row["frame"] for row in rows] == list("001122")
    save(outputs["masks"] / names[1], pixels)
    with pytest.raises(OutputError, match="is not a mask"):
        boxwood.segment(tmp_path / "v.mp4", segmenter, **outputs).finish()


def test_a_threshold_moves_the_edge(segmenter):
    pixels = marked_scene(np.random.default_rng(0))[0]
    areas = [
        (segmenter.with_threshold(t).segment(pixels).labels > 0).sum() for t in (0.1, 0.5, 0.9)
    ]
    assert areas[0] > areas[1] > areas[2] > 0


def test_each_verb_names_the_right_one(segmenter, data, shapes):
    image = data / "test/images/0.png"
    for verb in boxwood.detect, boxwood.classify, boxwood.inspect:
        with pytest.raises(UsageError, match="Use `boxwood segment`"):
            verb(image, segmenter)
    with pytest.raises(UsageError, match="Use `boxwood detect`"):
        boxwood.segment(image, GOLDEN / "v1" / "acf.boxwood")
    with pytest.raises(DataError, match="need masks or polygons"):
        boxwood.evaluate(segmenter, shapes)


@pytest.mark.torch
def test_auto_trains_resumes_and_exports(run, data, tmp_path):
    quick = QUICK["unet"] | {"threads": 1, "out": tmp_path / "a.boxwood"}

    def cancel(event):
        if isinstance(event, boxwood.Progress) and event.stage == "Training" and event.done > 30:
            raise boxwood.Cancelled

    assert boxwood.train(data, on_event=cancel, **quick).card.is_interrupted
    trained = boxwood.train(data, resume=True, **quick)
    assert (trained.method, trained.classes) == ("unet", ("patch", "line"))
    expected = boxwood.evaluate(trained, data).miou
    assert expected > 0.75
    continued = boxwood.train(data, start=trained, steps=1, threads=1, size=160, rate=1e-6)
    assert boxwood.evaluate(continued, data).miou == pytest.approx(expected, abs=0.1)
    assert "Mean IoU" in run("info", "a.boxwood").stdout
    for options in [], ["--plain"]:
        run("export", "a.boxwood", "a.onnx", "--threads", 1, *options)
        exported = boxwood.load("a.onnx", threads=1)
        assert boxwood.evaluate(exported, data).miou == pytest.approx(expected, abs=0.02)


@pytest.mark.torch
def test_the_loss_is_cross_entropy_and_dice_without_void_pixels():
    import torch

    from boxwood.nn.unet import segmentation_loss

    rng = np.random.default_rng(0)
    logits = torch.tensor(rng.normal(size=(2, 4, 8, 8)), requires_grad=True)
    labels = torch.tensor(rng.choice([0, 1, 2, 255], (2, 8, 8)).astype(np.uint8))
    terms = segmentation_loss(logits, labels)
    expected = torch.nn.functional.cross_entropy(logits, labels.long(), ignore_index=255)
    assert terms["cross_entropy"].item() == pytest.approx(expected.item())
    chances, truth = logits.softmax(1).permute(0, 2, 3, 1)[labels != 255], labels[labels != 255]
    dice = [
        (2 * chances[truth == k, k].sum() + 1) / (chances[:, k].sum() + (truth == k).sum() + 1)
        for k in (1, 2)
    ]
    assert terms["dice"].item() == pytest.approx(1 - sum(dice).item() / 2)
    sum(terms.values()).backward()
    assert not logits.grad.permute(0, 2, 3, 1)[labels == 255].any()
    assert sum(segmentation_loss(logits, torch.full_like(labels, 255)).values()) == 0
