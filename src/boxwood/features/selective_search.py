"""Uijlings, van de Sande, Gevers and Smeulders, "Selective Search for Object Recognition", 2013."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from skimage.color import rgb2lab

from boxwood.features.channels import Floats
from boxwood.features.segmentation import Labels, PixelGraph
from boxwood.io.images import Rgb
from boxwood.io.pixels import shrink_to_fit
from boxwood.runtime.jit import kernel, step
from boxwood.structures.detections import Boxes

_KS = 50, 100
# Each strategy's weights for colour, texture, size and fill.
_STRATEGIES = np.array([(1, 1, 1, 1), (0, 1, 1, 1), (0, 0, 0, 1)], np.float32)
_COLOUR_BINS, _TEXTURE_BINS, _DIRECTIONS = 25, 10, 8
_COLOURS = 3 * _COLOUR_BINS
_BINS = _COLOURS + 3 * _DIRECTIONS * _TEXTURE_BINS
_MIN_SIZE_PER_K = 0.5  # pixels in a segment, for each unit of k


def selective_search(rgb: Rgb, count: int = 2000, *, longest: int = 400) -> Boxes:
    """(N, 4) up to `count` boxes, the likeliest objects first.

    An image is shrunk to `longest` pixels first, which bounds the time.
    """
    image = shrink_to_fit(rgb, (longest, longest), Image.Resampling.BILINEAR)
    rng = np.random.default_rng(0)
    lab = rgb2lab(np.asarray(image, np.float32) / 255) * (2.55, 1, 1) + (0, 128, 128)
    boxes, ranks = [], []
    for space in np.asarray(image.convert("HSV"), np.float32), lab.astype(np.float32):
        smooth = ndimage.gaussian_filter(space, 0.8, axes=(0, 1))
        graph, bins = PixelGraph(smooth), _bins(space, smooth)
        for k in _KS:
            segments = graph.segments(k, round(_MIN_SIZE_PER_K * k))
            regions, pairs = _regions(segments, bins), _neighbours(segments)
            for weights in _STRATEGIES:
                boxes.append(_merge_regions(*regions, pairs.copy(), weights))
                ranks.append(np.arange(len(boxes[-1]), 0, -1) * rng.random(len(boxes[-1])))
    ranked = np.concatenate(boxes)[np.argsort(np.concatenate(ranks))]
    _, first = np.unique(ranked.astype(np.uint16).view(np.uint64), return_index=True)
    scale = np.divide(rgb.shape[1::-1], image.size)
    return np.asarray(ranked[np.sort(first)[:count]] * np.tile(scale, 2))


def _bins(space: Floats, smooth: Floats) -> NDArray[np.uint16]:
    """(27, H, W) each pixel's bin for each channel, and for its gradient in each direction."""
    planes = np.pad(smooth.transpose(2, 0, 1), ((0, 0), (1, 1), (1, 1)), "edge")
    dy, dx = planes[:, 2:, 1:-1] - planes[:, :-2, 1:-1], planes[:, 1:-1, 2:] - planes[:, 1:-1, :-2]
    gradients = np.concatenate([dx, dy, (dx + dy) * 0.707, (dx - dy) * 0.707])
    # Most gradients are weak, so the bins widen with the magnitude.
    strengths = np.minimum(np.sqrt(np.abs(gradients)), _TEXTURE_BINS - 1).astype(np.uint16)
    texture = np.concatenate([strengths * (gradients > 0), strengths * (gradients < 0)])
    colour = (space.transpose(2, 0, 1).clip(0, 255) * (_COLOUR_BINS / 256)).astype(np.uint16)
    starts = np.r_[0:_COLOURS:_COLOUR_BINS, _COLOURS:_BINS:_TEXTURE_BINS].astype(np.uint16)
    return np.asarray(np.concatenate([colour, texture]) + starts[:, None, None])


def _neighbours(segments: Labels) -> NDArray[np.int64]:
    """(E, 2) the segments that touch."""
    firsts = np.append(segments[:-1], segments[:, :-1]).astype(np.int64)
    seconds = np.append(segments[1:], segments[:, 1:])
    keys = np.minimum(firsts, seconds) << 32 | np.maximum(firsts, seconds)
    return np.column_stack(np.divmod(np.unique(keys[firsts != seconds]), 1 << 32))


@kernel
def _regions(segments: Labels, bins: NDArray[np.uint16]) -> tuple[Floats, Floats, Floats]:
    """Sizes, boxes and histograms, with room for the regions that merging will make."""
    capacity = 2 * segments.max() + 1
    sizes, boxes = np.zeros(capacity, np.float32), np.zeros((capacity, 4), np.float32)
    histograms = np.zeros((capacity, _BINS), np.float32)
    for y in range(segments.shape[0]):
        for x in range(segments.shape[1]):
            n = segments[y, x]
            if not sizes[n]:
                boxes[n, 0], boxes[n, 1] = x, y
            boxes[n, 0], boxes[n, 2] = min(boxes[n, 0], x), max(boxes[n, 2], x + 1)
            boxes[n, 3] = y + 1
            sizes[n] += 1
            for plane in range(len(bins)):
                histograms[n, bins[plane, y, x]] += 1
    for n in range(capacity // 2 + 1):
        for k in range(_BINS):
            histograms[n, k] /= sizes[n] * (3 if k < _COLOURS else 3 * _DIRECTIONS)
    return sizes, boxes, histograms


@step
def _similarity(
    a: int, b: int, sizes: Floats, boxes: Floats, histograms: Floats, weights: Floats, area: float
) -> float:
    colour = texture = np.float32(0)
    for k in range(_COLOURS if weights[0] else 0):
        colour += min(histograms[a, k], histograms[b, k])
    for k in range(_COLOURS, _BINS if weights[1] else 0):
        texture += min(histograms[a, k], histograms[b, k])
    width = max(boxes[a, 2], boxes[b, 2]) - min(boxes[a, 0], boxes[b, 0])
    height = max(boxes[a, 3], boxes[b, 3]) - min(boxes[a, 1], boxes[b, 1])
    both = sizes[a] + sizes[b]
    size, fill = 1 - both / area, 1 - (width * height - both) / area
    return weights[0] * colour + weights[1] * texture + weights[2] * size + weights[3] * fill  # type: ignore[no-any-return]


@kernel
def _merge_regions(
    sizes: Floats, boxes: Floats, histograms: Floats, pairs: NDArray[np.int64], weights: Floats
) -> Floats:
    """Merge the most similar neighbours until one region is left: every box, in that order."""
    segments, live = len(sizes) // 2 + 1, len(pairs)
    area: Any = sizes[:segments].sum()
    scores, merged_into = np.empty(live), np.zeros(len(sizes), np.int64)
    for n in range(live):
        scores[n] = _similarity(pairs[n, 0], pairs[n, 1], sizes, boxes, histograms, weights, area)
    for new in range(segments, len(sizes)):
        best = scores[:live].argmax()
        a, b = pairs[best, 0], pairs[best, 1]
        sizes[new] = sizes[a] + sizes[b]
        for k in range(2):
            boxes[new, k] = min(boxes[a, k], boxes[b, k])
            boxes[new, k + 2] = max(boxes[a, k + 2], boxes[b, k + 2])
        for k in range(_BINS):
            total = histograms[a, k] * sizes[a] + histograms[b, k] * sizes[b]
            histograms[new, k] = total / sizes[new]
        merged_into[a] = merged_into[b] = new
        for n in range(live - 1, -1, -1):
            first, second = pairs[n, 0], pairs[n, 1]
            if first not in (a, b) and second not in (a, b):
                continue
            other = second if first in (a, b) else first
            if merged_into[other] == new:  # the merged pair itself, or a neighbour of both
                live -= 1
                pairs[n, 0], pairs[n, 1], scores[n] = pairs[live, 0], pairs[live, 1], scores[live]
            else:
                merged_into[other], pairs[n, 0], pairs[n, 1] = new, other, new
                scores[n] = _similarity(other, new, sizes, boxes, histograms, weights, area)
    return boxes.copy()
