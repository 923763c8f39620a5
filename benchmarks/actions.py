"""Accuracy and cost of the clip methods, through the command line on one thread.

    python benchmarks/actions.py SET [--seeds N...] [--keep DIR] [options of `train`]

`weizmann4` is trained on people 1 to 6, and scored on the other three. CPU seconds and peak memory
are those of the whole `boxwood train` process. Linux only.
"""

import argparse
import shutil
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from accuracy import run, show
from common import DATA

HELD_OUT = "person7", "person8", "person9"


def split_by_person(folder, copy):
    """Copy Weizmann's clips into `train` and `test` folders that share no person."""
    for path in folder.glob("*/*.mp4"):
        part = copy / ("test" if path.name.startswith(HELD_OUT) else "train") / path.parent.name
        part.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, part / path.name)
    return copy


def measure(folder, model, options):
    """Train and evaluate one model, and return its accuracy and costs."""
    _, usage = run("train", folder, "--out", model, "--minutes", 5, *options)
    scores, _ = run("eval", folder, "--split", "test", "--model", model)
    return {
        "accuracy": scores["accuracy"],
        "CPU s": usage.ru_utime + usage.ru_stime,
        "GB": usage.ru_maxrss * 1024 / 1e9,
        "MB on disk": model.stat().st_size / 1e6,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("name", choices=["arid6", "weizmann4"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="a folder for the models")
    given, options = parser.parse_known_args()
    with TemporaryDirectory() as scratch:
        folder, runs = DATA / given.name, []
        if given.name == "weizmann4":
            folder = split_by_person(folder, Path(scratch) / "data")
        for seed in given.seeds:
            model = (given.keep or Path(scratch)) / f"{given.name}-{seed}.boxwood"
            runs.append(measure(folder, model, ["--seed", seed, *options]))
            show(f"seed {seed}", runs[-1])
        show("mean", {key: fmean(one[key] for one in runs) for key in runs[0]})
