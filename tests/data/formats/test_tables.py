"""Tables of boxes and of classes, and other files that give an image its class."""

import json

import numpy as np
import pytest
from labelled import BOX, IMAGE, kinds, lay_out

from boxwood.data.formats.reading import read_dataset
from boxwood.errors import LabelError

IMAGES = {"a.jpg": IMAGE, "b.jpg": IMAGE}


def lines(*records):
    return "\n".join(json.dumps(record, ensure_ascii=False) for record in records)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "Image Path,Label,X1,Y1,X2,Y2\na.jpg,cat,10,20,30,40"),
        ("a.csv", ",image_id,category,left,top,right,bottom\n0,a,cat,10,20,30,40"),
        ("a.csv", "img,name,x,y,width,height\na.jpg,cat,10,20,20,20"),
        ("a.csv", "file,width,height,x,y,w,h,class\na.jpg,100,50,10,20,20,20,cat"),
        ("a.csv", "file,class,x_center,y_center,w,h\na.jpg,cat,0.2,0.6,0.2,0.4"),
        (
            "a.csv",
            "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncat,10,20,20,20,a.jpg",
        ),
        (
            "a.csv",
            "Photo,Width,Height,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,ClassId\na.jpg,100,50,10,20,30,40,cat",
        ),
        ("a.csv", "ImageID,Label Name,x_min,y_min,x_max,y_max\na,cat,0.1,0.4,0.3,0.8"),
        ("a.tsv", "image_id\tlabel\tbbox\na\tcat\t[10.0, 20.0, 20.0, 20.0]"),
        ("a.csv", 'image_id,label,bbox\na,cat,"(10, 20, 30, 40)"'),
        (
            "a.jsonl",
            lines(
                {"file_name": "a.jpg", "objects": {"bbox": [[10, 20, 20, 20]], "category": ["cat"]}}
            ),
        ),
    ],
)
def test_the_usual_spellings_give_the_same_box(tmp_path, name, text):
    data = read_dataset(lay_out(tmp_path, {name: text, "a.jpg": IMAGE}))
    assert data.classes == ("cat",)
    np.testing.assert_allclose(data.samples[0].truth.boxes, [BOX])


def test_four_values_that_fit_two_ways_get_a_question(tmp_path):
    lay_out(tmp_path, {"a.csv": 'image,bbox,part\na.jpg,"[1, 2, 30, 40]",nut', "a.jpg": IMAGE})
    with pytest.raises(LabelError, match=r"a\.csv.*box_layout=xywh or --read box_layout=xyxy"):
        read_dataset(tmp_path)
    data = read_dataset(tmp_path, box_layout="xywh")
    assert data.samples[0].truth.boxes.tolist() == [[1, 2, 31, 42]]
    assert (data.classes, kinds(data)) == (("object",), ["no class list"])
    assert read_dataset(tmp_path, box_layout="xyxy", class_field="Part").classes == ("nut",)


def label_studio(name, choice):
    result = {"type": "choices", "from_name": "kind", "value": {"choices": [choice]}}
    return {
        "data": {"image": f"/data/upload/1/0a1b2c3d-{name}"},
        "annotations": [{"result": [result]}],
    }


def labelme(name, choice):
    flags = {own: own == choice for own in ("__ignore__", "good", "raté")}
    return json.dumps({"flags": flags, "shapes": [], "imagePath": name})


ANSWERS = [("a.jpg", "raté"), ("b.jpg", "good")]
CLASS_FILES = {
    "file and label": {"labels.csv": "filename,label\na.jpg,raté\nb.jpg,good\n"},
    "stems": {"train.csv": "id;grade\na;raté\nb;good\n", "sample_submission.csv": "id;grade\na;x"},
    "no header": {"labels.csv": "a.jpg,raté\nb.jpg,good\n"},
    "other columns": {
        "labels.csv": "Checked in May\n\nclass,photo,shift\nraté,a.jpg,1\ngood,b.jpg,2"
    },
    "roboflow": {
        "_classes.csv": "filename, Unlabeled, good, raté\na.jpg, 0, 0, 1\nb.jpg, 0, 1, 0\n"
    },
    "hugging face": {"metadata.jsonl": lines(*({"file_name": n, "label": c} for n, c in ANSWERS))},
    "label studio": {"project.json": json.dumps([label_studio(*answer) for answer in ANSWERS])},
    "label studio min": {
        "project.json": json.dumps(
            [
                {"image": n, "id": n, "kind": c, "annotator": 1, "annotation_id": 1}
                for n, c in ANSWERS
            ]
        )
    },
    "label studio csv": {
        "project.csv": "annotation_id,annotator,choice,id,image\n1,1,raté,1,a.jpg\n2,1,good,2,b.jpg"
    },
    "labelme": {f"{name[0]}.json": labelme(name, choice) for name, choice in ANSWERS},
    "cvat": {
        "annotations.xml": "<annotations><version>1.1</version>"
        + "".join(f'<image name="{n}"><tag label="{c}"/></image>' for n, c in ANSWERS)
        + "</annotations>"
    },
    "via": {
        "via.json": json.dumps(
            {n: {"filename": n, "regions": [], "file_attributes": {"q": c}} for n, c in ANSWERS}
        )
    },
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("layout", CLASS_FILES)
def test_classes_in_a_file(tmp_path, layout, encoding):
    files = {name: text.encode(encoding) for name, text in CLASS_FILES[layout].items()}
    data = read_dataset(lay_out(tmp_path, files | IMAGES))
    assert (data.task, data.classes, data.problems) == ("classify", ("good", "raté"), ())
    assert [(sample.name, data.classes[sample.label]) for sample in data] == ANSWERS


def test_a_class_table_wins_over_folders_and_leaves_test_images_out(tmp_path):
    files = {f"{split}_images/{n}.jpg": IMAGE for split in ("train", "test") for n in (1, 2)}
    files |= {"train.csv": "id,age,label\n1,3,10\n2,5,9", "test.csv": "id,age\n1,4\n2,4"}
    data = read_dataset(lay_out(tmp_path, files))
    assert (data.classes, len(data.unread_files)) == (("9", "10"), 3)
    assert [s.name for s in data.split("train")] == ["train_images/1.jpg", "train_images/2.jpg"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,cat,dog\na.jpg,1,1\nb.jpg,0,1", "a.jpg: has the classes cat, dog"),
        ("file,label\na.jpg,cat\na.jpg,dog", "a.jpg: has the classes cat, dog"),
        ("file,colour,shape\na.jpg,red,round", "which of colour, shape is the class.*class_field"),
        ("file,weight\na.jpg,1.25", "weight '1.25' is not one class"),
    ],
)
def test_a_doubtful_class_is_not_guessed(tmp_path, text, cause):
    with pytest.raises(LabelError, match=cause):
        read_dataset(lay_out(tmp_path, IMAGES | {"labels.csv": text}))


def test_an_unknown_column_does_not_override_class_folders(tmp_path):
    files = {"ok/a.jpg": IMAGE, "bad/b.jpg": IMAGE, "log.csv": "file,camera\na.jpg,x\nb.jpg,y"}
    with pytest.raises(LabelError, match=r"log\.csv: is its column camera the class"):
        read_dataset(lay_out(tmp_path, files))


def test_images_without_a_class_are_counted(tmp_path):
    files = IMAGES | {
        "c.jpg": IMAGE,
        "labels.csv": "file,colour,shape\na.jpg,red,round\nb.jpg,,x",
    }
    data = read_dataset(lay_out(tmp_path, files), class_field="colour")
    assert (data.counts_by_name(), kinds(data)) == ({"red": 1}, ["unlabelled picture"] * 2)
