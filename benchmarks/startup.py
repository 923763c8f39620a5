"""What commands cost from start to exit, once the kernels are compiled. Not for Windows.

    python benchmarks/startup.py [MODEL...]

Each model detects in one image of 640 x 480 on one thread, interleaved with `people`, an `acf`.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

RUNS = 7
RSS_UNIT = 1 if sys.platform == "darwin" else 1024  # bytes


def measure(arguments: list[str]) -> tuple[float, float, float]:
    """Run a `boxwood` command, and return its CPU seconds, wall seconds and peak megabytes."""
    started, command = time.perf_counter(), [sys.executable, "-m", "boxwood", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed: boxwood {' '.join(arguments)}")
    seconds = usage.ru_utime + usage.ru_stime
    return seconds, time.perf_counter() - started, usage.ru_maxrss * RSS_UNIT / 1e6


def main(models: list[str]) -> None:
    from skimage import data

    with tempfile.TemporaryDirectory() as folder:
        image = Path(folder, "astronaut.jpg")
        Image.fromarray(data.astronaut()).resize((640, 480)).save(image)
        detect = ["detect", str(image), "--threads", "1", "--model"]
        commands = {"--help": ["--help"]} | {name: [*detect, name] for name in ["people", *models]}
        # The first round compiles whatever is not cached yet.
        _, *rounds = ([measure(one) for one in commands.values()] for _ in range(RUNS + 1))
    medians = {
        name: [statistics.median(figure) for figure in zip(*runs, strict=True)]
        for name, runs in zip(commands, zip(*rounds, strict=True), strict=True)
    }
    for name, (cpu, wall, megabytes) in medians.items():
        ratio = cpu / medians["people"][0]
        print(f"{name}: {cpu:.2f} CPU s ({ratio:.2f}x people), {wall:.2f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    main(sys.argv[1:])
