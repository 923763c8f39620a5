"""Train the built-in `people` model. docs/people.md lists the data and their terms.

    python scripts/train_people.py DATA_FOLDER [KEY=VALUE...]

Penn-Fudan and PETS are the model's tests, so nothing here reads them.
"""

import json
import logging
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import boxwood
from boxwood.boxes import sizes
from boxwood.formats import read_backgrounds
from boxwood.results import Mark, Truth
from boxwood.workflows.loading import BUILT_IN

SETTINGS = {"window": 64, "depth": 3, "overlap": 0.65, "overlap_of": "smaller"}

PERSON_IN_CROP = (11.5, 14, 52.5, 114)  # 41 x 100 pixels, in the middle of 64 x 128
FREE_COCO_LICENCES = {4, 5, 7, 8}  # CC BY, CC BY-SA, no known restrictions, US government


def inria_crops(folder):
    """Training crops, and the held-out crops of every tenth photograph."""
    crops = boxwood.read_dataset(folder / "inria_crops")
    samples = [replace(s, truth=Truth.of(PERSON_IN_CROP)) if len(s.truth) else s for s in crops]
    photos = sorted({sample.path.stem[:-1] for sample in samples if len(sample.truth)})
    held_out = set(photos[::10])
    return (
        [sample for sample in samples if sample.path.stem[:-1] not in held_out],
        [sample for sample in samples if sample.path.stem[:-1] in held_out],
    )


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


def people_sets(folder):
    """The pictures to learn from, and those that only set thresholds."""
    crops, held_out_crops = inria_crops(folder)
    free, restricted = coco_pictures(folder)
    voc = map(upright_people, boxwood.read_dataset(folder / "voc100").with_classes(["person"]))
    backgrounds = read_backgrounds(folder / "matching/panorama")
    train = boxwood.Dataset(
        Path("INRIA Person crops and COCO"), "mixed", ("person",), (*crops, *free, *backgrounds)
    )
    return train, train.subset([*held_out_crops, *restricted, *voc])


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    train, val = people_sets(Path(sys.argv[1]))
    changes = dict(change.split("=") for change in sys.argv[2:])
    model = boxwood.train(train, "acf", val=val, **(SETTINGS | changes))
    model.save(BUILT_IN["people"])
    print(json.dumps(model.describe(), indent=2))
