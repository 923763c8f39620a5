"""How often a classifier of three Caltech classes answers `unsure`, on one thread.

    python benchmarks/unsure.py METHOD... [--no-test] [--images=N]

--no-test trains on two thirds of the training images, and shows the model the other third and the
data sets on which the rule was chosen. --images limits the images of each other data set. For a
method with Monte Carlo dropout, it also scores the uncertainty as a detector of those other images.
"""

import sys
from dataclasses import replace

import numpy as np
from common import DATA
from sklearn.metrics import roc_auc_score

import boxwood

CLASSES = "airplanes", "faces", "motorbikes"
VALIDATION = "pennfudan", "voc100", "aquarium_yolo", "neu_det"
TEST = "bccd", "scene15"


def caltech(is_test):
    """The training set, and the images of the same classes to show the model."""
    data = boxwood.read_dataset(DATA / "caltech4").with_classes(CLASSES)
    train = list(data.split("train"))
    own = list(data.split("test")) if is_test else train[::3]
    train = tuple(sample for sample in train if sample not in own)
    return replace(data, samples=train, splits={"train": train}), [sample.path for sample in own]


def photographs(name, limit):
    """Evenly spaced JPEG or PNG images of a data set, without its masks."""
    files = sorted((DATA / name).rglob("*.jpg")) or sorted((DATA / name).rglob("PNGImages/*.png"))
    return [files[n] for n in np.linspace(0, len(files) - 1, min(limit, len(files)), dtype=int)]


if __name__ == "__main__":
    is_test = "--no-test" not in sys.argv
    limit = next((int(word[9:]) for word in sys.argv if word.startswith("--images=")), 10**6)
    data, own = caltech(is_test)
    shown = {name: photographs(name, limit) for name in (TEST if is_test else VALIDATION)}
    for method in (word for word in sys.argv[1:] if not word.startswith("--")):
        changes = {"passes": 30} if method in ("cnn", "mlp") else {}
        model = boxwood.train(data, method, threads=1, **changes)
        results = {name: [*model.classify_many(f)] for name, f in {"own": own, **shown}.items()}
        counts = (f"{name} {sum(r.is_novel for r in rs)}/{len(rs)}" for name, rs in results.items())
        print(f"{method}: unsure for", ", ".join(counts), flush=True)
        if changes:
            every = [result for some in results.values() for result in some]
            is_other = np.arange(len(every)) >= len(own)
            plain = roc_auc_score(is_other, [replace(r, samples=None).uncertainty for r in every])
            dropout = roc_auc_score(is_other, [result.uncertainty for result in every])
            print(f"  AUROC of the uncertainty: {dropout:.3f}, and without dropout {plain:.3f}")
