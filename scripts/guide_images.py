"""Remake the manual's images in docs/images, from scikit-image's CC0 and public-domain samples.

python scripts/guide_images.py docs/images
"""

import contextlib
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from skimage import data

import boxwood
from boxwood.data.dataset import Sample
from boxwood.structures.boxes import centres, sizes
from boxwood.structures.outlines import Polygons

HEIGHT = 240  # pixels, of every panel
GAP = 8


def side_by_side(panels: list[Image.Image]) -> Image.Image:
    scaled = [one.resize((one.width * HEIGHT // one.height, HEIGHT)) for one in panels]
    sheet = Image.new("RGB", (sum(one.width + GAP for one in scaled) - GAP, HEIGHT), "white")
    left = 0
    for one in scaled:
        sheet.paste(one, (left, 0))
        left += one.width + GAP
    return sheet


def readme() -> list[Image.Image]:
    """The built-in model, finding by name, and masks learnt from ellipses in the coins' boxes."""
    Image.fromarray(data.camera()).reduce(2).save("camera.png")
    Image.fromarray(data.coffee()).reduce(2).save("coffee.png")
    results = [*boxwood.detect("camera.png"), *boxwood.detect("coffee.png", find="cup,saucer")]
    coins = boxwood.read_dataset("demo/coins")
    outlined = coins.with_samples({sample.name: with_ellipses(sample) for sample in coins})
    model = boxwood.train(outlined, "anchor-free", steps=300)
    results.append(max(model.detect_many([s.path for s in coins.split("test")]), key=len))
    return [result.draw() for result in results]


def with_ellipses(sample: Sample) -> Sample:
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    circle, boxes = np.c_[np.cos(angles), np.sin(angles)], sample.truth.boxes
    rings = centres(boxes)[:, None] + circle * sizes(boxes)[:, None] / 2
    outlines = tuple(Polygons((tuple(ring.ravel().tolist()),)) for ring in rings)
    return replace(sample, truth=replace(sample.truth, outlines=outlines))


def detecting(model: boxwood.Detector, images: list[Path]) -> list[Image.Image]:
    found = max(model.detect_many(images), key=len)
    return [found.draw(), found.blur()]


def tracking(model: boxwood.Detector, images: list[Path]) -> list[Image.Image]:
    """Three of the demo's images pass the camera from left to right, as on a belt."""
    belt = np.hstack([Image.open(path) for path in images[:3]])
    Path("belt").mkdir()
    for number, left in enumerate(range(belt.shape[1] - 400, 0, -8)):
        Image.fromarray(belt[:, left : left + 400]).save(f"belt/{number}.bmp")
    lines = {"gate": (200, 0, 200, 299)}
    boxwood.track("belt", model, lines=lines, fps=25, draw="tracked").finish()
    frames = boxwood.read_video(next(Path("tracked").glob("*.mp4")), start=45, stop=91, every=45)
    return [Image.fromarray(frame.read()) for frame in frames]


def inspecting() -> list[Image.Image]:
    """Crops of gravel are the good parts, and a dark stain is the defect."""
    gravel, rng = Image.fromarray(data.gravel()), np.random.default_rng(0)
    Path("good").mkdir()
    for number, (x, y) in enumerate(rng.integers(0, 256, (40, 2)).tolist()):
        gravel.crop((x, y, x + 256, y + 256)).save(f"good/{number}.png")
    part = gravel.crop((100, 140, 356, 396))
    stain = Image.new("L", part.size)
    ImageDraw.Draw(stain).ellipse((140, 70, 195, 105), fill=230)
    part.paste(40, mask=stain.filter(ImageFilter.GaussianBlur(3)))
    return [part, boxwood.train("good", "patchcore").inspect(part).draw()]


def stitching() -> list[Image.Image]:
    coffee = Image.fromarray(data.coffee())
    tiles = [coffee.crop((x, y, x + 280, y + 370)) for x, y in [(0, 0), (160, 30), (320, 10)]]
    Path("tiles").mkdir()
    for number, tile in enumerate(tiles):
        tile.save(f"tiles/{number}.png")
    return [*tiles, Image.fromarray(boxwood.stitch("tiles", "mosaic.png").image)]


def normals() -> list[Image.Image]:
    """A plate that is printed with text, and has a scratch and a dent, under six lights."""
    printed = np.asarray(Image.fromarray(data.text()).crop((0, 0, 240, 172)).resize((400, 300)))
    y, x = np.mgrid[:300, :400]
    dent = np.exp(-((x - 290) ** 2 + (y - 90) ** 2) / 200)
    scratch = np.exp(-((y - 140 - 0.4 * x) ** 2) / 6 - ((x - 160) / 110) ** 8)
    down, right = np.gradient(-2.5 * dent - 0.4 * scratch)
    surface = np.dstack([-right, down, np.ones_like(down)])
    surface /= np.linalg.norm(surface, axis=2, keepdims=True)
    angles = np.radians(np.arange(0, 360, 60))
    lights = np.column_stack([np.cos(angles), np.sin(angles), np.ones(6)]) / np.sqrt(2)
    images = (printed * 1.6 * np.moveaxis(surface @ lights.T, 2, 0)).clip(0, 255).astype(np.uint8)
    return [Image.fromarray(images[0]), Image.fromarray(boxwood.normals(images, lights).relief())]


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        model = boxwood.demo("demo").model
        images = sorted(Path("demo/coins/images/test").iterdir())
        guides = {
            "readme": readme(),
            "detecting": detecting(model, images),
            "tracking": tracking(model, images),
            "inspecting": inspecting(),
            "stitching": stitching(),
            "normals": normals(),
        }
    for name, panels in guides.items():
        side_by_side(panels).save(out / f"{name}.jpg", quality=80, optimize=True)
