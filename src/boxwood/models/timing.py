"""Estimating how long work will take from a sample, so that training ends in time."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from boxwood.data.dataset import Dataset, Sample
from boxwood.errors import PictureError
from boxwood.io.images import Rgb
from boxwood.models.backends import DetectorBackend
from boxwood.models.context import TrainContext
from boxwood.models.tiling import predict_tiled
from boxwood.runtime.threads import ordered_map

_TIMED_SECONDS = 0.2  # long enough to include the share of the CPU that other programs take
_MAX_ROUNDS = 16
_MIN_IMAGES = 8
_GRACE_SECONDS = 1.0  # seconds of overrun that are better than leaving images out


def seconds_per_image(
    work: Callable[[Rgb], object], samples: Sequence[Sample], threads: int
) -> float:
    """The mean time to read an image and do `work` on it, when `threads` share the images."""

    def process(row: int) -> None:
        with suppress(PictureError):  # the pass over all images reports it
            work(samples[row].read())

    rows = np.random.default_rng(0).integers(len(samples), size=(_MAX_ROUNDS, threads)).tolist()
    process(0)  # a first call compiles and allocates
    started, count = time.monotonic(), 0
    for batch in rows:
        count += len(list(ordered_map(process, batch, threads)))
        if time.monotonic() - started > _TIMED_SECONDS:
            break
    return max(time.monotonic() - started, 1e-6) / count


def subset_in_time(data: Dataset, work: Callable[[Rgb], object], context: TrainContext) -> Dataset:
    """All of the images or, where `work` on them would take too long, an even selection."""
    if not context.has_time_limit or len(data) <= _MIN_IMAGES:
        return data
    count, context = _MIN_IMAGES, context.lasting(context.seconds_left() + _GRACE_SECONDS)
    if not context.is_out_of_time():
        seconds = seconds_per_image(work, data.samples, context.threads)
        count = max(int(context.seconds_left() / seconds), count)
    if count >= len(data):
        return data
    return data.subset(data.samples[n * len(data) // count] for n in range(count))


def seconds_to_search(backend: DetectorBackend, samples: Sequence[Sample], threads: int) -> float:
    """The estimated time to run a detector's backend on all the samples."""
    return len(samples) * seconds_per_image(partial(predict_tiled, backend), samples, threads)


def calibration_images(train: Dataset, val: Dataset) -> list[Sample]:
    """The images that calibrate a detector: `val`, and training images of classes that it lacks."""
    missing_labels = np.flatnonzero(val.object_counts() == 0)
    return [
        *val,
        *(sample for sample in train if np.isin(sample.truth.labels, missing_labels).any()),
    ]
