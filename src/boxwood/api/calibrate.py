"""Calibrating a camera's lens from a printed board, and its ground plane from known points."""

import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from boxwood.errors import DataError, PictureError, UsageError
from boxwood.geometry.camera import Camera, Floats, Size
from boxwood.geometry.camera_file import (
    CAMERA,
    check_camera_name,
    read_camera,
    read_lens_facts,
    write_camera,
)
from boxwood.geometry.ground import add_ground, read_ground_points
from boxwood.io.files import check_outputs, expand_home, optional_path
from boxwood.io.images import Rgb, read_header
from boxwood.io.inputs import InputFile
from boxwood.io.source import ImageSource, Inputs, PathLike, SourceImage, find_files, skip_failures
from boxwood.io.video.reader import frame_range, read_video
from boxwood.io.video.sources import is_video
from boxwood.runtime.events import EventHandler, listening, track
from boxwood.runtime.extras import require_extra
from boxwood.runtime.text import plural
from boxwood.runtime.threads import thread_count

if TYPE_CHECKING:
    from boxwood.geometry.boards import Board, BoardImage, Points
    from boxwood.geometry.lens_fit import LensFit

log = logging.getLogger(__name__)

_Count = tuple[int, int]  # a board's inner corners or circles, along a row and down a column

_SEARCHED_FRAMES = 120  # of a video, evenly spaced
_MIN_COVERAGE = 0.6
_MIN_CIRCLES = 9
_MAX_ERROR = 0.001  # of the image's longer side, and at least a pixel


@dataclass(frozen=True, slots=True, eq=False)
class Calibration:
    """What `calibrate` returns."""

    camera: Camera
    fit: "LensFit | None" = None  # None without a board
    ground_error: float | None = None  # RMS, in metres; None for fewer than five points

    def as_dict(self) -> dict[str, Any]:
        """Plain values, as `boxwood calibrate --json` prints them."""
        camera, fit = self.camera, self.fit
        values: dict[str, Any] = {"width": camera.size[0], "height": camera.size[1]}
        if camera.lens:
            (fx, _, cx), (_, fy, cy), _ = camera.lens.matrix.tolist()
            values |= {"fx": fx, "fy": fy, "cx": cx, "cy": cy}
            values["distortion"] = camera.lens.distortion.tolist()
        if fit:
            values |= {"error": fit.error, "used": list(fit.used), "dropped": fit.dropped}
            values |= {"coverage": fit.coverage, "uncovered": fit.uncovered}
        if camera.ground is not None:
            values["ground"] = {"homography": camera.ground.tolist(), "error": self.ground_error}
        return values


def load_camera(path: PathLike) -> Camera:
    """Open a camera file that `calibrate`, OpenCV or ROS wrote. It needs no OpenCV."""
    return read_camera(expand_home(str(path)))


def calibrate(
    inputs: Inputs = (),
    out: PathLike | None = None,
    *,
    board: str | tuple[int, int] | None = None,
    square: float | None = None,
    ground: PathLike | ArrayLike | None = None,
    camera: Camera | PathLike | None = None,
    threads: int | None = None,
    force: bool = False,
    on_event: EventHandler | None = None,
) -> Calibration:
    """Measure a camera's lens, its ground plane, or both, as `boxwood calibrate` does.

    Args:
        inputs: Images or videos of a chessboard or a grid of circles. Without `board`, an image
            or a video of the scene, which gives the size to which `ground` refers.
        out: A `.yml`, `.xml` or `.json` file, which OpenCV's FileStorage reads. If it holds a
            camera, the lens or the ground plane that is not measured again is kept.
        board: The board's inner corners or circles, as "9x6" or (9, 6).
        square: The side of a square in millimetres. It is recorded, and changes no result.
        ground: Four or more rows of x and y in pixels, then x and y in metres; or a file of them.
        camera: In place of `board`, an earlier calibration to which to add `ground`.
        threads: Images to search at once; one for each core if not given.
        force: Replace a file that is not a camera that Boxwood wrote.
        on_event: Is called with each `Progress` and `Failure`, and may raise `Cancelled`.
    """
    if board is None and ground is None:
        raise UsageError("Give the board's inner corners, as in --board 9x6; or --ground FILE.")
    if board is not None and camera is not None:
        raise UsageError("Give either --board or --camera, not both.")
    if square is not None and not 0 < square < math.inf:
        raise UsageError(f"square must be a length in millimetres; got {square:g}.")
    corners = None if board is None else _parse_board(board)
    if path := optional_path(out):
        check_camera_name(path)
    points, points_file = _ground_points(ground)
    with listening(on_event):
        earlier = _earlier_camera(path)
        needs_files = corners or (camera is None and earlier is None)
        files = find_files(inputs) if inputs or needs_files else []
        protected = [file.path for file in files] + ([points_file] if points_file else [])
        if camera is not None and not isinstance(camera, Camera):
            protected.append(expand_home(str(camera)))
            camera = load_camera(camera)
        check_outputs([(path, CAMERA)], protected, force=force)
        fit, facts = None, dict[str, float]()
        if corners:
            fit = _calibrate_lens(files, corners, thread_count(threads))
            camera = fit.camera
            facts |= {"board_width": corners[0], "board_height": corners[1]}
            facts |= {"nframes": len(fit.used), "avg_reprojection_error": fit.error}
            if points is None and earlier and earlier.ground is not None:
                points, points_file = _kept_points(earlier, camera.size, force=force), path
        elif camera is not None:
            camera = camera.resized(_first_size(files)) if files else camera
        else:
            size = earlier.size if earlier and not files else _first_size(files)
            camera = _kept_lens(earlier, size, force=force)
            facts = read_lens_facts(path) if path and camera.lens else {}
    error = None
    if points is not None:
        camera, error = add_ground(camera, points, str(points_file or "The ground points"))
    if path:
        write_camera(camera, path, facts | ({"square_size": square / 1000} if square else {}))
    return Calibration(camera, fit, error)


def _earlier_camera(path: Path | None) -> Camera | None:
    """The camera in the file that is to be replaced, if it holds one."""
    if path and path.is_file():
        with suppress(DataError):
            return read_camera(path)
    return None


def _kept_lens(earlier: Camera | None, size: Size, *, force: bool) -> Camera:
    """The camera to which to add a ground plane: with the earlier lens, if there is one."""
    if earlier is None or earlier.lens is None:
        return Camera(size)
    try:
        camera = earlier.resized(size)
    except DataError as error:
        if force:
            return Camera(size)
        raise DataError(f"{error} Or choose another name, or drop its lens with --force.") from None
    log.info("The lens in %s is kept.", earlier.name)
    return camera


def _kept_points(earlier: Camera, size: Size, *, force: bool) -> Floats | None:
    """The points of the earlier ground plane, which must be fitted again through a new lens."""
    with suppress(DataError):
        if (points := earlier.resized(size).ground_points) is not None:
            log.info("The ground plane in %s is kept, and fitted to the new lens.", earlier.name)
            return points
    if force:
        return None
    raise DataError(
        f"{earlier.name}: has a ground plane that cannot be carried over to the new lens. Give its "
        "points again with --ground, choose another name, or drop it with --force."
    )


def _parse_board(board: str | tuple[int, int]) -> _Count:
    sides = re.fullmatch(r"\W*(\d{1,3})\s*[xX*,\N{MULTIPLICATION SIGN}]\s*(\d{1,3})\W*", str(board))
    if not sides or min(int(sides[1]), int(sides[2])) < 3:
        raise UsageError(
            f"--board {board}: count the inner corners or circles each way, at least 3, as in 9x6."
        )
    return int(sides[1]), int(sides[2])


def _ground_points(ground: PathLike | ArrayLike | None) -> tuple[Floats | None, Path | None]:
    """The (N, 4) points, and the file that they came from."""
    if ground is None:
        return None, None
    if isinstance(ground, str | Path):
        path = expand_home(str(ground))
        return read_ground_points(path), path
    with suppress(TypeError, ValueError):
        points = np.array(ground, np.float64)
        if np.isfinite(points).all():
            return points.reshape(len(points), 4), None
    raise UsageError("Each ground point needs four numbers: x and y in pixels, then in metres.")


def _first_size(files: Sequence[InputFile]) -> Size:
    with closing(ImageSource(files).map(lambda rgb: rgb.shape)) as shapes:
        for _, shape in skip_failures(shapes):
            return shape[1], shape[0]
    raise PictureError("No image or frame was read, so nothing was written.")


@dataclass(frozen=True, slots=True)
class _Search:
    """Where a board was found, and where it was not."""

    views: list["BoardImage"]
    orientations: list[int]  # of each view's EXIF tag
    dropped: dict[str, str]  # the reason for each photograph without a view
    missed: SourceImage | None  # one without a board, from the middle of a video
    searched: int


def _calibrate_lens(files: Sequence[InputFile], count: _Count, threads: int) -> "LensFit":
    require_extra("opencv", "Calibrating a lens")
    from boxwood.geometry.boards import find_chessboard, find_circles
    from boxwood.geometry.lens_fit import MIN_VIEWS, fit_lens

    source = ImageSource(files, frames=frame_range(every=_frame_step(files)), threads=threads)
    found = _search(source, lambda rgb: find_chessboard(rgb, count))
    if found.missed and len(found.views) < max(MIN_VIEWS, found.searched / 4):
        circles = _search(source, lambda rgb: find_circles(rgb, count))
        found = max(found, circles, key=lambda search: len(search.views))
    if not found.views:
        raise _no_board_error(found.missed, count, found.searched)
    views, ignores_exif = _in_one_frame(found.views, found.orientations)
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


def _search(source: ImageSource, find: Callable[[Rgb], "tuple[Board, Points] | None"]) -> _Search:
    from boxwood.geometry.boards import BoardImage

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
    return _Search(views, orientations, dropped, missed, searched)


def _in_one_frame(
    views: list["BoardImage"], orientations: Sequence[int]
) -> tuple[list["BoardImage"], bool]:
    """Undo EXIF turns that differ, since the lens turns with the sensor. True if it did."""
    stored = [view.as_stored(turn) for view, turn in zip(views, orientations, strict=True)]
    # Fewer share a size as stored if an editor has already turned the pixels of some.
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


def _no_board_error(image: SourceImage | None, board: _Count, searched: int) -> Exception:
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


def _board_hint(image: SourceImage, board: _Count) -> str:
    from boxwood.geometry.boards import count_circles, guess_chessboard

    rgb = image.read()
    seen, circles = guess_chessboard(rgb), count_circles(rgb)
    # A chessboard detector also sees corners between circles.
    if circles >= max(_MIN_CIRCLES, math.prod(seen or ()) / 3):
        return f" {image.name} shows about {circles} circles. Count those in one row, and the rows."
    if seen is None or sorted(seen) == sorted(board):
        return ""
    return f" {image.name} seems to show another size. Try --board {seen[0]}x{seen[1]}."


def _warn_of_faults(fit: "LensFit") -> None:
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
