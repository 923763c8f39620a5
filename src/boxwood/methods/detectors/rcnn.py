"""Girshick, Donahue, Darrell and Malik, "Rich Feature Hierarchies", CVPR 2014.

Each proposal is warped and passes through the backbone alone. The backbone is fine-tuned under a
softmax, whose layer is then replaced by SVMs and by ridge regressions of the box.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_iou, roi_align

from boxwood.data.dataset import Dataset
from boxwood.learning.linear import HardNegativeSvm, fit_ridge
from boxwood.models.context import History, TrainContext
from boxwood.models.time_budget import Share
from boxwood.models.timing import calibration_images, seconds_to_search
from boxwood.nn import box_coding
from boxwood.nn.backend import TorchDetector, load_network
from boxwood.nn.heads.base import BoxHead, BoxLoss, Features
from boxwood.nn.heads.roi import sample_rois
from boxwood.nn.layers import ClassPredictor
from boxwood.nn.loader import CropSampler
from boxwood.nn.losses import softmax_cross_entropy
from boxwood.nn.matching import Assignment, Targets
from boxwood.nn.network import NetworkSpec, SelectiveSearchNetwork
from boxwood.nn.postprocess import Predictions, postprocess
from boxwood.nn.settings import RcnnSettings
from boxwood.nn.training import Recipe, open_trainer, prepare_network
from boxwood.runtime.devices import seeded, torch_threads
from boxwood.runtime.events import track

_CONTEXT = 1.25  # a crop's side over its region's
_ROIS_PER_IMAGE = 16  # while fine-tuning
_CHUNK = 128  # crops that pass through the backbone together
_NEGATIVE_IOU, _REGRESSION_IOU = 0.3, 0.55
_MINED_PROPOSALS = 200  # proposals of a view that are searched for hard negatives
_MAX_REGRESSION_SAMPLES = 5000  # of all classes together


class PoolingNeck(nn.Module):
    """One level of (R, 4 * channels) vectors: each crop's features, averaged over 2 x 2 cells."""

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        return [functional.adaptive_avg_pool2d(features[0], 2).flatten(1)]


class RcnnHead(BoxHead):
    """A linear classifier and box regressor. Only the classifier is trained by gradient descent."""

    def __init__(self, inputs: int, num_classes: int) -> None:
        super().__init__()
        self.classes = ClassPredictor(inputs, num_classes + 1)
        self.offsets = ClassPredictor(inputs, num_classes, anchors=4)
        nn.init.zeros_(self.offsets.weight)

    def loss(self, features: Features, targets: list[Targets]) -> BoxLoss:
        [crops] = targets  # `Rcnn.collate` has assigned them, and gives a row for each crop
        logits = self.classes.on_rows(features.levels[0])[:, 0]
        mean = softmax_cross_entropy(logits, crops.labels).sum() / max(len(logits), 1)
        rows = torch.arange(len(logits), device=logits.device).where(
            crops.labels >= 0, crops.labels
        )
        return BoxLoss({"class": mean}, Assignment([crops.boxes], [rows], targets))

    def predict(self, features: Features, settings: RcnnSettings) -> Predictions:
        logits = self.classes.on_rows(features.levels[0])[:, 0]
        deltas = self.offsets.on_rows(features.levels[0]).mT
        boxes = box_coding.decode_deltas(deltas, features.proposals[:, None])
        return postprocess(boxes, (logits[:, :-1] - logits[:, -1:]).sigmoid(), settings.overlap)


class Rcnn(SelectiveSearchNetwork):
    """Runs its backbone on each warped proposal, and not on the image."""

    box_head: RcnnHead

    def __init__(self, spec: NetworkSpec[RcnnSettings]) -> None:
        backbone = spec.backbone(32)
        head = RcnnHead(4 * backbone.channels[0], spec.num_classes)
        super().__init__(spec, backbone, PoolingNeck(), head)

    def warp(self, images: Tensor, rois: list[Tensor]) -> Tensor:
        """(R, crop, crop, 3) the regions with their context. Beyond the image is mid-grey."""
        wider = [
            box_coding.from_centres(box_coding.centres(r), box_coding.sizes(r) * _CONTEXT)
            for r in rois
        ]
        centred = (images.permute(0, 3, 1, 2) - 128.0).contiguous()
        return roi_align(centred, wider, self.settings.crop, aligned=True).permute(0, 2, 3, 1) + 128

    def proposal_features(self, image: Tensor, rois: Tensor) -> Features:
        parts = [self.forward(self.warp(image, [part])).levels[0] for part in rois.split(_CHUNK)]
        return Features(backbone=[], levels=[torch.cat(parts)], proposals=rois)

    def collate(self, images: Tensor, targets: list[Targets]) -> tuple[Tensor, list[Targets]]:
        sample = sample_rois(
            [target.proposals for target in targets], targets, _ROIS_PER_IMAGE, 0.5
        )
        labels, boxes = sample.matches.labels[0], torch.cat(sample.boxes)
        return self.warp(images, sample.boxes), [Targets(boxes, labels, boxes[:0])]


RECIPE = Recipe(Rcnn, min_crop=None)


def train(
    train: Dataset, val: Dataset, settings: RcnnSettings, context: TrainContext
) -> tuple[TorchDetector, History]:
    """Fine-tune the network, and then fit the SVMs and the box regressors."""
    backend, sampler = prepare_network(RECIPE, train, settings, context)
    history = History()
    if settings.backbone_rate:
        fine_tuning = context.phase(Share.RCNN_TUNING)
        with open_trainer(backend, sampler, train, val, fine_tuning) as trainer:
            history = trainer.fit()
    if history.cut_short:  # the softmax layer stays in place of the SVMs
        return backend, history
    try:
        if context.has_time_limit:
            backend.network.eval()
            needed = seconds_to_search(backend, calibration_images(train, val), context.threads)
            context = context.reserving(needed, Share.NETWORK_RESERVE)
        with seeded(context.seed), torch_threads(context.threads), torch.no_grad():
            _fit_svms(backend, sampler, len(train.classes), context)
    except KeyboardInterrupt:
        if not history.curve:
            raise
        cut_short = "Training was interrupted before the SVMs were fitted."
        history = replace(history, cut_short=cut_short, is_interrupted=True)
    return backend, history


def _mining_images(
    sampler: CropSampler, device: torch.device, context: TrainContext
) -> Iterator[tuple[Tensor, Targets]]:
    """Two augmented views of each image, or as many as there is time for."""
    count = 2 * len(sampler.cache.tiles)
    with closing(sampler.batches(1, [context.seed, 2], 1)) as batches:
        for image, [target] in track(itertools.islice(batches, count), "Mining negatives", count):
            yield image.to(device), target.to(device)
            if context.is_out_of_time():
                return


def _fit_svms(
    backend: TorchDetector, sampler: CropSampler, classes: int, context: TrainContext
) -> None:
    network = backend.network.eval()
    assert isinstance(network, Rcnn)
    svms = [HardNegativeSvm(context.seed, classes) for _ in range(classes)]
    regression: list[list[tuple[Tensor, Tensor]]] = [[] for _ in svms]  # features and deltas
    mining = context.phase(Share.RCNN_MINING)
    for image, target in _mining_images(sampler, network.backbone.device, mining):
        on_object = (box_iou(target.proposals, target.boxes) >= _REGRESSION_IOU).any(dim=1)
        rois = torch.cat(
            [
                target.boxes,
                target.proposals[on_object],
                target.proposals[~on_object][:_MINED_PROPOSALS],
            ]
        )
        if not len(rois):
            continue
        features = network.proposal_features(image, rois).levels[0].cpu()
        ious = box_iou(rois, target.boxes)
        for label, svm in enumerate(svms):
            best_iou, nearest = functional.pad(ious * (target.labels == label), (0, 1)).max(dim=1)
            is_background = (best_iou < _NEGATIVE_IOU) & ~target.ignores(rois)
            svm.add(
                features[(best_iou > 0.999).cpu()].numpy(), features[is_background.cpu()].numpy()
            )
            rows = best_iou >= _REGRESSION_IOU
            if sum(len(part) for part, _ in regression[label]) < _MAX_REGRESSION_SAMPLES / classes:
                offsets = box_coding.encode_deltas(target.boxes[nearest[rows]], rois[rows])
                regression[label].append((features[rows.cpu()], offsets.cpu()))

    head = network.box_head
    weights, biases = head.classes.weight.flatten(1), head.classes.get_parameter("bias")
    slopes, intercepts = (p.view(classes, 4, -1) for p in head.offsets.parameters())
    for label, svm in enumerate(svms):
        if context.is_out_of_time() and backend.settings.backbone_rate:
            return  # the other classes keep their softmax outputs
        if fitted := svm.fit():  # as a margin over the background, which `predict` takes
            weights[label] = weights[-1] + weights.new_tensor(3 * fitted[0])
            biases[label] = biases[-1] + 3 * fitted[1]
            samples, expected = (
                np.concatenate(part) for part in zip(*regression[label], strict=True)
            )
            slope, intercept = fit_ridge(samples, expected, penalty=1.0)
            slopes[label], intercepts[label, :, 0] = map(slopes.new_tensor, (slope.T, intercept))


load = partial(load_network, Rcnn)
