"""Labels that give an image any number of classes."""

import json

import numpy as np
import pytest
from labelled import kinds, lay_out

import boxwood
from boxwood.data.splits import stratified_folds
from boxwood.errors import LabelError, UsageError

EXPECTED = {"a.png": ["dent", "rust"], "b.png": ["rust"], "c.png": [], "d.png": ["dent", "rust"]}
IMAGES = dict.fromkeys(EXPECTED, (8, 8))


def classes_by_image(data):
    assert data.task == "multi-label"
    return {s.path.name: [data.classes[label] for label in s.tags] for s in data}


def table(header, cell):
    return "\n".join([header, *(f"{name},{cell(own)}" for name, own in EXPECTED.items())])


def label_studio():
    def task(name, own):
        result = {"type": "choices", "from_name": "faults", "value": {"choices": own}}
        return {"data": {"image": name}, "annotations": [{"result": [result] if own else []}]}

    return json.dumps([task(*pair) for pair in EXPECTED.items()])


def cvat():
    images = (
        f'<image name="{name}" width="8" height="8">'
        + "".join(f'<tag label="{one}"/>' for one in own)
        + "</image>"
        for name, own in EXPECTED.items()
    )
    return f"<annotations><version>1.1</version>{''.join(images)}</annotations>"


FLAGS = table("filename, rust, dent", lambda own: f" {int('rust' in own)}, {int('dent' in own)}")
JSON_LINES = [json.dumps({"file_name": name, "labels": own}) for name, own in EXPECTED.items()]
FILES = {
    "roboflow": ("_classes.csv", FLAGS),
    "flags": ("labels.csv", FLAGS),
    "yes and no": ("labels.csv", FLAGS.replace("1", "Yes").replace("0", "No")),
    "spaces": ("labels.csv", table("image_name,tags", " ".join)),
    "bars": ("labels.csv", table("file,labels", "|".join)),
    "commas": ("labels.csv", table("file,labels", lambda own: f'"{", ".join(own)}"')),
    "pandas": ("labels.csv", table("file,labels", lambda own: f'"{own}"')),
    "numpy": ("labels.csv", table("file,labels", lambda own: f'"{np.array(own)}"')),
    "no header": ("labels.csv", table("", ",".join)),
    "rows": (
        "labels.csv",
        "file,label\na.png,rust\nb.png,rust\na.png,dent\nc.png,\nd.png,dent\nd.png,rust",
    ),
    "hugging face": ("metadata.jsonl", "\n".join(JSON_LINES)),
    "label studio": ("export.json", label_studio()),
    "cvat": ("annotations.xml", cvat()),
}


@pytest.mark.parametrize("form", FILES)
def test_every_form_gives_the_same_labels(tmp_path, form):
    data = boxwood.read_dataset(lay_out(tmp_path, IMAGES | dict([FILES[form]])))
    assert (classes_by_image(data), data.problems) == (EXPECTED, ())


def test_a_column_called_target_may_be_the_class_or_one_of_them(tmp_path):
    lay_out(tmp_path, IMAGES | {"a.csv": FLAGS.replace("rust", "target")})
    data = boxwood.read_dataset(tmp_path)
    assert (data.classes, kinds(data)) == (("0", "1"), ["unread columns"])
    assert boxwood.read_dataset(tmp_path, classes_per_image="several").classes == ("dent", "target")


def test_cells_can_be_split_on_request(tmp_path):
    lay_out(tmp_path, IMAGES | {"a.csv": table("file,fault", " ".join)})
    assert boxwood.read_dataset(tmp_path).classes == ("dent rust", "rust")
    assert classes_by_image(boxwood.read_dataset(tmp_path, class_cells="split")) == EXPECTED


def test_a_class_may_be_called_mask(tmp_path):
    data = boxwood.read_dataset(
        lay_out(tmp_path, IMAGES | {"a.csv": FLAGS.replace("rust", "mask")})
    )
    assert data.counts_by_name() == {"dent": 2, "mask": 3}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (table("file,labels", lambda own: f'"{[int(bool(own)), 0]}"'), "is not one class"),
        ("file,rust,Rust,dent\na.png,1,0,1", "rust, Rust have nearly one name"),
        (FLAGS.replace("b.png, 1", "b.png, NaN"), "rust must be 0 or 1 on line 3, and not 'NaN'"),
        ("a.png,dent,train\nb.png,rust,test", "Add a header"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, text, cause):
    with pytest.raises(LabelError, match=cause):
        boxwood.read_dataset(lay_out(tmp_path, IMAGES | {"labels.csv": text}))


@pytest.mark.parametrize("strays", [1, 3])
def test_stray_rows_do_not_change_the_task(tmp_path, strays):
    rows = [f"{n}.png,{'ab'[n % 2]}" for n in range(40)] + [f"{n}.png,c" for n in range(strays)]
    images = {f"{n}.png": (8, 8) for n in range(40)}
    lay_out(tmp_path, images | {"labels.csv": "\n".join(["file,label", *rows])})
    with pytest.raises(LabelError, match=r"0.png: has the classes a, c.*classes_per_image=several"):
        boxwood.read_dataset(tmp_path)
    data = boxwood.read_dataset(tmp_path, classes_per_image="several")
    assert classes_by_image(data)["0.png"] == ["a", "c"]


def test_which_images_are_negatives(tmp_path):
    text = "file,labels,split\na.png,x|y,train\nb.png,x|y,train\nc.png,,train\nd.png,,test"
    lay_out(tmp_path, IMAGES | {"e.png": (8, 8), "labels.csv": text})
    for choice, negatives in ("auto", "c"), ("skip", ""), ("background", "cde"):
        data = boxwood.read_dataset(tmp_path, unlabelled=choice)
        assert "".join(sample.name[0] for sample in data if not sample.tags) == negatives
        assert kinds(data) == ["unlabelled picture"] * (3 - len(negatives))


def test_converting_keeps_classes_negatives_and_splits(tmp_path):
    parts = {
        f"{split}/{name}": size for split in ("train", "valid") for name, size in IMAGES.items()
    }
    tables = {f"{split}/_classes.csv": FLAGS for split in ("train", "valid")}
    data = lay_out(tmp_path / "in", parts | tables)
    assert boxwood.convert(data, tmp_path / "out", "csv", rename={"rust": "=a, b"}) == {}
    written = boxwood.read_dataset(tmp_path / "out").rename_classes({"=a, b": "rust"})
    for split in "train", "val":
        assert classes_by_image(written.split(split).with_classes(["dent", "rust"])) == EXPECTED
    with pytest.raises(UsageError, match=r"several classes.*Choose from csv"):
        boxwood.convert(data, tmp_path / "folders", "folders")


def test_dropping_or_joining_classes_keeps_the_images(tmp_path):
    data = boxwood.read_dataset(lay_out(tmp_path, IMAGES | {"labels.csv": FLAGS}))
    assert [s.tags for s in data.drop_classes("rust")] == [(0,), (), (), (0,)]
    assert [s.tags for s in data.rename_classes({"rust": "dent"})] == [(0,), (0,), (), (0,)]
    assert data.digest() != data.with_classes(["rust", "dent"]).digest()


@pytest.mark.parametrize("seed", range(10))
def test_folds_spread_every_class(seed):
    rng = np.random.default_rng(seed)
    presence = np.column_stack([rng.permutation(100) < count for count in (2, 3, 5, 10, 40, 100)])
    folds = stratified_folds(presence, np.arange(100), 5, seed)
    counts = np.array([presence[folds == fold].sum(axis=0) for fold in range(5)])
    assert ((counts > 0).sum(axis=0) >= 2).all()
    assert np.ptp(counts, axis=0).max() <= 3
