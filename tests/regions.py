"""Images of red patches and thin blue lines on a mottled ground, with their masks."""

import numpy as np
from generated import HEIGHT, WIDTH, ground
from PIL import Image, ImageDraw

COLOURS = (210, 40, 40), (30, 50, 230)


def marked_scene(rng, width=WIDTH, height=HEIGHT):
    """An image, and its label map: 1 for a patch, and 2 for a line."""
    mask = Image.new("L", (width, height))
    pen = ImageDraw.Draw(mask)
    centre, radii = rng.uniform(20, (width - 20, height - 20)), rng.uniform(10, 22, 2)
    pen.ellipse([*(centre - radii), *(centre + radii)], 1)
    xs = np.linspace(0, width, 5)
    pen.line(np.c_[xs, rng.uniform(5, height - 5, 5)].ravel().tolist(), 2, 5, "curve")
    labels, pixels = np.array(mask), np.array(ground(rng, width, height))
    for value, colour in enumerate(COLOURS, 1):
        pixels[labels == value] = colour
    return pixels, labels


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_regions(folder, **splits):
    """Each split's `images/` and `masks/`. The top rows of each mask are void."""
    rng = np.random.default_rng(0)
    for split, count in splits.items():
        for number in range(count):
            pixels, labels = marked_scene(rng)
            labels[:3] = 255
            save(folder / split / "images" / f"{number}.png", pixels)
            save(folder / split / "masks" / f"{number}.png", labels)
    (folder / "class_names.txt").write_text("background\npatch\nline\n")
    return folder
