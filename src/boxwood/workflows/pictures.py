"""Going once through the pictures of a data set, or of a command line."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from boxwood.data.dataset import Dataset, Sample
from boxwood.errors import DataError, PictureError
from boxwood.machine.progress import track
from boxwood.machine.threads import ordered_map
from boxwood.media.inputs import InputPicture, find_pictures
from boxwood.media.pictures import Rgb, read_picture
from boxwood.model.trained import Model

log = logging.getLogger(__name__)

Result = TypeVar("Result")


def files_in(inputs: Sequence[str], *, videos: bool = True) -> list[InputPicture]:
    """An input that gives nothing is logged as an error."""
    files, problems = find_pictures(inputs, videos=videos)
    if not files:
        raise PictureError("\n".join(problems))
    for problem in problems:
        log.error("%s", problem)
    return files


def over_inputs(
    pictures: Sequence[InputPicture],
    look: Callable[[InputPicture, Rgb], Result],
    doing: str,
    model: Model,
) -> Iterator[Result]:
    """What `look` makes of each picture, read as `model` needs it. The unreadable are logged."""

    def attempt(picture: InputPicture) -> Result | PictureError:
        try:
            rgb = read_picture(picture.path, white=model.card.white)
        except PictureError as error:
            return error
        return look(picture, rgb)

    for result in track(ordered_map(attempt, pictures, model.threads), doing, len(pictures)):
        if isinstance(result, PictureError):
            log.error("%s", result)
        else:
            yield result


def with_white(data: Dataset, white: int | None) -> Dataset:
    """The same pictures, with 16-bit ones scaled so that `white` becomes 255."""
    return data.subset(replace(sample, white=white) for sample in data)


def attempts(
    data: Dataset, look: Callable[[Rgb], Result], doing: str, threads: int
) -> Iterator[tuple[Sample, Result | PictureError]]:
    """Each sample, with what `look` makes of its picture or the reason that it cannot be read."""

    def attempt(sample: Sample) -> tuple[Sample, Result | PictureError]:
        try:
            return sample, look(sample.read())
        except PictureError as error:
            return sample, PictureError(str(error))  # its traceback would keep pixels alive

    return track(ordered_map(attempt, data, threads), doing, len(data))


def over_pictures(
    data: Dataset, look: Callable[[Rgb], Result], doing: str, threads: int
) -> tuple[Dataset, list[Result]]:
    """The pictures that can be read, and what `look` makes of each. The others are named."""
    readable, results = [], []
    for sample, result in attempts(data, look, doing, threads):
        if isinstance(result, PictureError):
            log.error("%s", result)
        else:
            readable.append(sample)
            results.append(result)
    if not readable:
        raise DataError(f"{data.root}: none of the {len(data)} pictures can be read. Check them.")
    return data.subset(readable), results
