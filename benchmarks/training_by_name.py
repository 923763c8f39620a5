"""`train --find` on bare images, scored against labels that it never saw; and its refusals.

    python benchmarks/training_by_name.py train [OPTION...]    # by default --minutes 3 --threads 2
    python benchmarks/training_by_name.py absent

The teacher must be downloaded and converted already, and --minutes needs idle cores.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from common import DATA

import boxwood

ABSENT_SETS = "bccd", "scene15", "glue_tubes"


def train(samples, name, folder, options):
    """Run the command on copies of the images, without their labels."""
    (folder / "images").mkdir()
    for number, sample in enumerate(samples):
        shutil.copyfile(sample.path, folder / "images" / f"{number}{sample.path.suffix}")
    arguments = ["train", folder / "images", "--find", name, "--out", folder / "student.boxwood"]
    return subprocess.run([sys.executable, "-m", "boxwood", *arguments, *options], check=False)


def score_student(options):
    data = boxwood.read_dataset(DATA / "glue_tubes").rename_classes({"tube": "glue tube"})
    with TemporaryDirectory() as folder:
        started = time.monotonic()
        train(data.split("train"), "glue tube", Path(folder), options).check_returncode()
        seconds = time.monotonic() - started
        student = boxwood.load(Path(folder, "student.boxwood"))
        scores = boxwood.evaluate(student, data, split="test")
    steps, agreement = student.card.training["steps"], student.card.validation["ap"]
    print(f"Test AP {scores.ap:.3f}, AP50 {scores.ap50:.3f}; {steps} steps, {seconds:.0f} s.")
    print(f"Agreement with the teacher: AP {agreement:.3f}.")


def check_refusals():
    for name in ABSENT_SETS:
        samples = boxwood.read_dataset(DATA / name).samples
        with TemporaryDirectory() as folder:
            status = train(samples, "forklift", Path(folder), ["--minutes", "3"]).returncode
            written = [path.name for path in Path(folder).iterdir() if path.name != "images"]
        print(f"{name}: exit status {status}, and wrote {written or 'nothing'}.")


if __name__ == "__main__":
    if sys.argv[1] == "absent":
        check_refusals()
    else:
        score_student(sys.argv[2:] or ["--minutes", "3", "--threads", "2"])
