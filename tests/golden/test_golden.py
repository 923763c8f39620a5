"""Files saved by a release open in every later one, and give the answers that they gave then."""

import io
import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from golden_answers import camera_answer, model_answer, project_answer
from PIL import Image

import boxwood
from boxwood.labelling.project import Edit, open_project
from boxwood.watch.site_file import read_site
from boxwood.watch.supervisor import Supervisor

FOLDER = Path(__file__).parent / "v1"
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
RELEASE_2 = FOLDER.with_name("release_2")
ANSWERS_2 = json.loads((RELEASE_2 / "answers.json").read_text())
TOLERANCES = {
    "scores": {"atol": 1e-3},
    "boxes": {"atol": 0.05},
    "mask_areas": {"atol": 2},
    "defects": {"atol": 1},
    "logits": {"rtol": 0.05, "atol": 0.05},  # optical flow comes from whichever OpenCV is installed
}


def files_of(kind):
    """A file of format 2 has the weights, and so the answers, of its namesake of format 1."""
    names = [f"{version}/{name}" for version in ("v1", "v2") for name in ANSWERS[kind]]
    return [name for name in names if name.startswith("v1") or (FOLDER.parent / name).exists()]


@pytest.mark.parametrize("name", files_of("detectors"))
def test_a_released_detector_gives_its_answers(name):
    expected = ANSWERS["detectors"][Path(name).name]
    model = boxwood.load(FOLDER.parent / name, threads=1)
    found = model.detect(FOLDER / "scene.png", threshold=0)[:2]
    assert list(model.classes) == expected["classes"]
    assert model.thresholds == expected["thresholds"]
    assert found.labels.tolist() == expected["labels"]
    np.testing.assert_allclose(found.boxes, expected["boxes"], atol=0.05)
    np.testing.assert_allclose(found.scores, expected["scores"], atol=1e-3)
    areas = [np.asarray(mask).sum() for mask in found.masks or ()]
    np.testing.assert_allclose(areas, expected.get("mask_areas", []), atol=2)


@pytest.mark.parametrize("name", files_of("classifiers"))
def test_a_released_classifier_gives_its_answers(name):
    expected = ANSWERS["classifiers"][Path(name).name]
    model = boxwood.load(FOLDER.parent / name, threads=1)
    probabilities = model.classify(FOLDER / "portrait.png").probabilities
    assert list(model.classes) == expected["classes"]
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-3)


def test_an_int8_detector_gives_its_answer():
    """Its int8 graph is written at load. CPUs may round an activation differently."""
    path = FOLDER.with_name("v2") / "int8.boxwood"
    answer, expected = model_answer(path), json.loads(path.with_suffix(".json").read_text())
    assert answer["labels"] == expected["labels"]
    np.testing.assert_allclose(answer["scores"], expected["scores"], atol=0.015)
    np.testing.assert_allclose(answer["boxes"], expected["boxes"], atol=1)


def test_a_released_anomaly_detector_gives_its_answer():
    folder = FOLDER.with_name("v2")
    expected = json.loads((folder / "plate.json").read_text())
    result = boxwood.load(folder / "patchcore.boxwood", threads=1).inspect(folder / "plate.png")
    assert result.verdict == expected["verdict"]
    assert result.score == pytest.approx(expected["score"], abs=1e-3)
    np.testing.assert_allclose(result.defects.boxes[0], expected["defects"][0]["box"], atol=1)


def test_a_released_clip_classifier_gives_its_answer():
    folder = FOLDER.with_name("v2")
    expected = json.loads((folder / "square.json").read_text())
    model = boxwood.load(folder / "two-stream.boxwood", threads=1)
    assert model.classify(folder / "square.mp4").name == expected["class"]
    # Its optical flow comes from whichever OpenCV is installed.
    window, *_ = model.windows(boxwood.read_video(folder / "square.mp4"))
    np.testing.assert_allclose(window.logits, expected["logits"], rtol=0.05, atol=0.05)


def test_a_released_index_gives_its_answers():
    (expected,) = ANSWERS["matches"]
    (match,) = boxwood.load_index(FOLDER / "textures.index").search(FOLDER / "query.jpg")
    assert match.path == FOLDER / "indexed" / expected["file"]
    # The query's key points come from whichever OpenCV is installed.
    assert match.score == pytest.approx(expected["score"], rel=0.1)
    np.testing.assert_allclose(match.outline, expected["outline"], atol=1)


def test_a_released_studio_project_opens_and_can_be_edited(tmp_path):
    folder = shutil.copytree(FOLDER.with_name("studio_v1"), tmp_path / "project")
    data = boxwood.read_dataset(folder)
    imported, done = (sample.truth for sample in data)
    assert data.classes == ("coin", "clé")
    assert {k: [s.name for s in v] for k, v in data.splits.items()} == {
        "val": ["a.png"],
        "train": ["b.png"],
    }
    assert (imported.labels[0], imported.tracks[0], imported.areas[0]) == (1, 7, 52.5)
    assert imported.outlines[0].rings == ((1, 2, 11.5, 2, 11.5, 12),)
    assert done.boxes.tolist() == [[1, 2, 11.5, 12], [0, 0, 4, 4]]
    assert (done.labels.tolist(), done.flags.tolist()) == ([0, -1], [0, 2])
    with open_project(folder) as project:
        images = project.store.images()
        assert [(image.state, image.boxes[0].origin) for image in images] == [
            ("imported", "imported"),
            ("done", "accepted"),
            ("started", "drawn"),
            ("todo", "proposed"),
        ]
        project.save(4, Edit(0, images[3].boxes, done=True))
    assert len(boxwood.read_dataset(folder)) == 3


@pytest.mark.parametrize("name", ANSWERS_2["models"])
def test_every_method_of_the_second_release_gives_its_answer(name):
    answer = model_answer(RELEASE_2 / name)
    for key, expected in ANSWERS_2["models"][name].items():
        if key in TOLERANCES:
            np.testing.assert_allclose(answer[key], expected, **TOLERANCES[key], err_msg=key)
        else:
            assert answer[key] == expected


@pytest.mark.parametrize("name", ANSWERS_2["cameras"])
def test_a_released_camera_file_gives_its_positions(name):
    answer = camera_answer(RELEASE_2 / name)
    for key, expected in ANSWERS_2["cameras"][name].items():
        np.testing.assert_allclose(answer[key], expected, atol=1e-6)


def is_part_of(old, new):
    """Whether `new` has every value of `old`. Its dictionaries may have gained keys."""
    if isinstance(old, dict):
        return all(key in new and is_part_of(old[key], new[key]) for key in old)
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_part_of, old, new))
    return old == new


def test_a_released_project_keeps_its_labels_rounds_final_model_and_suspects(tmp_path):
    answer = project_answer(shutil.copytree(RELEASE_2 / "studio", tmp_path / "copy") / "project")
    for key, expected in ANSWERS_2["project"].items():
        assert is_part_of(expected, answer[key]), key


def test_a_released_event_store_keeps_its_events_counts_drawing_and_undelivered(tmp_path):
    folder = shutil.copytree(FOLDER.with_name("watch_v1"), tmp_path / "site")
    expected = json.loads((folder / "events.json").read_text())
    start, end = (datetime.fromisoformat(expected[index]["utc"]) for index in (0, -1))
    with Supervisor(read_site(folder / "site.yaml"), threads=1) as supervisor:
        store, (receiver,) = supervisor.store, supervisor.health().receivers
        assert [event.record for event in store.events_after(0, 99)] == expected
        assert Image.open(io.BytesIO(store.snapshot(expected[0]["id"]))).size == (160, 96)
        (day,) = store.counts("door", start, end, "day", UTC)
        assert day.counts == store.totals()
        assert sum(total.count for total in day.counts) == receiver.waiting == len(expected)
        assert day.watched > 1
        assert [zone.name for zone in supervisor.cameras["door"].regions.zones] == ["drawn"]
