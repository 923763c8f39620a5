"""Train the built-in `faces` model. docs/reference/models.md lists the data and their terms.

    python scripts/train_faces.py DATA_FOLDER [--method NAME] [--out MODEL] [KEY=VALUE...]

CMU+MIT is the model's test, so nothing here reads it.
"""

import argparse
import itertools
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

import boxwood
from boxwood.data.dataset import Sample
from boxwood.data.formats.crops import read_backgrounds
from boxwood.learning.calibration import calibrate
from boxwood.metrics import match
from boxwood.metrics.coco import score_coco
from boxwood.models.source import BUILT_IN
from boxwood.structures.detections import Annotations

METHOD = "haar"
SETTINGS = {"context": 0, "shapes": 1, "mirror": True, "stages": 16}
# The later stages' thresholds are lowered, which keeps weak faces for grouping to rank.
STRICT_STAGES, SLACK = 3, 0.5
CARD = {
    "data": "Caltech Web Faces crops, scenes without faces and VOC 2007 (no terms stated)",
    "notes": ["The training photographs state no terms of use."],
}

CROP = 24  # pixels a side
MARGIN = 5  # pixels of its own mirror image around each crop, which fade into the scene
PITCH = 38  # pixels from one pasted crop to the next
ROLL = 6  # degrees: the standard deviation of a crop's rotation
SCALES = (0.6, 0.8, 1, 1.3)  # of the validation photographs
HELD_OUT = 10  # one crop or scene in this many is for validation


def paste_face(scene, crop, corner, scale, rng):
    """Paste a crop, enlarged and slightly rotated, with its margin at `corner`. Returns its box."""
    side, margin = round(scale * (CROP + 2 * MARGIN)), scale * MARGIN
    tile = Image.fromarray(np.pad(crop, MARGIN, "reflect"))
    tile = tile.resize((3 * side, 3 * side), Image.Resampling.LANCZOS)
    tile = tile.rotate(rng.normal(0, ROLL), Image.Resampling.BILINEAR)
    mask = Image.fromarray(np.pad(np.full((side - 6, side - 6), 255, np.uint8), 3))
    mask = mask.filter(ImageFilter.GaussianBlur(1))
    tile = tile.resize((side, side), Image.Resampling.LANCZOS)
    # Enlarged crops are blurred, which must not tell them from the background.
    tile = tile.filter(ImageFilter.UnsharpMask(0.7 * scale, int(rng.integers(150)), 0))
    scene.paste(tile, corner, mask)
    return np.add(corner * 2, (margin, margin, side - margin, side - margin))


def grey_scene(sample, scale):
    """The image in grey, shrunk to 320 pixels at most, and then enlarged like the crops."""
    image = Image.fromarray(sample.read()).convert("L")
    image.thumbnail((320, 320), Image.Resampling.LANCZOS)
    return image.resize([round(scale * side) for side in image.size], Image.Resampling.LANCZOS)


def saved(image, boxes, path):
    image.save(path)
    return Sample(path.name, path, *image.size, Annotations.of(np.reshape(boxes, (-1, 4)), 0))


def pasted(crops, scenes, scale, pitch, folder, rng, *, are_faces=True):
    """Yield scenes with a grid of crops on them, until every crop is used."""
    crops, step = iter(crops), round(scale * pitch)
    for n, scene in enumerate(itertools.cycle(scenes)):
        image = grey_scene(scene, scale)
        grid = itertools.product(*(range(0, side - step + 1, step) for side in image.size))
        pairs = zip(grid, crops, strict=False)
        boxes = [paste_face(image, crop, corner, scale, rng) for corner, crop in pairs]
        if not boxes:
            return
        path = folder / f"{'faces' if are_faces else 'other'}-{pitch}-{n}.bmp"
        yield saved(image, boxes if are_faces else [], path)


def face_sets(data, folder, window=CROP, *, with_voc=False):
    """Training and validation sets, whose faces have `window` pixels. Images go in `folder`."""
    rng, scale = np.random.default_rng(0), window / CROP
    arrays = np.load(data / "faces/crops24.npz")
    crops = arrays["faces"]
    # Pasted like the faces, so that the traces of pasting do not give those away.
    others = arrays["non_faces"][arrays["non_face_scene"] % HELD_OUT > 0]
    scenes = list(read_backgrounds(data / "faces/non_face_scenes"))
    if with_voc:
        voc = boxwood.read_dataset(data / "voc2007_part").with_classes(["person"])
        scenes += [sample for sample in voc if not len(sample.truth)]
    empty = [
        saved(grey_scene(scene, scale), [], folder / f"scene-{n}.bmp")
        for n, scene in enumerate(scenes)
    ]
    is_held_out = np.arange(len(crops)) % HELD_OUT == 0
    kept = [n for n in range(len(scenes)) if n % HELD_OUT]
    train = [
        *pasted(crops[~is_held_out], [scenes[n] for n in kept], scale, PITCH, folder, rng),
        *pasted(others, [scenes[n] for n in kept], scale, PITCH, folder, rng, are_faces=False),
        *(empty[n] for n in kept),
    ]
    val = [
        *pasted(crops[is_held_out], scenes[::HELD_OUT], scale, 2 * PITCH, folder, rng),
        *empty[::HELD_OUT],
    ]
    return [boxwood.Dataset(folder, "mixed", ("face",), tuple(part)) for part in (train, val)]


def finished(path, val):
    """The trained model with its final settings and stage thresholds, calibrated again on `val`."""
    model = boxwood.load(path, threads=1, min_size=CROP)
    if model.method != "haar":
        return model
    model = boxwood.load(path, threads=1, min_size=CROP, dense=True)
    model.backend.models[0].classifier.thresholds[STRICT_STAGES:] -= SLACK
    raw = [model.predict_raw(sample.read()) for sample in val]
    matches = match([sample.truth for sample in val], raw, 1)
    calibration = calibrate(matches.scores, matches.hits, int(matches.objects.sum()))
    return replace(model, card=replace(model.card, calibrations=(calibration,), validation={}))


def photograph_ap(model, data, mode):
    """AP at IoU 0.3 on dlib's example photographs, at four sizes, in Pillow's `mode`.

    Their boxes are tighter than the crops, hence the low IoU.
    """
    truths, found = [], []
    for sample, scale in itertools.product(boxwood.read_dataset(data / "dlib_faces"), SCALES):
        image = Image.fromarray(sample.read()).convert(mode)
        image = image.resize([round(scale * side) for side in image.size], Image.Resampling.LANCZOS)
        truths.append(Annotations.of(sample.truth.boxes * scale, 0))
        found.append(model.detect(image, threshold=0))
    return score_coco(truths, found, ["face"], iou=0.3).ap_at_iou


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("changes", nargs="*")
    parser.add_argument("--method", default=METHOD)
    parser.add_argument("--window", type=int, default=CROP, help="the faces' size, in pixels")
    parser.add_argument("--out", type=Path, default=BUILT_IN["faces"])
    given = parser.parse_intermixed_args()
    changes = dict(change.split("=") for change in given.changes)
    with tempfile.TemporaryDirectory() as scratch:
        train, val = face_sets(given.data, Path(scratch), given.window, with_voc=True)
        model = boxwood.train(train, given.method, val=val, threads=1, **(SETTINGS | changes))
        model = replace(model, card=replace(model.card, training=model.card.training | CARD))
        model.save(given.out)
        model = finished(given.out, val)
        model.save(given.out)
        print(f"On pasted faces: AP50 {boxwood.evaluate(model, val).ap50:.3f}")
        colour, grey = (photograph_ap(model, given.data, mode) for mode in ("RGB", "L"))
        print(f"On photographs: AP30 {colour:.3f} in colour, {grey:.3f} in grey")
