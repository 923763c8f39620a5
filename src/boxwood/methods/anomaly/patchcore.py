"""PatchCore (Roth et al., 2022): a patch scores its distance to a coreset of good patches."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, cast

import msgspec
import numpy as np
import torch
from torch import Tensor

from boxwood.errors import TracingError, UsageError
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.pixels import resize
from boxwood.learning.coreset import greedy_coreset
from boxwood.methods.anomaly.patchcore_samples import Samples, extract_samples
from boxwood.methods.anomaly.patches import MemoryBank, build_network, find_suspects, outlier_limit
from boxwood.methods.anomaly.settings import PatchCoreSettings
from boxwood.models.anomaly_data import AnomalyData, AnomalyFit
from boxwood.models.backends import AnomalyBackend, HasGraph, RunsOnGraph
from boxwood.models.context import Hardware, History, TrainContext
from boxwood.models.letterbox import Letterbox
from boxwood.models.time_budget import Share
from boxwood.nn.anomaly_backend import TorchAnomalyBackend
from boxwood.nn.backbone import Backbone, find_weights
from boxwood.nn.checkpoint import load_weights, saved_weights
from boxwood.nn.patchcore_backend import PatchCoreBackend
from boxwood.nn.patchcore_network import STRIDES, PatchCoreNetwork
from boxwood.nn.settings import without_paths
from boxwood.runtime.devices import get_device, seeded, torch_threads
from boxwood.runtime.events import track
from boxwood.runtime.threads import limit_blas_threads

log = logging.getLogger(__name__)

_DRIFT_IMAGES = 128  # from which the usual position and light are learnt
_INT8_PIXELS = 24 * 224**2  # of the images on which int8 is calibrated
_MIN_INT8_PIXELS = 160**2  # of the input; a smaller one gains little
_CANDIDATES = 12  # random patches for each one that a coreset keeps
_BANK_SHARES = 0.25, 1, 2  # of the setting `patches`: by position, whole, and in detail
_SCREENING_PATCHES = 512
_SCREENING_DEVIATIONS = 4.0  # images this far above the median score are not trained on
_MAX_SCREENED_OUT = 0.1  # of the images


def train(data: AnomalyData, settings: PatchCoreSettings, context: TrainContext) -> AnomalyFit:
    """Fit the banks to the inlier images, and score every image by cross-validation."""
    with (
        seeded(context.seed),
        torch_threads(context.threads),
        limit_blas_threads(context.threads),
        torch.no_grad(),
    ):
        order = np.random.default_rng(context.seed).permutation(len(data.images)).tolist()
        backend = _prepare(data, order, settings, context)
        network, phase = backend.network, context.phase(Share.PATCHCORE_PATCHES)
        samples = extract_samples(backend, data, order, phase)
        device = network.backbone.device

        network.cpu()
        is_inlier = _screen(network, samples)
        counts = [round(share * settings.patches) for share in _BANK_SHARES]
        fit = partial(_fit, network, samples, counts, _CANDIDATES)
        found = _cross_validate(network, samples, fit, is_inlier)
        fit(is_inlier)
        network.good_drifts = samples.drifts[is_inlier & ~samples.is_copy]
        network.to(device)

        scores = np.full(len(data.images), np.nan, np.float32)
        scores[samples.rows[~samples.is_copy]] = found[~samples.is_copy]
        # The others are scored while time allows, to find any that are defective.
        phase, unread = context.phase(Share.PATCHCORE_SCORING), np.flatnonzero(np.isnan(scores))
        for row in track(unread.tolist(), "Scoring", len(unread)):
            if phase.is_out_of_time():
                break
            scores[row] = backend.anomaly_map(data.images[row]).score
    drifted_scores = found[samples.is_copy & is_inlier].numpy()
    return AnomalyFit(backend, History(), scores, find_suspects(scores), drifted_scores)


def _prepare(
    data: AnomalyData, order: list[int], settings: PatchCoreSettings, context: TrainContext
) -> PatchCoreBackend:
    """A backend that can extract features: it has its region, its light and any int8 ranges."""
    size = width, height = data.images[0].shape[1], data.images[0].shape[0]
    weights = find_weights(settings.backbone, settings.weights) if settings.pretrained else None
    backbone = Backbone(settings.backbone, STRIDES, pretrained=settings.pretrained, weights=weights)
    network = PatchCoreNetwork(backbone, settings.size, size)
    if data.region:
        network.mask = torch.tensor(data.region.mask(network.mask_grid))[None, None].float()
    network.fit_drift(
        lambda: (torch.tensor(data.images[row][None]) for row in order[:_DRIFT_IMAGES])
    )

    backend = _backend(network, without_paths(settings), context.hardware)
    is_worthwhile = settings.precision == "auto" and width * height >= _MIN_INT8_PIXELS
    if settings.precision == "int8" or (is_worthwhile and network.backbone.device.type == "cpu"):
        rows = order[: max(_INT8_PIXELS // (width * height), 2)]
        with suppress(TracingError):  # saving says so
            return backend.with_int8([data.images[row] for row in rows])
    return backend


def _backend(network: PatchCoreNetwork, settings: Any, hardware: Hardware) -> PatchCoreBackend:
    network.to(get_device(hardware.device))
    return PatchCoreBackend(network.eval(), settings, hardware.threads)


def _fit(
    network: PatchCoreNetwork,
    samples: Samples,
    counts: Sequence[int],
    candidates: int,
    is_chosen: Tensor,
) -> None:
    """Fit the Gaussian and the banks to the chosen samples.

    Args:
        counts: The size of each bank.
        candidates: Random patches for each one that is kept. 1 makes a random bank.
    """
    network.gaussian.fit(samples.descriptors[is_chosen])
    for bank, count in zip(network.banks, counts, strict=False):
        mean = samples.position_means(bank.view, is_chosen)
        bank.centre.copy_(mean if bank.by_position else mean.mean(dim=0))
        patches = samples.draw(bank.view, bank.centre, is_chosen, candidates * count)
        bank.patches = (
            patches[greedy_coreset(patches.numpy(), count)] if candidates > 1 else patches
        )


def _cross_validate(
    network: PatchCoreNetwork, samples: Samples, fit: Callable[[Tensor], None], is_inlier: Tensor
) -> Tensor:
    """Fit the network's score scales, and return each sample's (N,) out-of-fold score.

    Each fold has banks of its own. Taking its patches out of one coreset would leave holes just
    where they lie, and so raise their scores.
    """
    folds = [samples.folds == fold for fold in samples.folds.unique()]
    others = [is_inlier & ~one if (is_inlier & ~one).any() else is_inlier for one in folds]
    distances = [torch.empty(samples.views[bank.view].shape[:2]) for bank in network.banks]
    whole, scores = torch.empty(len(is_inlier)), torch.empty(len(is_inlier))
    for is_held, is_other in track(zip(folds, others, strict=True), "Cross-validating", len(folds)):
        fit(is_other)
        whole[is_held] = network.gaussian.distances(samples.descriptors[is_held])
        for bank, found in zip(network.banks, distances, strict=True):
            for row in is_held.nonzero():
                found[row] = bank.distances(samples.views[bank.view][row].float())

    def fit_scales(is_chosen: Tensor) -> None:
        network.gaussian.scale.fit(whole[is_chosen])
        for bank, found in zip(network.banks, distances, strict=True):
            bank.fit_scale(found[is_chosen])

    for is_held, is_other in zip(folds, others, strict=True):
        fit_scales(is_other)
        scores[is_held], _ = network.fuse([one[is_held] for one in distances], whole[is_held])
    fit_scales(is_inlier)
    return scores


def _screen(network: PatchCoreNetwork, samples: Samples) -> Tensor:
    """(N,) whether each sample is of an image that does not look defective.

    The banks are random. Unlike a coreset, they hold almost no rare defects, so similar defects do
    not hide each other.
    """
    fit = partial(_fit, network, samples, [_SCREENING_PATCHES] * len(network.banks), 1)
    scores = _cross_validate(network, samples, fit, torch.ones_like(samples.is_copy))
    scores, rows = scores[~samples.is_copy], samples.rows[~samples.is_copy]
    limit = outlier_limit(scores.numpy(), _SCREENING_DEVIATIONS)
    is_outlier = scores > max(limit, float(scores.quantile(1 - _MAX_SCREENED_OUT)))
    return ~torch.isin(samples.rows, rows[is_outlier])


@torch.no_grad()
def add_images(
    backend: AnomalyBackend, images: Sequence[Rgb], context: TrainContext
) -> PatchCoreBackend:
    """A backend to which these images, of any size, are good too. Its scores keep their scale."""
    start = backend.on_pytorch() if isinstance(backend, RunsOnGraph) else backend
    if not isinstance(start, PatchCoreBackend):
        raise UsageError("Images cannot be added to this model. Train it again, with all of them.")
    graph, arrays = cast(HasGraph, backend).export_graph()
    constants = {name: arrays[name] for name in graph.constants}
    grown = replace(start, network=deepcopy(start.network).cpu(), calibrated=(graph, constants))
    network, extract = grown.network, grown.extractor()
    for rgb in track(images, "Adding images", len(images)):
        with torch_threads(context.threads):
            features = extract(resize(rgb, network.size))
            views = network.project(features)
            for bank in network.banks:
                bank.add(views[bank.view])
            network.gaussian.widen(features.descriptors[0])
        network.good_drifts = torch.cat([network.good_drifts, features.drifts])
    return grown


def load(
    arrays: Arrays,
    structure: dict[str, Any],
    settings: PatchCoreSettings,
    num_classes: int,
    hardware: Hardware,
) -> AnomalyBackend:
    """Undo `PatchCoreBackend.export`."""
    weights = saved_weights(arrays)
    with seeded(0), torch_threads(hardware.threads):
        if "plan" not in structure:
            return _load_four_scales(weights, settings, hardware)
        size = msgspec.convert(structure["plan"]["frame"], Letterbox).size
        backbone = Backbone(settings.backbone, STRIDES, pretrained=settings.pretrained)
        network = PatchCoreNetwork(backbone, settings.size, size)
        network.make_room(weights)
        load_weights(network, weights)
    return _backend(network, settings, hardware)


def _load_four_scales(
    weights: Arrays, settings: PatchCoreSettings, hardware: Hardware
) -> TorchAnomalyBackend:
    """A model of the second release, which has a bank at each of `flow`'s scales."""
    network = build_network(settings, hardware, load=False)
    for scale in network.scales:
        network.heads.append(MemoryBank(scale.mean.new_empty(settings.patches, scale.dimensions)))
    load_weights(network, weights)
    return TorchAnomalyBackend(network, settings, hardware.threads)
