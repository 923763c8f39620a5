import json
import shutil

import numpy as np
import pytest
from generated import QUICK, scene
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import loadmat, savemat
from videos import greys, number_of, write_seq

import boxwood
from boxwood.data.formats.caltech.subsets import CaltechDataset
from boxwood.data.formats.matlab import find_variable, read_flat
from boxwood.errors import DataError, LabelError, UsageError
from boxwood.structures.detections import Detections

WHOLE = (0, 0, 0, 0)
PEOPLE = {  # label; left, top, width, height; the visible part
    "tall": ("person", (10, 10, 60, 100), WHOLE),
    "just tall enough": ("person", (100, 5, 20, 50), WHOLE),
    "short": ("person", (130, 10, 20, 49), WHOLE),
    "tiny": ("person", (160, 10, 10, 20), WHOLE),
    "mostly seen": ("person", (200, 10, 20, 100), (200, 10, 20, 65)),
    "half seen": ("person", (230, 10, 20, 100), (230, 10, 20, 50)),
    "at the edge": ("person", (600, 10, 36, 100), WHOLE),
    "unsure": ("person?", (300, 10, 40, 100), WHOLE),
    "group": ("people", (350, 10, 90, 100), WHOLE),
}


def write_vbb(path, frames, compressed=False):
    """`frames` lists each frame's objects. Every object gets a track of its own."""
    fields = [(name, object) for name in ("id", "pos", "posv", "occl", "lock")]
    lists, labels = np.empty((1, len(frames)), object), []
    for number, objects in enumerate(frames):
        rows = np.empty((1, len(objects)), fields)
        for column, (label, box, seen) in enumerate(objects):
            labels.append(label)
            rows[0, column] = len(labels), np.array(box, float), np.array(seen, float), any(seen), 0
        lists[0, number] = rows if objects else np.empty((0, 0))
    tracks = {"nFrame": len(frames), "objLists": lists, "objLbl": np.array(labels, object)}
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, {"A": tracks, "vers": 1.4}, appendmat=False, do_compression=compressed)


def write_bbgt(path, objects):
    rows = (" ".join(map(str, [n, *box, int(any(seen)), *seen, 0, 0])) for n, box, seen in objects)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(["% bbGt version=3", *rows]))


@pytest.fixture(params=["caltech", "bbgt"])
def street(request, tmp_path):
    """PEOPLE in one frame of a test set, without its image."""
    if request.param == "caltech":
        write_vbb(tmp_path / "annotations/set06/V000.vbb", [[]] * 29 + [list(PEOPLE.values())])
    else:
        write_bbgt(tmp_path / "annotations/set06_V000_I00029.txt", PEOPLE.values())
    return lambda **choices: boxwood.read_dataset(tmp_path, need_pictures=False, **choices)


@pytest.mark.parametrize(
    ("subset", "counted"),
    {
        "auto": ["tall", "just tall enough", "mostly seen"],
        "all": list(PEOPLE)[:6],
        "large": ["tall"],
        "near": ["tall"],
        "medium": ["just tall enough", "short"],
        "far": ["tiny"],
        "no-occlusion": ["tall", "just tall enough"],
        "partial-occlusion": ["mostly seen"],
        "heavy-occlusion": ["mostly seen", "half seen"],
        "as-written": list(PEOPLE),
    }.items(),
)
def test_who_counts(street, subset, counted):
    (sample,) = street(subset=subset).split("test")
    assert sample.name.endswith("set06_V000_I00029.jpg")
    assert sample.truth.boxes[0].tolist() == [10, 10, 70, 110]
    assert list(np.compress(sample.truth.is_object, list(PEOPLE))) == counted


@pytest.mark.parametrize(("height", "missed"), [(39, 0), (40, 1)])
def test_the_protocol_reshapes_boxes_and_drops_small_detections(street, height, missed):
    """The hits are too thin to match as they are. A false positive outranks them, if it is kept."""
    hits = [(38, 10, 42, 110), (108, 5, 112, 55), (208, 10, 212, 110)]
    boxes = np.array([(500, 300, 516, 300 + height), *hits], float)
    found = Detections(boxes, np.array([0.9, 0.8, 0.7, 0.6]), np.zeros(4, np.int64))
    scores = boxwood.evaluate({"set06_V000_I00029": found}, street(), protocol="caltech")
    assert scores.log_average_miss_rate == pytest.approx(missed * 1e-10 ** (1 / 9), abs=1e-9)


@pytest.mark.parametrize("choice", [{"every": 0}, {"every": "x"}, {"subset": "best"}])
def test_wrong_choices_are_refused(street, choice):
    with pytest.raises(UsageError):
        street(**choice)


@pytest.mark.parametrize("videos", [".", "videos", "annotations"])
def test_every_thirtieth_frame_of_the_right_video(tmp_path, videos):
    for name, frames in [("set05", greys(65)), ("set06", greys(66)[1:]), ("set07", None)]:
        write_vbb(
            tmp_path / f"annotations/{name}/V000.vbb", [[PEOPLE["tiny"]]] * 95, name == "set06"
        )
        if frames:
            write_seq(tmp_path / videos / name / "V000.seq", [f.repeat(3, 1) for f in frames])
    data = boxwood.read_dataset(tmp_path)
    assert [(s.frame, number_of(s.read())) for s in data.split("train")] == [(29, 29), (59, 9)]
    assert [(s.frame, number_of(s.read())) for s in data.split("test")] == [(29, 30), (59, 10)]
    assert [problem.kind for problem in data.problems] == ["missing picture"] * 3
    assert len(boxwood.read_dataset(tmp_path, every=3).split("train")) == 21


def test_a_set_in_caltechs_layout_is_trained_on_and_scored(run, tmp_path):
    rng = np.random.default_rng(0)
    for video in ["set00/V000", "set01/V000", "set02/V000", "set05/V001", "set06/V000"]:
        frames, labels = [], []
        for image, (_, (x0, y0, x1, y1)) in (scene(rng) for _ in range(5)):
            frames += [np.array(image.resize((240, 144)))] * 30
            labels += [[("person", 1.5 * np.array([x0, y0, x1 - x0, y1 - y0]), WHOLE)]] * 30
        write_seq(tmp_path / f"usa/{video}.seq", frames, "JPEG", padding=8)
        write_vbb(tmp_path / f"usa/annotations/{video}.vbb", labels)
    quick = [f"--set={key}={read_flat}" for key, read_flat in QUICK["acf"].items()]
    run("train", "usa", "--method", "acf", "--out", "m.boxwood", *quick)

    def scores(*source):
        return json.loads(run("eval", "usa", *source, "--protocol", "caltech", "--json").stdout)

    direct = scores("--model", "m.boxwood")
    assert direct["images"] == 5
    assert direct["log_average_miss_rate"] < 0.3
    assert scores("--model", "m.boxwood", "--read", "every=15")["images"] == 10
    shutil.rmtree("usa/set00")
    for name in ("found.json", "found.csv", "found.jsonl"):
        chosen = "--frames", "14:", "--every", 15, "--threshold", 0
        run("detect", "usa", "--model", "m.boxwood", *chosen, "--out", name)
        read_back = scores("--predictions", name)
        assert read_back["log_average_miss_rate"] == pytest.approx(direct["log_average_miss_rate"])


@pytest.mark.parametrize(
    "text",
    [
        b"% bbGt version=3\ncar 1 2 30 10 0 0 0 0 0 0 0\n",
        b"\xef\xbb\xbf% bbGt version=2\r\n\r\ncar\t1 2 30,0 10 0 0 0 0 0 0\r\n",
        b"car 1 2 30 10 0 0 0 0 0\n",
    ],
)
def test_bbgt_of_other_things_keeps_its_labels(tmp_path, text):
    Image.new("RGB", (50, 40)).save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_bytes(text)
    data = boxwood.read_dataset(tmp_path)
    assert (data.classes, data.object_counts().tolist()) == (("car",), [1])
    assert data.samples[0].truth.boxes.tolist() == [[1, 2, 31, 12]]
    assert not isinstance(data, CaltechDataset)


def test_a_file_that_matlab_wrote_reads_as_in_scipy(shared_data):
    path = min((shared_data / "oracles/reference_acf").glob("Acf*Detector.mat"))
    expected = loadmat(path, simplify_cells=True)["detector"]["opts"]
    [detector] = read_flat(find_variable(path.read_bytes(), b"detector"))
    [options] = read_flat(detector[b"opts"])
    assert read_flat(options[b"name"]) == expected["name"]
    for name in ("modelDs", "nWeak", "cascCal"):
        assert read_flat(options[name.encode()]) == np.ravel(expected[name]).tolist()


def test_real_bbgt_files(shared_data):
    data = boxwood.read_dataset(shared_data / "label_samples/bbgt", need_pictures=False)
    assert (data.format, len(data), sum(len(s.truth) for s in data)) == ("bbgt", 31, 70)
    assert [p.kind for p in data.problems if "cyclist" in p.message] == ["other label"]


@pytest.mark.parametrize("name", ["V000.vbb", "set06_V000_I00029.txt"])
@given(st.integers(0, 4000), st.binary(max_size=4), st.booleans())
def test_damaged_labels_give_data_or_our_own_error(tmp_path_factory, name, place, junk, is_cut):
    path = tmp_path_factory.mktemp("damaged") / name
    if name.endswith(".vbb"):
        write_vbb(path, [list(PEOPLE.values())])
    else:
        write_bbgt(path, PEOPLE.values())
    content = path.read_bytes()
    place %= len(content)
    path.write_bytes(content[:place] + junk + (b"" if is_cut else content[place + len(junk) :]))
    try:
        is_handled = len(boxwood.read_dataset(path, need_pictures=False, every=1)) == 1
    except (DataError, LabelError) as error:
        is_handled = path.parent.name in str(error)
    assert is_handled
