"""PatchCore (Roth et al., 2022): a patch scores its distance to a coreset of good patches."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boxwood.io.model_file import Arrays
from boxwood.learning.coreset import greedy_coreset
from boxwood.methods.anomaly.patches import (
    MemoryBank,
    build_network,
    extract_patches,
    find_suspects,
    read_images,
    sample_patches,
)
from boxwood.methods.anomaly.settings import PatchCoreSettings
from boxwood.models.anomaly_data import AnomalyData, AnomalyFit
from boxwood.models.context import Hardware, History, TrainContext
from boxwood.models.time_budget import Share
from boxwood.nn.anomaly_backend import TorchAnomalyBackend
from boxwood.nn.checkpoint import load_weights, saved_weights
from boxwood.nn.patch_features import PatchNetwork
from boxwood.nn.settings import without_paths
from boxwood.runtime.devices import seeded, torch_threads
from boxwood.runtime.events import track
from boxwood.runtime.threads import limit_blas_threads

_CANDIDATES = 32  # random patches for each one that the coreset keeps


def train(data: AnomalyData, settings: PatchCoreSettings, context: TrainContext) -> AnomalyFit:
    """Build a coreset from the inlier images, and score every image by cross-validation."""
    with (
        seeded(context.seed),
        torch_threads(context.threads),
        limit_blas_threads(context.threads),
        torch.no_grad(),
    ):
        network = build_network(settings, context.hardware, load=True)
        patches = extract_patches(network, data, settings, context.phase(Share.PATCHCORE_PATCHES))
        is_inlier = patches.screen(network)
        choose = partial(_coreset, count=settings.patches)
        for scale, images in zip(network.scales, patches.scales, strict=True):
            kept = choose(images, scale.mean.cpu(), is_inlier)
            network.heads.append(MemoryBank(kept.to(scale.mean)))

        scores = np.full(len(data.images), np.nan, np.float32)
        scores[patches.rows] = patches.cross_validate(network, choose, is_inlier).numpy()
        _score_unread_images(network, data, scores, context.phase(Share.PATCHCORE_SCORING))
    backend = TorchAnomalyBackend(network, without_paths(settings), context.threads)
    return AnomalyFit(backend, History(), scores, find_suspects(scores))


def _coreset(patches: Tensor, mean: Tensor, is_chosen: Tensor, count: int) -> Tensor:
    """(count, D) centred patches that cover those of the chosen images."""
    candidates = sample_patches(patches, mean, is_chosen, _CANDIDATES * count)
    return candidates[torch.from_numpy(greedy_coreset(candidates.numpy(), count))]


def _score_unread_images(
    network: PatchNetwork, data: AnomalyData, scores: NDArray[np.float32], context: TrainContext
) -> None:
    """Score the images that were not embedded (NaN) while time allows, to find their defects."""
    rows = np.flatnonzero(np.isnan(scores)).tolist()
    if not rows:
        return
    images = track(read_images(data, rows, context.threads), "Scoring", len(rows))
    for row, image in zip(rows, images, strict=True):
        if context.is_out_of_time():
            break
        scores[row] = float(network.predict(image)[0])


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: PatchCoreSettings,
    num_classes: int,
    hardware: Hardware,
) -> TorchAnomalyBackend:
    """Undo `TorchAnomalyBackend.export`."""
    with seeded(0), torch_threads(hardware.threads):
        network = build_network(settings, hardware, load=False)
        for scale in network.scales:
            empty = scale.mean.new_empty(settings.patches, scale.dimensions)
            network.heads.append(MemoryBank(empty))
        load_weights(network, saved_weights(arrays))
    return TorchAnomalyBackend(network, settings, hardware.threads)
