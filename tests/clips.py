"""Generated clips of a textured square that moves up or down, so only order tells them apart."""

import numpy as np
from videos import write_video

DIRECTIONS = {"down": 1, "up": -1}
SIDE = 64


def moving_square(rng, name, count=24):
    """(count, 64, 64, 3) frames, for 25 a second. The square wraps around."""
    background = np.kron(rng.integers(60, 120, (8, 8, 1)), np.ones((8, 8, 3))).astype(np.uint8)
    square = np.kron(rng.integers(150, 256, (5, 5, 1)), np.ones((4, 4, 3)))
    top, left = rng.integers(0, SIDE), rng.integers(4, 40)
    frames = np.repeat(background[None], count, axis=0)
    for number, frame in enumerate(frames):
        frame[(top + DIRECTIONS[name] * number + np.arange(20)) % SIDE, left : left + 20] = square
    return frames


def write_clips(root, train=8, test=3):
    rng = np.random.default_rng(0)
    for split, count in ("train", train), ("test", test):
        for name in DIRECTIONS:
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                write_video(root / split / name / f"{number}.mp4", moving_square(rng, name))
    return root
