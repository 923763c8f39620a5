"""Accuracy, robustness and speed of the anomaly methods, through the command line on one thread.

    python benchmarks/anomalies.py accuracy SET [options of `train`]
    python benchmarks/anomalies.py drift SET     # the test images relit, shifted and recoloured
    python benchmarks/anomalies.py tray mvtec_bottle  # 5 megapixels: a missing part, and a scratch
    python benchmarks/anomalies.py hidden SET    # 2% of the training images are defective
    python benchmarks/anomalies.py tenfold SET   # ten times the training images
    python benchmarks/anomalies.py speed SET     # beside anomalib's PatchCore on ResNet-18
    python benchmarks/anomalies.py baseline SET  # beside subtracting the mean image

For `speed`, ANOMALIB_PYTHON names the Python of an environment that has anomalib. Linux only.
"""

import argparse
import os
import shutil
import sys
import time
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import TemporaryDirectory

import numpy as np
from accuracy import run, show
from common import DATA
from PIL import Image, ImageDraw, ImageEnhance
from scipy.ndimage import gaussian_filter
from sklearn.metrics import roc_auc_score
from varied_parts import write_brackets

import boxwood


def train(folder, model, options):
    """Train a model, and return what `train` printed and what it cost."""
    facts, usage = run("train", folder, "--out", model, *options)
    return facts, {
        "CPU s": usage.ru_utime + usage.ru_stime,
        "GB": usage.ru_maxrss * 1024 / 1e9,
        "MB on disk": model.stat().st_size / 1e6,
    }


def evaluate(folder, model):
    """A model's scores on the test images."""
    scores, _ = run("eval", folder, "--split", "test", "--model", model)
    keys = "auroc", "pixel_auroc", "false_positive_rate", "recall"
    return {key: scores[key] for key in keys if scores[key] is not None}


def accuracy(folder, model, options):
    """Train on the data set as it is."""
    _, costs = train(folder, model, options)
    show(folder.name, evaluate(folder, model) | costs)


def baseline(folder, model, options):
    """A method's image AUROC, and that of the difference from the mean image at the same size."""
    facts, costs = train(folder, model, options)
    side = facts["settings"]["size"]

    def read(paths):
        images = (Image.open(path).convert("RGB").resize((side, side)) for path in paths)
        return np.array([np.asarray(image) for image in images], np.float32)

    def residuals(images):
        return gaussian_filter(np.abs(images - mean).mean(axis=-1), 3, axes=(1, 2))

    paths, good = sorted(folder.glob("test/*/*")), read(folder.glob("train/good/*"))
    mean = good.mean(axis=0)
    usual, found = residuals(good), residuals(read(paths))
    spread = usual.std(axis=0)
    maps = {
        "mean image": found,
        "by position": (found - usual.mean(axis=0)) / (spread + spread.mean()),
    }
    is_defective = [path.parent.name != "good" for path in paths]
    baselines = {
        name: roc_auc_score(is_defective, one.max(axis=(1, 2))) for name, one in maps.items()
    }
    show(folder.name, evaluate(folder, model) | baselines | costs)


def relit(rgb, gains):
    """The image with its channels multiplied."""
    return (rgb * np.float32(gains)).round().clip(0, 255).astype(np.uint8)


def shifted(rgb):
    """The image moved right and down by 2%."""
    height, width = rgb.shape[:2]
    margins = (round(0.02 * height), 0), (round(0.02 * width), 0), (0, 0)
    return np.pad(rgb, margins, "edge")[:height, :width]


def drift(folder, model, options):
    """The shares of good and defective test images that are rejected, after each change."""
    train(folder, model, options)
    detector, paths = boxwood.load(model, threads=1), sorted(folder.glob("test/*/*"))
    is_good = np.array([path.parent.name == "good" for path in paths])
    images = [np.array(Image.open(path).convert("RGB")) for path in paths]
    changes = {
        "unchanged": np.asarray,
        "exposure 0.85": lambda rgb: relit(rgb, 0.85),
        "exposure 1.15": lambda rgb: relit(rgb, 1.15),
        "white balance 5%": lambda rgb: relit(rgb, (1.05, 1, 0.95)),
        "shifted 2%": shifted,
        "wrong colour": lambda rgb: np.where(rgb < 240, relit(rgb, (1.4, 1, 0.6)), rgb),
    }
    for name, change in changes.items():
        rejected = np.array([not detector.inspect(change(rgb)).is_good for rgb in images])
        show(name, {"good": rejected[is_good].mean(), "defective": rejected[~is_good].mean()})


def tray(folder, model, options):
    """Trays of twelve good parts, at 2448 x 2048: whole, with one missing, and with a scratch."""
    rng = np.random.default_rng(0)

    def draw(paths, fault=None):
        image, faulty = Image.new("RGB", (2448, 2048), "white"), rng.integers(12)
        for place in range(12):
            part = Image.open(rng.choice(paths)).resize((560, 560), Image.Resampling.BICUBIC)
            if place == faulty and fault == "missing":
                continue
            if place == faulty and fault == "scratch":
                x, y = rng.integers(240, 300, 2).tolist()
                ImageDraw.Draw(part).line((x, y, x + 24, y + 18), (170, 170, 170), 3)
            corner = np.array([26 + 612 * (place % 4), 60 + 682 * (place // 4)])
            image.paste(part, (corner + rng.integers(-6, 7, 2)).tolist())
        return image

    (good := model.parent / "trays").mkdir()
    parts = sorted(folder.glob("train/good/*"))
    for number in range(24):
        draw(parts[40:]).save(good / f"{number}.bmp")
    show("training", train(good, model, options)[1])
    detector = boxwood.load(model, threads=1)
    for fault in None, "missing", "scratch":
        results = [detector.inspect(draw(parts[:40], fault)) for _ in range(8)]
        print(fault or "whole", *(f"{one.score:.2f} {one.reason or 'good'}," for one in results))


def hidden(folder, model, options):
    """Move defective test images among the good, and score both models on the other test images."""
    copy = shutil.copytree(folder, model.parent / "data", copy_function=shutil.copyfile)
    for one in [copy, *copy.rglob("*/")]:
        one.chmod(0o700)
    good = copy / "train" / "good"
    defective = sorted(path for path in copy.glob("test/*/*") if path.parent.name != "good")
    count = round(0.02 * len([*good.iterdir()]))
    moved = np.random.default_rng(0).choice(defective, count, replace=False)
    for path in moved:
        path.rename(good / f"hidden_{path.parent.name}_{path.name}")
        for mask in copy.glob(f"ground_truth/{path.parent.name}/{path.stem}[._]*"):
            mask.unlink()
    train(folder, model, options)
    show("clean", evaluate(copy, model))
    facts, _ = train(copy, model, options)
    show(f"{count} hidden", evaluate(copy, model))
    suspects = facts["validation"]["suspects"]
    print(f"{sum('hidden_' in name for name in suspects)} named, among {len(suspects)} suspects")


def tenfold(folder, model, options):
    """Train on ten copies of each good image, each slightly turned, moved and relit."""
    good, rng = model.parent / "data" / "good", np.random.default_rng(0)
    good.mkdir(parents=True)
    for path in sorted(folder.glob("train/good/*")):
        image = Image.open(path).convert("RGB")
        for number in range(10):
            moved = image.rotate(
                rng.normal(0, 1),
                Image.Resampling.BICUBIC,
                translate=tuple(rng.normal(0, 1, 2)),
                fillcolor=image.getpixel((0, 0)),
            )
            relit = ImageEnhance.Brightness(moved).enhance(rng.uniform(0.95, 1.05))
            relit.save(good / f"{path.stem}_{number}.jpg", quality=92)
    _, costs = train(good.parent, model, options)
    show(f"{folder.name} x 10", evaluate(folder, model) | costs)


def speed(folder, model, options):
    """CPU milliseconds from a decoded image to its score and full-size map, turn about."""
    train(folder, model, options)
    detector = boxwood.load(model, threads=1)
    paths = sorted(folder.glob("test/*/*"))
    paths = paths[:: len(paths) // 10][:10]
    script = Path(__file__).with_name("anomalib_peer.py")
    command = [os.environ.get("ANOMALIB_PYTHON", sys.executable), script, folder]
    best = np.full((len(paths), 3), np.inf)
    with Popen(command, stdin=PIPE, stdout=PIPE, text=True) as peer:
        for row, path in [*enumerate(paths)] * 3:
            print(path, file=peer.stdin, flush=True)
            theirs = [float(seconds) for seconds in peer.stdout.readline().split()]
            rgb = np.array(Image.open(path).convert("RGB"))
            started = time.process_time()
            detector.inspect(rgb).full_heat()
            best[row] = np.minimum(best[row], [time.process_time() - started, *theirs])
    names = "boxwood", "anomalib", "anomalib with 4,000 patches"
    show("ms an image:", dict(zip(names, 1000 * best.mean(axis=0), strict=True)))


if __name__ == "__main__":
    benchmarks = {
        one.__name__: one for one in (accuracy, drift, tray, baseline, hidden, tenfold, speed)
    }
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("name", choices=["mvtec_bottle", "magnetic_tile", "brackets"])
    given, options = parser.parse_known_args()
    with TemporaryDirectory() as scratch:
        is_generated = given.name == "brackets"
        folder = write_brackets(Path(scratch) / given.name) if is_generated else DATA / given.name
        benchmarks[given.benchmark](folder, Path(scratch) / "model.boxwood", options)
