"""Converting a decoded video frame to the 8-bit RGB that a player shows on a standard display."""

import threading
from enum import IntEnum
from functools import lru_cache

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, ColorTrc, Interpolation, VideoReformatter

from boxwood.io.lazy_image import Size
from boxwood.io.pixels import Rgb, resize

# The filter of the training images. Without the flag, neighbouring pixels would share one colour.
_SCALING = Interpolation.BILINEAR | Interpolation.FULL_CHR_H_INT
_MAX_SIZES = 8
_per_thread = threading.local()


class Matrix(IntEnum):
    """Codes for the YUV matrix, from ITU-T H.273."""

    BT709 = 1
    UNSPECIFIED = 2
    RESERVED = 3
    YCGCO = 8
    BT2020_CONSTANT_LUMINANCE = 10


def frame_to_rgb(frame: av.VideoFrame, size: Size | None = None, *, is_camera: bool = False) -> Rgb:
    """(H, W, 3) pixels in the stored orientation, scaled to any `size`. Rows may be padded."""
    if frame.colorspace == Matrix.YCGCO and not frame.format.is_rgb:
        return resize(_from_ycgco(frame), size or (frame.width, frame.height))
    is_hdr = frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
    matrix = _assumed_matrix(frame, is_hdr=is_hdr, is_camera=is_camera)
    # Scaling into planes is vectorised, and into packed RGB is not. The pixels are the same.
    is_planar = size is not None and not (is_hdr or frame.format.is_rgb or frame.format.has_palette)
    packed_format = "rgb48le" if is_hdr else "rgb24"
    converted = _reformatter(size).reformat(
        frame,
        *(size or (frame.width, frame.height)),
        format="gbrp" if is_planar else packed_format,
        src_colorspace=matrix,
        interpolation=_SCALING if size else None,
        threads=1,
    )
    if is_planar:
        return _pack_planes(converted)
    pixels = converted.to_ndarray()
    if not is_hdr:
        return np.asarray(pixels, np.uint8)
    from boxwood.io.video.hdr import tone_map  # loads Numba

    return tone_map(np.ascontiguousarray(pixels, np.uint16), frame.color_trc, frame.color_primaries)


def _pack_planes(frame: av.VideoFrame) -> Rgb:
    rows = [np.asarray(memoryview(plane)).reshape(-1, plane.line_size) for plane in frame.planes]
    green, blue, red = (plane[: frame.height, : frame.width] for plane in rows)
    return np.stack([red, green, blue], axis=2)


def _assumed_matrix(frame: av.VideoFrame, *, is_hdr: bool, is_camera: bool) -> Colorspace | None:
    """The matrix for a frame whose own tag FFmpeg cannot use; None for any other frame."""
    if frame.colorspace == Matrix.BT2020_CONSTANT_LUMINANCE:
        return Colorspace.BT2020  # the same coefficients; only saturated colours differ
    if frame.format.is_rgb or frame.colorspace not in (Matrix.UNSPECIFIED, Matrix.RESERVED):
        return None
    if is_hdr:
        return Colorspace.BT2020
    shorter, longer = sorted((frame.width, frame.height))
    is_hd = longer >= 1280 or shorter > 576
    # USB cameras use BT.601 at every size.
    return Colorspace.ITU709 if is_hd and not is_camera else Colorspace.ITU601


def _from_ycgco(frame: av.VideoFrame) -> Rgb:
    # FFmpeg's scaler refuses YCgCo, so it only upsamples the chroma, with one matrix for both.
    upsampled = _reformatter().reformat(
        frame,
        format="yuvj444p" if frame.color_range == ColorRange.JPEG else "yuv444p",
        src_colorspace=Colorspace.ITU601,
        dst_colorspace=Colorspace.ITU601,
        threads=1,
    )
    planes = upsampled.to_ndarray().astype(np.float32)
    luma, green, orange = planes[0], planes[1] - 128, planes[2] - 128
    rgb = np.dstack([luma - green + orange, luma + green, luma - green - orange])
    if frame.color_range != ColorRange.JPEG:
        rgb = (rgb - 16) * (255 / 219)
    return np.asarray(rgb.round().clip(0, 255), np.uint8)


def _reformatter(size: Size | None = None) -> VideoReformatter:
    # One per thread and size. By default PyAV creates a converter and a thread pool per frame.
    if not hasattr(_per_thread, "reformatter"):
        _per_thread.reformatter = lru_cache(_MAX_SIZES)(lambda size: VideoReformatter())
    reformatter: VideoReformatter = _per_thread.reformatter(size)
    return reformatter
