import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxwood.features import hog
from boxwood.features.filters import (
    FilterBank,
    checkerboard_filters,
    decorrelation_filters,
    sample_patches,
)
from boxwood.features.pyramid import PyramidSpec, build_pyramid

PHOTO = oracle.photo()
SPEC = PyramidSpec(pad=(2, 1))


def assert_equals_plain_correlation(bank, pyramid):
    filtered = bank(pyramid)
    for index in range(len(pyramid.levels)):
        expected = oracle.filtered(pyramid.level(index), bank.weights, bank.biases, bank.stride)
        assert np.abs(filtered.level(index) - expected.clip(0, 255)).max() < 0.51


@given(st.integers(8, 300), st.integers(2, 7), st.integers(1, 6), st.sampled_from([1, 2]))
def test_any_bank_equals_plain_correlation(width, side, count, stride):
    rng = np.random.default_rng(width)
    pyramid = build_pyramid(rng.integers(256, size=(27, width, 3), dtype="u1"), SPEC, range(2))
    weights = rng.normal(0, 0.5 / side, (10, count, side, side))
    bank = FilterBank.of(weights, rng.uniform(100, 150, (10, count)), stride)
    assert_equals_plain_correlation(bank, pyramid)


@pytest.mark.parametrize("method", ["ldcf", "checkerboards"])
def test_fitted_banks_equal_plain_correlation_and_fill_their_bytes(method):
    pyramid = build_pyramid(PHOTO, SPEC, range(4))
    patches = sample_patches([pyramid], 3, np.random.default_rng(0))
    filters = decorrelation_filters(patches, 4) if method == "ldcf" else checkerboard_filters(3)
    bank = FilterBank.scaled_to_bytes(filters, patches)
    assert_equals_plain_correlation(bank, pyramid)
    inner = bank(pyramid).level(0)[2:-3, 3:-4]
    assert np.mean((inner == 0) | (inner == 255)) < 0.01
    assert np.median(np.ptp(inner, axis=(0, 1))) > 150


def test_learnt_filters_decorrelate():
    patches = sample_patches([build_pyramid(PHOTO, SPEC, range(8))], 5, np.random.default_rng(0))
    responses = np.einsum("khw,nhw->kn", decorrelation_filters(patches, 4)[3], patches[:, 3])
    assert np.corrcoef(responses) == pytest.approx(np.eye(4), abs=0.03)
    assert (np.diff(responses.var(axis=1)) < 0).all()


@pytest.mark.parametrize(("reach", "count"), [(2, 7), (3, 25), (4, 61)])
def test_there_are_as_many_checkerboards_as_in_the_paper(reach, count):
    assert len(np.unique(checkerboard_filters(reach)[0], axis=0)) == count


def test_hog_equals_its_definition():
    pyramid = build_pyramid(PHOTO, SPEC, range(0, 12, 1))
    normalised = hog.BlockNormaliser()(pyramid)
    for index in 0, 7, 11:
        expected = oracle.hog(pyramid.level(index), hog.FLOOR).clip(0, hog.CLIP) * 255 / hog.CLIP
        assert np.abs(normalised.level(index)[:-1, :-1] - expected).max() < 0.51
