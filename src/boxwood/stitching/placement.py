"""Where each image lies in a mosaic: on a plane, or on a sphere by longitude and latitude."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from boxwood.stitching.alignment import Alignment
from boxwood.stitching.matching import Array, ImageFeatures, Plane
from boxwood.structures.affine import project_points


@dataclass(frozen=True, slots=True, eq=False)
class Placement:
    """One image's place in a mosaic. Coordinates are pixel edges, as those of boxes are."""

    source: str
    size: tuple[int, int]  # the image's width and height
    matrix: Array  # (3, 3) from its pixels: to the mosaic's if that is flat, or else to rays
    radius: float | None = None  # a panorama's pixels per radian
    origin: tuple[float, float] = (0, 0)  # a panorama's pixel at longitude and latitude 0

    def to_mosaic(self, points: ArrayLike) -> Array:
        """(N, 2) points of the image, as x and y in the mosaic."""
        points = np.asarray(points, np.float64).reshape(-1, 2)
        if self.radius is None:
            return project_points(self.matrix, points)
        x, y, z = self.matrix[:, :2] @ points.T + self.matrix[:, 2:]
        angles = np.column_stack([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))])
        return np.asarray(angles * self.radius + self.origin)

    @property
    def corners(self) -> Array:
        """(4, 2) the image's corners in the mosaic, clockwise from its top left."""
        return self.to_mosaic(np.multiply([(0, 0), (1, 0), (1, 1), (0, 1)], self.size))

    @property
    def centre(self) -> Array:
        """(2,) the image's centre in the mosaic."""
        return np.asarray(self.to_mosaic(np.divide(self.size, 2))[0])

    @property
    def box(self) -> Array:
        """(4,) x0, y0, x1, y1 around the image in the mosaic."""
        # A grid, since a panorama bends the image's sides, and a pole may lie inside it.
        covered = self.to_mosaic(np.mgrid[0:1:33j, 0:1:33j].reshape(2, -1).T * self.size)
        box = np.concatenate([covered.min(axis=0), covered.max(axis=0)])
        if self.radius is not None:
            half_turn = np.pi * self.radius
            if np.abs(np.diff(covered[:, 0].reshape(33, 33), axis=0)).max() > half_turn:
                box[::2] = self.origin[0] - half_turn, self.origin[0] + half_turn  # at both ends
        return box

    def source_grid(self, xs: Array, ys: Array) -> tuple[Plane, Plane]:
        """The image's x and y, each (len(ys), len(xs)), at a grid of the mosaic's points."""
        across, down = np.stack([xs, np.ones_like(xs)]), np.stack([ys, np.ones_like(ys)])
        if self.radius is not None:
            longitude = (xs - self.origin[0]) / self.radius
            latitude = (ys - self.origin[1]) / self.radius
            across = np.stack([np.sin(longitude), np.cos(longitude)])
            down = np.stack([np.sin(latitude), np.cos(latitude)])
        inverse = np.linalg.inv(self.matrix)
        # Each homogeneous coordinate is a row's factor times a column's, plus a row's term.
        columns = (inverse[:, ::2] @ across).astype(np.float32)[:, None]
        rows = (inverse[:, 1:2] * down[0]).astype(np.float32)[..., None]
        x, y, depth = columns * down[1].astype(np.float32)[:, None] + rows
        behind = depth <= 0
        x[behind], depth[behind] = -1, 1
        return x / depth, y / depth

    def shifted(self, dx: float, dy: float) -> "Placement":
        """The same placement, moved in the mosaic."""
        if self.radius is not None:
            return replace(self, origin=(self.origin[0] + dx, self.origin[1] + dy))
        matrix = np.array([[1, 0, dx], [0, 1, dy], [0, 0, 1]]) @ self.matrix
        return replace(self, matrix=matrix / matrix[2, 2])

    def as_dict(self) -> dict[str, Any]:
        """As JSON values."""
        sphere = {"radius": self.radius, "origin": list(self.origin)} if self.radius else {}
        return {
            "file": self.source,
            "centre": self.centre.round(2).tolist(),
            "corners": self.corners.round(2).tolist(),
            "matrix": self.matrix.tolist(),
            **sphere,
        }


def place(
    names: Sequence[str], views: Sequence[ImageFeatures], alignment: Alignment
) -> tuple[list[Placement], tuple[int, int]]:
    """Each view's placement at the images' own resolution, and the mosaic's width and height."""
    matrices = alignment.poses @ np.array([_to_reduced(view) for view in views])
    radius = None
    if alignment.is_panorama:
        radius = float(np.median(1 / np.linalg.norm(matrices[:, :, 0], axis=1)))
        matrices = _level_frame(alignment.poses) @ matrices
    else:
        central = np.abs(alignment.poses - np.eye(3)).sum(axis=(1, 2)).argmin()
        matrices = np.linalg.inv(matrices[central]) @ matrices
    placements = [
        Placement(name, view.size, matrix, radius)
        for name, view, matrix in zip(names, views, matrices, strict=True)
    ]
    boxes = np.array([placement.box for placement in placements])
    low, high = boxes[:, :2].min(axis=0).round(), boxes[:, 2:].max(axis=0).round()
    width, height = map(int, high - low)
    return [placement.shifted(*(-low).tolist()) for placement in placements], (width, height)


def _to_reduced(view: ImageFeatures) -> Array:
    height, width = view.detail.shape
    x_scale, y_scale = width / view.size[0], height / view.size[1]
    return np.array([[x_scale, 0, -width / 2], [0, y_scale, -height / 2], [0, 0, 1]])


def _level_frame(poses: Array) -> Array:
    """The rotation that levels the horizon, and puts the widest gap between views at the back."""
    rights, downs, forwards = (poses / np.linalg.norm(poses, axis=1, keepdims=True)).T.mT
    # People seldom roll a camera, so its x axes lie in the horizontal plane. Where they are
    # nearly parallel, the y axes decide.
    down = np.linalg.eigh(rights.T @ rights - 0.005 * downs.T @ downs)[1][:, 0]
    axis = np.linalg.eigh(forwards.T @ forwards)[1][:, 0]
    if np.abs(forwards @ down).max() > 0.7 and np.abs(forwards @ axis).max() < 0.2:
        down = axis  # one row that would cross a pole, as when the images lie on their sides
    down *= np.copysign(1, down @ downs.sum(axis=0))
    right = np.linalg.svd(down[None])[2][1]
    forward = np.cross(right, down)
    angles = np.sort(np.arctan2(forwards @ right, forwards @ forward))
    gaps = np.diff(angles, append=angles[0] + 2 * np.pi)
    middle = angles[gaps.argmax()] + gaps.max() / 2 + np.pi
    forward = np.sin(middle) * right + np.cos(middle) * forward
    return np.array([np.cross(down, forward), down, forward])
