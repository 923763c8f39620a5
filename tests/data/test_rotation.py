"""Rotations and flips of training crops. The pixels are the oracle."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.rotation import Rotation, choose_rotation
from boxwood.data.tile_cache import AnnotatedImage, TileCache
from boxwood.data.transforms import crop_to_image
from boxwood.models.letterbox import Letterbox
from boxwood.structures import rotated
from boxwood.structures.detections import Annotations
from boxwood.structures.keypoints import Skeleton


def labelled(degrees):
    """Bars with a key point near each end of one long side."""
    shapes = np.array([(80, 60, 60, 24, one) for one in degrees], float)
    inner = rotated.corners(shapes * (1, 1, 0.7, 0.3, 1))[:, :2]
    return replace(
        Annotations.of(rotated.enclosing_boxes(shapes)),
        rotated_boxes=rotated.canonical(shapes),
        keypoints=np.dstack([inner, np.ones((len(shapes), 2))]),
    )


@pytest.mark.torch
@pytest.mark.parametrize("rotation", Rotation)
def test_shapes_follow_the_pixels(tmp_path, rotation):
    from boxwood.nn.loader import CropSampler

    truth, image = labelled([25]), Image.new("RGB", (160, 120))
    draw = ImageDraw.Draw(image)
    draw.polygon((rotated.corners(truth.rotated_boxes) - 0.5).ravel().tolist(), (0, 255, 0))
    draw.circle(truth.keypoints[0, 0, :2].tolist(), 4, (255, 255, 0))
    image.save(tmp_path / "a.png")
    cache = TileCache([Sample("a.png", tmp_path / "a.png", 160, 120, truth)])
    sampler = CropSampler(
        cache, Letterbox(160, 128), True, (192, 160), 0, 0.2, True, 0, 1, np.ones(1), {}
    )
    sampler = replace(sampler, rotation=rotation, mirrored_order=(1, 0))
    rng, marked = np.random.default_rng(0), set()
    for _ in range(12):
        view, _ = sampler.augment(cache.tiles, (192, 160), rng)
        points = np.argwhere(view.rgb[..., 1] > 160)[:, ::-1] + 0.5
        (shape,), (keypoints,) = view.truth.rotated_boxes, view.truth.keypoints[..., :2]
        np.testing.assert_allclose(shape[:2], points.mean(axis=0), atol=1)
        np.testing.assert_allclose(view.truth.boxes[0], [*points.min(0), *points.max(0)], atol=3)
        x, y = np.linalg.eigh(np.cov(points.T)).eigenvectors[:, 1]
        assert np.cos(2 * (np.arctan2(y, x) - np.radians(shape[4]))) > 0.99
        # A flip swaps the points, so they always run clockwise round the centre.
        (x0, y0), (x1, y1) = keypoints - shape[:2]
        assert x0 * y1 - y0 * x1 > 0
        (row,) = [n for n, (x, y) in enumerate(keypoints.astype(int)) if view.rgb[y, x, 0] > 160]
        marked.add(row)
    assert marked == {0, 1}


@pytest.mark.parametrize(
    ("degrees", "dropped", "expected"),
    [
        (range(0, 360, 20), "keypoints", Rotation.ANY),
        (range(-15, 15), "keypoints", Rotation.TILT),
        (range(0, 360, 20), "rotated_boxes", Rotation.QUARTER_TURNS),
        (range(-15, 15), "rotated_boxes", Rotation.NONE),
    ],
)
def test_objects_with_a_usual_way_up_are_not_turned_over(tmp_path, degrees, dropped, expected):
    sample = Sample("a", tmp_path, 160, 120, replace(labelled(degrees), **{dropped: None}))
    data = Dataset(tmp_path, "yolo", ("bar",), (sample,))
    assert choose_rotation(data, tuple(data.shape_counts())) is expected


@pytest.mark.parametrize(
    ("names", "stated", "expected"),
    [
        (("nose", "left_eye", "right_eye"), (), (0, 2, 1)),
        (("L ear", "tail", "R ear"), (0, 1, 2), (2, 1, 0)),
        (("topLeft", "topRight", "bottomRight", "bottomLeft"), (), (1, 0, 3, 2)),
        (("0", "1", "2"), (1, 0, 2), (1, 0, 2)),
        (("cap", "tail"), (), (0, 1)),
        (("0", "1", "2", "3"), (0, 1, 2, 3), None),
    ],
)
def test_the_order_of_key_points_in_a_mirror_image(names, stated, expected):
    assert Skeleton(names, flip_indices=stated).mirrored_order() == expected


def test_only_a_cut_by_the_crop_takes_an_objects_rotated_box():
    """The first reaches past the image's edge as it was labelled, and the crop cuts the second."""
    shapes = np.array([(10, 30, 60, 20, 20), (90, 30, 60, 20, 20), (50, 70, 60, 20, 20)], float)
    boxes = rotated.enclosing_boxes(shapes).clip(min=0)
    truth = replace(Annotations.of(boxes), rotated_boxes=shapes)
    cropped = crop_to_image(AnnotatedImage(np.zeros((100, 100, 3), np.uint8), truth)).truth
    assert cropped.is_object.all()
    assert cropped.has_shape("rotated_boxes").tolist() == [True, False, True]
