"""Finding by name, against the plain model: OWL-ViT in float32 on PyTorch, with NMS at 0.5.

    python benchmarks/finding.py [accuracy] [thresholds] [absent]

`accuracy` scores both on held-out images. `thresholds` gives the precision and recall of `detect`
at the thresholds that it chooses, and `absent` counts the images on which it finds a forklift.
"""

import sys
import time

import numpy as np
import torch
import transformers
from common import DATA
from torchvision.ops import batched_nms

import boxwood
from boxwood.models.source import ZERO_SHOT_MODEL
from boxwood.structures.boxes import iou
from boxwood.structures.detections import Detections


def held_out_sets() -> dict[str, tuple[boxwood.Dataset, list[str]]]:
    """Each set's images, and a name for each of its classes."""
    glue, people, aquarium = (
        boxwood.read_dataset(DATA / name) for name in ("glue_tubes", "pennfudan", "aquarium_yolo")
    )
    last50 = sorted(people.samples, key=lambda sample: sample.name)[-50:]
    unseen = [*aquarium.split("val").samples, *aquarium.split("test").samples]
    return {
        "glue_tubes": (glue.split("test"), ["glue tube"]),
        "pennfudan": (people.subset(last50), ["person"]),
        "aquarium_yolo": (aquarium.subset(unseen), list(aquarium.classes)),
    }


def accuracy() -> None:
    torch.set_num_threads(1)
    repository = ZERO_SHOT_MODEL.removeprefix("hf:")
    processor = transformers.AutoProcessor.from_pretrained(repository)
    network = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(repository)

    @torch.inference_mode()
    def plain(rgb: np.ndarray, names: list[str]) -> Detections:
        prompts = [[f"a photo of a {name}" for name in names]]
        outputs = network(**processor(images=rgb.copy(), text=prompts, return_tensors="pt"))
        (found,) = processor.post_process_grounded_object_detection(outputs, 0, [rgb.shape[:2]])
        kept = batched_nms(found["boxes"], found["scores"], found["labels"], 0.5)
        return Detections(*(found[key][kept].numpy() for key in ("boxes", "scores", "labels")))

    for name, (data, names) in held_out_sets().items():
        started = time.process_time()
        ours = boxwood.evaluate(boxwood.load(find=names, threads=1), data, split="all")
        middle = time.process_time()
        found = {sample.path: plain(sample.read(), names) for sample in data}
        theirs = boxwood.evaluate(found, data, split="all")
        print(
            f"{name:14} AP {ours.figures['ap']:.3f} in {middle - started:.1f} s of CPU; "
            f"plain {theirs.figures['ap']:.3f} in {time.process_time() - middle:.1f} s"
        )


def thresholds() -> None:
    for name, (data, names) in held_out_sets().items():
        hits = reported = 0
        run = boxwood.detect([sample.path for sample in data], find=names, threads=1)
        truths = {str(sample.path): sample.truth for sample in data}
        for found in run:
            truth = truths[str(found.source)]
            overlaps = iou(found.boxes, truth.boxes) * (found.labels[:, None] == truth.labels)
            for row in overlaps:  # the best score comes first
                if row.max(initial=0) >= 0.5:
                    overlaps[:, row.argmax()] = 0
                    hits += 1
            reported += len(found)
        print(f"{name:14} precision {hits / reported:.3f}, recall {hits / data.box_count:.3f}")


def absent() -> None:
    for name in "bccd", "scene15", "glue_tubes":
        paths = [sample.path for sample in boxwood.read_dataset(DATA / name).split("test")]
        with_boxes = sum(map(bool, map(len, boxwood.detect(paths, find="forklift", threads=1))))
        print(f"{name:14} a forklift in {with_boxes} of {len(paths)} images")


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "thresholds": thresholds, "absent": absent}
    for part in sys.argv[1:] or parts:
        parts[part]()
