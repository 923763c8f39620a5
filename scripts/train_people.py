"""Train the built-in `people` model. docs/reference/models.md lists the data and their terms.

    python scripts/train_people.py DATA_FOLDER [--out MODEL] [--cache DIR] [KEY=VALUE...]

It needs the [hub] extra, for DETR. Penn-Fudan and PETS are the model's tests, so nothing here
reads them.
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
from boxwood.methods.sliding.greyscale import ColourOrGreyDetector
from boxwood.models.source import BUILT_IN
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Annotations, BoxFlag

# In a window of this size a person of 50 pixels is found without enlarging the image, and one of
# 100 pixels in the halved image.
SETTINGS = {
    "window": 41,
    "min_size": 50,
    "context": 0.25,
    "shapes": 1,
    "overlap": 0.65,
    "overlap_of": "smaller",
    "mirror": True,
    "stages": 4,
    "samples": 10000,
    "trees": 2048,
    "rate": 0.1,
    "box_penalty": 0.2,
    "speed": 0.45,
    "crosstalk": True,
}
SETTINGS_AT_LOAD = {"min_size": None, "skip_octave_above": 1.5}
CARD = {
    "data": "INRIA Person (model-labelled boxes), VOC 2007 (no terms stated) and others",
    "notes": [
        "The boxes of the INRIA windows are model-labelled, by facebook/detr-resnet-50.",
        "The photographs of PASCAL VOC 2007 and INRIA Person state no terms of use.",
    ],
}

LABELLER = "hf:facebook/detr-resnet-50"
CROP = np.array([64, 128])
PERSON_IN_CROP = np.array([[11.5, 14, 52.5, 114]])  # where INRIA centres a person
BESIDE = np.array([[-43.5, 0, 11.5, 128], [52.5, 0, 107.5, 128]])  # up to the next crop's person
MARGIN = 16  # pixels of its own mirror image around each crop, which hide the seams
FREE_COCO_LICENCES = {4, 5, 7, 8}  # CC BY, CC BY-SA, no known restrictions, US government
SCENES = "Street InsideCity Suburb Forest Industrial Office TallBuilding Store Kitchen"
BACKGROUNDS = [
    "matching/panorama",
    "caltech4/train/cars",
    "caltech4/test/motorbikes",
    *(f"scene15/train/{name}" for name in SCENES.split()),
]


def paste_grid(tiles, columns):
    """One image of equal (H, W, 3) tiles, and the (N, 4) offsets that move their boxes into it."""
    height, width = tiles[0].shape[:2]
    corners = [(n % columns * width, n // columns * height) for n in range(len(tiles))]
    image = Image.new("RGB", (columns * width, corners[-1][1] + height))
    for tile, corner in zip(tiles, corners, strict=True):
        image.paste(Image.fromarray(tile), corner)
    return image, np.tile(corners, 2)


def detect_in_crops(crops, columns=7, rows=3, gap=8):
    """DETR's boxes of people in each crop, by name. One input holds many crops, which is quick."""
    detr, boxes = boxwood.load(LABELLER, size=704, precision="float32"), {}
    for start in range(0, len(crops), columns * rows):
        batch = crops[start : start + columns * rows]
        tiles = [np.pad(c.read(), ((gap,), (gap,), (0,)), constant_values=128) for c in batch]
        image, offsets = paste_grid(tiles, columns)
        found = detr.detect(image)
        people = found.boxes[np.isin(found.names, "person")]
        for crop, offset in zip(batch, offsets + gap, strict=True):
            centres = geometry.centres(people - offset)
            is_inside = ((centres > 0) & (centres < CROP)).all(axis=1)
            boxes[crop.name] = geometry.clip(people[is_inside] - offset, *CROP).round(1).tolist()
    return boxes


def with_model_label(crop, boxes):
    """The crop with the box of its central person. DETR misses many of those who stand beside."""
    boxes = np.reshape(boxes, (-1, 4))
    overlaps = geometry.iou(boxes, PERSON_IN_CROP)[:, 0]
    is_whole = np.abs(geometry.sizes(boxes)[:, 1] - 98) < 15
    is_central = is_whole & (overlaps > 0.45) & (overlaps == overlaps.max(initial=0))
    person, flag = PERSON_IN_CROP, BoxFlag.REGION
    if is_central.any():
        person, flag = boxes[is_central][:1], BoxFlag.OBJECT
    flags = [flag, BoxFlag.REGION, BoxFlag.REGION]
    return replace(crop, truth=Annotations.of(np.vstack([person, BESIDE]), 0, flags))


def mosaics(crops, name, cache, rng, columns=5, rows=3):
    """Lay the crops side by side in larger images.

    A crop alone cannot show a window that is too large or too small, or that stands between two
    people. In a mosaic those become negatives.
    """
    crops = rng.permutation(crops)
    for start in range(0, len(crops), columns * rows):
        batch = crops[start : start + columns * rows]
        tiles = [np.pad(crop.read(), ((MARGIN,), (MARGIN,), (0,)), "reflect") for crop in batch]
        image, offsets = paste_grid(tiles, columns)
        if rng.random() < 0.1:  # some backgrounds are grey, which must not give them away
            image = image.convert("L")
        boxes = [c.truth.boxes + at for c, at in zip(batch, offsets + MARGIN, strict=True)]
        flags = np.concatenate([crop.truth.flags for crop in batch])
        truth = Annotations.of(geometry.clip(np.vstack(boxes), *image.size), 0, flags)
        path = cache / f"{name}-{start}.bmp"
        image.save(path)
        yield Sample(path.name, path, *image.size, truth)


def inria_mosaics(folder, cache):
    """Mosaics of the INRIA windows: those to train on, and those of every tenth photograph."""
    crops = boxwood.read_dataset(folder / "inria_crops")
    people = [crop for crop in crops if len(crop.truth)][::2]  # they come in mirror pairs
    labels = cache / "inria_boxes.json"
    if not labels.exists():
        labels.write_text(json.dumps(detect_in_crops(people)))
    boxes = json.loads(labels.read_text())
    people = [with_model_label(crop, boxes[crop.name]) for crop in people]
    held_out = sorted({crop.path.stem[:-1] for crop in people})[::10]
    parts = {
        "train": [crop for crop in people if crop.path.stem[:-1] not in held_out],
        "background": [crop for crop in crops if not len(crop.truth)],
        "val": [crop for crop in people if crop.path.stem[:-1] in held_out],
    }
    rng = np.random.default_rng(0)
    train, background, val = (list(mosaics(part, name, cache, rng)) for name, part in parts.items())
    return train + background, val


def resized(sample, scale, name, cache):
    """The sample at `scale` times its size."""
    size, path = [round(scale * sample.width), round(scale * sample.height)], cache / f"{name}.bmp"
    if not path.exists():
        Image.fromarray(sample.read()).resize(size, Image.Resampling.LANCZOS).save(path)
    return Sample(path.name, path, *size, replace(sample.truth, boxes=sample.truth.boxes * scale))


def in_grey(data, name, cache):
    """A data set with greyscale copies of its images."""
    copies = []
    for n, sample in enumerate(data):
        path = cache / f"{name}-{n}.bmp"
        Image.fromarray(sample.read()).convert("L").save(path)
        copies.append(replace(sample, name=path.name, path=path))
    return data.subset(copies)


def close_ups(photographs, cache):
    """Those with a person of 90 pixels or more, resized so that the tallest has 250."""
    for n, sample in enumerate(photographs):
        heights = geometry.sizes(sample.truth.boxes)[:, 1] * sample.truth.is_object
        if heights.max(initial=0) >= 90:
            scale = 250 / heights.max()
            is_large = (heights >= 90) & (heights * scale > 130)
            truth = Annotations.of(
                sample.truth.boxes, 0, np.where(is_large, BoxFlag.OBJECT, BoxFlag.REGION)
            )
            yield resized(replace(sample, truth=truth), scale, f"close-up-{n}", cache)


def upright_people(folder):
    """A data set's images, in which only whole, standing people of 50 pixels are objects."""
    for sample in boxwood.read_dataset(folder).with_classes(["person"]):
        truth = sample.truth
        width, height = geometry.sizes(truth.boxes).T
        whole = (truth.boxes[:, 1] > 1) & (truth.boxes[:, 3] < sample.height - 2)
        upright = truth.is_object & whole & (height >= 50) & (width < 0.55 * height)
        flags = np.where(upright, BoxFlag.OBJECT, BoxFlag.REGION)
        yield replace(sample, name=str(sample.path), truth=Annotations.of(truth.boxes, 0, flags))


def coco_images(folder):
    """The images whose licence allows commercial use and changes, and the others."""
    licences = {
        image["id"]: image["license"]
        for file in (folder / "coco_mini/annotations").glob("*.json")
        for image in json.loads(file.read_bytes())["images"]
    }
    free, restricted = [], []
    for sample in upright_people(folder / "coco_mini"):
        if licences[sample.source_id] in FREE_COCO_LICENCES:
            free.append(sample)
        else:
            restricted.append(sample)
    return free, restricted


def voc_images(folder):
    """Training and validation images. Validation gets half of those with upright people."""
    images = list(upright_people(folder / "voc2007_part"))
    with_people = [sample for sample in images if sample.truth.is_object.any()]
    without = [sample for sample in images if not sample.truth.is_object.any()]
    val = with_people[::2] + without[::10]
    return [sample for sample in images if sample not in val], val


def people_sets(folder, cache):
    """The training set, and the parts of the validation set by name."""
    crops, val_crops = inria_mosaics(folder, cache)
    coco, val_coco = coco_images(folder)
    voc, val_voc = voc_images(folder)
    backgrounds = [sample for name in BACKGROUNDS for sample in read_backgrounds(folder / name)]
    scenes = [  # enlarged, so that a person of 50 pixels fills the window
        resized(scene, min(1.5, 640 / max(scene.width, scene.height)), f"scene-{n}", cache)
        for n, scene in enumerate([*voc, *coco, *backgrounds])
    ]
    train = boxwood.Dataset(cache, "mixed", ("person",), (*crops, *scenes))
    return train, {"INRIA windows": val_crops, "photographs": [*val_voc, *val_coco]}


def with_grey_trees(model, grey_model):
    """The model, passing greyscale images to `grey_model` and keeping that one's probabilities."""
    (own,), (other,) = model.card.calibrations, grey_model.card.calibrations
    slope, bias = other.slope / own.slope, (other.bias - own.bias) / own.slope
    colour, grey = model.backend, grey_model.backend
    pair = ColourOrGreyDetector(colour.plan, colour.models, colour.settings, grey, slope, bias)
    return replace(model, backend=pair)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("changes", nargs="*")
    parser.add_argument("--out", type=Path, default=BUILT_IN["people"])
    parser.add_argument("--cache", type=Path, help="a folder that keeps labels and resized images")
    given = parser.parse_intermixed_args()
    changes = dict(change.split("=") for change in given.changes)
    with tempfile.TemporaryDirectory() as scratch:
        cache = given.cache or Path(scratch)
        cache.mkdir(exist_ok=True)
        train, parts = people_sets(given.data, cache)
        val = train.subset(sample for part in parts.values() for sample in part)
        model = boxwood.train(train, "acf", val=val, **(SETTINGS | changes))
        grey_train, grey_val = in_grey(train, "grey-train", cache), in_grey(val, "grey-val", cache)
        grey_model = boxwood.train(grey_train, "acf", val=grey_val, **(SETTINGS | changes))
        model = with_grey_trees(model, grey_model)
        model = replace(model, card=replace(model.card, training=model.card.training | CARD))
        model.save(given.out)
        model = boxwood.load(given.out, **SETTINGS_AT_LOAD)
        model.save(given.out)
        parts["close-ups"] = list(close_ups(parts["photographs"], cache))
        parts["greyscale copies"] = grey_val
        for name, part in parts.items():
            scores = boxwood.evaluate(model, train.subset(part))
            print(f"On {name}: AP50 {scores.ap50:.3f}, AP {scores.ap:.3f}")
