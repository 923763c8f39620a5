"""Sliding-window detectors beside OpenCV's HOG: one thread, interleaved, and AP50 on Penn-Fudan.

python benchmarks/speed.py
"""

import numpy as np
from common import DATA, TOOLBOX, frames, milliseconds, opencv_hog

import boxwood
from boxwood.features.pyramid import BYTES_PER_UNIT
from boxwood.media.pictures import read_picture


def pyramid_error(model):
    """The mean absolute difference from the toolbox's own pyramid, on its worst stored level."""
    pyramid = model.finder.search.pyramid(read_picture(TOOLBOX / "frame.png"))
    with np.load(TOOLBOX / "frame_pyramid.npz") as expected:
        return max(
            np.abs(pyramid.level(index) / BYTES_PER_UNIT - expected[f"level{index}"]).mean()
            for index in (0, 4, 8, 18)
        )


if __name__ == "__main__":
    models = {
        "toolbox ACF": boxwood.load(TOOLBOX / "AcfInriaDetector.mat", leaf_offset=0.01),
        "people": boxwood.load("people"),
    }
    print(f"Pyramid against the toolbox's: mean error {pyramid_error(models['toolbox ACF']):.4f}")
    contenders = {name: model.detect for name, model in models.items()}
    times = milliseconds({"OpenCV HOG": opencv_hog().detectMultiScale, **contenders}, frames())
    print(f"{'OpenCV HOG':14} {times['OpenCV HOG']:6.2f} ms")
    for name, model in models.items():
        scores = boxwood.evaluate(model, DATA / "pennfudan")
        print(
            f"{name:14} {times[name]:6.2f} ms {times['OpenCV HOG'] / times[name]:5.1f}x"
            f"  AP50 {scores.ap50:.3f}  AP {scores.ap:.3f}"
        )
