"""What `detect` and `track` give for a model with masks, rotated boxes or key points."""

import csv
import json
import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from bars import LENGTH, SHAPES, SIZE, SKELETON, WIDTH, bar_detector, bar_image
from PIL import Image

import boxwood
from boxwood.cli.training import _echo_ranking
from boxwood.comparison.results import Ranking
from boxwood.comparison.scoring import BootstrapScores
from boxwood.data.dataset import Dataset, Sample
from boxwood.errors import UsageError
from boxwood.io.drawing import class_colour, keypoint_colour, mask_colours
from boxwood.structures.detections import Annotations
from boxwood.structures.keypoints import Skeleton
from boxwood.tasks import TASKS

BOX_COLUMNS = ["file_name", "class", "score", "x0", "y0", "x1", "y1", "frame", "time"]
CAP = 160 + 50 * np.cos(np.pi / 6), 128 + 50 * np.sin(np.pi / 6)


@pytest.fixture
def folder(tmp_path):
    """A blank image comes first, so it decides the columns. The last bar is cut by the edge."""
    (tmp_path / "in").mkdir()
    for name, rgb in ("a", bar_image() * 0), ("b", bar_image()), ("c", bar_image((20, 100), 0)):
        Image.fromarray(rgb).save(tmp_path / "in" / f"{name}.png")
    return tmp_path / "in"


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("shape", ["masks", "rotated_boxes"])
def test_csv_and_pandas_have_measurements_in_millimetres(shape, folder, tmp_path):
    out = tmp_path / "found.csv"
    results = list(boxwood.detect(folder, bar_detector(shape), out=out, pixel_size=0.5))
    table = pd.read_csv(out)
    sizes = table.loc[0, ["area_mm2", "length_mm", "width_mm"]].to_numpy(float)
    np.testing.assert_allclose(sizes, (LENGTH * WIDTH / 4, LENGTH / 2, WIDTH / 2), rtol=0.01)
    assert table.angle_deg[0] == pytest.approx(30, abs=0.5)
    assert table.at_edge.tolist() == [False, True]
    assert all(list(one.to_pandas()) == list(table) for one in results)
    assert results[1].measure().length == pytest.approx(LENGTH / 2, rel=0.01)
    assert results[1].measure(pixel_size=2).length == pytest.approx(LENGTH * 2, rel=0.01)


def test_boxes_alone_are_measured_only_with_a_pixel_size(folder, tmp_path):
    out = tmp_path / "found.csv"
    boxwood.detect(folder, bar_detector(), out=out, pixel_size=1).finish()
    cut = rows_of(out)[1]
    assert (cut["length_mm"], cut["angle_deg"], cut["at_edge"]) == ("80.0", "", "True")
    boxwood.detect(folder, bar_detector(), out=out).finish()
    assert list(rows_of(out)[0]) == BOX_COLUMNS


def test_the_far_edges_count_too():
    found = bar_detector().detect(bar_image((160, SIZE[1] - 5), 0))
    assert found.measure().at_edge.tolist() == [True]


@pytest.mark.parametrize("suffix", [".csv", ".json", ".jsonl"])
def test_a_second_run_replaces_the_file(suffix, folder, tmp_path):
    out = tmp_path / f"found{suffix}"
    boxwood.detect(folder, bar_detector(*SHAPES), out=out, pixel_size=1).finish()
    boxwood.detect(folder, bar_detector(*SHAPES), out=out).finish()
    assert "length_px" in out.read_text()
    if suffix == ".json":  # as pycocotools reads them
        assert json.loads(out.read_text())[0]["keypoints"][:3] == pytest.approx([*CAP, 1], abs=0.5)


def test_key_points_are_found_by_name(folder, tmp_path):
    model = bar_detector("keypoints")
    boxwood.detect(folder, model, out=tmp_path / "found.csv").finish()
    row = rows_of(tmp_path / "found.csv")[0]
    assert float(row["keypoint_=cap_y"]) == pytest.approx(CAP[1], abs=0.5)
    found = pickle.loads(pickle.dumps(model.detect(bar_image())))
    tracker = boxwood.Tracker()
    tracked = [tracker.update(found, time / 30).found for time in range(10)][-1]
    for objects in found, tracked:
        assert objects[0].keypoint("=cap") == pytest.approx((*CAP, 1), abs=0.5)
    with pytest.raises(UsageError, match="Choose from: =cap, tail"):
        found[0].keypoint("nose")


def test_a_rotated_box_is_drawn_in_place_of_the_upright_one():
    found = bar_detector("rotated_boxes", "keypoints").detect(bar_image())
    drawing = found.draw()
    y, x = np.nonzero((np.asarray(drawing) == class_colour(0)).all(axis=2))
    across = abs((y - 128) * np.cos(np.pi / 6) - (x - 160) * np.sin(np.pi / 6))
    is_caption = y < found.boxes[0, 1]
    assert WIDTH / 2 - 1 < across[~is_caption].max() < WIDTH / 2 + 3
    assert y[is_caption].max() > found.boxes[0, 1] - 3
    assert drawing.getpixel((160, 128)) == class_colour(0)  # the skeleton's edge
    dots = [drawing.getpixel((int(x), int(y))) for x, y, _ in found.keypoints[0]]
    assert dots == [keypoint_colour(0), keypoint_colour(1)]
    unsure = replace(found, keypoints=found.keypoints * (1, 1, 0.1)).draw()
    assert unsure.getpixel((160, 128)) == (255, 255, 255)


def test_masks_that_touch_have_different_colours():
    rows, columns = np.indices((10, 10)).reshape(2, -1)
    colours = np.reshape(
        mask_colours(5.0 * np.c_[columns, rows, columns + 1, rows + 1]), (10, 10, 3)
    )
    assert np.diff(colours, axis=0).any(axis=2).all()
    assert np.diff(colours, axis=1).any(axis=2).all()


@pytest.mark.parametrize("degrees", [-80, -30, 0, 60])
def test_a_crop_is_upright_and_not_mirrored(degrees):
    rgb = bar_image(degrees=degrees)
    below = np.array([-np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    found = bar_detector("rotated_boxes").detect(rgb)
    x, y = ((160, 128) + 7 * below).astype(int)
    rgb[y - 2 : y + 3, x - 2 : x + 3] = 0, 0, 255
    crop = np.asarray(found.crop(rgb)[0]) > 127
    assert crop.shape == (WIDTH, LENGTH, 3)
    assert crop[2:-2, 2:50].all()
    assert (crop[2:-2, -18:-2] == (True, False, False)).all()
    assert crop[WIDTH // 2 + 7, LENGTH // 2].tolist() == [False, False, True]


def test_blurring_covers_a_rotated_box_that_is_larger_than_the_box():
    rgb = bar_image()
    found = bar_detector("rotated_boxes").detect(rgb)
    rgb[::2] = 0
    blurred = np.asarray(replace(found, boxes=np.array([(150, 120, 170, 136)])).blur(rgb), int)
    assert abs(np.diff(blurred, axis=0)).max() < 40


def test_several_models_keep_each_others_shapes(folder, tmp_path):
    other = Skeleton(("head", "tail"))
    models = [
        bar_detector(score=9),
        bar_detector("masks", "keypoints"),
        bar_detector("rotated_boxes", "keypoints", name="rod", score=1, skeleton=other),
    ]
    _, found, _ = boxwood.detect(folder, models, out=tmp_path / "found.csv", draw=tmp_path / "d")
    assert found.names == ["bar", "rod"]
    np.testing.assert_allclose(found.measure().width, WIDTH, rtol=0.02)
    assert found[0].keypoint("=cap") == found[1].keypoint("head")
    bar, rod, *_ = rows_of(tmp_path / "found.csv")
    assert (bar["keypoint_head_x"], rod["keypoint_=cap_x"]) == ("", "")


def test_a_region_keeps_the_shapes_of_the_objects_in_it(folder):
    results = list(boxwood.detect(folder, bar_detector(*SHAPES), ignore=[0, 0, 80, 256]))
    assert [len(one.measure().area) for one in results] == [0, 1, 0]


@pytest.mark.parametrize("lookahead", [0, 2])
def test_tracks_have_shapes_from_an_empty_frame_through_a_gap_and_a_resize(lookahead, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(16):
        image = Image.fromarray(bar_image((130 + 2 * number, 128)) * (number not in (0, 9)))
        image = image.resize((640, 512)) if number >= 13 else image
        image.save(tmp_path / "in" / f"{number:02}.png")
    options = {"fps": 30, "lookahead": lookahead, "out": tmp_path / "tracks.csv"}
    model = bar_detector(*SHAPES)
    results = list(boxwood.track(tmp_path / "in", model, draw=tmp_path / "drawn", **options))
    boxwood.track(tmp_path / "in", model, **options).finish()
    table = pd.read_csv(tmp_path / "tracks.csv").set_index("frame", drop=False).loc[8:]
    scales = 1 + (table.frame >= 13)
    assert table.frame.tolist() == list(range(8, 16))
    np.testing.assert_allclose(table.length_px / scales, LENGTH, rtol=0.03)
    np.testing.assert_allclose(table.rotated_x / scales, 130 + 2 * table.frame, atol=2)
    assert list(results[0].to_pandas()) == list(table)
    assert results[9][0].keypoint("=cap")[:2] == pytest.approx((CAP[0] - 12, CAP[1]), abs=2)
    assert results[-1].image_size == (640, 512)


def test_supervision_gets_corners_and_key_points():
    found = bar_detector(*SHAPES).detect(bar_image(degrees=0))
    corners = [[(100, 116), (220, 116), (220, 140), (100, 140)]]
    np.testing.assert_allclose(found.to_supervision().data["xyxyxyxy"], corners)
    found.keypoints[0, 1, 2] = 0.25
    points = found.to_supervision_keypoints()
    assert points.xy.tolist() == [[[210, 128], [0, 0]]]
    assert points.keypoint_confidence.tolist() == [[1, 0.25]]


def labelled_at(centre, folder):
    found = bar_detector(*SHAPES).detect(bar_image(centre))
    truth = Annotations.from_table(found, flags=np.zeros(1, np.uint8))
    sample = Sample("b.png", folder / "b.png", *SIZE, truth)
    return Dataset(folder, "coco", ("bar",), (sample,), skeleton=SKELETON)


def test_a_comparison_shows_mask_ap_for_the_models_that_have_it(folder, capsys):
    task, data = TASKS["detect"], labelled_at((160, 128), folder)
    models = {"outlined": bar_detector("masks"), "boxed": bar_detector()}
    scores = {name: BootstrapScores.of(task.evaluate_model(m, data)) for name, m in models.items()}
    _echo_ranking(Ranking(1, "ap", {**task.metrics, **task.other_metrics}, scores), {})
    table = capsys.readouterr().out
    assert re.search(r"AP50 +mask AP +mask AP50 +gap", table)
    assert re.search(r"outlined( +1.000){4}", table)
    assert re.search(r"boxed( +1.000){2} +- +- ", table)


def test_the_reports_gallery_draws_both_objects_shapes(folder, tmp_path):
    data = labelled_at((160, 160), folder)
    boxwood.evaluate(bar_detector(*SHAPES), data, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    drawn = set(re.findall(r'<path class="(truth|found) (\w+)" d="M', page))
    assert drawn == {
        (side, kind) for side in ("truth", "found") for kind in ("mask", "line", "dot")
    }
    assert "Mask mAP50" in page
