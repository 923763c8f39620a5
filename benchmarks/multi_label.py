"""Multi-label `cnn` on one thread, against logistic regressions on the same frozen features.

    python benchmarks/multi_label.py [DATA] [STEPS]

Each image of a detection set gets the classes of its boxes. Nothing is chosen on `val` or `test`,
so both are scored together. The peer is scikit-learn's default, on standardised features.
"""

import sys
import time
from dataclasses import replace

import numpy as np
from common import DATA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import boxwood
from boxwood.models.context import Hardware
from boxwood.nn.cnn_network import build_classifier
from boxwood.nn.settings import CnnSettings


def as_multi_label(data):
    """The images, labelled with the classes of their boxes."""
    tagged = {
        s.name: replace(s, truth=s.truth[:0], tags=tuple(np.unique(s.object_labels).tolist()))
        for s in data
    }
    return replace(data.with_samples(tagged), task="multi-label")


def peer_probabilities(train, test):
    """(test images, classes) from one logistic regression for each class."""
    frozen = build_classifier(CnnSettings(), 1, Hardware(1, "cpu"), load_pretrained=True)
    seen, unseen = ([frozen.embed(sample.read()) for sample in part] for part in (train, test))
    peer = make_pipeline(StandardScaler(), OneVsRestClassifier(LogisticRegression(max_iter=1000)))
    return peer.fit(seen, train.presence()).predict_proba(unseen)


if __name__ == "__main__":
    name = sys.argv[1] if sys.argv[1:] else "aquarium_yolo"
    steps = int(sys.argv[2]) if sys.argv[2:] else 300
    data = as_multi_label(boxwood.read_dataset(DATA / name))
    train = data.split("train")
    test = data.subset([*data.splits["val"], *data.splits.get("test", ())])
    started = time.process_time()
    model = boxwood.train(train, steps=steps, threads=1)
    print(f"{time.process_time() - started:.0f} CPU s, {model.card.training['chosen']}")
    scores = boxwood.evaluate(model, test)
    print(f"cnn: mAP {scores.map:.3f}, F1 {scores.f1:.3f} on {scores.images} images")
    train, test = (part.with_classes(model.classes) for part in (train, test))
    is_scored = test.presence().any(axis=0)
    truth, found = test.presence()[:, is_scored], peer_probabilities(train, test)[:, is_scored]
    peer_map, peer_f1 = (
        average_precision_score(truth, found),
        f1_score(truth, found > 0.5, average="macro"),
    )
    print(f"logistic regression: mAP {peer_map:.3f}, F1 {peer_f1:.3f}")
