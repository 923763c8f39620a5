"""Train on ten images for a minute on one thread, and score on test images.

    python benchmarks/few_shot.py [--minutes N] [--method NAME] [--seeds N...] [--sets NAME...]

The ten are evenly spaced among the training images, and validation is held out of them. Each run
has a new process, so it pays for its imports. The minutes are CPU time, which other programs on the
machine change little. Precision and recall are at the model's own thresholds.
The method "names" trains nothing, and finds the classes by their names.
"""

import argparse
import logging
import time
from concurrent.futures import ProcessPoolExecutor

from common import DATA

import boxwood
from boxwood.metrics import match

IMAGES = 10
SETS = {  # the folder, the images to choose from, and those to score
    "penn-fudan": (DATA / "pennfudan", DATA / "splits/first120.txt", DATA / "splits/last50.txt"),
    "glue-tubes": (DATA / "glue_tubes", "train", "test"),
    "aquarium": (DATA / "aquarium_yolo", "train", "test"),
    "bccd": (DATA / "bccd", "train", "test"),
}


def measure(name, method, minutes, seed):
    time.monotonic = time.process_time
    logging.basicConfig(format="  %(message)s")
    logging.getLogger("boxwood").setLevel(logging.INFO)
    folder, train, test = SETS[name]
    data = boxwood.read_dataset(folder)
    pool, test = data.split(train).samples, data.split(test)
    few = data.subset(pool[n * len(pool) // IMAGES] for n in range(IMAGES))
    started = time.process_time()
    if method == "names":
        model = boxwood.load(find=data.classes, threads=1)
    else:
        model = boxwood.train(few, method, minutes=minutes, seed=seed, threads=1)
    seconds = time.process_time() - started

    found = {sample.path: model.detect(sample.read(), threshold=0) for sample in test}
    scores = boxwood.evaluate(found, test).as_dict()
    reported = [
        one[one.scores >= [model.thresholds[name] for name in one.names]] for one in found.values()
    ]
    matches = match([sample.truth for sample in test], reported, len(test.classes))
    hits, false_positives = matches.hits.sum(), matches.false_alarms.sum()
    return (
        f"{name}, seed {seed}: {model.method}  AP {scores['ap']:.3f}  AP50 {scores['ap50']:.3f}  "
        f"precision {hits / max(hits + false_positives, 1):.2f}  "
        f"recall {hits / matches.objects.sum():.2f}  CPU s {seconds:.0f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--sets", nargs="+", choices=SETS, default=[*SETS])
    given = parser.parse_args()
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        for name in given.sets:
            for seed in given.seeds:
                run = processes.submit(measure, name, given.method, given.minutes, seed)
                print(run.result(), flush=True)
