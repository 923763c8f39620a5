"""How many heads `detect --blur` leaves visible in PETS 2009 S2.L1, and how much it blurs.

    python benchmarks/blurring.py [FIRST:STOP] [--every N] [--scale X] [--keep DIR]

It reads only the written video. The defaults were chosen on frames 150:795; 0:150 is the test.
A pixel counts as blurred where the fine detail around it no longer follows the input's. A head is
the middle half of the top sixth of a labelled box. People hidden behind others, or behind the
sign, keep their labels and are counted, which can only raise the figure.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import DATA
from PIL import Image
from scipy import ndimage

import boxwood
from boxwood.data.formats.mot_rows import read_mot_rows
from boxwood.io.video.mp4 import open_mp4

VIDEO = DATA / "video" / "pets09_s2l1" / "vtest.avi"
LABELS = DATA / "mot15_dets" / "PETS09-S2L1" / "gt.txt"
RATE, SIZE = 10, (768, 576)
WINDOW = 7  # pixels, over which detail is compared
KEPT_DETAIL = 0.4  # above this share of the input's detail, a pixel is sharp
SHARP_SHARES = 0.5, 0.1  # of a head's pixels: it is visible, or partly visible


def detail(rgb):
    """A band-pass of the grey image at the labels' size. Finer detail is lost to compression."""
    grey = np.asarray(Image.fromarray(rgb).convert("F").resize(SIZE))
    return ndimage.gaussian_filter(grey, 0.7) - ndimage.gaussian_filter(grey, 1.5)


def sharp_pixels(before, after):
    """(H, W) where the local regression of the output's detail on the input's is steep."""
    given, written = detail(before), detail(after)
    shared, whole = (ndimage.uniform_filter(given * one, WINDOW) for one in (written, given))
    return shared > KEPT_DETAIL * whole


def heads(boxes):
    x0, y0, x1, y1 = boxes.T
    quarter = (x1 - x0) / 4
    return np.c_[x0 + quarter, y0, x1 - quarter, y0 + (y1 - y0) / 6].clip(0).round().astype(int)


def read_frames(path, numbers):
    return boxwood.read_video(path, start=numbers.start, stop=numbers.stop, every=numbers.step)


def write_clip(path, numbers, scale):
    """The chosen frames as a recording of their own."""
    with open_mp4(path, RATE / numbers.step, 1) as video:
        for frame in read_frames(VIDEO, numbers):
            image = Image.fromarray(frame.read())
            resized = image.resize([round(side * scale) for side in image.size])
            video.write(np.asarray(resized), (frame.number - numbers.start) / RATE)


def measure(numbers, scale, folder):
    clip, frames = VIDEO, numbers
    if scale != 1:
        clip, frames = folder / "scaled.mp4", boxwood.frame_range()
        write_clip(clip, numbers, scale)
    boxwood.detect(
        clip, "people", draw=folder / "blurred", blur=True, frames=frames, threads=1
    ).finish()
    truth = read_mot_rows(LABELS).tracks
    inputs = read_frames(clip, frames)
    outputs = boxwood.read_video(folder / "blurred" / f"{clip.stem}.mp4")
    shares, blurred = [], []
    for number, before, after in zip(numbers, inputs, outputs, strict=True):
        is_sharp = sharp_pixels(before.read(), after.read())
        blurred.append(1 - is_sharp.mean())
        parts = (
            is_sharp[y0:y1, x0:x1] for x0, y0, x1, y1 in heads(truth.boxes[truth.frames == number])
        )
        shares += [part.mean() for part in parts if part.size]
    for limit in SHARP_SHARES:
        count = np.count_nonzero(np.array(shares) > limit)
        print(f"Heads over {limit:.0%} sharp: {count} of {len(shares)} ({count / len(shares):.1%})")
    print(f"Blurred: {np.mean(blurred):.1%} of the frame")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", nargs="?", default="0:150")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--keep", type=Path, help="a folder for the videos")
    given = parser.parse_args()
    first, stop = map(int, given.frames.split(":"))
    with TemporaryDirectory() as temporary:
        measure(range(first, stop, given.every), given.scale, given.keep or Path(temporary))


if __name__ == "__main__":
    main()
