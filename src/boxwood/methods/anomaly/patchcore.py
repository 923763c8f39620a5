"""PatchCore (Roth et al., 2022): a patch scores its distance to a coreset of good patches."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from boxwood.io.model_file import Arrays
from boxwood.learning.coreset import greedy_coreset
from boxwood.methods.anomaly.patches import (
    MemoryBank,
    TrainingPatches,
    build_network,
    extract_patches,
    find_suspects,
    read_images,
)
from boxwood.methods.anomaly.settings import PatchCoreSettings
from boxwood.models.anomaly_data import AnomalyData, AnomalyFit
from boxwood.models.context import Hardware, History, TrainContext
from boxwood.nn.anomaly_backend import TorchAnomalyBackend
from boxwood.nn.checkpoint import load_weights, saved_weights
from boxwood.nn.patch_features import PatchNetwork
from boxwood.nn.settings import without_paths
from boxwood.runtime.devices import seeded, torch_threads
from boxwood.runtime.events import track
from boxwood.runtime.threads import limit_blas_threads

_CANDIDATES = 40  # random patches for each one that the coreset keeps
_EXTRACTION_SHARE = 0.45  # of the time


def train(data: AnomalyData, settings: PatchCoreSettings, context: TrainContext) -> AnomalyFit:
    """Keep a coreset of the images that look good, and score every image as if it were unseen."""
    with (
        seeded(context.seed),
        torch_threads(context.threads),
        limit_blas_threads(context.threads),
        torch.no_grad(),
    ):
        network = build_network(settings, context.hardware, load=True)
        deadline = context.deadline.share(_EXTRACTION_SHARE)
        patches = extract_patches(network, data, settings, context, deadline)
        is_trusted = patches.screen(network)
        scales = track(range(len(patches.scales)), "Choosing patches", len(patches.scales))
        banks = [_coreset(network, patches, one, is_trusted, settings.patches) for one in scales]
        network.heads.extend(MemoryBank(kept.to(network.backbone.device)) for kept, _ in banks)

        scores = np.full(len(data.images), np.nan, np.float32)
        scores[patches.rows] = patches.cross_validate(network, banks, is_trusted).numpy()
        unread = np.flatnonzero(np.isnan(scores)).tolist()
        images = track(read_images(data, unread, context.threads), "Scoring", len(unread))
        deadline = context.deadline.share(0.7)
        for row, image in zip(unread, images, strict=True):
            if deadline.passed:
                break
            excluded = [groups == int(data.groups[row]) for _, groups in banks]
            scores[row] = _score_without(network, image, excluded)
    backend = TorchAnomalyBackend(network, without_paths(settings), context.threads)
    return AnomalyFit(backend, History(), scores, find_suspects(scores))


def _coreset(
    network: PatchNetwork, patches: TrainingPatches, scale: int, is_trusted: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """(count, D) patches that cover those of one scale, and their (count,) groups."""
    available = int(is_trusted.sum()) * patches.scales[scale].shape[1]
    drawn = max(min(_CANDIDATES * count, available), count)
    candidates, groups = patches.sample(network, scale, is_trusted, drawn)
    rows = torch.from_numpy(greedy_coreset(candidates.numpy(), count))
    return candidates[rows], groups[rows]


def _score_without(network: PatchNetwork, image: Tensor, excluded: list[Tensor]) -> float:
    """An image's score without the (M,) `excluded` patches of each bank."""
    parts = zip(network.heads, network.embed(image), excluded, strict=True)
    distances = [bank(patches, mask.to(patches.device)) for bank, patches, mask in parts]
    return float(network.fuse(distances)[0])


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
