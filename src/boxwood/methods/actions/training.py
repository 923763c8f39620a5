"""What `lstm`, `two-stream` and `i3d` share: motion networks, fused late with appearance.

A few small motion networks train side by side, each without one fold. Together they have seen every
clip, and each gives out-of-fold logits, so nothing has to be trained twice.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from boxwood.io.resuming import run_identity
from boxwood.methods.actions.augmentation import augment_flow, flips_are_safe, random_window
from boxwood.methods.actions.frame_pool import Floats, FramePool, build, out_of_fold_logits
from boxwood.methods.actions.settings import MotionSettings
from boxwood.models.clip_data import ClipCache, ClipData, ClipFit, window_rows
from boxwood.models.context import History, TrainContext
from boxwood.nn.clip_backend import TorchClipBackend
from boxwood.nn.optimizer import ParamGroup
from boxwood.nn.settings import without_paths
from boxwood.nn.trainer import DataLoader, Trainer, Validation
from boxwood.runtime.devices import seeded, torch_threads
from boxwood.runtime.events import track
from boxwood.runtime.threads import limit_blas_threads

log = logging.getLogger(__name__)

_LABEL_SMOOTHING = 0.1
_MIN_STEPS, _EPOCHS = 300, 50  # training ends after the longer of these, if there is time
_APPEARANCE_WEIGHTS = 0.0, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0
_STANDARD_ERRORS = 2.0  # a higher appearance weight must lower the loss by this many
_SECONDS_PER_CLIP, _SECONDS_TO_SAVE = 0.03, 4.0  # kept for the work after training
_SECONDS_PER_VALIDATION_CLIP = 0.3
_FRAMES_AT_ONCE = 32

Batch = tuple[Tensor, Tensor]  # (B, T, 2, side, side) motion fields, and (B, T, D) other features


class MotionNetwork(FramePool, ABC):
    """`FramePool`, plus the mean logits of several members that see motion."""

    USES_MUON = False  # Muon speeds up members that train from scratch

    def __init__(
        self, settings: MotionSettings, classes: int, weights: Path | None, side: int
    ) -> None:
        """`side` is that of the motion field, in cells."""
        super().__init__(settings, classes, weights)
        self.side = side
        self.members = nn.ModuleList()  # each maps a `Batch` to logits

    @abstractmethod
    def motion(self, frames: Tensor) -> Tensor:
        """(B, F) for (B, H, W, C) frames: the flattened motion field, and any other features."""

    def unpack(self, motion: Tensor) -> Batch:
        """Split (B, T, F) motion features into the fields and the rest."""
        count = 2 * self.side**2
        fields = motion[..., :count].reshape(-1, motion.shape[1], 2, self.side, self.side)
        return fields, motion[..., count:]

    def embed(self, frames: Tensor) -> Tensor:
        return torch.cat([self.appearance(frames), self.motion(frames)], dim=1)

    def classify(self, windows: Tensor) -> Tensor:
        count = self.head.in_features
        batch = self.unpack(windows[..., count:])
        logits = torch.stack([member(*batch) for member in self.members]).mean(dim=0)
        return logits + super().classify(windows[..., :count])


class _Members(nn.Module):
    """The ensemble as one module for the `Trainer`. Each member gets its own batch."""

    def __init__(self, members: nn.ModuleList, rate: float, *, use_muon: bool) -> None:
        super().__init__()
        self.members, self.rate, self.use_muon = members, rate, use_muon

    def loss(self, batches: list[Batch], labels: list[Tensor]) -> dict[str, Tensor]:
        terms = [
            functional.cross_entropy(member(*batch), targets, label_smoothing=_LABEL_SMOOTHING)
            for member, batch, targets in zip(self.members, batches, labels, strict=True)
        ]
        return {"class": torch.stack(terms).mean()}

    def param_groups(self) -> list[ParamGroup]:
        return [ParamGroup([*self.parameters()], self.rate, use_muon=self.use_muon)]


@dataclass(frozen=True, eq=False)
class _WindowLoader(DataLoader):
    """Augmented windows for each member, from outside its fold, with every class equally likely."""

    network: MotionNetwork
    data: ClipData  # whose clips are motion features
    settings: MotionSettings

    def __next__(self) -> tuple[list[Batch], list[Tensor]]:
        batches, labels, device = [], [], self.network.backbone.device
        for fold in range(len(self.network.members)):
            is_seen = self.data.folds != fold
            counts = np.bincount(self.data.labels[is_seen], minlength=self.data.classes)
            probabilities = torch.tensor(is_seen / counts.clip(min=1)[self.data.labels])
            rows = torch.multinomial(probabilities, self.settings.batch, replacement=True).tolist()
            fields, others = self._windows(rows)
            batches.append((fields.to(device), others.to(device)))
            labels.append(torch.tensor(self.data.labels[rows], device=device))
        return batches, labels

    def _windows(self, rows: list[int]) -> Batch:
        windows, speeds = [], []
        for row in rows:
            motion = self.data.clips[row]
            frames, speed = random_window(len(motion), self.settings.window)
            windows.append(motion[frames])
            speeds.append(speed)
        fields, others = self.network.unpack(torch.from_numpy(np.stack(windows)).float())
        fields *= torch.tensor(speeds).view(-1, 1, 1, 1, 1)
        return augment_flow(fields, mirror=bool(self.settings.mirror)), others


def train_fused(
    kind: type[MotionNetwork],
    data: ClipData,
    settings: MotionSettings,
    context: TrainContext,
    pretrain: Callable[[nn.ModuleList, Any], None] | None = None,
) -> ClipFit:
    """Train the motion networks, and add as much of the appearance stream as helps.

    `pretrain` is first given the members, and the settings with `mirror` decided.
    """
    with seeded(context.seed), torch_threads(context.threads), limit_blas_threads(context.threads):
        network = build(kind, settings, data.classes, context.hardware)
        appearances, motions = _extract(network, data)
        if settings.mirror is None:
            fields = (network.unpack(torch.tensor(one[None]).float())[0][0] for one in motions)
            settings = replace(settings, mirror=flips_are_safe(fields, data.labels, data.groups))
            if not settings.mirror:
                log.info("Some classes are mirror images of others, so clips are not flipped.")
        if pretrain:
            pretrain(network.members, settings)
        loader = _WindowLoader(network, replace(data, clips=motions), settings)
        history = _fit_members(loader, context)

        logits = _out_of_fold_motion(network, motions, data, settings.window)
        weight = appearance_weight(logits, appearances, data)
        network.fit_head(appearances, data, weight)
        logits += weight * out_of_fold_logits(appearances, data, data.folds)
    backend = TorchClipBackend(network.eval(), without_paths(settings), context.threads)
    return ClipFit(backend, logits, replace(history, chosen={"appearance_weight": weight}))


def _extract(network: MotionNetwork, data: ClipData) -> tuple[Floats, ClipCache]:
    """Each clip's mean appearance and its (T, F) motion features, from one decoding of it."""
    appearances = {}

    @torch.no_grad()
    def motion(row: int) -> NDArray[np.float16]:
        clip = data.clips[row]
        data.clips.clear()  # the features are smaller, and are all that is read again
        if row not in appearances:
            appearances[row] = network.describe(clip)
        parts = torch.tensor(clip, device=network.backbone.device).split(_FRAMES_AT_ONCE)
        return torch.cat([network.motion(part) for part in parts]).half().cpu().numpy()

    motions = ClipCache(len(data.clips), motion, data.clips.budget)
    for _ in track(motions, "Extracting features", len(motions)):
        pass
    return np.stack([*appearances.values()]), motions


def _fit_members(loader: _WindowLoader, context: TrainContext) -> History:
    data, settings = loader.data, loader.settings
    members = _Members(loader.network.members, settings.rate, use_muon=loader.network.USES_MUON)
    # Validate on a training batch: choosing weights on held-out clips would bias their scores.
    probe = next(loader)

    @torch.no_grad()
    def log_likelihood() -> float:
        return round(-float(members.loss(*probe)["class"]), 4)

    reserve = _SECONDS_TO_SAVE + _SECONDS_PER_CLIP * len(data.labels)
    reserve += _SECONDS_PER_VALIDATION_CLIP * data.validation_count
    validation = Validation("log-likelihood", log_likelihood, lambda: reserve)
    run_id = run_identity(data.digest, settings, context.seed)
    max_steps = max(_MIN_STEPS, _EPOCHS * len(data.labels) // settings.batch)
    return Trainer(members, loader, validation, context, run_id, max_steps=max_steps).fit()


@torch.no_grad()
def _out_of_fold_motion(
    network: MotionNetwork, motions: ClipCache, data: ClipData, window: int
) -> Floats:
    """(N, classes) logits from the member that did not see each clip; NaN if all did."""
    logits = np.full((len(motions), data.classes), np.nan, np.float32)
    for row in np.flatnonzero(data.folds < len(network.members)).tolist():
        motion, member = motions[row], network.members[int(data.folds[row])]
        windows = torch.tensor(motion[window_rows(len(motion), window)]).to(network.head.weight)
        logits[row] = member(*network.unpack(windows)).mean(dim=0).cpu().numpy()
    return logits


def _scene_folds(features: Floats, labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """Two dissimilar folds: each class is split at 0 along its first principal component.

    Clips of one scene look alike, so random folds would reward knowing each class's backgrounds.
    """
    folds = np.zeros(len(labels), np.int64)
    for label in np.unique(labels):
        centred = features[labels == label] - features[labels == label].mean(axis=0)
        folds[labels == label] = np.linalg.svd(centred, full_matrices=False).U[:, 0] > 0
    return folds


def appearance_weight(motion: Floats, appearances: Floats, data: ClipData) -> float:
    """The smallest appearance weight whose cross-entropy on unseen scenes is near the lowest.

    The standard error is taken over scenes, since the clips of one scene fail together.

    Args:
        motion: (N, classes) out-of-fold logits. Rows of NaN are left out.
        appearances: (N, D) the features whose logits the weight multiplies.
    """
    folds, rows = _scene_folds(appearances, data.labels), ~np.isnan(motion[:, 0])
    logits = out_of_fold_logits(appearances, data, folds)
    fused = torch.tensor(np.stack([motion + one * logits for one in _APPEARANCE_WEIGHTS], axis=2))
    targets = torch.tensor(data.labels)[:, None].expand(-1, len(_APPEARANCE_WEIGHTS))
    by_clip = functional.cross_entropy(fused, targets, reduction="none").numpy()[rows]
    scenes = (2 * data.labels + folds)[rows]
    losses = np.stack([by_clip[scenes == scene].mean(axis=0) for scene in np.unique(scenes)])
    excess = losses - losses[:, [losses.mean(axis=0).argmin()]]
    errors = excess.std(axis=0) / np.sqrt(max(len(excess) - 1, 1))
    return _APPEARANCE_WEIGHTS[int(np.argmax(excess.mean(axis=0) <= _STANDARD_ERRORS * errors))]
