"""Redmon, Divvala, Girshick and Farhadi, "You Only Look Once", CVPR 2016.

A fully connected layer must see an object in every cell to learn it there, which a few hundred
images do not allow. So here it adds to each cell's own features, and one layer reads all cells.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_iou

from boxwood.nn import coding
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import load_network
from boxwood.nn.decoding import Found, best_of
from boxwood.nn.layers import ClassPredictor, Predictor, conv_leaky
from boxwood.nn.matching import Targets
from boxwood.nn.network import Network, Plan
from boxwood.nn.settings import YoloV1Settings
from boxwood.nn.training import train_network

_BOX_WEIGHT, _EMPTY_WEIGHT = 5.0, 0.5
_NARROW, _HIDDEN = 16, 256  # channels a cell, and units, of the fully connected layers


class YoloV1(Network):
    STRIDES = (32,)
    WHOLE_FRAMES = True

    def __init__(self, backbone: Backbone, plan: Plan, settings: YoloV1Settings, classes: int):
        super().__init__(backbone, plan, settings, classes)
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
        self.classes = ClassPredictor(width + _NARROW, classes)

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """(N, S * S, B, 5) x, y, roots of width and height, confidence; (N, S * S, C) classes."""
        grid = functional.interpolate(self.reduce(features[0]), self.side, mode="bilinear")
        grid = self.convs(grid)
        grid = torch.cat([grid, self.connected(grid)], dim=1)
        start = grid.new_tensor([0.5, 0.5, 0.5, 0.5, 0])
        return self.boxes(grid).unflatten(1, (self.side**2, -1)) + start, self.classes(grid)

    def _in_pixels(self, values: Tensor) -> Tensor:
        cells = torch.arange(self.side**2, device=values.device)[:, None]
        corners = torch.stack([cells % self.side, cells // self.side], dim=2)
        frame = values.new_tensor(self.plan.frame.size)
        centres = (corners + values[..., :2]) / self.side
        return coding.from_centres(centres * frame, values[..., 2:4] ** 2 * frame)

    def loss(self, features: Sequence[Tensor], targets: list[Targets]) -> dict[str, Tensor]:
        images = zip(*self(features), targets, strict=True)
        parts = torch.stack([self._errors(*image) for image in images]).mean(dim=0)
        return dict(zip(("box", "object", "empty", "class"), parts, strict=True))

    def _errors(self, values: Tensor, classes: Tensor, own: Targets) -> Tensor:
        boxes, frame = self._in_pixels(values.detach()), values.new_tensor(self.plan.frame.size)
        places = coding.centres(own.boxes) / frame * self.side
        corners = places.long().clamp(0, self.side - 1)
        cells = corners[:, 1] * self.side + corners[:, 0]
        first = (cells[:, None] == cells).tril(-1).sum(dim=1) == 0  # a cell holds one object
        cells, rows = cells[first], torch.arange(int(first.sum()), device=cells.device)
        overlaps = box_iou(own.boxes[first], boxes.flatten(0, 1)).unflatten(1, boxes.shape[:2])
        overlap, answering = overlaps[rows, cells].max(dim=1)

        chosen = values[cells, answering]
        wanted = torch.cat([places - corners, (coding.sizes(own.boxes) / frame).sqrt()], dim=1)
        is_empty = ~own.ignores(boxes.flatten(0, 1)).view(boxes.shape[:2])
        is_empty[cells, answering] = False
        one_hot = functional.one_hot(own.labels[first], classes.shape[1])
        errors = [
            _BOX_WEIGHT * (chosen[:, :4] - wanted[first]).square().sum(),
            (chosen[:, 4] - overlap).square().sum(),
            _EMPTY_WEIGHT * values[..., 4][is_empty].square().sum(),
            (classes[cells] - one_hot).square().sum(),
        ]
        return torch.stack(errors)

    def find(self, image: Tensor) -> Found:
        values, classes = self(self.backbone(image))
        scores = values[0, ..., 4:].clamp(0, 1) * classes[0, :, None].clamp(0, 1)
        return best_of(self._in_pixels(values[0]).flatten(0, 1), scores.flatten(0, 1), self.overlap)


train, load = partial(train_network, YoloV1), partial(load_network, YoloV1)
