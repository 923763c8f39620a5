"""Summing a decoded frame's samples in blocks, which is far quicker than converting it to RGB."""

import av
import numpy as np
from av.video.plane import VideoPlane
from numpy.typing import NDArray

from boxwood.runtime.jit import kernel

BLOCK = 8  # samples along a block's side

_PLANAR_FORMATS = {"gray", *(f"yuv{j}{n}p" for j in ("", "j") for n in (420, 422, 444))}


def block_sums(frame: av.VideoFrame) -> list[NDArray[np.int16]]:
    """(rows, columns) sums of 8-bit samples for luma and any chroma planes, without part blocks."""
    planes = frame.planes
    if frame.format.name not in _PLANAR_FORMATS or planes[0].line_size < 0:
        planes = frame.reformat(format="yuv420p", threads=1).planes
    return [_plane_sums(plane) for plane in planes]


def _plane_sums(plane: VideoPlane) -> NDArray[np.int16]:
    sums = np.empty((plane.height // BLOCK, plane.width // BLOCK), np.int16)
    _sum_blocks(np.frombuffer(memoryview(plane), np.uint8), plane.line_size, sums)
    return sums


@kernel
def _sum_blocks(samples: NDArray[np.uint8], stride: int, sums: NDArray[np.int16]) -> None:
    rows, columns = sums.shape
    column_sums = np.empty(columns * BLOCK, np.uint16)
    words = column_sums.view(np.uint64)  # four sums each
    for row in range(rows):
        column_sums[:] = 0
        for y in range(row * BLOCK, (row + 1) * BLOCK):
            line = samples[y * stride :]
            for x in range(columns * BLOCK):
                column_sums[x] += line[x]
        for column in range(columns):
            # The product's top 16 bits are the sum of the word's four parts.
            word = words[2 * column] + words[2 * column + 1]
            sums[row, column] = (word * np.uint64(0x0001_0001_0001_0001)) >> np.uint64(48)
