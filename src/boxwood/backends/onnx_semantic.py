"""The ONNX Runtime backend of semantic segmentation."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from boxwood.backends.onnx import OnnxBackend, OnnxNetwork
from boxwood.io.images import Rgb
from boxwood.io.onnx_graph import GraphBuilder
from boxwood.learning.calibration import PlattScaling
from boxwood.models.settings import SemanticSettings


class OnnxSemanticSegmenter(OnnxBackend):
    """A `SemanticBackend`. An export has `logits` too, so that it answers as its original does."""

    EXPORT_SETTINGS = SemanticSettings

    def __init__(self, network: OnnxNetwork, settings: SemanticSettings) -> None:
        super().__init__(network, settings, ["logits"])
        self.letterbox, self.takes_any_size = network.input_size, bool(network.any_size_runner)

    def logits(self, rgb: Rgb) -> NDArray[np.float32]:
        return np.asarray(self.network.run(self._outputs, rgb[None])["logits"][0])

    @staticmethod
    def calibrate(graph: GraphBuilder, fits: Sequence[PlattScaling]) -> dict[str, str]:
        op = graph.add_node
        # The logits have half the input's resolution.
        enlarged = op("Resize", "logits", "", [1.0, 1.0, 2.0, 2.0], mode="linear")
        return {"probabilities": op("Softmax", enlarged, axis=1), "logits": "logits"}
