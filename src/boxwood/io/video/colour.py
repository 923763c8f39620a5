"""Converting a decoded video frame to the 8-bit RGB that a player shows on a standard display."""

import threading
from enum import IntEnum

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, ColorTrc, VideoReformatter

from boxwood.io.pixels import Rgb

_per_thread = threading.local()


class Matrix(IntEnum):
    """Codes for the YUV matrix, from ITU-T H.273."""

    BT709 = 1
    UNSPECIFIED = 2
    RESERVED = 3
    YCGCO = 8
    BT2020_CONSTANT_LUMINANCE = 10


def frame_to_rgb(frame: av.VideoFrame, *, is_camera: bool = False) -> Rgb:
    """(H, W, 3) pixels in the stored orientation. Rows may be padded."""
    if frame.colorspace == Matrix.YCGCO and not frame.format.is_rgb:
        return _from_ycgco(frame)
    is_hdr = frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
    matrix = _assumed_matrix(frame, is_hdr=is_hdr, is_camera=is_camera)
    converted = _reformatter().reformat(
        frame, format="rgb48le" if is_hdr else "rgb24", src_colorspace=matrix, threads=1
    )
    pixels = converted.to_ndarray()
    if not is_hdr:
        return np.asarray(pixels, np.uint8)
    from boxwood.io.video.hdr import tone_map  # loads Numba

    return tone_map(np.ascontiguousarray(pixels, np.uint16), frame.color_trc, frame.color_primaries)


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


def _reformatter() -> VideoReformatter:
    # One per thread. By default PyAV creates a converter and a thread pool for every frame.
    if not hasattr(_per_thread, "reformatter"):
        _per_thread.reformatter = VideoReformatter()
    reformatter: VideoReformatter = _per_thread.reformatter
    return reformatter
