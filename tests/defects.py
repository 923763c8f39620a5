"""Images of a plate with four holes, some with a stain whose box is known exactly."""

import numpy as np
from PIL import Image, ImageDraw

SIDE = 128


def plate(rng, *, stained=False, side=SIDE, stain=28):
    """An image, and the box of its stain or None."""
    grain = rng.normal(rng.uniform(115, 135), 4, (side // 8, side // 8))
    image = Image.fromarray(grain.astype(np.uint8)).resize((side, side), Image.Resampling.BILINEAR)
    image = image.convert("RGB")
    draw = ImageDraw.Draw(image)
    for x, y in side * np.array([(0.15, 0.15), (0.85, 0.15), (0.15, 0.85), (0.85, 0.85)]):
        draw.circle((x + rng.uniform(-1, 1), y + rng.uniform(-1, 1)), side / 14, (70, 70, 70))
    if not stained:
        return image, None
    x, y = rng.integers(side // 4, 3 * side // 4 - stain, 2).tolist()
    draw.rectangle((x, y, x + stain - 1, y + stain - 1), "red")
    return image, (x, y, x + stain, y + stain)


def write_plates(folder, count, rng, *, masks=None, **options):
    """Write numbered images into `folder`, and those of their stains' masks into `masks`."""
    for one in filter(None, [folder, masks]):
        one.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image, box = plate(rng, **options)
        image.save(folder / f"{number:03}.png")
        if masks:
            mask = Image.new("L", image.size)
            mask.paste(255, box)
            mask.save(masks / f"{number:03}_mask.png")
    return folder


def write_mvtec(root):
    rng = np.random.default_rng(0)
    write_plates(root / "train" / "good", 90, rng)
    write_plates(root / "test" / "good", 10, rng)
    write_plates(root / "test" / "stain", 8, rng, stained=True, masks=root / "ground_truth/stain")
    return root
