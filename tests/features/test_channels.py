import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data

from boxwood.features.channels import aggregate_channels
from boxwood.features.pyramid import (
    BYTES_PER_UNIT,
    PyramidSpec,
    build_pyramid,
    fit_lambdas,
    nearest_octave,
)
from boxwood.features.resampling import double, halve, octaves
from boxwood.io.images import read_image

PHOTO = oracle.photo()


def channels(rgb, cell=4, smoothing=1.0, soft=False):
    planes = aggregate_channels(rgb, cell=cell, smoothing=smoothing, soft=soft)
    return planes.transpose(0, 2, 1)[:, : rgb.shape[1] // cell]


def noise(height, width):
    return np.random.default_rng([height, width]).integers(256, size=(height, width, 3), dtype="u1")


@pytest.mark.parametrize(
    ("rgb", "luv"),
    [
        ((0, 0, 0), (0.0, 0.3259, 0.4963)),
        ((128, 128, 128), (0.2822, 0.3259, 0.4963)),
        ((255, 255, 255), (0.3704, 0.3260, 0.4964)),
        ((255, 0, 0), (0.2008, 0.9857, 0.6385)),
        ((0, 255, 0), (0.3233, 0.0012, 0.8871)),
        ((0, 0, 255), (0.1189, 0.2913, 0.0165)),
    ],
)
def test_flat_colours_have_the_toolbox_s_luv_and_no_gradient(rgb, luv):
    cells = channels(np.full((8, 8, 3), rgb, np.uint8))
    assert np.abs(cells - [*luv, *[0] * 7]).max() < 1e-3


def test_a_vertical_edge_votes_for_the_first_orientation_alone():
    rgb = np.zeros((16, 16, 3), np.uint8)
    rgb[:, 8:] = 200
    cells = channels(rgb)
    assert cells[..., 4].max() > 0.5
    assert cells[..., 4] == pytest.approx(cells[..., 3], abs=1e-3)


@pytest.mark.parametrize(
    ("cell", "smoothing", "soft"),
    [(4, 1, False), (2, 0, False), (8, 0.5, False), (2, 1, True), (4, 0, True)],
)
def test_channels_equal_their_definition(cell, smoothing, soft):
    error = np.abs(
        channels(PHOTO, cell, smoothing, soft) - oracle.channels(PHOTO, cell, smoothing, soft)
    )
    assert error.mean() < 5e-4
    assert np.quantile(error, 0.999) < 0.03  # a near tie between planes can go either way


@given(st.integers(4, 40), st.integers(4, 70))
def test_channels_are_right_at_every_border(height, width):
    rgb = noise(height, width)
    assert np.abs(channels(rgb) - oracle.channels(rgb)).mean() < 2e-3


@pytest.mark.parametrize("cell", [1, 2, 4, 8])
@pytest.mark.parametrize("width", [8, 56, 63, 64, 66, 72, 128, 136])
def test_every_column_is_right_wherever_the_vectors_end(cell, width):
    rgb = noise(48, width)
    error = np.abs(channels(rgb, cell) - oracle.channels(rgb, cell))
    assert np.median(error, axis=0).max() < 2e-3


@given(st.integers(2, 40), st.integers(2, 70))
def test_halving_and_doubling_agree_with_pillow(height, width):
    rgb = noise(height, width)
    even = Image.fromarray(rgb[: height // 2 * 2, : width // 2 * 2])
    twice = Image.fromarray(rgb).resize((2 * width, 2 * height), Image.Resampling.BILINEAR)
    assert np.abs(halve(rgb) - np.asarray(even.reduce(2), int)).max() <= 1
    assert np.abs(double(rgb) - np.asarray(twice, int)).max() <= 1


@given(st.integers(1, 90), st.integers(1, 150), st.integers(-9, 9), st.sampled_from([0, 0.5, 1]))
def test_levels_equal_their_definition(height, width, first, smoothing):
    rgb = noise(height, width)
    spec = PyramidSpec(pad=(3, 2), lambdas=(0, 0.3, 0.2), cell_smoothing=smoothing)
    pyramid = build_pyramid(rgb, spec, range(first, first + 6))
    assert len(pyramid.steps) == 6 or min(height, width) < 32
    for index, step in enumerate(pyramid.steps):
        octave = nearest_octave(step)
        source = channels(next(octaves(rgb, octave)))
        size = pyramid.levels[index, :0:-1] - (6, 4)
        expected = oracle.level(source, size, pyramid.cell_sizes[index] / 4 / 2.0**octave, spec)
        assert (
            np.abs(pyramid.level(index) - np.minimum(expected * BYTES_PER_UNIT, 255)).max() < 0.51
        )


def test_pyramid_equals_the_toolbox_s(shared_data):
    folder = shared_data / "oracles" / "reference_acf"
    spec = PyramidSpec(pad=(3, 4), lambdas=(0, 0.11579, 0.11579))
    pyramid = build_pyramid(read_image(folder / "frame.png"), spec, range(19))
    with np.load(folder / "frame_pyramid.npz") as expected:
        assert (4 / pyramid.cell_sizes).mean(axis=1) == pytest.approx(expected["scales"], abs=0.002)
        for index in 0, 4, 8, 18:
            error = pyramid.level(index) / BYTES_PER_UNIT - expected[f"level{index}"]
            assert np.abs(error).mean() < 0.002


def test_fitted_lambdas_predict_the_next_octave():
    rgb = data.coffee()
    _, magnitude, _ = fit_lambdas([rgb, np.zeros_like(rgb)])
    ratio = oracle.channels(halve(rgb))[..., 3].mean() / oracle.channels(rgb)[..., 3].mean()
    assert 2**magnitude == pytest.approx(ratio, rel=0.01)
    assert fit_lambdas([np.zeros_like(rgb)]) == (0, 0, 0)
