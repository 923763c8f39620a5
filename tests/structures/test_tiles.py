from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pytest
from generated import HEIGHT, QUICK, WIDTH, scene
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import boxwood
from boxwood.data.dataset import Sample
from boxwood.data.tile_cache import TileCache, shuffled_epochs
from boxwood.models.settings import DetectorSettings
from boxwood.models.tiling import predict_tiled
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Annotations, Detections
from boxwood.structures.tiling import Tiling

sides = st.integers(64, 3000)


@given(sides, sides, st.integers(64, 900), st.floats(0.1, 0.5))
def test_every_object_lies_whole_in_a_tile_that_owns_it(width, height, side, overlap):
    tiling, rng = Tiling(side, int(side * overlap)), np.random.default_rng(side)
    size = np.minimum(np.exp(rng.uniform(0, 8, (300, 2))), (width, height))
    corner = rng.random((300, 2)) * ((width, height) - size)
    boxes, owners = np.hstack([corner, corner + size]), np.zeros(300)
    for tile in tiling.tiles(width, height):
        own = boxes / 2**tile.size_range.halvings - tile.area[:2] * 2
        own, owners = own[tile.owns(own)], owners + tile.owns(own)
        assert max(tile.size) <= side
        assert (own >= -1e-9).all()
        assert (own <= np.tile(tile.size, 2) + 1).all()  # halving drops an odd last pixel
    assert owners.all()


@dataclass
class BlobDetector:
    """Finds the white rectangles, or whatever parts of them it is shown."""

    tiling: Tiling
    settings: DetectorSettings = field(default_factory=DetectorSettings)

    def predict(self, rgb, size_range):
        slices = ndimage.find_objects(ndimage.label(rgb[..., 0] > 127)[0])
        boxes = [(x.start, y.start, x.stop, y.stop) for y, x in slices]
        return Detections(boxes, np.full(len(boxes), -size_range.halvings), np.zeros(len(boxes)))


@pytest.mark.parametrize("seed", range(5))
def test_seams_neither_cut_nor_repeat_objects(seed):
    rng, rgb = np.random.default_rng(seed), np.zeros((900, 1300, 3), np.uint8)
    for longest in np.geomspace(400, 8, 600):
        width, height = (longest * rng.uniform(0.5, 1, 2)).astype(int)
        x, y = rng.integers(1300 - width), rng.integers(900 - height)
        if not rgb[max(y - 20, 0) : y + height + 20, max(x - 20, 0) : x + width + 20].any():
            rgb[y : y + height, x : x + width] = 255
    whole, tiled = (
        predict_tiled(BlobDetector(tiling), rgb) for tiling in (Tiling(), Tiling(200, 64))
    )
    assert len(whole) == len(tiled) > 40
    assert geometry.iou(whole.boxes, tiled.boxes).max(axis=1).min() > 0.85


def mosaic(rng, rows, columns):
    image, boxes = Image.new("RGB", (columns * WIDTH, rows * HEIGHT)), []
    for row, column in np.ndindex(rows, columns):
        part, own = scene(rng)
        image.paste(part, corner := (column * WIDTH, row * HEIGHT))
        boxes += np.add(own, corner * 2).tolist()
    return image, Annotations.of(boxes, [0, 1] * rows * columns)


def test_a_tiled_model_counts_every_object_of_a_crowded_image(tmp_path):
    rng, samples = np.random.default_rng(0), []
    for number in range(4):
        image, truth = mosaic(rng, 4, 3)
        image.save(path := tmp_path / f"{number}.png")
        samples.append(Sample(path.name, path, *image.size, truth))
    data = boxwood.Dataset(tmp_path, "made", ("disc", "bar"), tuple(samples))
    boxwood.train(data, "acf", tile=320, **QUICK["acf"]).save(tmp_path / "tiled.boxwood")
    model = boxwood.load(tmp_path / "tiled.boxwood")
    assert model.settings.tile == 320

    image, truth = mosaic(rng, 14, 9)
    found = model.detect(image, threshold=0.5)
    assert len(found) == len(truth) == 252
    assert geometry.iou(truth.boxes, found.boxes).max(axis=1).min() > 0.6


def test_cached_tiles_keep_their_labels_and_an_epoch_has_each_once(tmp_path):
    rgb = np.zeros((700, 1001, 3), np.uint8)
    boxes = [(40, 40, 80, 100), (380, 300, 420, 360), (560, 200, 960, 600)]
    for x0, y0, x1, y1 in boxes:
        rgb[y0:y1, x0:x1] = 255
    Image.fromarray(rgb).save(path := tmp_path / "large.png")
    sample = Sample(path.name, path, 1001, 700, Annotations.of(boxes))
    cache = TileCache([sample], reduction=2, tiling=Tiling(128, 48), cache_bytes=1)
    shown = list(islice(shuffled_epochs(cache.tiles, np.random.default_rng(0)), len(cache.tiles)))
    assert set(shown) == set(cache.tiles)
    for image in map(cache.read, shown):
        assert image.rgb[..., 0].sum() / 255 == pytest.approx(
            geometry.areas(image.truth.boxes).sum(), rel=0.05, abs=40
        )
    object_boxes = [
        item.truth[item.truth.is_object].transform(item.tile.to_image((0, 0))).boxes
        for item in shown
    ]
    assert geometry.iou(np.array(boxes) / 2, np.concatenate(object_boxes)).max(axis=1).min() > 0.95
