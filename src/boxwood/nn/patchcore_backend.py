"""Running, tracing and quantising the network of `patchcore`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec
import torch

from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays, add_prefix, strip_prefix
from boxwood.io.onnx_file import to_onnx
from boxwood.io.onnx_graph import INPUT_NAME, INT8_PREFIX, Graph, TensorType
from boxwood.models.backends import AnomalyMap
from boxwood.models.letterbox import Letterbox
from boxwood.nn.checkpoint import export_weights
from boxwood.nn.patchcore_network import Features, PatchCoreNetwork
from boxwood.nn.quantisation import measure_ranges, quantise, runs_in_int8, stays_in_int8
from boxwood.nn.tracing import trace_graph
from boxwood.runtime.devices import torch_threads
from boxwood.runtime.onnx_sessions import create_session
from boxwood.runtime.threads import threads_for_call

_HEADROOM = 1.25  # over the activations of good images, since a defect's may be stronger


@dataclass(frozen=True, eq=False)
class PatchCoreBackend:
    """An `AnomalyBackend` on PyTorch. It takes the whole image, at its network's `size`."""

    saves_graph = True

    network: PatchCoreNetwork
    settings: Any
    threads: int = 1
    # The graph and its constants, once it has int8 ranges. Those hold for this trace alone.
    calibrated: tuple[Graph, Arrays] | None = None

    def anomaly_map(self, rgb: Rgb) -> AnomalyMap:
        with torch.inference_mode(), torch_threads(threads_for_call(self.threads)):
            outputs = self.network.outputs(self.as_batch(rgb))
        return AnomalyMap.of({name: one.cpu().numpy() for name, one in outputs.items()})

    @property
    def runs_in_int8(self) -> bool:
        """Whether its graph does on this CPU, so that features are best extracted from that."""
        return bool(self.calibrated and runs_in_int8(self.calibrated[0], self.settings))

    def as_batch(self, rgb: Rgb) -> torch.Tensor:
        """(1, H, W, 3) on the network's device."""
        return torch.tensor(rgb[None], device=self.network.backbone.device)

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        frame = msgspec.to_builtins(Letterbox(*self.network.size))
        return export_weights(self.network), {"plan": {"frame": frame}}

    def export_graph(self) -> tuple[Graph, Arrays]:
        if not self.calibrated:
            return trace_graph(
                self.network,
                PatchCoreNetwork.outputs,
                input_size=Letterbox(*self.network.size),
                num_classes=2,  # good and defective
                checked_output="scores",
            )
        (graph, arrays), weights = self.calibrated, export_weights(self.network)
        types = {name: TensorType.of(array) for name, array in weights.items()}
        return msgspec.structs.replace(graph, weights=types), {**arrays, **weights}

    def with_int8(self, examples: Sequence[Rgb]) -> Self:
        """Calibrated on these inputs, unless "auto" would gain nothing. May raise TracingError."""
        graph, arrays = self.export_graph()
        if self.settings.precision == "auto" and not stays_in_int8(graph):
            return self
        inputs = ({INPUT_NAME: rgb[None]} for rgb in examples)
        ranges = measure_ranges(graph, graph.tensors(arrays, {}), inputs, lambda _: False)
        for statistics in ranges.values():
            statistics[:2] *= _HEADROOM
        ranges = add_prefix(INT8_PREFIX, ranges)
        types = graph.constants | {name: TensorType.of(array) for name, array in ranges.items()}
        graph = msgspec.structs.replace(graph, constants=types, int8_holds=True)
        return replace(self, calibrated=(graph, {**arrays, **ranges}))

    @torch.no_grad()
    def extract_in_float(self, rgb: Rgb) -> Features:
        """The features of one input, on PyTorch."""
        return self.network.extract(self.as_batch(rgb))

    def extractor(self) -> Callable[[Rgb], Features]:
        """A function from an input to its features, which several threads may call."""
        if not self.runs_in_int8:
            return self.extract_in_float
        graph, arrays = self.export_graph()
        ranges = strip_prefix(arrays, INT8_PREFIX)
        graph, tensors = quantise(graph, graph.tensors(arrays, {}), ranges)
        names = ["drifts", *(name for name in graph.outputs if name.startswith("view"))]
        contents = to_onnx(graph.nodes, tensors, graph.input_types, dict.fromkeys(names))
        session = create_session(contents)

        def extract(rgb: Rgb) -> Features:
            drifts, *views = map(torch.from_numpy, session.run(names, {INPUT_NAME: rgb[None]}))
            return Features(drifts, views)

        return extract
