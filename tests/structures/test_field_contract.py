"""Every per-object field goes through every step that selects, joins or moves objects.

The images show white triangles, so the pixels are the oracle. A new field needs a row in
`OUTPUTS` and in `CHECKS`, and nothing else.
"""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import boxwood
from boxwood.data.dataset import Dataset, Sample
from boxwood.data.project.dataset import proposed_boxes
from boxwood.data.tile_cache import AnnotatedImage, TileCache
from boxwood.data.transforms import random_resize_flip, reflect_pad
from boxwood.labelling.active_learning import propose
from boxwood.learning.calibration import PlattScaling
from boxwood.models.card import ModelCard
from boxwood.models.ensemble import merge_detections
from boxwood.models.letterbox import Letterbox
from boxwood.models.settings import DetectorSettings
from boxwood.nn.loader import CropSampler
from boxwood.structures import masks
from boxwood.structures.affine import Affine
from boxwood.structures.detections import Annotations, Detections
from boxwood.structures.keypoints import Skeleton
from boxwood.structures.outlines import Polygons
from boxwood.structures.tiling import Tiling

SIDE = 48
CORNERS = [(20, 30), (150, 100), (250, 170)]
SKELETON = Skeleton(("inside", "outside"))
UNIT_BOX = np.array([0, 0, 1, 1])
TRIANGLE = np.tri(SIDE, dtype=bool)  # no flip leaves it as it is


def scene(shift=0, scale=1):
    rgb = np.zeros((256, 384, 3), np.uint8)
    for x, y in CORNERS:
        rgb[y : y + SIDE, x + shift : x + shift + SIDE][TRIANGLE] = 255
    return rgb.repeat(scale, axis=0).repeat(scale, axis=1)


def check_mask(outline, box, white):
    height, width = white.shape
    mask = masks.window(masks.edges_of(outline, (width, height)), height, (0, 0, width, height))
    x0, y0, x1, y1 = np.rint(box).astype(int).clip(0)
    expected = np.zeros_like(white)
    expected[y0:y1, x0:x1] = white[y0:y1, x0:x1]
    assert (mask & expected)[y0:y1, x0:x1].sum() > 0.8 * (mask | expected)[y0:y1, x0:x1].sum()


def check_rotated_box(rotated_box, box, white):
    """It lies along the triangle's long side, so its ends are at the two sharp corners."""
    centre, (width, _, degrees) = rotated_box[:2], rotated_box[2:]
    along = 0.42 * width * np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    assert width == pytest.approx(np.hypot(*(box[2:] - box[:2])), rel=0.1)
    assert is_near_white(centre + along, white)
    assert is_near_white(centre - along, white)


def check_keypoints(keypoints, box, white):
    """They are the right-angled corner, a little inside it, and the black corner opposite."""
    inside, outside = keypoints[:, :2]
    assert is_near_white(inside, white)
    assert not is_near_white(outside, white)
    np.testing.assert_allclose((inside + outside) / 2, (box[:2] + box[2:]) / 2, atol=3)


def is_near_white(point, white):
    x, y = point.astype(int)
    return white[max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3].any()


def rotated_box_in(box):
    sides = np.subtract(box[2:], box[:2])
    return [*(box[:2] + sides / 2), np.hypot(*sides), 4, 45]


def keypoints_in(box):
    corners = box[:2] + np.subtract(box[2:], box[:2]) * [(0.1, 0.9), (0.9, 0.1)]
    return np.c_[corners, (1, 1)]


def check_area(area, box, white):
    assert area == pytest.approx(np.prod(box[2:] - box[:2]) / 2, rel=0.1)


def check_track(track, box, white):
    assert track in (7, 8, 9)


# By name, a network's output for one object, from its box and the pixels within it.
OUTPUTS = {
    "masks": lambda box, pixels: np.asarray(Image.fromarray(pixels).resize((56, 56)), float),
    "rotated_boxes": lambda box, pixels: rotated_box_in(box),
    "keypoints": lambda box, pixels: keypoints_in(box),
}
# By key, a check of one object's value against its box and the image's white pixels.
CHECKS = {
    "segmentation": check_mask,
    "rotated_box": check_rotated_box,
    "keypoints": check_keypoints,
    "area": check_area,
    "track": check_track,
}
REQUIRED = {"box", "score", "class", "flag"}
DETECTED = {one.key for one in Detections.schema().values()} - REQUIRED
LABELLED = {one.key for one in Annotations.schema().values()} - REQUIRED


def check(objects, rgb, keys, count=None):
    columns = {one.key: values for _, one, values in objects.fields()}
    assert count in (None, len(objects))
    for key in keys:
        for value, box in zip(columns[key], objects.boxes, strict=True):
            CHECKS[key](value, box, rgb[..., 1] > 160)


@dataclass
class TriangleBackend:
    tiling: Tiling = field(default_factory=Tiling)
    settings: DetectorSettings = field(default_factory=DetectorSettings)
    input = Letterbox(320, 320)

    def predict(self, rgb, size_range):
        padded, to_image = self.input.apply(rgb)
        white = padded[..., 1] > 160
        slices = ndimage.find_objects(ndimage.label(white)[0])
        outputs = {
            "boxes": np.reshape([(x.start, y.start, x.stop, y.stop) for y, x in slices], (-1, 4)),
            "scores": np.full(len(slices), 5.0),
            "labels": np.zeros(len(slices)),
        }
        for name, output in OUTPUTS.items():
            pairs = zip(outputs["boxes"], slices, strict=True)
            rows = [output(box, white[place]) for box, place in pairs]
            outputs[name] = np.reshape(rows, (len(rows), *np.shape(output(UNIT_BOX, TRIANGLE))))
        return Detections.from_network(outputs, self.input.size).transform(to_image)


def detector(**options):
    calibrations = (PlattScaling(1.0, 0.0, 0.5),)
    card = ModelCard("mask-rcnn", ("triangle",), calibrations, skeleton=SKELETON)
    return boxwood.Detector(TriangleBackend(**options), card)


@pytest.fixture
def sample(tmp_path):
    Image.fromarray(scene()).save(tmp_path / "a.png")
    boxes = [(x, y, x + SIDE, y + SIDE) for x, y in CORNERS]
    truth = replace(
        Annotations.of(boxes),
        rotated_boxes=np.array([rotated_box_in(box) for box in boxes]),
        keypoints=np.array([keypoints_in(box) for box in boxes]),
        areas=np.full(3, SIDE**2 / 2),
        outlines=tuple(Polygons(((x, y, x + SIDE, y + SIDE, x, y + SIDE),)) for x, y in CORNERS),
        tracks=np.array([7, 8, 9]),
    )
    return Sample("a.png", tmp_path / "a.png", 384, 256, truth)


def test_every_field_has_a_check():
    assert set(CHECKS) == DETECTED | LABELLED


@pytest.mark.parametrize(
    ("tiling", "scale"), [(Tiling(), 1), (Tiling(192, 96), 1), (Tiling(192, 96), 2)]
)
def test_letterboxes_and_tiles(tiling, scale):
    rgb = scene(scale=scale)
    check(detector(tiling=tiling).detect(rgb), rgb, DETECTED, 3)


def test_joining_fills_in_what_a_part_lacks(sample):
    joined = Annotations.concatenate([Annotations.of([(0, 0, 4, 5)]), sample.truth])
    assert (joined.areas[0], joined.outlines[0], joined.tracks[0]) == (20, None, -1)
    check(joined[1:], scene(), LABELLED, 3)
    plain = Detections([(0, 0, 4, 5)], [0.1], [0])
    merged = merge_detections([plain, detector().detect(scene())], (384, 256))
    check(merged[:3], scene(), DETECTED, 3)
    assert np.asarray(merged.masks[3]).sum() == 20


def test_json_and_flips():
    found = Detections.from_json(json.loads(json.dumps(detector().detect(scene()).to_json())))
    check(found, scene(), DETECTED, 3)
    flipped = found.transform(Affine((-2, -2), (768, 512), (768, 512)))
    check(flipped, scene(scale=2)[::-1, ::-1], DETECTED, 3)


@pytest.mark.parametrize("seed", range(4))
def test_resizing_and_padding(sample, seed):
    view = reflect_pad(AnnotatedImage(scene(), sample.truth), 10)
    view = random_resize_flip(view, (500, 300), np.random.default_rng(seed), mirror=True)
    check(view.truth, view.rgb, LABELLED, 3)


@pytest.mark.parametrize("images", [1, 4])
def test_crops_and_mosaics(sample, images):
    cache = TileCache([sample], tiling=Tiling(256, 96), masks=True)
    letterbox, rng, whole = Letterbox(256, 256), np.random.default_rng(0), 0
    sampler = CropSampler(cache, letterbox, True, (256, 256), 0, 0.3, True, 1, 1, np.ones(1), {})
    for _ in range(10):
        view, _ = sampler.augment(cache.tiles[:1] * images, letterbox.size, rng)
        objects = view.truth[view.truth.is_object]
        is_whole = (
            np.prod(objects.boxes[:, 2:] - objects.boxes[:, :2], axis=1) > 1.9 * objects.areas
        )
        check(objects[is_whole], view.rgb, LABELLED)
        whole += is_whole.sum()
    assert whole >= 10


def test_export(tmp_path):
    model = boxwood.load(Path(__file__).parents[1] / "golden/v2/mask-rcnn.boxwood", threads=1)
    boxwood.export(model, tmp_path / "model.onnx")
    before = model.detect(scene(), threshold=0)[:3]
    after = boxwood.load(tmp_path / "model.onnx", threads=1).detect(scene(), threshold=0)[:3]
    assert len(after) > 0
    assert [name for name, _, _ in after.fields()] == ["boxes", "scores", "labels", "masks"]
    for old, new in zip(before.masks, after.masks, strict=True):
        assert (np.asarray(old) != np.asarray(new)).sum() <= 0.02 * np.asarray(old).sum()


@pytest.mark.parametrize("lookahead", [0, 2])
def test_track_through_a_gap_and_a_change_of_resolution(tmp_path, lookahead):
    frames = [scene(2 * number, 1 + (number >= 14)) for number in range(20)]
    for number, rgb in enumerate(frames):
        Image.fromarray(rgb * np.uint8(number != 9)).save(tmp_path / f"{number:02}.png")
    results = list(boxwood.track(tmp_path, detector(), fps=30, lookahead=lookahead))
    for result, rgb in zip(results[6:], frames[6:], strict=True):
        check(result, rgb, DETECTED, 3)
        assert result.to_record()["detections"][0].keys() >= DETECTED


def test_label_and_convert(sample, tmp_path):
    labelled = boxwood.label(sample.path, detector(), tmp_path / "labelled")
    check(labelled.samples[0].truth, scene(), DETECTED, 3)
    boxwood.convert(labelled, tmp_path / "coco", "coco")
    check(boxwood.read_dataset(tmp_path / "coco").samples[0].truth, scene(), DETECTED, 3)


@pytest.mark.parametrize(("to", "lost"), [("coco", set()), ("cvat", {"area"})])
def test_convert(sample, tmp_path, to, lost):
    boxwood.convert(
        Dataset(tmp_path / "in", "coco", ("triangle",), (sample,), skeleton=SKELETON),
        tmp_path / "out",
        to,
    )
    check(boxwood.read_dataset(tmp_path / "out").samples[0].truth, scene(), LABELLED - lost, 3)


def test_the_studios_proposals():
    boxes = proposed_boxes(propose(detector(), scene()).found, [5])
    assert [box.class_id for box in boxes] == [5] * 3
    for box in boxes:
        check_mask(box.outline.shape((384, 256)), box.box, scene()[..., 1] > 160)
