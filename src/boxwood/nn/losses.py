"""Losses that several methods share. Their callers normalise them."""

import torch
from torch import Tensor
from torch.nn import functional

from boxwood.nn.box_coding import encode_deltas
from boxwood.nn.matching import BACKGROUND, IGNORED, Matches


def binary_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The loss of each element."""
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def focal_loss(logits: Tensor, matches: Matches, alpha: float = 0.25, gamma: float = 2) -> Tensor:
    """-alpha_t (1 - p_t)^gamma log p_t, summed over (B, A, classes) logits."""
    targets = matches.one_hot(logits.shape[2])
    weights = (targets - logits.sigmoid()).abs() ** gamma * (1 - alpha + targets * (2 * alpha - 1))
    losses = (weights * binary_cross_entropy(logits, targets)).sum(dim=2)
    return (losses * (matches.labels != IGNORED)).sum()


def quality_focal_loss(logits: Tensor, targets: Tensor, matches: Matches) -> Tensor:
    """The focal loss for targets between 0 and 1, summed over (B, A, values) logits."""
    losses = binary_cross_entropy(logits, targets) * (targets - logits.sigmoid()) ** 2
    return (losses.sum(dim=2) * (matches.labels != IGNORED)).sum()


def softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The loss of each of (..., classes + 1) logits, the background last; 0 where it is ignored."""
    targets = torch.where(labels == BACKGROUND, logits.shape[-1] - 1, labels)
    losses = functional.cross_entropy(
        logits.flatten(0, -2), targets.flatten(), ignore_index=IGNORED, reduction="none"
    )
    return losses.view_as(labels)


def smooth_l1_box_loss(
    deltas: Tensor, anchors: Tensor, matches: Matches, beta: float = 1 / 9
) -> Tensor:
    """(B, A) the loss of (B, A, 4) box deltas; 0 except for positives."""
    positive = matches.is_positive
    targets = encode_deltas(matches.boxes[positive], anchors.expand_as(deltas)[positive])
    losses = functional.smooth_l1_loss(deltas[positive], targets, beta=beta, reduction="none")
    return deltas.new_zeros(positive.shape).masked_scatter(positive, losses.sum(dim=1))
