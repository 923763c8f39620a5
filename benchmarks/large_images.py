"""How a network that was trained on the demo's 400 x 300 images does on larger ones.

    python benchmarks/large_images.py FOLDER

FOLDER keeps the data and the model between runs. Times are CPU seconds on one thread, for reading
and searching the files, by default and with `tile=0`.
"""

import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

import boxwood
from boxwood.data.demo_set import HEIGHT, WIDTH, write_demo_set
from boxwood.structures import boxes as geometry


def mosaic(samples, side, zoom, start):
    """`side` x `side` scenes, enlarged by `zoom`, and their boxes."""
    image, boxes = Image.new("RGB", (side * WIDTH, side * HEIGHT)), []
    for n, (row, column) in enumerate(np.ndindex(side, side)):
        sample, corner = samples[(start + n) % len(samples)], (column * WIDTH, row * HEIGHT)
        image.paste(Image.fromarray(sample.read()), corner)
        boxes.append(sample.truth.boxes + corner * 2)
    return image.resize((zoom * image.width, zoom * image.height)), zoom * np.concatenate(boxes)


def sparse(sample):
    """One scene on a large plain background."""
    image = Image.new("RGB", (4 * WIDTH, 4 * HEIGHT), "grey")
    image.paste(Image.fromarray(sample.read()), (930, 410))
    return image, sample.truth.boxes + np.array([930, 410] * 2)


def empty(sample):
    """An enlarged scene, with its coins painted over."""
    image = Image.fromarray(sample.read())
    for box in sample.truth.boxes.round().astype(int).tolist():
        image.paste("grey", box)
    return image.resize((4 * WIDTH, 4 * HEIGHT)), np.empty((0, 4))


def measure(model, files, truths):
    """True positives, false positives and CPU seconds."""
    model.detect(files[0])
    started = time.process_time()
    results = [model.detect(file) for file in files]
    seconds = time.process_time() - started
    pairs = zip(truths, results, strict=True)
    true_positives = sum(
        (geometry.iou(boxes, one.boxes) >= 0.5).any(axis=1).sum() for boxes, one in pairs
    )
    return true_positives, sum(map(len, results)) - true_positives, seconds


def main(folder):
    paths = [folder / "coins.boxwood", folder / "coins.onnx"]
    if not paths[1].exists():
        model = boxwood.train(write_demo_set(folder / "demo"), "anchor-free", steps=350, threads=1)
        model.save(paths[0])
        boxwood.export(model, paths[1])
    samples = [one for one in boxwood.read_dataset(folder / "demo") if "test" in one.path.name]
    cases = {
        "as trained": [mosaic(samples, 1, 1, n) for n in range(len(samples))],
        "enlarged 4 times": [mosaic(samples, 1, 4, n) for n in range(len(samples))],
        "4 x 4 mosaic": [mosaic(samples, 4, 1, n) for n in (0, 5, 10)],
        "2 x 2 mosaic": [mosaic(samples, 2, 1, n) for n in (0, 4, 8)],
        "2 x 2, enlarged twice": [mosaic(samples, 2, 2, n) for n in (0, 4, 8)],
        "sparse": [sparse(sample) for sample in samples[:4]],
        "empty, enlarged": [empty(sample) for sample in samples],
    }
    for name, scenes in cases.items():
        files, truths = [folder / f"{n}.jpg" for n in range(len(scenes))], [b for _, b in scenes]
        for file, (image, _) in zip(files, scenes, strict=True):
            image.save(file, quality=92)
        for path in paths:
            (
                (true_positives, false_positives, seconds),
                (untiled_true, untiled_false, untiled_seconds),
            ) = (
                measure(boxwood.load(path, threads=1, tile=tile), files, truths)
                for tile in (None, 0)
            )
            print(
                f"{name}, {path.suffix}: {true_positives} of {sum(map(len, truths))} objects and "
                f"{false_positives} false positives (untiled: {untiled_true} and {untiled_false}), "
                f"{seconds / len(files):.3f} s an image, {seconds / untiled_seconds:.2f} x untiled"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
