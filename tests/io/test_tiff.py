"""TIFF layouts of GDAL, microscopes and multispectral cameras."""

import io
import itertools
import zlib

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from boxwood.errors import PictureError
from boxwood.io.images import read_header, read_image

BANDS = np.random.default_rng(0).integers(0, 256, (20, 40, 5), np.uint8)


def compress_with_lzw(path):
    """Recompress a ZIP-compressed TIFF in place, since tifffile has no LZW encoder."""
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        page, file = tiff.pages.first, tiff.filehandle
        offsets, counts = [], []
        for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True):
            file.seek(offset)
            segment = lzw(zlib.decompress(file.read(count)))
            file.seek(0, io.SEEK_END)
            offsets.append(file.tell())
            counts.append(file.write(segment))
        kind = "Tile" if page.is_tiled else "Strip"
        page.tags[f"{kind}Offsets"].overwrite(offsets)
        page.tags[f"{kind}ByteCounts"].overwrite(counts)
        page.tags["Compression"].overwrite(5)


def lzw(data):
    file = io.BytesIO()
    Image.frombytes("L", (len(data), 1), data).save(file, "TIFF", compression="tiff_lzw")
    tags = Image.open(file).tag_v2
    (offset,), (count,) = tags[273], tags[279]
    return file.getvalue()[offset : offset + count]


@pytest.mark.parametrize("compression", [None, "zip", "lzw"])
@pytest.mark.parametrize(
    ("photometric", "count"),
    [("minisblack", 2), ("minisblack", 3), ("minisblack", 5), ("rgb", 3), ("rgb", 4), ("rgb", 5)],
)
def test_the_first_bands_are_read_in_every_layout(tmp_path, photometric, count, compression):
    path = tmp_path / "a.tif"
    expected = BANDS[..., :3] if count > 2 else BANDS[..., [0, 0, 0]]
    for dtype, planes, tile, (byteorder, bigtiff) in itertools.product(
        [np.uint8, np.uint16],
        ["contig", "separate"],
        [None, (16, 16)],
        itertools.product("<>", [False, True]),
    ):
        stored = BANDS[..., :count].astype(dtype) * (1 if dtype == np.uint8 else 200)
        tifffile.imwrite(
            path,
            stored if planes == "contig" else np.moveaxis(stored, 2, 0),
            photometric=photometric,
            planarconfig=planes,
            extrasamples=["unspecified"] * (count - (3 if photometric == "rgb" else 1)),
            tile=tile,
            rowsperstrip=8,
            byteorder=byteorder,
            bigtiff=bigtiff,
            compression=compression and "zlib",
            predictor=bool(compression),
        )
        if compression == "lzw":
            compress_with_lzw(path)
        assert read_header(path) == (40, 20, 1)
        assert_array_equal(read_image(path, white=255 * 200), expected)


def test_a_grey_big_endian_bigtiff(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", BANDS[..., 0], byteorder=">", bigtiff=True)
    assert_array_equal(read_image(tmp_path / "a.tif"), BANDS[..., [0, 0, 0]])


@pytest.mark.parametrize(("kind", "green"), [("unassalpha", 100), ("assocalpha", 20)])
def test_a_band_marked_as_alpha_is_transparency(tmp_path, kind, green):
    planes = np.broadcast_to(np.uint8([0, green, 0, 51])[:, None, None], (4, 6, 8))
    options = {"photometric": "rgb", "planarconfig": "separate", "extrasamples": [kind]}
    tifffile.imwrite(tmp_path / "a.tif", planes, **options)
    assert_allclose(read_image(tmp_path / "a.tif")[0, 0], (204, 224, 204), atol=1)


def test_overviews_are_skipped_and_further_pages_refused(tmp_path):
    path, options = tmp_path / "a.tif", {"photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite(path, BANDS, **options)
    tifffile.imwrite(path, BANDS[::2, ::2], append=True, subfiletype=1, **options)
    assert_array_equal(read_image(path), BANDS[..., :3])
    tifffile.imwrite(path, BANDS, append=True, **options)
    with pytest.raises(PictureError, match="stack"):
        read_image(path)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (BANDS.astype(np.float32), "floating-point"),
        (BANDS.astype(np.int16) - 9, "outside 0 to 65535"),
        (BANDS.astype(np.uint32), "8-bit or 16-bit"),
    ],
)
def test_other_samples_are_refused(tmp_path, samples, cause):
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="minisblack", planarconfig="contig")
    with pytest.raises(PictureError, match=rf"a\.tif: .*{cause}"):
        read_image(tmp_path / "a.tif")
