"""Ren, He, Girshick and Sun, "Faster R-CNN", NIPS 2015.

Unlike Fast R-CNN, a network on the same features proposes the rois. With `fpn`, those features
are a pyramid, and a region's size picks its level.
"""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.network import NetworkConfig
from boxwood.nn.roi_heads import BoxHead, BoxHeadOutput, multi_scale_roi_align
from boxwood.nn.settings import FasterRcnnSettings
from boxwood.nn.training import train_network
from boxwood.nn.two_stage import ROI_SIZE, RpnNetwork


class FasterRcnn(RpnNetwork):
    """An RPN, RoIAlign and a box head."""

    def __init__(
        self,
        backbone: Backbone,
        config: NetworkConfig,
        settings: FasterRcnnSettings,
        num_classes: int,
    ) -> None:
        super().__init__(backbone, config, settings, num_classes, fpn=settings.fpn)
        self.head = BoxHead(settings.width * ROI_SIZE**2, [settings.hidden] * 2, num_classes)

    def box_head(self, levels: Sequence[Tensor], rois: list[Tensor]) -> BoxHeadOutput:
        return self.head(multi_scale_roi_align(levels, self.strides, rois, ROI_SIZE))


train, load = partial(train_network, FasterRcnn), partial(load_network, FasterRcnn)
