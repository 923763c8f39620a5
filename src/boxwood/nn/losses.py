"""Losses that several methods share. Their callers normalise them."""

import torch
from torch import Tensor
from torch.nn import functional

from boxwood.nn.coding import encode_deltas
from boxwood.nn.matching import BACKGROUND, IGNORED, Matches


def binary_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy, for each element."""
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def focal_loss(logits: Tensor, matches: Matches, alpha: float = 0.25, gamma: float = 2) -> Tensor:
    """-alpha_t (1 - p_t)^gamma log p_t, summed over (B, A, classes) logits."""
    wanted = matches.one_hot(logits.shape[2])
    weights = (wanted - logits.sigmoid()).abs() ** gamma * (1 - alpha + wanted * (2 * alpha - 1))
    return ((weights * binary_loss(logits, wanted)).sum(dim=2) * (matches.labels != IGNORED)).sum()


def softmax_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """For each of (..., classes + 1) logits, the background last; 0 where it is ignored."""
    wanted = torch.where(labels == BACKGROUND, logits.shape[-1] - 1, labels)
    losses = functional.cross_entropy(
        logits.flatten(0, -2), wanted.flatten(), ignore_index=IGNORED, reduction="none"
    )
    return losses.view_as(labels)


def offset_losses(
    offsets: Tensor, anchors: Tensor, matches: Matches, beta: float = 1 / 9
) -> Tensor:
    """(B, A) smooth L1 of (B, A, 4) offsets; 0 off objects."""
    objects = matches.objects
    wanted = encode_deltas(matches.boxes[objects], anchors.expand_as(offsets)[objects])
    losses = functional.smooth_l1_loss(offsets[objects], wanted, beta=beta, reduction="none")
    return offsets.new_zeros(objects.shape).masked_scatter(objects, losses.sum(dim=1))
