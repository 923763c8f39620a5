"""Stitching against OpenCV's default Stitcher: images joined, placement error and CPU time."""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from common import DATA, milliseconds
from PIL import Image

import boxwood

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from tiles import placement_error, write_grid


def opencv(paths, mode):
    """The number of images that OpenCV joins."""
    stitcher = cv2.Stitcher.create(mode)
    status, _ = stitcher.stitch([cv2.imread(str(path)) for path in paths])
    return len(stitcher.component()) if status == cv2.Stitcher_OK else 0


def compare(name, paths, mode, places=None):
    joined = {}
    contenders = {
        "Boxwood": lambda given: joined.update(ours=boxwood.stitch(given, threads=1)),
        "OpenCV": lambda given: joined.update(theirs=opencv(given, mode)),
    }
    times = milliseconds(contenders, [paths], rounds=2)
    error = f", within {placement_error(joined['ours'], places):.2f} pixels" if places else ""
    print(
        f"{name}: Boxwood {len(joined['ours'].used)} in {times['Boxwood']:.0f} ms{error}; "
        f"OpenCV {joined['theirs']} in {times['OpenCV']:.0f} ms"
    )


def main():
    cv2.setNumThreads(1)
    rng = np.random.default_rng(0)
    for name in "panorama_parrington", "panorama_ntua":
        paths = [*sorted((DATA / name).glob("*.jpg")), DATA / "matching/box/box_in_scene.png"]
        compare(name, rng.permutation(paths).tolist(), cv2.Stitcher_PANORAMA)
    wall = Image.open(DATA / "matching/graf/img1.png").convert("RGB").resize((1600, 1280))
    with tempfile.TemporaryDirectory() as folder:
        places = write_grid(rng, np.array(wall), Path(folder, "tiles"))
        compare("4 x 4 grid", list(places), cv2.Stitcher_SCANS, places)
        for path in (DATA / "panorama_ntua").glob("*.jpg"):
            Image.open(path).resize((1456, 2188)).save(Path(folder, path.name), quality=95)
        compare("ntua, enlarged", sorted(Path(folder).glob("*.jpg")), cv2.Stitcher_PANORAMA)


if __name__ == "__main__":
    main()
