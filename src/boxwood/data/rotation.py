"""Rotation as an augmentation, for data whose rotated boxes or key points show that it is safe."""

import math
from dataclasses import replace
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.data.dataset import Dataset
from boxwood.data.tile_cache import AnnotatedImage
from boxwood.structures import rotated
from boxwood.structures.affine import Size
from boxwood.structures.detections import Annotations, Shape
from boxwood.structures.keypoints import is_labelled

_TILT = 10  # degrees
_QUARTER_TURN_SHARE = 0.75
_MAX_CONCENTRATION = 0.7  # of directions, from 0 to 1; with more, objects have a usual way up


class Rotation(Enum):
    """How far training crops are turned."""

    NONE = auto()
    TILT = auto()
    QUARTER_TURNS = auto()  # the only ones that keep an upright box tight
    ANY = auto()  # but mostly quarter turns, which leave the image's edges as they are when it runs

    def draw(self, rng: np.random.Generator) -> float:
        """A random angle in degrees."""
        is_quarter_turn = self is Rotation.ANY and rng.random() < _QUARTER_TURN_SHARE
        if is_quarter_turn or self is Rotation.QUARTER_TURNS:
            return 90.0 * int(rng.integers(4))
        return {Rotation.TILT: _TILT, Rotation.ANY: 180}[self] * rng.uniform(-1, 1)


def choose_rotation(data: Dataset, shapes: tuple[Shape, ...]) -> Rotation:
    """Turn crops all the way round only if the labelled objects face many ways already."""
    if not shapes or "masks" in shapes:
        return Rotation.NONE
    truth = Annotations.concatenate([sample.truth[sample.truth.is_object] for sample in data])
    if "keypoints" in shapes and truth.keypoints is not None:
        faces_many_ways = _concentration(_keypoint_directions(truth)) < _MAX_CONCENTRATION
    else:
        degrees = rotated.or_upright(truth.rotated_boxes, truth.boxes)[:, 4]
        faces_many_ways = _concentration(np.exp(2j * np.radians(degrees))) < _MAX_CONCENTRATION
    if truth.has_shape("rotated_boxes").all():
        return Rotation.ANY if faces_many_ways else Rotation.TILT
    return Rotation.QUARTER_TURNS if faces_many_ways else Rotation.NONE


def canvas_before_rotation(canvas: Size, degrees: float) -> Size:
    """The size that still covers `canvas` once it is turned about their common centre."""
    ((x0, y0, x1, y1),) = rotated.enclosing_boxes(np.array([[0, 0, *canvas, degrees]], float))
    return math.ceil(x1 - x0 - 1e-6), math.ceil(y1 - y0 - 1e-6)


def rotate(annotated: AnnotatedImage, degrees: float, canvas: Size) -> AnnotatedImage:
    """Turn an image without masks clockwise about the canvas's centre. Boxes are unclipped."""
    (matrix,) = rotated.rotation_matrices(np.radians([degrees]))
    shift = np.divide(canvas, 2) - np.divide(annotated.size, 2) @ matrix
    to_source = np.c_[matrix, -matrix @ shift].ravel().tolist()
    resampling = Image.Resampling.BICUBIC if degrees % 90 else Image.Resampling.NEAREST
    image = Image.fromarray(annotated.rgb)
    image = image.transform(canvas, Image.Transform.AFFINE, to_source, resampling)

    truth = annotated.truth
    shapes = rotated.or_upright(truth.rotated_boxes, truth.boxes)
    shapes = rotated.canonical(
        np.c_[shapes[:, :2] @ matrix + shift, shapes[:, 2:4], shapes[:, 4] + degrees]
    )
    truth = replace(truth, boxes=rotated.enclosing_boxes(shapes))
    if truth.rotated_boxes is not None:
        truth = replace(
            truth, rotated_boxes=np.where(np.isnan(truth.rotated_boxes), np.nan, shapes)
        )
    if truth.keypoints is not None:
        points, scores = np.split(truth.keypoints, [2], axis=2)
        truth = replace(truth, keypoints=np.dstack([points @ matrix + shift, scores]))
    return AnnotatedImage(np.asarray(image), truth)


def _keypoint_directions(truth: Annotations) -> NDArray[np.complex128]:
    """(N, K) from the centre of each box to each of its points; 0 for an unlabelled one."""
    assert truth.keypoints is not None
    x0, y0, x1, y1 = truth.boxes.T[..., None]
    x, y = truth.keypoints[..., 0] - (x0 + x1) / 2, truth.keypoints[..., 1] - (y0 + y1) / 2
    return np.asarray((x + 1j * y) / np.hypot(x1 - x0, y1 - y0) * is_labelled(truth.keypoints))


def _concentration(directions: NDArray[np.complex128]) -> float:
    """1 if (N, ...) directions are the same in all N objects, and near 0 if they are random."""
    return float(np.abs(directions.sum(axis=0)).sum() / max(np.abs(directions).sum(), 1e-9))
