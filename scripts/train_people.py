"""Train the built-in `people` model. docs/reference/people.md lists the data and their terms.

    python scripts/train_people.py DATA_FOLDER [--out MODEL] [KEY=VALUE...]

Penn-Fudan and PETS are the model's tests, so nothing here reads them.
"""

import argparse
import json
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import boxwood
from boxwood.data.dataset import Sample
from boxwood.data.formats.crops import read_backgrounds
from boxwood.models.source import BUILT_IN
from boxwood.structures.boxes import sizes
from boxwood.structures.detections import BoxFlag, Truth

# In a window of this size a person of 100 pixels is found in the halved image, which is fast.
SETTINGS = {
    "window": 43,
    "min_size": 100,
    "context": 0.15,
    "shapes": 1,
    "overlap": 0.65,
    "overlap_of": "smaller",
    "mirror": True,
    "stages": 4,
    "samples": 8000,
    "trees": 768,
    "rate": 0.1,
}

MARGIN = 16  # pixels of its own mirror image around each crop, which hide the seams
TILE = np.array([64, 128]) + 2 * MARGIN
PERSON_IN_TILE = np.array([11.5, 14, 52.5, 114]) + MARGIN  # 41 x 100 pixels, in the middle
BESIDE = np.array([41, -14, 55, 14])  # from a person to the gap where companions stand, unlabelled
ROWS, COLUMNS = 3, 5
FREE_COCO_LICENCES = {4, 5, 7, 8}  # CC BY, CC BY-SA, no known restrictions, US government
SCENES = "Street InsideCity Suburb Forest Industrial Office TallBuilding Store Kitchen"
BACKGROUNDS = [
    "matching/panorama",
    "caltech4/train/cars",
    "caltech4/test/motorbikes",
    *(f"scene15/train/{name}" for name in SCENES.split()),
]


def mosaics(crops, scratch, rng):
    """Lay the crops side by side in enlarged images.

    A crop alone cannot show a window that is too large or too small, or that stands between two
    people. In a mosaic those become negatives.
    """
    crops = rng.permutation(crops)
    corners = np.array([TILE * (x, y) for y in range(ROWS) for x in range(COLUMNS)])
    for start in range(0, len(crops) - len(corners) + 1, len(corners)):
        batch = crops[start : start + len(corners)]
        image = Image.new("RGB", (TILE * (COLUMNS, ROWS)).tolist())
        for crop, corner in zip(batch, corners.tolist(), strict=True):
            tile = np.pad(crop.read(), ((MARGIN,), (MARGIN,), (0,)), "reflect")
            image.paste(Image.fromarray(tile), corner)
        if rng.random() < 0.1:  # some backgrounds are grey, which must not give them away
            image = image.convert("L")
        boxes = np.tile(corners, 2)[[len(crop.truth) > 0 for crop in batch]] + PERSON_IN_TILE
        beside = [boxes + BESIDE, boxes + BESIDE - (TILE[0], 0, TILE[0], 0)]
        flags = np.repeat([BoxFlag.OBJECT, BoxFlag.REGION, BoxFlag.REGION], len(boxes))
        truth = Truth.of(np.vstack([boxes, *beside]).clip(0, image.size * 2), 0, flags)
        yield save_enlarged(image, truth, rng.uniform(1.4, 2.0), scratch)


def save_enlarged(image, truth, scale, scratch):
    """Save the image resized by `scale`, and return it as a sample with scaled boxes."""
    size = [round(side * scale) for side in image.size]
    path = scratch / f"{len(list(scratch.iterdir()))}.bmp"
    image.resize(size, Image.Resampling.LANCZOS).save(path)
    return Sample(path.name, path, *size, replace(truth, boxes=truth.boxes * scale))


def upright_people(sample):
    """Keep as objects the people who have the size and shape of a whole, standing person."""
    truth = sample.truth
    width, height = sizes(truth.boxes).T
    whole = (truth.boxes[:, 1] > 1) & (truth.boxes[:, 3] < sample.height - 2)
    upright = truth.is_object & whole & (height >= 90) & (width < 0.55 * height)
    flags = np.where(upright, BoxFlag.OBJECT, BoxFlag.REGION)
    return replace(sample, name=str(sample.path), truth=Truth.of(truth.boxes, 0, flags))


def coco_images(folder):
    """The images whose licence allows commercial use and changes, and the others."""
    licences = {
        image["id"]: image["license"]
        for file in (folder / "coco_mini/annotations").glob("*.json")
        for image in json.loads(file.read_bytes())["images"]
    }
    coco = boxwood.read_dataset(folder / "coco_mini").with_classes(["person"])
    free, restricted = [], []
    for sample in map(upright_people, coco):
        if licences[sample.source_id] in FREE_COCO_LICENCES:
            free.append(sample)
        else:
            restricted.append(sample)
    return free, restricted


def people_sets(folder, scratch):
    """The training set, held-out mosaics, and whole images for validation."""
    rng = np.random.default_rng(0)
    crops = boxwood.read_dataset(folder / "inria_crops")
    people = [crop for crop in crops if len(crop.truth)][::2]  # they come in mirror pairs
    photographs = sorted({crop.path.stem[:-1] for crop in people})
    held_out = [crop for crop in people if crop.path.stem[:-1] in photographs[::18]]
    free, restricted = coco_images(folder)
    scenes = [
        *free,
        *(sample for name in BACKGROUNDS for sample in read_backgrounds(folder / name)),
    ]
    samples = [
        *mosaics([crop for crop in people if crop not in held_out], scratch, rng),
        *mosaics([crop for crop in crops if not len(crop.truth)], scratch, rng),
    ]
    for scene in scenes:
        scale = min(2, 900 / max(scene.width, scene.height))
        samples.append(save_enlarged(Image.fromarray(scene.read()), scene.truth, scale, scratch))
    train = boxwood.Dataset(Path("INRIA Person and COCO"), "mixed", ("person",), tuple(samples))
    voc = map(upright_people, boxwood.read_dataset(folder / "voc100").with_classes(["person"]))
    return train, list(mosaics(held_out, scratch, rng)), [*restricted, *voc]


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("changes", nargs="*")
    parser.add_argument("--out", type=Path, default=BUILT_IN["people"])
    given = parser.parse_intermixed_args()
    changes = dict(change.split("=") for change in given.changes)
    with tempfile.TemporaryDirectory() as scratch:
        train, crops, whole = people_sets(given.data, Path(scratch))
        val = train.subset([*crops, *whole])
        model = boxwood.train(train, "acf", val=val, **(SETTINGS | changes))
        for name, part in ("held-out crops", crops), ("whole images", whole):
            print(f"AP50 on {name}: {boxwood.evaluate(model, train.subset(part)).ap50:.3f}")
    model.save(given.out)
