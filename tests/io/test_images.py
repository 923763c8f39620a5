import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from boxwood.errors import PictureError
from boxwood.io.images import as_rgb, is_image, read_header, read_image, white_level
from boxwood.io.pixels import shrink_to_fit

RGB = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
RGB_12_BIT = np.random.default_rng(1).integers(0, 4096, (20, 30, 3), np.uint16)
HEIC = Path(__file__).with_name("quadrants_turned.heic")
UPRIGHT = {  # from the EXIF standard's table of where row 0 and column 0 lie
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, -1),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90,
}


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(width, height, depth, colour_type, rows, after=b""):
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    body = chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + after + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + body


def scaled(samples, white):
    return np.rint(samples / white * 255)


@pytest.mark.parametrize("orientation", UPRIGHT)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("png", {}),
        ("webp", {"lossless": True}),
        ("tiff", {}),
        ("tiff", {"compression": "tiff_lzw"}),
        ("jpeg", {}),
    ],
)
def test_orientation_rotates_pixels_and_size_once(tmp_path, kind, options, orientation):
    path = tmp_path / "misnamed.bmp"
    Image.fromarray(RGB).save(path, kind, exif=exif(orientation), **options)
    stored = np.asarray(Image.open(path)) if kind == "jpeg" else RGB
    expected = UPRIGHT[orientation](stored)
    assert_array_equal(read_image(path), expected)
    assert_array_equal(as_rgb(Image.open(path)), expected)
    assert read_header(path) == (expected.shape[1], expected.shape[0], orientation)


def test_orientation_after_a_pngs_pixels(tmp_path):
    path = tmp_path / "late.png"
    path.write_bytes(
        png(30, 20, 16, 2, RGB_12_BIT.astype(">u2"), chunk(b"eXIf", exif(6).tobytes()[6:]))
    )
    assert read_header(path) == (20, 30, 6)
    assert_array_equal(read_image(path, white=4095), np.rot90(scaled(RGB_12_BIT, 4095), -1))


@pytest.mark.parametrize("tags", [exif(0).tobytes(), exif(9).tobytes(), b"Exif\0\0nonsense here"])
def test_an_invalid_orientation_is_ignored(tmp_path, tags):
    Image.fromarray(RGB).save(tmp_path / "a.jpg", exif=tags)
    assert read_header(tmp_path / "a.jpg") == (30, 20, 1)


@pytest.mark.parametrize("brand", [b"avif", b"mif1"])
@pytest.mark.parametrize("orientation", UPRIGHT)
def test_avif_is_read_upright(tmp_path, orientation, brand):
    path = tmp_path / "a.AVIF"
    Image.fromarray(RGB).save(path, exif=exif(orientation), quality=100, subsampling="4:4:4")
    path.write_bytes(path.read_bytes().replace(b"ftypavif", b"ftyp" + brand))
    expected = UPRIGHT[orientation](RGB)
    assert is_image(path)
    assert read_header(path) == (expected.shape[1], expected.shape[0], orientation)
    assert_allclose(read_image(path), expected, atol=3)


def test_heic_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(PictureError, match=r'turned\.heic: .* pip install "boxwood\[heic\]"$'):
        read_image(HEIC)


def test_heic_is_rotated_once():
    # Stored 96 x 64 as red, green over blue, black, with a quarter turn in container and EXIF.
    assert read_header(HEIC)[:2] == (64, 96)
    corners = read_image(HEIC)[24::48, 16::32]
    assert_allclose(corners, [[(0, 0, 255), (255, 0, 0)], [(0, 0, 0), (0, 255, 0)]], atol=4)


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("1", 1, "png", (255, 255, 255)),
        ("L", 70, "pgm", (70, 70, 70)),
        ("P", (9, 80, 200), "gif", (9, 80, 200)),
        ("CMYK", (255, 0, 0, 0), "jpg", (0, 255, 255)),
        ("CMYK", (0, 255, 0, 0), "tif", (255, 0, 255)),
        ("RGB", (9, 80, 200), "bmp", (9, 80, 200)),
        ("RGBA", (0, 100, 0, 51), "png", (204, 224, 204)),
        ("LA", (0, 0), "png", (255, 255, 255)),
    ],
)
def test_modes(tmp_path, mode, colour, suffix, expected):
    Image.new(mode, (8, 6), colour).save(tmp_path / f"é猫.{suffix}")
    assert_array_equal(read_image(tmp_path / f"é猫.{suffix}"), np.full((6, 8, 3), expected))


def test_transparent_palette_entry_is_white(tmp_path):
    Image.new("P", (4, 4), (9, 9, 9)).save(tmp_path / "a.png", transparency=0)
    assert (read_image(tmp_path / "a.png") == 255).all()


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("suffix", ["png", "tif", "pnm"])
def test_16_bit_files_from_opencv(tmp_path, suffix, channels):
    path = tmp_path / f"a.{suffix}"
    stored = RGB_12_BIT[..., :1] if channels == 1 else RGB_12_BIT
    opaque = [np.full((20, 30), 65535, np.uint16)] if channels == 4 and suffix != "pnm" else []
    assert cv2.imwrite(str(path), np.dstack([stored[..., ::-1], *opaque]))
    expected = np.broadcast_to(stored, RGB_12_BIT.shape)
    assert white_level([path]) == 4095
    assert_array_equal(read_image(path, white=4095), scaled(expected, 4095))
    assert_array_equal(read_image(path, white=65535), scaled(expected, 65535))
    assert_array_equal(read_image(path), scaled(expected, 4095))


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("layout", ["grey", "contig", "separate"])
def test_16_bit_rotated_tiffs(tmp_path, layout, compression, byteorder):
    stored = {
        "grey": RGB_12_BIT[..., 0],
        "contig": RGB_12_BIT,
        "separate": np.moveaxis(RGB_12_BIT, 2, 0),
    }[layout]
    colour = {} if layout == "grey" else {"photometric": "rgb", "planarconfig": layout}
    options = {"byteorder": byteorder, "compression": compression, **colour}
    tifffile.imwrite(tmp_path / "a.tif", stored, extratags=[(274, "H", 1, 6)], **options)
    expected = RGB_12_BIT[..., [0, 0, 0]] if layout == "grey" else RGB_12_BIT
    assert_array_equal(
        read_image(tmp_path / "a.tif", white=4095), np.rot90(scaled(expected, 4095), -1)
    )


def test_16_bit_grey_with_alpha(tmp_path):
    row = np.array([[(819, 65535), (819, 0)]], ">u2")
    (tmp_path / "a.png").write_bytes(png(2, 1, 16, 4, row))
    assert read_image(tmp_path / "a.png", white=4095).tolist() == [[[51] * 3, [255] * 3]]


@pytest.mark.parametrize(("top", "white"), [(0, 255), (1023, 1023), (1500, 4095), (16384, 65535)])
def test_white_level_covers_the_brightest_image(tmp_path, top, white):
    Image.fromarray(RGB).save(tmp_path / "plain.png")
    for name, value in (("dim.png", top // 8), ("bright.png", top)):
        Image.fromarray(np.full((4, 4), value, np.uint16)).save(tmp_path / name)
    assert white_level(tmp_path.iterdir()) == white
    assert white_level([tmp_path / "plain.png", tmp_path / "missing.png"]) is None


@pytest.mark.parametrize("defect", [np.s_[7, 9], np.s_[7:9, 9:11], np.s_[:, 5], np.s_[::40, ::40]])
def test_hot_pixels_do_not_move_the_white_level(tmp_path, defect):
    samples = np.random.default_rng(0).integers(0, 1024, (240, 320), np.uint16)
    samples[defect] = 65535
    Image.fromarray(samples).save(tmp_path / "a.png")
    assert white_level([tmp_path / "a.png"]) == 1023
    assert_array_equal(as_rgb(samples)[..., 0], scaled(samples, 1023).clip(0, 255))


def test_a_small_bright_object_sets_the_white_level(tmp_path):
    samples = np.full((480, 640), 100, np.uint16)
    samples[50:53, 60:63] = 9000
    Image.fromarray(samples).save(tmp_path / "a.png")
    assert white_level([tmp_path / "a.png"]) == 16383


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_without_a_white_level_an_array_is_scaled_by_its_own_depth(bits):
    assert_array_equal(as_rgb(np.rint(RGB / 255 * (2**bits - 1)).astype(np.uint16)), RGB)


def test_a_dark_image_widened_from_8_bits_stays_dark():
    assert_array_equal(as_rgb((RGB // 8).astype(np.uint16) * 257), RGB // 8)


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"exif": exif(6)}]
)
def test_a_jpeg_may_lack_its_end_marker_but_no_data(tmp_path, options):
    path = tmp_path / "a.jpg"
    Image.fromarray(RGB).save(path, **options)
    whole, expected = path.read_bytes(), read_image(path)
    for missing in 1, 2:
        path.write_bytes(whole[:-missing])
        assert_array_equal(read_image(path), expected)
    for missing in range(5, 400):
        path.write_bytes(whole[:-missing])
        with pytest.raises(PictureError, match="truncated"):
            read_image(path)


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp", "avif"])
def test_multi_page_files_are_refused(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(RGB).save(path, save_all=True, append_images=[Image.fromarray(~RGB)])
    for read in (read_image, read_header):
        with pytest.raises(PictureError, match="stack"):
            read(path)


def test_a_tiffs_preview_is_not_a_page(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB)
    tifffile.imwrite(tmp_path / "a.tif", RGB[::2, ::2], append=True, subfiletype=1)
    assert_array_equal(read_image(tmp_path / "a.tif"), RGB)


def test_phone_jpegs_with_a_second_image_or_a_trailer(tmp_path):
    plain, mpo, trailer = (tmp_path / f"{name}.jpg" for name in "abc")
    Image.fromarray(RGB).save(plain)
    Image.fromarray(RGB).save(mpo, "mpo", save_all=True, append_images=[Image.fromarray(~RGB)])
    trailer.write_bytes(plain.read_bytes() + b"ftypmp42" * 99)
    for path in (mpo, trailer):
        assert_array_equal(read_image(path), Image.open(plain))


@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.9])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "bmp", "gif", "heic"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_truncated_files_are_named(tmp_path, suffix, kept):
    path = tmp_path / f"cut.{suffix}"
    if suffix != "heic":
        Image.fromarray(RGB).save(path)
    whole = (HEIC if suffix == "heic" else path).read_bytes()
    path.write_bytes(whole[: int(kept * len(whole))])
    with pytest.raises(PictureError, match=r"cut\.\w+: is (truncated|empty|not a)"):
        read_image(path)


def test_other_failures_name_their_cause(tmp_path):
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    tifffile.imwrite(tmp_path / "float.tif", np.zeros((5, 5), np.float32))
    causes = {"page.jpg": "is not a JPEG", "float.tif": "floating", "gone.png": "cannot be opened"}
    for name, cause in causes.items():
        with pytest.raises(PictureError, match=f"{name}: .*{cause}"):
            read_image(tmp_path / name)


def test_size_limit_is_250_megapixels(tmp_path):
    (tmp_path / "at.png").write_bytes(png(20_000, 12_500, 8, 0, []))
    (tmp_path / "over.png").write_bytes(png(20_000, 12_501, 8, 0, []))
    assert read_header(tmp_path / "at.png") == (20_000, 12_500, 1)
    with pytest.raises(PictureError, match=r"over\.png: .*250 megapixels"):
        read_image(tmp_path / "over.png")


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "pgm"])
@pytest.mark.parametrize("turn", [1, -1])
def test_side_limit_is_a_million_pixels(tmp_path, suffix, turn):
    file, at, over = tmp_path / f"a.{suffix}", (1, 1_000_000)[::turn], (1, 1_000_001)[::turn]
    Image.new("L", at).save(file)
    assert read_header(file)[:2] == at
    Image.new("L", over).save(file)
    for image in file, file.read_bytes(), Image.new("L", over), np.zeros(over, np.uint8):
        with pytest.raises(PictureError, match="1,000,000 pixels a side"):
            as_rgb(image)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "webp", "gif"])
def test_pillows_own_limit_is_neither_used_nor_changed(tmp_path, monkeypatch, suffix):
    Image.fromarray(RGB).save(tmp_path / f"a.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read_image(tmp_path / f"a.{suffix}").shape == RGB.shape
    with pytest.raises(Image.DecompressionBombError):
        Image.open(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("shape", "size"), [((2, 900), (80, 1)), ((900, 2), (1, 80)), ((100, 200), (80, 40))]
)
def test_a_shrunk_image_keeps_at_least_one_pixel(shape, size):
    assert shrink_to_fit(np.zeros(shape, np.uint8), (80, 80)).size == size


def test_a_ready_array_is_not_copied():
    assert as_rgb(RGB) is RGB


def test_a_view_with_reversed_channels():
    assert_array_equal(as_rgb(RGB[..., ::-1]), cv2.cvtColor(RGB, cv2.COLOR_RGB2BGR))
    assert_array_equal(as_rgb(RGB[..., ::-1], bgr=True), RGB)


STEPS = st.sampled_from([1, 2, -1, -3])


@given(STEPS, STEPS, st.sampled_from([1, 3, 4]), st.booleans(), st.sampled_from("CF"), st.data())
def test_arrays_of_any_stride(down, across, channels, bgr, order, data):
    dtype, top = data.draw(st.sampled_from([("u1", 255), ("<u2", 65535), (">u2", 65535)]))
    whole = np.dstack([RGB, np.full((20, 30), 255)]) * (top // 255)
    rgb = as_rgb(whole.astype(dtype, order=order)[::down, ::across, :channels], bgr=bgr)
    picked = [0, 0, 0] if channels == 1 else [2, 1, 0] if bgr else [0, 1, 2]
    assert_array_equal(rgb, RGB[::down, ::across][..., picked], strict=True)
    assert rgb.flags.c_contiguous


@pytest.mark.parametrize(
    ("image", "hint"),
    [
        (None, "cv2.imread"),
        (RGB[:0], "empty"),
        (Image.new("RGB", (0, 4)), "empty"),
        (RGB / 255, "float64"),
        (RGB.astype(int), "int64"),
        (RGB.transpose(2, 0, 1), "channels come first"),
        (RGB[None], r"got \(1, 20, 30, 3\)"),
        (RGB[..., :2], r"got \(20, 30, 2\)"),
        ([RGB], "got list"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "250 megapixels"),
    ],
)
def test_wrong_input_is_explained(image, hint):
    with pytest.raises(PictureError, match=hint):
        as_rgb(image)


def test_image_names():
    names = ["a.JPG", "b.HeIc", "._a.jpg", "a.txt"]
    assert [is_image(Path(name)) for name in names] == [True, True, False, False]


def test_a_jpeg_needs_no_heavy_library(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg")
    script = (
        "import sys; from boxwood.io.images import as_rgb; as_rgb(sys.argv[1]);"
        "print({'pillow_heif', 'tifffile', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.jpg"]).split() == [
        b"set()"
    ]
