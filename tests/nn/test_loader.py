"""The input size, the data loader, and the cache of a frozen backbone's features."""

import itertools
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from generated import TINY
from hypothesis import given
from hypothesis import strategies as st

import boxwood
from boxwood.data.dataset import Sample
from boxwood.data.formats.shapes import extent
from boxwood.data.tile_cache import AnnotatedImage
from boxwood.data.transforms import warp_to_canvas
from boxwood.methods.detectors import anchor_free
from boxwood.models.context import TrainContext
from boxwood.models.letterbox import Letterbox
from boxwood.nn.backbone import Backbone
from boxwood.nn.input_size import choose_crop, choose_input
from boxwood.nn.loader import DetectionLoader
from boxwood.nn.settings import AnchorFreeSettings
from boxwood.structures.affine import Affine
from boxwood.structures.detections import Annotations, BoxFlag


def images_of(width, height, side):
    samples = [Sample("a", Path("a"), width, height, Annotations.of([(0, 0, side, side)] * 40))]
    return boxwood.Dataset(Path(), "test", ("thing",), tuple(samples))


@pytest.mark.parametrize(
    ("image", "side", "frame", "tile"),
    [
        ((640, 480), 200, (256, 192), 0),
        ((640, 480), 28, (512, 384), 0),
        ((480, 640), 8, (480, 640), 0),
        ((6000, 4000), 44, (512, 512), 1024),
        ((6000, 4000), 12, (512, 512), 512),
    ],
)
def test_the_input_suits_the_objects(image, side, frame, tile):
    chosen, chosen_tile = choose_input(images_of(*image, side), None, None)
    assert (chosen.size, chosen_tile) == (frame, tile)


def test_a_crop_holds_long_thin_objects_whole():
    sizes = np.array([(20.0, 20)] * 50 + [(400, 10)] * 50)
    assert choose_crop(Letterbox(640, 640), sizes, 224) == (416, 416)


@given(
    st.floats(0.6, 2), st.floats(0.6, 2), st.integers(-60, 60), st.integers(-60, 60), st.booleans()
)
def test_boxes_move_with_their_pixels(scale_x, scale_y, x, y, mirrored):
    rgb = np.zeros((60, 80, 3), np.uint8)
    rgb[10:40, 20:45] = 255
    view = AnnotatedImage(
        rgb, Annotations.of([(20, 10, 45, 40)] * 2, 0, [BoxFlag.OBJECT, BoxFlag.REGION])
    )
    scale, shift = (-scale_x if mirrored else scale_x, scale_y), (x + 100 * mirrored, y)
    moved = warp_to_canvas(view, Affine(scale, shift, (100, 90)), np.random.default_rng(0), 0)
    white = moved.rgb[..., 1] > 110
    if white.any():
        np.testing.assert_allclose(moved.truth.boxes, [extent(white)] * 2, atol=1)
        assert moved.truth.flags[1] == BoxFlag.REGION
        share = white.sum() / (750 * scale_x * scale_y)
        assert moved.truth.is_object[0] == (share > 0.45) or 0.35 < share < 0.55


@pytest.mark.parametrize("mosaic", [0, 1])
def test_batches_show_each_object_where_its_box_is(shapes, mosaic):
    data = boxwood.read_dataset(shapes)
    _, sampler = anchor_free.prepare(data, AnchorFreeSettings(**TINY), TrainContext())
    sampler = replace(sampler, mosaic=mosaic)
    (images, targets), (again, _) = (next(sampler.batches(16, [0], n)) for n in (1, 2))
    assert torch.equal(images, again)
    for image, own in zip(images, targets, strict=True):
        x, y = ((own.boxes[:, :2] + own.boxes[:, 2:]) / 2).long().T
        assert (image[y, x].argmax(dim=1) == 2 * own.labels).all()  # red discs, blue bars
    assert sum(len(own.labels) for own in targets) > 16


def aspect_ratios(loader, progress):
    """Of the whole discs, which are round in their images, in the next batch."""
    loader.set_progress(progress)
    images, targets = next(loader)
    boxes = torch.cat([own.boxes[own.labels == 0] for own in targets])
    boxes = boxes[((boxes > 0) & (boxes < min(images.shape[1:3]))).all(dim=1)]
    return (boxes[:, 2] - boxes[:, 0]) / (boxes[:, 3] - boxes[:, 1])


def test_objects_are_not_stretched_in_the_last_quarter_of_training(shapes):
    data = boxwood.read_dataset(shapes)
    backend, sampler = anchor_free.prepare(data, AnchorFreeSettings(size=96), TrainContext())
    sampler = replace(sampler, mosaic=0)  # its seams would cut discs
    loader = DetectionLoader(backend.network, sampler, 32, [0], 1)
    assert aspect_ratios(loader, 0.7).std() > 0.05
    assert aspect_ratios(loader, 0.8).std() < 0.01


@pytest.mark.parametrize("stop", [5, 10])
def test_a_resumed_loader_gives_the_same_batches_around_the_weak_augmentation(shapes, stop):
    def open_loader():
        settings = AnchorFreeSettings(size=96, frozen=1)
        backend, sampler = anchor_free.prepare(data, settings, TrainContext())
        return DetectionLoader(backend.network, sampler, 2, [0], 1)

    def images(loader, step):
        torch.manual_seed(step)
        loader.set_progress(step / 10)
        return next(loader)[0]

    data = boxwood.read_dataset(shapes)
    unbroken, resumed = open_loader(), open_loader()
    for step in range(stop):
        images(unbroken, step)
    resumed.load_state_dict(unbroken.state_dict())
    for step in range(stop, 16):
        assert torch.equal(images(resumed, step), images(unbroken, step))


def test_a_frozen_backbone_runs_once_for_each_batch_and_the_cache_keeps_its_cap():
    batches = ((torch.zeros(2, 64, 64, 3, dtype=torch.uint8), []) for _ in itertools.count())
    backbone, passes = Backbone("test_resnet", (8,), pretrained=True), []
    backbone.body.register_forward_hook(lambda *_: passes.append(1))
    settings = AnchorFreeSettings(frozen=0.5)
    network = SimpleNamespace(
        backbone=backbone, settings=settings, training=True, collate=lambda *batch: batch
    )
    sampler = SimpleNamespace(batches=lambda *_: batches, weak_share=0)
    loader = DetectionLoader(network, sampler, 2, [0], 1, cache_bytes=120_000)
    loader.set_progress(0)
    for _ in range(60):
        backbone(next(loader)[0])
        cached = sum(levels[0].nbytes + key.nbytes for key, levels in backbone._cache.items())
        assert 0 < cached == loader.used_bytes <= 120_000
    assert len(passes) == 20
    loader.set_progress(0.5)
    next(loader)
    assert not backbone._cache


@pytest.mark.parametrize(("longest", "side"), [(60, 224), (180, 352), (250, 320), (500, 512)])
def test_a_crop_stays_cheap_and_still_holds_the_large_objects(longest, side):
    assert choose_crop(Letterbox(640, 640), np.full((50, 2), longest), 224) == (side, side)
