import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelled import BOX, IMAGE, kinds, lay_out, mask_of
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

import boxwood
from boxwood.data.formats.crops import read_backgrounds
from boxwood.data.formats.matching import read_size
from boxwood.data.formats.parsing import read_yaml
from boxwood.data.formats.reading import read_dataset
from boxwood.data.text import read_text
from boxwood.errors import BoxwoodError, DataError, LabelError, UsageError
from boxwood.io.images import read_header
from boxwood.structures.detections import EVERY_CLASS, BoxFlag
from boxwood.structures.outlines import Polygons, RunLengths


def voc(*boxes, name="café", size=(100, 50), extra=""):
    objects = "".join(
        f"<object><name>{name}</name>{extra}<bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>\n"
        for x0, y0, x1, y1 in boxes or [(11, 21, 30, 40)]
    )
    return (
        "<annotation>\n<filename>other.jpg</filename>"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>"
    )


def coco(*annotations, categories=({"id": 7, "name": "café"},)):
    rows = annotations or [{"bbox": [10, 20, 20, 20]}]
    document = {
        "images": [{"id": 3, "file_name": "a.jpg", "width": 100, "height": 50}],
        "categories": categories,
        "annotations": [{"image_id": 3, "category_id": 7, **row} for row in rows],
    }
    return json.dumps(document, ensure_ascii=False, indent=1)


PASCAL = """# Compatible with PASCAL Annotation Version 1.00
Image filename : "Elsewhere/a.jpg"
Image size (X x Y x C) : 100 x 50 x 3
Bounding box for object 1 "café" (Xmin, Ymin) - (Xmax, Ymax) : (11, 21) - (30, 40)
"""
ROW = "0 0.2 0.6 0.2 0.4\n"
LAYOUTS = {
    "voc": {"Annotations/a.xml": voc(), "JPEGImages/a.JPG": IMAGE, "JPEGImages/._a.JPG": "x"},
    "voc beside": {"é/a.XML": voc(), "é/a.png": IMAGE, "__MACOSX/a.xml": voc()},
    "pascal-text": {"Annotation/a.txt": PASCAL, "PNGImages/a.png": IMAGE, "readme.txt": PASCAL},
    "coco": {"annotations/instances_val2017.json": coco(), "val2017/a.jpg": IMAGE},
    "coco roboflow": {"valid/_annotations.coco.json": coco(), "valid/a.jpg": IMAGE},
    "yolo darknet": {"obj.names": "café\n", "obj/a.txt": ROW, "obj/a.jpg": IMAGE},
    "yolo labelimg": {"classes.txt": "café\n", "a.txt": ROW, "a.jpg": IMAGE},
    "yolo ultralytics": {
        "data.yaml": "path: /home/set\ntrain: images/one\nnames:\n  0: café\n",
        "set/labels/one/a.txt": ROW,
        "set/images/one/a.jpg": IMAGE,
    },
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_box_however_it_was_saved(tmp_path, layout, encoding):
    files = {
        name: text.replace("\n", "\r\n").encode(encoding) if isinstance(text, str) else text
        for name, text in LAYOUTS[layout].items()
    }
    lay_out(tmp_path / "wrapper", files)
    data = read_dataset(tmp_path)
    assert (data.format, data.classes, len(data)) == (layout.split()[0], ("café",), 1)
    assert data.problems == ()
    np.testing.assert_allclose(data.samples[0].truth.boxes, [BOX])


@pytest.mark.parametrize("layout", ["voc", "pascal-text", "coco", "yolo ultralytics"])
@given(draw=st.data())
def test_damaged_labels_give_sound_boxes_or_our_own_error(tmp_path_factory, layout, draw):
    files = LAYOUTS[layout]
    name = draw.draw(st.sampled_from([n for n, text in files.items() if isinstance(text, str)]))
    start = draw.draw(st.integers(0, len(files[name])))
    junk = draw.draw(st.sampled_from(["", "-", "9e999", "nan", "null", "[", "\0", "9" * 400, ","]))
    text = files[name][:start] + junk + files[name][start + draw.draw(st.integers(0, 6)) :]
    try:
        data = read_dataset(lay_out(tmp_path_factory.mktemp("damaged"), {**files, name: text}))
    except BoxwoodError:
        return
    boxes = data.samples[0].truth.boxes
    assert (boxes[:, :2] >= 0).all()
    assert (boxes[:, :2] < boxes[:, 2:]).all()
    assert (boxes[:, 2:] <= IMAGE).all()


def test_boxes_are_repaired_and_every_repair_is_reported(tmp_path):
    boxes = [(30, 40, 11, 21), (91, 41, 120, 50), (5, 5, 5, 5), (200, 1, 300, 9), (0, 0, 9, "9,5")]
    files = {"a.xml": voc(*boxes), "a.jpg": IMAGE, "b.jpg": IMAGE, "c.xml": voc()}
    data = read_dataset(lay_out(tmp_path, files | {"d.xml": voc(), "d.jpg": "not an image"}))
    assert data.samples[0].truth.boxes.tolist() == [BOX, [90, 40, 100, 50], [0, 0, 9, 9.5]]
    assert {problem.kind: problem.place for problem in data.problems} == {
        "swapped corners": "object 1",
        "clipped box": "object 2",
        "empty box": "object 3",
        "box outside": "object 4",
        "unlabelled picture": "",
        "missing picture": "",
        "unreadable picture": "",
    }


def test_all_bad_labels_are_reported_at_once(tmp_path):
    files = {"classes.txt": "cat", "a.jpg": IMAGE, "b.jpg": IMAGE}
    lay_out(tmp_path, files | {"a.txt": ROW + "1 .5 .5 .1 .1\n", "b.txt": "\n0 20 30 20 20\n0 .1"})
    with pytest.raises(LabelError, match=r"(?s)a.txt: line 2.*b.txt: line 2.*b.txt: line 3"):
        read_dataset(tmp_path)
    assert kinds(read_dataset(tmp_path, strict=False)) == ["bad label"] * 3


@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_on_the_stored_image_turn_as_its_pixels_do(tmp_path, orientation):
    image, exif = Image.new("L", IMAGE), Image.Exif()
    image.paste(255, BOX)
    exif[0x0112] = orientation
    image.save(lay_out(tmp_path, {"a.xml": voc()}) / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as saved:
        expected = list(ImageOps.exif_transpose(saved).getbbox())
    assert read_dataset(tmp_path, boxes_on="stored").samples[0].truth.boxes.tolist() == [expected]
    guessed = read_dataset(tmp_path)
    assert guessed.samples[0].truth.boxes.tolist() == [expected if orientation > 4 else BOX]
    assert kinds(guessed) == ["turned boxes" if orientation > 4 else "uncertain orientation"]


def test_a_resized_image_needs_the_wrong_size_option(tmp_path):
    lay_out(tmp_path, {"a.xml": voc(), "a.jpg": (200, 100)})
    with pytest.raises(DataError, match="wrong_size=scale"):
        read_dataset(tmp_path)
    for choice, box in [("keep", BOX), ("scale", [20, 40, 60, 80])]:
        assert read_dataset(tmp_path, wrong_size=choice).samples[0].truth.boxes.tolist() == [box]
    with pytest.raises(UsageError, match="skip, scale, keep"):
        read_dataset(tmp_path, wrong_size="stretch")


def test_voc_reads_direct_children_and_flags(tmp_path):
    part = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part><difficult>1</difficult>"
    lay_out(tmp_path, {"a.xml": voc(extra=part, size=(0, 0)), "a.jpg": IMAGE})
    data = read_dataset(tmp_path, voc_pixels="as-written")
    (sample,) = data
    assert (sample.truth.boxes.tolist(), sample.width) == ([[11, 21, 30, 40]], 100)
    assert (sample.truth.flags.tolist(), kinds(data)) == (
        [BoxFlag.DIFFICULT],
        ["mostly ignored"],
    )


def test_coco_derives_boxes_keeps_outlines_and_drops_an_unused_parent(tmp_path):
    mask = np.zeros((50, 100), np.uint8, order="F")
    mask[20:40, 10:30] = 1
    runs = {"size": [50, 100], "counts": coco_mask.encode(mask)["counts"].decode()}
    ring = (10, 20, 30, 20, 15, 40)
    text = coco(
        {"segmentation": [ring], "area": 200, "image_id": "3"},
        {"segmentation": runs, "iscrowd": 1},
        categories=[{"id": 0, "name": "all"}, {"id": 7, "name": "cat", "supercategory": "all"}],
    )
    data = read_dataset(lay_out(tmp_path, {"a.json": text}) / "a.json", need_pictures=False)
    truth = data.samples[0].truth
    assert (data.classes, data.class_ids, data.samples[0].source_id) == (("cat",), {"cat": 7}, 3)
    assert (truth.boxes.tolist(), truth.areas.tolist()) == ([BOX, BOX], [200, 400])
    assert truth.flags.tolist() == [BoxFlag.OBJECT, BoxFlag.REGION]
    assert truth.outlines == (Polygons((ring,)), RunLengths(50, 100, runs["counts"]))
    with pytest.raises(DataError, match=r"a\.jpg was not found"):
        read_dataset(tmp_path)


def test_coco_splits_may_reuse_names_and_number_classes_differently(tmp_path):
    swapped = [{"id": 7, "name": "dog"}, {"id": 8, "name": "café"}]
    files = {"train/a.json": coco(), "test/a.json": coco(categories=swapped)}
    data = read_dataset(lay_out(tmp_path, files | {"train/a.jpg": IMAGE, "test/a.jpg": IMAGE}))
    found = {sample.name: data.classes[sample.truth.labels[0]] for sample in data}
    assert found == {"train/a.jpg": "café", "test/a.jpg": "dog"}


@pytest.mark.parametrize(
    ("row", "settings"),
    [
        ("0.0 0.2 0.6 0.2 0.4 0.93", ""),
        ("0 0.2 0.6 0.2 0.4 17", ""),
        ("0 0,2 0,6 0,2 0,4", ""),
        ("0;0,2;0,6;0,2;0,4", ""),
        ("0,0.2,0.6,0.2,0.4", ""),
        ("0, 2e-1, .6, .2, .4", ""),
        ("0 0.1 0.4 0.3 0.4 0.2 0.8", ""),
        ("0 0.2 0.6 0.2 0.4 0.9 0.9", "kpt_shape: [1, 2]"),
    ],
)
def test_yolo_rows(tmp_path, row, settings):
    files = {"data.yaml": f"names: [no]\n{settings}", "a.txt": row, "a.jpg": IMAGE}
    data = read_dataset(lay_out(tmp_path, files))
    assert data.classes == ("no",)
    np.testing.assert_allclose(data.samples[0].truth.boxes, [BOX])


def test_yolo_backgrounds_are_only_those_whose_labels_would_have_been_read(tmp_path):
    files = {"data.yaml": "names: [cat]\ntrain: ../train/images\nval: ../valid/images"}
    files |= {f"{split}/labels/a.txt": ROW for split in ("train", "valid")}
    files |= {f"{split}/images/{n}.jpg": IMAGE for split in ("train", "valid") for n in "ab"}
    lay_out(tmp_path, files)
    assert [len(sample.truth) for sample in read_dataset(tmp_path).split("Validation")] == [
        1,
        0,
    ]
    assert [s.name for s in read_dataset(tmp_path / "valid")] == [
        "valid/images/a.jpg",
        "valid/images/b.jpg",
    ]
    assert len(read_dataset(tmp_path / "valid/labels/a.txt")) == 1


def test_crops_and_backgrounds(tmp_path):
    lay_out(tmp_path, {"Positives/a.png": (8, 16), "neg/b.png": (8, 16), "neg/c.png": IMAGE})
    found = [(s.is_crop, s.truth.boxes.tolist()) for s in read_dataset(tmp_path)]
    assert found == [(True, [[0, 0, 8, 16]]), (True, []), (False, [])]
    assert [s.width for s in read_backgrounds(tmp_path / "neg")] == [8, 100]
    with pytest.raises(DataError, match="readable images"):
        read_backgrounds(tmp_path / "absent")


def test_two_data_sets_are_named_and_one_can_be_chosen(tmp_path):
    lay_out(tmp_path / "first", LAYOUTS["voc"])
    lay_out(tmp_path / "second", LAYOUTS["coco"])
    with pytest.raises(LabelError, match=r"coco in .*second, voc in .*first"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, format="VOC").root == tmp_path / "first"


def test_expansion_is_refused(tmp_path):
    lines = ["a0: &a0 [x, x]"] + [f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(40)]
    entities = '<!DOCTYPE annotation [<!ENTITY a "aaaa">]>' + voc(name="&a;")
    lay_out(tmp_path, {"bomb.yaml": "\n".join(lines), "a.xml": entities})
    with pytest.raises(LabelError, match="limit"):
        read_yaml(tmp_path / "bomb.yaml")
    with pytest.raises(LabelError, match="entities"):
        read_dataset(tmp_path)


def test_split_lists_and_finding_images(tmp_path):
    stems = ["train/a", "test/a", "test/b"]
    files = {f"{stem}.xml": voc() for stem in stems} | {f"{stem}.jpg": IMAGE for stem in stems}
    lists = {"good.txt": "B\n\ntrain\\a.jpg\n", "bad.txt": "a\nb\nc"}
    data = read_dataset(lay_out(tmp_path, files | lists))
    assert [s.name for s in data.split(tmp_path / "good.txt")] == ["test/b.jpg", "train/a.jpg"]
    with pytest.raises(DataError, match=r"(?s)line 1: 'a' could be any of.*line 3: 'c' is not"):
        data.split(tmp_path / "bad.txt")
    with pytest.raises(DataError, match="one of test, train"):
        data.split("val")
    test = data.split("TEST")
    assert test.find("/moved/test/a.jpg").name == test.find("a").name == "test/a.jpg"
    assert test.find("train/a.jpg") is None


def test_with_classes_matches_by_name(tmp_path):
    categories = [{"id": n, "name": name} for n, name in enumerate("abc")]
    rows = [{"category_id": n, "bbox": [n, 0, 5, 5]} for n in (0, 1, 2, 2)]
    files = {"train/a.json": coco(*rows, categories=categories), "train/a.jpg": IMAGE}
    data = read_dataset(lay_out(tmp_path, files))
    data.samples[0].truth.labels[3] = EVERY_CLASS
    truth = data.with_classes(["c", "new", "a"]).split("train").samples[0].truth
    assert (truth.labels.tolist(), truth.boxes[:, 0].tolist()) == ([2, 0, EVERY_CLASS], [0, 2, 2])


@pytest.mark.parametrize(
    ("folder", "format", "images", "boxes", "empty", "splits"),
    [
        ("bccd", "voc", 364, 4888, 2, {"train": 205, "val": 87, "test": 72, "trainval": 292}),
        ("coco_mini", "coco", 208, 1726, 0, {"train": 80, "val": 128}),
        ("voc100", "voc", 100, 273, 0, {}),
        ("aquarium_yolo", "yolo", 160, 1077, 1, {"train": 112, "val": 32, "test": 16}),
        ("pennfudan", "pascal-text", 170, 423, 0, {}),
        ("dlib_faces", "imglab", 9, 43, 0, {"train": 4, "test": 5}),
        ("caltech4", "folders", 1000, 0, 0, {"train": 750, "test": 250}),
        ("scene15", "folders", 675, 0, 0, {"train": 450, "test": 225}),
        ("inria_crops", "crops", 3328, 2416, 0, {}),
    ],
)
def test_real_data_opens_untouched(shared_data, folder, format, images, boxes, empty, splits):
    data = read_dataset(shared_data / folder)
    assert (data.format, len(data), kinds(data)) == (format, images, ["empty box"] * empty)
    assert sum(len(sample.truth) for sample in data) == boxes - empty
    assert {name: len(samples) for name, samples in data.splits.items()} == splits


@pytest.mark.parametrize("whole_folder", [True, False])
@pytest.mark.parametrize(
    "file",
    [
        "coco_format_v1/instances_default.json",
        "coco_format_v2/instances_v2.json",
        "cvat_format/annotations.xml",
        "openimages_format/all_bounding_boxes.csv",
        "yolo_format/obj.data",
    ],
)
def test_other_encodings_of_voc_agree_within_a_pixel(shared_data, file, whole_folder):
    root = shared_data / "voc100"
    original = read_dataset(root)
    path = root / "other_formats" / file
    other = read_dataset(path.parent if whole_folder else path)
    assert len(other) == len(original)
    for sample in other.with_classes(original.classes):
        truth = original.find(sample.path).truth
        np.testing.assert_array_equal(np.sort(sample.truth.labels), np.sort(truth.labels))
        found, expected = np.sort(sample.truth.boxes, axis=0), np.sort(truth.boxes, axis=0)
        np.testing.assert_allclose(found, expected, atol=1.01)


@given(st.text(st.characters(min_codepoint=32, codec="utf-8", exclude_characters="\ufeff")))
def test_valid_utf8_is_never_taken_for_another_encoding(tmp_path_factory, name):
    text = f'[{{"score": 0.5, "name": "猫{name}"}}]'
    assert read_text(lay_out(tmp_path_factory.mktemp("text"), {"a": text}) / "a") == text


def test_coco_polygons_are_parsed_when_asked_for(tmp_path):
    rings = [[10, 20, 30, 20, 15.5, 40], [1, 2]]
    rows = [
        {"bbox": [10, 20, 20, n], "segmentation": s} for n, s in [(20, rings), (9, [["x"] * 6])]
    ]
    data = read_dataset(lay_out(tmp_path, {"a.json": coco(*rows), "a.jpg": IMAGE}))
    good, damaged = data.samples[0].truth.outlines
    assert pickle.loads(pickle.dumps(good)).rings == good.rings == (tuple(rings[0]),)
    with pytest.raises(LabelError, match=r"a\.json: a segmentation is damaged"):
        _ = damaged.rings


def test_coco_ids_are_opaque_and_kept(tmp_path):
    text = coco(
        {"bbox": [10, 20, 20, 20], "category_id": "c"}, categories=[{"id": "c", "name": "cat"}]
    )
    data = read_dataset(lay_out(tmp_path, {"a.json": text, "a.jpg": IMAGE}))
    assert (data.class_ids, data.samples[0].source_id) == ({"cat": "c"}, 3)


def test_penn_fudan_masks_fill_their_boxes(shared_data):
    data = read_dataset(shared_data / "pennfudan")
    equal = 0
    for sample in data:
        for box, outline in zip(sample.truth.boxes, sample.truth.outlines, strict=True):
            rows, columns = np.nonzero(mask_of(outline))
            equal += [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == box.tolist()
    assert equal == 407  # the other 16 were drawn loosely by the data set's authors


def test_a_mask_file_is_not_opened_until_asked_for(tmp_path):
    text = PASCAL + 'Pixel mask for object 1 "café" : "Elsewhere/Masks/a_mask.png"\n'
    files = {"Annotation/a.txt": text, "PNGImages/a.png": IMAGE, "Masks/a_mask.png": "damaged"}
    (outline,) = read_dataset(lay_out(tmp_path, files)).samples[0].truth.outlines
    with pytest.raises(LabelError, match=r"a_mask\.png: its mask cannot be read"):
        mask_of(outline)
    values = np.full((50, 100), 2, np.uint8)
    values[:3, :7] = 1
    Image.fromarray(values).save(tmp_path / "Masks/a_mask.png")
    np.testing.assert_array_equal(mask_of(outline), values == 1)


def test_a_label_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.json").open("w") as file:
        file.write(coco())
        file.truncate(2 * 1024**3 + 1)  # sparse
    with pytest.raises(LabelError, match="limit of 2 GB"):
        read_dataset(tmp_path)


def test_data_yaml_runs_nothing(tmp_path):
    ran = (tmp_path / "ran").as_posix()
    script = f"download: |\n  open('{ran}', 'w')\nother: !!python/object/apply:os.mkdir ['{ran}']"
    files = {"data.yaml": f"names: [cat]\n{script}", "a.txt": ROW, "a.jpg": IMAGE}
    assert read_dataset(lay_out(tmp_path, files)).classes == ("cat",)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(files)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize(
    "saving", [{}, {"progressive": True}, {"comment": "x" * 5000}, {"exif": 6}]
)
def test_quick_headers_agree_with_the_decoder(tmp_path, mode, saving):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new(mode, IMAGE).save(
        tmp_path / "a.jpg", **({"exif": exif} if "exif" in saving else saving)
    )
    assert read_size(tmp_path / "a.jpg") == read_header(tmp_path / "a.jpg")


def test_changed_files_are_read_afresh(tmp_path):
    lay_out(tmp_path, LAYOUTS["yolo labelimg"])
    assert read_dataset(tmp_path).classes == ("café",)
    assert read_dataset(lay_out(tmp_path, {"classes.txt": "tea"})).classes == ("tea",)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({"train/labels/a.txt": ""}, "its 1 image are empty"),
        ({"train/labels/a.txt": "\r\n \r\n"}, "its 1 image are empty"),
        ({}, "missing or empty"),
    ],
)
def test_an_empty_train_split_is_named_and_no_other_is_learnt(tmp_path, labels, cause):
    files = {f"{split}/images/a.jpg": IMAGE for split in ("train", "valid", "test")}
    lay_out(tmp_path, files | labels | {"valid/labels/a.txt": ROW, "test/labels/a.txt": ROW})
    with pytest.raises(DataError, match=f"the train split holds no boxes.*{cause}"):
        boxwood.train(tmp_path, "acf")


def test_a_voc_set_of_one_image_keeps_its_split(tmp_path):
    for folder in "Annotations", "JPEGImages", "ImageSets/Main":
        (tmp_path / folder).mkdir(parents=True)
    Image.new("RGB", (100, 50)).save(tmp_path / "JPEGImages" / "a.jpg")
    (tmp_path / "Annotations" / "a.xml").write_text(voc(), encoding="utf-8")
    (tmp_path / "ImageSets" / "Main" / "test.txt").write_text("a\n")
    assert list(read_dataset(tmp_path).splits) == ["test"]
