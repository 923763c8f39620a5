"""What a report adds to scoring: 5,000 images, 80 classes and 100 detections per image."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import boxwood
from boxwood.data.dataset import Dataset, Sample
from boxwood.metrics.bootstrap import intervals
from boxwood.structures.detections import Annotations, Detections

IMAGES, CLASSES, OBJECTS, DETECTIONS = 5000, 80, 7, 100


def generate_data(folder: Path) -> tuple[Dataset, dict[str, Detections]]:
    """A data set of random boxes, and detections for it by image name."""
    rng = np.random.default_rng(0)
    image = folder / "noise.jpg"
    noise = rng.integers(256, size=(60, 80, 3), dtype=np.uint8)
    Image.fromarray(noise).resize((640, 480)).save(image)
    samples, found = [], {}
    for number in range(IMAGES):
        corners = rng.uniform(0, 320, (DETECTIONS, 2))
        boxes = np.hstack([corners, corners + rng.uniform(30, 160, (DETECTIONS, 2))])
        labels = rng.integers(CLASSES, size=DETECTIONS)
        truth = Annotations.of(boxes[:OBJECTS] + rng.normal(0, 5, (OBJECTS, 4)), labels[:OBJECTS])
        samples.append(Sample(f"{number}.jpg", image, 640, 480, truth))
        scores = rng.beta(np.where(np.arange(DETECTIONS) < OBJECTS, 4, 0.5), 3)
        found[f"{number}.jpg"] = Detections(boxes, scores, labels)
    classes = tuple(f"class {label}" for label in range(CLASSES))
    return Dataset(folder, "coco", classes, tuple(samples)), found


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        data, found = generate_data(Path(folder))
        page = Path(sys.argv[1]) if sys.argv[1:] else Path(folder, "report.html")
        truths, detections = [sample.truth for sample in data], list(found.values())
        intervals(truths[:9], detections[:9], CLASSES)  # compiles the kernels
        for name, job in {
            "scores": lambda: boxwood.evaluate(found, data),
            "intervals": lambda: intervals(truths, detections, CLASSES),
            "scores and report": lambda: boxwood.evaluate(found, data, report=page),
        }.items():
            start = time.process_time()
            job()
            print(f"{name}: {time.process_time() - start:.1f} s of CPU")
        print(f"page: {page.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
