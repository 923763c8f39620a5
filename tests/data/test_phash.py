import io

import numpy as np
import pytest
from generated import ground
from PIL import Image, ImageEnhance
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from boxwood.data.phash import (
    duplicate_pairs,
    has_near_duplicate,
    nearest_duplicates,
    no_hashes,
    phash,
)


def hashes_of(images):
    return np.stack([phash(np.asarray(image)) for image in images])


def recompressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=30)
    return Image.open(file)


CHANGES = {
    "smaller": lambda image: image.resize((120, 72)),
    "stretched": lambda image: image.resize((832, 832)),
    "recompressed": recompressed,
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.4),
    **{turn.name: lambda image, turn=turn: image.transpose(turn) for turn in Image.Transpose},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_copy_matches_its_original_and_other_images_match_nothing(change):
    rng = np.random.default_rng(0)
    images = [ground(rng, 240, 160) for _ in range(12)]
    found = nearest_duplicates(hashes_of(map(CHANGES[change], images)), hashes_of(images[:8]))
    assert found.tolist() == [*range(8), -1, -1, -1, -1]


def test_flat_images_match_nothing():
    hashes = hashes_of(Image.new("RGB", (90, 70), grey) for grey in ("black", "grey", "white"))
    assert not has_near_duplicate(hashes, hashes).any()
    assert not len(duplicate_pairs(hashes))


def test_empty_inputs_match_nothing():
    some = np.full((2, 32), 77, np.uint8)
    assert has_near_duplicate(some, no_hashes()).tolist() == [False, False]
    assert has_near_duplicate(no_hashes(), some).tolist() == []


def test_planted_copies_are_found_among_thousands():
    rng = np.random.default_rng(0)
    bits = rng.random((3000, 256)) < 0.5
    copies = bits[:500] ^ (rng.random((500, 256)).argsort(axis=1) < 30)
    found = nearest_duplicates(np.packbits(copies, axis=1), np.packbits(bits, axis=1))
    assert found.tolist() == list(range(500))


def test_thousands_of_copies_are_one_group_with_few_links():
    rng = np.random.default_rng(0)
    bits = (rng.random(256) < 0.5) ^ (rng.random((2000, 256)) < 0.02)
    bits[:1000] = bits[0]
    links = duplicate_pairs(np.packbits(bits, axis=1))
    assert len(links) < 160 * len(bits)
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(2000, 2000))
    assert connected_components(graph, directed=False)[0] == 1
