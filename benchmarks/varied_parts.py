"""Generated brackets that vary in place, angle, length and colour, with small defects."""

import numpy as np
from PIL import Image, ImageDraw

KINDS = "spot", "scratch", "no_hole"
_CANVAS, _SIDE = 256, 128


def bracket(rng, kind="good"):
    """One image: a plate with two holes on a dark belt."""
    half, colour = rng.uniform(70, 90), rng.uniform(0.7, 1) * rng.uniform(190, 230, 3)
    belt, middle = (45, 48, 52), _CANVAS / 2
    image = Image.new("RGB", (_CANVAS, _CANVAS), belt)
    pen = ImageDraw.Draw(image)
    outline = middle - half, middle - 45, middle + half, middle + 45
    pen.rounded_rectangle(outline, 16, tuple(colour.astype(int)))
    for side in [rng.choice([-1, 1])] if kind == "no_hole" else [-1, 1]:
        pen.circle((middle + side * (half - 28), middle), 11, belt)
    x, y = middle + rng.uniform(-22, 22, 2)
    mark = tuple((0.65 * colour).astype(int))
    if kind == "spot":
        pen.circle((x, y), 7, mark)
    elif kind == "scratch":
        angle = rng.uniform(0, np.pi)
        dx, dy = 20 * np.cos(angle), 20 * np.sin(angle)
        pen.line((x - dx, y - dy, x + dx, y + dy), mark, 4)
    shift = tuple(rng.uniform(-14, 14, 2))
    image = image.rotate(rng.uniform(-15, 15), Image.BILINEAR, translate=shift, fillcolor=belt)
    pixels = np.asarray(image.reduce(_CANVAS // _SIDE)) + rng.normal(0, 3, (_SIDE, _SIDE, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_brackets(folder, seed=0):
    """300 good images to train on; and to test on, 60 good ones and 20 of each kind of defect."""
    rng = np.random.default_rng(seed)
    counts = {"train/good": 300, "test/good": 60} | {f"test/{kind}": 20 for kind in KINDS}
    for name, count in counts.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            bracket(rng, (folder / name).name).save(folder / name / f"{number}.bmp")
    return folder
