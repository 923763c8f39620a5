"""The training patches of `flow`, and outlier screening of images."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from boxwood.methods.anomaly.settings import PatchSettings
from boxwood.models.anomaly_data import AnomalyData
from boxwood.models.context import Hardware, TrainContext
from boxwood.nn.backbone import find_weights
from boxwood.nn.patch_features import PatchNetwork
from boxwood.runtime.devices import get_device
from boxwood.runtime.events import track
from boxwood.runtime.threads import ordered_map

log = logging.getLogger(__name__)

# From (N, P, D) patches, their (P, D) means and an (N,) mask of images to an (M, D) bank.
BankChoice = Callable[[Tensor, Tensor, Tensor], Tensor]

NEIGHBOURS = 8
FOLDS = 6
_PCA_PIXELS = 96 * 256**2  # of the images from which the projections are learnt
MIN_IMAGES = 32  # that are read, however little time there is
_SCREENING_PATCHES = 512
_SCREENING_DEVIATIONS = 3.0  # images this far above the median score are not trained on
_MAX_SCREENED_OUT = 0.1  # of the images
_SUSPECT_DEVIATIONS = 6.0


class MemoryBank(nn.Module):
    """Scores a patch by its distance to the nearest patches of good images."""

    patches: Tensor  # (M, D)

    def __init__(self, patches: Tensor) -> None:
        super().__init__()
        self.register_buffer("patches", patches)

    def forward(self, queries: Tensor) -> Tensor:
        """From (B, P, D) to (B, P): the RMS distance to the nearest few.

        With several neighbours, one outlier in the bank cannot hide a defect.
        """
        closeness = queries @ self.patches.t() - self.patches.square().sum(dim=1) / 2
        nearest = closeness.topk(NEIGHBOURS, sorted=False).values.mean(dim=2)
        return (queries.square().sum(dim=2) - 2 * nearest).clamp(min=0).sqrt()


@dataclass(frozen=True, slots=True, eq=False)
class TrainingPatches:
    """The embedded patches of as many training images as memory and time allow."""

    rows: NDArray[np.intp]  # (N,) of the data's images
    folds: Tensor  # (N,) the images of one group share a fold
    scales: list[Tensor]  # (N, P, D) at each scale, in half precision, before centring

    def cross_validate(
        self, network: PatchNetwork, choose: BankChoice, is_inlier: Tensor
    ) -> Tensor:
        """Fit the network's score normalisation, and return (N,) out-of-fold scores.

        Each fold has banks of its own. Taking its patches out of one coreset would leave holes
        just where they lie, and so raise their scores.
        """
        folds = [self.folds == fold for fold in self.folds.unique()]
        others = [is_inlier & ~one if (is_inlier & ~one).any() else is_inlier for one in folds]
        distances = [torch.empty(patches.shape[:2]) for patches in self.scales]
        splits = zip(folds, others, strict=True)
        for is_held, is_other in track(splits, "Cross-validating", len(folds)):
            for patches, found in zip(self.scales, distances, strict=True):
                mean = position_means(patches, is_other)
                bank = MemoryBank(choose(patches, mean, is_other))
                for rows in is_held.nonzero()[:, 0].split(4):
                    found[rows] = bank(patches[rows] - mean)

        scores = torch.empty(len(self.rows))
        for is_held, is_other in zip(folds, others, strict=True):
            network.fit_norms([one[is_other] for one in distances])
            held = [one[is_held].to(network.backbone.device) for one in distances]
            scores[is_held] = network.fuse(held)[0].cpu()
        network.fit_norms([one[is_inlier] for one in distances])
        return scores

    def screen(self, network: PatchNetwork) -> Tensor:
        """(N,) whether each image is an inlier. Also sets the network's patch means from those.

        Images are scored against a random sample of patches. Unlike a coreset, it holds almost no
        rare defects, so similar defects do not hide each other.
        """
        everything = torch.ones(len(self.rows), dtype=torch.bool)
        sample = partial(sample_patches, count=_SCREENING_PATCHES)
        scores = self.cross_validate(network, sample, everything)
        limit = outlier_limit(scores.numpy(), _SCREENING_DEVIATIONS)
        is_inlier = scores <= max(limit, float(scores.quantile(1 - _MAX_SCREENED_OUT)))
        for embedding, patches in zip(network.scales, self.scales, strict=True):
            embedding.mean.copy_(position_means(patches, is_inlier))
        return is_inlier


def position_means(patches: Tensor, is_chosen: Tensor) -> Tensor:
    """(P, D) the mean of the chosen images of (N, P, D), with no copy of them all."""
    total = torch.zeros(patches.shape[1:])
    for row in is_chosen.nonzero()[:, 0].tolist():
        total += patches[row]
    return total / is_chosen.sum()


def sample_patches(patches: Tensor, mean: Tensor, is_chosen: Tensor, count: int) -> Tensor:
    """(count, D) centred patches, drawn with replacement from the chosen images of (N, P, D)."""
    rows = is_chosen.nonzero()[:, 0]
    images, positions = rows[torch.randint(len(rows), (count,))], torch.randint(len(mean), (count,))
    return patches[images, positions] - mean[positions]


def build_network(settings: PatchSettings, hardware: Hardware, *, load: bool) -> PatchNetwork:
    """A network without heads. With `load`, its backbone has the pretrained weights."""
    is_loaded = load and settings.pretrained
    weights = find_weights(settings.backbone, settings.weights) if is_loaded else None
    network = PatchNetwork(settings.backbone, settings.size, weights, settings.pretrained)
    network.to(get_device(hardware.device), memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network.eval()


def read_images(data: AnomalyData, rows: Sequence[int], threads: int) -> Iterator[Tensor]:
    """Yield each image as a (1, size, size, 3) batch."""
    for rgb in ordered_map(data.images.__getitem__, rows, threads):
        yield torch.tensor(rgb[None])


def extract_patches(
    network: PatchNetwork, data: AnomalyData, settings: PatchSettings, context: TrainContext
) -> TrainingPatches:
    """Fit the network's projections, and embed images in a random order until a limit is met."""
    shapes = [one.mean.shape for one in network.scales]
    capacity = max(settings.memory * 2**20 // sum(2 * shape.numel() for shape in shapes), 2)
    rows = np.random.default_rng(context.seed).permutation(len(data.images))[:capacity]

    first = rows[: _PCA_PIXELS // settings.size**2].tolist()
    levels = [network.levels(image) for image in read_images(data, first, context.threads)]
    for embedding, level in zip(network.scales, zip(*levels, strict=True), strict=True):
        embedding.fit_projection(torch.cat(level))
    del levels

    scales = [torch.empty(len(rows), *shape, dtype=torch.float16) for shape in shapes]
    images, count = read_images(data, rows.tolist(), context.threads), 0
    for image in track(images, "Extracting features", len(rows)):
        for patches, embedded in zip(scales, network.embed(image), strict=True):
            patches[count] = embedded[0]
        count += 1
        if count >= MIN_IMAGES and context.is_out_of_time():
            break
    if count < len(data.images):
        remedy = "Give more --minutes" if count < len(rows) else "Raise the setting `memory`"
        log.info("Learning from %d of %d images. %s for more.", count, len(data.images), remedy)
    rows = rows[:count]
    folds = np.unique(data.groups[rows], return_inverse=True)[1] % FOLDS
    return TrainingPatches(rows, torch.tensor(folds), [one[:count] for one in scales])


def find_suspects(scores: NDArray[np.float32]) -> list[int]:
    """The rows whose scores are far above the rest, the highest first. NaN is no score."""
    rows = np.flatnonzero(scores > outlier_limit(scores, _SUSPECT_DEVIATIONS))
    return sorted(rows.tolist(), key=lambda row: -scores[row])


def outlier_limit(scores: NDArray[np.float32], deviations: float) -> float:
    """The median plus `deviations` standard deviations, estimated from the upper quantile."""
    median, upper = np.nanquantile(scores, [0.5, 0.8413])
    return float(median + deviations * (upper - median))
