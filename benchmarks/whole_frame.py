"""`track` on 1080p H.264 with a 320-pixel network, over decoding alone, on one thread.

    python benchmarks/whole_frame.py FOLDER [OTHER_SRC]

FOLDER keeps the videos and the models between runs. OTHER_SRC is the `src` folder of another
version, which trains a model of its own, and whose rounds are interleaved with these.

The network is square, and trained on Penn-Fudan's first 120 images. `people` pans over others, with
a cut every two seconds. `empty` pans over scenes without people, where finer scales are probed.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
from common import DATA
from PIL import Image

FRAMES, SHOT, RATE, ROUNDS = 200, 50, 25, 3
SIZE = 1920, 1080


def write_video(path, images):
    """Pans down each image at 4 Mbit/s, with a little sensor noise."""
    noise = np.random.default_rng(0).integers(0, 4, (SIZE[1] + SHOT, SIZE[0], 3), np.uint8)
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", RATE, options={"preset": "veryfast"})
        (stream.width, stream.height), stream.bit_rate = SIZE, 4_000_000
        for image in images[: FRAMES // SHOT]:
            large = Image.open(image).convert("RGB").resize((SIZE[0], 1400))
            rgb = np.minimum(large, 252)
            for step in range(SHOT):
                top = 50 + 3 * step
                pixels = rgb[top : top + SIZE[1]] + noise[step * 7 % SHOT :][: SIZE[1]]
                file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        file.mux(stream.encode())


def train(model, environment):
    options = ["--method", "anchor-free", "--set", "size=320", "--steps", "350", "--threads", "1"]
    data = [DATA / "pennfudan", "--split", DATA / "splits" / "first120.txt"]
    command = [sys.executable, "-m", "boxwood", "train", *data, *options, "--out", model]
    subprocess.run(command, env=environment, check=True)


def time_decoding(video):
    """Milliseconds of CPU time a frame."""
    started = time.process_time()
    with av.open(video) as file:
        file.streams.video[0].thread_count = 1
        frames = sum(1 for _ in file.decode(video=0))
    return 1000 * (time.process_time() - started) / frames


def serve_timings(model):
    """Track each video that standard input names. Print ms a frame, and the boxes tracked."""
    import boxwood

    detector = boxwood.load(model, threads=1)
    for video in sys.stdin:
        started = time.process_time()
        counts = [len(result) for result in boxwood.track(video.strip(), detector)]
        print(1000 * (time.process_time() - started) / len(counts), sum(counts), flush=True)


def compare(folder, other=None):
    scenes = {
        "people": sorted((DATA / "pennfudan" / "PNGImages").glob("*.png"))[-50::12],
        "empty": sorted((DATA / "scene15" / "test").glob("*ighway/*.jpg")),
    }
    versions = {"this": os.environ} | (
        {"other": os.environ | {"PYTHONPATH": other}} if other else {}
    )
    workers = {}
    for name, environment in versions.items():
        if not (model := folder / f"{name}.boxwood").exists():
            train(model, environment)
        command, pipe = [sys.executable, __file__, "--worker", model], subprocess.PIPE
        workers[name] = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, env=environment, text=True
        )
    for scene, images in scenes.items():
        if not (video := folder / f"{scene}.mp4").exists():
            write_video(video, images)
        decoding, rounds = [], {name: [] for name in workers}
        for _ in range(ROUNDS):
            decoding.append(time_decoding(video))
            for name, worker in workers.items():
                print(video, file=worker.stdin, flush=True)
                rounds[name].append(tuple(map(float, worker.stdout.readline().split())))
        print(f"{scene}: decoding {min(decoding):.2f} ms a frame")
        for name, (ms, boxes) in zip(rounds, map(min, rounds.values()), strict=True):
            print(f"  {name:6} {ms:6.2f} ms  {ms / min(decoding):5.2f}x  {boxes:.0f} boxes")
    for worker in workers.values():
        worker.communicate()


if __name__ == "__main__":
    if sys.argv[1] == "--worker":
        serve_timings(sys.argv[2])
    else:
        Path(sys.argv[1]).mkdir(exist_ok=True)
        compare(Path(sys.argv[1]), *sys.argv[2:])
