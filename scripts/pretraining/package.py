"""Turn pretrained weights into the built-in model `everyday`.

    python scripts/pretraining/package.py CORPUS WORK --minutes N [--weights FILE] [--out FILE]

It reads WORK/weights.safetensors, or the weights or checkpoint that `--weights` names. The classes,
their calibration and their thresholds are chosen on the held-out photographs. On those, an input of
384 pixels has a higher AP than a larger one.
"""

import argparse
import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import msgspec
import numpy as np
from corpus import CLASSES, PARENTS, read_photographs, read_rgb, read_sources
from loader import UNLABELLED, labels_of, sure_boxes
from safetensors.numpy import load_file
from train import as_dataset

import boxwood
from boxwood.io.model_file import HALF_KEY, read_model_file, write_model_file
from boxwood.learning.calibration import PlattScaling, calibrate
from boxwood.methods.detectors import anchor_free
from boxwood.metrics import match, score
from boxwood.models.card import ModelCard
from boxwood.models.context import Hardware, TrainContext
from boxwood.models.detector import Detector
from boxwood.models.letterbox import Letterbox
from boxwood.models.source import BUILT_IN
from boxwood.nn.backend import TorchDetector
from boxwood.nn.checkpoint import saved_weights
from boxwood.nn.network import NetworkConfig, NetworkSpec
from boxwood.nn.settings import AnchorFreeSettings
from boxwood.nn.transfer import StartModel
from boxwood.structures.detections import Annotations, BoxFlag
from boxwood.tasks.precision import with_int8

# Of 0.35 to 0.6, the best on held-out photographs. Suppressing nested boxes lowered their AP50.
OVERLAP = 0.45
ALWAYS_OFFERED = CLASSES[:10]
MIN_AP50, MIN_OBJECTS = 0.5, 10  # on the held-out photographs, for any other class to be offered
PRIVATE = "person", "face", "number plate"
ALTERNATIVES = (
    ("car", "bus", "truck", "train"),
    ("bicycle", "motorcycle"),
    ("cat", "dog", "horse", "cow", "sheep"),
)
TERMS = (
    "The weights are Apache-2.0. They start from timm's, trained on ImageNet-1k. The photographs "
    "are of COCO, PASCAL VOC, ImageNet, Open Images, Stanford 40, Flickr8k, BSDS500, OSIE, "
    "Clothing Co-Parsing, and sets of vehicles and pets from Roboflow and Kaggle. Some are "
    "CC BY 4.0 by their uploaders' word, some are for non-commercial use only, and most state no "
    "terms. See docs/reference/models.md."
)


def read_weights(path):
    """Those of a checkpoint or of a finished pretraining, rounded as the model file stores them."""
    arrays = load_file(path)
    weights = saved_weights(arrays) or arrays
    return {
        name: array.astype(np.float16).astype(np.float32) if array.dtype == np.float32 else array
        for name, array in weights.items()
    }


def build_detector(weights, size, classes, calibrations):
    """The network on PyTorch. It reports `classes`, and hides the rest of its softmax."""
    settings = AnchorFreeSettings(size=size, overlap=OVERLAP)
    hidden = tuple(name for name in CLASSES if name not in classes)
    config = NetworkConfig(
        Letterbox(size, size, always_trims=True),
        measured_strides=True,
        top_down_neck=True,
        has_objectness=True,
        hidden_classes=hidden,
    )
    network = anchor_free.build(NetworkSpec(config, settings, len(classes))).eval()
    StartModel("weights", list(CLASSES), [], {}, weights).copy_weights(network, classes + hidden)
    card = ModelCard("anchor-free", classes, calibrations, parts=tuple(PARENTS), private=PRIVATE)
    return Detector(TorchDetector(network, settings, 1), replace(card, alternatives=ALTERNATIVES))


def truth_of(photograph, classes):
    """Its objects, and an ignore region wherever a class is not labelled.

    The objects of a class that is only partly labelled are left out. They would add true positives
    where no false positive can be counted.
    """
    labels = labels_of(photograph)
    is_unlabelled = labels.votes == UNLABELLED  # the first region is the whole photograph
    rows = []
    for label, source_label in enumerate(map(CLASSES.index, classes)):
        regions = labels.regions[is_unlabelled[:, source_label]]
        rows += [(box, label, BoxFlag.REGION) for box in regions]
        if not is_unlabelled[0, source_label]:
            objects = labels.boxes[labels.labels == source_label]
            rows += [(box, label, BoxFlag.OBJECT) for box in objects]
    return Annotations.of(*zip(*rows, strict=True))


def validate(path, corpus, photographs):
    """A model file's calibration for each class, and its scores."""
    model = boxwood.load(path, threads=1, device="cpu")
    truths = [truth_of(one, model.classes) for one in photographs]
    found = [model.predict_raw(read_rgb(corpus / one.path)) for one in photographs]
    matches, calibrations = match(truths, found, len(model.classes)), {}
    for label, name in enumerate(model.classes):
        rows = (matches.hits | matches.false_alarms) & (matches.labels == label)
        objects = int(matches.objects[:, label].sum())
        calibrations[name] = calibrate(matches.scores[rows], matches.hits[rows], objects)
    return calibrations, score(truths, found, model.classes).as_dict()


def offered_classes(scores):
    return tuple(
        name
        for name, row in scores["classes"].items()
        if name in ALWAYS_OFFERED or (row["objects"] >= MIN_OBJECTS and row["ap50"] >= MIN_AP50)
    )


def training_facts(photographs, classes, seconds):
    """A card's `training`."""
    boxes = [box for one in photographs for box in sure_boxes(one)]
    counts = Counter(box.name for box in boxes)
    by_model = Counter(box.name for box in boxes if box.score is not None)
    return {
        "data": "public photographs, and scenes made from them",
        "images": len(photographs),
        "objects": {name: counts[name] for name in classes},
        "model_labelled_objects": {name: by_model[name] for name in classes},
        "labels": (
            f"{by_model.total():,} of {len(boxes):,} boxes are model-labelled, by DETR and "
            "OWL-ViT, among them every face. So are many of the validation boxes."
        ),
        "terms": TERMS,
        "sources": [source["repository"] for source in read_sources()],
        "seed": 0,
        "seconds": seconds,
    }


def rewrite(path, card):
    """Give a model file this card, and store its weights and int8 ranges in half precision."""
    arrays, metadata = read_model_file(path)
    for name, array in arrays.items():
        if name.startswith(("network.", "int8.")) and array.dtype == np.float32:
            arrays[name] = array.astype(np.float16)
    write_model_file(path, arrays, metadata | {"card": msgspec.to_builtins(card), HALF_KEY: True})


def main(corpus, work, weights, out, size, every, minutes):
    weights = read_weights(weights or work / "weights.safetensors")
    photographs = read_photographs(work)
    trained_on = [one for one in photographs if not one.is_held_out]
    held_out = [one for one in photographs if one.is_held_out and one.complete][::every]
    draft, named = out.with_suffix(".draft"), CLASSES[:-1]

    build_detector(weights, size, named, (PlattScaling(),) * len(named)).save(draft, force=True)
    calibrations, scores = validate(draft, corpus, held_out)
    print("AP50 in float32:", {name: row["ap50"] for name, row in scores["classes"].items()})
    classes = offered_classes(scores)

    model = build_detector(weights, size, classes, tuple(calibrations[name] for name in classes))
    examples = as_dataset(corpus, [one for one in trained_on if "other" in one.complete])
    samples = zip(as_dataset(corpus, held_out), held_out, strict=True)
    val = replace(examples, classes=classes).subset(
        replace(sample, truth=truth_of(one, classes)) for sample, one in samples
    )
    with_int8(model, examples, val, TrainContext(0, Hardware(1))).save(draft)
    rewrite(draft, model.card)

    calibrations, scores = validate(draft, corpus, held_out)
    card = replace(
        model.card,
        calibrations=tuple(calibrations.values()),
        training=training_facts(trained_on, classes, round(60 * minutes)),
        validation=scores,
    )
    rewrite(draft, card)
    draft.replace(out)
    print(f"AP {scores['ap']:.3f} and AP50 {scores['ap50']:.3f}, over {', '.join(classes)}")
    print(f"Wrote {out}, {out.stat().st_size / 1e6:.2f} MB. `boxwood info` shows its scores.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--minutes", type=float, required=True, help="that the pretraining took")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--out", type=Path, default=BUILT_IN["everyday"])
    parser.add_argument("--size", type=int, default=384, help="the longer side of the input")
    parser.add_argument("--every", type=int, default=1, help="use every Nth held-out photograph")
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    cv2.setNumThreads(1)
    main(**vars(parser.parse_args()))
