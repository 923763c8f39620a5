"""He, Gkioxari, Dollár and Girshick, "Mask R-CNN", ICCV 2017.

Unlike Faster R-CNN, a third branch predicts a mask within each box.
"""

from functools import partial

from boxwood.methods.detectors.faster_rcnn import FasterRcnnHead, build_neck
from boxwood.nn.anchors import (
    pyramid_anchors,
)
from boxwood.nn.backend import load_network
from boxwood.nn.heads.mask import MaskHead
from boxwood.nn.network import DetectionNetwork, NetworkSpec
from boxwood.nn.settings import (
    MaskRcnnSettings,
)
from boxwood.nn.training import (
    Recipe,
    train_network,
)


def build(spec: NetworkSpec[MaskRcnnSettings]) -> DetectionNetwork:
    """Faster R-CNN with a mask head."""
    settings, backbone = spec.settings, spec.backbone(8, 16, 32)
    neck, box_head = build_neck(backbone.channels, settings), FasterRcnnHead(spec)
    masks = MaskHead(settings.width, settings.tower, box_head.strides, spec.num_classes)
    return DetectionNetwork(spec, backbone, neck, box_head, masks=masks)


RECIPE = Recipe(build, pyramid_anchors, shapes=("masks",))
train, load = partial(train_network, RECIPE), partial(load_network, build)
