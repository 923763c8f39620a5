"""`calibrate` on OpenCV's chessboards, and `normals` on the rendered bunny and on large images."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from common import DATA
from PIL import Image

import boxwood


def chessboards():
    for side in "left", "right":
        started = time.process_time()
        found = boxwood.calibrate(DATA / "chessboard" / f"{side}*.jpg", board="9x6", threads=1)
        seconds = time.process_time() - started
        line = "fx {fx:.1f}, fy {fy:.1f}, error {error:.3f}".format(**found.as_dict())
        print(f"{side}: {line}, from {len(found.fit.used)} views in {seconds:.2f} s")


def bunny():
    data = np.load(DATA / "photometric_bunny" / "bunny_specular.npz")
    mask, true = data["mask"], data["normals"]

    def degrees(vectors):
        cosines = (vectors * true[mask]).sum(axis=1) / (np.linalg.norm(vectors, axis=1) + 1e-20)
        return np.degrees(np.arccos(cosines.clip(-1, 1))).mean()

    for step in 1, 4:
        images, lights = data["images"][::step].astype(float), data["lights"][::step]
        ours = degrees(boxwood.normals(images, lights).normals[mask])
        plain = degrees(np.linalg.lstsq(lights, images[:, mask])[0].T)
        print(f"bunny, {len(lights)} lights: {ours:.2f} degrees; least squares {plain:.2f}")


def large_images(shape=(2000, 2500)):
    rng = np.random.default_rng(0)
    for count in 4, 12:
        angles = np.arange(count) * 2 * np.pi / count
        lights = np.column_stack([np.cos(angles), np.sin(angles), np.ones(count)])
        with tempfile.TemporaryDirectory() as folder:
            for number in range(count):
                samples = rng.integers(30000, 31000, shape, np.uint16)
                Image.fromarray(samples).save(Path(folder, f"{number}.tif"))
            started = time.process_time()
            boxwood.normals(folder, lights, Path(folder, "out"), threads=1)
            seconds = time.process_time() - started
            tracemalloc.start()
            boxwood.normals(folder, lights, Path(folder, "out"), threads=1)
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
        print(f"{count} images of 5 megapixels: {seconds:.1f} s, {peak:.0f} MB of arrays")


if __name__ == "__main__":
    chessboards()
    bunny()
    large_images()
