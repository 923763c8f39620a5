"""Time COCO scoring against pycocotools, in turns on one thread, and check that the two agree.

Both start from results already in memory, and Boxwood's kernel is compiled beforehand.
"""

import argparse
import contextlib
import io
import statistics
import time

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from boxwood.metrics import score
from boxwood.structures.boxes import areas, from_centres, sizes
from boxwood.structures.detections import Annotations, BoxFlag, Detections

DETECTIONS = 100  # per image
FIGURES = [  # in pycocotools' order
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
]


def make_image(rng, n_classes):
    """Like COCO: about seven objects of three classes, with many loose detections around them."""
    count = 1 + rng.poisson(6)
    size = np.exp(rng.uniform(2.5, 5.5, (count, 1)) + rng.normal(0, 0.3, (count, 2)))
    truth = Annotations.of(
        from_centres(rng.uniform(0, 640, (count, 2)), size),
        rng.choice(rng.integers(n_classes, size=3), count),
        np.where(rng.random(count) < 0.01, BoxFlag.REGION, BoxFlag.OBJECT),
    )
    source = rng.integers(count, size=DETECTIONS)
    error = rng.uniform(0.02, 0.5, DETECTIONS)
    shift = rng.normal(0, error[:, None], (DETECTIONS, 4)).clip(-0.45, 0.45)
    boxes = truth.boxes[source] + shift * np.tile(size[source], 2)
    confused = rng.random(DETECTIONS) < 0.2
    labels = np.where(confused, rng.integers(n_classes, size=DETECTIONS), truth.labels[source])
    return truth, Detections(boxes, rng.random(DETECTIONS) * (1 - error), labels)


def as_coco(parts, n_classes, extra):
    """Truths or detections as pycocotools holds them; `extra` gives one row's other fields."""
    records = [
        {"image_id": image, "category_id": label, "bbox": box, "area": area, **extra(part, row)}
        for image, part in enumerate(parts)
        for row, (label, box, area) in enumerate(
            zip(
                part.labels.tolist(),
                np.hstack([part.boxes[:, :2], sizes(part.boxes)]).tolist(),
                areas(part.boxes).tolist(),
                strict=True,
            )
        )
    ]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(parts))],
        "categories": [{"id": label} for label in range(n_classes)],
        "annotations": [record | {"id": number} for number, record in enumerate(records, 1)],
    }
    coco.createIndex()
    return coco


def time_both(images, n_classes, rounds):
    """Median CPU seconds of Boxwood and of pycocotools, and their largest disagreement."""
    rng = np.random.default_rng(0)
    truths, found = zip(*(make_image(rng, n_classes) for _ in range(images)), strict=True)
    classes = [str(label) for label in range(n_classes)]
    labelled = as_coco(
        truths, n_classes, lambda t, i: {"iscrowd": int(t.flags[i] == BoxFlag.REGION)}
    )
    results = as_coco(found, n_classes, lambda d, i: {"score": float(d.scores[i])})
    score(truths[:1], found[:1], classes)

    ours, theirs = [], []
    for _ in range(rounds):
        start = time.process_time()
        scores = score(truths, found, classes)
        ours.append(time.process_time() - start)

        peer = COCOeval(labelled, results, "bbox")
        start = time.process_time()
        peer.evaluate()
        peer.accumulate()
        peer.summarize()
        theirs.append(time.process_time() - start)
    gap = np.abs(peer.stats - [scores.figures[name] for name in FIGURES]).max()
    return statistics.median(ours), statistics.median(theirs), gap


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--classes", type=int, default=80)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints as it goes
        ours, theirs, gap = time_both(options.images, options.classes, options.rounds)
    print(f"{options.images} images, {DETECTIONS} detections each, {options.classes} classes")
    print(f"Boxwood {ours:.2f} s, pycocotools {theirs:.2f} s: {theirs / ours:.0f}x")
    print(f"Largest difference among the twelve metrics: {gap:.1e}")


if __name__ == "__main__":
    main()
