"""Write one small model of every method, an index and two ONNX exports, with their answers.

Run it once for each released format version, with that release installed:

    PYTHONPATH=tests python tests/golden/make.py tests/golden/v1

The files are never made again: they stand for the models that users have saved.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from generated import QUICK, portrait, scene, write_portraits, write_shapes
from PIL import Image

import boxwood

CLASSIFIERS = ("cnn", "bow", "gmm", "knn", "svm", "softmax", "mlp")
EXPORTED = ("anchor-free", "cnn")


def small_settings(method):
    settings = dict(QUICK[method])
    if "backbone" in settings:
        settings["backbone"] = "test_efficientnet"
    if "width" in settings:
        settings["width"] = 16
    if method == "fast-rcnn":
        settings["hidden"] = 16
    if method in ("faster-rcnn", "mask-rcnn"):
        settings |= {"hidden": 48, "steps": 400, "rate": 2e-3}
    return settings


def write_images(folder):
    rng = np.random.default_rng(7)
    (folder / "indexed").mkdir(parents=True)
    scene(rng)[0].save(folder / "scene.png")
    portrait(rng, "target")[0].save(folder / "portrait.png")
    for number in range(3):
        blotches = Image.fromarray(rng.integers(0, 256, (24, 24), np.uint8))
        texture = blotches.resize((160, 160), Image.Resampling.BICUBIC)
        texture.save(folder / "indexed" / f"{number}.jpg")
    texture.crop((20, 10, 150, 140)).save(folder / "query.jpg")


def detector_answer(path, folder):
    model = boxwood.load(path, threads=1)
    found = model.detect(folder / "scene.png", threshold=0)[:2]
    answer = {
        "classes": model.classes,
        "thresholds": model.thresholds,
        "boxes": found.boxes.round(3).tolist(),
        "scores": found.scores.round(6).tolist(),
        "labels": found.labels.tolist(),
    }
    if found.masks:
        answer["mask_areas"] = [int(np.asarray(mask).sum()) for mask in found.masks]
    return answer


def classifier_answer(path, folder):
    model = boxwood.load(path, threads=1)
    probabilities = model.classify(folder / "portrait.png").probabilities
    return {"classes": model.classes, "probabilities": probabilities.round(6).tolist()}


def main(folder, scratch):
    write_images(folder)
    shapes = write_shapes(scratch / "shapes", polygons=True, train=16, val=4)
    portraits = write_portraits(scratch / "portraits", empty=8, stripes=8, target=8)
    answers = {"detectors": {}, "classifiers": {}}
    for method in QUICK:
        is_classifier = method in CLASSIFIERS
        data = portraits if is_classifier else shapes
        model = boxwood.train(data, method, threads=1, **small_settings(method))
        paths = [folder / f"{method}.boxwood"]
        model.save(paths[0])
        if method in EXPORTED:
            paths.append(folder / f"{method}.onnx")
            boxwood.export(model, paths[1])
        for path in paths:
            if is_classifier:
                answers["classifiers"][path.name] = classifier_answer(path, folder)
            else:
                answers["detectors"][path.name] = detector_answer(path, folder)

    index = boxwood.index(folder / "indexed", folder / "textures.index")
    matches = index.search(folder / "query.jpg")
    answers["matches"] = [
        {"file": match.path.name, "score": match.score, "outline": match.outline.round(1).tolist()}
        for match in matches
    ]
    (folder / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
