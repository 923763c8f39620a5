"""What the benchmarks share: where the data are, and how speeds are compared."""

import itertools
import os
import time
from pathlib import Path

import numpy as np
from PIL import Image

DATA = Path(os.environ.get("BOXWOOD_DATA", Path(__file__).parents[2] / "shared" / "data"))
TOOLBOX = DATA / "oracles" / "reference_acf"
_SIDES = (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1)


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


def _colour(name):
    return "#888" if name.startswith("OpenCV") else "#0b6e99"


def scatter_chart(path, points, x_title, y_title):
    """Draw {name: (milliseconds, score)}. Other people's detectors are grey."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator
    from matplotlib.transforms import Bbox

    figure = Figure((8, 4.6), dpi=110, layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel=x_title, ylabel=y_title)
    axes.scatter(
        *zip(*points.values(), strict=True), c=[_colour(name) for name in points], zorder=2
    )
    axes.margins(0.14)
    figure.draw_without_rendering()
    taken = [Bbox([point - 5, point + 5]) for point in axes.transData.transform([*points.values()])]
    for name, point in points.items():  # each name takes the nearest free place by its dot
        for reach, (x, y) in itertools.product((7, 20, 34, 48), _SIDES):
            label = axes.annotate(
                name,
                point,
                (reach * x, reach * y),
                textcoords="offset points",
                ha=("center", "left", "right")[x],
                va=("center", "bottom", "top")[y],
            )
            if not label.get_window_extent().padded(2).count_overlaps(taken):
                break
            label.remove()
        taken.append(label.get_window_extent())
        if reach > 7:
            line = {"arrowstyle": "-", "color": "#888", "linewidth": 0.6}
            axes.annotate("", point, label.xyann, textcoords="offset points", arrowprops=line)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.grid(color="#e9ecea")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
