"""Detectors trained with Piotr Dollár's MATLAB toolbox, converted to our arrays."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from boxwood.data.formats import matlab
from boxwood.errors import ModelError
from boxwood.features.channels import CHANNELS
from boxwood.features.filters import FilterBank
from boxwood.features.pyramid import BYTES_PER_UNIT, STEPS_PER_OCTAVE, PyramidSpec
from boxwood.learning.boosting import ALWAYS_LEFT, MAX_DEPTH, Forest
from boxwood.methods.sliding.cascade import Cascade
from boxwood.methods.sliding.detector import SlidingDetector, WindowModel
from boxwood.methods.sliding.scan_plan import ScanPlan
from boxwood.methods.sliding.settings import BoostedSettings, LdcfSettings
from boxwood.methods.sliding.window import Window

# What the channel kernels have built in, as paths into the toolbox's `opts`.
_REQUIRED: dict[str, Any] = {
    "pPyramid.nPerOct": STEPS_PER_OCTAVE,
    "pPyramid.pChns.pColor.enabled": 1,
    "pPyramid.pChns.pColor.colorSpace": "luv",
    "pPyramid.pChns.pGradMag.enabled": 1,
    "pPyramid.pChns.pGradMag.colorChn": 0,
    "pPyramid.pChns.pGradMag.normRad": 5,
    "pPyramid.pChns.pGradMag.normConst": 0.005,
    "pPyramid.pChns.pGradMag.full": 0,
    "pPyramid.pChns.pGradHist.enabled": 1,
    "pPyramid.pChns.pGradHist.nOrients": 6,
    "pPyramid.pChns.pGradHist.useHog": 0,
    "pPyramid.pChns.pGradHist.binSize": None,
    "pPyramid.pChns.pCustom": None,
}


@dataclass(frozen=True, slots=True)
class ToolboxDetector:
    """A converted detector, the name of its method, and whether its box has a person's shape."""

    method: str
    detector: SlidingDetector
    is_of_people: bool


class _Scale(NamedTuple):
    """Maps the toolbox's feature planes to ours: byte = value * gain + zero."""

    planes: np.ndarray  # our index for each of the toolbox's
    gains: np.ndarray  # in our order
    zeros: np.ndarray


def read_toolbox(path: Path) -> ToolboxDetector:
    """Read the `detector` that the toolbox's `acfTrain` saved."""
    try:
        saved = matlab.read_nested(matlab.find_variable(path.read_bytes(), b"detector"))
    except (OSError, *matlab.READ_ERRORS) as error:
        raise ModelError(
            f"{path}: is not a MATLAB file with a variable `detector` ({error}). "
            "Save it again with: save(name, 'detector', '-v7')"
        ) from error
    try:
        return _convert(saved["opts"], saved["clf"])
    except (AttributeError, IndexError, KeyError, TypeError, ValueError, ArithmeticError) as error:
        raise ModelError(
            f"{path}: cannot be converted ({error}). Train on its images with `boxwood train`."
        ) from error


def _option(opts: dict[str, Any], path: str) -> Any:
    """A nested field; None where it is empty, or absent from an older toolbox's file."""
    value: Any = opts
    for name in path.split("."):
        value = value.get(name)
    return value


def _convert(opts: dict[str, Any], trees: dict[str, Any]) -> ToolboxDetector:
    for path, required in _REQUIRED.items():
        if not np.array_equal(_option(opts, path), required):
            raise ValueError(f"opts.{path} is not the toolbox's default")
    pyramid, channels = opts["pPyramid"], opts["pPyramid"]["pChns"]
    cell = int(channels["shrink"])
    pad_y, pad_x = (int(pad) // cell for pad in pyramid["pad"])
    colour, magnitude, orientations = map(float, pyramid["lambdas"])
    spec = PyramidSpec(
        cell,  # type: ignore[arg-type]  # checked on loading, like every model's
        (pad_x, pad_y),
        (colour, magnitude, orientations),
        float(channels["pColor"]["smooth"]),
        float(pyramid["smooth"]),
        soft_cells=bool(channels["pGradHist"]["softBin"] % 2),
    )
    filters = _option(opts, "filters")
    if filters is not None:
        cell *= 2  # filtered channels are averaged over 2 x 2 cells
    rows, columns = (int(side) // cell for side in opts["modelDsPad"])
    height, width = (float(side) / cell for side in opts["modelDs"])
    first_step = -STEPS_PER_OCTAVE * int(pyramid["nOctUp"])
    window = Window(0, columns, rows, (width, height), first_step, int(opts["stride"]) // cell)

    if filters is None:
        bank, scale = None, _Scale(np.arange(CHANNELS), BYTES_PER_UNIT, np.zeros(CHANNELS))
    else:
        bank, scale = _filter_bank(np.atleast_3d(filters), trees, window)
    forest = _forest(trees, window, scale)
    floor = np.full(len(forest), opts["cascThr"], np.float32)
    settings = (LdcfSettings if bank else BoostedSettings)(
        trees=len(forest),
        depth=forest.depth,
        boosting="discrete" if opts["pBoost"]["discrete"] else "real",
        rate=1.0,
        overlap=float(opts["pNms"]["overlap"]),
        overlap_of="smaller" if opts["pNms"].get("ovrDnm") == "min" else "union",
        voting=False,
    )
    model = WindowModel(Cascade(forest, floor, floor))
    detector = SlidingDetector(ScanPlan(spec, (window,), bank), (model,), settings)
    return ToolboxDetector("ldcf" if bank else "acf", detector, math.isclose(width / height, 0.41))


def _filter_bank(
    filters: np.ndarray, trees: dict[str, Any], window: Window
) -> tuple[FilterBank, _Scale]:
    """Convert (h, w, 10, K) filters and their 2 x 2 pooling. Split thresholds span a byte."""
    kernels = filters.reshape(*filters.shape[:2], CHANNELS, -1).transpose(2, 3, 0, 1)
    count = kernels.shape[1]
    flipped = kernels[..., ::-1, ::-1] / BYTES_PER_UNIT[:, None, None, None]
    padded = np.pad(flipped, ((0, 0), (0, 0), (1, 1), (1, 1)))
    averaged = sliding_window_view(padded, (2, 2), axis=(2, 3)).mean(axis=(4, 5))
    planes = np.arange(CHANNELS * count).reshape(CHANNELS, count).T.ravel()

    splits = trees["child"] > 0
    used = planes[trees["fids"][splits] // (window.rows * window.columns)]
    low, high = np.full((2, len(planes)), [[np.inf], [-np.inf]])
    np.minimum.at(low, used, trees["thrs"][splits])
    np.maximum.at(high, used, trees["thrs"][splits])
    only = np.nan_to_num(low, posinf=0)  # where a plane has one split, or none
    low, high = np.where(low < high, (low, high), (only - 1, only + 1))
    gains = 252 / (high - low)
    zeros = 1.5 - low * gains
    shape = CHANNELS, count
    bank = FilterBank.of(averaged * gains.reshape(*shape, 1, 1), zeros.reshape(shape), stride=2)
    return bank, _Scale(planes, gains, zeros)


def _forest(trees: dict[str, Any], window: Window, scale: _Scale) -> Forest:
    """Unroll the toolbox's linked nodes into complete trees on bytes."""
    planes, gains, zeros = scale
    arrays = [np.atleast_2d(trees[name].T) for name in ("fids", "thrs", "child", "hs")]
    ids, split_values, children, values = arrays
    plane, column, row = np.unravel_index(ids, (len(gains), window.columns, window.rows))
    plane = planes[plane]
    shape = window.rows, len(gains), window.columns
    features = np.asarray(np.ravel_multi_index((row, plane, column), shape))
    thresholds = np.clip(np.ceil(split_values * gains[plane] + zeros[plane]) - 1, 0, 255)

    tree = np.arange(len(ids))[:, None]
    nodes = np.zeros_like(tree)  # (trees, width of this layer) the toolbox's node at each position
    layers: list[tuple[np.ndarray, np.ndarray]] = []
    while (first_child := children[tree, nodes].astype(int)).any() or not layers:
        if len(layers) == MAX_DEPTH:
            raise ValueError(f"its trees are over {MAX_DEPTH} levels deep")
        splits = first_child > 0
        layer_thresholds = np.where(splits, thresholds[tree, nodes], ALWAYS_LEFT)
        layers.append((features[tree, nodes], layer_thresholds))
        sides = [np.where(splits, first_child - 1 + side, nodes) for side in (0, 1)]
        nodes = np.stack(sides, axis=2).reshape(len(ids), -1)
    all_features, all_thresholds = (np.hstack(part) for part in zip(*layers, strict=True))
    return Forest(
        np.ascontiguousarray(all_features, np.int32),
        np.ascontiguousarray(all_thresholds, np.uint8),
        np.ascontiguousarray(values[tree, nodes], np.float32),
    )
