"""The stages of `detr`: caching views, a linear probe on their queries, and fine-tuning."""

import itertools
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.ops import box_iou

from boxwood.data.dataset import Sample
from boxwood.data.tile_cache import AnnotatedImage, TileCache, TileSample, shuffled_epochs
from boxwood.data.transforms import warp_to_canvas
from boxwood.methods.detectors.detr_network import (
    DetrNetwork,
    Encoding,
    Queries,
    class_loss,
    hungarian_match,
    set_loss,
)
from boxwood.metrics import score
from boxwood.models.context import History, TrainContext
from boxwood.models.letterbox import PAD_VALUE, Letterbox
from boxwood.nn.matching import BACKGROUND, Matches, Targets
from boxwood.nn.optimizer import ParamGroup
from boxwood.nn.settings import DetrSettings
from boxwood.nn.trainer import DataLoader, Trainer, Validation
from boxwood.runtime.events import track
from boxwood.structures.affine import Affine
from boxwood.structures.detections import Annotations, Detections

log = logging.getLogger(__name__)

_MIN_VIEWS = 4  # are cached however short the time is
_SCALE_JITTER = 0.4  # as a power of two, either way
_PROBE_VIEWS = 256  # the most that the classifier is fitted to
_PROBE_IOU = 0.4  # a frozen query that overlaps its object less is background
_PROBE_PENALTY = 10.0  # L2, against the summed loss
_PRIOR_LOGIT = -4.0
_EMBEDDING_STD = 0.5  # as in DETR; other detectors' embeddings are scaled to it
_FOLDS = 4
_CLASSIFIER_RATE = 10  # over the decoder's


@dataclass(frozen=True, slots=True, eq=False)
class CachedView:
    """One view of an image, and the frozen network's output for it."""

    sample: Sample
    truth: Annotations  # in the pixels of the letterbox
    queries: Queries  # a batch of one
    encoding: Encoding
    seconds: float  # that the network took

    @property
    def targets(self) -> Targets:
        objects, ignored = self.truth[self.truth.is_object], self.truth[~self.truth.is_object]
        return Targets(
            torch.tensor(objects.boxes).float(),
            torch.tensor(objects.labels),
            torch.tensor(ignored.boxes).float(),
        ).to(self.queries.boxes.device)


def letterboxed_views(
    cache: TileCache,
    tiles: Sequence[TileSample],
    letterbox: Letterbox,
    settings: DetrSettings,
    rng: np.random.Generator,
) -> Iterator[tuple[Sample, AnnotatedImage]]:
    """Each tile as it is, in random order, and then augmented views without end."""
    tile_side = max(letterbox.size) if settings.tile else None  # the cache has scaled the tiles
    for number, tile in enumerate(shuffled_epochs(tiles, rng)):
        view, epoch = cache.read(tile), number // len(tiles)
        if epoch == 0:
            rgb, to_image = letterbox.apply(view.rgb, tile_side)
            truth = view.truth.transform(to_image.inverse(letterbox.size))
            yield tile.sample, AnnotatedImage(rgb, truth)
            continue
        scale = letterbox.scale_for(*view.size, tile_side) * 2 ** (
            _SCALE_JITTER * rng.uniform(-1, 1)
        )
        width, height = scale * np.array(view.size)
        # Padding must stay on the right and below, where the network looks for it.
        left, top = rng.random(2) * np.minimum(np.subtract(letterbox.size, (width, height)), 0)
        affine = Affine((scale, scale), (left, top), letterbox.size)
        if settings.mirror and epoch % 2:
            affine = Affine((-scale, scale), (left + width, top), letterbox.size)
        yield tile.sample, warp_to_canvas(view, affine, rng, PAD_VALUE)


def cache_views(
    network: DetrNetwork,
    views: Iterable[tuple[Sample, AnnotatedImage]],
    count: int,
    max_bytes: int,
    context: TrainContext,
) -> list[CachedView]:
    """Run the frozen network on `count` views, or on as many as the time and the memory allow."""
    cached: list[CachedView] = []
    for sample, view in track(itertools.islice(views, count), "Encoding", count):
        started = time.monotonic()
        queries, encoding = network.encode(torch.tensor(view.rgb[None], device=network.device))
        seconds = time.monotonic() - started
        cached.append(CachedView(sample, view.truth, queries, encoding, seconds))
        is_full = len(cached) * (encoding.nbytes + queries.features.nbytes) > max_bytes
        if len(cached) >= _MIN_VIEWS and (is_full or context.seconds_left() < seconds):
            break
    return cached


def fit_classifier(network: DetrNetwork, views: Sequence[CachedView]) -> None:
    """Set the network's classifier by logistic regression on the frozen queries."""
    views, num_classes = views[:_PROBE_VIEWS], network.classifier.out_features
    matches = _match_frozen(network, views)
    features = Queries.join([view.queries for view in views]).features
    mean = features.mean(dim=(0, 1))
    features -= mean
    scale = torch.ones_like(mean)
    scale[: network.width] = _EMBEDDING_STD / (features[..., : network.width].std() + 1e-6)
    features *= scale

    weight = features.new_zeros(len(mean), num_classes, requires_grad=True)
    bias = features.new_zeros(num_classes, requires_grad=True)
    solver = torch.optim.LBFGS([weight, bias], max_iter=50, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        solver.zero_grad()
        # The bias is penalised a little, so that it stays finite for a class without positives.
        penalty = _PROBE_PENALTY * weight.square().sum() + 0.1 * bias.square().sum()
        loss = class_loss(features @ weight + bias + _PRIOR_LOGIT, matches) + penalty / 2
        loss.backward()
        return loss

    solver.step(objective)
    with torch.no_grad():
        network.classifier.weight.copy_(weight.T * scale)
        network.classifier.bias.copy_(bias + _PRIOR_LOGIT - network.classifier.weight @ mean)


def _match_frozen(network: DetrNetwork, views: Sequence[CachedView]) -> Matches:
    """Match by the pretrained objectness, since there are no class scores yet."""
    targets, all_rows = [view.targets for view in views], []
    for view, target in zip(views, targets, strict=True):
        boxes = view.queries.boxes[0]
        scores = view.queries.objectness.T.expand(-1, network.classifier.out_features)
        rows = hungarian_match(scores, boxes, target, max(network.config.letterbox.size))
        matched = (rows >= 0).nonzero()[:, 0]
        overlaps = box_iou(boxes[matched], target.boxes[rows[matched]]).diagonal()
        rows[matched[overlaps < _PROBE_IOU]] = BACKGROUND
        all_rows.append(rows)
    return Matches.gather(all_rows, targets)


def cross_validate(
    network: DetrNetwork, views: Sequence[CachedView], classes: Sequence[str]
) -> float | None:
    """The AP of classifiers on images that they were not fitted to; None for a single image.

    Neighbours by name share a fold, since they are often alike. The classifier is overwritten.
    """
    names = sorted({view.sample.name for view in views})
    if len(names) < 2:
        return None
    fold_of = {name: rank * _FOLDS // len(names) for rank, name in enumerate(names)}
    truths, found = [], []
    for fold in sorted(set(fold_of.values())):
        fit_classifier(network, [view for view in views if fold_of[view.sample.name] != fold])
        held_out = [view for view in views if fold_of[view.sample.name] == fold]
        truths += [view.truth for view in held_out]
        found += [_detect(network, view.queries, view.encoding) for view in held_out]
    return _mean_ap(truths, found, classes)


def fine_tune(
    network: DetrNetwork,
    views: Sequence[CachedView],
    val_views: Sequence[CachedView],
    classes: Sequence[str],
    settings: DetrSettings,
    context: TrainContext,
    run_id: str,
) -> tuple[History, bool]:
    """Train the decoder and the heads. Also returns whether they improved, and so were kept."""

    @torch.no_grad()
    def validate() -> float:
        encodings = [view.encoding for view in val_views]
        found = [_detect(network, network.decode([one]), one) for one in encodings]
        return _mean_ap([view.truth for view in val_views], found, classes)

    decoder, started = _Decoder(network, settings.rate), time.monotonic()
    frozen_ap = validate()
    seconds = time.monotonic() - started
    frozen = {name: tensor.clone() for name, tensor in decoder.state_dict().items()}
    validation = Validation("mAP", validate, lambda: seconds)
    loader = _RandomBatches(views, settings.batch)
    history = Trainer(decoder, loader, validation, context, run_id).fit()
    decoder.zero_grad()
    tuned_ap = max(point.score or 0.0 for point in history.curve)
    is_kept = tuned_ap > frozen_ap
    if not is_kept:
        decoder.load_state_dict(frozen)
    outcome = "kept" if is_kept else "undone"
    log.info("Fine-tuning took AP from %.3f to %.3f, so it is %s.", frozen_ap, tuned_ap, outcome)
    return history, is_kept


class _Decoder(nn.Module):
    """The layers that are fine-tuned, and no others, so that checkpoints stay small."""

    def __init__(self, network: DetrNetwork, rate: float) -> None:
        super().__init__()
        self.pretrained = nn.ModuleList(network.trainable_parts())
        self.classifier, self.decode = network.classifier, network.decode
        self.rate, self.side = rate, max(network.config.letterbox.size)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, in which the inputs were cached."""
        self.training = mode
        return self

    def param_groups(self) -> list[ParamGroup]:
        return [
            ParamGroup([*self.pretrained.parameters()], self.rate),
            ParamGroup([*self.classifier.parameters()], _CLASSIFIER_RATE * self.rate),
        ]

    def loss(self, encodings: list[Encoding], targets: list[Targets]) -> dict[str, Tensor]:
        queries = self.decode(encodings)
        logits = self.classifier(queries.features).float()
        return set_loss(logits, queries.boxes, targets, self.side)


class _RandomBatches(DataLoader):
    def __init__(self, views: Sequence[CachedView], size: int) -> None:
        self.views, self.size = views, size

    def __next__(self) -> tuple[list[Encoding], list[Targets]]:
        batch = [self.views[row] for row in torch.randperm(len(self.views))[: self.size].tolist()]
        return [view.encoding for view in batch], [view.targets for view in batch]


@torch.no_grad()
def _detect(network: DetrNetwork, queries: Queries, encoding: Encoding) -> Detections:
    found = network.detections(queries)
    boxes = found.boxes.clamp(min=0).minimum(encoding.extent.repeat(1, 2))
    return Detections(boxes.cpu().numpy(), found.scores.cpu().numpy(), found.labels.cpu().numpy())


def _mean_ap(truths: list[Annotations], found: list[Detections], classes: Sequence[str]) -> float:
    return round(score(truths, found, classes).figures["ap"] or 0.0, 4)
