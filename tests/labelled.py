"""Small labelled folders, for the tests of the formats."""

import numpy as np
from PIL import Image

IMAGE = (100, 50)
BOX = [10, 20, 30, 40]


def lay_out(root, files):
    """Text and bytes are written as they are; a size becomes an image."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, tuple):
            Image.new("RGB", content).save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def kinds(data):
    return sorted(problem.kind for problem in data.problems)


def mask_of(runs):
    counts = runs.counts
    return np.repeat(np.arange(len(counts)) % 2, counts).reshape(runs.width, runs.height).T
