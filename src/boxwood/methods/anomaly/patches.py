"""The training patches of `patchcore` and `flow`, and the search for bad images among them."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from boxwood.methods.anomaly.settings import PatchSettings
from boxwood.models.anomaly_data import AnomalyData
from boxwood.models.context import Deadline, Hardware, TrainContext
from boxwood.nn.backbone import find_weights
from boxwood.nn.patch_features import PatchNetwork
from boxwood.runtime.devices import get_device
from boxwood.runtime.events import track
from boxwood.runtime.threads import ordered_map

log = logging.getLogger(__name__)

NEIGHBOURS = 8
_PCA_PIXELS = 96 * 256**2  # of the images from which the projections are learnt
_MIN_IMAGES = 32  # that are read, however little time there is
_SCREENING_PATCHES = 512
_SCREENING_DEVIATIONS = 3.0  # above the median score, beyond which an image is not learnt from
_MAX_SCREENED_OUT = 0.1  # of the images
_SUSPECT_DEVIATIONS = 6.0


class MemoryBank(nn.Module):
    """Scores a patch by its distance to the nearest patches of good images."""

    patches: Tensor  # (M, D)

    def __init__(self, patches: Tensor) -> None:
        super().__init__()
        self.register_buffer("patches", patches)

    def forward(self, queries: Tensor, excluded: Tensor | None = None) -> Tensor:
        """From (B, P, D) to (B, P): the RMS distance to the nearest, but for the (M,) `excluded`.

        With several neighbours, one stray patch in the bank cannot vouch for a defect.
        """
        offsets = self.patches.square().sum(dim=1) / 2
        if excluded is not None and (~excluded).sum() >= NEIGHBOURS:
            offsets = offsets.masked_fill(excluded, torch.inf)
        closeness = queries @ self.patches.t() - offsets
        nearest = closeness.topk(NEIGHBOURS, sorted=False).values.mean(dim=2)
        return (queries.square().sum(dim=2) - 2 * nearest).clamp(min=0).sqrt()


@dataclass(frozen=True, slots=True, eq=False)
class TrainingPatches:
    """The embedded patches of as many training images as memory and time allow."""

    rows: NDArray[np.intp]  # (N,) of the data's images
    groups: Tensor  # (N,)
    scales: list[Tensor]  # (N, P, D) at each scale, in half precision, before centring

    def centre(self, network: PatchNetwork, is_trusted: Tensor) -> None:
        """Give the network each position's mean over the (N,) trusted images."""
        for embedding, patches in zip(network.scales, self.scales, strict=True):
            embedding.mean.copy_(_sum_images(patches, is_trusted) / is_trusted.sum())

    def sample(
        self, network: PatchNetwork, scale: int, is_trusted: Tensor, count: int
    ) -> tuple[Tensor, Tensor]:
        """(count, D) random centred patches of trusted images, and their (count,) groups.

        They repeat only if there are too few.
        """
        patches, mean = self.scales[scale], network.scales[scale].mean.cpu()
        trusted, per_image = is_trusted.nonzero()[:, 0], len(mean)
        order = torch.randperm(len(trusted) * per_image)
        drawn = order[torch.arange(count) % len(order)]
        images, positions = trusted[drawn // per_image], drawn % per_image
        return patches[images, positions] - mean[positions], self.groups[images]

    def cross_validate(
        self, network: PatchNetwork, banks: Sequence[tuple[Tensor, Tensor]], is_trusted: Tensor
    ) -> Tensor:
        """Fit the network's norms, and give (N,) scores of the images as if they were unseen.

        Args:
            banks: At each scale, (M, D) centred patches and their (M,) groups.
        """
        distances = [
            self._distances(patches, *bank, is_trusted)
            for patches, bank in zip(self.scales, banks, strict=True)
        ]
        device, scores = network.backbone.device, torch.empty(len(self.rows))
        network.fit_norms([one[is_trusted] for one in distances])
        means = [one[is_trusted].mean(dim=0) for one in distances]
        for is_held, is_other in self._folds(is_trusted):
            # The shift stands in for norms whose means were taken without this group.
            shifted = [
                (one[is_held] + mean - one[is_other].mean(dim=0)).to(device)
                for one, mean in zip(distances, means, strict=True)
            ]
            scores[is_held] = network.fuse(shifted)[0].cpu()
        return scores

    def screen(self, network: PatchNetwork) -> Tensor:
        """(N,) whether each image can be trusted to be good.

        They are scored against a random sample of patches. Unlike a coreset, that holds next to
        nothing of rare defects, so these cannot vouch for each other.
        """
        everything = torch.ones(len(self.rows), dtype=torch.bool)
        self.centre(network, everything)
        banks = [
            self.sample(network, scale, everything, _SCREENING_PATCHES)
            for scale in range(len(self.scales))
        ]
        scores = self.cross_validate(network, banks, everything)
        limit = _outlier_limit(scores.numpy(), _SCREENING_DEVIATIONS)
        is_trusted = scores <= max(limit, float(scores.quantile(1 - _MAX_SCREENED_OUT)))
        self.centre(network, is_trusted)
        return is_trusted

    def _distances(
        self, patches: Tensor, kept: Tensor, kept_groups: Tensor, is_trusted: Tensor
    ) -> Tensor:
        """(N, P) distances to the bank, with each image's own group out of it and of the mean."""
        bank, total = MemoryBank(kept), _sum_images(patches, is_trusted)
        distances = torch.empty(patches.shape[:2])
        for is_held, is_other in self._folds(is_trusted):
            mean = (total - _sum_images(patches, is_trusted & ~is_other)) / is_other.sum()
            for row in is_held.nonzero()[:, 0]:
                distances[row] = bank(patches[row][None] - mean, kept_groups == self.groups[row])
        return distances

    def _folds(self, is_trusted: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For each group, (N,) masks of its images and of the trusted ones outside it."""
        for group in self.groups.unique():
            is_held = self.groups == group
            is_other = is_trusted & ~is_held
            yield is_held, is_other if is_other.any() else is_trusted


def _sum_images(patches: Tensor, is_chosen: Tensor) -> Tensor:
    """(P, D) the sum in single precision, with no copy of all the images."""
    total = torch.zeros(patches.shape[1:])
    for row in is_chosen.nonzero()[:, 0].tolist():
        total += patches[row]
    return total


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
    network: PatchNetwork,
    data: AnomalyData,
    settings: PatchSettings,
    context: TrainContext,
    deadline: Deadline,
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
        if count >= _MIN_IMAGES and deadline.passed:
            break
    if count < len(data.images):
        remedy = "Give more --minutes" if count < len(rows) else "Raise the setting `memory`"
        log.info("Learning from %d of %d images. %s for more.", count, len(data.images), remedy)
    rows = rows[:count]
    return TrainingPatches(rows, torch.tensor(data.groups[rows]), [one[:count] for one in scales])


def find_suspects(scores: NDArray[np.float32]) -> list[int]:
    """The rows whose scores are far above the rest, the highest first. NaN is no score."""
    rows = np.flatnonzero(scores > _outlier_limit(scores, _SUSPECT_DEVIATIONS))
    return sorted(rows.tolist(), key=lambda row: -scores[row])


def _outlier_limit(scores: NDArray[np.float32], deviations: float) -> float:
    """So many standard deviations above the median. They are measured on the upper side."""
    median, upper = np.nanquantile(scores, [0.5, 0.8413])
    return float(median + deviations * (upper - median))
