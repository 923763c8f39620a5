"""Channel features in plain NumPy, straight from their definition: what the kernels must equal."""

import numpy as np
from scipy.ndimage import convolve1d
from scipy.signal import correlate2d
from skimage import data

RGB_TO_XYZ = np.array(
    [[0.430574, 0.341550, 0.178325], [0.222015, 0.706655, 0.071330], [0.020183, 0.129553, 0.939180]]
)


def photo():
    """A small photograph with sides that are no multiple of a cell."""
    return np.ascontiguousarray(data.astronaut()[20:330:2, 100:402:2])


def luv(rgb):
    x, y, z = np.moveaxis(rgb / 255 @ RGB_TO_XYZ.T, 2, 0)
    stepped = np.floor(y * 1024) / 1024
    light = np.where(stepped > (6 / 29) ** 3, 116 * np.cbrt(stepped) - 16, (29 / 3) ** 3 * stepped)
    total = x + 15 * y + 3 * z + 1e-35
    u, v = 13 * light * (4 * x / total - 0.197833), 13 * light * (9 * y / total - 0.468331)
    return np.dstack([light, u + 88, v + 134]) / 270


def triangle(planes, radius):
    if radius == 0:
        return planes
    if radius <= 1:
        taps = np.array([1, 12 / (radius * (radius + 2)) - 2, 1])
    else:
        taps = radius + 1.0 - np.abs(np.arange(-radius, radius + 1))
    for axis in 0, 1:
        planes = convolve1d(planes, taps / taps.sum(), axis=axis, mode="reflect")
    return planes


def cell_weights(length, cell, soft):
    """(cells, length) how much each pixel gives to each cell."""
    distance = np.abs((np.arange(length) + 0.5) / cell - 0.5 - np.arange(length // cell)[:, None])
    weights = np.maximum(1 - distance, 0) if soft else 1.0 * (distance < 0.5)
    if soft:
        weights[[0, -1]] *= 8 / 7
    return weights / cell


def channels(rgb, cell=4, smoothing=1.0, soft=False):
    """(H // cell, W // cell, 10)"""
    height, width = (side // cell * cell for side in rgb.shape[:2])
    colour = triangle(luv(rgb[:height, :width]), smoothing)
    dy, dx = np.gradient(colour, axis=(0, 1))
    strongest = np.hypot(dx, dy).argmax(axis=2)[..., None]
    dx, dy = (np.take_along_axis(d, strongest, axis=2) for d in (dx, dy))
    magnitude = np.hypot(dx, dy)
    magnitude /= triangle(magnitude, 5) + 0.005
    distance = np.abs(np.arctan2(dy, dx) % np.pi * 6 / np.pi - np.arange(6))
    votes = magnitude * np.maximum(1 - np.minimum(distance, 6 - distance), 0)

    def pooled(planes, soft):
        down, across = cell_weights(height, cell, soft), cell_weights(width, cell, soft)
        return np.einsum("ay,bx,yxc->abc", down, across, planes, optimize=True)

    return np.dstack([pooled(np.dstack([colour, magnitude]), False), pooled(votes, soft)])


def resampling_weights(inputs, outputs, ratio):
    """(outputs, inputs) by area when shrinking, bilinear when enlarging; the edge repeats."""
    weights = np.zeros((outputs, inputs))
    for j in range(outputs):
        if ratio >= 1:
            for i in range(int(j * ratio), int((j + 1) * ratio) + 1):
                covered = min(i + 1, (j + 1) * ratio) - max(i, j * ratio)
                weights[j, min(i, inputs - 1)] += covered / ratio
        else:
            centre = (j + 0.5) * ratio - 0.5
            weights[j] = [np.interp(centre, np.arange(inputs), unit) for unit in np.eye(inputs)]
    return weights


def level(source, size, ratios, spec):
    """A padded level of `size` (width, height) cells, from an octave's channels."""
    across = resampling_weights(source.shape[1], size[0], ratios[0])
    down = resampling_weights(source.shape[0], size[1], ratios[1])
    planes = np.einsum("ay,bx,yxc->abc", down, across, source, optimize=True)
    planes = triangle(
        planes * np.mean(ratios) ** np.repeat(spec.lambdas, (3, 1, 6)), spec.cell_smoothing
    )
    pad = ((spec.pad[1],) * 2, (spec.pad[0],) * 2, (0, 0))
    return np.dstack([np.pad(planes[..., :3], pad, "edge"), np.pad(planes[..., 3:], pad)])


def all_windows(pyramid, window):
    """The (N,) places and (N, F) features of every window."""
    positions, features = [], []
    for index, (top, height, width) in enumerate(pyramid.levels):
        for y in range(0, height - window.rows + 1, window.stride):
            for x in range(0, width - window.columns + 1, window.stride):
                cells = pyramid.level(index)[y : y + window.rows, x : x + window.columns]
                cells = cells[:: window.spacing, :: window.spacing]
                positions.append((top + y) * pyramid.cells.strides[0] + x)
                features.append(cells.transpose(0, 2, 1).ravel())
    return np.array(positions), np.array(features)


def filtered(level, weights, biases, stride):
    """(ceil(H / stride), ceil(W / stride), 10 * K) from a level of bytes."""
    height, width = weights.shape[2:]
    top, left = (height - stride) // 2, (width - stride) // 2
    padded = np.pad(level.astype(float), ((top, height), (left, width), (0, 0)))
    planes = [
        correlate2d(padded[..., channel], weights[channel, k], "valid") + biases[channel, k]
        for channel, k in np.ndindex(biases.shape)
    ]
    return np.dstack(planes)[: len(level) : stride, : level.shape[1] : stride]


def hog(level, floor):
    """(H - 1, W - 1, 24) each histogram of 2 x 2 cells over the length of each of its blocks."""
    votes = level[..., 4:].astype(float)
    histograms = votes[:-1, :-1] + votes[:-1, 1:] + votes[1:, :-1] + votes[1:, 1:]
    padded = np.pad(histograms, ((2, 2), (2, 2), (0, 0)))
    out = np.empty((*histograms.shape, 4))
    for y, x, block in np.ndindex(*histograms.shape[:2], 4):
        top, left = y + 2 * (block // 2), x + 2 * (block % 2)
        length = np.linalg.norm(padded[top : top + 3 : 2, left : left + 3 : 2])
        out[y, x, :, block] = histograms[y, x] / (length + floor)
    return out.reshape(*histograms.shape[:2], 24)
