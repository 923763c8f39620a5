"""The PyTorch backend that all clip networks share: running and saving one."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import INPUT_NAME, Graph
from boxwood.models.backends import WINDOW_INPUT
from boxwood.models.letterbox import Letterbox
from boxwood.models.settings import ClipSettings
from boxwood.nn.checkpoint import export_weights
from boxwood.nn.tracing import trace_graph
from boxwood.runtime.devices import torch_threads
from boxwood.runtime.threads import threads_for_call


@dataclass(frozen=True, eq=False)
class TorchClipBackend:
    """A `ClipBackend` on PyTorch.

    The network, in eval mode, has two methods, which are traced with a batch of one into the graph
    that runs without PyTorch:

    - `embed(frames)`, from (B, H, W, C) preprocessed bytes to (B, ...) features. It runs once for
      each frame, so it should do all the work that looks at no other frame.
    - `classify(windows)`, from (B, window, ...) features to (B, classes) logits.
    """

    saves_graph = True

    network: Any
    settings: ClipSettings
    threads: int = 1
    structure: dict[str, Any] = field(default_factory=dict)  # what `load` needs to rebuild it

    def embed(self, frame: NDArray[np.uint8]) -> NDArray[Any]:
        return self._run(self.network.embed, frame)

    def classify(self, window: NDArray[Any]) -> NDArray[np.float32]:
        return self._run(self.network.classify, window)

    def export(self) -> tuple[Arrays, dict[str, Any]]:
        return export_weights(self.network), self.structure

    def export_graph(self) -> tuple[Graph, Arrays]:
        size, length = self.settings.size, self.settings.window
        noise = np.random.default_rng(0).integers(0, 256, (length, size, size, 3), np.uint8)
        frames = list(self.settings.preprocess(iter(noise)))
        window = np.stack([self.embed(frame) for frame in frames])
        return trace_graph(
            self.network,
            lambda network, frame, window: {
                "features": network.embed(frame),
                "logits": network.classify(window),
            },
            input_size=Letterbox(size, size),
            num_classes=len(self.classify(window)),
            checked_output="logits",
            inputs={INPUT_NAME: np.array(frames[-1:]), WINDOW_INPUT: window[None]},
        )

    def _run(self, part: Any, value: NDArray[Any]) -> NDArray[Any]:
        device = next(iter(self.network.state_dict().values())).device
        with torch.inference_mode(), torch_threads(threads_for_call(self.threads)):
            return np.asarray(part(torch.tensor(value[None], device=device))[0].cpu().numpy())
