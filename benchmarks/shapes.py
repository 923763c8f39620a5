"""Masks, rotated boxes and key points: what each head scores, and what it costs.

    python benchmarks/shapes.py [SET]... [--minutes 5] [--step-seconds S] [--jobs N]

Each set is trained twice on one thread: with default settings, and with `shapes=boxes`. The minutes
are the reference machine's, as in suite.py. Both models are then timed in one interleaved run.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from common import DATA, milliseconds
from suite import LISTS, REFERENCE_STEP_SECONDS, step_seconds

import boxwood
from boxwood.structures.boxes import iou

SETS = {  # the splits to train on and to score
    "nuclei": ("train", "test"),
    "pennfudan": (LISTS / "first120.txt", LISTS / "last50.txt"),
    "thermal_cars_rotated": ("train", "test"),
    "glue_tubes": ("train", "test"),
}
FIGURES = [
    f"{kind}ap{level}" for kind in ("", "mask_", "rotated_", "keypoint_") for level in ("", 50)
]
TIMED_IMAGES = 12


def train(folder, minutes, seed, job):
    name, shapes = job
    data = boxwood.read_dataset(DATA / name).split(SETS[name][0])
    model = boxwood.train(data, "anchor-free", minutes=minutes, seed=seed, threads=1, shapes=shapes)
    model.save(folder / f"{name}-{shapes}.boxwood")


def count_swaps(model, data):
    """How many detected objects have their two key points swapped, and out of how many."""
    swaps = []
    for sample in data:
        found, truth = model.detect(sample.path), sample.truth
        for points, overlaps in zip(truth.keypoints, iou(truth.boxes, found.boxes), strict=True):
            if overlaps.max(initial=0) >= 0.5:
                detected = found.keypoints[overlaps.argmax()]
                swaps.append(np.diff(points[:, :2].T).T @ np.diff(detected[:, :2].T) < 0)
    return np.sum(swaps), len(swaps)


def report(folder, name):
    test = boxwood.read_dataset(DATA / name).split(SETS[name][1])
    models = {
        shapes: boxwood.load(folder / f"{name}-{shapes}.boxwood", threads=1)
        for shapes in ("auto", "boxes")
    }
    images = [sample.read() for sample in test.samples[:: len(test) // TIMED_IMAGES]]
    times = milliseconds({key: model.detect for key, model in models.items()}, images)
    # A mask is resized to the image's pixels and encoded only when it is read, as `to_dicts` does.
    runs = {key: lambda rgb, m=model: m.detect(rgb).to_dicts() for key, model in models.items()}
    with_rows = milliseconds(runs, images)
    for shapes, model in models.items():
        figures = boxwood.evaluate(model, test).figures
        scores = ", ".join(f"{key} {figures[key]:.3f}" for key in FIGURES if key in figures)
        print(
            f"{name}, shapes={shapes}: {scores}; {times[shapes]:.1f} ms, or "
            f"{times[shapes] / times['boxes']:.2f}x; with to_dicts, "
            f"{with_rows[shapes] / with_rows['boxes']:.2f}x; {model.card.training['steps']} steps"
        )
    if test.skeleton and len(test.skeleton.names) == 2:
        print("  {} of {} detected objects are swapped".format(*count_swaps(models["auto"], test)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=[*SETS])
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--step-seconds", type=float)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="trainings at a time")
    parser.add_argument("--keep", type=Path, help="a folder for the models")
    given = parser.parse_args()
    minutes = given.minutes * (given.step_seconds or step_seconds()) / REFERENCE_STEP_SECONDS
    print(f"Each training gets {60 * minutes:.0f} s.")
    jobs = [(name, shapes) for name in given.sets for shapes in ("auto", "boxes")]
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        with ProcessPoolExecutor(given.jobs, get_context("spawn")) as pool:
            list(pool.map(partial(train, folder, minutes, given.seed), jobs))
        for name in given.sets:
            report(folder, name)


if __name__ == "__main__":
    main()
