"""How many planted mistakes `check --audit` ranks among its first suspects.

    python benchmarks/audit.py aquarium_yolo deeppcb [--seed 1] [--minutes 5] [--mistakes 20]

Each mistake is in an image of its own. An object's box is deleted, given another class, or has each
side moved at random until its IoU with the true box is 0.4 to 0.7. With one class there is no wrong
class to plant, so the other two kinds share them. A mistake counts as found if a suspect of its
kind overlaps the box that it should name by an IoU of 0.5.
"""

import argparse
import time
from collections import Counter
from dataclasses import replace
from itertools import cycle

import numpy as np
from common import DATA

import boxwood
from boxwood.metrics.suspects import SuspectKind
from boxwood.structures.boxes import clip, iou, sizes


def loosen(box, sample, rng):
    while True:
        moved = box + rng.uniform(-0.35, 0.35, 4) * np.tile(sizes(box), 2)
        moved = clip(moved, sample.width, sample.height)
        if 0.4 <= iou(box, moved).item() <= 0.7:
            return moved[0]


def plant(data, count, seed):
    """The data set with mistakes in it, and the file, kind and box of each."""
    rng = np.random.default_rng(seed)
    kinds = [SuspectKind.MISSING, SuspectKind.LOOSE]
    if len(data.classes) > 1:
        kinds.append(SuspectKind.WRONG_CLASS)
    samples, planted = {sample.name: sample for sample in data}, []
    names = [sample.name for sample in data if sample.truth.is_object.any()]
    for name, kind in zip(rng.choice(names, count, replace=False), cycle(kinds)):
        sample = samples[name]
        truth = sample.truth[np.arange(len(sample.truth))]
        row = rng.choice(np.flatnonzero(truth.is_object))
        if kind is SuspectKind.LOOSE:
            truth.boxes[row] = loosen(truth.boxes[[row]], sample, rng)
        elif kind is SuspectKind.WRONG_CLASS:
            truth.labels[row] += rng.integers(1, len(data.classes))
            truth.labels[row] %= len(data.classes)
        planted.append((sample.name, kind, truth.boxes[[row]]))
        if kind is SuspectKind.MISSING:
            truth = truth[np.arange(len(truth)) != row]
        samples[name] = replace(sample, truth=truth)
    return data.with_samples(samples), planted


def found_kinds(suspects, planted):
    """How many planted mistakes of each kind are among the suspects."""
    return Counter(
        str(kind)
        for name, kind, box in planted
        if any(
            (one.file, one.kind) == (name, kind) and iou(np.array([one.box]), box).item() >= 0.5
            for one in suspects
        )
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--mistakes", type=int, default=20)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    count = options.mistakes
    for name in options.sets:
        data, planted = plant(boxwood.read_dataset(DATA / name), count, options.seed)
        started = time.monotonic()
        suspects = boxwood.check(
            data, options.threads, audit=True, minutes=options.minutes, method=options.method
        ).suspects
        seconds, found = time.monotonic() - started, found_kinds(suspects[: 2 * count], planted)
        print(
            f"{name}: {found.total()} of {count} in the first {2 * count} of {len(suspects)} "
            f"suspects {dict(found)}; {found_kinds(suspects[:count], planted).total()} in the "
            f"first {count}; {seconds:.0f} s"
        )


if __name__ == "__main__":
    main()
