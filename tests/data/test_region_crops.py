"""Training crops of semantic segmentation."""

import numpy as np
import pytest
from regions import COLOURS, marked_scene, save

import boxwood
from boxwood.data import region_crops
from boxwood.data.region_crops import CropAugmentation, CropStore


@pytest.mark.parametrize("store_bytes", [2**30, 2**21])
def test_crops_match_their_labels_and_show_a_rare_class(tmp_path, monkeypatch, store_bytes):
    monkeypatch.setattr(region_crops, "_STORE_BYTES", store_bytes)
    rng = np.random.default_rng(0)
    pixels, labels = marked_scene(rng, 1200, 800)
    save(tmp_path / "data/images/a.jpg", pixels)
    save(tmp_path / "data/masks/a.png", labels)
    data = boxwood.read_dataset(tmp_path / "data", mask_values="classes")
    store = CropStore(data, lambda size: size, tmp_path / "crops", threads=1)
    assert (tmp_path / "crops").stat().st_size <= store_bytes
    augmentation = CropAugmentation((96, 64), 0.4, mirror=True, max_degrees=180, fill=114)
    images, masks = map(
        np.array, zip(*(augmentation.crop(store, rng) for _ in range(60)), strict=True)
    )
    assert (labels == 1).mean() < 0.002
    assert (masks == 1).any(axis=(1, 2)).mean() > 0.15
    for value, colour in enumerate(COLOURS, 1):
        assert (images[masks == value].argmax(axis=1) == np.argmax(colour)).mean() > 0.97
    assert (images[masks == 255] == 114).mean() > 0.99
