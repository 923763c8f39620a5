"""Calibrating a camera's lens from a printed board, and its ground plane from known points."""

import math
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from boxwood.errors import PictureError, UsageError
from boxwood.geometry.camera import Camera, Size
from boxwood.geometry.camera_file import (
    CAMERA,
    check_camera_name,
    existing_camera,
    keep_ground_points,
    keep_lens,
    read_camera,
    read_lens_facts,
    write_camera,
)
from boxwood.geometry.ground import add_ground, as_ground_points
from boxwood.io.files import check_outputs, expand_home, optional_path
from boxwood.io.inputs import InputFile
from boxwood.io.source import ImageSource, Inputs, PathLike, find_files, skip_failures
from boxwood.runtime.events import EventHandler, listening
from boxwood.runtime.extras import require_extra
from boxwood.runtime.threads import thread_count

if TYPE_CHECKING:
    from boxwood.geometry.lens_fit import LensFit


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
    points, points_file = as_ground_points(ground)
    with listening(on_event):
        earlier = existing_camera(path)
        needs_files = corners or (camera is None and earlier is None)
        files = find_files(inputs) if inputs or needs_files else []
        protected = [file.path for file in files] + ([points_file] if points_file else [])
        if camera is not None and not isinstance(camera, Camera):
            protected.append(expand_home(str(camera)))
            camera = load_camera(camera)
        check_outputs([(path, CAMERA)], protected, force=force)
        fit, facts = None, dict[str, float]()
        if corners:
            require_extra("opencv", "Calibrating a lens")
            from boxwood.geometry.lens_calibration import calibrate_lens

            fit = calibrate_lens(files, corners, thread_count(threads))
            camera = fit.camera
            facts |= {"board_width": corners[0], "board_height": corners[1]}
            facts |= {"nframes": len(fit.used), "avg_reprojection_error": fit.error}
            if points is None and earlier and earlier.ground is not None:
                points, points_file = keep_ground_points(earlier, camera.size, force=force), path
        elif camera is not None:
            camera = camera.resized(_first_size(files)) if files else camera
        else:
            size = earlier.size if earlier and not files else _first_size(files)
            camera = keep_lens(earlier, size, force=force)
            facts = read_lens_facts(path) if path and camera.lens else {}
    error = None
    if points is not None:
        camera, error = add_ground(camera, points, str(points_file or "The ground points"))
    if path:
        write_camera(camera, path, facts | ({"square_size": square / 1000} if square else {}))
    return Calibration(camera, fit, error)


def _parse_board(board: str | tuple[int, int]) -> tuple[int, int]:
    sides = re.fullmatch(r"\W*(\d{1,3})\s*[xX*,\N{MULTIPLICATION SIGN}]\s*(\d{1,3})\W*", str(board))
    if not sides or min(int(sides[1]), int(sides[2])) < 3:
        raise UsageError(
            f"--board {board}: count the inner corners or circles each way, at least 3, as in 9x6."
        )
    return int(sides[1]), int(sides[2])


def _first_size(files: Sequence[InputFile]) -> Size:
    with closing(ImageSource(files).map(lambda rgb: rgb.shape)) as shapes:
        for _, shape in skip_failures(shapes):
            return shape[1], shape[0]
    raise PictureError("No image or frame was read, so nothing was written.")
