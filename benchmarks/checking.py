"""How the cost of `check` grows with the images, and what a perceptual hash costs beside decoding.

The images are small, so that matching is as large a share of the work as it ever gets.
"""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from common import DATA, milliseconds
from PIL import Image

import boxwood
from boxwood.data.phash import has_near_duplicate, phash
from boxwood.io.images import read_image

COUNTS = 500, 5000


def write_set(folder, count, identical):
    """Write a YOLO data set of `count` noise images, which may all be identical."""
    rng = np.random.default_rng(0)
    for number in range(count):
        place = folder / ("train" if number % 5 else "val")
        place.mkdir(parents=True, exist_ok=True)
        if not (identical and number):
            image = Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8)).resize((128, 96))
        image.save(place / f"{number}.jpg")
        (place / f"{number}.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    (folder / "classes.txt").write_text("thing\n")
    return folder


def timed(function, *arguments):
    """The CPU seconds that a call takes, and its result."""
    started = time.process_time()
    result = function(*arguments)
    return time.process_time() - started, result


def main():
    check = boxwood.check  # imported before any clock starts
    for identical in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            sets = [write_set(Path(folder, str(n)), n, identical) for n in COUNTS]
            few = np.median([timed(check, sets[0], 1)[0] for _ in range(3)])
            many, findings = timed(check, sets[1], 1)
        print(
            f"{'identical' if identical else 'distinct'} images: {few:.2f} s for {COUNTS[0]}, "
            f"{many:.2f} s for {COUNTS[1]}, {many / few:.1f}x; {len(findings.duplicates)} copies"
        )

    rng = np.random.default_rng(0)
    known = rng.integers(0, 256, (100_000, 32), np.uint8)
    flips = np.repeat([10, 20, 30, 40], 2000)
    copies = known[:8000] ^ np.packbits(rng.random((8000, 256)).argsort() < flips[:, None], axis=1)
    seconds, found = timed(has_near_duplicate, copies, known)
    shares = found.reshape(4, -1).mean(axis=1).round(3).tolist()
    print(f"among 100,000 hashes: {seconds:.1f} s; found at 10, 20, 30, 40 bits: {shares}")

    paths = sorted((DATA / "bccd" / "JPEGImages").glob("*.jpg"))[:20]
    print("ms at 640 x 480:", milliseconds({"decoding": read_image}, paths, 3), end=" ")
    print(milliseconds({"phash": phash}, [*map(read_image, paths)], 3))
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
