"""Girshick, "Fast R-CNN", ICCV 2015.

Unlike R-CNN, the backbone sees the image once, and each proposal is pooled from its features.
Class and box are learnt together, with no stage after.
"""

from collections.abc import Sequence
from functools import partial

from torch import Tensor
from torchvision.ops import roi_pool

from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.matching import Targets
from boxwood.nn.network import NetworkConfig
from boxwood.nn.postprocess import Predictions
from boxwood.nn.proposals import SelectiveSearch
from boxwood.nn.roi_heads import BoxHead, BoxHeadOutput, sample_rois
from boxwood.nn.settings import FastRcnnSettings
from boxwood.nn.training import train_network
from boxwood.nn.two_stage import ROI_SIZE, RoiNetwork


class FastRcnn(RoiNetwork):
    """RoI pooling and a box head, on proposals from selective search."""

    STRIDES = (16, 32)

    def __init__(
        self,
        backbone: Backbone,
        config: NetworkConfig,
        settings: FastRcnnSettings,
        num_classes: int,
    ) -> None:
        super().__init__(backbone, config, settings, num_classes, fpn=False)
        self.head = BoxHead(settings.width * ROI_SIZE**2, [settings.hidden] * 2, num_classes)
        self.selective_search = SelectiveSearch(self.num_proposals, max(config.letterbox.size))

    def box_head(self, levels: Sequence[Tensor], rois: list[Tensor]) -> BoxHeadOutput:
        return self.head(roi_pool(levels[0], rois, ROI_SIZE, 1 / self.strides[0]))

    def loss(self, images: Tensor, targets: list[Targets]) -> dict[str, Tensor]:
        levels = self.neck(self.backbone(images))
        sample = sample_rois(
            [target.proposals for target in targets], targets, self.ROIS_PER_IMAGE, 0.75
        )
        return self.roi_loss(levels, sample) if sample.matches.labels.numel() else {}

    def predict(self, image: Tensor) -> Predictions:
        assert self.selective_search
        rois = self.selective_search(image)
        if not len(rois):
            return Predictions(rois, rois[:, 0], rois[:, 0].long())
        return self.box_head(self.neck(self.backbone(image)), [rois]).postprocess(
            rois, self.settings.overlap
        )


train, load = partial(train_network, FastRcnn), partial(load_network, FastRcnn)
