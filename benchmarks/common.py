"""What the benchmarks share: where the data are, and how speeds are compared."""

import os
import time
from pathlib import Path

import numpy as np
from PIL import Image

DATA = Path(os.environ.get("BOXWOOD_DATA", Path(__file__).parents[2] / "shared" / "data"))
TOOLBOX = DATA / "oracles" / "reference_acf"


def frames():
    """Every 8th Penn-Fudan image, the first 20, at 640 x 480 and already decoded."""
    paths = sorted((DATA / "pennfudan" / "PNGImages").glob("*.png"))[::8][:20]
    bilinear = Image.Resampling.BILINEAR
    return [
        np.array(Image.open(path).convert("RGB").resize((640, 480), bilinear)) for path in paths
    ]


def opencv_hog():
    """OpenCV's default HOG people detector, on one thread."""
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
