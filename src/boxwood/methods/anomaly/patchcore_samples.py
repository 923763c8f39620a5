"""The features that `patchcore` learns from: of the good images, and of drifted copies of them."""

import logging
import math
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from boxwood.io.images import Rgb
from boxwood.methods.anomaly.patches import FOLDS, MIN_IMAGES, position_means, sample_patches
from boxwood.models.anomaly_data import AnomalyData
from boxwood.models.context import TrainContext
from boxwood.nn.patchcore_backend import PatchCoreBackend
from boxwood.nn.patchcore_network import Features
from boxwood.runtime.events import track
from boxwood.runtime.threads import ordered_map

log = logging.getLogger(__name__)

_COPIES = 256  # in all
_MAX_COPIES_OF_IMAGE = 3
_FLOAT_PIXELS = 64 * 224**2  # of the copies that are not extracted in int8
_PCA_PATCHES = 16_000  # of the largest view
_MAX_SHIFT = 0.025  # of a side
_MAX_DEGREES = 2.0
_MAX_EXPOSURE = 0.17  # as a log gain
_MAX_WHITE_BALANCE = 0.04


@dataclass(frozen=True, slots=True, eq=False)
class Samples:
    """N samples, each an image or a copy of one."""

    rows: Tensor  # (N,) of the data's images
    is_copy: Tensor  # (N,)
    folds: Tensor  # (N,) the images of one group share a fold
    descriptors: Tensor  # (N, C)
    drifts: Tensor  # (N, 5)
    views: list[Tensor]  # (N, P, D) projected patches, in half precision

    def position_means(self, view: int, is_chosen: Tensor) -> Tensor:
        """(P, D) the mean of the chosen samples."""
        return position_means(self.views[view], is_chosen)

    def draw(self, view: int, centre: Tensor, is_chosen: Tensor, count: int) -> Tensor:
        """(count, D) random patches of the chosen samples, less a (1 or P, D) centre."""
        patches = self.views[view]
        return sample_patches(patches, centre.expand(patches.shape[1:]), is_chosen, count)


def drifted(rgb: Rgb, rng: np.random.Generator) -> Rgb:
    """The image as a line may show it another day: a little moved, turned and relit."""
    height, width = rgb.shape[:2]
    margin = math.ceil((_MAX_SHIFT + math.radians(_MAX_DEGREES) / 2) * max(width, height))
    image = Image.fromarray(np.pad(rgb, [(margin, margin), (margin, margin), (0, 0)], "edge"))
    if rng.random() < 0.5:  # the others stay as sharp as they were
        degrees, fraction = rng.uniform(-_MAX_DEGREES, _MAX_DEGREES), rng.uniform(-0.5, 0.5, 2)
        image = image.rotate(degrees, Image.Resampling.BICUBIC, translate=tuple(fraction))
    x, y = np.rint(margin + rng.uniform(-_MAX_SHIFT, _MAX_SHIFT, 2) * (width, height)).tolist()
    exposure = rng.uniform(-_MAX_EXPOSURE, _MAX_EXPOSURE)
    gains = np.exp(exposure + rng.uniform(-_MAX_WHITE_BALANCE, _MAX_WHITE_BALANCE, 3))
    levels = np.outer(gains, np.arange(256)).round().clip(0, 255).astype(int)
    return np.asarray(image.crop((x, y, x + width, y + height)).point(levels.ravel().tolist()))


def extract_samples(
    backend: PatchCoreBackend, data: AnomalyData, order: list[int], context: TrainContext
) -> Samples:
    """Fit the network's projections, and embed the images in this order until a limit is met."""
    network, extract = backend.network, backend.extractor()
    views, channels, length = network.projections.shape
    positions = [math.prod(bank.grid) for bank in network.banks[-views:]]
    capacity = max(backend.settings.memory * 2**20 // (2 * length * sum(positions)), 4)
    copies = min(_COPIES, _MAX_COPIES_OF_IMAGE * len(order), capacity // 4)
    rows = order[: capacity - copies]
    # Each image is followed by its copies, so that they are spread over any that time allows.
    counts = np.diff(np.linspace(0, copies, len(rows) + 1).round()).astype(int).tolist()
    jobs = [
        (row, copy) for row, count in zip(rows, counts, strict=True) for copy in range(count + 1)
    ]

    # Rounding to int8 moves every descriptor one way. A model that has seen both passes both.
    float_count = max(_FLOAT_PIXELS // math.prod(network.size), FOLDS)
    in_float = set([job for job in jobs if job[1] == 1][:float_count])

    def features_of(job: tuple[int, int]) -> Features:
        row, copy = job
        rgb, rng = data.images[row], np.random.default_rng([context.seed, row, copy])
        function = backend.extract_in_float if job in in_float else extract
        return function(drifted(rgb, rng) if copy else rgb)

    features_in_order = ordered_map(features_of, jobs, context.threads)
    found = track(features_in_order, "Extracting features", len(jobs))
    first = list(islice(found, max(_PCA_PATCHES // positions[-1], 16)))
    by_view = zip(*(one.views for one in first), strict=True)
    network.fit_projections([torch.cat(one).flatten(0, 1) for one in by_view])

    patches = [torch.empty(len(jobs), count, length, dtype=torch.float16) for count in positions]
    descriptors, drifts = torch.empty(len(jobs), channels), torch.empty(len(jobs), 5)
    done = images = 0
    for (_, copy), features in zip(jobs, chain(first, found), strict=True):
        if not copy and images >= MIN_IMAGES and context.is_out_of_time():
            break
        for stored, view in zip(patches, network.project(features), strict=True):
            stored[done] = view[0]
        descriptors[done], drifts[done] = features.descriptors[0], features.drifts[0]
        done, images = done + 1, images + (not copy)
    if images < len(order):
        remedy = "Give more --minutes" if images < len(rows) else "Raise the setting `memory`"
        log.info("Learning from %d of %d images. %s for more.", images, len(order), remedy)

    used, copy_numbers = torch.tensor(jobs[:done]).T
    folds = torch.tensor(data.groups)[used].unique(return_inverse=True)[1] % FOLDS
    kept = [one[:done] for one in patches]
    return Samples(used, copy_numbers > 0, folds, descriptors[:done], drifts[:done], kept)
