"""OpenCV's cascade `.xml` files, converted to our arrays."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import ElementTree

from boxwood.errors import ModelError
from boxwood.features.haar import RECTANGLES
from boxwood.features.pyramid import PyramidSpec
from boxwood.methods.sliding.detector import WindowModel
from boxwood.methods.sliding.haar import GreyPlan, HaarDetector
from boxwood.methods.sliding.haar_cascade import LEAVES, LEFT_CHILD, RIGHT_CHILD, HaarCascade
from boxwood.methods.sliding.settings import HaarSettings
from boxwood.methods.sliding.window import Window

MAX_BYTES = 16 * 2**20  # OpenCV's largest cascade has 2.6 MB
# These three are built into OpenCV's `detectMultiScale`, or are its defaults.
_STAGE_SLACK = 1e-5
_MIN_DEVIATION = 10.0
_NEIGHBOURS = 3
_REMEDY = "Use a Haar cascade from opencv_traincascade, or `boxwood train --method haar`."


class _Feature(NamedTuple):
    rectangles: list[list[int]]
    weights: list[float]
    is_tilted: bool


class _Node(NamedTuple):
    feature: int
    split: tuple[float, float, float]
    link: int


def read_cascade(path: Path) -> HaarDetector:
    """Read and validate a Haar cascade in the format of `opencv_traincascade`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it has over {MAX_BYTES >> 20} MB")
        root = ElementTree.fromstring(path.read_bytes().strip())
    except (OSError, ParseError, LookupError, ValueError) as error:
        raise ModelError(
            f"{path}: cannot be read as XML ({error}). If you downloaded it, get the raw file."
        ) from error
    if root.find("*[@type_id='opencv-haar-classifier']") is not None:
        raise ModelError(f"{path}: is in the old format of opencv_haartraining. {_REMEDY}")
    element = root.find("*[featureType]")
    if element is None:
        raise ModelError(f"{path}: is not an OpenCV cascade file. {_REMEDY}")
    for tag, known in ("featureType", "HAAR"), ("stageType", "BOOST"):
        if (kind := element.findtext(tag, "").strip()) != known:
            raise ModelError(f"{path}: Boxwood cannot run the {tag} {kind[:20]!r}. {_REMEDY}")
    try:
        with np.errstate(over="ignore"):  # validation refuses what becomes infinite
            cascade = _convert(element)
    except (ValueError, OverflowError) as error:
        raise ModelError(f"{path}: cannot be run, because {error}. {_REMEDY}") from error
    columns, rows = cascade.size.tolist()
    plan = GreyPlan(PyramidSpec(), (Window(0, columns, rows, (columns, rows), stride=2),))
    settings = HaarSettings(neighbours=_NEIGHBOURS, dense=True)
    return HaarDetector(plan, (WindowModel(cascade),), settings)


def _numbers(element: Element, tag: str, count: int | None = None) -> list[float]:
    try:
        numbers = [float(word) for word in element.findtext(tag, "").split()]
    except ValueError:
        numbers = []
    if not numbers or count not in (None, len(numbers)) or not np.isfinite(numbers).all():
        name = "rects" if tag == "." else tag
        raise ValueError(f"a <{name}> is missing, or does not hold the right numbers")
    return numbers


def _convert(element: Element) -> HaarCascade:
    features = [_feature(entry) for entry in element.iterfind("features/_")]
    nodes: list[_Node] = []
    ends, thresholds = [], []
    for stage in element.iterfind("stages/_"):
        for tree in stage.iterfind("weakClassifiers/_"):
            nodes += reversed(list(_chain(tree)))
        ends.append(len(nodes))
        thresholds.append(_numbers(stage, "stageThreshold", 1)[0] - _STAGE_SLACK)
    if not nodes:
        raise ValueError("it has no stages")
    if not all(0 <= node.feature < len(features) for node in nodes):
        raise ValueError("a tree uses a feature that does not exist")
    used = [features[node.feature] for node in nodes]
    return HaarCascade(
        size=np.array([int(_numbers(element, tag, 1)[0]) for tag in ("width", "height")], np.int64),
        rectangles=np.array([feature.rectangles for feature in used], np.int64),
        weights=np.array([feature.weights for feature in used], np.float32),
        is_tilted=np.array([feature.is_tilted for feature in used], np.uint8),
        splits=np.array([node.split for node in nodes], np.float32),
        links=np.array([node.link for node in nodes], np.uint8),
        ends=np.array(ends, np.int64),
        thresholds=np.array(thresholds, np.float32),
        min_deviation=np.array([_MIN_DEVIATION], np.float32),
    )


def _feature(entry: Element) -> _Feature:
    rows = [_numbers(rectangle, ".", 5) for rectangle in entry.iterfind("rects/_")]
    if not 1 <= len(rows) <= RECTANGLES:
        raise ValueError(f"a feature has {len(rows)} rectangles, and not 1 to {RECTANGLES}")
    rows += [[0.0] * 5] * (RECTANGLES - len(rows))
    rectangles = [[int(value) for value in row[:4]] for row in rows]
    return _Feature(
        rectangles, [row[4] for row in rows], entry.findtext("tilted", "0").strip() != "0"
    )


def _chain(tree: Element) -> Iterator[_Node]:
    """Yield a tree's nodes from its root down. In the file, a child of 0 or less is a leaf."""
    numbers = _numbers(tree, "internalNodes")
    count, spare = divmod(len(numbers), 4)
    if spare:
        raise ValueError("an <internalNodes> does not hold four numbers for each node")
    leaves, index = _numbers(tree, "leafValues", count + 1), 0
    while True:
        left, right, feature = map(int, numbers[4 * index : 4 * index + 3])
        if not all(-count <= child <= 0 or index < child < count for child in (left, right)):
            raise ValueError("a tree's node has a child that does not exist")
        if left > 0 and right > 0:
            raise ValueError("it has trees that branch on both sides (maxDepth above 1)")
        link = LEFT_CHILD if left > 0 else RIGHT_CHILD if right > 0 else LEAVES
        split = numbers[4 * index + 3], leaves[max(-left, 0)], leaves[max(-right, 0)]
        yield _Node(feature, split, link)
        if link == LEAVES:
            return
        index = max(left, right)
