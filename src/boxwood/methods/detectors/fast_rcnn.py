"""Girshick, "Fast R-CNN", ICCV 2015.

Unlike R-CNN, the backbone sees the image once, and each proposal is pooled from its features.
Class and box are learnt together, with no stage after.
"""

from functools import partial

from torch import Tensor
from torchvision.ops import roi_pool

from boxwood.nn.backend import load_network
from boxwood.nn.heads.base import BoxHead, BoxLoss, Features
from boxwood.nn.heads.roi import ROI_SIZE, ROIS_PER_IMAGE, RoiClassifier, RoiOutput, sample_rois
from boxwood.nn.layers import SingleLevelNeck
from boxwood.nn.matching import Targets
from boxwood.nn.network import DetectionNetwork, NetworkSpec, SelectiveSearchNetwork
from boxwood.nn.postprocess import Predictions
from boxwood.nn.settings import FastRcnnSettings
from boxwood.nn.training import Recipe, train_network

_STRIDE = 16
_HARD_NEGATIVE_SHARE = 0.75


class FastRcnnHead(BoxHead):
    """RoI pooling and fully connected layers, on proposals from selective search."""

    def __init__(self, width: int, hidden: int, num_classes: int) -> None:
        super().__init__()
        self.classifier = RoiClassifier(width * ROI_SIZE**2, [hidden] * 2, num_classes)

    def forward(self, features: Features, rois: list[Tensor]) -> RoiOutput:
        return self.classifier(roi_pool(features.levels[0], rois, ROI_SIZE, 1 / _STRIDE))

    def loss(self, features: Features, targets: list[Targets]) -> BoxLoss:
        proposals = [target.proposals for target in targets]
        sample = sample_rois(proposals, targets, ROIS_PER_IMAGE, _HARD_NEGATIVE_SHARE)
        if not sample.matches.labels.numel():
            return BoxLoss({}, sample)
        return BoxLoss(self.forward(features, sample.boxes).mean_losses(sample), sample)

    def predict(self, features: Features, settings: FastRcnnSettings) -> Predictions:
        rois = features.proposals
        return self.forward(features, [rois]).postprocess(rois, settings.overlap)


def build(spec: NetworkSpec[FastRcnnSettings]) -> DetectionNetwork:
    """The network, on one level of features."""
    settings, backbone = spec.settings, spec.backbone(_STRIDE, 32)
    neck = SingleLevelNeck(backbone.channels, settings.width)
    head = FastRcnnHead(settings.width, settings.hidden, spec.num_classes)
    return SelectiveSearchNetwork(spec, backbone, neck, head)


RECIPE = Recipe(build)
train, load = partial(train_network, RECIPE), partial(load_network, build)
