"""Train through the command line on one thread, and score on test images.

    python benchmarks/accuracy.py METHOD SET [--seeds N...] [--keep DIR] [options of `train`]

CPU seconds and peak memory are those of the whole `boxwood train` process. Linux only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from common import DATA

LISTS = DATA / "splits"
SETS = {  # the folder, the images to train on, and those to score
    "penn-fudan": (DATA / "pennfudan", LISTS / "penn.txt", LISTS / "fudan.txt"),
    "first120": (DATA / "pennfudan", LISTS / "first120.txt", LISTS / "last50.txt"),
    "bccd": (DATA / "bccd", "train", "test"),
    "aquarium": (DATA / "aquarium_yolo", "train", "test"),
}


def run(*arguments):
    """A command's JSON, and what its process used."""
    command = [sys.executable, "-m", "boxwood", *map(str, arguments), "--threads", "1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    return json.loads(output), usage


def measure(method, name, seed, model, options):
    """Train and evaluate one model, and return its scores and costs."""
    folder, train, test = SETS[name]
    how = ["--method", method, "--split", train, "--seed", seed, "--out", model, *options]
    facts, usage = run("train", folder, *how)
    scores, _ = run("eval", folder, "--split", test, "--model", model)
    return {
        "AP50": scores["ap50"],
        "AP": scores["ap"],
        **({"mask AP": scores["mask_ap"]} if "mask_ap" in scores else {}),
        **({"steps": facts["training"]["steps"]} if "steps" in facts["training"] else {}),
        "CPU s": usage.ru_utime + usage.ru_stime,
        "GB": usage.ru_maxrss * 1024 / 1e9,
        "MB on disk": model.stat().st_size / 1e6,
    }


def show(title, figures):
    """Print named figures on one line."""
    print(title, *(f"{key} {value:.3f}" for key, value in figures.items()), sep="  ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("method")
    parser.add_argument("name", choices=SETS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="a folder for the models")
    given, options = parser.parse_known_args()
    title = " ".join([given.method, given.name, *options])
    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in given.seeds:
            model = (given.keep or Path(scratch)) / f"{given.method}-{given.name}-{seed}.boxwood"
            runs.append(measure(given.method, given.name, seed, model, options))
            show(f"{title}, seed {seed}:", runs[-1])
    show(f"{title}, mean:", {key: fmean(one[key] for one in runs) for key in runs[0]})
