"""Tiles and strips, with a network whose answer for the whole image is known."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from generated import ground
from PIL import Image
from scipy import ndimage

from boxwood.models import label_tiles
from boxwood.models.label_tiles import predict_labels
from boxwood.models.letterbox import Letterbox
from boxwood.models.trained_view import TrainedView, fitted_size, texture


def channel_means(rgb):
    """Red, green and blue as the logits of three classes, at half the resolution."""
    return np.asarray(Image.fromarray(rgb).reduce(2), np.float32).transpose(2, 0, 1).copy()


def predict(rgb, tile, logits=channel_means, any_size=False):
    backend = SimpleNamespace(letterbox=Letterbox(96, 64), takes_any_size=any_size, logits=logits)
    return predict_labels(backend, rgb, fitted_size(96, tile, rgb.shape[1::-1]))


@pytest.mark.parametrize("tile", [64, 96, 250])
@pytest.mark.parametrize("size", [(1, 1), (700, 3), (5, 500), (333, 417), (96, 64)])
def test_tiles_and_strips_change_nothing(size, tile, monkeypatch):
    noise = np.random.default_rng(0).normal(size=(*size[::-1], 3))
    rgb = (128 + 600 * ndimage.gaussian_filter(noise, (4, 4, 0))).clip(0, 255).astype(np.uint8)
    whole = predict(rgb, tile, any_size=True)
    monkeypatch.setattr(label_tiles, "_STRIP_PIXELS", 5000)
    tiled = predict(rgb, tile)
    assert tiled.shape == size[::-1]
    assert (tiled == whole).mean() > 0.999
    assert min(size) < 64 or (tiled == rgb.argmax(axis=2)).mean() > 0.85


def test_tiles_that_disagree_leave_no_step():
    biases = iter([-20, 20])

    def logits(rgb):
        return channel_means(rgb)[:2] + np.array([0, next(biases)], np.float32)[:, None, None]

    rgb = np.full((64, 160, 3), 100, np.uint8)
    rgb[..., 1] = 68 + np.arange(64)[:, None]
    heights = predict(rgb, 96, logits).sum(axis=0, dtype=int)
    assert heights[-1] - heights[0] == 40
    assert np.abs(np.diff(heights)).max() <= 2


def test_memory_is_that_of_the_labels_and_one_row_of_tiles():
    rgb = np.zeros((3000, 200, 3), np.uint8)
    tracemalloc.start()
    predict(
        rgb,
        96,
        lambda tile: channel_means(tile)[[0] * 40] + np.arange(40, dtype="f")[:, None, None],
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.2 * (40 * 1500 * 100 * 4)


def test_a_long_image_is_not_shrunk_to_a_line():
    assert fitted_size(320, 0, (640, 480)) == (320, 240)
    assert fitted_size(320, 0, (8000, 320)) == (4000, 160)


@pytest.mark.parametrize("tile", [0, 160])
def test_texture_tells_a_wider_view_from_a_finer_one(tile):
    rng = np.random.default_rng(0)
    textures = [texture(np.asarray(ground(rng)), 1) for _ in range(4)]
    view = TrainedView.of(tile, [(160, 96)], textures)
    assert view.tile_for(np.asarray(ground(rng)), 160) == tile
    assert view.tile_for(np.asarray(ground(rng, 640, 384)), 160) == 160
    assert view.tile_for(np.asarray(ground(rng).resize((640, 384))), 160) == 640
