"""A normalising flow on patch features: a patch scores its negative log-likelihood.

The layers are the affine couplings of Real NVP (Dinh et al., 2017).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boxwood.io.model_file import Arrays
from boxwood.io.resuming import run_identity
from boxwood.methods.anomaly.patches import (
    TrainingPatches,
    build_network,
    extract_patches,
    find_suspects,
    sample_patches,
)
from boxwood.methods.anomaly.settings import FlowSettings
from boxwood.models.anomaly_data import AnomalyData, AnomalyFit
from boxwood.models.context import Hardware, TrainContext
from boxwood.models.time_budget import Share
from boxwood.nn.anomaly_backend import TorchAnomalyBackend
from boxwood.nn.checkpoint import load_weights, saved_weights
from boxwood.nn.optimizer import ParamGroup
from boxwood.nn.patch_features import PatchNetwork
from boxwood.nn.settings import without_paths
from boxwood.nn.trainer import DataLoader, Trainer, Validation
from boxwood.runtime.devices import seeded, torch_threads

_MAX_LOG_SCALE = 1.0  # of one layer, which keeps the flow from collapsing onto its data
_NOISE = 0.25  # added to training patches, whose own standard deviation is 1
_VALIDATION_PATCHES = 4096
_SECONDS_PER_IMAGE = 0.03  # reserved for scoring each image after training


class AffineCoupling(nn.Module):
    """Scales and shifts the last dimensions by a function of the first, and swaps the two parts.

    The Jacobian is triangular, so its log-determinant is the sum of the log-scales.
    """

    def __init__(self, dimensions: int, hidden: int) -> None:
        super().__init__()
        self.kept, self.changed = dimensions // 2, dimensions - dimensions // 2
        output = nn.Linear(hidden, 2 * self.changed)
        nn.init.zeros_(output.weight)  # the layer starts as the identity
        nn.init.zeros_(output.bias)
        self.conditioner = nn.Sequential(nn.Linear(self.kept, hidden), nn.ReLU(), output)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """From (..., D) to (..., D), and the (...,) log-determinant."""
        kept, changed = x.split([self.kept, self.changed], dim=-1)
        log_scale, shift = self._transform(kept)
        y = torch.cat([(changed + shift) * log_scale.exp(), kept], dim=-1)
        return y, log_scale.sum(dim=-1)

    def inverse(self, y: Tensor) -> Tensor:
        """Undo `forward`."""
        changed, kept = y.split([self.changed, self.kept], dim=-1)
        log_scale, shift = self._transform(kept)
        return torch.cat([kept, changed / log_scale.exp() - shift], dim=-1)

    def _transform(self, kept: Tensor) -> tuple[Tensor, Tensor]:
        log_scale, shift = self.conditioner(kept).split([self.changed] * 2, dim=-1)
        return _MAX_LOG_SCALE * log_scale.tanh(), shift


class Flow(nn.Module):
    """An invertible map from patches to a standard normal distribution."""

    def __init__(self, dimensions: int, layers: int, hidden: int) -> None:
        super().__init__()
        self.dimensions = dimensions
        self.layers = nn.ModuleList(AffineCoupling(dimensions, hidden) for _ in range(layers))

    def log_likelihood(self, x: Tensor) -> Tensor:
        """From (..., D) to (...,) exact log-densities, by the change of variables."""
        total = torch.zeros_like(x[..., 0])
        for layer in self.layers:
            x, log_determinant = layer(x)
            total = total + log_determinant
        return total - (x.square().sum(dim=-1) + self.dimensions * math.log(math.tau)) / 2

    def forward(self, patches: Tensor) -> Tensor:
        """From (B, P, D) to (B, P) scores: the negative log-likelihood per dimension.

        It grows at least quadratically with distance, so values above 1 are log-compressed.
        """
        nll = -self.log_likelihood(patches) / self.dimensions
        return nll.clamp(max=1) + nll.clamp(min=1).log()


class _Flows(nn.Module):
    """The trainable part of the network: its flow at each scale."""

    def __init__(self, flows: nn.ModuleList, rate: float) -> None:
        super().__init__()
        self.flows, self.rate = flows, rate

    def loss(self, patches: list[Tensor], targets: None = None) -> dict[str, Tensor]:
        """The mean negative log-likelihood per dimension, for (N, D) patches at each scale."""
        device, terms = next(self.parameters()).device, []
        for flow, batch in zip(self.flows, patches, strict=True):
            assert isinstance(flow, Flow)
            terms.append(-flow.log_likelihood(batch.to(device)).mean() / flow.dimensions)
        return {"likelihood": torch.stack(terms).mean()}

    def param_groups(self) -> list[ParamGroup]:
        return [ParamGroup([*self.parameters()], self.rate)]


@dataclass(frozen=True, eq=False)
class _PatchLoader(DataLoader):
    """Random patches of the chosen images, with noise."""

    network: PatchNetwork
    patches: TrainingPatches
    is_chosen: Tensor  # (N,)
    batch_size: int

    def __next__(self) -> tuple[list[Tensor], None]:
        batches = []
        for scale, patches in zip(self.network.scales, self.patches.scales, strict=True):
            batch = sample_patches(patches, scale.mean.cpu(), self.is_chosen, self.batch_size)
            batches.append(batch + _NOISE * torch.randn_like(batch))
        return batches, None


def train(data: AnomalyData, settings: FlowSettings, context: TrainContext) -> AnomalyFit:
    """Fit the flows by maximum likelihood, on the images that pass outlier screening."""
    with seeded(context.seed), torch_threads(context.threads):
        network = _build(settings, context.hardware, load=True)
        with torch.no_grad():
            # A resumed run must read the images that the first one did.
            phase = (
                context.limited_to(None) if context.resume else context.phase(Share.FLOW_PATCHES)
            )
            patches = extract_patches(network, data, settings, phase)
            is_inlier = patches.screen(network)
        is_held = is_inlier & (patches.folds == 0)
        is_trained = is_inlier & ~is_held
        if not (is_held.any() and is_trained.any()):
            is_held = is_trained = is_inlier

        flows = _Flows(network.heads, settings.rate)
        held_out, _ = next(_PatchLoader(network, patches, is_held, _VALIDATION_PATCHES))
        reserve = _SECONDS_PER_IMAGE * (data.validation_count + len(patches.rows) / 4)

        @torch.no_grad()
        def log_likelihood() -> float:
            return round(-float(flows.loss(held_out)["likelihood"]), 4)

        loader = _PatchLoader(network, patches, is_trained, settings.batch)
        validation = Validation("log-likelihood", log_likelihood, lambda: reserve)
        run_id = run_identity("flow", data.digest, settings, context.seed)
        history = Trainer(flows, loader, validation, context, run_id).fit()

        scores = np.full(len(data.images), np.nan, np.float32)
        scores[patches.rows] = _fit_norms(network, patches, is_inlier).numpy()
    backend = TorchAnomalyBackend(network, without_paths(settings), context.threads)
    return AnomalyFit(backend, history, suspects=find_suspects(scores))


@torch.no_grad()
def _fit_norms(network: PatchNetwork, patches: TrainingPatches, is_inlier: Tensor) -> Tensor:
    """Fit the score normalisation on the inlier images, and return (N,) scores of all images."""
    scores = []
    for flow, scale, images in zip(network.heads, network.scales, patches.scales, strict=True):
        batches = images.split(8)
        scores.append(torch.cat([flow(one.to(scale.mean) - scale.mean) for one in batches]))
    network.fit_norms([one[is_inlier] for one in scores])
    return network.fuse(scores)[0].cpu()


def _build(settings: FlowSettings, hardware: Hardware, *, load: bool) -> PatchNetwork:
    network = build_network(settings, hardware, load=load)
    for scale in network.scales:
        flow = Flow(scale.dimensions, settings.layers, settings.hidden)
        network.heads.append(flow.to(network.backbone.device))
    return network


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: FlowSettings,
    num_classes: int,
    hardware: Hardware,
) -> TorchAnomalyBackend:
    """Undo `TorchAnomalyBackend.export`."""
    with seeded(0), torch_threads(hardware.threads):
        network = _build(settings, hardware, load=False)
        load_weights(network, saved_weights(arrays))
    return TorchAnomalyBackend(network.eval(), settings, hardware.threads)
