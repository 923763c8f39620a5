"""Masks, rotated boxes and key points, as each labelling tool writes them."""

import json
import math

import numpy as np
import pytest
import shapely
from labelled import BOX, IMAGE, kinds, lay_out
from PIL import Image

import boxwood
from boxwood.data.formats.reading import read_dataset
from boxwood.data.merging import merge
from boxwood.structures import polygons, rotated
from boxwood.structures.keypoints import Skeleton

# 20 by 10 pixels about (50, 25), and turned clockwise by the angle of a 3-4-5 triangle.
DEGREES = math.degrees(math.atan2(3, 4))
ROTATED = [50, 25, 20, 10, DEGREES]
CORNERS = [(45, 15), (61, 27), (55, 35), (39, 23)]
POINTS = [(15, 25, 1), (25, 35, 0.5)]
BOX_ROW = "0 0.2 0.6 0.2 0.4"
CVAT_BOX = 'label="nut" xtl="10" ytl="20" xbr="30" ybr="40"'


def read(root, files, **options):
    return read_dataset(lay_out(root, {"a.png": IMAGE} | files), **options)


def yolo_row(corners, size=IMAGE, decimals=6):
    return "0 " + " ".join(map(str, np.round(np.divide(corners, size), decimals).ravel())) + "\n"


def coco(category=(), **fields):
    annotation = {"image_id": 1, "category_id": 1, "bbox": [10, 20, 20, 20], **fields}
    return json.dumps({
        "images": [{"id": 1, "file_name": "a.png", "width": 100, "height": 50}],
        "categories": [{"id": 1, "name": "nut", **dict(category)}],
        "annotations": [annotation],
    })  # fmt: skip


def cvat(shapes, labels=""):
    meta = f"<meta><task><labels>{labels}</labels></task></meta>"
    image = f'<image name="a.png" width="100" height="50">{shapes}</image>'
    return f"<annotations><version>1.1</version>{meta}{image}</annotations>"


def labelme(*shapes):
    keys = "label", "shape_type", "points", "group_id", "flags"
    drawn = [dict(zip(keys, shape, strict=False)) for shape in shapes]
    return json.dumps({"shapes": drawn, "imagePath": "a.png"})


def label_studio(*regions):
    size = {"original_width": 100, "original_height": 50}
    results = [
        {"type": kind, "value": {kind: [name], **value}, **size, **ids}
        for kind, name, value, ids in regions
    ]
    return json.dumps([{"data": {"image": "a.png"}, "annotations": [{"result": results}]}])


ROTATED_FILES = {
    "yolo": {"a.txt": yolo_row(CORNERS), "classes.txt": "nut"},
    "dota": {"labelTxt/a.txt": "45 15 61 27 55 35 39 23 nut 0"},
    "coco": {"a.json": coco(bbox=[40, 20, 20, 10], attributes={"rotation": DEGREES})},
    "cvat": {
        "a.xml": cvat(f'<box label="n" xtl="40" ytl="20" xbr="60" ybr="30" rotation="{DEGREES}"/>')
    },
    "voc": {
        "a.xml": "<annotation><object><type>robndbox</type><name>nut</name><robndbox><cx>50</cx>"
        f"<cy>25</cy><w>20</w><h>10</h><angle>{math.radians(DEGREES)}</angle></robndbox></object>"
        "</annotation>"
    },
    "labelme": {"a.json": labelme(("nut", "oriented_rectangle", CORNERS))},
    "label-studio": {
        "a.json": label_studio((
            "rectanglelabels",
            "nut",
            {"x": 45, "y": 30, "width": 20, "height": 20, "rotation": DEGREES},
            {},
        ))
    },
}  # fmt: skip


@pytest.mark.parametrize("format", ROTATED_FILES)
def test_a_rotated_box_has_no_outline_and_its_box_encloses_it(tmp_path, format):
    data = read(tmp_path, ROTATED_FILES[format])
    truth = data.samples[0].truth
    assert (data.format, kinds(data), truth.outlines) == (format, [], None)
    np.testing.assert_allclose(truth.rotated_boxes, [ROTATED])
    np.testing.assert_allclose(truth.boxes, [(39, 15, 61, 35)])


def test_an_upright_box_among_rotated_ones_has_an_angle_of_zero(tmp_path):
    boxes = f'<box {CVAT_BOX}/><box {CVAT_BOX.replace("40", "30")} rotation="10"/>'
    found = read(tmp_path, {"a.xml": cvat(boxes)}).samples[0].truth.rotated_boxes
    np.testing.assert_allclose(found, [(20, 30, 20, 20, 0), (20, 25, 20, 10, 10)])


@pytest.mark.parametrize(
    ("change", "shape"),
    [
        (lambda corners, _: corners, "rotated_boxes"),
        (lambda corners, _: corners.round(), "rotated_boxes"),
        (lambda corners, _: corners.clip(0, 400), "rotated_boxes"),
        (lambda corners, _: corners * (1, 0.6), "rotated_boxes"),
        (lambda corners, rng: corners + rng.normal(0, 3, corners.shape), "masks"),
    ],
    ids=["exact", "rounded", "clipped", "stretched", "drawn corner by corner"],
)
def test_four_corners_are_decided_for_the_whole_set(tmp_path, change, shape):
    rng = np.random.default_rng(0)
    boxes = rng.uniform((10, 10, 50, 20, -90), (390, 390, 90, 40, 90), (40, 5))
    rows = "".join(yolo_row(one, 400, 4) for one in change(rotated.corners(boxes), rng))
    lay_out(tmp_path, {"a.png": (400, 400), "a.txt": rows})
    assert read_dataset(tmp_path).shape_counts() == {shape: 40}
    assert read_dataset(tmp_path, yolo_rows="rotated").shape_counts() == {"rotated_boxes": 40}
    lay_out(tmp_path, {"data.yaml": "names: [nut]\ntask: segment"})
    assert read_dataset(tmp_path).shape_counts() == {"masks": 40}


def test_a_rectangle_among_other_polygons_is_a_polygon(tmp_path):
    rows = yolo_row(CORNERS) + yolo_row(CORNERS[:3]) + BOX_ROW
    data = read(tmp_path, {"a.txt": rows})
    assert (data.box_count, data.shape_counts()) == (3, {"masks": 2})


def test_polygons_that_only_repeat_their_boxes_are_no_masks(tmp_path):
    text = coco(segmentation=[[10, 20, 30, 20, 30, 40, 10, 40]])
    assert read(tmp_path, {"a.json": text}).shape_counts() == {}


CVAT_SKELETON = (
    '<skeleton label="pose" {}><points label="cap" points="15,25" outside="0" occluded="0"/>'
    '<points label="tail" points="25,35" outside="0" occluded="1"/></skeleton>'
)
CVAT_LABELS = (
    "<label><name>pose</name><type>skeleton</type>"
    '<svg>&lt;line data-node-from="1" data-node-to="2"&gt;&lt;/line&gt;</svg></label>'
    "<label><name>cap</name><parent>pose</parent></label>"
    "<label><name>tail</name><parent>pose</parent></label>"
)
NAMED = {"keypoints": ["cap", "tail"], "skeleton": [[1, 2]]}
YAML = "names: [nut]\nkpt_shape: [2, 3]\nkpt_names:\n  0: [cap, tail]\n"
POSE_ROW = f"{BOX_ROW} 0.15 0.5 2 0.25 0.7 1"
KEYPOINT_FILES = {
    "yolo": {"a.txt": POSE_ROW, "data.yaml": YAML},
    "coco": {"a.json": coco(NAMED, keypoints=[15, 25, 2, 25, 35, 1])},
    "cvat grouped": {
        "a.xml": cvat(
            f'<box {CVAT_BOX} group_id="4"/>' + CVAT_SKELETON.format('group_id="4"'), CVAT_LABELS
        )
    },
    "cvat inside": {"a.xml": cvat(f"<box {CVAT_BOX}/>" + CVAT_SKELETON.format(""), CVAT_LABELS)},
    "cvat points": {
        "a.xml": cvat(
            f'<box {CVAT_BOX}/><points label="cap" points="15,25"/>'
            '<points label="tail" points="25,35" occluded="1"/>'
        )
    },
    "labelme": {
        "a.json": labelme(
            ("cap", "point", [(15, 25)], 0),
            ("nut", "rectangle", [(10, 20), (30, 40)], 0),
            ("tail", "point", [(25, 35)], 0, {"occluded": True}),
        )
    },
}


@pytest.mark.parametrize("layout", KEYPOINT_FILES)
def test_key_points_belong_to_their_box(tmp_path, layout):
    data = read(tmp_path, KEYPOINT_FILES[layout])
    assert (data.classes, data.skeleton.names, kinds(data)) == (("nut",), ("cap", "tail"), [])
    has_edges = layout in ("coco", "cvat grouped", "cvat inside")
    assert data.skeleton.edges == (((0, 1),) if has_edges else ())
    np.testing.assert_allclose(data.samples[0].truth.boxes, [BOX])
    np.testing.assert_allclose(data.samples[0].truth.keypoints, [POINTS])


def test_label_studios_points_go_to_their_parent_where_boxes_overlap(tmp_path):
    box = {"x": 10, "y": 40, "width": 20, "height": 40}
    text = label_studio(
        ("rectanglelabels", "nut", box, {"id": "a"}),
        ("rectanglelabels", "nut", box | {"x": 11}, {"id": "b"}),
        ("keypointlabels", "cap", {"x": 15, "y": 50}, {"id": "c", "parentID": "b"}),
        ("keypointlabels", "tail", {"x": 25, "y": 70}, {"id": "d"}),
    )
    data = read(tmp_path, {"a.json": text})
    assert kinds(data) == ["shape without box"]  # the tail could be either's
    assert data.samples[0].truth.keypoints.tolist() == [[[0, 0, 0]], [[15, 25, 1]]]


def test_a_skeleton_without_a_box_is_an_object(tmp_path):
    data = read(tmp_path, {"a.xml": cvat(CVAT_SKELETON.format(""), CVAT_LABELS)})
    assert (data.classes, data.samples[0].truth.boxes.tolist()) == (("pose",), [[14, 24, 26, 36]])


def test_classes_and_data_sets_join_their_points_by_name(tmp_path):
    names = YAML.replace("[nut]", "[nut, bolt]") + "  1: [head, cap]\nflip_idx: [0, 1]"
    first = read(tmp_path / "a", {"a.txt": f"{POSE_ROW}\n1{POSE_ROW[1:]}", "data.yaml": names})
    assert first.skeleton == Skeleton(("cap", "tail", "head"), flip_indices=(0, 1, 2))
    expected = [[*POINTS, (0, 0, 0)], [POINTS[1], (0, 0, 0), POINTS[0]]]
    np.testing.assert_allclose(first.samples[0].truth.keypoints, expected)
    text = coco({"keypoints": ["tip", "tail"]}, keypoints=[15, 25, 2, 25, 35, 1])
    merged = merge(first, read(tmp_path / "b", {"a.json": text}))
    assert merged.skeleton.names == ("cap", "tail", "head", "tip")
    absent = (0, 0, 0)
    assert np.allclose(merged.samples[1].truth.keypoints, [[absent, POINTS[1], absent, POINTS[0]]])


@pytest.mark.parametrize(("names", "order"), [(("tail", "cap"), [1, 0]), (("0", "1"), [0, 1])])
def test_labels_take_a_models_order_of_points(tmp_path, names, order):
    (sample,) = read(tmp_path, KEYPOINT_FILES["coco"]).with_skeleton(Skeleton(names))
    np.testing.assert_allclose(sample.truth.keypoints[0], np.array(POINTS)[order])


@pytest.mark.parametrize("shape", ["[17, 3]", "[3, 2]", "[2, 2]", "[1, 3]", "2", "[2, 5]"])
def test_a_wrong_kpt_shape_is_listed_and_the_rows_decide(tmp_path, shape):
    data = read(tmp_path, {"a.txt": POSE_ROW, "data.yaml": f"names: [nut]\nkpt_shape: {shape}"})
    assert kinds(data) == ["wrong kpt_shape"]
    np.testing.assert_allclose(data.samples[0].truth.keypoints, [POINTS])


def test_a_kpt_shape_does_not_turn_polygons_into_boxes(tmp_path):
    rows = yolo_row([*CORNERS, (40, 17)]) + yolo_row(CORNERS[:3])  # the first has a pose's length
    data = read(tmp_path, {"a.txt": rows, "data.yaml": YAML})
    assert (kinds(data), data.shape_counts()) == (["wrong kpt_shape"], {"masks": 2})


def test_rows_that_lack_points_are_read_as_they_are(tmp_path):
    rows = [POSE_ROW, BOX_ROW, f"{BOX_ROW} 0.15 0.5 2", f"{BOX_ROW} 0 0 0 1.2 0.5 2"]
    rows = [row.replace("0.2 0.6", f"0.2{n} 0.6") for n, row in enumerate(rows)]
    data = read(tmp_path, {"a.txt": "\n".join(rows), "data.yaml": YAML})
    assert data.samples[0].truth.keypoints[..., 2].tolist() == [[1, 0.5], [0, 0], [1, 0], [0, 0]]
    found = {problem.kind: problem.place for problem in data.problems}
    assert found == {"wrong kpt_shape": "line 3", "key point outside": "line 4"}


def test_two_values_a_point(tmp_path):
    files = {"a.txt": f"{BOX_ROW} 0.15 0.5 0 0", "data.yaml": "names: [a]\nkpt_shape: [2, 2]"}
    assert read(tmp_path, files).samples[0].truth.keypoints.tolist() == [[[15, 25, 1], [0, 0, 0]]]


BOW_TIE = [(10, 20), (30, 40), (30, 20), (10, 40), (5, 30)]
SMALL_MASK = {"size": [5, 10], "counts": [10, 20, 20]}
PASCAL = """# Compatible with PASCAL Annotation Version 1.00
Image filename : "a.png"
Image size (X x Y x C) : 100 x 50 x 3
Bounding box for object 1 "nut" (Xmin, Ymin) - (Xmax, Ymax) : (11, 21) - (30, 40)
Pixel mask for object 1 "nut" : "masks/a_mask.png"
"""


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({"a.txt": yolo_row(BOW_TIE), "classes.txt": "nut"}, "self-crossing polygon"),
        ({"a.json": coco(segmentation=[np.ravel(BOW_TIE).tolist()])}, "self-crossing polygon"),
        ({"a.json": labelme(("nut", "polygon", BOW_TIE))}, "self-crossing polygon"),
        ({"a.json": coco(segmentation=SMALL_MASK)}, "wrong mask size"),
        ({"a.json": coco(segmentation=SMALL_MASK | {"size": [50, 100]})}, "wrong mask size"),
        ({"a.txt": PASCAL, "masks/a_mask.png": (10, 5)}, "wrong mask size"),
        ({"a.json": coco(NAMED, keypoints=[15, 25, 25, 35])}, "wrong key point count"),
        ({"a.json": coco(NAMED | {"skeleton": [[1, 3]]})}, "wrong skeleton"),
        ({"a.txt": POSE_ROW, "data.yaml": f"{YAML}flip_idx: [1, 1]"}, "wrong flip_idx"),
    ],
)
def test_check_lists_a_bad_shape_and_keeps_its_box(tmp_path, files, kind):
    findings = boxwood.check(read(tmp_path, files))
    assert (kinds(findings), findings.data.box_count) == ([kind], 1)


def test_check_says_what_training_will_learn(tmp_path):
    files = {"a.txt": f"{POSE_ROW}\n0 .5 .5 .1 .1", "data.yaml": YAML}
    findings = boxwood.check(read(tmp_path / "data", files), report=tmp_path / "check.html")
    found = findings.as_dict()
    assert (found["shapes"], found["learns"]) == ({"keypoints": 1}, ["boxes", "keypoints"])
    assert "key points on 1 of 2 objects" in findings.shape_summary
    assert findings.shape_summary in (tmp_path / "check.html").read_text("utf-8")


@pytest.mark.parametrize("orientation", range(2, 9))
def test_shapes_turn_with_their_boxes(tmp_path, orientation):
    """The stored image shows the mask, so the decoder is the oracle."""
    mask = np.zeros((50, 100), bool)
    mask[20:40, 10:30] = np.tri(20)
    runs = np.diff(np.flatnonzero(np.diff(mask.ravel("F"))) + 1, prepend=0, append=5000).tolist()
    text = coco(
        segmentation={"size": [50, 100], "counts": runs},
        keypoints=[10.5, 39.5, 2],
        rotated_box=[20, 30, 28, 2, 45],
    )
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(mask * np.uint8(255)).save(tmp_path / "a.png", exif=exif)
    (sample,) = read_dataset(lay_out(tmp_path, {"a.json": text}), boxes_on="stored")
    white, truth = sample.read()[..., 0] > 0, sample.truth
    np.testing.assert_array_equal(truth.outlines[0], white)
    ends = rotated.corners(truth.rotated_boxes * (1, 1, 0.95, 0, 1))[0]
    assert all(white[int(y), int(x)] for x, y in [*ends, truth.keypoints[0, 0, :2]])


@pytest.mark.parametrize("seed", range(20))
def test_clipping_and_crossing_agree_with_shapely(seed):
    rng = np.random.default_rng(seed)
    turns = np.sort(rng.uniform(0, math.tau, 300 if seed % 2 else 6))
    ring = np.c_[np.cos(turns), np.sin(turns)] * rng.uniform(20, 70, (len(turns), 1)) + (50, 25)
    if seed % 4 > 1:
        ring[[0, 3]] = ring[[3, 0]]
    assert polygons.edges_cross(ring) != shapely.LinearRing(ring).is_simple
    if not polygons.edges_cross(ring):
        expected = shapely.Polygon(ring).intersection(shapely.box(0, 0, 100, 50)).area
        assert shapely.Polygon(polygons.clip(ring, 100, 50)).area == pytest.approx(expected)
