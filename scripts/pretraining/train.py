"""Pretrain the network of `everyday`, whose weights also start `anchor-free`.

    python scripts/pretraining/train.py CORPUS WORK --steps N [--resume] [--start MODEL]

It reads WORK/photographs.json, keeps its checkpoint there, and writes WORK/weights.safetensors.
"""

import argparse
import json
import logging
from pathlib import Path

import cv2
import numpy as np
import torch
from corpus import CLASSES, DOUBTFUL, read_photographs, read_rgb, read_sources
from loader import OTHER, PretrainingLoader, labels_of, sure_boxes
from network import SETTINGS, build_network
from safetensors.numpy import save_file
from scipy.io import loadmat
from synthetic_scenes import SceneGenerator, as_sprite, cut_out

from boxwood.data.dataset import Dataset, Sample
from boxwood.io.model_file import read_model_file
from boxwood.models.context import Hardware, TrainContext
from boxwood.models.source import BUILT_IN
from boxwood.nn.backbone import find_weights
from boxwood.nn.backend import TorchDetector
from boxwood.nn.checkpoint import saved_weights
from boxwood.nn.trainer import Trainer, Validation
from boxwood.nn.training import mean_ap
from boxwood.nn.transfer import StartModel
from boxwood.runtime.events import listening
from boxwood.structures.detections import Annotations, BoxFlag

SCENE_SIDE = 256
PERSON_HEIGHT = 240  # pixels of a cut-out
REPORT_EVERY = 200  # steps
TEXTURES = 400  # photographs behind the synthetic scenes
CLOTHING = "bearpaw/clothing-co-parsing"  # its masks outline standing people
OUTLINED = "zzowenzz/COCO_Tiny", "jiangkx/ATSS", "Obmutescence/COCO-MINI"
WITHOUT_TEACHER = 0.35  # the weight of a photograph that is left partly labelled


def annotations_of(photograph):
    """Its boxes, with the doubtful ones as ignore regions."""
    boxes = [box for box in photograph.boxes if box.name != DOUBTFUL]
    sure = sure_boxes(photograph)
    is_sure = [box in sure for box in boxes]
    return Annotations.of(
        [box.corners for box in boxes],
        [CLASSES.index(box.name) for box in boxes],
        np.where(is_sure, BoxFlag.OBJECT, BoxFlag.DIFFICULT),
    )


def as_dataset(corpus, photographs):
    samples = (Sample(p.path, corpus / p.path, *p.size, annotations_of(p)) for p in photographs)
    return Dataset(corpus, "coco", CLASSES, tuple(samples))


def standing_people(corpus, photographs):
    for photograph in photographs:
        path = corpus / photograph.path
        mask_file = corpus / CLOTHING / f"annotations/pixel-level/{path.stem}.mat"
        if photograph.repository == CLOTHING and mask_file.exists():
            person = cut_out(read_rgb(path), loadmat(mask_file)["groundtruth"] > 0)
            if len(person) > PERSON_HEIGHT:  # a few masks are empty
                scale = PERSON_HEIGHT / len(person)
                yield cv2.resize(person, None, None, scale, scale, cv2.INTER_AREA)


def other_objects(corpus, photographs, min_side=32):
    """Sprites of COCO's objects that are of no named class, and mostly in view."""
    paths = {Path(one.path).name: corpus / one.path for one in photographs}
    for file in sorted(f for name in OUTLINED for f in (corpus / name).glob("**/instances_*.json")):
        data = json.loads(file.read_text())
        others = {one["id"] for one in data["categories"] if one["name"] not in CLASSES}
        for one in data["annotations"]:
            path = paths.get(f"{one['image_id']:012}.jpg")
            width, height = one["bbox"][2:]
            is_clear = min(width, height) >= min_side and one["area"] > 0.35 * width * height
            if path and is_clear and one["category_id"] in others and not one["iscrowd"]:
                rgb = read_rgb(path)
                polygons = [np.int32(points).reshape(-1, 2) for points in one["segmentation"]]
                mask = cv2.fillPoly(np.zeros(rgb.shape[:2], np.uint8), polygons, 1)
                yield as_sprite(cut_out(rgb, mask > 0))


def open_loader(corpus, photographs, seed):
    sources = {source["repository"]: source for source in read_sources()}
    people = list(standing_people(corpus, photographs))
    photographs = [one for one in photographs if one.complete or len(labels_of(one).boxes)]
    weights = [
        float(sources[one.repository]["weight"]) * (1 if one.complete else WITHOUT_TEACHER)
        for one in photographs
    ]
    fully_labelled = [one for one in photographs if "other" in one.complete]
    textures = [
        (corpus / one.path, annotations_of(one).boxes)
        for one in fully_labelled[:: len(fully_labelled) // TEXTURES]
    ]
    sprites = list(other_objects(corpus, fully_labelled))
    scenes = SceneGenerator(textures, sprites, SCENE_SIDE, OTHER)
    return PretrainingLoader(corpus, photographs, np.array(weights), people, scenes, seed)


def main(corpus, work, steps, threads, seed, resume, start):
    photographs = read_photographs(work)
    held_out = [one for one in photographs if one.is_held_out and "other" in one.complete]
    loader = open_loader(corpus, [one for one in photographs if not one.is_held_out], seed)
    torch.set_num_threads(threads)
    torch.manual_seed(seed)
    network = build_network(find_weights(SETTINGS.backbone, None))
    if start:
        StartModel.read(str(BUILT_IN.get(start, start))).copy_weights(network, CLASSES)
    backend, val = TorchDetector(network, SETTINGS, threads), as_dataset(corpus, held_out)
    checkpoint = work / "training.resume"
    context = TrainContext(
        seed, Hardware(threads), steps=steps, checkpoint=checkpoint, resume=resume
    )
    validation = Validation("mAP", lambda: mean_ap(backend, val))
    trainer = Trainer(network, loader, validation, context, "pretraining", cpu_bfloat16=True)

    def report(event):
        if trainer.state.step % REPORT_EVERY == 0:
            print(trainer.state.step, event, flush=True)

    with listening(report):
        print(trainer.fit().curve)
    # The last weights, since so small a validation set cannot tell which are the best.
    arrays, _ = read_model_file(context.checkpoint, "checkpoint")
    save_file(dict(saved_weights(arrays)), work / "weights.safetensors")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--steps", type=int, required=True, help="140 to 350 a minute on one core")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--start", help="everyday, or a model file that package.py wrote")
    logging.basicConfig(level=logging.INFO)
    cv2.setNumThreads(1)
    main(**vars(parser.parse_args()))
