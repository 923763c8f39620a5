"""Calibrating a lens: finding a printed board in images and videos, and fitting the views."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from boxwood.errors import DataError, PictureError
from boxwood.geometry.boards import (
    Board,
    BoardImage,
    Points,
    count_circles,
    find_chessboard,
    find_circles,
    guess_chessboard,
)
from boxwood.geometry.lens_fit import MIN_VIEWS, LensFit, fit_lens
from boxwood.io.images import Rgb, read_header
from boxwood.io.inputs import InputFile
from boxwood.io.source import ImageSource, SourceImage, skip_failures
from boxwood.io.video.reader import frame_range, read_video
from boxwood.io.video.sources import is_video
from boxwood.runtime.events import track
from boxwood.runtime.text import plural

log = logging.getLogger(__name__)


_BoardSize = tuple[int, int]  # a board's inner corners or circles, along a row and down a column

_SEARCHED_FRAMES = 120  # of a video, evenly spaced
_MIN_COVERAGE = 0.6
_MIN_CIRCLES = 9
_MAX_ERROR = 0.001  # of the image's longer side, and at least a pixel


@dataclass(frozen=True, slots=True)
class _BoardSearch:
    """Where a board was found, and where it was not."""

    views: list[BoardImage]
    orientations: list[int]  # of each view's EXIF tag
    dropped: dict[str, str]  # the reason for each photograph without a view
    missed: SourceImage | None  # one without a board, from the middle of a video
    searched: int


def calibrate_lens(files: Sequence[InputFile], count: _BoardSize, threads: int) -> LensFit:
    """Fit a lens to the views of a chessboard or, if few show one, of a grid of circles."""
    source = ImageSource(files, frames=frame_range(every=_frame_step(files)), threads=threads)
    found = _search(source, lambda rgb: find_chessboard(rgb, count))
    if found.missed and len(found.views) < max(MIN_VIEWS, found.searched / 4):
        circles = _search(source, lambda rgb: find_circles(rgb, count))
        found = max(found, circles, key=lambda search: len(search.views))
    if not found.views:
        raise _no_board_error(found.missed, count, found.searched)
    views, ignores_exif = _in_one_orientation(found.views, found.orientations)
    try:
        fit = fit_lens(views)
    except DataError as error:
        if found.missed is None:
            raise
        share = f"The board was found in {len(views)} of {found.searched} images."
        raise DataError(f"{share} {error}{_board_hint(found.missed, count)}") from None
    camera = replace(fit.camera, ignores_exif=ignores_exif)
    fit = replace(fit, camera=camera, dropped=found.dropped | fit.dropped)
    _warn_of_faults(fit)
    return fit


def _search(
    source: ImageSource, find: Callable[[Rgb], tuple[Board, Points] | None]
) -> _BoardSearch:
    def search(image: SourceImage, rgb: Rgb) -> BoardImage | None:
        found = find(rgb)
        name = f"{image.name} frame {image.frame.number}" if image.frame else image.name
        return None if found is None else BoardImage(name, (rgb.shape[1], rgb.shape[0]), *found)

    results: Iterator[tuple[SourceImage, BoardImage | None]]
    results = skip_failures(source.map_with_origin(search))
    if not source.has_video:
        results = track(results, "Finding the board", len(source.files))
    views, orientations, dropped, missed, searched = [], [], {}, None, 0
    for image, view in results:
        searched += 1
        if view:
            views.append(view)
            orientations.append(read_header(image.path)[2] if image.path and not image.frame else 1)
            continue
        if image.frame is None:
            dropped[image.name] = "shows no whole board"
        if missed is None or searched <= _SEARCHED_FRAMES // 2:
            missed = image
    return _BoardSearch(views, orientations, dropped, missed, searched)


def _in_one_orientation(
    views: list[BoardImage], orientations: Sequence[int]
) -> tuple[list[BoardImage], bool]:
    """The views with EXIF rotations undone where those differ, and whether they were undone."""
    stored = [view.as_stored(turn) for view, turn in zip(views, orientations, strict=True)]
    # If undoing them makes the sizes less uniform, an editor has already rotated some images.
    as_shown, as_stored = (max(Counter(v.size for v in one).values()) for one in (views, stored))
    if len(set(orientations)) == 1 or as_stored < as_shown:
        return views, False
    log.info("The camera was held in different ways, so the result is for images as stored.")
    return stored, True


def _frame_step(files: Sequence[InputFile]) -> int:
    frames = 0.0
    for file in files:
        if is_video(file.path):
            with suppress(PictureError), read_video(file.path) as video:  # reported when searched
                frames += video.expected or (video.seconds or 0) * video.rate
    return max(1, round(frames / _SEARCHED_FRAMES))


def _no_board_error(image: SourceImage | None, board: _BoardSize, searched: int) -> Exception:
    if image is None:
        return PictureError("No image or frame was read, so nothing was written.")
    advice = _board_hint(image, board) or (
        " Count the corners where four squares meet, or the circles in one row and the rows. Shoot "
        "the whole board, sharp and evenly lit, with a white margin round it."
    )
    return DataError(
        f"No chessboard with {board[0]}x{board[1]} inner corners, or grid of as many circles, was "
        f"found in {plural(searched, 'image')}.{advice}"
    )


def _board_hint(image: SourceImage, board: _BoardSize) -> str:
    rgb = image.read()
    seen, circles = guess_chessboard(rgb), count_circles(rgb)
    # Test for circles first, since a chessboard detector also finds corners between circles.
    if circles >= max(_MIN_CIRCLES, math.prod(seen or ()) / 3):
        return f" {image.name} shows about {circles} circles. Count those in one row, and the rows."
    if seen is None or sorted(seen) == sorted(board):
        return ""
    return f" {image.name} seems to show another size. Try --board {seen[0]}x{seen[1]}."


def _warn_of_faults(fit: LensFit) -> None:
    for name, reason in fit.dropped.items():
        log.warning("%s: %s. It is left out.", name, reason)
    if fit.uncovered or fit.coverage < _MIN_COVERAGE:
        log.warning(
            "The views cover only %.0f%% of the image, so the distortion beyond them is a guess. "
            "Add views with the board at the %s.",
            100 * fit.coverage,
            ", ".join(fit.uncovered) or "edges and corners",
        )
    if fit.error > max(1, _MAX_ERROR * max(fit.camera.size)):
        log.warning(
            "An error of %.1f pixels is high. Keep the board flat, and the focus and zoom fixed. "
            "A fisheye lens does not fit this model.",
            fit.error,
        )
