"""Images that are decoded small. Decoding the whole and resizing it with Pillow is the oracle."""

import av
import numpy as np
import pytest
from PIL import Image
from videos import write_video

import boxwood
from boxwood.errors import PictureError
from boxwood.io.images import as_lazy, as_rgb
from boxwood.tracking.appearance import describe, describe_lazily


def blobs(width, height):
    """Smooth colours, without any symmetry."""
    coarse = np.random.default_rng(0).integers(30, 226, (9, 12, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def assert_is_decoded_small(image, tolerance):
    lazy, whole = as_lazy(image), Image.fromarray(as_rgb(image))
    assert lazy.size == whole.size
    size = whole.width // 9, whole.height // 8
    lazy.decode = None  # so that it cannot be called
    expected = np.asarray(whole.resize(size, Image.Resampling.BILINEAR), float)
    assert np.abs(lazy.resized(size) - expected).mean() < tolerance


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_large_jpeg_is_decoded_small_and_upright(orientation, mode, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    blobs(1001, 707).convert(mode).save(path := tmp_path / "a.jpg", exif=exif)
    assert_is_decoded_small(path, 0.6)
    assert_is_decoded_small(path.read_bytes(), 0.6)


@pytest.mark.parametrize("rotation", [0, 90, 180])
@pytest.mark.parametrize("codec", ["libx264", "mjpeg", "png"])
def test_a_frame_is_scaled_while_it_is_converted(codec, rotation, tmp_path):
    def turn(stream: av.VideoStream):
        stream.set_display_rotation(rotation)

    path = write_video(tmp_path / "a.mov", [np.asarray(blobs(650, 362))], codec, prepare=turn)
    (frame,) = boxwood.read_video(path)
    assert frame.read().shape[0] == (650 if rotation == 90 else 362)
    assert_is_decoded_small(frame, 2)


def test_a_large_jpeg_may_lack_its_end_marker_but_no_data(tmp_path):
    blobs(1001, 707).save(path := tmp_path / "a.jpg")
    contents, expected = path.read_bytes(), as_lazy(path).resized((100, 70)).astype(float)
    assert np.abs(as_lazy(contents[:-2]).resized((100, 70)) - expected).mean() < 1
    path.write_bytes(contents[: len(contents) // 2])
    with pytest.raises(PictureError, match=r"a\.jpg: is truncated"):
        as_lazy(path).resized((100, 70))


def test_only_a_tiny_object_is_described_at_full_size(tmp_path):
    blobs(1000, 800).save(path := tmp_path / "a.jpg")
    lazy, boxes = as_lazy(path), np.array([(100, 100, 500, 700), (600, 600, 620, 640)], float)
    lazy.resized((100, 80))
    found, expected = describe_lazily(lazy, boxes), describe(as_rgb(path), boxes)
    assert 0 < np.linalg.norm(found[0] - expected[0]) < 0.1
    np.testing.assert_array_equal(found[1], expected[1])
