"""How cost grows with pixels and with training images, and falls with threads.

    python benchmarks/scaling.py [pixels] [threads] [images] [network]

`threads` needs two idle cores. `network` is the memory of `anchor-free` on ten times the images.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from accuracy import run
from common import DATA, frames, milliseconds
from PIL import Image

import boxwood


def pixels(_):
    """A frame, and ten frames side by side, searched for the same sizes."""
    small, model = frames()[:10], boxwood.load("people", max_size=480)
    large = np.vstack([np.hstack(small[:5]), np.hstack(small[5:])])
    runs = {"one": lambda _: [*map(model.detect, small)], "ten": lambda _: model.detect(large)}
    times = milliseconds(runs, [None])
    print(f"10x the pixels: {10 * times['ten'] / times['one']:.1f}x the time")


def threads(_):
    """Print the training time of `acf` on one thread and on two."""
    data = boxwood.read_dataset(DATA / "pennfudan").split(DATA / "splits/penn.txt")
    boxwood.train(data, "acf", trees=16, stages=2, samples=200)  # loads the kernels
    seconds = {}
    for count in 1, 2:
        started = time.perf_counter()
        boxwood.train(data, "acf", threads=count)
        seconds[count] = time.perf_counter() - started
    print(
        f"Training: {seconds[1]:.1f} s, on two {seconds[2]:.1f} s, {seconds[1] / seconds[2]:.2f}x"
    )


def repeat_dataset(folder, times):
    """BCCD's training images this many times over, each copy a file of its own."""
    data, copy = boxwood.read_dataset(DATA / "bccd"), folder / f"bccd-{times}"
    for split, copies in ("train", times), ("val", 1):
        for part in "images", "labels":
            (copy / part / split).mkdir(parents=True)
        for sample in data.split(split):
            boxes = sample.truth.boxes.reshape(-1, 2, 2) / (sample.width, sample.height)
            rows = np.c_[sample.truth.labels, boxes.mean(axis=1), boxes[:, 1] - boxes[:, 0]]
            image = Image.fromarray(sample.read())
            for name in (f"{n}-{sample.path.stem}" for n in range(copies)):
                image.save(copy / "images" / split / f"{name}.jpg", quality=92)
                np.savetxt(copy / "labels" / split / f"{name}.txt", rows, "%g")
    names = ", ".join(data.classes)
    (copy / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: [{names}]\n")
    return copy


def print_training_cost(folder, times, *options):
    """Print the CPU time and peak memory of training on BCCD, repeated `times` times."""
    data = repeat_dataset(folder, times)
    _, used = run("train", data, "--out", folder / "model.boxwood", *options)
    seconds, gigabytes = used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e9
    print(f"{205 * times} images, {' '.join(options)}: {seconds:.0f} CPU s, {gigabytes:.2f} GB")


def images(folder):
    """Compare training `acf` on BCCD and on ten times as many images."""
    for times in 1, 10:
        print_training_cost(folder, times, "--method", "acf")


def network(folder):
    """Measure a network's training on ten times BCCD's images."""
    print_training_cost(folder, 10, "--method", "anchor-free", "--minutes", "2")


if __name__ == "__main__":
    parts = {"pixels": pixels, "threads": threads, "images": images, "network": network}
    for name in sys.argv[1:] or parts:
        with TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
