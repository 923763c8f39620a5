"""Training, loading and running the networks of `vae` and `gan`."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.resuming import run_identity
from boxwood.methods.anomaly.generative import GenerativeNetwork
from boxwood.methods.anomaly.patches import find_suspects
from boxwood.models.anomaly_data import AnomalyData, AnomalyFit
from boxwood.models.context import Hardware, TrainContext
from boxwood.nn.anomaly_backend import TorchAnomalyBackend
from boxwood.nn.checkpoint import load_weights, saved_weights
from boxwood.nn.trainer import DataLoader, Trainer, Validation
from boxwood.runtime.devices import get_device, seeded, torch_threads
from boxwood.runtime.events import track
from boxwood.runtime.threads import threads_for_call

_STATISTICS_IMAGES = 160  # at most, for the statistics of pixels and of residuals
_VALIDATION_IMAGES = 32  # at most
_VALIDATION_SHARE = 0.1  # of the groups
_MAX_SHIFT = 1  # pixels, in augmentation
_SAMPLE_BATCH = 16

Rows = NDArray[np.intp]


class TorchGenerativeBackend(TorchAnomalyBackend):
    """An `AnomalyBackend` that is also a `GenerativeBackend`."""

    def sample(self, count: int, seed: int) -> Rgb:
        codes = np.random.default_rng(seed).normal(size=(count, self.network.settings.latent))
        with torch.inference_mode(), torch_threads(threads_for_call(self.threads)):
            batches = torch.from_numpy(codes).float().split(_SAMPLE_BATCH)
            return torch.cat([self.network.generate(batch).cpu() for batch in batches]).numpy()

    def reconstruct(self, rgb: Rgb) -> Rgb:
        with torch.inference_mode(), torch_threads(threads_for_call(self.threads)):
            return np.asarray(self.network.reconstruct(torch.tensor(rgb[None]))[0].cpu())


def train_generative(
    build: Callable[[], GenerativeNetwork], data: AnomalyData, context: TrainContext
) -> AnomalyFit:
    """Train a network, fit its residual statistics, and flag outliers among the training images."""
    rng = np.random.default_rng(context.seed)
    train_rows, validation_rows = _split(data.groups, rng)
    measured = rng.permutation(len(data.images))[:_STATISTICS_IMAGES]
    with seeded(context.seed), torch_threads(context.threads):
        network = _to_device(build(), context.hardware)
        settings = network.settings
        backend = TorchGenerativeBackend(network, settings, context.threads)
        network.fit_pixel_statistics(_stack(data.images, measured))

        def validation_psnr() -> float:
            return round(_psnr(backend, (data.images[row] for row in validation_rows)), 2)

        def reserve_seconds() -> float:
            started = time.monotonic()
            for row in validation_rows:
                backend.anomaly_map(data.images[row])
            count = len(validation_rows) + len(measured) + len(data.images) + data.validation_count
            return (time.monotonic() - started) * count / len(validation_rows)

        loader = _ShiftingLoader(data.images, train_rows, settings.batch)
        validation = Validation("PSNR", validation_psnr, reserve_seconds)
        run_id = run_identity(type(network).__name__, data.digest, settings, context.seed)
        history = Trainer(network, loader, validation, context, run_id, cpu_bfloat16=True).fit()
        with torch.no_grad():
            residuals = [network.smoothed_residuals(_stack(data.images, [row])) for row in measured]
            network.fit_residual_statistics(torch.cat(residuals))
    images = track(data.images, "Looking for defects", len(data.images))
    scores = np.array([backend.anomaly_map(rgb).score for rgb in images], np.float32)
    return AnomalyFit(backend, history, suspects=find_suspects(scores))


def load_generative(
    build: Callable[[], GenerativeNetwork], arrays: Arrays, hardware: Hardware
) -> TorchGenerativeBackend:
    """Undo `TorchGenerativeBackend.export`."""
    with seeded(0), torch_threads(hardware.threads):
        network = _to_device(build(), hardware)
        load_weights(network, saved_weights(arrays))
    return TorchGenerativeBackend(network, network.settings, hardware.threads)


def _to_device(network: GenerativeNetwork, hardware: Hardware) -> GenerativeNetwork:
    network.to(get_device(hardware.device), memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network.eval()


def _split(groups: NDArray[np.int64], rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Training and validation rows, split by group. With under ten groups, both use all rows."""
    names = rng.permutation(np.unique(groups))
    count = min(int(_VALIDATION_SHARE * len(names)), _VALIDATION_IMAGES)
    is_held_out = np.isin(groups, names[:count])
    train_rows = np.flatnonzero(~is_held_out)
    validation_rows = np.flatnonzero(is_held_out) if count else train_rows
    return train_rows, rng.permutation(validation_rows)[:_VALIDATION_IMAGES]


def _stack(images: Sequence[Rgb], rows: Iterable[int]) -> Tensor:
    return torch.from_numpy(np.stack([images[row] for row in rows]))


def _psnr(backend: TorchGenerativeBackend, images: Iterable[Rgb]) -> float:
    """The peak signal-to-noise ratio of the reconstructions, in decibels."""
    errors = [np.mean((backend.reconstruct(rgb) - rgb.astype(np.float32)) ** 2) for rgb in images]
    return 10 * math.log10(255**2 / max(fmean(errors), 1e-3))


@dataclass(eq=False)
class _ShiftingLoader(DataLoader):
    """Random images, slightly shifted. The target is the step's number, by which a GAN takes turns.

    They are never flipped or turned, since a part that lies the wrong way is a defect.
    """

    images: Sequence[Rgb]
    rows: Rows
    batch_size: int
    step: int = 0

    def __next__(self) -> tuple[Tensor, int]:
        rng = np.random.default_rng(int(torch.randint(2**62, ())))  # the trainer seeds each step
        batch = [_shift(self.images[row], rng) for row in rng.choice(self.rows, self.batch_size)]
        self.step += 1
        return torch.from_numpy(np.stack(batch)), self.step

    def state_dict(self) -> dict[str, int]:
        return {"step": self.step}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.step = state["step"]


def _shift(rgb: Rgb, rng: np.random.Generator) -> Rgb:
    for axis, shift in enumerate(rng.integers(-_MAX_SHIFT, _MAX_SHIFT + 1, 2)):
        rgb = rgb.take(np.arange(rgb.shape[axis]) + shift, axis, mode="clip")
    return rgb
