"""Colours of video frames. The signals are built from the standards' forward equations."""

import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorTrc
from numpy.testing import assert_allclose

from boxwood import read_video
from boxwood.errors import PictureError
from boxwood.io.video.colour import frame_to_rgb

BARS = np.array([(200, 40, 40), (40, 180, 60), (50, 70, 200), (224, 172, 140), (128, 128, 128)])
BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)  # weights of red, blue
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])


def to_ycbcr(signal, weights):
    """(N, 3) RGB from 0 to 1, as limited-range codes on the 8-bit scale."""
    red, blue = weights
    luma = signal @ (red, 1 - red - blue, blue)
    cb, cr = (signal[:, 2] - luma) / (2 - 2 * blue), (signal[:, 0] - luma) / (2 - 2 * red)
    return np.stack([16 + 219 * luma, 128 + 224 * cb, 128 + 224 * cr], 1)


def pq(nits):
    power = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(nits):
    luminance = nits @ (0.2627, 0.678, 0.0593) / 1000
    scene = nits / 1000 * luminance[:, None] ** (-0.2 / 1.2)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def bars_frame(codes, size, format):
    width, height = size
    planes = np.repeat(codes[np.arange(width) * len(codes) // width].T[:, None], height, 1)
    if format == "yuv420p":
        return av.VideoFrame.from_ndarray(planes.round().astype("u1"), "yuv444p").reformat(
            format=format
        )
    frame = av.VideoFrame(width, height, "yuv444p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        rows = np.frombuffer(plane, "<u2").reshape(height, -1)
        rows[:, :width] = (4 * values).round()
    return frame.reformat(format=format)


def read_bars(path, codes, size=(160, 32), format="yuv420p", **tags):
    """Write vertical bars of (N, 3) codes without loss, and read each one's RGB."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"qp": "0", "preset": "ultrafast"})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = *size, format
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        container.mux(stream.encode(bars_frame(codes, size, format)) + stream.encode())
    (frame,) = read_video(path)
    centres = (np.arange(len(codes)) + 0.5) * size[0] / len(codes)
    return frame.read()[size[1] // 2, centres.astype(int)].astype(int)


@pytest.mark.parametrize(
    ("size", "weights", "tags"),
    [
        ((1280, 720), BT709, {}),
        ((720, 1280), BT709, {}),
        ((1280, 534), BT709, {}),
        ((768, 576), BT601, {}),
        ((480, 640), BT601, {}),
        ((1280, 720), BT601, {"colorspace": 6}),
        ((160, 32), BT709, {"colorspace": 1}),
        ((160, 32), BT601, {"colorspace": 3}),
    ],
)
def test_the_matrix_is_the_tagged_one_or_goes_by_size(tmp_path, size, weights, tags):
    codes = to_ycbcr(BARS / 255, weights)
    assert_allclose(read_bars(tmp_path / "a.mp4", codes, size, **tags), BARS, atol=4)


def test_an_untagged_hd_camera_is_bt601():
    frame = bars_frame(to_ycbcr(BARS[:1] / 255, BT601), (1280, 720), "yuv420p")
    assert_allclose(frame_to_rgb(frame, is_camera=True)[0, 0], BARS[0], atol=4)


@pytest.mark.parametrize(
    ("curve", "transfer"), [(pq, ColorTrc.SMPTE2084), (hlg, ColorTrc.ARIB_STD_B67)]
)
def test_hdr_keeps_standard_colours_and_compresses_highlights(tmp_path, curve, transfer):
    greys = np.repeat([[203], [300], [1000]], 3, 1)
    nits = np.vstack([203 * (BARS / 255) ** 2.4 @ TO_BT2020.T, greys])
    tags = {"colorspace": 9, "color_trc": transfer, "color_primaries": ColorPrimaries.BT2020}
    codes = to_ycbcr(curve(nits), BT2020)
    rgb = read_bars(tmp_path / "a.mp4", codes, format="yuv420p10le", **tags)
    assert_allclose(rgb[:5], BARS, atol=5)
    white, brighter, peak = rgb[5:, 1]
    assert 240 <= white < brighter < peak


@pytest.mark.parametrize(("color_range", "black", "span"), [(1, 16, 219), (2, 0, 255)])
def test_ycgco(tmp_path, color_range, black, span):
    forward = np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) / 4
    codes = (black + span * BARS / 255) @ forward.T + (0, 128, 128)
    rgb = read_bars(tmp_path / "a.mp4", codes, colorspace=8, color_range=color_range)
    assert_allclose(rgb, BARS, atol=2)


def test_a_matrix_that_cannot_be_converted_is_named(tmp_path):
    with pytest.raises(PictureError, match=r"a\.mp4: has colours .* matrix 14"):
        read_bars(tmp_path / "a.mp4", BARS, colorspace=14)
