"""Reading every image of a data set once, on several threads."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from boxwood.data.dataset import Dataset, Sample
from boxwood.errors import DataError
from boxwood.io.images import Rgb
from boxwood.io.source import map_images, skip_failures
from boxwood.runtime.events import Failure, track

Result = TypeVar("Result")


def map_samples(
    data: Dataset, function: Callable[[Rgb], Result], stage: str, threads: int
) -> Iterator[tuple[Sample, Result | Failure]]:
    """Each sample, with `function` of its image or the reason that it cannot be read.

    Args:
        stage: The name under which progress is reported.
    """
    return track(map_images(function, data, threads), stage, len(data))


def map_readable(
    data: Dataset, function: Callable[[Rgb], Result], stage: str, threads: int
) -> tuple[Dataset, list[Result]]:
    """The images that can be read, and `function` of each. The others are reported as failures."""
    results = dict(skip_failures(map_samples(data, function, stage, threads)))
    if not results:
        raise DataError(
            f"{data.root}: no {data.noun} can be read, of {len(data)}. Check the files."
        )
    return data.subset(results), list(results.values())
