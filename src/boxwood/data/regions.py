"""What a data set's label maps look like: how wide their regions are, and if they are things."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

import numpy as np

from boxwood.data.dataset import Dataset
from boxwood.data.label_maps import has_class_masks, read_label_map, resize_labels
from boxwood.structures.label_maps import VOID, LabelMap, count_values

_SAMPLED_IMAGES = 32
_MAX_SIDE = 640  # pixels, to which masks are shrunk to judge their parts
_MIN_PART = 12  # pixels; a smaller part is a speck
_THIN = 10  # a part's area over that of the widest disc in it; a person has about 4
_SPRAWLING = 0.9  # of the image's width or height, from one edge towards the other
_MAX_REGION_SHARE = 0.4  # of the labelled area, that thin or sprawling parts may hold among things
_MAX_COVERAGE = 0.5  # of an image, by things of several classes
_MIN_THINGS = 1.5  # in an image, on average
_MAX_SIZE_SPREAD = 3.5  # the upper quartile of things' areas in an image, over the lower one


class _Part(NamedTuple):
    """A connected area of one class."""

    image: int
    value: int
    area: int  # pixels
    is_thin: bool
    sprawls: bool


def why_regions(data: Dataset) -> str | None:
    """Why a data set's masks mark regions, in a few words; None if they mark countable things.

    Only mask images that give classes can mark regions. They mark things too where an image holds
    several separate, compact parts of about one size, as a binary mask of cells does.
    """
    if data.task != "detect" or not has_class_masks(data):
        return None
    parts: list[_Part] = []
    coverages = []
    for image, labels in enumerate(sample_label_maps(data)):
        parts += _parts(image, labels)
        coverages.append(np.count_nonzero(labels) / labels.size)
    if not parts:
        return None
    total = sum(part.area for part in parts)
    thin = sum(part.area for part in parts if part.is_thin)
    sprawling = sum(part.area for part in parts if part.sprawls and not part.is_thin)
    if thin + sprawling > _MAX_REGION_SHARE * total:
        return "they are long and thin" if thin > sprawling else "they stretch across the images"
    if len(data.classes) > 1 and median(coverages) > _MAX_COVERAGE:
        return "their classes cover most of each image"
    if len(parts) < _MIN_THINGS * len({part.image for part in parts}):
        return "most images have one area, so there is nothing to count"
    areas = defaultdict(list)
    for part in parts:
        areas[part.image, part.value].append(part.area)
    quartiles = (np.quantile(one, [0.25, 0.75]) for one in areas.values() if len(one) > 1)
    if median([high / low for low, high in quartiles] or [1]) > _MAX_SIZE_SPREAD:
        return "they are patches of very different sizes"
    return None


def sample_label_maps(data: Dataset) -> Iterator[LabelMap]:
    """The label maps of some images that have labels, evenly spaced."""
    labelled = [sample for sample in data if len(sample.truth)]
    return map(read_label_map, labelled[:: len(labelled) // _SAMPLED_IMAGES + 1])


def _parts(image: int, labels: LabelMap) -> Iterator[_Part]:
    from scipy import ndimage

    scale = min(_MAX_SIDE / max(labels.shape), 1)
    height, width = (max(round(side * scale), 1) for side in labels.shape)
    labels = resize_labels(labels, (width, height))
    for value in np.flatnonzero(count_values(labels)[1:VOID]) + 1:
        numbers, _ = ndimage.label(labels == value, np.ones((3, 3)))
        for number, (rows, columns) in enumerate(ndimage.find_objects(numbers), 1):
            pixels = numbers[rows, columns] == number
            if (area := int(pixels.sum())) < _MIN_PART:
                continue
            radius = ndimage.distance_transform_edt(np.pad(pixels, 1)).max()
            spans = (rows, height), (columns, width)
            sprawls = any(
                span.stop - span.start > _SPRAWLING * side and span.start * (side - span.stop) == 0
                for span, side in spans
            )
            yield _Part(image, int(value), area, area > _THIN * np.pi * radius**2, sprawls)


def region_widths(data: Dataset) -> list[tuple[float, float]]:
    """The typical width of each class that occurs: in pixels, and as a share of the longer side.

    A ribbon's width is twice its area over its perimeter.
    """
    widths = defaultdict(list)
    for labels in sample_label_maps(data):
        areas, edges = count_values(labels), np.zeros(VOID + 1)
        for lines in labels, labels.T:
            differs = lines[1:] != lines[:-1]
            edges += np.bincount(np.r_[lines[1:][differs], lines[:-1][differs]], minlength=VOID + 1)
        for value in np.flatnonzero(areas[1:VOID]) + 1:
            # Counted along the axes, a perimeter is 4 / pi too long on average.
            width = min(2 * areas[value] / max(edges[value] * np.pi / 4, 1), *labels.shape)
            widths[value].append((width, width / max(labels.shape)))
    return [tuple(np.median(pairs, axis=0).tolist()) for pairs in widths.values()]
