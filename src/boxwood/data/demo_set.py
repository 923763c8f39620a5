"""The demo's data set: real coins pasted on real photographs, all from scikit-image's wheel.

The coins are Greek ones from Pompeii (Brooklyn Museum). scikit-image describes every image used
here as CC0, public domain, or without known copyright restrictions.
"""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from boxwood.data.formats.writing import text_file
from boxwood.io.files import atomic_write
from boxwood.io.images import read_image

Box = tuple[int, int, int, int]

WIDTH, HEIGHT = 400, 300
SMALLEST, LARGEST = 36, 90  # a coin's diameter in pixels

# fmt: off
_COINS: tuple[Box, ...] = (  # in coins.png
    (305, 16, 365, 72), (132, 28, 179, 74), (192, 30, 240, 73), (255, 34, 297, 72),
    (22, 35, 67, 74), (81, 39, 120, 74), (245, 95, 296, 144), (25, 104, 67, 145),
    (186, 105, 226, 144), (317, 106, 356, 145), (84, 108, 122, 145), (134, 110, 173, 145),
    (315, 156, 380, 218), (189, 170, 237, 217), (251, 172, 297, 217), (80, 175, 124, 217),
    (26, 179, 63, 217), (135, 179, 174, 217), (18, 233, 75, 288), (144, 236, 201, 288),
    (276, 239, 326, 289), (220, 240, 269, 288), (93, 245, 136, 287), (336, 248, 382, 289),
)
# fmt: on
_METALS = ((222, 176, 72), (196, 124, 78), (178, 182, 190))  # gold, copper, silver


class Split(NamedTuple):
    """The number of images in a split, and the coins and backgrounds that they are made of."""

    images: int
    coins: tuple[Box, ...]
    photographs: tuple[str, ...]


# No coin and no photograph is in two splits, so the test score is measured on unseen ones.
SPLITS = {
    "train": Split(
        40,
        _COINS[1::2] + _COINS[2::12],
        ("coffee.png", "brick.png", "grass.png", "hubble_deep_field.jpg", "astronaut.png"),
    ),
    "val": Split(10, _COINS[4::12] + _COINS[10::12], ("ihc.png", "camera.png")),
    "test": Split(12, _COINS[0::6] + _COINS[8::12], ("rocket.jpg", "chelsea.png", "gravel.png")),
}


def write_demo_set(folder: Path) -> Path:
    """Write a YOLO data set of one class, `coin`, into `folder`, and return `folder`."""
    rng = np.random.default_rng(0)
    tray = _skimage_image("coins.png").convert("L")
    for name, split in SPLITS.items():
        coins = [ImageOps.autocontrast(tray.crop(box), cutoff=1) for box in split.coins]
        photographs = [_skimage_image(photograph) for photograph in split.photographs]
        for number in range(split.images):
            scene, boxes = _make_scene(photographs[number % len(photographs)], coins, rng)
            stem = f"{name}_{number:02}"
            with atomic_write(folder / "images" / name / f"{stem}.jpg") as temporary:
                scene.save(temporary, quality=92)
            _write(folder / "labels" / name / f"{stem}.txt", [_yolo_row(box) for box in boxes])
    _write(folder / "data.yaml", [*(f"{name}: images/{name}" for name in SPLITS), "names: [coin]"])
    return folder


def _skimage_image(name: str) -> Image.Image:
    # Read in place: skimage.data's functions may download, or create a cache folder.
    return Image.fromarray(read_image(Path(str(files("skimage") / "data" / name))))


def _make_scene(
    photograph: Image.Image, coins: Sequence[Image.Image], rng: np.random.Generator
) -> tuple[Image.Image, list[Box]]:
    scene = _random_crop(photograph, rng)
    boxes = _random_boxes(int(rng.integers(5, 10)), rng)
    # Two plain balls as distractors, so that shape alone does not identify a coin.
    for box in boxes[:2]:
        _paste_disc(scene, _make_ball(rng), box)
    for box in boxes[2:]:
        _paste_disc(scene, _tint_coin(coins[int(rng.integers(len(coins)))], rng), box)
    return _add_lighting(scene, rng), boxes[2:]


def _random_crop(photograph: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A random part of a photograph at the scene's size. Grey ones get a tint."""
    zoom = rng.uniform(0.65, 1) * min(photograph.width / WIDTH, photograph.height / HEIGHT)
    width, height = WIDTH * zoom, HEIGHT * zoom
    left, top = rng.uniform(0, (photograph.width - width, photograph.height - height))
    crop = photograph.resize((WIDTH, HEIGHT), box=(left, top, left + width, top + height))
    if crop.getchannel("R") == crop.getchannel("B"):
        crop = ImageOps.colorize(crop.convert("L"), "black", "white", _random_colour(90, 150, rng))
    return ImageOps.mirror(crop) if rng.random() < 0.5 else crop


def _random_boxes(count: int, rng: np.random.Generator) -> list[Box]:
    """Squares inside the scene whose discs at most touch."""
    centres, sizes = np.empty((0, 2)), np.empty(0)
    boxes: list[Box] = []
    while len(boxes) < count:
        size = round(SMALLEST * (LARGEST / SMALLEST) ** rng.random())
        x, y = rng.integers(2, (WIDTH - size - 2, HEIGHT - size - 2)).tolist()
        centre = np.array([x, y]) + size / 2
        if np.all(np.hypot(*(centres - centre).T) >= (sizes + size) / 2):
            centres, sizes = np.vstack([centres, centre]), np.append(sizes, size)
            boxes.append((x, y, x + size, y + size))
    return boxes


def _tint_coin(coin: Image.Image, rng: np.random.Generator) -> Image.Image:
    inset = 1.5  # real coins are not quite round: stay clear of the tray around them
    face = coin.resize((128, 128), box=(inset, inset, coin.width - inset, coin.height - inset))
    face = face.rotate(rng.uniform(0, 360), Image.Resampling.BICUBIC, fillcolor=96)
    metal = np.array(_METALS[rng.integers(len(_METALS))]) * rng.uniform(0.75, 1.05)
    dark, mid, bright = (
        tuple(tone.astype(int).tolist()) for tone in (metal * 0.25, metal, 170 + metal / 3)
    )
    return ImageOps.colorize(face, dark, bright, mid, midpoint=160)


def _make_ball(rng: np.random.Generator) -> Image.Image:
    colour = _random_colour(60, 230, rng)
    shading = Image.radial_gradient("L").crop((32, 32, 256, 256))
    return ImageOps.colorize(shading, colour, tuple(value // 2 for value in colour))


def _random_colour(low: int, high: int, rng: np.random.Generator) -> tuple[int, ...]:
    return tuple(rng.integers(low, high, 3).tolist())


def _paste_disc(scene: Image.Image, face: Image.Image, box: Box) -> None:
    """Paste the disc inscribed in `face` on the scene, over a soft shadow."""
    x, y, size = box[0], box[1], box[2] - box[0]
    disc = Image.new("L", (4 * size, 4 * size))
    ImageDraw.Draw(disc).ellipse((0, 0, 4 * size - 1, 4 * size - 1), fill=255)
    disc = disc.reduce(4)
    spread = 8
    shadow = ImageOps.expand(disc, spread).filter(ImageFilter.GaussianBlur(size / 30))
    corner = x - spread + size // 30, y - spread + size // 20
    scene.paste("black", corner, shadow.point(lambda value: value * 2 // 3))
    scene.paste(face.resize((size, size), Image.Resampling.LANCZOS), (x, y), disc)


def _add_lighting(scene: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Apply uneven lighting and sensor noise to the whole scene."""
    slope_x, slope_y = rng.uniform(-0.2, 0.2, 2)
    light = np.linspace(-slope_x, slope_x, WIDTH) + np.linspace(-slope_y, slope_y, HEIGHT)[:, None]
    light += rng.uniform(0.85, 1.05)
    pixels = np.asarray(scene) * light[..., None] + rng.normal(0, 2, (HEIGHT, WIDTH, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _yolo_row(box: Box) -> str:
    x0, y0, x1, y1 = np.divide(box, (WIDTH, HEIGHT, WIDTH, HEIGHT))
    return f"0 {(x0 + x1) / 2:.6f} {(y0 + y1) / 2:.6f} {x1 - x0:.6f} {y1 - y0:.6f}"


def _write(path: Path, lines: Sequence[str]) -> None:
    with text_file(path) as file:
        file.writelines(f"{line}\n" for line in lines)
