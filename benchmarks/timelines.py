"""A clip model's timeline on test clips joined end to end, and its speed and memory.

    python benchmarks/timelines.py MODEL DATA

Speed is measured on some clips enlarged to 640 x 480, at 30 frames a second, in CPU time.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

import boxwood
from boxwood.data.dataset import Sample
from boxwood.io.video.mp4 import open_mp4

RATE = 30


def join(samples: Sequence[Sample], path: Path, size: tuple[int, int] | None = None) -> list[int]:
    """Write the clips as one video, and return each frame's label."""
    labels: list[int] = []
    with open_mp4(path, RATE) as video:
        for sample in samples:
            for frame in boxwood.read_video(sample.path):
                image = Image.fromarray(frame.read())
                video.write(np.asarray(image.resize(size or image.size)), len(labels) / RATE)
                labels.append(sample.label or 0)
    return labels


def cost(model: str, video: Path, *options: str) -> tuple[float, float]:
    """The CPU seconds and peak megabytes of `boxwood classify`, with its start."""
    command = [sys.executable, "-m", "boxwood", "classify", str(video), "--model", model]
    process = subprocess.Popen([*command, "--threads", "1", *options], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("classify failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(path: str, folder: str, scratch: Path) -> None:
    model, test = boxwood.load(path, threads=1), boxwood.read_dataset(folder).split("test")
    samples = [test.samples[row] for row in np.random.default_rng(0).permutation(len(test))]
    assert isinstance(model, boxwood.ClipClassifier)
    accuracy = np.mean(
        [model.classify(one.path).name == test.classes[one.label] for one in samples]
    )
    truth = np.array(test.classes)[join(samples, scratch / "joined.mp4")]
    segments = list(model.timeline(scratch / "joined.mp4"))
    rows = np.searchsorted([one.end for one in segments], (np.arange(len(truth)) + 0.5) / RATE)
    frame_accuracy = np.mean(np.array([one.name for one in segments])[rows] == truth)
    print(f"Clip accuracy {accuracy:.3f}; frame accuracy {frame_accuracy:.3f}", flush=True)

    seconds = len(join(samples[:25], scratch / "large.mp4", (640, 480))) / RATE
    for share in 0.25, 1:
        frames = f":{round(share * seconds * RATE)}"
        used, megabytes = cost(path, scratch / "large.mp4", "--frames", frames)
        speed = share * seconds / used
        print(f"{share * seconds:.0f} s of video: {speed:.1f} x real time, {megabytes:.0f} MB")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(*sys.argv[1:3], Path(temporary))
