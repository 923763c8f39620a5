"""The exports of CVAT, Label Studio, LabelMe, imglab, KITTI, MOT, Create ML and other tools."""

import base64
import io
import json
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from labelled import BOX, IMAGE, kinds, lay_out, mask_of
from PIL import Image

from boxwood.data.formats.reading import read_dataset
from boxwood.errors import BoxwoodError, DataError, LabelError, UsageError
from boxwood.structures.detections import EVERY_CLASS, BoxFlag


def dumps(value):
    return json.dumps(value, ensure_ascii=False, indent=1)


def cvat(body):
    meta = "<meta><task><labels><label><name>café</name></label></labels></task></meta>"
    return f"<annotations>\n<version>1.1</version>{meta}\n{body}</annotations>"


def cvat_image(shapes):
    return cvat(f'<image id="0" name="a.jpg" width="100" height="50">{shapes}</image>')


def result(kind="rectangle", **value):
    value = value or {"x": 10, "y": 40, "width": 20, "height": 40, "rotation": 0}
    value[f"{kind}labels"] = ["café"]
    return {"type": f"{kind}labels", "original_width": 100, "original_height": 50, "value": value}


def task(*results, image="/data/upload/3/1a2b3c4d-a.jpg"):
    return {"data": {"image": image}, "annotations": [{"result": results or [result()]}]}


def labelme(*shapes, **fields):
    shapes = shapes or [{"shape_type": "rectangle", "points": [[30, 20], [10, 40]]}]
    size = {"imagePath": "C:\\old\\a.jpg", "imageWidth": 100, "imageHeight": 50}
    return dumps({"shapes": [{"label": "café", **shape} for shape in shapes], **size, **fields})


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def only(data):
    (sample,) = data
    return sample.truth


CORNERS = 'xtl="10" ytl="20" xbr="30.00" ybr="40"'
HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
KITTI = "café 0.00 0 -1.57 10.00 20.00 30.00 40.00 0 0 0 0 0 0 0\n"
OPEN_IMAGES = "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,/m/01,0.1,0.3,0.4,0.8,0\n"
CENTRED = [{"label": "café", "coordinates": {"x": 20, "y": 30, "width": 20, "height": 20}}]
RECT = {"name": "rect", "x": 10, "y": 20, "width": 20, "height": 20}


def via(shape=RECT, **attributes):
    region = {"shape_attributes": shape, "region_attributes": attributes or {"part": "café"}}
    return {"filename": "a.jpg", "size": 1, "regions": [region]}


def supervisely(**shape):
    objects = [{"classTitle": "café", **shape}]
    return dumps({"tags": [], "size": {"height": 50, "width": 100}, "objects": objects})


LAYOUTS = {
    "via": {"via.json": dumps({"a.jpg1": via()}), "a.jpg": IMAGE},
    "via project": {
        "via.json": dumps(
            {"_via_settings": {}, "_via_img_metadata": {"a": via(kind={"café": True})}}
        ),
        "a.jpg": IMAGE,
    },
    "via 1": {
        "via.json": dumps({"a": via() | {"regions": {"0": via()["regions"][0]}}}),
        "a.jpg": IMAGE,
    },
    "via csv": {
        "via.csv": "filename,file_attributes,region_shape_attributes,region_attributes\n"
        + 'a.jpg,{},"'
        + json.dumps(RECT).replace('"', '""')
        + '","{""part"":""café""}"',
        "a.jpg": IMAGE,
    },
    "supervisely": {
        "day/ann/a.jpg.json": supervisely(
            geometryType="rectangle", points={"exterior": [[10, 20], [29, 39]]}
        ),
        "meta.json": dumps({"classes": [{"title": "café"}]}),
        "day/img/a.jpg": IMAGE,
    },
    "dota": {
        "labelTxt/a.txt": "imagesource:GoogleEarth\ngsd:0.1\n10 30 20 20 30.0 30 20 40 café 0\n",
        "images/a.png": IMAGE,
    },
    "cvat": {
        "annotations.xml": cvat_image(f'<box label="café" {CORNERS}/>'),
        "images/a.jpg": IMAGE,
    },
    "cvat tracks": {
        "annotations.xml": cvat(f'<track label="café"><box frame="7" {CORNERS}/></track>'),
        "images/frame_000007.PNG": IMAGE,
    },
    "csv": {
        "train/_annotations.csv": HEADER + "a.jpg,100,50,café,10,20,30,40\n",
        "train/a.jpg": IMAGE,
    },
    "csv retinanet": {
        "labels.CSV": "D:\\é\\a.jpg,10,20,30,40,café\n",
        "classes.csv": "café,0\n",
        "é/a.jpg": IMAGE,
    },
    "label-studio": {"project-1.json": dumps([task()]), "images/a.jpg": IMAGE},
    "label-studio tasks": {
        "tasks/1.json": dumps(task(image="/data/local-files/?d=set/%C3%A9%20a.jpg")),
        "images/é a.jpg": IMAGE,
    },
    "label-studio min": {
        "min.json": dumps(
            [{"image": "/data/upload/1a2b3c4d-a.jpg", "label": [result() | result()["value"]]}]
        ),
        "1a2b3c4d-a.jpg": IMAGE,
    },
    "labelme": {"a.json": labelme(), "a.jpg": IMAGE},
    "imglab": {
        "set.xml": "<?xml version='1.0' encoding='ISO-8859-1'?>\n<dataset><images>\n"
        "<image file='Q&A's.jpg'><box top='20' left='10' width='20' height='20'>"
        "<label>café</label><part name='0' x='1' y='2'/></box></image></images></dataset>",
        "Q&A's.jpg": IMAGE,
    },
    "kitti": {
        "training/label_2/0.txt": KITTI,
        "training/calib/0.txt": "P0: " + "1.0e+00 " * 14,
        **{
            f"{folder}/0.png": IMAGE
            for folder in ("training/image_2", "training/image_3", "testing/image_2")
        },
    },
    "mot": {
        "s/gt/gt.txt": "1,5,10,20,20,20,1,1,1.0\n",
        "s/gt/labels.txt": "café\n",
        "s/img1/000001.jpg": IMAGE,
    },
    "open-images": {
        "test-annotations-bbox.csv": OPEN_IMAGES,
        "class-descriptions-boxable.csv": "/m/01,café\n",
        "test/a.jpg": IMAGE,
    },
    "create-ml": {"a.json": dumps([{"image": "a.jpg", "annotations": CENTRED}]), "a.jpg": IMAGE},
    "create-ml apple": {
        "all.json": dumps([{"imagefilename": "a.jpg", "annotation": CENTRED}]),
        "a.jpg": IMAGE,
    },
}
# KITTI has a second camera and test images.
NOTES = {"kitti": ["most images left out"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_box_however_it_was_saved(tmp_path, layout, encoding):
    files = {
        name: text.replace("\n", "\r\n").encode(encoding) if isinstance(text, str) else text
        for name, text in LAYOUTS[layout].items()
    }
    lay_out(tmp_path / "wrapper", files)
    data = read_dataset(tmp_path)
    assert (data.format, data.classes) == (layout.split()[0], ("café",))
    assert kinds(data) == NOTES.get(layout, [])
    np.testing.assert_allclose(only(data).boxes, [BOX])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_label_file_opens_by_itself(tmp_path, layout):
    data = read_dataset(lay_out(tmp_path, LAYOUTS[layout]) / next(iter(LAYOUTS[layout])))
    np.testing.assert_allclose(only(data).boxes, [BOX])


JUNK = [
    "",
    "-",
    "9e999",
    "1e300",
    "nan",
    "null",
    "[",
    "{}",
    "\0",
    "9" * 400,
    ",",
    '"',
    "\n",
    "<a/>",
]


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=15)
@given(draw=st.data())
def test_damaged_labels_give_sound_boxes_or_our_own_error(tmp_path_factory, layout, draw):
    files = LAYOUTS[layout]
    name = draw.draw(st.sampled_from([n for n, text in files.items() if isinstance(text, str)]))
    start = draw.draw(st.integers(0, len(files[name])))
    junk, cut = draw.draw(st.sampled_from(JUNK)), draw.draw(st.integers(0, 6))
    text = files[name][:start] + junk + files[name][start + cut :]
    root = lay_out(tmp_path_factory.mktemp("damaged"), {**files, name: text})
    with suppress(BoxwoodError):
        boxes = np.vstack([s.truth.boxes for s in read_dataset(root, format=layout.split()[0])])
        assert ((boxes[:, :2] >= 0) & (boxes[:, :2] < boxes[:, 2:]) & (boxes[:, 2:] <= IMAGE)).all()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.csv",
            "May\n\nFileName;Class;XMin;YMin;XMax;YMax\n;;;;;\na.JPG;cat;10,0;20;30;40,0",
        ),
        ("a.csv", 'Label,Image,x_min,y_min,x_max,y_max\n"cat",a.jpg,"10,0",20,30,40\n\n'),
        ("a.csv", HEADER + "a.jpg,100,50,cat,0.1,0.4,0.3,0.8"),
        ("a.csv", "My boxes\n\na.jpg;10,0;20;30;40;cat\n"),
        ("a.csv", "Export\nimageid;labelname;xmin;xmax;ymin;ymax\n\na;cat;0,1;0,3;0,4;0,8"),
        ("gt.txt", "Frame;Id;Left;Top;Width;Height\n\n1;1;11,0;21;20;20;1;-1;-1;-1\n;;;"),
        ("GT.TXT", "1 1 11 21 20 20"),
        ("a.txt", "\n" + KITTI.replace(" ", ";").replace(".", ",")),
        ("a.txt", KITTI.replace("café", "traffic light").replace("\n", " 0.9")),
    ],
)
def test_tables_as_people_save_them(tmp_path, name, text):
    data = read_dataset(lay_out(tmp_path, {name: text, "a.jpg": IMAGE}))
    np.testing.assert_allclose(only(data).boxes, [BOX])


def test_csv_reports_every_bad_row_and_keeps_images_without_objects(tmp_path):
    rows = HEADER + "a.jpg,100,50,cat,10,20,30,40\nb.jpg,100,50,,,,,\n"
    lay_out(tmp_path, {"val_labels.csv": rows} | {f"{name}.jpg": IMAGE for name in "abc"})
    data = read_dataset(tmp_path)
    assert ([len(s.truth) for s in data.split("val")], kinds(data)) == (
        [1, 0],
        ["unlabelled picture"],
    )
    lay_out(tmp_path, {"val_labels.csv": rows + 'a.jpg,,,cat,1,2,"1,234",4\na.jpg,,,,1,2,3,4'})
    with pytest.raises(
        LabelError, match=r"(?s)line 4: .*decimal or thousands.*line 5: has no class"
    ):
        read_dataset(tmp_path)


def test_thousands_marks_are_not_taken_for_decimals(tmp_path):
    rows = HEADER.replace(",", ";") + "a.jpg;2.000;50;cat;10,5;20;{};40"
    lay_out(tmp_path, {"a.csv": rows.format("1100,125"), "a.jpg": (2000, 50)})
    assert only(read_dataset(tmp_path)).boxes.tolist() == [[10.5, 20, 1100.125, 40]]
    with pytest.raises(LabelError, match=r"line 2: xmax '1\.100' could be thousands"):
        read_dataset(lay_out(tmp_path, {"a.csv": rows.format("1.100")}))


def test_a_name_that_fits_two_images_is_refused(tmp_path):
    files = {"a.csv": HEADER + "a.jpg,,,cat,1,2,3,4", "x/a.jpg": IMAGE, "y/a.jpg": IMAGE}
    with pytest.raises(LabelError, match="could be any of"):
        read_dataset(lay_out(tmp_path, files))


def test_cvat_shapes(tmp_path):
    shapes = """<box label="café" xtl="10" ytl="20" xbr="30" ybr="30" rotation="90"/>
    <ellipse label="café" cx="50" cy="25" rx="20" ry="10" rotation="90"/>
    <polygon label="café" group_id="1" points="1,1;5,1;5,5"/>
    <polygon label="café" group_id="1" points="11,1;15,1;15,9"/>
    <mask label="café" left="4" top="7" width="3" height="2" rle="0, 4, 2">
    <attribute name="iscrowd">true</attribute></mask>
    <points label="café" points="70,10"/><polyline label="café" points="1,1;9,9"/>
    <tag label="x"/>"""
    lay_out(tmp_path, {"annotations.xml": cvat_image(shapes), "a.jpg": IMAGE})
    assert kinds(read_dataset(tmp_path)) == ["shape without box"] * 2
    truth = only(read_dataset(tmp_path, point_size=4))
    expected = [[15, 15, 25, 35], [40, 5, 60, 45], [1, 1, 15, 9], [4, 7, 7, 9], [68, 8, 72, 12]]
    np.testing.assert_allclose(truth.boxes, expected)
    assert truth.flags.tolist() == [0, 0, 0, BoxFlag.REGION, 0]
    assert truth.outlines[0] is truth.rotated_boxes is None  # a right angle leaves it upright
    assert truth.outlines[2].rings == ((1, 1, 5, 1, 5, 5), (11, 1, 15, 1, 15, 9))
    assert np.argwhere(mask_of(truth.outlines[3])).tolist() == [[7, 4], [7, 5], [7, 6], [8, 4]]
    with pytest.raises(UsageError, match="point_size"):
        read_dataset(tmp_path, point_size="big")


def test_cvat_frames_outside_a_track_hold_no_objects(tmp_path):
    boxes = "".join(f'<box frame="{n}" outside="{n - 1}" {CORNERS}/>' for n in (1, 2))
    files = {f"images/frame_00000{n}.png": IMAGE for n in range(4)}
    data = read_dataset(
        lay_out(tmp_path, files | {"a.xml": cvat(f'<track label="a">{boxes}</track>')})
    )
    assert [len(s.truth) for s in sorted(data, key=lambda s: s.name)] == [0, 1, 0, 0]


def brush(mask):
    """Label Studio's packing, with every run a repeat whose length takes 16 bits."""
    samples = np.repeat(mask.ravel() * 255, 4)
    bits = f"{samples.size:032b}{7:05b}" + "1111" * 4
    for run in np.split(samples, np.flatnonzero(np.diff(samples)) + 1):
        bits += f"100{len(run) - 1:016b}{run[0]:08b}"
    return [int(bits[n : n + 8].ljust(8, "0"), 2) for n in range(0, len(bits), 8)]


def test_label_studio_rotates_about_the_corner_in_pixels_and_keeps_outlines(tmp_path):
    mask = np.zeros((50, 100), int)
    mask[20:40, 10:30] = mask[5, 12] = 1
    results = [
        result(x=50, y=20, width=20, height=20, rotation=90),
        result("polygon", points=[[10, 40], [30, 40], [20, 80]]),
        result("ellipse", x=50, y=50, radiusX=10, radiusY=10),
        result("brush", rle=brush(mask)),
    ]
    truth = only(
        read_dataset(lay_out(tmp_path, {"a.json": dumps([task(*results)]), "a.jpg": IMAGE}))
    )
    np.testing.assert_allclose(
        truth.boxes, [[40, 10, 50, 30], BOX, [40, 20, 60, 30], [10, 5, 30, 40]]
    )
    np.testing.assert_array_equal(mask_of(truth.outlines[3]), mask)


def test_label_studio_uses_one_annotators_finished_work(tmp_path):
    other = [result(x=1, y=1, width=5, height=5)]
    works = [
        {"result": [result()], "completed_by": 7, "updated_at": "2024-02-01"},
        {"result": other, "completed_by": 8, "updated_at": "2024-01-01"},
        {"result": other, "completed_by": 9, "updated_at": "2024-03-01", "was_cancelled": True},
    ]
    unfinished = {"data": {"image": "b.jpg"}, "predictions": [{"result": other}]}
    text = dumps([task() | {"annotations": works}, unfinished])
    data = read_dataset(lay_out(tmp_path, {"a.json": text, "a.jpg": IMAGE}))
    assert (only(data).boxes.tolist(), kinds(data)) == (
        [BOX],
        ["several annotators", "unfinished task"],
    )
    assert "annotator 7" in data.problems[0].message


def test_labelme_shapes_in_an_embedded_image(tmp_path):
    mask = png(Image.fromarray(np.array([[1, 0], [1, 1]], np.uint8)))
    text = labelme(
        {"shape_type": "circle", "points": [[20, 30], [26, 38]], "flags": {"difficult": True}},
        {"points": [[1, 1], [5, 1], [5, 5]], "group_id": 0},
        {"points": [[11, 1], [15, 1], [15, 9]], "group_id": 0},
        {"shape_type": "mask", "points": [[4, 7], [5, 8]], "mask": mask},
        {"shape_type": "line", "points": [[4, 7], [5, 8]]},
        imageData=png(Image.new("RGB", IMAGE, "red")),
    )
    data = read_dataset(lay_out(tmp_path, {"a.json": text}))
    truth, sample = only(data), data.samples[0]
    assert truth.boxes.tolist() == [BOX, [1, 1, 15, 9], [4, 7, 6, 9]]
    assert (truth.flags.tolist(), kinds(data)) == ([BoxFlag.DIFFICULT, 0, 0], ["shape without box"])
    assert np.argwhere(mask_of(truth.outlines[2])).tolist() == [[7, 4], [8, 4], [8, 5]]
    assert (sample.name, sample.read()[0, 0].tolist()) == ("a.jpg", [255, 0, 0])
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]


@pytest.mark.parametrize(
    ("layout", "old", "new", "flag"),
    [
        ("imglab", "<box ", "<box ignore='1' ", BoxFlag.DIFFICULT),
        ("kitti", "café", "DontCare", BoxFlag.REGION),
        ("mot", "20,20,1", "20,20,0", BoxFlag.DIFFICULT),
        ("open-images", "0.8,0", "0.8,1", BoxFlag.REGION),
    ],
)
def test_box_flags_are_read(tmp_path, layout, old, new, flag):
    name, text = next(iter(LAYOUTS[layout].items()))
    data = read_dataset(lay_out(tmp_path, LAYOUTS[layout] | {name: text.replace(old, new)}))
    assert only(data).flags.tolist() == [flag]
    assert kinds(data) == sorted(["mostly ignored", *NOTES.get(layout, [])])
    assert only(data).labels.tolist() == [EVERY_CLASS if layout == "kitti" else 0]


def test_mot_sequences_keep_their_frames_apart_and_forgive_distractors(tmp_path):
    rows = "1,1,11,21,20,20,1,1,1\n1,2,51,21,20,20,0,12,1\n1,3,1,1,9,9,0,3,1\n"
    files = {f"train/{s}/img1/00000{n}.jpg": IMAGE for s in "ab" for n in (1, 2)}
    files |= {"train/a/gt/gt.txt": rows, "train/b/gt/gt.txt": "2,1,11,21,20,20,1,1,1"}
    data = read_dataset(lay_out(tmp_path, files | {"train/a/det/det.txt": "1,-1,1,1,5,5,0.9"}))
    assert [s.truth.flags.tolist() for s in data.split("train")] == [
        [0, BoxFlag.DIFFICULT],
        [],
        [],
        [0],
    ]
    assert (data.classes, kinds(data)) == (("person",), ["other classes"])


def test_real_mot_labels_read_without_their_frames(shared_data):
    folder = shared_data / "label_samples/mot"
    for sequence, frames, boxes in [
        ("TUD-Campus", 71, 359),
        ("TUD-Stadtmitte", 179, 1156),
        ("", 250, 1515),
    ]:
        data = read_dataset(folder / sequence, need_pictures=False)
        assert (data.format, len(data), data.object_counts().tolist()) == ("mot", frames, [boxes])
    assert data.samples[0].truth.boxes[0].tolist() == [398, 181, 519, 410]
    with pytest.raises(DataError, match=r"000001\.jpg was not found"):
        read_dataset(folder)


def test_visdrone_names_its_classes_and_ignored_regions(tmp_path):
    rows = "10,20,20,20,1,4,0,0\n1,1,5,5,0,0,0,0,\n" + '"50.0","1","5","5","1","1","0","2"'
    for split in ("train", "test-dev"):
        files = {"annotations/a.txt": rows, "images/a.jpg": IMAGE}
        lay_out(tmp_path / f"VisDrone2019-DET-{split}", files)
    data = read_dataset(tmp_path)
    truth = only(data.split("test"))
    assert (data.classes, truth.boxes[0].tolist()) == (("car", "pedestrian"), BOX)
    assert (truth.labels.tolist(), truth.flags[1]) == ([0, EVERY_CLASS, 1], BoxFlag.REGION)


def test_a_supervisely_bitmap_is_placed_at_its_origin(tmp_path):
    packed = zlib.compress(base64.b64decode(png(Image.fromarray(np.eye(2, dtype=np.uint8)))))
    bitmap = {"origin": [4, 7], "data": base64.b64encode(packed).decode()}
    files = {"ann/a.jpg.json": supervisely(geometryType="bitmap", bitmap=bitmap)}
    truth = only(read_dataset(lay_out(tmp_path, files | {"img/a.jpg": IMAGE})))
    assert truth.boxes.tolist() == [[4, 7, 6, 9]]
    assert np.argwhere(mask_of(truth.outlines[0])).tolist() == [[7, 4], [8, 5]]


def test_via_asks_which_attribute_is_the_class_and_leaves_unseen_images_out(tmp_path):
    circle = via({"name": "circle", "cx": 20, "cy": 30, "r": 10}, part="nut", colour="red")
    text = dumps({"a": circle, "b": {"filename": "b.jpg", "regions": []}})
    lay_out(tmp_path, {"via.json": text, "a.jpg": IMAGE, "b.jpg": IMAGE})
    with pytest.raises(LabelError, match="which of colour, part is the class"):
        read_dataset(tmp_path)
    data = read_dataset(tmp_path, class_field="part")
    assert (data.classes, kinds(data)) == (("nut",), ["unlabelled picture"])
    np.testing.assert_allclose(only(data).boxes, [BOX])


def cvat_coco(**annotation):
    return dumps(
        {
            "images": [{"id": 1, "file_name": "a.jpg"}],
            "categories": [{"id": 1, "name": "pen"}],
            "annotations": [{"image_id": 1, "category_id": 1, **annotation}],
        }
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", cvat_coco(bbox=[10, 20, 20, 10], attributes={"rotation": 90.0})),
        (
            "a.xml",
            "<annotation><object><name>pen</name><bndbox><xmin>11</xmin><ymin>21</ymin>"
            "<xmax>30</xmax><ymax>30</ymax></bndbox><attributes><attribute><name>rotation</name>"
            "<value>90.0</value></attribute></attributes></object></annotation>",
        ),
    ],
)
def test_cvats_rotation_is_applied_in_other_formats(tmp_path, name, text):
    data = read_dataset(lay_out(tmp_path, {name: text, "a.jpg": IMAGE}))
    np.testing.assert_allclose(only(data).boxes, [[15, 15, 25, 35]])


@pytest.mark.parametrize(
    ("attributes", "flag"),
    [
        ({"occluded": False}, BoxFlag.OBJECT),
        ({"occluded": False, "is_crowd": True}, BoxFlag.REGION),
        (None, BoxFlag.REGION),
    ],
)
def test_cvats_masks_are_not_crowds(tmp_path, attributes, flag):
    runs = {"size": [50, 100], "counts": [520, 20, 4460]}
    text = cvat_coco(segmentation=runs, iscrowd=1, attributes=attributes)
    data = read_dataset(lay_out(tmp_path, {"a.json": text, "a.jpg": IMAGE}))
    assert only(data).flags.tolist() == [flag]


def test_grouped_cvat_tracks_are_one_object(tmp_path):
    parts = "".join(
        f'<track label="café" group_id="1"><polygon frame="0" points="{points}"/></track>'
        for points in ("10,20;15,20;15,25", "25,35;30,35;30,40")
    )
    files = {"a.xml": cvat(parts), "images/frame_000000.png": IMAGE}
    assert only(read_dataset(lay_out(tmp_path, files))).boxes.tolist() == [BOX]


def test_labelmes_reserved_labels_are_no_classes(tmp_path):
    box = {"shape_type": "rectangle", "points": [[10, 20], [30, 40]]}
    text = labelme(box, box | {"label": "__ignore__"}, box | {"label": "_background_"})
    data = read_dataset(lay_out(tmp_path, {"a.json": text, "a.jpg": IMAGE}))
    assert data.classes == ("café",)
    assert sorted(only(data).flags.tolist()) == [BoxFlag.OBJECT, BoxFlag.REGION]


def test_label_studio_results_go_to_their_own_image_and_region(tmp_path):
    bare = result() | {"type": "rectangle", "id": "r", "to_name": "right"}
    choice = bare | {"type": "choices", "value": {"choices": ["dog"]}}
    both = task(result() | {"to_name": "left"}, bare, choice)
    text = dumps([both | {"data": {"left": "a.jpg", "right": "b.jpg"}}])
    data = read_dataset(lay_out(tmp_path, {"a.json": text, "a.jpg": IMAGE, "b.jpg": IMAGE}))
    found = {sample.name: [data.classes[n] for n in sample.truth.labels] for sample in data}
    assert found == {"a.jpg": ["café"], "b.jpg": ["dog"]}


def test_label_studio_min_repeats_a_task_for_each_annotator(tmp_path):
    records = [
        {"image": "a.jpg", "id": 1, "annotator": who, "updated_at": f"2024-0{who}", "label": [box]}
        for who, box in [
            (2, result() | result()["value"]),
            (1, result() | result()["value"] | {"x": 1}),
        ]
    ]
    data = read_dataset(lay_out(tmp_path, {"a.json": dumps(records), "a.jpg": IMAGE}))
    assert (only(data).boxes.tolist(), kinds(data)) == ([BOX], ["several annotators"])
