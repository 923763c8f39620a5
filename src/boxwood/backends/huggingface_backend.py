"""The backend of a pretrained detector, and the runner of its graph. This loads ONNX Runtime."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, NoReturn, Self

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray
from PIL import Image

from boxwood.errors import UsageError
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import INPUT_NAME, Graph
from boxwood.learning.calibration import logit
from boxwood.models.letterbox import PAD_VALUE, SIZE_DIVISOR, network_tiling
from boxwood.models.pretrained import graph_runner
from boxwood.models.settings import DetectorSettings, Precision
from boxwood.structures.detections import Detections
from boxwood.structures.tiling import SizeRange, Tiling

_UNUSED_CLASS = "N/A"  # the name of the ids that COCO skips
_MAX_ASPECT_RATIO = 6  # an image's longer side over its shorter; a thinner one is padded

# From an image to "boxes" in its pixels, "scores" from 0 to 1, and the network's ids as "labels".
Runner = Callable[[Image.Image], Mapping[str, NDArray[Any]]]


@dataclass(frozen=True, slots=True)
class HubSettings(DetectorSettings):
    """The settings of a pretrained detector."""

    AT_LOAD: ClassVar[tuple[str, ...]] = ("min_size", "max_size", "tile", "size", "precision")

    size: Annotated[
        Annotated[int, Meta(ge=32, le=4096, multiple_of=32)] | None,
        Meta(description="The input's shorter side, in pixels. Unset: chosen for the model."),
    ] = None
    precision: Precision = "auto"


class HubDetector:
    """A `DetectorBackend` around a `Runner`."""

    def __init__(self, runner: Runner, names: Mapping[int, str], settings: HubSettings) -> None:
        """`names` has the class of each of the network's ids."""
        self.runner, self.settings = runner, settings
        used = (names[class_id] for class_id in sorted(names) if names[class_id] != _UNUSED_CLASS)
        self.classes = tuple(dict.fromkeys(used))
        position: dict[str | None, int] = {name: label for label, name in enumerate(self.classes)}
        self._labels = np.array([position.get(names.get(one), -1) for one in range(max(names) + 1)])

    @property
    def tiling(self) -> Tiling:
        """Tiles of the `tile` setting, if it is set."""
        return network_tiling(self.settings.tile)

    def predict(self, rgb: Rgb, size_range: SizeRange) -> Detections:
        """Every query's box in pixels, with the logit of its score."""
        min_side = math.ceil(max(rgb.shape[:2]) / _MAX_ASPECT_RATIO)
        if min(rgb.shape[:2]) < min_side:
            padding = [(0, max(min_side - side, 0)) for side in rgb.shape[:2]]
            rgb = np.pad(rgb, [*padding, (0, 0)], constant_values=PAD_VALUE)
        found = self.runner(Image.fromarray(rgb))
        labels = self._labels[found["labels"]]
        is_used: NDArray[np.bool_] = labels >= 0
        return Detections(found["boxes"], logit(found["scores"].astype(np.float64)), labels)[
            is_used
        ]

    def export(self) -> NoReturn:
        """Refuse, since it has neither calibrated scores nor a fixed input."""
        raise UsageError(
            "A pretrained detector cannot be saved or exported. "
            "Train one that can, with `boxwood label` and `boxwood train`."
        )


@dataclass(frozen=True, slots=True)
class InputSizing:
    """How an image is resized for a network. Nothing is padded, so no time is spent on padding."""

    resample: Image.Resampling
    fixed: tuple[int, int] | None = None  # a width and a height, which every image is stretched to
    shorter: int = 0  # otherwise the image keeps its shape, and grows until it meets either limit
    longer: int | None = None
    pixels: int | None = None  # an area, in place of `shorter`
    multiple: int = 1  # sides are rounded down to it

    def with_shorter_side(self, shorter: int) -> Self:
        return replace(
            self,
            shorter=shorter,
            longer=self.longer and round(self.longer * shorter / self.shorter),
        )

    def with_area(self, pixels: int) -> Self:
        """Every shape of image then takes the same time, and fills the last feature map."""
        return replace(self, pixels=pixels)

    def size_for(self, width: int, height: int) -> tuple[int, int]:
        """The input's width and height for an image."""
        if self.fixed:
            return self.fixed
        short, long = sorted((width, height))
        side = math.sqrt(self.pixels * short / long) if self.pixels else self.shorter
        if self.longer:
            side = min(side, self.longer * short / long)
        sides = side, side * long / short
        if self.pixels:
            short, long = (SIZE_DIVISOR * round(one / SIZE_DIVISOR) for one in sides)
        else:  # as transformers rounds
            short, long = (one - one % self.multiple for one in (round(side), int(sides[1])))
        return (short, long) if width < height else (long, short)

    def apply(self, image: Image.Image) -> Rgb:
        """The network's (1, H, W, 3) input."""
        return np.asarray(image.resize(self.size_for(*image.size), self.resample))[None]


@dataclass(frozen=True, slots=True)
class Conversion:
    """What the cache holds of a detector, besides its arrays."""

    graph: Graph  # its boxes are fractions of the image
    sizing: InputSizing
    names: dict[int, str]


class GraphRunner:
    """A `Runner` on ONNX Runtime."""

    def __init__(
        self, name: str, graph: Graph, arrays: Arrays, sizing: InputSizing, threads: int
    ) -> None:
        self.graph, self.sizing = graph, sizing
        self._runner = graph_runner(name, graph, arrays, threads)

    def __call__(self, image: Image.Image) -> dict[str, NDArray[Any]]:
        found = self._runner.run(tuple(self.graph.outputs), {INPUT_NAME: self.sizing.apply(image)})
        return found | {"boxes": found["boxes"] * np.array(image.size * 2, np.float32)}
