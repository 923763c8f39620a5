"""He, Gkioxari, Dollár and Girshick, "Mask R-CNN", ICCV 2017.

Unlike Faster R-CNN, a third branch draws each object within its box.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from boxwood.methods.detectors.faster_rcnn import FasterRcnn
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.decoding import Found
from boxwood.nn.layers import ClassPredictor
from boxwood.nn.losses import binary_loss
from boxwood.nn.network import Plan
from boxwood.nn.pooling import aligned_by_size
from boxwood.nn.regions import Sample
from boxwood.nn.settings import MaskRcnnSettings
from boxwood.nn.training import train_network

_SIDE = 28  # of a mask
_DRAWN = 4  # regions an image, to learn masks from


class MaskRcnn(FasterRcnn):
    NEEDS_MASKS = True

    def __init__(self, backbone: Backbone, plan: Plan, settings: MaskRcnnSettings, classes: int):
        super().__init__(backbone, plan, settings, classes)
        width, self.drawing = settings.width, nn.Sequential()
        for _ in range(settings.tower):
            self.drawing.extend([nn.Conv2d(width, width, 3, padding=1), nn.ReLU(inplace=True)])
        self.drawing.extend([nn.ConvTranspose2d(width, width // 2, 2, 2), nn.ReLU(inplace=True)])
        self.masks = ClassPredictor(width // 2, classes)

    def draw(self, levels: Sequence[Tensor], regions: list[Tensor], labels: Tensor) -> Tensor:
        """(R, 28, 28) logits of each region's own class."""
        hidden = self.drawing(aligned_by_size(levels, self.strides, regions, _SIDE // 2))
        own = labels[:, None, None, None].expand(-1, 1, _SIDE, _SIDE)
        return nn.Conv2d.forward(self.masks, hidden).float().gather(1, own)[:, 0]

    def region_loss(self, levels: Sequence[Tensor], sample: Sample) -> dict[str, Tensor]:
        regions, labels, wanted = [], [], []
        for boxes, rows, own in zip(sample.regions, sample.rows, sample.targets, strict=True):
            drawn = own.has_mask(rows)
            boxes, rows = boxes[drawn][:_DRAWN], rows[drawn][:_DRAWN]
            regions.append(boxes)
            labels.append(own.labels[rows])
            wanted.append(own.masks_in(boxes, rows, _SIDE))
        losses = super().region_loss(levels, sample)
        if any(map(len, regions)):
            logits = self.draw(levels, regions, torch.cat(labels))
            losses["mask"] = 2 * binary_loss(logits, torch.cat(wanted)).mean()
        return losses

    def find_on(self, levels: Sequence[Tensor]) -> Found:
        found = super().find_on(levels)
        return found._replace(masks=self.draw(levels, [found.boxes], found.labels).sigmoid())


train, load = partial(train_network, MaskRcnn), partial(load_network, MaskRcnn)
