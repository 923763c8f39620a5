"""What a file holds is learnt from all of it, and what is not used is said."""

import json
import logging
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelled import BOX, IMAGE, kinds, lay_out, mask_of
from PIL import Image

import boxwood
from boxwood.data.formats.reading import read_dataset
from boxwood.data.label_checks import unused_labels
from boxwood.errors import LabelError

IMAGES = {"a.png": IMAGE, "b.png": IMAGE}


def test_json_lines_whose_columns_come_late(tmp_path):
    empty = {"file_name": "a.png", "objects": {"bbox": [], "category": []}}
    full = {"file_name": "b.png", "objects": {"bbox": [[10, 20, 8, 9]], "category": ["nut"]}}
    text = "\n".join(map(json.dumps, [empty] * 1500 + [full]))
    data = read_dataset(lay_out(tmp_path, IMAGES | {"metadata.jsonl": text}))
    assert data.counts_by_name() == {"nut": 1}


def test_a_table_without_a_header_whose_boxes_come_late(tmp_path):
    text = "a.png,,,,,\n" * 7000 + "b.png,10,20,30,40,nut"
    data = read_dataset(lay_out(tmp_path, IMAGES | {"boxes.csv": text}))
    assert data.find("b.png").truth.boxes.tolist() == [BOX]


def test_a_second_class_that_comes_late_is_not_dropped(tmp_path):
    text = "a.png,cat\n" * 7000 + "b.png,cat,dog"
    with pytest.raises(LabelError, match=r"b.png: has the classes cat, dog"):
        read_dataset(lay_out(tmp_path, IMAGES | {"labels.csv": text}))


def test_yolo_key_points_outside_the_sample_are_no_polygon(tmp_path):
    files = {f"{n:03}.png": (20, 10) for n in range(60)} | {"classes.txt": "nut"}
    files |= {f"{n:03}.txt": "0 .5 .5 .2 .2" for n in range(60)}
    files["001.txt"] = "0 .5 .5 .2 .2 .45 .45 1 .55 .55 1"
    data = read_dataset(lay_out(tmp_path, files))
    np.testing.assert_allclose(data.find("001.png").truth.boxes, [[8, 4, 12, 6]])


def class_table(root, cells, column="label"):
    rows = [f'{n}.png,"{cell}"' for n, cell in enumerate(cells)]
    images = {f"{n}.png": (8, 8) for n in range(len(cells))}
    return lay_out(root, images | {"labels.csv": "\n".join([f"file,{column}", *rows])})


@pytest.mark.parametrize(
    "cells",
    [
        ["bicycle car person", "car", "person", "car person"],
        ["bicycle car", "car person", "bicycle person"],
        ["bicycle car person", "car person", "dog person", "bicycle car"],
        ["haze primary", "agriculture clear primary water", "clear primary", "cloudy"],
        ["cat|dog", "bird"],
        ["cat, dog", "cat", "dog"],
        ["16 0", "5"],
    ],
)
def test_tags_in_one_cell_are_not_one_class(tmp_path, cells):
    data = read_dataset(class_table(tmp_path, cells * 2))
    words = [sorted(re.findall(r"\w+", cell)) for cell in cells * 2]
    assert [sorted(data.classes[label] for label in sample.tags) for sample in data] == words
    assert {*read_dataset(tmp_path, class_cells="whole").classes} == {*cells}


@pytest.mark.parametrize(
    "cells",
    [
        ["red apple", "green apple", "red pepper", "green pepper"],
        ["hot dog", "not hot dog"],
        ["polar bear", "bear", "traffic light", "dog"],
        ["Tomato healthy", "Tomato early blight", "Potato early blight", "Potato healthy"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus"],
        ["grade 1", "grade 2", "T-shirt/top"],
    ],
)
def test_names_of_several_words_are_classes(tmp_path, cells):
    assert {*read_dataset(class_table(tmp_path, cells)).classes} == {*cells}


def runs(mask, order):
    edges = np.flatnonzero(np.diff(mask.ravel(order), prepend=0, append=0)).reshape(-1, 2)
    return " ".join(f"{start + 1} {stop - start}" for start, stop in edges)


@given(st.integers(0, 60), st.integers(0, 20), st.integers(4, 30), st.sampled_from("FC"))
def test_runs_give_their_mask_in_either_order(tmp_path_factory, left, top, side, order):
    mask = np.zeros(IMAGE[::-1], int)
    mask[top : top + side, left : left + side] = 1
    text = f"ImageId_ClassId,EncodedPixels\na.png_3,{runs(mask, order)}\nb.png_3,"
    data = read_dataset(lay_out(tmp_path_factory.mktemp("runs"), IMAGES | {"train.csv": text}))
    assert (len(data), data.counts_by_name()) == (2, {"3": 1})
    np.testing.assert_array_equal(mask_of(data.find("a.png").truth.outlines[0]), mask)


def test_runs_that_a_square_image_leaves_in_doubt(tmp_path):
    lay_out(tmp_path, {"a.png": (10, 10), "train.csv": "id,class,rle\na,3.0,3 2 13 2"})
    with pytest.raises(LabelError, match="rle_order=columns"):
        read_dataset(tmp_path)
    data = read_dataset(tmp_path, rle_order="rows")
    assert (data.classes, data.samples[0].truth.boxes.tolist()) == (("3",), [[2, 0, 4, 2]])


def test_runs_beyond_the_image_are_refused(tmp_path):
    with pytest.raises(LabelError, match="do not fit an image of 100 x 50"):
        read_dataset(lay_out(tmp_path, IMAGES | {"a.csv": "ImageId,EncodedPixels\na.png,4999 3"}))


def test_visdrone_sequences(tmp_path):
    files = {f"sequences/v/{n:07}.jpg": IMAGE for n in (1, 2)}
    files["annotations/v.txt"] = "2,7,10,20,20,20,1,4,0,0\n2,0,1,1,5,5,0,0,0,0\n"
    first, second = read_dataset(lay_out(tmp_path, files))
    objects = second.truth[second.truth.is_object]
    assert (len(first.truth), objects.boxes.tolist(), objects.tracks.tolist()) == (0, [BOX], [7])


@pytest.mark.parametrize(("side", "count"), [(30, 1), (3, 3)])
def test_specks_are_dropped_only_beside_far_larger_objects(tmp_path, side, count):
    mask = np.zeros(IMAGE[::-1], np.uint8)
    mask[:side, :side] = mask[40, 40] = mask[44:46, 60:62] = 255
    Image.fromarray(mask).save(lay_out(tmp_path, {"a.jpg": IMAGE}) / "a_mask.png")
    data = read_dataset(tmp_path)
    assert (data.box_count, "speck" in kinds(data)) == (count, count == 1)


def coco(**fields):
    annotation = {"image_id": 1, "category_id": 1, "bbox": [10, 20, 20, 20], **fields}
    images, categories = [{"id": 1, "file_name": "a.png"}], [{"id": 1, "name": "nut"}]
    return json.dumps({"images": images, "categories": categories, "annotations": [annotation]})


@pytest.mark.parametrize(
    ("name", "text", "what"),
    [
        ("a.json", coco(keypoints=[12, 22, 2]), "key points"),
        ("a.txt", "0 .5 .5 .2 .2 .45 .45 2", "key points"),
        ("a.json", coco(attributes={"rotation": 30}), "rotated box"),
        ("a.txt", "0 .5 .2 .6 .4 .5 .6 .4 .4", "rotated box"),
        ("a.csv", "file,class,x1,y1,x2,y2,angle\na.png,nut,1,2,30,40,15", "rotated box"),
        ("a.json", coco(segmentation=[[10, 20, 30, 20, 20, 40]]), "masks"),
        ("a.json", coco(keypoints=[]), None),
        ("a.txt", "0 .5 .5 .2 .2 .9", None),
    ],
)
def test_training_names_the_labels_that_are_not_used(tmp_path, caplog, name, text, what):
    lay_out(tmp_path, {"a.png": IMAGE, "classes.txt": "nut", name: text})
    found = unused_labels(read_dataset(tmp_path), "acf")
    assert [what in one.message for one in found] == ([True] if what else [])
    with caplog.at_level(logging.WARNING), pytest.raises(boxwood.BoxwoodError):
        boxwood.train(tmp_path, "acf")  # one image is too few
    assert ("not used" in caplog.text) == bool(what)
