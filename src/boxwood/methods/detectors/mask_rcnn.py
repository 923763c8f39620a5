"""He, Gkioxari, Dollár and Girshick, "Mask R-CNN", ICCV 2017.

Unlike Faster R-CNN, a third branch predicts a mask within each box.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from boxwood.methods.detectors.faster_rcnn import FasterRcnn
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.layers import ClassPredictor
from boxwood.nn.losses import binary_cross_entropy
from boxwood.nn.network import NetworkConfig
from boxwood.nn.postprocess import Predictions
from boxwood.nn.roi_heads import RoiSample, multi_scale_roi_align
from boxwood.nn.settings import MaskRcnnSettings
from boxwood.nn.training import train_network

_MASK_SIZE = 28
_MASKS_PER_IMAGE = 4  # in training


class MaskRcnn(FasterRcnn):
    """Faster R-CNN with a fully convolutional mask head."""

    HAS_MASKS = True

    def __init__(
        self,
        backbone: Backbone,
        config: NetworkConfig,
        settings: MaskRcnnSettings,
        num_classes: int,
    ) -> None:
        super().__init__(backbone, config, settings, num_classes)
        width, self.mask_head = settings.width, nn.Sequential()
        for _ in range(settings.tower):
            self.mask_head.extend([nn.Conv2d(width, width, 3, padding=1), nn.ReLU(inplace=True)])
        self.mask_head.extend([nn.ConvTranspose2d(width, width // 2, 2, 2), nn.ReLU(inplace=True)])
        self.masks = ClassPredictor(width // 2, num_classes)

    def mask_logits(self, levels: Sequence[Tensor], rois: list[Tensor], labels: Tensor) -> Tensor:
        """(R, 28, 28) logits of each region's own class."""
        hidden = self.mask_head(multi_scale_roi_align(levels, self.strides, rois, _MASK_SIZE // 2))
        index = labels[:, None, None, None].expand(-1, 1, _MASK_SIZE, _MASK_SIZE)
        return self.masks.feature_map(hidden).gather(1, index)[:, 0]

    def roi_loss(self, levels: Sequence[Tensor], sample: RoiSample) -> dict[str, Tensor]:
        rois, labels, expected = [], [], []
        for boxes, rows, target in zip(sample.rois, sample.rows, sample.targets, strict=True):
            has_mask = target.has_mask(rows)
            boxes, rows = boxes[has_mask][:_MASKS_PER_IMAGE], rows[has_mask][:_MASKS_PER_IMAGE]
            rois.append(boxes)
            labels.append(target.labels[rows])
            expected.append(target.crop_masks(boxes, rows, _MASK_SIZE))
        losses = super().roi_loss(levels, sample)
        if any(map(len, rois)):
            logits = self.mask_logits(levels, rois, torch.cat(labels))
            losses["mask"] = 2 * binary_cross_entropy(logits, torch.cat(expected)).mean()
        return losses

    def predict_on_levels(self, levels: Sequence[Tensor]) -> Predictions:
        found = super().predict_on_levels(levels)
        return found._replace(masks=self.mask_logits(levels, [found.boxes], found.labels).sigmoid())


train, load = partial(train_network, MaskRcnn), partial(load_network, MaskRcnn)
