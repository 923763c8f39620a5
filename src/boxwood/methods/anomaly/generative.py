"""What `vae` and `gan` share: an encoder and a decoder whose residuals are the anomaly map."""

import math
from abc import ABC, abstractmethod
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.methods.anomaly.settings import GenerativeSettings
from boxwood.nn.optimizer import ParamGroup

_STRIDE = 16  # of the last convolution before the latent code
_CELL = 2  # input pixels per side of a cell of the anomaly map
_SMOOTHING = 1.5  # the Gaussian's sigma, in cells
_MIN_PIXEL_STD = 4.0  # grey levels; identical images would give 0
_MIN_SPREAD = 1e-3  # of a residual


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


class GenerativeNetwork(nn.Module, ABC):
    """Scores each position by its reconstruction residual, relative to those of good images there.

    Edges and highlights reconstruct badly on good images too, so a residual counts only by how
    far it lies above those of good images. "Standardised" images are (B, 3, size, size), less the
    mean training image, over one standard deviation for all pixels.
    """

    mean_image: Tensor
    pixel_std: Tensor
    residual_median: Tensor
    residual_spread: Tensor
    gaussian: Tensor

    def __init__(self, settings: GenerativeSettings, residual_kinds: int) -> None:
        super().__init__()
        self.settings, self.decoder = settings, Decoder(settings)
        size, cells = settings.size, settings.size // _CELL
        self.register_buffer("mean_image", torch.zeros(size, size, 3))
        self.register_buffer("pixel_std", torch.ones(1))
        self.register_buffer("residual_median", torch.zeros(residual_kinds, cells, cells))
        self.register_buffer("residual_spread", torch.ones(residual_kinds, cells, cells))
        distances = torch.arange(cells)[:, None] - torch.arange(cells)
        self.register_buffer("gaussian", (-0.5 * (distances / _SMOOTHING) ** 2).softmax(dim=1))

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
        """(B, kinds, cells, cells). Here the one kind is the mean absolute error of the pixels."""
        error = (standardised - reconstructed).abs().mean(dim=1, keepdim=True)
        return functional.avg_pool2d(error, _CELL)

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B,) scores and (B, cells, cells) maps, for (B, size, size, 3) RGB bytes."""
        excess = (self.smoothed_residuals(images) - self.residual_median) / self.residual_spread
        maps = excess.mean(dim=1)
        return maps.amax(dim=(1, 2)), maps

    def smoothed_residuals(self, images: Tensor) -> Tensor:
        """(B, kinds, cells, cells) for RGB bytes."""
        standardised = self.standardise(images)
        residuals = self.residuals(standardised, self.decoder(self.encode(standardised)))
        return self.gaussian @ residuals @ self.gaussian.transpose(0, 1)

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
