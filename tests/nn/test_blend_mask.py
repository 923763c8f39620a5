"""The default detector's masks, on shapes of known size."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import boxwood
from boxwood.backends.plain import as_planes
from boxwood.data.dataset import Dataset, Sample
from boxwood.nn.heads import blend_mask
from boxwood.nn.input_size import choose_input
from boxwood.runtime.onnx_sessions import create_session
from boxwood.structures import blending, masks
from boxwood.structures.detections import Annotations
from boxwood.structures.measurements import measure
from boxwood.structures.outlines import RunLengths
from boxwood.tasks.precision import Answers

SIDE = 160
CLASSES = "disc", "bar"
Y, X = np.indices((SIDE, SIDE)) + 0.5


def disc(x, y, diameter):
    return np.hypot(X - x, Y - y) < diameter / 2


def bar(x, y, length, width, degrees):
    turned = ((X - x) + 1j * (Y - y)) * np.exp(-1j * np.radians(degrees))
    return (np.abs(turned.real) < length / 2) & (np.abs(turned.imag) < width / 2)


def draw(*bitmaps):
    return np.where(np.any(bitmaps, axis=0)[..., None], (220, 200, 160), (50, 60, 80)).astype("u1")


def annotate(bitmaps, labels):
    edges = [np.flatnonzero(np.diff(one.T.ravel(), prepend=False)) for one in bitmaps]
    outlines = tuple(RunLengths(SIDE, SIDE, masks.counts_of(one, (SIDE, SIDE))) for one in edges)
    truth = Annotations.of([masks.extent(one, SIDE) for one in edges], labels)
    return replace(truth, outlines=outlines)


def write_shapes(folder, count, seed):
    rng, samples = np.random.default_rng(seed), []
    for number in range(count):
        if number % 2:
            bitmap = bar(*rng.uniform((70, 70, 70, 7, 0), (90, 90, 135, 12, 180)))
        else:
            bitmap = disc(*rng.uniform((76, 76, 24), (84, 84, 150)))
        Image.fromarray(draw(bitmap)).save(path := folder / f"{seed}-{number}.png")
        samples.append(Sample(path.name, path, SIDE, SIDE, annotate([bitmap], number % 2)))
    return Dataset(folder, "coco", CLASSES, tuple(samples))


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    return write_shapes(folder, 26, 0), write_shapes(folder, 2, 1)


@pytest.fixture(scope="module")
def model_path(shapes, tmp_path_factory):
    """Two of its training objects lack a mask."""
    train, val = shapes
    boxes_only = [replace(s, truth=replace(s.truth, outlines=None)) for s in train.samples[:2]]
    train = train.subset([*boxes_only, *train.samples[2:]])
    model = boxwood.train(train, val=val, steps=220, size=SIDE, threads=1, precision="int8")
    model.save(path := tmp_path_factory.mktemp("model") / "shapes.boxwood")
    return path


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_areas_and_lengths_are_within_3_percent(model_path, precision):
    model = boxwood.load(model_path, threads=1, precision=precision)
    assert model.backend.network.any_size_runner
    assert model.backend.network.takes_min_score
    known = [
        (disc(80, 78, 44), np.pi * 22**2, 44),
        (disc(79, 81, 140), np.pi * 70**2, 140),
        (bar(78, 82, 125, 9, 33), 125 * 9, 125),
    ]
    for bitmap, area, length in known:
        measured = measure(model.detect(draw(bitmap), threshold=0)[:1], (SIDE, SIDE))
        assert measured.area[0] == pytest.approx(area, rel=0.03)
        assert measured.length[0] == pytest.approx(length, rel=0.03)


@pytest.mark.parametrize("plain", [False, True])
def test_exports_give_the_same_masks(model_path, tmp_path, plain):
    model, rgb = boxwood.load(model_path, threads=1, precision="float32"), draw(disc(70, 80, 90))
    boxwood.export(model, path := tmp_path / "shapes.onnx", plain=plain)
    before, after = (one.detect(rgb, threshold=0)[0] for one in (model, boxwood.load(path)))
    assert (np.asarray(before.mask) != np.asarray(after.mask)).sum() < 5
    if plain:
        names, net = ["masks", "prototypes"], cv2.dnn.readNet(str(path))
        net.setInput(blob := as_planes(rgb[None]))
        expected = create_session(path.read_bytes()).run(names, {"picture": blob})
        for output, same in zip(net.forward(names), expected, strict=True):
            np.testing.assert_allclose(output, same, atol=1e-3)


def test_training_blends_as_detection_does():
    torch.manual_seed(0)
    prototypes, attention = torch.randn(8, 20, 24), torch.randn(1, 8, 7, 7)
    box = np.array([(21.0, 14, 70, 61)])
    (mask,) = blending.blend(prototypes.numpy(), attention.numpy(), box, (96, 80))
    points = np.random.default_rng(0).uniform(22, 60, (1, 2, 30))
    logits = blend_mask._blend_at(prototypes, attention, blending.regions_of(box), points)
    assert np.corrcoef(logits.ravel(), mask.sample(*points[0]).ravel())[0, 1] > 0.995


def test_thin_masks_get_a_larger_input(tmp_path):
    def side_for(width, **options):
        truth = annotate([bar(80, 80, 140, width, 45)], 0)
        sample = Sample("a.png", tmp_path / "a.png", SIDE, SIDE, truth)
        data = Dataset(tmp_path, "coco", CLASSES, (sample,))
        return choose_input(data, None, None, **options)[0].width

    assert side_for(12, masks=True) == side_for(3) == SIDE
    assert side_for(3, masks=True) == 2 * SIDE


def test_int8_must_keep_the_ap_of_masks_too():
    before = Answers({"ap": 0.7, "mask_ap": 0.6}, (50,))
    assert before.holds_in(Answers({"ap": 0.7, "mask_ap": 0.59}, (50,)))
    assert not before.holds_in(Answers({"ap": 0.71, "mask_ap": 0.57}, (50,)))
