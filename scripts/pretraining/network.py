"""The network of pretraining: that of `anchor-free`, with a loss for partly labelled images."""

import torch
from corpus import CLASSES

from boxwood.models.letterbox import Letterbox
from boxwood.nn.box_coding import centres
from boxwood.nn.heads.anchor_free import ObjectnessHead
from boxwood.nn.layers import TopDownNeck
from boxwood.nn.losses import quality_focal_loss, softmax_cross_entropy
from boxwood.nn.matching import IGNORED
from boxwood.nn.network import DetectionNetwork, NetworkConfig, NetworkSpec
from boxwood.nn.settings import AnchorFreeSettings

# As in fine-tuning, the early and depthwise layers of the backbone stay frozen. Training them too
# makes a step a fifth slower, and gave a lower AP in a short run.
SETTINGS = AnchorFreeSettings(rate=1.5e-3, backbone_rate=0.15, frozen=0.005, tile=0)
LETTERBOX = Letterbox(512, 512)


class PartialLabelHead(ObjectnessHead):
    """A background cell learns that it is none of the classes that are labelled there."""

    def loss(self, features, targets):
        self.targets = targets
        return super().loss(features, targets)

    def score_losses(self, output, matches, quality):
        is_positive = matches.is_positive
        is_labelled = torch.stack([labelled_classes(output.cells, one) for one in self.targets])
        score = (self.scores(output) * is_labelled).sum(dim=2).clamp(max=1 - 1e-6)
        background = -(score.square() * torch.log1p(-score) * ~is_positive).sum()
        positives = matches._replace(labels=matches.labels.where(is_positive, IGNORED))
        class_losses = softmax_cross_entropy(
            output.class_logits[is_positive], matches.labels[is_positive]
        )
        return {
            "score": quality_focal_loss(output.logits, quality[..., None], positives) + background,
            "class": (class_losses * quality[is_positive]).sum(),
        }

    def param_groups(self, lr):
        return []  # a long training needs no faster class predictor


def labelled_classes(cells, targets):
    """(A, classes) whether an object of that class at that cell would have a box."""
    x, y = centres(cells).T[..., None]
    x0, y0, x1, y1 = targets.regions.T.contiguous()
    is_inside = (x >= x0) & (x < x1) & (y >= y0) & (y < y1)
    with torch.autocast(cells.device.type, enabled=False):
        return is_inside.float() @ targets.votes <= 0


def build_network(backbone_weights=None):
    config = NetworkConfig(
        LETTERBOX, measured_strides=True, top_down_neck=True, has_objectness=True
    )
    spec = NetworkSpec(config, SETTINGS, len(CLASSES), backbone_weights)
    backbone = spec.backbone(8, 16, 32)
    neck = TopDownNeck(backbone.channels, SETTINGS.width)
    shape = SETTINGS.width, SETTINGS.tower, (32, 16, 8), len(CLASSES)
    return DetectionNetwork(spec, backbone, neck, PartialLabelHead(*shape, backbone.channels[-1]))
