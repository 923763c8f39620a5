"""The detection suite: train on six data sets with default settings, and score their test images.

    python benchmarks/suite.py [--minutes 5] [--seeds 0 1 2] [--jobs N] [--threads N]
                               [--set KEY=VALUE]...

The minutes are those of the reference machine, on which the peer was measured. They are scaled by
this machine's speed at one training step of ResNet-18, unless --step-seconds gives that time.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import fmean

from common import DATA

import boxwood

REFERENCE_STEP_SECONDS = 1.32
LISTS = DATA / "splits"
# The splits to train on, to validate on and to score, and the mAP of YOLOv5n from COCO weights.
SETS = {
    "bccd": ("train", "val", ["test"], 0.567),
    "pennfudan": (LISTS / "first120.txt", None, [LISTS / "last50.txt"], 0.704),
    "aquarium_yolo": ("train", None, ["val", "test"], 0.251),
    "thermal_dogs_people": ("train", None, ["val", "test"], 0.590),
    "neu_det": ("train", None, ["val"], 0.245),  # these two call their test images `val`
    "deeppcb": ("train", None, ["val"], 0.424),
}


def step_seconds():
    """One forward and backward pass of ResNet-18 on 8 images of 224 pixels, on one thread."""
    import timm
    import torch

    torch.set_num_threads(1)
    network, images, times = timm.create_model("resnet18"), torch.randn(8, 3, 224, 224), []
    for _ in range(4):
        started = time.perf_counter()
        network(images).sum().backward()
        times.append(time.perf_counter() - started)
    return min(times)


def measure(method, minutes, threads, settings, job):
    """Train once, and print and return the mAP."""
    name, seed = job
    train, val, scored, _ = SETS[name]
    data = boxwood.read_dataset(DATA / name)
    model = boxwood.train(
        data.split(train),
        method,
        val=val and data.split(val),
        minutes=minutes,
        seed=seed,
        threads=threads,
        **settings,
    )
    scores = boxwood.evaluate(model, data.subset(s for part in scored for s in data.split(part)))
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{name}, seed {seed}: mAP {scores.ap:.3f}, AP50 {scores.ap50:.3f}, validation mAP "
        f"{model.card.validation['ap']:.3f}, {model.card.training['steps']} steps at size "
        f"{model.settings.size}, {gigabytes:.1f} GB",
        flush=True,
    )
    return scores.ap


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="anchor-free")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=[*SETS])
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--jobs", type=int, default=1, help="trainings at a time")
    parser.add_argument("--threads", type=int, default=1, help="cores of each training")
    parser.add_argument("--step-seconds", type=float)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()

    step = given.step_seconds or step_seconds()
    minutes = given.minutes * step / REFERENCE_STEP_SECONDS
    print(f"A ResNet-18 step takes {step:.2f} s, so each training gets {60 * minutes:.0f} s.")
    settings = dict(pair.split("=", 1) for pair in given.set)
    jobs = [(name, seed) for seed in given.seeds for name in given.sets]
    with ProcessPoolExecutor(given.jobs, get_context("spawn")) as pool:
        aps = pool.map(partial(measure, given.method, minutes, given.threads, settings), jobs)
        results = dict(zip(jobs, aps, strict=True))
    means = {name: fmean(results[name, seed] for seed in given.seeds) for name in given.sets}
    for name, mean in means.items():
        print(f"{name:20} {mean:.3f}  YOLOv5n {SETS[name][3]:.3f}")
    print(
        f"{'mean':20} {fmean(means.values()):.3f}  YOLOv5n {fmean(SETS[n][3] for n in means):.3f}"
    )
