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
from boxwood.learning.hard_negatives import MinedSvm
from boxwood.learning.ridge import fit_ridge
from boxwood.machine.devices import seeded, using_cores
from boxwood.machine.progress import track
from boxwood.model.family import History, Job
from boxwood.model.timing import calibration_images, seconds_to_search
from boxwood.neural.finder import NetworkFinder, load_network
from boxwood.neural.network import Network, Plan
from boxwood.neural.parts import coding
from boxwood.neural.parts.backbone import Backbone
from boxwood.neural.parts.decoding import Found, best_of
from boxwood.neural.parts.layers import ClassPredictor
from boxwood.neural.parts.losses import softmax_losses
from boxwood.neural.parts.matching import Targets
from boxwood.neural.parts.regions import sample_regions
from boxwood.neural.proposing import Proposer
from boxwood.neural.settings import RcnnSettings
from boxwood.neural.training import Lesson, prepare, teach

_CONTEXT = 1.25  # a crop's side over its region's
_REGIONS = 16  # a picture, while fine-tuning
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

    def warped(self, pictures: Tensor, regions: list[Tensor]) -> Tensor:
        """(R, crop, crop, 3) the regions with their context. Beyond the picture is mid-grey."""
        wider = [coding.around(coding.centres(r), coding.sizes(r) * _CONTEXT) for r in regions]
        centred = (pictures.permute(0, 3, 1, 2) - 128.0).contiguous()
        return roi_align(centred, wider, self.crop, aligned=True).permute(0, 2, 3, 1) + 128

    def described(self, picture: Tensor, regions: Tensor) -> Tensor:
        """(R, F) for one picture's regions."""
        parts = [self.backbone(self.warped(picture, [part])) for part in regions.split(_CHUNK)]
        return torch.cat([_flat(features) for features in parts])

    def inputs(self, pictures: Tensor, targets: list[Targets]) -> tuple[Tensor, list[Targets]]:
        sample = sample_regions([own.proposals for own in targets], targets, _REGIONS, 0.5)
        labels, boxes = sample.matches.labels[0], torch.cat(sample.regions)
        return self.warped(pictures, sample.regions), [Targets(boxes, labels, boxes[:0])]

    def loss(self, features: Sequence[Tensor], targets: list[Targets]) -> dict[str, Tensor]:
        logits = self.classes.of_rows(_flat(features))[:, 0]
        return {"class": softmax_losses(logits, targets[0].labels).sum() / max(len(logits), 1)}

    def find(self, picture: Tensor) -> Found:
        regions = self.proposer(picture)
        if not len(regions):
            return Found(regions, regions[:, 0], regions[:, 0].long())
        features = self.described(picture, regions)
        logits = self.classes.of_rows(features)[:, 0]
        boxes = coding.moved_by(self.offsets.of_rows(features).mT, regions[:, None])
        return best_of(boxes, (logits[:, :-1] - logits[:, -1:]).sigmoid(), self.overlap)


def _flat(features: Sequence[Tensor]) -> Tensor:
    return functional.adaptive_avg_pool2d(features[0], 2).flatten(1)


def train(
    train: Dataset, val: Dataset, settings: RcnnSettings, job: Job
) -> tuple[NetworkFinder, History]:
    lesson, history = prepare(Rcnn, train, settings, job), History()
    if settings.backbone_rate:
        history = teach(lesson, val, replace(job, deadline=job.deadline.share(0.6)))
    if history.cut_short:  # the softmax serves
        return lesson.finder, history
    try:
        deadline = job.deadline
        if deadline.left < math.inf:
            lesson.finder.network.eval()
            needed = seconds_to_search(lesson.finder, calibration_images(train, val), job.threads)
            deadline = deadline.less(min(needed, deadline.left / 2))
        with seeded(job.seed), using_cores(job.threads), torch.no_grad():
            _fit_last_layers(lesson, len(train.classes), replace(job, deadline=deadline))
    except KeyboardInterrupt:
        if not history.curve:
            raise
        cut_short = "Training was interrupted before the SVMs were fitted."
        history = replace(history, cut_short=cut_short, is_interrupted=True)
    return lesson.finder, history


def _views(lesson: Lesson, job: Job) -> Iterator[tuple[Tensor, Targets]]:
    """Two of each picture, or as many as there is time for."""
    count, device = 2 * len(lesson.supply.album.pieces), lesson.finder.network.backbone.mean.device
    with closing(lesson.supply.batches(1, [job.seed, 2], 1)) as batches:
        for picture, [own] in track(itertools.islice(batches, count), "Mining negatives", count):
            yield picture.to(device), own.to(device)
            if job.deadline.passed:
                return


def _fit_last_layers(lesson: Lesson, classes: int, job: Job) -> None:
    network = lesson.finder.network.eval()
    assert isinstance(network, Rcnn)
    svms = [MinedSvm(job.seed, classes) for _ in range(classes)]
    near: list[list[tuple[Tensor, Tensor]]] = [[] for _ in svms]  # features, and offsets to objects
    for picture, own in _views(lesson, replace(job, deadline=job.deadline.share(0.8))):
        on_object = (box_iou(own.proposals, own.boxes) >= _REGRESSED_FROM).any(dim=1)
        regions = torch.cat(
            [own.boxes, own.proposals[on_object], own.proposals[~on_object][:_MINED]]
        )
        if not len(regions):
            continue
        features, overlaps = network.described(picture, regions).cpu(), box_iou(regions, own.boxes)
        for label, svm in enumerate(svms):
            most, nearest = functional.pad(overlaps * (own.labels == label), (0, 1)).max(dim=1)
            is_background = (most < _BACKGROUND_BELOW) & ~own.ignores(regions)
            svm.add(features[(most > 0.999).cpu()].numpy(), features[is_background.cpu()].numpy())
            rows = most >= _REGRESSED_FROM
            if sum(len(part) for part, _ in near[label]) < _MOST_REGRESSED / classes:
                offsets = coding.offsets_to(own.boxes[nearest[rows]], regions[rows])
                near[label].append((features[rows.cpu()], offsets.cpu()))

    weights, biases = network.classes.weight.flatten(1), network.classes.get_parameter("bias")
    slopes, intercepts = (p.view(classes, 4, -1) for p in network.offsets.parameters())
    for label, svm in enumerate(svms):
        if job.deadline.passed and lesson.finder.settings.backbone_rate:
            return  # the other classes keep their softmax outputs
        if fitted := svm.fitted():  # as a margin over the background, which `find` takes
            weights[label] = weights[-1] + weights.new_tensor(3 * fitted[0])
            biases[label] = biases[-1] + 3 * fitted[1]
            samples, wanted = (np.concatenate(part) for part in zip(*near[label], strict=True))
            slope, intercept = fit_ridge(samples, wanted, penalty=1.0)
            slopes[label], intercepts[label, :, 0] = map(slopes.new_tensor, (slope.T, intercept))


load = partial(load_network, Rcnn)
