"""Girshick, Donahue, Darrell and Malik, "Rich Feature Hierarchies", CVPR 2014.

Each proposal is warped and passes through the backbone alone. The backbone is fine-tuned under a
softmax, whose layer is then replaced by SVMs and by ridge regressions of the box.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou, roi_align

from boxwood.data.dataset import Dataset
from boxwood.learning.linear import HardNegativeSvm, fit_ridge
from boxwood.models.context import History, TrainContext
from boxwood.models.timing import calibration_images, seconds_to_search
from boxwood.nn import coding
from boxwood.nn.backbone import Backbone
from boxwood.nn.backend import TorchDetector, load_network
from boxwood.nn.decoding import Found, best_of
from boxwood.nn.layers import ClassPredictor
from boxwood.nn.losses import softmax_losses
from boxwood.nn.matching import Targets
from boxwood.nn.network import Network, Plan
from boxwood.nn.proposing import Proposer
from boxwood.nn.regions import sample_regions
from boxwood.nn.settings import RcnnSettings
from boxwood.nn.training import Lesson, prepare, teach
from boxwood.runtime.devices import seeded, torch_threads
from boxwood.runtime.events import track

_CONTEXT = 1.25  # a crop's side over its region's
_REGIONS = 16  # an image, while fine-tuning
_CHUNK = 128  # crops that pass through the backbone together
_BACKGROUND_BELOW, _REGRESSED_FROM = 0.3, 0.55  # IoU
_MINED = 200  # proposals of a view that are searched for hard negatives
_MOST_REGRESSED = 5000  # of all classes together


class Rcnn(Network):
    STRIDES = (32,)
    WHOLE_FRAMES = True
    proposer: Proposer

    def __init__(self, backbone: Backbone, plan: Plan, settings: RcnnSettings, classes: int):
        super().__init__(backbone, plan, settings, classes)
        self.proposer, self.crop = Proposer(settings.proposals, max(plan.frame.size)), settings.crop
        self.classes = ClassPredictor(4 * backbone.channels[0], classes + 1)
        self.offsets = ClassPredictor(4 * backbone.channels[0], classes, anchors=4)
        torch.nn.init.zeros_(self.offsets.weight)

    def warped(self, images: Tensor, regions: list[Tensor]) -> Tensor:
        """(R, crop, crop, 3) the regions with their context. Beyond the image is mid-grey."""
        wider = [
            coding.from_centres(coding.centres(r), coding.sizes(r) * _CONTEXT) for r in regions
        ]
        centred = (images.permute(0, 3, 1, 2) - 128.0).contiguous()
        return roi_align(centred, wider, self.crop, aligned=True).permute(0, 2, 3, 1) + 128

    def described(self, image: Tensor, regions: Tensor) -> Tensor:
        """(R, F) for one image's regions."""
        parts = [self.backbone(self.warped(image, [part])) for part in regions.split(_CHUNK)]
        return torch.cat([_flat(features) for features in parts])

    def inputs(self, images: Tensor, targets: list[Targets]) -> tuple[Tensor, list[Targets]]:
        sample = sample_regions([own.proposals for own in targets], targets, _REGIONS, 0.5)
        labels, boxes = sample.matches.labels[0], torch.cat(sample.regions)
        return self.warped(images, sample.regions), [Targets(boxes, labels, boxes[:0])]

    def loss(self, features: Sequence[Tensor], targets: list[Targets]) -> dict[str, Tensor]:
        logits = self.classes.of_rows(_flat(features))[:, 0]
        return {"class": softmax_losses(logits, targets[0].labels).sum() / max(len(logits), 1)}

    def find(self, image: Tensor) -> Found:
        regions = self.proposer(image)
        if not len(regions):
            return Found(regions, regions[:, 0], regions[:, 0].long())
        features = self.described(image, regions)
        logits = self.classes.of_rows(features)[:, 0]
        boxes = coding.decode_deltas(self.offsets.of_rows(features).mT, regions[:, None])
        return best_of(boxes, (logits[:, :-1] - logits[:, -1:]).sigmoid(), self.overlap)


def _flat(features: Sequence[Tensor]) -> Tensor:
    return functional.adaptive_avg_pool2d(features[0], 2).flatten(1)


def train(
    train: Dataset, val: Dataset, settings: RcnnSettings, context: TrainContext
) -> tuple[TorchDetector, History]:
    lesson, history = prepare(Rcnn, train, settings, context), History()
    if settings.backbone_rate:
        history = teach(lesson, val, replace(context, deadline=context.deadline.share(0.6)))
    if history.cut_short:  # the softmax serves
        return lesson.backend, history
    try:
        deadline = context.deadline
        if deadline.left < math.inf:
            lesson.backend.network.eval()
            needed = seconds_to_search(
                lesson.backend, calibration_images(train, val), context.threads
            )
            deadline = deadline.less(min(needed, deadline.left / 2))
        with seeded(context.seed), torch_threads(context.threads), torch.no_grad():
            _fit_last_layers(lesson, len(train.classes), replace(context, deadline=deadline))
    except KeyboardInterrupt:
        if not history.curve:
            raise
        cut_short = "Training was interrupted before the SVMs were fitted."
        history = replace(history, cut_short=cut_short, is_interrupted=True)
    return lesson.backend, history


def _views(lesson: Lesson, context: TrainContext) -> Iterator[tuple[Tensor, Targets]]:
    """Two of each image, or as many as there is time for."""
    count, device = 2 * len(lesson.supply.album.pieces), lesson.backend.network.backbone.mean.device
    with closing(lesson.supply.batches(1, [context.seed, 2], 1)) as batches:
        for image, [own] in track(itertools.islice(batches, count), "Mining negatives", count):
            yield image.to(device), own.to(device)
            if context.deadline.passed:
                return


def _fit_last_layers(lesson: Lesson, classes: int, context: TrainContext) -> None:
    network = lesson.backend.network.eval()
    assert isinstance(network, Rcnn)
    svms = [HardNegativeSvm(context.seed, classes) for _ in range(classes)]
    near: list[list[tuple[Tensor, Tensor]]] = [[] for _ in svms]  # features, and offsets to objects
    for image, own in _views(lesson, replace(context, deadline=context.deadline.share(0.8))):
        on_object = (box_iou(own.proposals, own.boxes) >= _REGRESSED_FROM).any(dim=1)
        regions = torch.cat(
            [own.boxes, own.proposals[on_object], own.proposals[~on_object][:_MINED]]
        )
        if not len(regions):
            continue
        features, overlaps = network.described(image, regions).cpu(), box_iou(regions, own.boxes)
        for label, svm in enumerate(svms):
            most, nearest = functional.pad(overlaps * (own.labels == label), (0, 1)).max(dim=1)
            is_background = (most < _BACKGROUND_BELOW) & ~own.ignores(regions)
            svm.add(features[(most > 0.999).cpu()].numpy(), features[is_background.cpu()].numpy())
            rows = most >= _REGRESSED_FROM
            if sum(len(part) for part, _ in near[label]) < _MOST_REGRESSED / classes:
                offsets = coding.encode_deltas(own.boxes[nearest[rows]], regions[rows])
                near[label].append((features[rows.cpu()], offsets.cpu()))

    weights, biases = network.classes.weight.flatten(1), network.classes.get_parameter("bias")
    slopes, intercepts = (p.view(classes, 4, -1) for p in network.offsets.parameters())
    for label, svm in enumerate(svms):
        if context.deadline.passed and lesson.backend.settings.backbone_rate:
            return  # the other classes keep their softmax outputs
        if fitted := svm.fit():  # as a margin over the background, which `find` takes
            weights[label] = weights[-1] + weights.new_tensor(3 * fitted[0])
            biases[label] = biases[-1] + 3 * fitted[1]
            samples, wanted = (np.concatenate(part) for part in zip(*near[label], strict=True))
            slope, intercept = fit_ridge(samples, wanted, penalty=1.0)
            slopes[label], intercepts[label, :, 0] = map(slopes.new_tensor, (slope.T, intercept))


load = partial(load_network, Rcnn)
