import io

import numpy as np
import pytest
from generated import ground
from PIL import Image, ImageEnhance
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from boxwood.data.fingerprints import among, copy_links, fingerprint, no_fingerprints, originals


def prints_of(pictures):
    return np.stack([fingerprint(np.asarray(picture)) for picture in pictures])


def recompressed(picture):
    picture.save(file := io.BytesIO(), "JPEG", quality=30)
    return Image.open(file)


CHANGES = {
    "smaller": lambda picture: picture.resize((120, 72)),
    "stretched": lambda picture: picture.resize((832, 832)),
    "recompressed": recompressed,
    "brighter": lambda picture: ImageEnhance.Brightness(picture).enhance(1.4),
    **{turn.name: lambda picture, turn=turn: picture.transpose(turn) for turn in Image.Transpose},
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_copy_finds_its_original_and_a_stranger_none(change):
    rng = np.random.default_rng(0)
    pictures = [ground(rng, 240, 160) for _ in range(12)]
    found = originals(prints_of(map(CHANGES[change], pictures)), prints_of(pictures[:8]))
    assert found.tolist() == [*range(8), -1, -1, -1, -1]


def test_flat_pictures_match_nothing():
    prints = prints_of(Image.new("RGB", (90, 70), grey) for grey in ("black", "grey", "white"))
    assert not among(prints, prints).any()
    assert not len(copy_links(prints))


def test_nothing_is_among_no_pictures():
    some = np.full((2, 32), 77, np.uint8)
    assert among(some, no_fingerprints()).tolist() == [False, False]
    assert among(no_fingerprints(), some).tolist() == []


def test_planted_copies_are_found_among_thousands():
    rng = np.random.default_rng(0)
    bits = rng.random((3000, 256)) < 0.5
    copies = bits[:500] ^ (rng.random((500, 256)).argsort(axis=1) < 30)
    found = originals(np.packbits(copies, axis=1), np.packbits(bits, axis=1))
    assert found.tolist() == list(range(500))


def test_thousands_of_copies_are_one_family_with_few_links():
    rng = np.random.default_rng(0)
    bits = (rng.random(256) < 0.5) ^ (rng.random((2000, 256)) < 0.02)
    bits[:1000] = bits[0]
    links = copy_links(np.packbits(bits, axis=1))
    assert len(links) < 160 * len(bits)
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(2000, 2000))
    assert connected_components(graph, directed=False)[0] == 1
