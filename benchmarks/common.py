"""What the benchmarks share: where the data are, and how speeds are compared."""

import os
import time
from pathlib import Path

import numpy as np
from PIL import Image

DATA = Path(os.environ.get("BOXWOOD_DATA", Path(__file__).parents[2] / "shared" / "data"))
TOOLBOX = DATA / "oracles" / "reference_acf"


def frames():
    """Every 8th Penn-Fudan picture, the first 20, at 640 x 480 and already decoded."""
    paths = sorted((DATA / "pennfudan" / "PNGImages").glob("*.png"))[::8][:20]
    bilinear = Image.Resampling.BILINEAR
    return [
        np.array(Image.open(path).convert("RGB").resize((640, 480), bilinear)) for path in paths
    ]


def opencv_hog():
    import cv2

    cv2.setNumThreads(1)
    hog = cv2.HOGDescriptor()
    hog.setSVMDetector(hog.getDefaultPeopleDetector())
    return hog


def milliseconds(contenders, inputs, rounds=12):
    """CPU time by name: the best of interleaved rounds for each input, averaged over inputs."""
    best = {name: np.full(len(inputs), np.inf) for name in contenders}
    for index, given in enumerate(inputs):
        for _ in range(rounds):
            for name, run in contenders.items():
                started = time.process_time()
                run(given)
                best[name][index] = min(best[name][index], time.process_time() - started)
    return {name: 1000 * times.mean() for name, times in best.items()}


def scatter_chart(path, points, x_title, y_title):
    """Draw {name: (milliseconds, score)}. Other people's detectors are grey."""
    from matplotlib.figure import Figure

    figure = Figure((7, 4), dpi=110, layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel=x_title, ylabel=y_title)
    for n, (name, point) in enumerate(sorted(points.items(), key=lambda item: item[1])):
        axes.plot(*point, "o", color="#888" if name.startswith("OpenCV") else "#0b6e99")
        rise = 7 if n % 2 else -14  # neighbours' names go on opposite sides
        axes.annotate(name, point, (0, rise), textcoords="offset points", ha="center")
    axes.margins(0.12)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(color="#e9ecea", which="both")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
