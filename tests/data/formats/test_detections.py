import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO

from boxwood.data.dataset import Dataset, Sample
from boxwood.data.formats.predictions import read_predictions
from boxwood.data.formats.reading import read_dataset
from boxwood.data.formats.writing import open_counts, open_results
from boxwood.errors import LabelError, UsageError
from boxwood.structures.detections import Annotations, Detections

ONE = Detections([[1, 2, 11, 22]], [0.5], [0])


def dataset(*names, classes=("cat",), **fields):
    samples = [
        Sample(n, Path("set", n), 99, 99, Annotations.of(), i) for i, n in enumerate(names, 1)
    ]
    return Dataset(Path("set"), "coco", classes, tuple(samples), **fields)


def written(path, images, classes=("cat",)):
    with open_results(path, classes) as results:
        for name, found in images.items():
            results.write(name, found)
    return path


@pytest.mark.parametrize("suffix", [".json", ".csv", ".jsonl"])
@given(
    name=st.text("=+-@',;\"é猫 \n1a", min_size=1, max_size=5).filter(lambda s: s == s.strip()),
    rows=st.lists(st.tuples(*[st.floats(0, 5000)] * 4, st.floats(0, 1)), max_size=4),
)
def test_what_is_written_reads_back(tmp_path_factory, suffix, name, rows):
    table = np.reshape(rows, (-1, 5))
    boxes = np.hstack([table[:, :2], table[:, :2] + table[:, 2:4]])
    found = Detections(boxes, table[:, 4], [0] * len(rows))
    path = written(tmp_path_factory.mktemp("out") / f"a{suffix}", {f"{name}.jpg": found}, [name])
    back, classes = read_predictions(path, dataset(f"x/{name}.jpg", "other.jpg"))
    read_back = back[f"x/{name}.jpg"]
    np.testing.assert_allclose(read_back.boxes, boxes, atol=1e-3)
    tolerance = 5.1e-6 if suffix == ".csv" else 0  # CSV has six significant digits
    np.testing.assert_allclose(read_back.scores, found.scores, rtol=tolerance, atol=0)
    assert [classes[label] for label in read_back.labels] == [name] * len(rows)
    assert (classes[0], len(back["other.jpg"])) == ("cat", 0)


def test_pycocotools_accepts_the_json(tmp_path):
    truth = COCO()
    truth.dataset = {"info": {}, "images": [{"id": 42}], "categories": [{"id": 1}]}
    truth.createIndex()
    path = written(tmp_path / "a.json", {"val/000042.jpg": ONE})
    (row,) = truth.loadRes(str(path)).imgToAnns[42]
    assert (row["category_id"], row["bbox"], row["score"]) == (1, [1, 2, 10, 20], 0.5)


def test_image_ids_never_repeat(tmp_path):
    names = ["a/2.jpg", "x.jpg", "y.jpg", "b/2.jpg", "1.jpg"]
    rows = json.loads(written(tmp_path / "a.json", dict.fromkeys(names, ONE)).read_text())
    assert len({row["image_id"] for row in rows}) == len(names)


def test_counts_have_zeros_and_no_formulas(tmp_path):
    with open_counts(tmp_path / "n.csv", ["=1+1", "dog"]) as counts:
        counts.write("@a.jpg", ONE)
        counts.write("b.jpg", Detections.empty())
    rows = list(csv.reader((tmp_path / "n.csv").read_text().splitlines()))
    assert rows == [["file_name", "'=1+1", "dog"], ["'@a.jpg", "1", "0"], ["b.jpg", "0", "0"]]


def test_a_failure_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_results(tmp_path / "a.json", ["cat"]):
        raise KeyboardInterrupt
    with pytest.raises(UsageError, match=r"\.jsonl"):
        written(tmp_path / "a.xlsx", {})
    assert list(tmp_path.iterdir()) == []


def test_a_namesake_in_another_split_is_not_scored(tmp_path):
    data = dataset("train/a.jpg", "test/a.jpg", "test/b.jpg")
    test = data.subset(data.samples[1:])
    path = written(tmp_path / "a.csv", {"set/train/a.jpg": ONE, "set/test/b.jpg": ONE})
    assert [len(found) for found in read_predictions(path, test)[0].values()] == [0, 1]
    for names, cause in [(["a.jpg"], "any of"), (["c.jpg"], "none of"), (["x/b", "y/b"], "each")]:
        with pytest.raises(LabelError, match=cause):
            read_predictions(written(path, dict.fromkeys(names, ONE)), data)


def test_a_spreadsheets_csv_reads_the_same(tmp_path):
    text = "Results\n\nFile_Name;Class;Score;X0;Y0;X1;Y1\n;;;;;;\na.jpg; Cat ;0,5;1,125;2;11;22\n"
    (tmp_path / "a.csv").write_text(text, "utf-8-sig", newline="\r\n")
    found, classes = read_predictions(tmp_path / "a.csv", dataset("a.jpg"))
    assert (found["a.jpg"].boxes.tolist(), classes) == ([[1.125, 2, 11, 22]], ("cat",))


def test_bare_ids_are_resolved_or_refused(tmp_path):
    path = tmp_path / "a.json"
    path.write_text('[{"image_id": 2, "category_id": 9, "bbox": [1, 2, 3, 4], "score": 1}]')
    found, _ = read_predictions(path, dataset("a.jpg", "b.jpg", class_ids={"cat": 9}))
    assert found["b.jpg"].boxes.tolist() == [[1, 2, 4, 6]]
    with pytest.raises(LabelError, match=r"(?s)image ids 2 .*category ids 9 "):
        read_predictions(path, dataset("a.jpg"))


def test_a_file_with_its_own_ids_is_matched_by_name(shared_data):
    root = shared_data / "voc100"
    data = read_dataset(root / "other_formats/coco_format_v1", need_pictures=False)
    found, classes = read_predictions(root / "detections/coco_format/coco_dets.json", data)
    names = (root / "voc.names").read_text().split()
    assert sum(map(len, found.values())) == 452
    for file in (root / "detections/abs_xywh").iterdir():
        expected = [names[int(line.split()[0])] for line in file.read_text().splitlines()]
        labels = found[data.find(file.stem).name].labels
        assert sorted(classes[n] for n in labels) == sorted(expected)


@pytest.mark.parametrize("name", ["instances_val2014_fakebbox100_results", "sampled_bbox_results"])
def test_cocos_own_results(shared_data, name):
    root = shared_data / "oracles/coco"
    data = read_dataset(root / "sampled_gts_bbox_area.json", need_pictures=False)
    found, classes = read_predictions(root / f"{name}.json", data)
    assert sum(map(len, found.values())) == 734
    assert classes[found["COCO_val2014_000000000042.jpg"].labels[0]] == "dog"
