"""Selective search: the share of objects that 2,000 boxes cover, and its time.

    python benchmarks/proposals.py [voc100 | coco_mini]

With opencv-contrib-python-headless in place of the main wheel, its fast mode is timed beside it.
"""

import sys

import cv2
import numpy as np
from common import DATA, frames, milliseconds

import boxwood
from boxwood.features.selective_search import selective_search
from boxwood.structures.boxes import iou


def opencv(rgb):
    """Proposals from OpenCV's fast selective search, as x, y, width, height."""
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(rgb[..., ::-1].copy())
    search.switchToSelectiveSearchFast()
    return search.process()


if __name__ == "__main__":
    overlaps, counts = [], []
    for sample in boxwood.read_dataset(DATA / (sys.argv[1:] or ["voc100"])[0]):
        boxes = selective_search(sample.read(), 2000)
        overlaps += [*iou(sample.truth.boxes[sample.truth.is_object], boxes).max(axis=1)]
        counts.append(len(boxes))
    print(f"{np.mean(np.array(overlaps) >= 0.5):.3f} covered, by {np.mean(counts):.0f} boxes")
    cv2.setNumThreads(1)
    methods = {"Boxwood": selective_search}
    if hasattr(cv2, "ximgproc"):
        methods["OpenCV"] = opencv
    for name, time in milliseconds(methods, frames()[:4], rounds=2).items():
        print(f"{name}: {time:.0f} ms at 640 x 480")
