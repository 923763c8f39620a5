"""Training's images a second on several cores against one, in wall time on an idle machine.

    python benchmarks/cores.py [--threads 2] [--steps 500] [--data aquarium_yolo]

The rate is that of the training's second half, without its validations.
"""

import argparse
import time

from common import DATA

import boxwood
from boxwood.nn import trainer


def images_per_second(data, threads, steps):
    marks = []

    def mark(event):
        if getattr(event, "stage", None) == "Training" and 50 <= event.done < 100:
            marks.append((event.done / 100 * steps, time.perf_counter()))

    model = boxwood.train(data, "anchor-free", steps=steps, threads=threads, on_event=mark)
    (first, started), (last, ended) = marks[0], marks[-1]
    return model.settings.batch * (last - first) / (ended - started)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="aquarium_yolo")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--steps", type=int, default=500, help="at least 250 for each thread")
    given = parser.parse_args()

    trainer._VALIDATED_POINTS = ()
    data = boxwood.read_dataset(DATA / given.data).split("train")
    one, several = (images_per_second(data, count, given.steps) for count in (1, given.threads))
    print(f"{one:.0f} images a second on one core, and {several:.0f} on {given.threads}.")
    print(f"{several / one:.2f} times as fast")
