"""Model-label what the sources leave out: whole objects by `coco`, faces and plates by `--find`.

    python scripts/pretraining/teachers.py CORPUS WORK objects|face|"number plate" [--passes N]

It adds to WORK/photographs.json, and goes on where an earlier run stopped. Several small images or
crops are laid out in a grid, so that one pass of a teacher labels them all.
"""

import argparse
import itertools
import random
from pathlib import Path

import cv2
import numpy as np
from corpus import (
    PARENTS,
    WHOLE_OBJECTS,
    Box,
    class_name,
    read_photographs,
    read_rgb,
    read_sources,
    write_photographs,
)

import boxwood
from boxwood.models.letterbox import PAD_VALUE
from boxwood.structures import boxes as geometry

OBJECT_CANVAS = 640, 480  # for landscape images
MIN_OBJECT_SCORE = 0.3
SAME_OBJECT_IOU = 0.5
PART_CELL, PART_GRID = 256, 3
PART_DESCRIPTIONS = {"face": "human face", "number plate": "license plate"}
MIN_PART_SCORE = 0.04
MIN_PARENT_SIDE = {"face": 56, "number plate": 110}  # pixels; a smaller one's part is a blur
MIN_PARENT_SCORE = 0.9
UPPER_BODY = 1.3  # widths of a person's box, from its top
SAVE_EVERY = 200  # passes


def detect_in_grid(detector, images, cell, grid, threshold):
    """For each image, its detections as (name, corners in its own pixels, score)."""
    canvas = np.full((cell[1] * grid, cell[0] * grid, 3), PAD_VALUE, np.uint8)
    places = []
    for n, rgb in enumerate(images):
        size = np.array(rgb.shape[1::-1])
        width, height = np.maximum(size * (cell / size).min(), 1).astype(int)
        x, y = cell[0] * (n % grid), cell[1] * (n // grid)
        method = cv2.INTER_AREA if width < size[0] else cv2.INTER_CUBIC
        canvas[y : y + height, x : x + width] = cv2.resize(rgb, (width, height), None, 0, 0, method)
        places.append((np.array([x, y, x + width, y + height], float), size))
    found = detector.detect(canvas, threshold=threshold, keep_image=False)
    for place, size in places:
        inside = found[geometry.ioa(found.boxes, place[None])[:, 0] > 0.8]
        scale = np.tile(size / (place[2:] - place[:2]), 2)
        corners = geometry.clip((inside.boxes - np.tile(place[:2], 2)) * scale, *size)
        yield zip(inside.names, corners, inside.scores.tolist(), strict=True)


def chunks(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def label_objects(corpus, photographs):
    """Yields after each pass. The sources' own boxes stay as they are."""
    sources = {source["repository"]: source for source in read_sources()}
    layouts = {}
    for one in photographs:
        source = sources[one.repository]
        is_chosen = random.Random(one.path).random() < float(source["teacher_share"])
        if is_chosen and not one.labelled_side:
            layout = int(source["teacher_grid"]), one.size[0] < one.size[1]
            layouts.setdefault(layout, []).append(one)
    passes = [(key, part) for key, all_ in layouts.items() for part in chunks(all_, key[0] ** 2)]
    random.Random(0).shuffle(passes)
    detector = boxwood.load("coco", threads=1)
    for (grid, is_portrait), group in passes:
        cell = np.array(OBJECT_CANVAS[::-1] if is_portrait else OBJECT_CANVAS) // grid
        images = [read_rgb(corpus / one.path) for one in group]
        results = detect_in_grid(detector, images, cell, grid, MIN_OBJECT_SCORE)
        for one, found in zip(group, results, strict=True):
            given = list(one.boxes)
            for name, corners, score in found:
                box = Box(class_name(name, "other"), tuple(corners.tolist()), score)
                # Only a person is told from a given box of another class: they may be its rider.
                if name == "person" or not overlaps(box, given):
                    add_unless_given(one, box)
            one.complete |= WHOLE_OBJECTS
            one.labelled_side = int(max(one.size) * (cell / one.size).min())
        yield


def overlaps(box, others):
    corners = np.array([other.corners for other in others]).reshape(-1, 4)
    return (geometry.iou(np.array([box.corners]), corners) > SAME_OBJECT_IOU).any()


def add_unless_given(photograph, new):
    if not overlaps(new, [box for box in photograph.boxes if box.name == new.name]):
        photograph.boxes.append(new)


def is_worth_searching(parent, part):
    if parent.name not in PARENTS[part] or parent.has_parts_labelled:
        return False
    x0, y0, x1, y1 = parent.corners
    is_large = min(1.5 * (x1 - x0), y1 - y0) > MIN_PARENT_SIDE[part]
    return is_large and (parent.score or 1) > MIN_PARENT_SCORE


def part_window(part, parent, size):
    """The pixels of a parent's box in which its part is looked for."""
    x0, y0, x1, y1 = parent.corners
    if part == "face":
        y1 = min(y1, y0 + UPPER_BODY * (x1 - x0))
    margin = 0.05 * (x1 - x0)
    window = np.array([[x0 - margin, y0 - margin, x1 + margin, y1 + margin]])
    return geometry.clip(window, *size)[0].astype(int)


def label_parts(corpus, photographs, part):
    """Yields after each pass. Photographs in which every parent has a box come first."""
    order = [one for one in photographs if part not in one.complete]
    random.Random(0).shuffle(order)
    order.sort(key=lambda one: not one.complete >= set(PARENTS[part]))
    parents = [(one, box) for one in order for box in one.boxes if is_worth_searching(box, part)]
    detector = boxwood.load(find={part: PART_DESCRIPTIONS[part]}, threads=1, tile=0)
    cell = np.array([PART_CELL, PART_CELL])
    for group in chunks(parents, PART_GRID**2):
        windows = [part_window(part, box, one.size) for one, box in group]
        crops = [
            read_rgb(corpus / one.path)[y0:y1, x0:x1]
            for (one, _), (x0, y0, x1, y1) in zip(group, windows, strict=True)
        ]
        results = detect_in_grid(detector, crops, cell, PART_GRID, MIN_PART_SCORE)
        for (one, parent), window, found in zip(group, windows, results, strict=True):
            for _, corners, score in found:
                placed = corners + np.tile(window[:2], 2)
                add_unless_given(one, Box(part, tuple(placed.tolist()), score))
            parent.has_parts_labelled = True
        yield


def main(corpus, work, what, passes):
    photographs = read_photographs(work)
    if what == "objects":
        job = label_objects(corpus, photographs)
    else:
        job = label_parts(corpus, photographs, what)
    for done, _ in enumerate(itertools.islice(job, passes), 1):
        if done % SAVE_EVERY == 0:
            write_photographs(work, photographs)
            print(f"{done} passes", flush=True)
    write_photographs(work, photographs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("what", choices=["objects", *PARENTS])
    parser.add_argument("--passes", type=int)
    cv2.setNumThreads(1)
    main(**vars(parser.parse_args()))
