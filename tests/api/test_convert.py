import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from generated import ground
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pycocotools.coco import COCO

import boxwood
from boxwood.data.dataset import Dataset, Sample
from boxwood.errors import OutputError, PictureError
from boxwood.structures.detections import EVERY_CLASS, Annotations, BoxFlag
from boxwood.structures.outlines import Polygons, RunLengths

TARGETS = ["coco", "voc", "yolo", "cvat", "csv"]
CLASSES = ("<script>", "=1+1", 'a "b", é', "no", "007")
ONE_BOX = Annotations.of([(1, 2, 30, 40)])
TRIANGLE = Polygons(((1.0, 2.0, 30.0, 2.0, 9.0, 40.0),))


def make_dataset(folder, truths, splits=None):
    """A data set of 64 x 48 images, from truths by file name."""
    samples = {}
    for name, truth in truths.items():
        (path := folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (64, 48), (len(samples), 0, 0)).save(path)
        samples[name] = Sample(name, path, 64, 48, truth)
    parts = {split: tuple(map(samples.get, names)) for split, names in (splits or {}).items()}
    return Dataset(folder / "source", "made", CLASSES, tuple(samples.values()), parts)


def assert_same_boxes(data, back):
    """Images are paired by their pixels, since names may change."""
    by_pixels = {sample.read().tobytes(): sample for sample in back}
    assert len(back) == len(data)
    for sample in data:
        other = by_pixels[sample.read().tobytes()]
        np.testing.assert_allclose(other.truth.boxes, sample.truth.boxes, rtol=0, atol=2e-9)
        assert [back.classes[n] for n in other.truth.labels] == [
            data.classes[n] for n in sample.truth.labels
        ]
        assert {name for name, own in back.splits.items() if other in own} == {
            name for name, own in data.splits.items() if sample in own
        }


split_names = st.sampled_from(["train", "val", "test", ""])
boxes = st.tuples(st.floats(0, 32), st.floats(0, 24), st.floats(34, 64), st.floats(26, 48))
truths = st.lists(st.tuples(boxes, st.integers(0, 4)), max_size=3).map(
    lambda rows: Annotations.of([box for box, _ in rows], [label for _, label in rows])
)


@pytest.mark.parametrize("to", TARGETS)
@settings(max_examples=12)
@given(st.lists(st.tuples(truths, split_names), min_size=1, max_size=4))
def test_boxes_classes_and_splits_come_back(tmp_path_factory, to, images):
    folder = tmp_path_factory.mktemp(to)
    images = [(ONE_BOX, "train"), *images]
    images = {f"{n}/same.png": own for n, own in enumerate(images)}
    splits = {}
    for name, (_, split) in images.items():
        splits.setdefault(split, []).append(name)
    splits.pop("", None)
    data = make_dataset(folder, {name: truth for name, (truth, _) in images.items()}, splits)
    lost = boxwood.convert(data, folder / "out", to, threads=1)
    assume("a split without any box; its images look unlabelled" not in lost)
    back = boxwood.read_dataset(folder / "out")
    assert back.format == to
    assert_same_boxes(data, back)


@pytest.mark.parametrize("to", TARGETS)
def test_odd_names_stay_inside_and_read_back(tmp_path, to):
    names = ["=1+1.png", "a&b é.png", "classes.png", "#1.png", "x.png", "x.bmp", "../up.png"]
    data = make_dataset(tmp_path, dict.fromkeys(names, ONE_BOX), {"train": names})
    before = set(tmp_path.rglob("*"))
    boxwood.convert(data, out := tmp_path / "out", to)
    assert all(path.is_relative_to(out) for path in set(tmp_path.rglob("*")) - before)
    assert_same_boxes(data, boxwood.read_dataset(out))


def test_a_spreadsheet_gets_no_formula(tmp_path):
    data = make_dataset(tmp_path, {"=1+1.png": Annotations.of([(1, 2, 30, 40)], 1)})
    boxwood.convert(data, tmp_path / "out", "csv")
    row = list(csv.reader((tmp_path / "out/annotations.csv").read_text().splitlines()))[1]
    assert row[:8] == ["images/default/=1+1.png", "64", "48", "'=1+1", "1", "2", "30", "40"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_pycocotools_reads_ids_outlines_and_crowds(tmp_path):
    crowd = RunLengths(48, 64, (0, 48, 63 * 48))
    truth = Annotations.of([(1, 2, 30, 40), (0, 0, 1, 48)], 1, [BoxFlag.OBJECT, BoxFlag.REGION])
    data = make_dataset(tmp_path, {"a.png": replace(truth, outlines=(TRIANGLE, crowd))})
    samples = (replace(data.samples[0], source_id=77),)
    ids = dict(zip(CLASSES, range(10, 60, 10), strict=True))
    assert not boxwood.convert(
        replace(data, samples=samples, class_ids=ids), tmp_path / "o", "coco"
    )
    coco = COCO(tmp_path / "o/annotations/instances_default.json")
    one, many = coco.loadAnns(coco.getAnnIds(imgIds=77, catIds=20))
    assert (one["id"], one["bbox"], one["iscrowd"], many["iscrowd"]) == (1, [1, 2, 29, 38], 0, 1)
    assert coco.annToMask(one).sum() == pytest.approx(29 * 38 / 2, rel=0.05)
    assert coco.annToMask(many).sum() == 48


@pytest.mark.parametrize("to", TARGETS)
def test_polygons_are_kept_or_reported(tmp_path, to):
    data = make_dataset(tmp_path, {"a.png": replace(ONE_BOX, outlines=(TRIANGLE,))})
    lost = boxwood.convert(data, tmp_path / "out", to)
    outlines = boxwood.read_dataset(tmp_path / "out").samples[0].truth.outlines
    if to == "csv":
        assert lost["masks; left out"] == 1
    else:
        np.testing.assert_allclose(outlines[0].rings, TRIANGLE.rings)


@pytest.mark.parametrize(
    ("to", "flags", "words"),
    [
        ("coco", [0, 1, 2], []),
        ("cvat", [0, 1, 2], []),
        ("csv", [0, 1, 2], []),
        ("voc", [0, 1, 1], ["regions; marked difficult"]),
        ("yolo", [0, 0], ["regions; left out", "difficult flags"]),
    ],
)
def test_flags_are_kept_or_reported(tmp_path, to, flags, words):
    truth = Annotations.of([(n, 2, 30, 40) for n in range(4)], [0, 0, 0, EVERY_CLASS], [0, 1, 2, 2])
    lost = " ".join(boxwood.convert(make_dataset(tmp_path, {"a.png": truth}), tmp_path / "out", to))
    assert boxwood.read_dataset(tmp_path / "out").samples[0].truth.flags.tolist() == flags
    assert all(word in lost for word in ["ignored for every class", *words])


def test_rotated_and_heic_images_come_out_upright(tmp_path):
    data = make_dataset(tmp_path, {"turned.png": ONE_BOX})
    (exif := Image.Exif())[0x112] = 6
    ground(np.random.default_rng(0), 48, 64).save(data.samples[0].path, exif=exif)
    heic = Path(shutil.copy(Path(__file__).parents[1] / "io/quadrants_turned.heic", data.root))
    phone = replace(data.samples[0], name=heic.name, path=heic)
    boxwood.convert(replace(data, samples=(*data, phone)), tmp_path / "out", "coco")
    upright = ImageOps.exif_transpose(Image.open(data.samples[0].path))
    written = Image.open(tmp_path / "out/images/default/turned.png")
    assert (written.tobytes(), dict(written.getexif())) == (upright.tobytes(), {})
    written = Image.open(tmp_path / "out/images/default/quadrants_turned.jpg", formats=["JPEG"])
    assert np.abs(np.asarray(written, int) - phone.read()).mean() < 2


def test_video_frames_become_images(tmp_path, shared_data):
    video = next((shared_data / "video/seq").glob("*.seq"))
    frames = tuple(Sample(f"v/{n}", video, 640, 480, ONE_BOX, frame=n) for n in (0, 29))
    boxwood.convert(Dataset(video.parent, "made", ("a",), frames), tmp_path / "out", "yolo")
    for frame, back in zip(frames, boxwood.read_dataset(tmp_path / "out"), strict=True):
        assert np.abs(back.read().astype(int) - frame.read()).mean() < 2


def test_the_folder_appears_whole_or_not_at_all(tmp_path):
    data = make_dataset(tmp_path, {"a.png": ONE_BOX, "b.ppm": ONE_BOX})
    for out in (data.root, data.root / "inside", data.samples[0].path, tmp_path):
        with pytest.raises(OutputError):
            boxwood.convert(data, out, "coco")
    data.samples[1].path.write_bytes(b"P6 64 48 255 cut short")
    with pytest.raises(PictureError, match=r"b\.ppm"):
        boxwood.convert(data, tmp_path / "out", "coco")
    assert list(tmp_path.iterdir()) == [data.root]


def test_the_command_fills_an_empty_folder_once(run, shapes):
    Path("out").mkdir()
    assert "Choose from coco" in run("convert", shapes, "out", "--to", "tfrecord", status=2).stderr
    assert json.loads(run("convert", shapes, "out", "--to", "VOC", "--json").stdout)["images"] == 24
    assert_same_boxes(boxwood.read_dataset(shapes), boxwood.read_dataset("out"))
    assert "not an empty folder" in run("convert", shapes, "out", "--to", "voc", status=1).stderr
