"""What `vae` and `gan` share: a network whose residuals are the anomaly map, and its training."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.resuming import run_identity
from boxwood.methods.anomaly.patches import find_suspects
from boxwood.methods.anomaly.settings import GenerativeSettings
from boxwood.models.anomaly_data import AnomalyData, AnomalyFit
from boxwood.models.context import Hardware, TrainContext
from boxwood.nn.anomaly_backend import TorchAnomalyBackend
from boxwood.nn.checkpoint import load_weights, saved_weights
from boxwood.nn.optimizer import ParamGroup
from boxwood.nn.trainer import DataLoader, Trainer, Validation
from boxwood.runtime.devices import get_device, seeded, torch_threads
from boxwood.runtime.events import track
from boxwood.runtime.threads import threads_for_call

_STRIDE = 16  # of the last convolution before the latent code
_CELL = 2  # input pixels per side of a cell of the anomaly map
_SMOOTHING = 1.5  # the Gaussian's sigma, in cells
_DETAIL_SIGMA = 2.0  # pixels; detail is what a Gaussian blur of this width removes
_EXPECTED_FLOOR = 0.3  # of an image's mean expected residual; keeps noise on flat areas down
_INITIAL_LOG_RESIDUAL, _MAX_LOG_RESIDUAL = -2.0, 3.0
_MID_GREY = 128.0
_MIN_PIXEL_STD = 4.0  # grey levels; identical images would give 0
_MIN_SPREAD = 1e-3  # of a residual
_STATISTICS_IMAGES = 160  # at most, for the statistics of pixels and of residuals
_VALIDATION_IMAGES = 32  # at most
_VALIDATION_SHARE = 0.1  # of the groups
_MAX_SHIFT = 1  # pixels, in augmentation
_SAMPLE_BATCH = 16

Rows = NDArray[np.intp]
Builder = Callable[[Any, bool], "GenerativeNetwork"]  # from its settings, and `adaptive`


def _channels(settings: GenerativeSettings) -> list[int]:
    """At strides 2, 4, 8 and 16."""
    return [settings.width * factor for factor in (1, 2, 4, 4)]


class Encoder(nn.Sequential):
    """Four strided convolutions, as in DCGAN's discriminator, and a linear layer."""

    def __init__(self, settings: GenerativeSettings, outputs: int, *, batch_norm: bool) -> None:
        channels = _channels(settings)
        blocks = [
            nn.Sequential(
                nn.Conv2d(before, after, 4, 2, 1),
                nn.BatchNorm2d(after) if batch_norm else nn.Identity(),
                nn.LeakyReLU(0.2, inplace=True),
            )
            for before, after in pairwise([3, *channels])
        ]
        features = channels[-1] * (settings.size // _STRIDE) ** 2
        super().__init__(*blocks, nn.Flatten(), nn.Linear(features, outputs))


class Decoder(nn.Module):
    """DCGAN's generator: from (B, latent) codes to (B, 3, size, size) standardised images."""

    def __init__(self, settings: GenerativeSettings) -> None:
        super().__init__()
        channels, side = _channels(settings)[::-1], settings.size // _STRIDE
        self.grid = side, side, channels[0]
        self.project = nn.Linear(settings.latent, math.prod(self.grid))
        self.layers = nn.Sequential(nn.BatchNorm2d(channels[0]), nn.ReLU(inplace=True))
        for before, after in pairwise(channels):
            self.layers.append(nn.ConvTranspose2d(before, after, 4, 2, 1, bias=False))
            self.layers.extend([nn.BatchNorm2d(after), nn.ReLU(inplace=True)])
        # A sub-pixel convolution: no hidden layer has the full resolution, which is slow.
        self.layers.extend([nn.Conv2d(channels[-1], 3 * 2 * 2, 3, padding=1), nn.PixelShuffle(2)])

    def forward(self, codes: Tensor) -> Tensor:
        grid = self.project(codes).reshape(-1, *self.grid).permute(0, 3, 1, 2)
        images: Tensor = self.layers(grid)
        return images.float()


class ExpectedResiduals(nn.Module):
    """From a reconstruction to (B, kinds, cells, cells): the log of a good part's residuals.

    It learns that edges and rough surfaces reconstruct badly, wherever this part has them. It never
    sees the image itself, so it cannot explain a defect away.
    """

    def __init__(self, settings: GenerativeSettings, kinds: int) -> None:
        super().__init__()
        width, cells = settings.width, settings.size // _CELL
        self.layers = nn.Sequential()
        for before, kernel, stride in (3, 4, 2), (width, 4, 2), (width, 3, 1):
            self.layers.extend([nn.Conv2d(before, width, kernel, stride, 1), nn.ReLU(inplace=True)])
        self.layers.extend([nn.Conv2d(width, kinds * 2 * 2, 3, padding=1), nn.PixelShuffle(2)])
        self.offsets = nn.Parameter(torch.zeros(kinds, cells, cells))

    def forward(self, reconstructed: Tensor) -> Tensor:
        logs: Tensor = self.layers(reconstructed).float() + self.offsets + _INITIAL_LOG_RESIDUAL
        return logs.clamp(math.log(_MIN_SPREAD), _MAX_LOG_RESIDUAL)


def _gaussian(side: int, sigma: float) -> Tensor:
    """(side, side) a matrix that blurs along one axis."""
    distances = torch.arange(side)[:, None] - torch.arange(side)
    return (-0.5 * (distances / sigma) ** 2).softmax(dim=1)


class GenerativeNetwork(nn.Module, ABC):
    """Scores each position by its reconstruction residual, relative to those of good images.

    A residual is divided by the one that is expected for this part, and counts by how far that
    lies above good images' at its position. The networks of 0.2.0 are not `adaptive`: they have no
    expected residuals and no residual of fine detail. "Standardised" images are (B, 3, size, size),
    less the mean training image, over one standard deviation for all pixels.
    """

    mean_image: Tensor
    pixel_std: Tensor
    residual_median: Tensor
    residual_spread: Tensor
    gaussian: Tensor
    pixel_gaussian: Tensor

    def __init__(self, settings: GenerativeSettings, residual_kinds: int, adaptive: bool) -> None:
        super().__init__()
        residual_kinds += int(adaptive)
        self.settings, self.decoder = settings, Decoder(settings)
        size, cells = settings.size, settings.size // _CELL
        self.register_buffer("mean_image", torch.zeros(size, size, 3))
        self.register_buffer("pixel_std", torch.ones(1))
        self.register_buffer("residual_median", torch.zeros(residual_kinds, cells, cells))
        self.register_buffer("residual_spread", torch.ones(residual_kinds, cells, cells))
        self.register_buffer("gaussian", _gaussian(cells, _SMOOTHING))
        self.expected = ExpectedResiduals(settings, residual_kinds) if adaptive else None
        if adaptive:
            self.register_buffer("pixel_gaussian", _gaussian(size, _DETAIL_SIGMA))

    @abstractmethod
    def encode(self, standardised: Tensor) -> Tensor:
        """(B, latent) the codes that reconstruct these images."""

    @abstractmethod
    def loss(self, images: Tensor, step: int) -> dict[str, Tensor]:
        """The loss of one training step, for (B, size, size, 3) RGB bytes."""

    def param_groups(self) -> list[ParamGroup]:
        """All parameters, at one learning rate."""
        return [ParamGroup([*self.parameters()], self.settings.rate)]

    def residuals(self, standardised: Tensor, reconstructed: Tensor) -> Tensor:
        """(B, kinds, cells, cells). Here, the mean absolute error of the pixels and of detail."""
        errors = [standardised - reconstructed]
        if self.expected is not None:
            blur = self.pixel_gaussian
            errors.append(errors[0] - blur @ errors[0] @ blur.transpose(0, 1))
        kinds = [error.abs().mean(dim=1, keepdim=True) for error in errors]
        return functional.avg_pool2d(torch.cat(kinds, dim=1), _CELL)

    def expectation_loss(self, standardised: Tensor, reconstructed: Tensor) -> Tensor:
        """The residuals' negative log-likelihood, if exponential. It trains only `expected`."""
        with torch.no_grad():
            residuals = self._smoothed(standardised, reconstructed).float()
        logs = self._log_expected(reconstructed.detach())
        return (logs + residuals * (-logs).exp()).mean()

    def _smoothed(self, standardised: Tensor, reconstructed: Tensor) -> Tensor:
        residuals = self.residuals(standardised, reconstructed)
        return self.gaussian @ residuals @ self.gaussian.transpose(0, 1)

    def _log_expected(self, reconstructed: Tensor) -> Tensor:
        assert self.expected is not None
        mean = ((self.mean_image - _MID_GREY) / self.pixel_std).permute(2, 0, 1)
        logs: Tensor = self.expected(reconstructed + mean)
        return logs

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B,) scores and (B, cells, cells) maps, for (B, size, size, 3) RGB bytes."""
        excess = (self.smoothed_residuals(images) - self.residual_median) / self.residual_spread
        maps = excess.mean(dim=1)
        return maps.amax(dim=(1, 2)), maps

    def smoothed_residuals(self, images: Tensor) -> Tensor:
        """(B, kinds, cells, cells) for RGB bytes, over the expected ones."""
        standardised = self.standardise(images)
        reconstructed = self.decoder(self.encode(standardised))
        residuals = self._smoothed(standardised, reconstructed)
        if self.expected is None:
            return residuals
        expected = self._log_expected(reconstructed).exp()
        return residuals / (expected + _EXPECTED_FLOOR * expected.mean(dim=(2, 3), keepdim=True))

    def reconstruct(self, images: Tensor) -> Tensor:
        """RGB bytes, encoded and decoded."""
        return self.generate(self.encode(self.standardise(images)))

    def generate(self, codes: Tensor) -> Tensor:
        """(B, size, size, 3) RGB bytes for (B, latent) codes."""
        standardised: Tensor = self.decoder(codes.to(self.pixel_std.device))
        pixels = standardised.permute(0, 2, 3, 1) * self.pixel_std + self.mean_image
        return pixels.round().clamp(0, 255).byte()

    def standardise(self, images: Tensor) -> Tensor:
        """Standardised images, for (B, size, size, 3) RGB bytes."""
        pixels = images.to(self.pixel_std.device).float()
        return ((pixels - self.mean_image) / self.pixel_std).permute(0, 3, 1, 2)

    def fit_pixel_statistics(self, images: Tensor) -> None:
        """Measure what `standardise` needs, on RGB bytes."""
        variance, mean = torch.var_mean(images.float(), dim=0, correction=0)
        self.mean_image.copy_(mean)
        self.pixel_std.fill_(max(float(variance.mean().sqrt()), _MIN_PIXEL_STD))

    def fit_residual_statistics(self, residuals: Tensor) -> None:
        """Measure the `smoothed_residuals` of good images, robustly, as a few may be bad."""
        median = residuals.median(dim=0).values
        deviation = (residuals - median).abs().mean(dim=0)
        # Without the mean deviation added, noise would stand out where the images hardly vary.
        spread = deviation + deviation.mean(dim=(1, 2), keepdim=True)
        self.residual_median.copy_(median)
        self.residual_spread.copy_(spread.clamp(min=_MIN_SPREAD))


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
    build: Builder, data: AnomalyData, settings: GenerativeSettings, context: TrainContext
) -> AnomalyFit:
    """Train a network, fit its residual statistics, and flag outliers among the training images."""
    rng = np.random.default_rng(context.seed)
    train_rows, validation_rows = _split(data.groups, rng)
    measured = rng.permutation(len(data.images))[:_STATISTICS_IMAGES]
    with seeded(context.seed), torch_threads(context.threads):
        network = _to_device(build(settings, True), context.hardware)
        backend = TorchGenerativeBackend(network, settings, context.threads, {"adaptive": True})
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
    build: Builder,
    arrays: Arrays,
    structure: dict[str, Any],
    settings: Any,
    classes: int,
    hardware: Hardware,
) -> TorchGenerativeBackend:
    """Undo `TorchGenerativeBackend.export`."""
    with seeded(0), torch_threads(hardware.threads):
        network = _to_device(build(settings, bool(structure.get("adaptive"))), hardware)
        load_weights(network, saved_weights(arrays))
    return TorchGenerativeBackend(network, settings, hardware.threads, structure)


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
