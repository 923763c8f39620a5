"""Pretrain the weights that `anchor-free` starts from.

    python scripts/pretrain_detector.py DATA OUT.safetensors [--steps N] [--resume]

DATA holds voc2007_part, voc100 and coco_mini. docs/reference/models.md lists their terms.
"""

import argparse
import logging
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import save_file
from synthetic_scenes import SceneGenerator, cut_outs

import boxwood
from boxwood.data.tile_cache import TileCache
from boxwood.models.context import Hardware, TrainContext
from boxwood.models.letterbox import Letterbox
from boxwood.nn.backbone import find_weights
from boxwood.nn.backend import TorchDetector
from boxwood.nn.heads.anchor_free import AnchorFreeHead
from boxwood.nn.layers import TopDownNeck
from boxwood.nn.loader import CropSampler, as_targets
from boxwood.nn.losses import quality_focal_loss
from boxwood.nn.network import DetectionNetwork, NetworkConfig, NetworkSpec
from boxwood.nn.settings import AnchorFreeSettings
from boxwood.nn.trainer import DataLoader, Trainer, Validation
from boxwood.nn.training import mean_ap
from boxwood.runtime.events import listening

# Telling classes apart keeps the features useful for that. Only the first output is kept.
CLASSES = "object", "person", "car", "cat", "bus", "train", "other", "synthetic"
REPEATS = {"voc2007_part": 1, "voc100": 2, "coco_mini": 3}  # the small sets are the most varied
PHOTOGRAPHS, SCENES = 8, 4  # in a batch
CROP = 256
SETTINGS = AnchorFreeSettings(rate=1.5e-3, backbone_rate=0.1, frozen=0.01, tile=0)


class PretrainingHead(AnchorFreeHead):
    """A sigmoid for each class, the first of which learns every object."""

    def score_losses(self, output, matches, quality):
        targets = matches.one_hot(len(CLASSES))
        targets[..., 0] = matches.is_positive
        return {"score": quality_focal_loss(output.logits, targets * quality[..., None], matches)}


@dataclass
class MixedLoader(DataLoader):
    """Crops of photographs, and new synthetic scenes, in every batch."""

    sampler: CropSampler
    scenes: SceneGenerator

    def __post_init__(self):
        self.load_state_dict({"step": 0})

    def __next__(self):
        self.step += 1
        images, targets = next(self.batches)
        rng = np.random.default_rng([1, self.step])
        scenes = [self.scenes(rng) for _ in range(SCENES)]
        images = torch.cat([images, torch.from_numpy(np.stack([scene.rgb for scene in scenes]))])
        return images, targets + [as_targets(scene, np.empty((0, 4))) for scene in scenes]

    def state_dict(self):
        return {"step": self.step}

    def load_state_dict(self, state):
        self.step = state["step"]
        self.batches = self.sampler.batches(PHOTOGRAPHS, [0], 1, self.step)


def read_photographs(folder):
    data = boxwood.read_dataset(folder)
    rare = {name: "other" for name in data.classes if name not in CLASSES}
    return data.rename_classes(rare).with_classes(CLASSES)


def main(folder, out, steps, resume, threads):
    sets = {name: read_photographs(folder / name) for name in REPEATS}
    val = sets["voc2007_part"].subset(sets["voc2007_part"].samples[::25])
    held_out = set(val)
    samples = [s for name in sets for s in sets[name].samples * REPEATS[name] if s not in held_out]
    cache = TileCache(samples, longest=448, cache_bytes=2**31)
    letterbox = Letterbox(320, 320)
    sampler = CropSampler(
        cache,
        letterbox,
        is_tiled=False,
        crop=(CROP, CROP),
        size_jitter=0,
        scale_jitter=0.65,
        flip=True,
        mosaic=0.4,
        mosaic_scale=0.5,
        class_weights=np.ones(len(CLASSES)),
        proposals={},
    )
    views = [cache.read(item) for item in cache.tiles]
    scenes = SceneGenerator(views, cut_outs(sets["coco_mini"]), CROP, CLASSES.index("synthetic"))

    torch.manual_seed(0)
    config = NetworkConfig(letterbox, measured_strides=True, top_down_neck=True)
    spec = NetworkSpec(config, SETTINGS, len(CLASSES), find_weights(SETTINGS.backbone, None))
    backbone = spec.backbone(8, 16, 32)
    neck = TopDownNeck(backbone.channels, SETTINGS.width)
    head = PretrainingHead(SETTINGS.width, SETTINGS.tower, (32, 16, 8), len(CLASSES))
    network = DetectionNetwork(spec, backbone, neck, head)
    as_objects = val.rename_classes(dict.fromkeys(CLASSES, "object")).with_classes(CLASSES)
    backend = TorchDetector(network, SETTINGS, threads)
    validation = Validation("objectness AP", lambda: mean_ap(backend, as_objects))
    checkpoint = out.with_suffix(".resume")
    context = TrainContext(
        hardware=Hardware(threads), steps=steps, checkpoint=checkpoint, resume=resume
    )
    loader = MixedLoader(sampler, scenes)
    trainer = Trainer(network, loader, validation, context, "pretraining", cpu_bfloat16=True)
    with listening(lambda event: trainer.state.step % 100 or print(event, flush=True)):
        print(trainer.fit().curve)
    save_weights(network.state_dict(), out)


def save_weights(weights, out):
    """Write the weights in half precision, with the first class as objectness."""
    for part in "weight", "bias":
        weights[f"box_head.objectness.{part}"] = weights.pop(f"box_head.classes.{part}")[:1]
    halved = {k: v.half() if v.dim() == 4 and "gain" not in k else v for k, v in weights.items()}
    save_file({name: tensor.contiguous() for name, tensor in halved.items()}, out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=14_000)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--resume", action="store_true")
    given = parser.parse_args()
    logging.basicConfig(level=logging.INFO)
    cv2.setNumThreads(1)
    torch.set_num_threads(given.threads)
    main(given.data, given.out, given.steps, given.resume, given.threads)
