"""Write a small model of every method, ONNX exports, camera files and a studio project.

Run it once for each release, with that release installed:

    PYTHONPATH=tests python tests/golden/make.py tests/golden/release_2

The files are never made again: they stand for those that users have saved.
"""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from clips import write_clips
from defects import write_mvtec
from generated import QUICK, scene, train_briefly, write_mistakes, write_portraits, write_shapes
from golden_answers import PIXELS, camera_answer, model_answer, project_answer
from regions import write_regions
from studios import running_studio

import boxwood
from boxwood.catalog import METHODS
from boxwood.geometry.camera import Lens

EXPORTED = ("anchor-free", "mask-rcnn", "cnn", "patchcore")


def small_settings(method):
    settings = dict(QUICK[method])
    if "backbone" in settings and method != "i3d":
        settings["backbone"] = "test_efficientnet"
    if settings.get("width", 0) > 16:
        settings["width"] = 16
    if method == "fast-rcnn":
        settings["hidden"] = 16
    if method in ("faster-rcnn", "mask-rcnn"):
        settings |= {"hidden": 48, "rate": 2e-3}
    return settings


def write_models(folder, scratch):
    data = {
        "detect": write_shapes(scratch / "shapes", polygons=True, train=16, val=4),
        "classify": write_portraits(scratch / "portraits", empty=8, stripes=8, target=8),
        "inspect": write_mvtec(scratch / "plates"),
        "segment": write_regions(scratch / "regions", train=12, val=3),
        "actions": write_clips(scratch / "clips"),
    }
    for method in QUICK:
        images = data[METHODS[method].task]
        model = train_briefly(images, method, threads=1, **small_settings(method))
        model.save(folder / f"{method}.boxwood")
        if method in EXPORTED:
            boxwood.export(model, folder / f"{method}.onnx")
    boxwood.train(data["detect"], out=folder / "default.boxwood", steps=60, threads=1)


def write_cameras(folder):
    matrix = np.array([[530.0, 0, 322], [0, 528, 236], [0, 0, 1]])
    camera = boxwood.Camera((640, 480), Lens(matrix, np.array([-0.2, 0.05, 0.001, 0, 0])))
    ground = [(*PIXELS[0], 0, 0), (600, 40, 9, 0), (*PIXELS[2], 6, 5), (30, 440, 2, 5)]
    for suffix in "yml", "xml", "json":
        boxwood.calibrate(out=folder / f"camera.{suffix}", camera=camera, ground=ground)


def write_project(folder):
    """Imported labels, proposals, a round, a final model, and an audit with one dismissal."""
    data = folder / "data"
    write_mistakes(data)
    training = {"method": "acf", "settings": QUICK["acf"], "threads": 1, "niceness": 0}
    with running_studio(data, out=folder / "project", training=training) as studio:

        def wait_for(path):
            while studio.call("GET", path)["state"] in ("training", "proposing", "running"):
                time.sleep(0.2)

        scene(np.random.default_rng(1))[0].save(data / "images" / "train" / "unlabelled.png")
        studio.call("POST", "/api/rescan")
        studio.call("POST", "/api/loop/train")
        wait_for("/api/loop")
        studio.call("POST", "/api/loop/final", {"minutes": 0.2})
        wait_for("/api/loop")
        studio.call("POST", "/api/audit", {"minutes": 0.5, "method": "acf"})
        wait_for("/api/audit")
        first = studio.call("GET", "/api/audit")["suspects"][0]
        studio.call("POST", f"/api/audit/suspects/{first['id']}/dismiss")


def main(folder, scratch):
    folder.mkdir()
    write_models(folder, scratch)
    write_cameras(folder)
    write_project(folder / "studio")
    (folder / "studio" / "project" / ".lock").unlink()
    models = [*folder.glob("*.boxwood"), *folder.glob("*.onnx")]
    answers = {
        "models": {path.name: model_answer(path) for path in sorted(models)},
        "cameras": {path.name: camera_answer(path) for path in sorted(folder.glob("camera.*"))},
        "project": project_answer(shutil.copytree(folder / "studio", scratch / "copy") / "project"),
    }
    (folder / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
