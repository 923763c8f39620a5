"""A variational autoencoder: Kingma and Welling, "Auto-Encoding Variational Bayes", ICLR 2014.

The decoder's variance is not fixed, but takes its maximum-likelihood value in each batch (Rybkin
and others' sigma-VAE), so the two terms of the loss need no balancing for each data set. The KL
term is weighted by `beta`, since that likelihood counts correlated pixels as independent. Without
the weight the prior has little hold on the codes, and samples all look like the mean image.
"""

import math
from functools import partial

import torch
from torch import Tensor

from boxwood.methods.anomaly.generative import (
    Encoder,
    GenerativeNetwork,
    load_generative,
    train_generative,
)
from boxwood.methods.anomaly.settings import VaeSettings

_MIN_VARIANCE = 1e-4  # of the decoder, in standardised units
_MAX_LOG_VARIANCE = 10.0  # of the posterior


class Vae(GenerativeNetwork):
    """The encoder gives a diagonal Gaussian over codes, whose prior is the standard normal."""

    def __init__(self, settings: VaeSettings, adaptive: bool = True) -> None:
        super().__init__(settings, residual_kinds=1, adaptive=adaptive)
        self.encoder = Encoder(settings, 2 * settings.latent, batch_norm=True)
        self.beta = settings.beta

    def posterior(self, standardised: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log variance of each image's code, both (B, latent)."""
        outputs, latent = self.encoder(standardised).float(), self.settings.latent
        return outputs[:, :latent], outputs[:, latent:].clamp(max=_MAX_LOG_VARIANCE)

    def encode(self, standardised: Tensor) -> Tensor:
        return self.posterior(standardised)[0]

    def loss(self, images: Tensor, step: int) -> dict[str, Tensor]:
        """The negative evidence lower bound, in nats a pixel and channel, and the expectation."""
        standardised = self.standardise(images)
        mean, log_variance = self.posterior(standardised)
        codes = mean + torch.randn_like(mean) * (log_variance / 2).exp()  # reparameterisation
        reconstructed = self.decoder(codes)
        variance = (reconstructed - standardised).square().mean() + _MIN_VARIANCE
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
        return {
            "reconstruction": (1 + (2 * math.pi * variance).log()) / 2,
            "kl": self.beta * divergence / standardised.numel(),
            "expectation": self.expectation_loss(standardised, reconstructed),
        }


train = partial(train_generative, Vae)
load = partial(load_generative, Vae)
