"""The model in the loop, over HTTP."""

import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from generated import CLASSES, QUICK, TINY, portrait, scene
from served import wait_until
from studios import running_studio, studio_at

import boxwood
from boxwood.errors import UsageError
from boxwood.structures.boxes import iou

TREES = {"method": "acf", "settings": QUICK["acf"], "threads": 1, "niceness": 0}
NETWORK = TREES | {"method": "anchor-free", "settings": TINY}


class User:
    """Labels generated images from their true boxes."""

    def __init__(self, studio, truths):
        self.call, self.request, self.truths = studio.call, studio.request, truths

    def add_classes(self, names=CLASSES):
        for name in names:
            self.call("POST", "/api/classes", {"name": name})

    def images(self, state):
        return self.call("GET", f"/api/images?state={state}")["images"]

    def finish(self, count, **labels):
        for image in self.images("todo")[:count]:
            boxes = [
                {"box": box, "class_id": label + 1}
                for label, box in enumerate(self.truths[image["name"]])
            ]
            self.save(image, **{"boxes": boxes, "done": True} | labels)

    def save(self, image, **edit):
        return self.call(
            "PUT", f"/api/images/{image['id']}", edit | {"revision": image["revision"]}
        )

    def status(self):
        return self.call("GET", "/api/loop")

    def wait(self):
        wait_until(lambda: self.status()["state"] not in ("training", "proposing", "scoring"))
        return self.status()


@pytest.fixture
def open_studio(tmp_path):
    rng, truths = np.random.default_rng(0), {}
    (tmp_path / "shapes").mkdir()
    for number in range(24):
        image, truths[f"{number:02}.png"] = scene(rng)
        image.save(tmp_path / "shapes" / f"{number:02}.png")

    @contextmanager
    def opened(training):
        with running_studio(tmp_path / "shapes", training=training) as studio:
            yield User(studio, truths)

    return opened


def test_from_a_few_labels_to_proposals_and_a_final_model(open_studio, tmp_path):
    with open_studio(TREES) as user:
        user.add_classes()
        user.finish(4)
        assert user.wait()["message"] == "Label 1 more image, and training starts."
        started = user.save(user.images("todo")[-1], boxes=[{"box": [1, 1, 9, 9], "class_id": 1}])
        (tmp_path / "shapes" / "22.png").write_bytes(b"not an image")
        user.finish(1)
        assert user.wait()["state"] == "waiting"  # acf needs five boxes of a class to train on
        user.finish(2)
        assert [point["images"] for point in user.wait()["curve"]] == [7]
        user.finish(5)
        status = user.wait()
        first, second = status["curve"]
        assert first["held_out"] == second["held_out"]  # the first model was scored again

        assert user.images("started") == [started]
        assert [image["name"] for image in user.images("problem")] == ["22.png"]
        found = 0
        for image in user.images("todo"):
            assert {box["origin"] for box in image["boxes"]} <= {"proposed"}
            for box in image["boxes"]:
                truth = user.truths[image["name"]][box["class_id"] - 1]
                found += iou(np.array([box["box"]]), np.array([truth], float)).item() > 0.5
        assert found >= 15  # of 20
        assert len(boxwood.read_dataset(tmp_path / "shapes-studio")) == 12

        assert user.request("GET", "/api/loop/final/model").status == 404
        assert user.request("POST", "/api/loop/final", {"minutes": -1}).status == 400
        assert user.call("POST", "/api/loop/final")["job"] == "final"
        final = user.wait()["final"]
        download = user.request("GET", "/api/loop/final/model")
        assert "shapes.boxwood" in download.headers["Content-Disposition"]
        (tmp_path / final["file_name"]).write_bytes(download.body)
        model = boxwood.load(tmp_path / "shapes.boxwood")
        assert model.classes == CLASSES
        assert model.card.training["images"] == 12 - second["held_out"]
        assert b"disc" in user.call("GET", "/api/loop/final/report")

    with open_studio(TREES) as user:
        assert user.wait()["curve"] == status["curve"]
        user.call("PUT", "/api/classes/1", {"name": "coin"})
        renamed = user.wait()
        assert renamed["curve"] == status["curve"]
        assert renamed["final"] == final | {"is_stale": True}
        user.call("POST", "/api/classes/2/merge", {"into": 1})
        merged = user.wait()
        assert (merged["error"], [point["round"] for point in merged["curve"]]) == (None, [3])
        assert {box["class_id"] for one in user.images("todo") for box in one["boxes"]} == {1}


def test_a_failure_says_why_and_more_labels_mend_it(open_studio):
    with open_studio(TREES) as user:
        user.add_classes()
        assert "two finished images" in user.request("POST", "/api/loop/train").body["error"]
        user.finish(2, boxes=[])
        user.call("POST", "/api/loop/train")
        status = user.wait()
        assert status["state"] == "failed"
        assert "No class has" in status["error"]
        user.finish(12)
        status = user.wait()
        assert (status["error"], status["method"]) == (None, "acf")
        assert status["state"] != "failed"


@pytest.mark.torch
def test_cancelling_pauses_until_a_round_is_asked_for(open_studio):
    with open_studio(NETWORK | {"steps": 10**9}) as user:
        user.add_classes()
        user.finish(5)
        wait_until(lambda: user.status()["progress"])
        user.call("POST", "/api/loop/cancel")
        user.finish(3)
        assert user.wait()["state"] == "paused"
        assert user.call("POST", "/api/loop/train")["job"] == "round"
        assert user.call("POST", "/api/loop/final")["job"] == "final"
        user.call("POST", "/api/loop/cancel")
        status = user.wait()
        assert (status["state"], status["error"], status["final"]) == ("paused", None, None)


@pytest.mark.torch
def test_a_studio_that_is_killed_in_training_loses_nothing(open_studio, tmp_path):
    with open_studio(TREES | {"automatic": False}) as user:
        user.add_classes()
    endless = NETWORK | {"steps": 10**9}
    program = f"import boxwood; boxwood.run_studio('shapes', browser=False, training={endless})"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, **pipes) as process:
        try:
            address = next(line for line in process.stdout if "#token=" in line)
            user = User(studio_at(address), user.truths)
            user.finish(5)
            wait_until(lambda: (user.status()["progress"] or {}).get("stage") == "Training")
            user.finish(3)
        finally:
            process.kill()
        process.communicate(timeout=60)  # the training process holds stderr open while it lives
    with open_studio(TREES) as user:
        assert [point["images"] for point in user.wait()["curve"]] == [8]


def test_a_network_continues_from_its_last_round_through_a_rename(open_studio, tmp_path):
    with open_studio(NETWORK | {"steps": 80, "automatic": False}) as user:
        user.add_classes()
        for name in "coin", "token":
            user.finish(6)
            user.call("POST", "/api/loop/train")
            assert user.wait()["error"] is None
            user.call("PUT", "/api/classes/1", {"name": name})
        assert len({point["held_out"] for point in user.status()["curve"]}) == 1
    model = boxwood.load(tmp_path / "shapes-studio" / "models" / "round-2.boxwood")
    assert (model.settings.start, model.classes) == ("round-1.boxwood", ("coin", "bar"))


def test_whole_image_classes_are_proposed(tmp_path):
    rng, names = np.random.default_rng(0), ("target", "stripes")
    (tmp_path / "parts").mkdir()
    for number in range(20):
        portrait(rng, names[number % 2])[0].save(tmp_path / "parts" / f"{number:02}.png")
    training = TREES | {"method": "svm", "settings": QUICK["svm"], "first_round": 10}
    with running_studio(tmp_path / "parts", training=training) as studio:
        user = User(studio, {})
        user.call("PUT", "/api/task", {"task": "classify"})
        user.add_classes(names)
        for number, image in enumerate(user.images("todo")[:10]):
            user.save(image, class_id=1 + number % 2, done=True)
        status = user.wait()
        assert (status["metric"], status["error"]) == ("balanced accuracy", None)
        assert [image["class_id"] for image in user.images("todo")] == [1, 2] * 5


@pytest.mark.parametrize(
    ("training", "cause"),
    [
        ({"settings": {"steps": 9}}, 'Give training={"steps": ...}'),
        ({"settings": {"minutes": 1}}, "minutes is not a setting of a method"),
        ({"step": 9}, "training has no key step"),
        ({"steps": "9"}, "Expected `int`"),
    ],
)
def test_bad_training_options_are_refused_before_a_project_is_made(tmp_path, training, cause):
    with pytest.raises(UsageError, match=cause):
        boxwood.run_studio(tmp_path, browser=False, training=training)
