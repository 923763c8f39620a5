"""Seeded random shapes come back from every format that holds them, and from pycocotools."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import ndimage

import boxwood
from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.predictions import read_predictions
from boxwood.data.formats.stored_detections import read_stored_detections
from boxwood.data.formats.writing import open_results
from boxwood.errors import LabelError
from boxwood.structures import masks, rotated
from boxwood.structures.detections import Annotations, Detections
from boxwood.structures.keypoints import Skeleton
from boxwood.structures.outlines import RunLengths

SIZE = WIDTH, HEIGHT = 200, 90
SKELETON = Skeleton(("left <eye>", "right <eye>", 'né "tip"'), ((0, 2), (1, 2)))
HOLDERS = {
    "masks": ["coco", "voc", "yolo", "cvat", "labelme", "label-studio", "masks"],
    "rotated_boxes": ["coco", "voc", "yolo", "cvat", "labelme", "label-studio", "dota"],
    "keypoints": ["coco", "yolo", "cvat", "labelme", "label-studio"],
}


def random_mask(rng, left):
    """Blobs with holes, in a band of their own."""
    pixels = np.zeros((HEIGHT, WIDTH), bool)
    pixels[:, left : left + 50] = ndimage.gaussian_filter(rng.normal(size=(HEIGHT, 50)), 3) > 0
    edges = np.flatnonzero(np.diff(pixels.ravel("F"), prepend=False, append=False))
    return RunLengths(HEIGHT, WIDTH, masks.counts_of(edges, SIZE)), masks.extent(edges, HEIGHT)


def random_truth(rng, shapes):
    turned = rotated.canonical(rng.uniform((0, 0, 30, 8, -90), (*SIZE, 60, 25, 90), (4, 5)))
    turned[0, 4] = 0
    boxes = rotated.enclosing_boxes(turned).clip(0, SIZE * 2)
    fields = {"rotated_boxes": turned} if "rotated_boxes" in shapes else {}
    if "masks" in shapes:
        fields["outlines"], boxes = zip(*(random_mask(rng, 50 * n) for n in range(4)), strict=True)
        boxes = np.array(boxes, float)
    if "keypoints" in shapes:
        places = rng.uniform(boxes[:, None, :2], boxes[:, None, 2:], (4, 3, 2))
        scores = np.array([(1, 1, 1), (0, 1, 0.5), (0, 0, 0), (0.5, 0, 0)])
        fields["keypoints"] = np.dstack([places * (scores > 0)[..., None], scores])
    return replace(Annotations.of(boxes, [0, 0, 1, 1]), **fields)


def random_set(folder, *shapes):
    rng, samples = np.random.default_rng(0), []
    folder.mkdir()
    for name in "a.png", "b.png":
        Image.fromarray(rng.integers(0, 255, (HEIGHT, WIDTH, 3), np.uint8)).save(folder / name)
        samples.append(Sample(name, folder / name, *SIZE, random_truth(rng, shapes)))
    splits = {"train": (samples[0],), "val": (samples[1],)}
    skeleton = SKELETON if "keypoints" in shapes else None
    return Dataset(folder, "coco", ("bolt", "nut"), tuple(samples), splits, skeleton=skeleton)


def pixels(outline):
    return masks.window(masks.edges_of(outline, SIZE), HEIGHT, (0, 0, *SIZE))


def assert_same(data, found, to):
    assert (found.format, found.classes) == (to, data.classes)
    assert found.shape_counts() == data.shape_counts()
    assert {one.kind for one in boxwood.check(found).problems} <= {"clipped box"}
    for split, (sample,) in data.splits.items():
        old, new = sample.truth, found.splits[split][0].truth
        np.testing.assert_allclose(new.boxes, old.boxes, atol=1e-4)
        assert new.labels.tolist() == old.labels.tolist()
        for before, after in zip(old.outlines or (), new.outlines or (), strict=True):
            # A polygon cuts the corners of pixels, and COCO rounds it.
            tolerance = 0.01 * np.sum(before) if to in ("yolo", "voc") else 0
            assert (pixels(after) != np.asarray(before)).sum() <= tolerance
        if old.rotated_boxes is not None:
            np.testing.assert_allclose(new.rotated_boxes, old.rotated_boxes, atol=1e-4)
        if old.keypoints is not None:
            assert found.skeleton.names == SKELETON.names
            assert found.skeleton.edges == (SKELETON.edges if to in ("coco", "cvat") else ())
            scores = old.keypoints[..., 2]
            scores = np.ceil(scores) if to == "label-studio" else scores
            np.testing.assert_allclose(new.keypoints, np.dstack([old.keypoints[..., :2], scores]))


@pytest.mark.parametrize(("shape", "to"), [(s, to) for s in HOLDERS for to in HOLDERS[s]])
def test_one_shape(tmp_path, shape, to):
    data = random_set(tmp_path / "in", shape)
    boxwood.convert(data, tmp_path / "out", to)
    assert_same(data, boxwood.read_dataset(tmp_path / "out"), to)


@pytest.mark.parametrize("to", ["coco", "cvat", "labelme", "label-studio"])
def test_every_shape_on_one_object(tmp_path, to):
    data = random_set(tmp_path / "in", *HOLDERS)
    boxwood.convert(data, tmp_path / "out", to)
    assert_same(data, boxwood.read_dataset(tmp_path / "out"), to)


@pytest.mark.parametrize("to", ["yolo", "voc", "dota", "masks", "csv", "mot"])
def test_a_shape_is_kept_or_counted(tmp_path, to):
    data = random_set(tmp_path / "in", *HOLDERS)
    lost = boxwood.convert(data, tmp_path / "out", to)
    kept = boxwood.read_dataset(tmp_path / "out").shape_counts()
    for shape, noun in zip(HOLDERS, ["masks", "rotated boxes", "key points"], strict=True):
        counted = sum(count for loss, count in lost.items() if loss.startswith(noun))
        assert kept.get(shape, 0) + counted == data.shape_counts()[shape]


def detections(truth):
    return Detections.from_table(truth, scores=np.linspace(0.9, 0.6, len(truth)))


def write_results(path, data):
    with open_results(path, data.classes) as results:
        for frame, sample in enumerate(data):
            video = {"frame": frame} if path.stem == "video" else {}
            results.write("v.mp4" if video else sample.name, detections(sample.truth), **video)
    return path


@pytest.mark.parametrize("kind", ["keypoints", "segm"])
def test_pycocotools_reads_the_labels_and_the_results(tmp_path, kind):
    data = replace(random_set(tmp_path / "in", *HOLDERS), splits={})
    boxwood.convert(data, tmp_path / "out", "coco")
    truth = COCO(tmp_path / "out/annotations/instances_default.json")
    if kind == "keypoints":  # an object without any is not scored
        data = data.subset(replace(s, truth=s.truth[s.truth.has_shape(kind)]) for s in data)
    results = truth.loadRes(str(write_results(tmp_path / "found.json", data)))
    scorer = COCOeval(truth, results, kind)
    scorer.params.kpt_oks_sigmas = np.full(3, 0.001)
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert scorer.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".csv"])
def test_saved_detections_keep_their_shapes(tmp_path, suffix):
    data = random_set(tmp_path / "in", *HOLDERS)
    by_name, _ = read_predictions(write_results(tmp_path / f"found{suffix}", data), data)
    by_frame = read_stored_detections(write_results(tmp_path / f"video{suffix}", data)).by_frame
    for frame, sample in enumerate(data):
        for found in by_name[sample.name], by_frame[frame]:
            np.testing.assert_allclose(found.rotated_boxes, sample.truth.rotated_boxes, atol=1e-3)
            np.testing.assert_allclose(found.keypoints, sample.truth.keypoints, atol=1e-3)
            assert suffix == ".csv" or np.array_equal(found.masks, sample.truth.outlines)


def test_coco_results_of_key_points_need_no_box(tmp_path):
    data, path = random_set(tmp_path / "in", "keypoints"), tmp_path / "found.json"
    row = {"file_name": "a.png", "category_name": "nut", "score": 1}
    path.write_text(json.dumps([row | {"keypoints": [5, 6, 2, 9, 8, 1]}]))
    assert read_predictions(path, data)[0]["a.png"].boxes.tolist() == [[5, 6, 9, 8]]
    path.write_text(json.dumps([row | {"keypoints": [5, 6, 2]}, row | {"bbox": [1, 1, 2, 2]}]))
    with pytest.raises(LabelError, match="some detections have no key points"):
        read_predictions(path, data)
