"""Pictures of red discs and blue bars on a mottled ground, whose boxes are known exactly."""

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("disc", "bar")
WIDTH, HEIGHT = 160, 96

# For each method, settings that learn these pictures in a moment.
_TREES = {"trees": 32, "stages": 2, "samples": 1000}
TINY = {"backbone": "test_resnet", "pretrained": False, "width": 32, "size": 96, "rate": 5e-3}
QUICK = {
    "acf": _TREES,
    "ldcf": _TREES,
    "checkerboards": _TREES,
    "hog-svm": {"samples": 1000},
    "anchor-free": TINY | {"steps": 120},
    "retinanet": TINY | {"steps": 120},
    "ssd": TINY | {"steps": 120},
    "yolo-v1": TINY | {"steps": 250, "grid": 3},
    "yolo-v2": TINY | {"steps": 400},
    "yolo-v3": TINY | {"steps": 400},
}


def ground(rng, width=WIDTH, height=HEIGHT):
    blotches = rng.integers(90, 150, (height // 8, width // 8, 3), np.uint8)
    return Image.fromarray(blotches).resize((width, height), Image.Resampling.BILINEAR)


def scene(rng):
    """A picture, and the box of one object of each class in it."""
    picture, boxes = ground(rng), []
    draw = ImageDraw.Draw(picture)
    for half, aspect, paint, colour in zip(
        rng.permutation(2), (1, 0.5), (draw.ellipse, draw.rectangle), ("red", "blue"), strict=True
    ):
        height = int(rng.integers(36, 52))
        width = round(height * aspect)
        x = int(half * WIDTH // 2 + rng.integers(6, WIDTH // 2 - width - 6))
        y = int(rng.integers(6, HEIGHT - height - 6))
        paint((x, y, x + width - 1, y + height - 1), colour)
        boxes.append((x, y, x + width, y + height))
    return picture, boxes


def write_shapes(folder, **splits):
    """Write a YOLO data set with this many pictures in each split. Names repeat across splits."""
    rng = np.random.default_rng(0)
    for split, count in splits.items():
        for part in ("images", "labels"):
            (folder / part / split).mkdir(parents=True)
        for number in range(count):
            picture, boxes = scene(rng)
            picture.save(folder / "images" / split / f"{number}.png")
            rows = [
                f"{label} {(x0 + x1) / 2 / WIDTH} {(y0 + y1) / 2 / HEIGHT} "
                f"{(x1 - x0) / WIDTH} {(y1 - y0) / HEIGHT}\n"
                for label, (x0, y0, x1, y1) in enumerate(boxes)
            ]
            (folder / "labels" / split / f"{number}.txt").write_text("".join(rows))
    places = "".join(f"{split}: images/{split}\n" for split in splits)
    (folder / "data.yaml").write_text(f"{places}names: [{', '.join(CLASSES)}]\n")
    return folder


def rows_of(found):
    """Detections as plain values, to compare with ==."""
    return found.boxes.tolist(), found.scores.tolist(), found.labels.tolist()
