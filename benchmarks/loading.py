"""Time and memory to open a COCO set of 100,000 images and 1,000,000 boxes.

    python benchmarks/loading.py [IMAGES]

The aim is 15 s and 2 GB. Each file is opened by a fresh process. Needs Linux or macOS.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

BOXES_PER_IMAGE = 10
CORNERS = 28  # of a polygon: about 530 bytes an annotation, as in COCO's own training set


def write_images(folder, count):
    """Hard links, so that every header is read without filling the disk."""
    folder.mkdir()
    for number in range(count):
        path = folder / f"{number:012d}.jpg"
        if number % 500 == 0:
            Image.new("RGB", (640, 480)).save(original := path)
        else:
            os.link(original, path)


def write_labels(path, count, polygons):
    """Write a COCO file of `count` images with random boxes and, optionally, polygons."""
    rng = np.random.default_rng(0)
    shapes = []
    for _ in range(997):  # a prime, so that no image has one box twice
        box = rng.uniform([0, 0, 10, 10], [400, 300, 200, 150]).round(2)
        ring = (box[:2] + box[2:] * rng.random((CORNERS, 2))).round(2).ravel().tolist()
        fields = {"bbox": box.tolist(), "area": box[2] * box[3], "iscrowd": 0}
        fields["segmentation"] = [ring] if polygons else []
        shapes.append(json.dumps(fields, separators=(",", ":"))[1:])
    images = [
        {"id": n, "file_name": f"{n:012d}.jpg", "width": 640, "height": 480} for n in range(count)
    ]
    categories = [{"id": n, "name": f"class {n}"} for n in range(80)]
    with path.open("w") as file:
        file.write(json.dumps({"images": images, "categories": categories})[:-1])
        file.write(', "annotations": [')
        for n in range(count * BOXES_PER_IMAGE):
            ids = f'"id":{n},"image_id":{n * 7919 % count},"category_id":{n % 80}'
            file.write(f"{',' if n else ''}{{{ids},{shapes[n % len(shapes)]}")
        file.write("]}")


def measure(folder):
    """Read the data set, and print the time and the peak memory."""
    import boxwood

    started = time.perf_counter(), time.process_time()
    data = boxwood.read_dataset(folder)
    wall, cpu = time.perf_counter() - started[0], time.process_time() - started[1]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    boxes = sum(len(sample.truth) for sample in data)
    print(
        f"{len(data)} images, {boxes} boxes: {cpu:.1f} s of CPU, {wall:.1f} s, {gigabytes:.2f} GB"
    )


def main(count):
    with tempfile.TemporaryDirectory() as temporary:
        write_images(Path(temporary, "train2017"), count)
        labels = Path(temporary, "instances_train2017.json")
        for polygons in (False, True):
            write_labels(labels, count, polygons)
            kind = "polygons" if polygons else "boxes"
            print(f"{kind}, {labels.stat().st_size / 1e6:.0f} MB: ", end="", flush=True)
            subprocess.run([sys.executable, __file__, "--open", temporary], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--open"]:
        measure(sys.argv[2])
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
