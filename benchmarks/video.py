"""`boxwood detect` on video: memory against length, and two threads against one.

    python benchmarks/video.py [memory] [threads]

The video is PETS 2009 S2.L1, 768 x 576, repeated. The ratio needs two idle cores.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import av
from common import DATA

import boxwood

SOURCE = DATA / "video" / "pets09_s2l1" / "vtest.avi"
FRAMES = 795


def write_looped_video(path, frames):
    """The source's packets, over and over, without encoding them again."""
    with av.open(SOURCE) as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        packets = [(bytes(p), p.is_keyframe) for p in source.demux(video=0) if p.size]
        for number in range(frames):
            content, is_keyframe = packets[number % len(packets)]
            packet = av.Packet(content)
            packet.stream, packet.is_keyframe = stream, is_keyframe
            packet.pts = packet.dts = number
            packet.time_base = source.streams.video[0].time_base
            target.mux(packet)
    return path


def measure_usage(*arguments):
    """Peak megabytes and CPU seconds of one command."""
    command = [sys.executable, "-m", "boxwood", "detect", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    return used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), used.ru_utime


def measure_memory(folder):
    """Print the peak memory of `detect` on a short video and on a long one."""
    videos = {
        frames: write_looped_video(folder / f"{frames}.avi", frames) for frames in (300, 3000)
    }
    measure_usage(videos[300], "--frames", ":2")  # a first run may compile, which takes more memory
    for name, options in {
        "--json": ["--json"],
        "--out --draw": ["--out", folder / "found.json", "--draw", folder / "drawn"],
    }.items():
        for frames, video in videos.items():
            peak, seconds = measure_usage(video, "--threads", "2", *options)
            print(f"{name:13} {frames:5} frames  {peak:4.0f} MB  {seconds:5.1f} s of CPU")


def measure_threads(folder, rounds=3):
    """From opening the file to the last result on disk; the best of interleaved rounds."""
    models = {count: boxwood.load("people", threads=count) for count in (1, 2)}
    times = {count: [] for count in models}
    for _ in range(rounds):
        for count, model in models.items():
            wall, cpu = time.perf_counter(), time.process_time()
            run = boxwood.detect(SOURCE, model, out=folder / "found.csv").finish()
            times[count].append((time.perf_counter() - wall, time.process_time() - cpu))
            assert run.frames == FRAMES
    for count, pairs in times.items():
        wall, cpu = min(pairs)
        print(
            f"threads={count}  {FRAMES / wall:4.0f} frames/s  {1000 * cpu / FRAMES:.2f} ms of CPU"
        )
    print(f"ratio {min(times[1])[0] / min(times[2])[0]:.2f}")


if __name__ == "__main__":
    parts = sys.argv[1:] or ["memory", "threads"]
    with TemporaryDirectory() as scratch:
        if "memory" in parts:
            measure_memory(Path(scratch))
        if "threads" in parts:
            measure_threads(Path(scratch))
