"""The built-in default model, and the trainings that start from it."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from skimage import data
from videos import write_video

import boxwood
from boxwood.catalog import METHODS
from boxwood.data.dataset import Sample
from boxwood.methods.detectors.known_classes import known_class
from boxwood.models.context import TrainContext
from boxwood.models.source import BUILT_IN
from boxwood.structures.boxes import iou
from boxwood.structures.detections import Annotations, Detections

PROMISED = "person,face,bicycle,motorcycle,car,bus,truck,number plate,cat,dog"
ASTRONAUT = np.pad(data.astronaut()[::2, ::2], ((128,), (128,), (0,)), constant_values=128)
ASTRONAUT_BOXES = {"person": (138, 135, 310, 384), "face": (216, 160, 265, 219)}


@pytest.fixture(scope="module")
def everyday():
    return boxwood.load("everyday", threads=1, device="cpu")


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(ASTRONAUT).save(path := tmp_path / "photo.png")
    return path


def best(found, name):
    return found[np.isin(found.names, name)][:1]


def test_its_card_has_a_score_for_each_class_and_the_terms(everyday, run):
    assert set(PROMISED.split(",")) <= set(everyday.classes)
    assert "other" not in everyday.classes
    assert list(everyday.card.validation["classes"]) == list(everyday.classes)
    assert BUILT_IN["everyday"].stat().st_size < 3.6e6  # the run-only install has no more room
    shown = run("info", "everyday").stdout
    assert "model-labelled" in shown
    assert "non-commercial" in shown


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("name", ASTRONAUT_BOXES)
def test_it_finds_a_person_and_her_face_in_colour_and_in_grey(everyday, name, mode):
    found = best(everyday.detect(Image.fromarray(ASTRONAUT).convert(mode)), name)
    assert iou(found.boxes, np.array([ASTRONAUT_BOXES[name]])).max(initial=0) > 0.5


def test_one_vehicle_is_not_both_a_car_and_a_truck(everyday):
    names = "car", "truck", "person", "truck"
    boxes = np.array([[0, 0, 90, 50], [2, 0, 90, 52], [0, 0, 90, 50], [60, 0, 150, 50]], float)
    raw = Detections(
        boxes, np.array([9.0, 1, 1, 1]), np.array([*map(everyday.classes.index, names)])
    )
    found = everyday.apply_calibration(raw, None)
    assert sorted(zip(found.names, found.boxes[:, 0], strict=True)) == [
        ("car", 0),
        ("person", 0),
        ("truck", 60),
    ]
    assert len(everyday.apply_calibration(raw, 0)) == 4


def test_it_finds_nothing_in_textures_or_among_objects_of_other_kinds(everyday):
    for image in data.brick(), data.coins(), np.zeros((90, 160, 3), np.uint8):
        assert everyday.detect(image).names == []


@pytest.mark.parametrize("size", [(640, 480), (1920, 1080), (576, 704)])
def test_it_runs_on_no_more_padding_than_its_stride_needs(everyday, size):
    image = np.zeros((*size[::-1], 3), np.uint8)
    assert everyday.backend.network.any_size_runner
    letterbox = everyday.backend.letterbox
    padded, _ = letterbox.apply(image, any_size=True)
    assert np.subtract(padded.shape[1::-1], letterbox.fitted_size(*size)).max() < 32


def test_detect_reports_and_counts_a_face_only_if_asked(photo, tmp_path):
    def counted(**options):
        boxwood.detect(photo, counts=tmp_path / "counts.csv", threads=1, **options).finish()
        with (tmp_path / "counts.csv").open(encoding="utf-8-sig") as file:
            return next(csv.DictReader(file))

    by_default = counted()
    assert int(by_default["person"]) > 0
    assert {"face", "number plate"}.isdisjoint(by_default)
    assert int(counted(classes=["face"])["face"]) > 0


@pytest.mark.parametrize("classes", [None, ["face"]])
def test_track_follows_a_face_only_if_asked(tmp_path, classes):
    write_video(tmp_path / "clip.mp4", [ASTRONAUT] * 8)
    results = boxwood.track(tmp_path / "clip.mp4", classes=classes, threads=1)
    names = {name for result in results for name in result.names}
    assert names & {"person", "face"} == set(classes or ["person"])


def test_blur_hides_people_and_leaves_other_objects(tmp_path):
    motorcycle = data.stereo_motorcycle()[0]
    image = np.hstack([ASTRONAUT[:500], motorcycle])
    Image.fromarray(image).save(photo := tmp_path / "photo.png")
    assert "motorcycle" in next(iter(boxwood.detect(photo, threads=1))).names
    (found,) = blurring = boxwood.detect(photo, draw=tmp_path / "out", blur=True, threads=1)
    assert list(blurring.counts) == ["person", "face", "number plate"]
    assert "motorcycle" not in found.names
    (drawn,) = (tmp_path / "out").glob("photo.*")
    change = np.abs(np.asarray(Image.open(drawn), float) - image)
    assert change[160:219, 216:265].mean() > 15


def test_a_copy_that_is_saved_again_gives_the_same_results(everyday, tmp_path):
    everyday.save(tmp_path / "copy.boxwood")
    copy = boxwood.load(tmp_path / "copy.boxwood", threads=1, device="cpu")
    assert copy.card.parts == ("face", "number plate")
    assert copy.detect(ASTRONAUT).to_dicts() == everyday.detect(ASTRONAUT).to_dicts()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[("Pedestrians", "person"), ("PEOPLE", "person"), ("buses", "bus"), ("Lorries", "truck")],
        *[("License_Plate", "number plate"), ("numberplates", "number plate"), ("Cats", "cat")],
        *[("plate", None), ("carpet", None), ("hot dog", None), ("", None), ("猫", None)],
    ],
)
def test_known_class(name, expected):
    assert known_class(name, PROMISED.split(",")) == expected


def untrained_detector(shapes, names):
    from boxwood.methods.detectors import anchor_free

    dataset = boxwood.read_dataset(shapes).rename_classes({"disc": names[0], "bar": names[1]})
    settings = replace(METHODS["anchor-free"].defaults, size=384, tile=0)
    backend, _ = anchor_free.prepare(dataset, settings, TrainContext())
    backend.network.eval()
    return backend, dataset.classes


@pytest.mark.torch
@pytest.mark.parametrize("names", [("Faces", "Pedestrian"), ("widget", "people")])
def test_a_known_class_is_detected_before_any_training(shapes, names):
    backend, classes = untrained_detector(shapes, names)
    found = backend.predict(ASTRONAUT, None)
    person = found[found.labels == classes.index(names[1])][:1]
    assert iou(person.boxes, np.array([ASTRONAUT_BOXES["person"]]))[0, 0] > 0.5
    assert found.labels.max() < len(classes)


@pytest.mark.torch
@pytest.mark.parametrize("start", [None, str(BUILT_IN["everyday"])], ids=["new", "continued"])
@pytest.mark.parametrize(("name", "size"), [("Pedestrians", 384), ("widget", 256)])
def test_known_classes_are_trained_at_the_input_size_of_everyday(tmp_path, name, size, start):
    from boxwood.methods.detectors import anchor_free

    Image.fromarray(ASTRONAUT).save(path := tmp_path / "a.png")
    sample = Sample("a", path, 512, 512, Annotations.of([(100, 50, 300, 450)]))
    dataset = boxwood.Dataset(tmp_path, "test", (name,), (sample,))
    settings = replace(METHODS["anchor-free"].defaults, start=start, drop_classes=True)
    backend, _ = anchor_free.prepare(dataset, settings, TrainContext())
    assert backend.letterbox.size == (size, size)


@pytest.mark.torch
def test_known_classes_start_without_detecting_objects_of_other_kinds(shapes):
    backend, _ = untrained_detector(shapes, ("person", "person"))
    cat = np.pad(data.chelsea()[::3, ::3], ((100,), (100,), (0,)), constant_values=128)
    person_logit, cat_logit = (backend.predict(one, None).scores.max() for one in (ASTRONAUT, cat))
    assert backend.network.box_head.num_hidden
    assert person_logit > cat_logit + 1


@pytest.mark.torch
def test_hidden_classes_last_through_saving_and_further_training(shapes, tmp_path):
    dataset = boxwood.read_dataset(shapes).rename_classes({"disc": "Cats", "bar": "dog"})
    options = {"size": 96, "threads": 1}
    first = boxwood.train(dataset, "anchor-free", steps=30, **options)
    first.save(start := tmp_path / "first.boxwood")
    second = boxwood.train(dataset, "anchor-free", start=start, steps=1, rate=1e-9, **options)
    before, after = (one.backend.export()[0] for one in (first, second))
    name = "network.box_head.classes.weight"
    assert len(before[name]) > len(first.classes) == 2
    np.testing.assert_allclose(after[name], before[name], atol=1e-5)


@pytest.mark.torch
@pytest.mark.parametrize("plain", [False, True])
def test_its_export_finds_the_person(everyday, tmp_path, plain):
    boxwood.export(everyday, tmp_path / "everyday.onnx", plain=plain)
    exported = boxwood.load(tmp_path / "everyday.onnx", threads=1)
    assert "person" in exported.detect(ASTRONAUT).names
    assert exported.default_classes() == everyday.default_classes()
