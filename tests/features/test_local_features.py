"""Colour spaces and patch descriptors, against known answers."""

from typing import get_args

import numpy as np
import pytest
from generated import portrait

from boxwood.features.local_features import (
    PatchExtractor,
    Space,
    convert_colours,
    correct_illuminant,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("space", ["normalised-rgb", "hue", "c1c2c3", "l1l2l3"])
def test_invariants_ignore_shading(rng, space):
    planes, shading = rng.uniform(0.2, 1, (3, 9, 9)), rng.uniform(0.4, 1, (9, 9))
    np.testing.assert_allclose(
        convert_colours(planes * shading, space), convert_colours(planes, space), atol=0.01
    )
    assert convert_colours(planes, space).std() > 0.05


@pytest.mark.parametrize("correction", ["grey-world", "white-patch"])
def test_corrections_undo_a_coloured_light(rng, correction):
    rgb = rng.integers(0, 256, (20, 20, 3), np.uint8)
    tinted = (rgb * (1, 0.8, 0.5)).round().astype(np.uint8)
    np.testing.assert_allclose(
        correct_illuminant(tinted, correction), correct_illuminant(rgb, correction), atol=0.01
    )


def test_dense_sift_of_a_ramp_has_one_direction():
    ramp = np.broadcast_to(np.arange(0, 256, 4, dtype=np.uint8)[:, None, None], (64, 64, 3))
    values = PatchExtractor(size=64, levels=(0,))(np.ascontiguousarray(ramp)).values
    assert set(np.nonzero(values.reshape(-1, 8, 16) > 0.01)[1]) == {2}  # a quarter turn: downwards


@pytest.mark.parametrize("sampling", ["dense", "sift", "harris"])
@pytest.mark.parametrize(("descriptor", "length"), [("sift", 128), ("hog", 144), ("colour", 16)])
def test_every_kind_of_patch(rng, sampling, descriptor, length):
    rgb = np.asarray(portrait(rng, "target")[0])
    for space in get_args(Space):
        positions, values = PatchExtractor(sampling, descriptor, space, size=48)(rgb)
        assert values.shape[1] == length * {"grey": 1, "hue": 2}.get(space, 3)
        assert 0 <= values.min() < values.max() <= 1
        assert ((positions > 0) & (positions < 1)).all()
