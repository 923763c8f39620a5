"""The built-in `people` model on the two sets that it never saw: Penn-Fudan and PETS 2009 S2.L1.

python benchmarks/people.py [MODEL] [--every N]
"""

import argparse
from xml.etree import ElementTree

import numpy as np
from common import DATA
from PIL import Image

import boxwood
from boxwood.metrics import match
from boxwood.structures.boxes import from_centres
from boxwood.structures.detections import Annotations

PETS = DATA / "video" / "pets09_s2l1"


def pets_truths():
    """The annotations of each frame. People who are wholly hidden keep their boxes."""
    for frame in ElementTree.parse(PETS / "PETS2009-S2L1.xml").getroot():
        rows = [[box.get(key) for key in ("xc", "yc", "w", "h")] for box in frame.iter("box")]
        yield Annotations.of(from_centres(*np.hsplit(np.array(rows, float).reshape(-1, 4), 2)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="people")
    parser.add_argument("--every", type=int, default=8, help="score every Nth frame of PETS")
    given = parser.parse_args()
    model, data = boxwood.load(given.model), boxwood.read_dataset(DATA / "pennfudan")
    for name, one in ("default", model), ("min_size=100", boxwood.load(given.model, min_size=100)):
        scores = boxwood.evaluate(one, data)
        print(f"Penn-Fudan, {name}: AP50 {scores.ap50:.3f}  AP {scores.ap:.3f}")

    video = boxwood.read_video(PETS / "vtest.avi", every=given.every)
    tests = {
        "Penn-Fudan": ([sample.read() for sample in data], [sample.truth for sample in data]),
        "PETS": ([frame.read() for frame in video], list(pets_truths())[:: given.every]),
    }
    for name, (images, truths) in tests.items():
        for kind, mode in ("colour", "RGB"), ("greyscale", "L"):
            found = [model.detect(Image.fromarray(rgb).convert(mode)) for rgb in images]
            matches = match(truths, found, 1)
            recall, precision = matches.hits.sum() / matches.objects.sum(), matches.hits.mean()
            print(f"{name} in {kind}: recall {recall:.3f}  precision {precision:.3f}")
