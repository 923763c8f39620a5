"""Masks, against pycocotools."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import boxwood
from boxwood.data.formats.writing import open_results
from boxwood.io.drawing import draw_detections
from boxwood.metrics import score
from boxwood.structures import masks
from boxwood.structures.affine import Affine
from boxwood.structures.detections import Annotations, Detections
from boxwood.structures.outlines import Polygons, RunLengths

SIZE = WIDTH, HEIGHT = 23, 17
bitmaps = arrays(bool, (HEIGHT, WIDTH))
corners = st.tuples(st.floats(-5, 28, width=16), st.floats(-5, 22, width=16))
rings = st.lists(corners, min_size=3, max_size=7).map(lambda ring: sum(ring, ()))


def encoded(bitmap):
    return coco_mask.encode(np.asfortranarray(bitmap, np.uint8))


def to_run_lengths(bitmap):
    return RunLengths(*bitmap.shape, encoded(bitmap)["counts"].decode())


@settings(max_examples=300)
@given(st.lists(rings, min_size=1, max_size=3))
def test_polygons_fill_as_in_pycocotools(outline):
    expected = coco_mask.merge(coco_mask.frPyObjects([*map(list, outline)], HEIGHT, WIDTH))
    edges = masks.edges_of(Polygons(tuple(outline)), SIZE)
    filled = RunLengths(HEIGHT, WIDTH, masks.counts_of(edges, SIZE))
    np.testing.assert_array_equal(filled, coco_mask.decode(expected))


@given(bitmaps, bitmaps)
def test_runs_give_the_pixels_areas_and_text(first, second):
    a, b = (masks.edges_of(to_run_lengths(one), SIZE) for one in (first, second))
    np.testing.assert_array_equal(to_run_lengths(first), first)
    np.testing.assert_array_equal(masks.window(a, HEIGHT, (2, 3, 9, 15)), first[3:15, 2:9])
    assert (masks.area(a), masks.shared_area(a, b)) == (first.sum(), (first & second).sum())
    x, y, width, height = coco_mask.toBbox(encoded(first))
    assert masks.extent(a, HEIGHT) == (x, y, x + width, y + height)
    assert (
        RunLengths(HEIGHT, WIDTH, masks.counts_of(a, SIZE)).as_coco()["counts"]
        == to_run_lengths(first).counts
    )


def test_a_box_mask_keeps_its_shape_when_moved_and_mirrored():
    y, x = np.indices((100, 120))
    triangle = (x >= 20) & (y < 80) & (x - 10 <= y)
    box_mask = masks.BoxMask.of(to_run_lengths(triangle), np.array([20.0, 10, 90, 80]), (120, 100))
    expected = triangle[:, ::-1].repeat(2, axis=0).repeat(2, axis=1)[:150]
    moved = np.asarray(masks.transform_outline(box_mask, Affine((-2, 2), (240, 0), (240, 150))))
    assert (moved != expected).sum() < 0.03 * expected.sum()


def test_a_hundred_masks_of_a_huge_image_stay_small():
    boxes = np.array([(50.0 * n, 30 * n, 50 * n + 300, 30 * n + 400) for n in range(100)])
    full = np.full((28, 28), 255, np.uint8)
    runs = [masks.BoxMask(full, box, (5472, 3648)).runs for box in boxes]
    assert {one[1::2].sum() for one in runs} == {300 * 400}
    assert sum(one.nbytes for one in runs) < 1e6


def test_masks_are_drawn():
    bitmap = np.zeros((60, 60), bool)
    bitmap[30:40, 20:30] = True
    found = Detections([(5, 20, 55, 55)], [0.9], [0], (to_run_lengths(bitmap),))
    drawn = np.asarray(draw_detections(np.zeros((60, 60, 3), np.uint8), found, ["a"]))
    np.testing.assert_array_equal(drawn[24:50, 10:50].any(axis=2), bitmap[24:50, 10:50])


def test_objects_without_outlines_leave_masks_unscored():
    found = Detections([(0, 0, 5, 5)], [0.9], [0], (to_run_lengths(np.ones((5, 5), bool)),))
    scores = score([Annotations.of([(0, 0, 5, 5)])], [found], ["a"])
    assert (scores.ap, scores.mask_ap) == (pytest.approx(1), None)
    assert "Masks are not scored" in scores.notes[0]


def test_mask_ap_is_pycocotools_on_real_outlines_and_crowds(shared_data, tmp_path):
    [labels] = (shared_data / "coco_mini" / "annotations").glob("*val*.json")
    data, truth, rng = boxwood.read_dataset(labels), COCO(labels), np.random.default_rng(0)
    written = tmp_path / "found.json", tmp_path / "again.jsonl"
    with (
        open_results(written[0], data.classes) as first,
        open_results(written[1], data.classes) as second,
    ):
        for sample in data:
            own, size = sample.truth, (sample.width, sample.height)
            box_masks = tuple(
                masks.transform_outline(
                    masks.BoxMask.of(outline, box, size), Affine((1, 1), rng.normal(0, 3, 2), size)
                )
                for outline, box in zip(own.outlines or (), own.boxes, strict=True)
            )
            for writer in first, second:
                writer.write(
                    sample.name, Detections(own.boxes, own.areas % 1, own.labels, box_masks)
                )
    rows = json.loads(written[0].read_text())
    rows = [row | {"category_id": data.class_ids[row["category_name"]]} for row in rows]
    oracle = COCOeval(truth, truth.loadRes(rows), "segm")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    figures = boxwood.evaluate(written[1], data).figures
    assert 0.2 < figures["mask_ap"] < 0.8
    assert [figures[f"mask_ap{n}"] for n in ("", 50, 75)] == pytest.approx(
        oracle.stats[:3], abs=1e-9
    )
