"""A U-Net: a backbone as the encoder, a decoder with skip connections, and its loss."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxwood.nn.backbone import Backbone
from boxwood.nn.layers import ClassPredictor, TopDownNeck, conv_norm, conv_relu, upsample
from boxwood.structures.label_maps import MAX_CLASSES, VOID

STRIDES = 2, 4, 8, 16, 32  # of the encoder's levels. The logits have the first
_FINE_LEVELS = 2  # below those of the neck
_MIN_CHANNELS = (2, 16), (20, 32), (MAX_CLASSES, 64)  # for up to so many classes
_DICE_SMOOTHING = 1.0  # pixels


class _DecoderBlock(nn.Module):
    """Doubles the resolution, and merges a skip connection.

    The two are projected and added, which is a concatenation and a 1 x 1 convolution with the
    coarse half computed on a quarter of the pixels.
    """

    def __init__(self, coarse: int, skip: int, width: int, depth: int) -> None:
        super().__init__()
        self.coarse, self.skip = conv_norm(coarse, width, 1), conv_norm(skip, width, 1)
        self.convs = nn.Sequential(*(conv_relu(width, width, 3) for _ in range(depth)))

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        return self.convs((upsample(self.coarse(coarse)) + self.skip(skip)).relu_())


class Unet(nn.Module):
    """Ronneberger and others, "U-Net", MICCAI 2015, with a light decoder.

    Down to stride 8 the decoder is the default detector's neck, whose pretrained weights fit it.
    """

    def __init__(self, backbone: Backbone, width: int, num_classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.neck = TopDownNeck(backbone.channels[_FINE_LEVELS:], width)
        # The last layers cost the most, so they are only as wide as the classes need.
        fewest = next(count for most, count in _MIN_CHANNELS if num_classes <= most)
        widths = [width, *(max(width // share, fewest) for share in (2, 4))]
        skips = backbone.channels[_FINE_LEVELS - 1 :: -1]
        self.decoder = nn.ModuleList(
            _DecoderBlock(coarse, skip, fine, depth)
            for (coarse, fine), skip, depth in zip(pairwise(widths), skips, (2, 1), strict=True)
        )
        self.predictor = ClassPredictor(widths[-1], 1 + num_classes)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        """(B, 1 + classes, H / 2, W / 2) logits, the background first, of (B, H, W, 3) bytes."""
        levels = self.backbone(images)
        features = self.neck(levels[_FINE_LEVELS:])[-1]
        for block, skip in zip(self.decoder, levels[_FINE_LEVELS - 1 :: -1], strict=True):
            features = block(features, skip)
        return self.predictor.feature_map(features)

    def set_priors(self, counts: Sequence[int]) -> None:
        """Start each class at its share of the pixels, from their counts, the background first."""
        assert self.predictor.bias is not None
        logarithms = torch.tensor(counts).clamp(min=1).log()
        self.predictor.bias.data.copy_((logarithms - logarithms.max()) / 2)


def segmentation_loss(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Cross-entropy and Dice of (B, K, h, w) logits for (B, H, W) labels. Void adds nothing.

    Dice is taken over the batch for each class in it, so a rare class weighs as much as any other.
    """
    logits = functional.interpolate(logits.contiguous(), labels.shape[1:], mode="bilinear")
    is_labelled = labels != VOID
    targets = torch.where(is_labelled, labels, 0).long()
    log_probabilities = logits.log_softmax(dim=1)
    of_truth = log_probabilities.gather(1, targets[:, None])[:, 0]
    cross_entropy = -(of_truth * is_labelled).sum() / is_labelled.sum().clamp(min=1)

    zeros, flat = logits.new_zeros(logits.shape[1]), targets.flatten()
    overlaps = zeros.index_add(0, flat, (of_truth.exp() * is_labelled).flatten())
    areas = zeros.index_add(0, flat, is_labelled.flatten().to(zeros))
    predicted = (log_probabilities.exp() * is_labelled[:, None]).sum(dim=(0, 2, 3))
    dice = (2 * overlaps + _DICE_SMOOTHING) / (areas + predicted + _DICE_SMOOTHING)
    is_scored = (areas > 0)[1:]  # the background follows from the classes
    dice_loss = ((1 - dice[1:]) * is_scored).sum() / is_scored.sum().clamp(min=1)
    return {"cross_entropy": cross_entropy, "dice": dice_loss}
