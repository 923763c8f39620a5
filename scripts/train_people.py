"""Train the built-in `people` model. docs/people.md lists the data and their terms.

    python scripts/train_people.py DATA_FOLDER [KEY=VALUE...]

Penn-Fudan and PETS are the model's tests, so nothing here reads them.
"""

import json
import logging
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import boxwood
from boxwood.boxes import sizes
from boxwood.data.dataset import Sample
from boxwood.formats import read_backgrounds
from boxwood.results import Mark, Truth
from boxwood.workflows.loading import BUILT_IN

SETTINGS = {"window": 64, "context": 0.15, "depth": 3, "overlap": 0.65, "overlap_of": "smaller"}

PERSON_IN_CROP = (11.5, 14, 52.5, 114)  # 41 x 100 pixels, in the middle of 64 x 128
SCALES = (1.02, 1.02, 1.3, 1.7, 2.1)
FREE_COCO_LICENCES = {4, 5, 7, 8}  # CC BY, CC BY-SA, no known restrictions, US government


def inria_crops(folder):
    """Training crops, and the held-out crops of every tenth photograph."""
    crops = boxwood.read_dataset(folder / "inria_crops")
    held_out = set(sorted({sample.path.stem[:-1] for sample in crops})[::10])
    return (
        [sample for sample in crops if sample.path.stem[:-1] not in held_out],
        [sample for sample in crops if sample.path.stem[:-1] in held_out],
    )


def mosaics(crops, folder, rng):
    """Lay the crops side by side in enlarged pictures, with as many empty crops as people.

    A crop alone cannot show a window that is too large or too small, or that stands between two
    people. In a mosaic those become negatives, and the seams are the same around every crop.
    """
    people = [crop for crop in crops if len(crop.truth)]
    empty = [crop for crop in crops if not len(crop.truth)]
    tiles = [*people, *rng.choice(empty, len(people))]
    rng.shuffle(tiles)
    rows, columns = 3, 6
    corners = np.array([(64 * x, 128 * y) * 2 for y in range(rows) for x in range(columns)])
    for start in range(0, len(tiles) - len(corners) + 1, len(corners)):
        own = tiles[start : start + len(corners)]
        picture = Image.new("RGB", (64 * columns, 128 * rows))
        for tile, corner in zip(own, corners, strict=True):
            picture.paste(Image.fromarray(tile.read()), tuple(corner[:2]))
        scale = rng.choice(SCALES)
        picture = picture.resize(
            [round(side * scale) for side in picture.size], Image.Resampling.LANCZOS
        )
        path = folder / f"{own[0].path.stem}-{start}.bmp"
        picture.save(path)
        boxes = (corners[[len(tile.truth) > 0 for tile in own]] + PERSON_IN_CROP) * scale
        yield Sample(path.name, path, *picture.size, Truth.of(boxes))


def upright_people(sample):
    """Keep as objects the people who have the size and shape of a whole, standing person."""
    truth = sample.truth
    width, height = sizes(truth.boxes).T
    whole = (truth.boxes[:, 1] > 1) & (truth.boxes[:, 3] < sample.height - 2)
    upright = truth.counted & whole & (height >= 90) & (width < 0.55 * height)
    marks = np.where(upright, Mark.OBJECT, Mark.REGION)
    return replace(sample, name=str(sample.path), truth=Truth.of(truth.boxes, 0, marks))


def coco_pictures(folder):
    """The pictures whose licence allows commercial use and changes, and the others."""
    licences = {
        image["id"]: image["license"]
        for file in (folder / "coco_mini/annotations").glob("*.json")
        for image in json.loads(file.read_bytes())["images"]
    }
    people = map(
        upright_people, boxwood.read_dataset(folder / "coco_mini").with_classes(["person"])
    )
    free, restricted = [], []
    for sample in people:
        (free if licences[sample.source_id] in FREE_COCO_LICENCES else restricted).append(sample)
    return free, restricted


def people_sets(folder, scratch):
    """The pictures to learn from, and those that only set thresholds."""
    rng = np.random.default_rng(0)
    crops, held_out_crops = (list(mosaics(part, scratch, rng)) for part in inria_crops(folder))
    free, restricted = coco_pictures(folder)
    voc = map(upright_people, boxwood.read_dataset(folder / "voc100").with_classes(["person"]))
    backgrounds = read_backgrounds(folder / "matching/panorama")
    train = boxwood.Dataset(
        Path("INRIA Person crops and COCO"), "mixed", ("person",), (*crops, *free, *backgrounds)
    )
    return train, train.subset([*held_out_crops, *restricted, *voc])


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    changes = dict(change.split("=") for change in sys.argv[2:])
    with tempfile.TemporaryDirectory() as scratch:
        train, val = people_sets(Path(sys.argv[1]), Path(scratch))
        model = boxwood.train(train, "acf", val=val, **(SETTINGS | changes))
    model.save(BUILT_IN["people"])
    print(json.dumps(model.describe(), indent=2))
