"""The heads of rotated boxes and key points, from their parts to a trained model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torch.nn import functional

import boxwood
from boxwood.data.dataset import Dataset, Sample
from boxwood.errors import DataError
from boxwood.nn.heads.angle import AngleHead
from boxwood.nn.heads.base import Features
from boxwood.nn.heads.cell import Positives
from boxwood.nn.rotated_nms import paired_iou, rotated_nms
from boxwood.structures import rotated
from boxwood.structures.detections import Annotations, Detections
from boxwood.structures.keypoints import Skeleton
from boxwood.structures.numpy_nms import batched_nms

SKELETON = Skeleton(("head", "tail"))


def draw_pens(shapes, size=(128, 96)):
    """White bars with a red head, and their labels."""
    image = Image.new("RGB", size, (40, 60, 50))
    corners = rotated.corners(shapes)
    ends = np.stack([corners[:, 1:3].mean(axis=1), corners[:, ::3].mean(axis=1)], axis=1)
    for ring in corners - 0.5:
        head = [ring[1], ring[2], 0.7 * ring[2] + 0.3 * ring[3], 0.7 * ring[1] + 0.3 * ring[0]]
        ImageDraw.Draw(image).polygon(ring.ravel().tolist(), "white")
        ImageDraw.Draw(image).polygon(np.ravel(head).tolist(), "red")
    truth = replace(
        Annotations.of(rotated.enclosing_boxes(shapes)),
        rotated_boxes=rotated.canonical(shapes),
        keypoints=np.dstack([ends, np.ones((len(shapes), 2))]),
    )
    return image, truth


def write_pens(folder, count, seed):
    rng, samples = np.random.default_rng(seed), []
    for number in range(count):
        shapes = rng.uniform((28, 28, 40, 12, -180), (36, 68, 52, 16, 180), (2, 5))
        shapes[1, 0] += 64
        image, truth = draw_pens(shapes)
        image.save(path := folder / f"{seed}-{number}.png")
        samples.append(Sample(path.name, path, *image.size, truth))
    return Dataset(folder, "yolo", ("pen",), tuple(samples), skeleton=SKELETON)


@pytest.fixture(scope="module")
def pens(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pens")
    return write_pens(folder, 20, 0), write_pens(folder, 6, 1)


@pytest.fixture(scope="module")
def pen_model(pens, tmp_path_factory):
    """Some of its training objects lack a shape."""
    train, val = pens
    boxes_only = [replace(s, truth=Annotations.of(s.truth.boxes)) for s in train.samples[:2]]
    train = train.subset([*boxes_only, *train.samples[2:]])
    model = boxwood.train(train, val=val, steps=220, size=128, threads=1, precision="float32")
    model.save(path := tmp_path_factory.mktemp("model") / "pens.boxwood")
    return boxwood.load(path, threads=1)


def test_it_learns_what_the_labels_hold(pen_model, pens):
    scores = boxwood.evaluate(pen_model, pens[1])
    assert scores.figures["rotated_ap50"] > 0.9
    assert scores.keypoint_ap > 0.8
    assert pen_model.card.skeleton == SKELETON
    image, truth = draw_pens(np.array([(60, 50, 48, 14, 125.0)]))
    (found,) = pen_model.detect(image)
    assert found.rotated_box[4] == pytest.approx(-55, abs=8)
    np.testing.assert_allclose(found.keypoints[:, :2], truth.keypoints[0, :, :2], atol=7)


@pytest.mark.parametrize("plain", [False, True])
def test_exports_give_the_same_shapes(pen_model, pens, tmp_path, plain):
    boxwood.export(pen_model, tmp_path / "pens.onnx", plain=plain)
    path = pens[1].samples[0].path
    before, after = pen_model.detect(path), boxwood.load(tmp_path / "pens.onnx").detect(path)
    assert len(after) == 2
    np.testing.assert_allclose(after.rotated_boxes, before.rotated_boxes, atol=0.05)
    np.testing.assert_allclose(after.keypoints, before.keypoints, atol=0.05)


def test_a_setting_gives_plain_boxes_and_an_absent_shape_is_refused(pens):
    options = {"val": pens[1], "steps": 30, "size": 64, "threads": 1, "precision": "float32"}
    model = boxwood.train(pens[0], shapes="boxes", **options)
    assert not model.detect(pens[1].samples[0].path, threshold=0).has_optional_fields
    assert model.card.skeleton is None
    with pytest.raises(DataError, match="has boxes but no masks"):
        boxwood.train(pens[0], shapes="masks", **options)


def test_a_cell_head_equals_a_convolution():
    torch.manual_seed(0)
    head, levels = AngleHead(4), [torch.randn(2, 4, 2, 3), torch.randn(2, 4, 4, 6)]
    first = head.layers[0]
    weight = first.weight.view(-1, 3, 3, 4).permute(0, 3, 1, 2)
    maps = [functional.conv2d(level, weight, first.bias, padding=1).flatten(2) for level in levels]
    expected = head.layers[1:](torch.cat(maps, dim=2).transpose(1, 2))
    images, rows = torch.ones(2, 30).nonzero().T
    torch.testing.assert_close(head(Features([], levels), images, rows), expected.flatten(0, 1))


def test_the_loss_has_no_jump_where_the_angle_wraps():
    torch.manual_seed(0)
    values, boxes = torch.randn(1, 8), torch.tensor([[0.0, 0, 20, 40]])

    def loss(*size_and_degrees):
        expected = torch.tensor([[10, 20, *size_and_degrees]])
        return float(sum(AngleHead(4).losses(Positives(values, boxes, expected)).values()))

    assert loss(40, 20, 89.99) == pytest.approx(loss(40, 20, -90.0), abs=0.01)
    assert loss(30, 30, 30.0) == pytest.approx(loss(30, 30, -60.0), abs=0.01)
    assert loss(40, 20, 0.0) != pytest.approx(loss(40, 20, -90.0), abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_rotated_nms_is_greedy_nms_by_exact_iou(seed):
    rng = np.random.default_rng(seed)
    shapes = rng.uniform((0, 0, 30, 5, -90), (40, 40, 60, 30, 90), (120, 5))
    labels, boxes = rng.integers(0, 2, 120), rotated.enclosing_boxes(shapes)
    ious, kept = rotated.iou(shapes, shapes), []
    for row in range(120):
        if not any(ious[row, one] > 0.5 and labels[row] == labels[one] for one in kept):
            kept.append(row)
    tensors = torch.tensor(shapes).float(), torch.tensor(boxes).float(), torch.tensor(labels)
    np.testing.assert_allclose(
        paired_iou(tensors[0][1:], tensors[0][:-1]), ious.diagonal(1), atol=1e-4
    )
    assert rotated_nms(*tensors, 0.5).tolist() == kept
    found = Detections(boxes, -np.arange(120), labels, rotated_boxes=shapes)
    assert sorted(-batched_nms(found, 0.5).scores) == kept
    assert 20 < len(kept) < 100
