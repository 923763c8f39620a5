"""Estimating work by timing a little of it, so that a training can keep to its deadline."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.errors import PictureError
from boxwood.io.images import Rgb
from boxwood.models.backends import DetectorBackend
from boxwood.models.context import Deadline
from boxwood.models.tiling import predict_tiled
from boxwood.runtime.threads import ordered_map

_TIMED_SECONDS = 0.2  # long enough to include the share of the CPU that other programs take
_MOST_ROUNDS = 16
_FEWEST_IMAGES = 8
_GRACE = 1.0  # seconds of overrun that are better than leaving images out


def seconds_per_image(
    work: Callable[[Rgb], object], samples: Sequence[Sample], threads: int
) -> float:
    """The mean time to read an image and do `work` on it, when `threads` share the images."""

    def attempt(row: int) -> None:
        with suppress(PictureError):  # the pass over all images names it
            work(samples[row].read())

    rows = np.random.default_rng(0).integers(len(samples), size=(_MOST_ROUNDS, threads)).tolist()
    attempt(0)  # a first call compiles and allocates
    started, count = time.monotonic(), 0
    for batch in rows:
        count += len(list(ordered_map(attempt, batch, threads)))
        if time.monotonic() - started > _TIMED_SECONDS:
            break
    return max(time.monotonic() - started, 1e-6) / count


def subset_within_deadline(
    data: Dataset, work: Callable[[Rgb], object], deadline: Deadline, threads: int
) -> Dataset:
    """All of the images or, where `work` on them would pass the deadline, an even selection."""
    if deadline.left == math.inf or len(data) <= _FEWEST_IMAGES:
        return data
    count, deadline = _FEWEST_IMAGES, Deadline(deadline.at + _GRACE)
    if not deadline.passed:
        seconds = seconds_per_image(work, data.samples, threads)
        count = max(int(deadline.left / seconds), count)
    if count >= len(data):
        return data
    return data.subset(data.samples[n * len(data) // count] for n in range(count))


def seconds_to_search(backend: DetectorBackend, samples: Sequence[Sample], threads: int) -> float:
    return len(samples) * seconds_per_image(
        lambda rgb: predict_tiled(backend, rgb), samples, threads
    )


def calibration_images(train: Dataset, val: Dataset) -> list[Sample]:
    """What a finished detector is run on: `val`, and training images of the classes it lacks."""
    lacking = np.flatnonzero(val.object_counts() == 0)
    return [
        *val,
        *(sample for sample in train if np.isin(sample.truth.labels, lacking).any()),
    ]
