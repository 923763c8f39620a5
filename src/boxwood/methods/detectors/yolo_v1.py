"""Redmon, Divvala, Girshick and Farhadi, "You Only Look Once", CVPR 2016.

A fully connected layer must see an object in every cell to learn it there, which a few hundred
images do not allow. So here it adds to each cell's own features, and one layer reads all cells.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_iou

from boxwood.nn import box_coding
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.layers import ClassPredictor, Predictor, conv_leaky
from boxwood.nn.matching import Targets
from boxwood.nn.network import DetectionNetwork, NetworkConfig
from boxwood.nn.postprocess import Predictions, postprocess
from boxwood.nn.settings import YoloV1Settings
from boxwood.nn.training import train_network

_BOX_WEIGHT, _NO_OBJECT_WEIGHT = 5.0, 0.5
_NARROW, _HIDDEN = 16, 256  # channels a cell, and units, of the fully connected layers


class YoloV1(DetectionNetwork):
    """An S x S grid with B boxes and one class a cell."""

    STRIDES = (32,)
    TRAINS_ON_CROPS = False

    def __init__(
        self, backbone: Backbone, config: NetworkConfig, settings: YoloV1Settings, num_classes: int
    ) -> None:
        super().__init__(backbone, config, settings, num_classes)
        width, self.side, flat = settings.width, settings.grid, _NARROW * settings.grid**2
        self.reduce = conv_leaky(backbone.channels[0], width, 1)
        self.convs = nn.Sequential(conv_leaky(width, width, 3), conv_leaky(width, width, 3))
        self.connected = nn.Sequential(
            conv_leaky(width, _NARROW, 1),
            nn.Flatten(),
            nn.Linear(flat, _HIDDEN),
            nn.LeakyReLU(0.1),
            nn.Dropout(0.5),
            nn.Linear(_HIDDEN, flat),
            nn.Unflatten(1, (_NARROW, self.side, self.side)),
        )
        self.boxes = Predictor(width + _NARROW, 5, settings.boxes)
        self.classes = ClassPredictor(width + _NARROW, num_classes)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(N, S * S, B, 5) x, y, roots of width and height, confidence; (N, S * S, C) classes."""
        features = self.reduce(self.backbone(images)[0])
        grid = self.convs(functional.interpolate(features, self.side, mode="bilinear"))
        grid = torch.cat([grid, self.connected(grid)], dim=1)
        start = grid.new_tensor([0.5, 0.5, 0.5, 0.5, 0])
        return self.boxes(grid).unflatten(1, (self.side**2, -1)) + start, self.classes(grid)

    def _decode(self, values: Tensor) -> Tensor:
        cells = torch.arange(self.side**2, device=values.device)[:, None]
        corners = torch.stack([cells % self.side, cells // self.side], dim=2)
        input_size = values.new_tensor(self.config.letterbox.size)
        centres = (corners + values[..., :2]) / self.side
        return box_coding.from_centres(centres * input_size, values[..., 2:4] ** 2 * input_size)

    def loss(self, images: Tensor, targets: list[Targets]) -> dict[str, Tensor]:
        per_image = zip(*self(images), targets, strict=True)
        parts = torch.stack([self._errors(*image) for image in per_image]).mean(dim=0)
        return dict(zip(("box", "object", "no object", "class"), parts, strict=True))

    def _errors(self, values: Tensor, classes: Tensor, target: Targets) -> Tensor:
        boxes, input_size = (
            self._decode(values.detach()),
            values.new_tensor(self.config.letterbox.size),
        )
        positions = box_coding.centres(target.boxes) / input_size * self.side
        corners = positions.long().clamp(0, self.side - 1)
        cells = corners[:, 1] * self.side + corners[:, 0]
        first = (cells[:, None] == cells).tril(-1).sum(dim=1) == 0  # a cell holds one object
        cells, rows = cells[first], torch.arange(int(first.sum()), device=cells.device)
        overlaps = box_iou(target.boxes[first], boxes.flatten(0, 1)).unflatten(1, boxes.shape[:2])
        overlap, responsible = overlaps[rows, cells].max(dim=1)

        chosen = values[cells, responsible]
        expected = torch.cat(
            [positions - corners, (box_coding.sizes(target.boxes) / input_size).sqrt()], dim=1
        )
        is_empty = ~target.ignores(boxes.flatten(0, 1)).view(boxes.shape[:2])
        is_empty[cells, responsible] = False
        one_hot = functional.one_hot(target.labels[first], classes.shape[1])
        errors = [
            _BOX_WEIGHT * (chosen[:, :4] - expected[first]).square().sum(),
            (chosen[:, 4] - overlap).square().sum(),
            _NO_OBJECT_WEIGHT * values[..., 4][is_empty].square().sum(),
            (classes[cells] - one_hot).square().sum(),
        ]
        return torch.stack(errors)

    def predict(self, image: Tensor) -> Predictions:
        values, classes = self(image)
        scores = values[0, ..., 4:].clamp(0, 1) * classes[0, :, None].clamp(0, 1)
        return postprocess(
            self._decode(values[0]).flatten(0, 1), scores.flatten(0, 1), self.settings.overlap
        )


train, load = partial(train_network, YoloV1), partial(load_network, YoloV1)
