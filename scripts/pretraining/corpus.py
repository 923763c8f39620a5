"""List the photographs for pretraining, with the boxes that their sources give.

    python scripts/pretraining/corpus.py CORPUS WORK TEST_FOLDER...

CORPUS holds each repository of sources.csv as OWNER/NAME. Near-duplicates of each other and of
the images in the test folders are left out. The list is written to WORK/photographs.json.
"""

import argparse
import csv
import json
import re
import zlib
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import cv2
import msgspec
import numpy as np
from defusedxml import ElementTree
from PIL import Image

from boxwood.data.phash import duplicate_pairs, has_near_duplicate, phash

CLASSES = (
    *("person", "face", "bicycle", "motorcycle", "car", "bus", "truck", "number plate"),
    *("cat", "dog", "bird", "horse", "cow", "sheep", "train", "airplane", "boat", "other"),
)
PARENTS = {"face": ("person",), "number plate": ("motorcycle", "car", "bus", "truck")}
WHOLE_OBJECTS = frozenset(CLASSES) - {*PARENTS, "other"}
DOUBTFUL = "doubtful"  # the name of a box that is neither an object nor background

SYNONYMS = {
    **dict.fromkeys(["motorbike", "bike", "scooter"], "motorcycle"),
    **dict.fromkeys(["suv", "taxi", "minivan"], "car"),
    **dict.fromkeys(["corner", "front", "rear", "side"], "car"),  # one source names the view
    **dict.fromkeys(["minibus", "school_bus"], "bus"),
    **dict.fromkeys(["pickup", "mini_truck"], "truck"),
    "aeroplane": "airplane",
    "licence": "number plate",
}
COCO_NAMES = {0: "person", 1: "bicycle", 2: "car", 3: "motorcycle", 4: "airplane", 5: "bus"}
COCO_NAMES |= {6: "train", 7: "truck", 8: "boat", 14: "bird", 15: "cat", 16: "dog", 17: "horse"}
COCO_NAMES |= {18: "sheep", 19: "cow"}
COCO_LABELS = "jhoowy/Capstone-Project/coco/labels"
IMAGE_SUFFIXES = ".jpg", ".jpeg", ".png"
HELD_OUT_EVERY = 16


class Box(msgspec.Struct):
    name: str
    corners: tuple[float, float, float, float]  # x0, y0, x1, y1 in pixels
    score: float | None = None  # a model's, if the box is model-labelled
    has_parts_labelled: bool = False  # it was searched for faces or number plates


class Photograph(msgspec.Struct):
    path: str  # within the corpus
    repository: str
    size: tuple[int, int]
    boxes: list[Box]
    complete: set[str]  # classes of which every object has a box
    labelled_side: int = 0  # a model's labels are complete only up to this longer side

    @property
    def is_held_out(self):
        return zlib.crc32(Path(self.path).name.encode()) % HELD_OUT_EVERY == 0


def read_sources():
    """The rows of sources.csv."""
    with Path(__file__).with_name("sources.csv").open() as file:
        return list(csv.DictReader(file))


def read_photographs(work):
    return msgspec.json.decode((work / "photographs.json").read_bytes(), type=list[Photograph])


def write_photographs(work, photographs):
    partial = work / "photographs.partial"
    partial.write_bytes(msgspec.json.encode(photographs))
    partial.replace(work / "photographs.json")


def read_rgb(path, scale=1):
    """The pixels as they are stored, which is what the sources' boxes refer to.

    A JPEG that is needed at only a `scale` of its size decodes faster, and comes out smaller.
    """
    flags = cv2.IMREAD_COLOR
    if scale <= 0.55:
        flags = cv2.IMREAD_REDUCED_COLOR_2 if scale > 0.28 else cv2.IMREAD_REDUCED_COLOR_4
    return cv2.cvtColor(cv2.imread(path, flags | cv2.IMREAD_IGNORE_ORIENTATION), cv2.COLOR_BGR2RGB)


def class_name(name, unknown):
    """One of `CLASSES` for a source's name, or else `unknown`."""
    name = SYNONYMS.get(name.lower(), name.lower())
    return name if name in CLASSES else unknown


def yolo_boxes(path, size, name_of):
    for line in path.read_text().splitlines():
        label, *values = line.split()
        points = np.array(values, float).reshape(-1, 2) * size
        if len(points) == 2:  # a centre and a size; more points are a polygon
            points = points[0] + [-points[1] / 2, points[1] / 2]
        yield Box(name_of(int(label)), (*points.min(axis=0).tolist(), *points.max(axis=0).tolist()))


def voc_boxes(path):
    for one in ElementTree.parse(path).findall("object"):
        sides = "xmin", "ymin", "xmax", "ymax"
        x0, y0, x1, y1 = (float(one.findtext(f"bndbox/{side}")) for side in sides)
        is_difficult = one.findtext("difficult") == "1"
        name = DOUBTFUL if is_difficult else class_name(one.findtext("name"), "other")
        yield Box(name, (x0 - 1, y0 - 1, x1, y1))


@cache
def coco_json_boxes(path):
    """The boxes of each file that a COCO JSON file lists."""
    data, by_file = json.loads(path.read_text()), defaultdict(list)
    files = {image["id"]: image["file_name"] for image in data["images"]}
    names = {category["id"]: category["name"] for category in data["categories"]}
    for one in data["annotations"]:
        x, y, width, height = map(float, one["bbox"])
        name = class_name(names[one["category_id"]], DOUBTFUL)
        by_file[files[one["image_id"]]].append(Box(name, (x, y, x + width, y + height)))
    return by_file


def coco_id(path):
    """The number by which COCO knows a photograph, or None."""
    match = re.match(r"\d{12}(?!\d)", path.name)
    return match and match.group()


def source_boxes(corpus, source, path, size):
    """The boxes that a source gives for an image. Raises FileNotFoundError if they are missing."""
    root = corpus / source["repository"]
    match source["format"]:
        case "coco-ids":
            found = [
                corpus / COCO_LABELS / f"{part}2017/{coco_id(path)}.txt"
                for part in ("train", "val")
            ]
            labels = next(filter(Path.exists, found), found[0])
            return list(yolo_boxes(labels, size, lambda label: COCO_NAMES.get(label, "other")))
        case "yolo":
            names = [class_name(name, DOUBTFUL) for name in source["labels"].split(";")]
            labels = path.parents[1] / "labels" / f"{path.stem}.txt"
            return list(yolo_boxes(labels, size, names.__getitem__))
        case "voc":
            return list(voc_boxes(root / source["labels"] / f"{path.stem}.xml"))
        case "corners":
            lines = (root / source["labels"] / f"{path.stem}.txt").read_text().splitlines()
            rows = [row for line in lines if len(row := line.split()) == 5]  # some are cut short
            return [Box(class_name(row[0], DOUBTFUL), tuple(map(float, row[1:]))) for row in rows]
        case "coco-json":
            return coco_json_boxes(path.with_name(source["labels"]))[path.name]
    return []


def images_in(folder, pattern="**/*"):
    return sorted(path for path in folder.glob(pattern) if path.suffix.lower() in IMAGE_SUFFIXES)


def size_and_hash(path):
    with Image.open(path) as image:
        size = image.size
        image.draft("RGB", (96, 96))
        return size, phash(np.asarray(image.convert("RGB")))


def main(corpus, work, test_folders):
    test_images = [path for folder in test_folders for path in images_in(folder)]
    seen_ids = {coco_id(path) for path in test_images} - {None}
    photographs, hashes = [], []
    for source in read_sources():
        complete = set(filter(None, source["complete"].split(";")))
        for path in images_in(corpus / source["repository"], source["images"]):
            if coco_id(path) in seen_ids:  # one source holds augmented copies
                continue
            seen_ids |= {coco_id(path)} - {None}
            size, image_hash = size_and_hash(path)
            try:
                boxes = source_boxes(corpus, source, path, size)
            except FileNotFoundError:
                continue
            classes = {*WHOLE_OBJECTS, "other"} if complete == {"coco"} else complete
            relative = path.relative_to(corpus).as_posix()
            photographs.append(Photograph(relative, source["repository"], size, boxes, classes))
            hashes.append(image_hash)

    hashes = np.array(hashes)
    is_test = has_near_duplicate(hashes, np.array([size_and_hash(p)[1] for p in test_images]))
    is_copy = np.isin(np.arange(len(hashes)), duplicate_pairs(hashes).max(axis=1))
    kept = [photographs[n] for n in np.flatnonzero(~is_test & ~is_copy)]
    print(f"{len(kept)} kept; {is_test.sum()} like a test image, {is_copy.sum()} like another")
    print(Counter(box.name for photograph in kept for box in photograph.boxes))
    work.mkdir(parents=True, exist_ok=True)
    write_photographs(work, kept)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("test_folders", type=Path, nargs="+")
    main(**vars(parser.parse_args()))
