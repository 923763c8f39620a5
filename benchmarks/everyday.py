"""The built-in `everyday` model on sets that it never saw, and its speed beside `people`.

python benchmarks/everyday.py [MODEL]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from common import DATA, frames, milliseconds
from faces import test_set
from people import PETS
from PIL import Image

import boxwood
from boxwood.metrics.coco import score_coco
from boxwood.structures.detections import Detections


def only(name, found):
    """The detections of one class, with the label 0."""
    rows = found.labels == found.classes.index(name)
    return Detections(found.boxes[rows], found.scores[rows], np.zeros(rows.sum()))


def as_grey(rgb):
    return np.asarray(Image.fromarray(rgb).convert("L").convert("RGB"))


def penn_fudan(model):
    truths, colour, grey = [], [], []
    for sample in boxwood.read_dataset(DATA / "pennfudan"):
        rgb = sample.read()
        truths.append(sample.truth)
        colour.append(only("person", model.detect(rgb, threshold=0)))
        grey.append(only("person", model.detect(as_grey(rgb), threshold=0)))
    for name, found in ("colour", colour), ("grey", grey):
        scores = score_coco(truths, found, ["person"])
        print(f"Penn-Fudan in {name}: AP50 {scores.ap50:.3f}, AP {scores.ap:.3f}")


def coco_people(model):
    data = boxwood.read_dataset(DATA / "coco_mini")
    val = data.subset(data.splits["val"])
    person = boxwood.evaluate(model, val).as_dict()["classes"]["person"]
    print(f"coco_mini val, {person['objects']} people: AP50 {person['ap50']:.3f}")


def pets(model, classes):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "tracks.txt")
        run = boxwood.track(PETS / "vtest.avi", model, out=out, classes=classes).finish()
        scores = boxwood.evaluate_tracks(out, PETS / "PETS2009-S2L1.xml")
    name = "PETS, people only" if classes else "PETS with default settings"
    print(f"{name}: HOTA {scores.hota:.3f}, MOTA {scores.mota:.3f}, {run.tracks} tracks")


def cmu_mit(path):
    images, truths = test_set(every=1)
    for tile in None, 512:
        model = boxwood.load(path, threads=1, tile=tile)
        found = [only("face", model.detect(rgb, threshold=0)) for rgb in images]
        ap = score_coco(truths, found, ["face"], iou=0.3).ap_at_iou
        print(f"CMU+MIT faces with tile={tile}: AP {ap:.3f} at IoU 0.3")


def speed(model):
    contenders = {"everyday": model.detect, "people": boxwood.load("people", threads=1).detect}
    times = milliseconds(contenders, frames(), rounds=5)
    print("640 x 480:", ", ".join(f"{name} {ms:.1f} ms" for name, ms in times.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="everyday")
    given = parser.parse_args()
    everyday = boxwood.load(given.model, threads=1)
    penn_fudan(everyday)
    coco_people(everyday)
    pets(everyday, None)
    pets(everyday, ["person"])  # its labels leave out the parked vehicles
    cmu_mit(given.model)
    speed(everyday)
