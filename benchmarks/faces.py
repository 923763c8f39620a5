"""Face detectors on CMU+MIT: AP at IoU 0.3, and CPU time on one thread, beside OpenCV 4.

python benchmarks/faces.py [MODEL...] [--every N] [--train-haar MODEL]

Without models it scores the built-in `faces`, and OpenCV's default cascade in Boxwood and in
OpenCV. `--train-haar` first trains `haar` on the face crops and the scenes without faces.
"""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from common import DATA

import boxwood
from boxwood.io.images import as_rgb
from boxwood.metrics.coco import score_coco
from boxwood.structures.detections import Annotations, Detections

FOLDER = DATA / "faces/cmu_mit"
CASCADE = Path(cv2.data.haarcascades, "haarcascade_frontalface_default.xml")


def test_set(every):
    """The decoded images, and their annotations."""
    boxes = defaultdict(list)
    for line in (FOLDER / "ground_truth_bboxes.txt").read_text().splitlines():
        name, *box = line.split()
        boxes[name].append(list(map(float, box)))
    paths = sorted((FOLDER / "images").iterdir())[::every]
    truths = [Annotations.of(np.reshape(boxes[path.name], (-1, 4)), 0) for path in paths]
    return [as_rgb(path) for path in paths], truths


def opencv_detect(cascade, rgb):
    """`detectMultiScale` with its defaults. A detection's score is its number of neighbours."""
    boxes, neighbours = cascade.detectMultiScale2(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
    boxes = np.reshape(boxes, (-1, 4)).astype(float)
    boxes[:, 2:] += boxes[:, :2]
    return Detections(boxes, np.array(neighbours, float), np.zeros(len(boxes), np.int64))


def train_haar(out):
    sys.path.append(str(Path(__file__).parents[1] / "scripts"))
    from train_faces import face_sets

    with tempfile.TemporaryDirectory() as scratch:
        train, val = face_sets(DATA, Path(scratch))
        started = time.process_time()
        boxwood.train(train, "haar", val=val, threads=1, context=0).save(out)
        print(f"Trained in {time.process_time() - started:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--every", type=int, default=1, help="use every Nth image")
    parser.add_argument("--train-haar", metavar="MODEL")
    given = parser.parse_args()
    if given.train_haar:
        train_haar(given.train_haar)
        given.models.append(given.train_haar)
    cv2.setNumThreads(1)
    detectors = {}
    for name in given.models or ["faces", str(CASCADE)]:
        if name.endswith(".xml"):
            detectors["OpenCV"] = partial(opencv_detect, cv2.CascadeClassifier(name))
        detectors[Path(name).name] = partial(boxwood.load(name, threads=1).detect, threshold=0)
    images, truths = test_set(given.every)
    found, seconds = defaultdict(list), defaultdict(float)
    for detect in detectors.values():
        detect(images[0])
    for rgb in images:  # interleaved, so that a busy machine slows all alike
        for name, detect in detectors.items():
            started = time.process_time()
            found[name].append(detect(rgb))
            seconds[name] += time.process_time() - started
    for name in detectors:
        ap = score_coco(truths, found[name], ["face"], iou=0.3).ap_at_iou
        count, ms = sum(map(len, found[name])), 1000 * seconds[name] / len(images)
        print(f"{name}: AP {ap:.3f}, {count} detections, {ms:.1f} ms an image")
