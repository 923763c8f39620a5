"""How long commands take from start to exit, once the kernels are compiled.

python benchmarks/startup.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image
from skimage import data

RUNS = 7


def time_command(arguments: list[str]) -> float:
    """Run a `boxwood` command, and return its wall time in seconds."""
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "boxwood", *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        image = Path(folder, "astronaut.jpg")
        Image.fromarray(data.astronaut()).resize((640, 480)).save(image)
        print(f"{'command':8} {'median':>8} {'fastest':>8} {'target':>8}")
        for arguments, target in (["--help"], 0.4), (["detect", str(image)], 1.5):
            time_command(arguments)  # compiles whatever is not cached yet
            times = [time_command(arguments) for _ in range(RUNS)]
            figures = statistics.median(times), min(times), target
            print(f"{arguments[0]:8}", *(f"{figure:6.2f} s" for figure in figures))


if __name__ == "__main__":
    main()
