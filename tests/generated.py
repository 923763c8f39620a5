"""Images of red discs and blue bars on a mottled ground, whose boxes are known exactly."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import boxwood
from boxwood.errors import NothingLearntError
from boxwood.io.model_file import read_model_file, write_model_file

CLASSES = ("disc", "bar")
WIDTH, HEIGHT = 160, 96

# For each method, settings that learn these images in a moment.
_TREES = {"trees": 32, "stages": 2, "samples": 1000}
TINY = {"backbone": "test_resnet", "pretrained": False, "width": 32, "size": 96, "rate": 5e-3}
_CLIPS = {"backbone": "test_resnet", "pretrained": False, "size": 64, "window": 8}
_MOTION = _CLIPS | {"members": 1, "batch": 8, "steps": 60}
TINY_DETR = str(Path(__file__).parent / "tiny_detr")
TINY_OWL_VIT = str(Path(__file__).parent / "tiny_owl_vit")
QUICK = {
    "acf": _TREES,
    "ldcf": _TREES,
    "checkerboards": _TREES,
    "hog-svm": {"samples": 1000},
    "haar": {"samples": 500, "stages": 6},
    "anchor-free": TINY | {"steps": 200},
    "retinanet": TINY | {"steps": 120},
    "ssd": TINY | {"steps": 160},
    "yolo-v1": TINY | {"steps": 300, "grid": 3, "batch": 8, "rate": 2e-3},
    "yolo-v2": TINY | {"steps": 300, "size": 224},
    "yolo-v3": TINY | {"steps": 400, "size": 160},
    "rcnn": {k: v for k, v in TINY.items() if k != "width"}
    | {"steps": 40, "crop": 32, "proposals": 60},
    "fast-rcnn": TINY | {"size": 160, "steps": 150, "proposals": 100, "batch": 4},
    "faster-rcnn": TINY | {"steps": 120, "proposals": 20},
    "rfcn": TINY | {"size": 160, "steps": 180, "proposals": 20, "bins": 3},
    "mask-rcnn": TINY | {"steps": 120, "proposals": 20, "tower": 1},
    "owl-vit": {"start": TINY_OWL_VIT},
    "detr": {"start": TINY_DETR, "steps": 20},
    "unet": {"backbone": "test_resnet", "pretrained": False, "width": 16, "crop": 64}
    | {"size": 160, "steps": 100, "rate": 1e-2},
    "cnn": {"backbone": "test_resnet", "pretrained": False, "size": 128, "steps": 60},
    "bow": {"words": 30, "size": 64, "levels": 1},
    "gmm": {"components": 6, "size": 96},
    "knn": {"features": "hue"},
    "svm": {"features": "hue"},
    "softmax": {"features": "hue+lbp"},
    "mlp": {"features": "hue", "hidden": 32},
    "patchcore": {"backbone": "test_resnet", "pretrained": False, "size": 128, "patches": 128},
    "flow": {"backbone": "test_resnet", "pretrained": False, "size": 128, "steps": 40},
    "vae": {"size": 64, "width": 8, "latent": 8, "steps": 40},
    "gan": {"size": 64, "width": 8, "latent": 8, "steps": 40},
    "frame-pool": _CLIPS,
    "lstm": _MOTION | {"width": 8, "hidden": 16, "steps": 120},
    "two-stream": _MOTION | {"width": 8, "stack": 4},
    "i3d": _MOTION | {"stack": 2, "crop": 16},
}


def ground(rng, width=WIDTH, height=HEIGHT):
    blotches = rng.integers(90, 150, (height // 8, width // 8, 3), np.uint8)
    return Image.fromarray(blotches).resize((width, height), Image.Resampling.BILINEAR)


def scene(rng):
    """An image, and the box of one object of each class in it."""
    image, boxes = ground(rng), []
    draw = ImageDraw.Draw(image)
    for half, aspect, paint, colour in zip(
        rng.permutation(2), (1, 0.5), (draw.ellipse, draw.rectangle), ("red", "blue"), strict=True
    ):
        height = int(rng.integers(36, 52))
        width = round(height * aspect)
        x = int(half * WIDTH // 2 + rng.integers(6, WIDTH // 2 - width - 6))
        y = int(rng.integers(6, HEIGHT - height - 6))
        paint((x, y, x + width - 1, y + height - 1), colour)
        boxes.append((x, y, x + width, y + height))
    return image, boxes


def outline(label, box):
    """(N, 2) the corners of a polygon round a disc, or round a bar."""
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    unit = [(-1, -1), (1, -1), (1, 1), (-1, 1)] if label else np.c_[np.cos(angles), np.sin(angles)]
    low, high = np.reshape(box, (2, 2))
    return (low + high + np.multiply(unit, high - low)) / 2


def write_shapes(folder, polygons=False, **splits):
    """Write a YOLO data set with this many images in each split. Names repeat across splits."""
    rng = np.random.default_rng(0)
    for split, count in splits.items():
        for part in ("images", "labels"):
            (folder / part / split).mkdir(parents=True)
        for number in range(count):
            image, boxes = scene(rng)
            image.save(folder / "images" / split / f"{number}.png")
            rows = [
                f"{label} {(x0 + x1) / 2 / WIDTH} {(y0 + y1) / 2 / HEIGHT} "
                f"{(x1 - x0) / WIDTH} {(y1 - y0) / HEIGHT}\n"
                for label, (x0, y0, x1, y1) in enumerate(boxes)
            ]
            if polygons:
                rings = (outline(*row) / (WIDTH, HEIGHT) for row in enumerate(boxes))
                rows = [f"{n} {' '.join(map(str, ring.ravel()))}\n" for n, ring in enumerate(rings)]
            (folder / "labels" / split / f"{number}.txt").write_text("".join(rows))
    places = "".join(f"{split}: images/{split}\n" for split in splits)
    (folder / "data.yaml").write_text(f"{places}names: [{', '.join(CLASSES)}]\n")
    return folder


def portrait(rng, name):
    """A red target or a blue striped square somewhere on the ground, and its box; or nothing."""
    image, (x, y) = ground(rng, 96, 96), rng.integers(4, 48, 2).tolist()
    _draw_subject(image, name, x, y)
    return image, (x, y, x + 44, y + 44)


def _draw_subject(image, name, x, y):
    draw = ImageDraw.Draw(image)
    for n in range(0, 20, 4):
        if name == "target":
            draw.ellipse((x + n, y + n, x + 43 - n, y + 43 - n), "white" if n % 8 else "red")
        elif name == "stripes":
            draw.rectangle((x + 2 * n, y, x + 2 * n + 4, y + 43), "blue")


def group_portrait(rng, names):
    """Any of "target" and "stripes", each in a random half of the image."""
    image = ground(rng, 96, 96)
    for name, x in zip(names, rng.permutation([2, 50]).tolist(), strict=False):
        _draw_subject(image, name, x, int(rng.integers(4, 48)))
    return image


def write_group_portraits(folder, count):
    """Write a multi-label set. Image N has stripes if N is odd, and a target if N % 4 > 1."""
    rng, rows = np.random.default_rng(count), ["filename,stripes,target"]
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        flags = {"stripes": number % 2, "target": number % 4 // 2}
        group_portrait(rng, [name for name in flags if flags[name]]).save(folder / f"{number}.png")
        rows.append("{},{stripes},{target}".format(f"{number}.png", **flags))
    (folder / "_classes.csv").write_text("\n".join(rows))
    return folder


def write_portraits(folder, **counts):
    """Write a folder a class, with this many images of each."""
    rng = np.random.default_rng(len(folder.name))
    for name, count in counts.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            portrait(rng, name)[0].save(folder / name / f"{number}.png")
    return folder


def tiled(path, **settings):
    """A saved tiny network that searches tiles of 480 pixels, at the scale that it learnt."""
    arrays, metadata = read_model_file(path)
    metadata["structure"]["plan"]["frame"] = {"width": 288, "height": 288}
    del metadata["graph"]  # it has the earlier input size, so it is traced again
    write_model_file(path.with_stem("tiled"), arrays, metadata)
    boxwood.load(path.with_stem("tiled")).save(path.with_stem("tiled"))
    return boxwood.load(path.with_stem("tiled"), tile=480, **settings)


def train_briefly(data, method, **options):
    """A model from too few steps to be sure of learning anything."""
    try:
        return boxwood.train(data, method, **options)
    except NothingLearntError as error:
        return error.model


def rows_of(found):
    """Detections as plain values, to compare with ==."""
    return found.boxes.tolist(), found.scores.tolist(), found.labels.tolist()


def assert_same_detections(found, expected):
    """Two runtimes round differently, which may also swap detections of nearly equal scores."""
    assert len(found) == len(expected) > 0
    is_same = found.labels[:, None] == expected.labels
    is_same &= np.abs(found.scores[:, None] - expected.scores) < 1e-3
    is_same &= np.abs(found.boxes[:, None] - expected.boxes).max(axis=2) < 0.02
    assert is_same.any(axis=0).all()
    assert is_same.any(axis=1).all()
    areas = (sorted(np.asarray(m).sum() for m in one.masks or ()) for one in (found, expected))
    np.testing.assert_allclose(*areas, atol=2)


def as_options(settings):
    """Keywords of `train`, as a command line gives them."""
    pairs = (("--steps", v) if k == "steps" else ("--set", f"{k}={v}") for k, v in settings.items())
    return [str(word) for pair in pairs for word in pair]


def write_mistakes(folder):
    """`write_shapes`, with one mistake of each kind. Gives each file's mistake and its true box."""
    write_shapes(folder, train=36)
    planted = {}
    for number, kind in enumerate(["missing object", "wrong class", "loose box"]):
        path = folder / "labels" / "train" / f"{number}.txt"
        disc, bar = path.read_text().splitlines()
        x, y, width, height = map(float, disc.split()[1:])
        wrong = ["", f"1{disc[1:]}", f"0 {x} {y} {0.75 * width} {0.75 * height}"][number]
        path.write_text(f"{wrong}\n{bar}\n")
        box = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
        planted[f"images/train/{number}.png"] = kind, box * (WIDTH, HEIGHT, WIDTH, HEIGHT)
    return planted
