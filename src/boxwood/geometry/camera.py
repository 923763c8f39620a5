"""A pinhole camera with OpenCV's lens model, and the ground plane that it looks at."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from boxwood.errors import DataError
from boxwood.io.files import expand_home
from boxwood.io.images import ImageLike, as_rgb, read_header
from boxwood.io.pixels import apply_orientation
from boxwood.runtime.extras import require_extra

Floats = NDArray[np.float64]
Size = tuple[int, int]  # width and height, in pixels

PIXEL_CENTRE = 0.5  # OpenCV counts from the first pixel's centre, and Boxwood from its edge
MAX_COEFFICIENTS = 12  # k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4

_INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # each other EXIF orientation undoes itself
_NEWTON_STEPS = 20
_TOLERANCE = 1e-7  # focal lengths
_ASPECT_TOLERANCE = 0.005  # allows for a side that was rounded to an even number


@dataclass(frozen=True, eq=False)
class Lens:
    """A camera's intrinsics, in OpenCV's conventions."""

    matrix: Floats  # (3, 3) with fx, fy, cx and cy in pixels
    distortion: Floats  # k1, k2, p1, p2 and any further coefficients

    def undistort(self, pixels: Floats) -> Floats:
        """Where (N, 2) pixels would lie without distortion; NaN beyond the model's range."""
        focal, centre = self.matrix.diagonal()[:2], self.matrix[:2, 2]
        target = (pixels - centre) / focal
        points, step = target.copy(), 1e-6
        with np.errstate(all="ignore"):
            for _ in range(_NEWTON_STEPS):
                distorted = self._distort(points)
                a, c = (self._distort(np.add(points, (step, 0))) - distorted).T / step
                b, d = (self._distort(np.add(points, (0, step))) - distorted).T / step
                dx, dy = (target - distorted).T
                is_solved, determinant = np.hypot(dx, dy) < _TOLERANCE, a * d - b * c
                if is_solved.all():
                    break
                points += np.column_stack([d * dx - b * dy, a * dy - c * dx]) / determinant[:, None]
        # The distortion polynomial is not monotonic everywhere. Roots past its turn are invalid.
        points[~(is_solved & (determinant > 0) & (a > 0))] = np.nan
        return np.asarray(points * focal + centre)

    def _distort(self, points: Floats) -> Floats:
        padded = np.pad(self.distortion, (0, MAX_COEFFICIENTS - len(self.distortion)))
        k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4 = padded.tolist()
        x, y = points.T
        r2 = x * x + y * y
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        dx = 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + r2 * (s1 + s2 * r2)
        dy = 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + r2 * (s3 + s4 * r2)
        return np.column_stack([x * radial + dx, y * radial + dy])


@dataclass(frozen=True, eq=False)
class Camera:
    """What `calibrate` measures: a lens, a ground plane, or both.

    Its methods take and give points in the coordinates of boxes: pixels from the top left corner.
    """

    size: Size
    lens: Lens | None = None
    ground: Floats | None = None  # (3, 3) from OpenCV's undistorted pixels to metres
    name: str = "The camera"  # for messages
    ground_points: Floats | None = None  # (N, 4) pixels, then metres, to which `ground` was fitted
    ignores_exif: bool = False  # whether it is for photographs as stored, before any EXIF turn

    def undistort_points(self, points: ArrayLike) -> Floats:
        """Where (N, 2) points of an image lie in the undistorted image."""
        pixels = np.array(points, np.float64).reshape(-1, 2)
        if self.lens is None:
            return pixels
        return self.lens.undistort(pixels - PIXEL_CENTRE) + PIXEL_CENTRE

    def to_ground(self, points: ArrayLike) -> Floats:
        """(N, 2) positions in metres of (N, 2) points on the ground; NaN above the horizon."""
        homography = self.require_ground()
        return apply_homography(homography, self.undistort_points(points) - PIXEL_CENTRE)

    def require_ground(self) -> Floats:
        """`ground`, or an error that says how to add it."""
        if self.ground is None:
            raise DataError(
                f"{self.name}: has no ground plane, which positions and speeds need. Add one with: "
                "boxwood calibrate --camera FILE --ground POINTS.csv --out NEW.yml"
            )
        return self.ground

    def undistort(self, image: ImageLike) -> NDArray[Any]:
        """The image without lens distortion, at the same size and focal length.

        An array keeps its type and channels. Any other image gives (H, W, 3) RGB.
        """
        require_extra("opencv", "Undistorting an image")
        import cv2

        pixels = image if isinstance(image, np.ndarray) else as_rgb(image)
        if self.ignores_exif and isinstance(image, str | Path):
            orientation = read_header(expand_home(str(image)))[2]
            undone = _INVERSE_ORIENTATIONS.get(orientation, orientation)
            stored = np.asarray(apply_orientation(Image.fromarray(pixels), undone))
            return np.array(apply_orientation(Image.fromarray(self.undistort(stored)), orientation))
        camera = self.resized((pixels.shape[1], pixels.shape[0]))
        remapped = cv2.remap(np.asarray(pixels), *camera._maps, cv2.INTER_LINEAR)
        return remapped.reshape(pixels.shape)

    def resized(self, size: Size) -> Self:
        """The camera for the same view at another resolution. Another shape is refused."""
        if size == self.size:
            return self
        x, y = np.divide(size, self.size)
        if abs(x / y - 1) > _ASPECT_TOLERANCE:
            raise DataError(
                f"{self.name}: is for images of {self.size[0]} x {self.size[1]} pixels, and these "
                f"are {size[0]} x {size[1]}, so they are cropped or turned. Calibrate at this size."
            )
        scale = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])
        lens = self.lens and replace(self.lens, matrix=scale @ self.lens.matrix)
        ground = None if self.ground is None else self.ground @ np.linalg.inv(scale)
        points = None if self.ground_points is None else self.ground_points * (x, y, 1, 1)
        return replace(self, size=size, lens=lens, ground=ground, ground_points=points)

    @cached_property
    def _maps(self) -> tuple[NDArray[Any], NDArray[Any]]:
        import cv2

        if self.lens is None:
            raise DataError(f"{self.name}: has only a ground plane. Calibrate it with --board.")
        matrix, distortion = self.lens.matrix, self.lens.distortion
        return cv2.initUndistortRectifyMap(
            matrix, distortion, np.eye(3), matrix, self.size, cv2.CV_16SC2
        )


def apply_homography(homography: Floats, points: Floats) -> Floats:
    """Map (N, 2) points. Those whose third coordinate is not positive give NaN."""
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return np.asarray(mapped[:, :2] / np.where(mapped[:, 2:] > 0, mapped[:, 2:], np.nan))
