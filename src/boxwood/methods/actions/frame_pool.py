"""`frame-pool`: a frozen 2D network on each frame, averaged over time, and a linear classifier.

It cannot see the order of frames. It is the baseline, and the appearance stream of `lstm` and
`two-stream`.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from boxwood.io.model_file import Arrays
from boxwood.learning.linear import fit_ridge
from boxwood.methods.actions.settings import FramePoolSettings
from boxwood.models.clip_data import ClipData, ClipFit
from boxwood.models.context import Hardware, History, TrainContext
from boxwood.nn.backbone import Backbone, find_weights
from boxwood.nn.checkpoint import load_weights, saved_weights
from boxwood.nn.clip_backend import TorchClipBackend
from boxwood.nn.settings import without_paths
from boxwood.runtime.devices import get_device, seeded, torch_threads
from boxwood.runtime.events import track
from boxwood.runtime.threads import limit_blas_threads

Floats = NDArray[np.float32]

_SAMPLED_FRAMES = 6  # of each training clip
_RIDGE_PENALTY = 1.0
_TARGET_LOGIT = 6.0  # the regression target of a clip's own class


class FramePool(nn.Module):
    """A backbone whose pooled features are averaged over a window, and a linear layer."""

    STRIDES: Sequence[int] = (32,)

    def __init__(self, settings: FramePoolSettings, classes: int, weights: Path | None) -> None:
        super().__init__()
        self.backbone = Backbone(
            settings.backbone, self.STRIDES, pretrained=settings.pretrained, weights=weights
        )
        self.head = nn.Linear(self.backbone.channels[-1], classes)

    def appearance(self, frames: Tensor) -> Tensor:
        """(B, D) pooled features of (B, H, W, C) frames, whose first channels are RGB."""
        return torch.as_tensor(self.backbone(frames[..., :3])[-1].mean(dim=(2, 3)))

    def embed(self, frames: Tensor) -> Tensor:
        return self.appearance(frames)

    def classify(self, windows: Tensor) -> Tensor:
        return torch.as_tensor(self.head(windows.mean(dim=1)))

    @torch.no_grad()
    def describe(self, clip: NDArray[np.uint8]) -> Floats:
        """The (D,) mean appearance of a few evenly spaced frames of a (T, H, W, C) clip."""
        rows = np.unique(np.linspace(0, len(clip) - 1, _SAMPLED_FRAMES).astype(int))
        return np.asarray(self.appearance(torch.tensor(clip[rows])).mean(dim=0).cpu().numpy())

    @torch.no_grad()
    def fit_head(self, features: Floats, data: ClipData, scale: float = 1.0) -> None:
        """Fit the linear layer to each clip's features, and multiply its logits by `scale`."""
        weights, biases = _fit_linear(features, data.labels, data.classes)
        self.head.weight.copy_(torch.tensor(scale * weights.T))
        self.head.bias.copy_(torch.tensor(scale * biases))


Network = TypeVar("Network", bound=FramePool)


def out_of_fold_logits(features: Floats, data: ClipData, folds: NDArray[np.int64]) -> Floats:
    """(N, classes) each clip's logits from a linear layer that was fitted to the other folds."""
    logits = np.zeros((len(features), data.classes), np.float32)
    for fold in np.unique(folds):
        is_held = folds == fold
        if not is_held.all():
            weights, biases = _fit_linear(features[~is_held], data.labels[~is_held], data.classes)
            logits[is_held] = features[is_held] @ weights + biases
    return logits


def _fit_linear(features: Floats, labels: NDArray[np.int64], classes: int) -> tuple[Floats, Floats]:
    return fit_ridge(features, _TARGET_LOGIT * np.eye(classes)[labels], _RIDGE_PENALTY)


def build(kind: type[Network], settings: Any, classes: int, hardware: Hardware) -> Network:
    """A network to train, in eval mode, with its backbone's pretrained weights."""
    weights = find_weights(settings.backbone, settings.weights) if settings.pretrained else None
    return kind(settings, classes, weights).to(get_device(hardware.device)).eval()


def load_clip_network(
    kind: type[FramePool],
    arrays: Arrays,
    structure: object,
    settings: Any,
    classes: int,
    hardware: Hardware,
) -> TorchClipBackend:
    """Undo `TorchClipBackend.export`, for a network of this kind."""
    with seeded(0), torch_threads(hardware.threads):
        network = kind(settings, classes, None).to(get_device(hardware.device))
        load_weights(network, saved_weights(arrays))
    return TorchClipBackend(network.eval(), settings, hardware.threads)


def train(data: ClipData, settings: FramePoolSettings, context: TrainContext) -> ClipFit:
    """Fit the linear layer by ridge regression."""
    with seeded(context.seed), torch_threads(context.threads), limit_blas_threads(context.threads):
        network = build(FramePool, settings, data.classes, context.hardware)
        clips = track(data.clips, "Extracting features", len(data.clips))
        features = np.stack([network.describe(clip) for clip in clips])
        network.fit_head(features, data)
        logits = out_of_fold_logits(features, data, data.folds)
    backend = TorchClipBackend(network, without_paths(settings), context.threads)
    return ClipFit(backend, logits, History())


load = partial(load_clip_network, FramePool)
