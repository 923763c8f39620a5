"""A GAN with an encoder, scored by image and feature residuals as in f-AnoGAN (Schlegl and others).

f-AnoGAN trains its encoder after the GAN. Here the encoder trains with the generator, and its
reconstruction loss reaches both. That keeps the generator from dropping modes, each of which
would be a good image that is rejected. The adversarial loss is the non-saturating one, with noise
on the discriminator's input: a Wasserstein loss needs several times as many passes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.methods.anomaly.generative import (
    Encoder,
    GenerativeNetwork,
    load_generative,
    train_generative,
)
from boxwood.methods.anomaly.settings import GanSettings
from boxwood.nn.layers import upsample
from boxwood.nn.optimizer import ParamGroup

_MOMENTUM = 0.5  # as in DCGAN; with more, the two networks oscillate
_INSTANCE_NOISE = 1.0  # in standard deviations of the pixels
_CODE_NOISE = 0.3  # so that nearby codes decode to similar images
_RECONSTRUCTION_WEIGHT = 100.0


class Gan(GenerativeNetwork):
    """The decoder is the generator. Odd steps train the discriminator, and even steps the rest."""

    def __init__(self, settings: GanSettings, adaptive: bool = True) -> None:
        super().__init__(settings, residual_kinds=2, adaptive=adaptive)
        # The last batch norm gives the codes the mean and the variance of the prior.
        self.encoder = nn.Sequential(
            Encoder(settings, settings.latent, batch_norm=True),
            nn.BatchNorm1d(settings.latent, affine=False),
        )
        self.discriminator = Encoder(settings, 1, batch_norm=False)

    def encode(self, standardised: Tensor) -> Tensor:
        codes: Tensor = self.encoder(standardised)
        return codes.float()

    def residuals(self, standardised: Tensor, reconstructed: Tensor) -> Tensor:
        """The pixel residuals, and those of the discriminator's features at stride 4."""
        first, second, *_ = self.discriminator
        difference = second(first(standardised)) - second(first(reconstructed))
        features = upsample(difference.abs().mean(dim=1, keepdim=True))
        return torch.cat([super().residuals(standardised, reconstructed), features], dim=1)

    def loss(self, images: Tensor, step: int) -> dict[str, Tensor]:
        """The discriminator's loss on odd steps, and the generator's and encoder's on even ones."""
        real = self.standardise(images)
        return self._discriminator_loss(real) if step % 2 else self._generator_loss(real)

    def param_groups(self) -> list[ParamGroup]:
        return [group._replace(momentum=_MOMENTUM) for group in super().param_groups()]

    def _discriminator_loss(self, real: Tensor) -> dict[str, Tensor]:
        with torch.no_grad():
            fake = self.decoder(real.new_empty(len(real), self.settings.latent).normal_())
        return {
            "real": functional.softplus(-self._logits(real)).mean(),
            "fake": functional.softplus(self._logits(fake)).mean(),
        }

    def _generator_loss(self, real: Tensor) -> dict[str, Tensor]:
        codes = self.encode(real)
        codes = codes + _CODE_NOISE * torch.randn_like(codes)
        fake, reconstructed = self.decoder(torch.randn_like(codes)), self.decoder(codes)
        with _frozen(self.discriminator):
            adversarial = functional.softplus(-self._logits(fake)).mean()
        reconstruction = functional.l1_loss(reconstructed, real)
        return {
            "adversarial": adversarial,
            "image": _RECONSTRUCTION_WEIGHT * reconstruction,
            "expectation": self.expectation_loss(real, reconstructed),
        }

    def _logits(self, standardised: Tensor) -> Tensor:
        # The batch shares one noise sample, since sampling is as slow as the convolutions.
        noise = _INSTANCE_NOISE * torch.randn_like(standardised[:1])
        logits: Tensor = self.discriminator(standardised + noise)
        return logits.float()


@contextmanager
def _frozen(module: nn.Module) -> Iterator[None]:
    module.requires_grad_(False)
    try:
        yield
    finally:
        module.requires_grad_(True)


train = partial(train_generative, Gan)
load = partial(load_generative, Gan)
