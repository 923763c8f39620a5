"""Classifiers, trained on one thread and scored on test images.

    python benchmarks/classifying.py METHOD TASK... [KEY=VALUE...] [--no-test]

TASK is scene15, caltech4, cifar10, rare (8 faces against the other 600 images), or a class of
caltech4, which is told from its backgrounds and then looked for in them. --no-test gives only the
cross-validated score, by which defaults are chosen.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import DATA
from PIL import Image

import boxwood


def cifar10(folder):
    """Write the CIFAR-10 subset as class folders, and read it."""
    with np.load(DATA / "cifar10" / "cifar10_subset.npz") as saved:
        for split in "train", "test":
            images, names = saved[f"x_{split}"], saved["classes"][saved[f"y_{split}"]]
            for n, (rgb, name) in enumerate(zip(images, names, strict=True)):
                (folder / split / name).mkdir(parents=True, exist_ok=True)
                Image.fromarray(rgb).save(folder / split / name / f"{n}.png")
    return boxwood.read_dataset(folder)


def rare():
    """An imbalanced data set: a few faces against all other Caltech images."""
    data = boxwood.read_dataset(DATA / "caltech4")
    face = data.classes.index("faces")
    train, test = (
        [replace(s, label=int(s.label == face)) for s in data.split(name)]
        for name in ("train", "test")
    )
    train = (*(s for s in train if not s.label), *[s for s in train if s.label][::19])
    splits = {"train": train, "test": tuple(test)}
    return replace(data, classes=("other", "faces"), samples=(*train, *test), splits=splits)


def data_for(task, folder):
    """The named data set, or one Caltech class against backgrounds."""
    if task == "cifar10":
        return cifar10(folder)
    if task == "rare":
        return rare()
    if task in ("scene15", "caltech4"):
        return boxwood.read_dataset(DATA / task)
    return boxwood.read_dataset(DATA / "caltech4").with_classes(["background", task])


def peaks_on_objects(model, data):
    """Each test image of the class is pasted over 30% of a background, at a random place."""
    rng, test, hits = np.random.default_rng(0), data.split("test"), []
    for sample, background in zip(
        *([s for s in test if s.label == n] for n in (1, 0)), strict=True
    ):
        scene = Image.fromarray(background.read()).resize((480, 360))
        pasted = Image.fromarray(sample.read())
        scale = min((0.3 * 480 * 360 / (pasted.width * pasted.height)) ** 0.5, 470 / pasted.width)
        size = np.rint(np.multiply(pasted.size, scale)).astype(int)
        corner = rng.integers(scene.size - size + 1)
        scene.paste(pasted.resize(size.tolist()), corner.tolist())
        peak = model.locate(scene, 1).peak
        hits.append(((corner <= peak) & (peak <= corner + size)).all())
    return np.mean(hits)


if __name__ == "__main__":
    method, *words = (word for word in sys.argv[1:] if word != "--no-test")
    changes = dict(word.split("=") for word in words if "=" in word)
    minutes = float(changes.pop("minutes", 2)) if method == "cnn" else None
    for task in (word for word in words if "=" not in word):
        with TemporaryDirectory() as scratch:
            data, started = data_for(task, Path(scratch)), time.process_time()
            model = boxwood.train(data, method, minutes=minutes, threads=1, **changes)
            line = f"{method} {task}: {time.process_time() - started:.0f} CPU s"
            line += f", {model.card.training['chosen']}"
            line += f", cross-validated {model.card.validation['balanced_accuracy']:.3f}"
            if "--no-test" not in sys.argv:
                scores = boxwood.evaluate(model, data)
                line += f", accuracy {scores.accuracy:.3f}, balanced {scores.balanced_accuracy:.3f}"
                if data.classes == ("background", task):
                    line += f", peak on the object {peaks_on_objects(model, data):.2f}"
            print(line, flush=True)
