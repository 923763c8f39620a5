"""Sliding-window detectors beside OpenCV's HOG: one thread, interleaved.

    python benchmarks/speed.py [MODEL...] [--chart FILE.png] [--rounds N]

AP50 is given on all of Penn-Fudan and on its Fudan half; a MODEL is taken to have learnt from the
Penn half, as those that `accuracy.py --keep` leaves have. NUMBA_CPU_NAME=haswell with
NUMBA_CPU_FEATURES=+avx2,+fma,+bmi2 holds the kernels to AVX2.
"""

import argparse
from pathlib import Path

import numpy as np
from common import DATA, TOOLBOX, frames, milliseconds, opencv_hog

import boxwood
from boxwood.features.pyramid import BYTES_PER_UNIT, build_pyramid
from boxwood.io.images import read_image
from boxwood.report.scatter import save_scatter
from boxwood.structures.boxes import centres, from_centres, sizes
from boxwood.structures.nms import batched_nms


def pyramid_error(model):
    """The mean absolute difference from the toolbox's own pyramid, on its worst stored level."""
    pyramid = model.backend.plan.pyramid(read_image(TOOLBOX / "frame.png"))
    with np.load(TOOLBOX / "frame_pyramid.npz") as expected:
        return max(
            np.abs(pyramid.level(index) / BYTES_PER_UNIT - expected[f"level{index}"]).mean()
            for index in (0, 4, 8, 18)
        )


def hog_detections(hog, rgb):
    """OpenCV with padding, its boxes trimmed to the person, and the same NMS as ACF."""
    rects, scores = hog.detectMultiScale(rgb, hitThreshold=-0.5, padding=(16, 16), groupThreshold=0)
    boxes = np.reshape(rects, (-1, 2, 2)).cumsum(axis=1).reshape(-1, 4)
    trimmed = from_centres(centres(boxes), sizes(boxes) * (41 / 64, 100 / 128))
    found = boxwood.Detections(trimmed, np.ravel(scores), np.zeros(len(boxes)))
    return batched_nms(found, 0.65, "smaller")


def stages(model, images):
    """Milliseconds for the pyramid, its filters and the scan."""
    detector = model.backend
    smallest = model.settings.min_size
    plan = detector.plan.with_min_size(smallest) if smallest else detector.plan
    window = plan.windows[0]
    steps = plan.steps(window, images[0])
    plain = [build_pyramid(rgb, plan.spec, steps) for rgb in images]
    ready = [plan.pyramid(rgb) for rgb in images]
    parts = {
        "pyramid": lambda n: build_pyramid(images[n], plan.spec, steps),
        "filters": lambda n: plan.transform and plan.transform(plain[n]),
        "scan": lambda n: detector.models[0].scan(window, ready[n], steps),
    }
    times = milliseconds(parts, range(len(images)), rounds=4)
    return "  ".join(f"{name} {value:.2f}" for name, value in times.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--rounds", type=int, default=12)
    given = parser.parse_args()
    toolbox = {"leaf_offset": 0.01, "crosstalk": True}
    models = {
        "toolbox ACF": boxwood.load(TOOLBOX / "AcfInriaDetector.mat", **toolbox),
        "toolbox LDCF": boxwood.load(TOOLBOX / "LdcfInriaDetector.mat", **toolbox),
        "people": boxwood.load("people"),
        "people, 100 px": boxwood.load("people", min_size=100),
    } | {model.method: model for model in map(boxwood.load, given.models)}
    print(f"Pyramid against the toolbox's: mean error {pyramid_error(models['toolbox ACF']):.4f}")

    hog, images = opencv_hog(), frames()
    detectors = {"OpenCV HOG": hog.detectMultiScale} | {n: m.detect for n, m in models.items()}
    times, points = milliseconds(detectors, images, given.rounds), {}
    data = boxwood.read_dataset(DATA / "pennfudan")
    for name, time in times.items():
        if name in models:
            found = {s.name: models[name].detect(s.read(), threshold=0) for s in data}
        else:
            found = {s.name: hog_detections(hog, s.read()) for s in data}
        whole = boxwood.evaluate(found, data)
        half = boxwood.evaluate(found, data.split(DATA / "splits/fudan.txt"))
        points[name] = time, half.ap50
        print(f"{name:14} {time:6.2f} ms {times['OpenCV HOG'] / time:5.1f}x  Fudan {half.ap50:.3f}")
        if name not in models or not models[name].card.training.get("data", "").startswith("penn"):
            print(f"{'':14} all 170 images: AP50 {whole.ap50:.3f}  AP {whole.ap:.3f}")
        if name in models:
            print(f"{'':14} ms: {stages(models[name], images)}")
    if given.chart:
        titles = "Milliseconds for 640 x 480, one thread", "AP50 on Fudan"
        save_scatter(given.chart, points, titles, others=["OpenCV HOG"])
