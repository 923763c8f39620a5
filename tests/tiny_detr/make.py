"""Makes the tiny RT-DETR in this folder, which stands in for a pretrained detector in the tests.

    PYTHONPATH=tests python tests/tiny_detr/make.py

It learns generated discs and bars as one class, so telling them apart is new to it.
"""

from pathlib import Path

import numpy as np
import torch
import transformers
from generated import HEIGHT, WIDTH, ground, scene
from PIL import Image
from torchvision.ops import box_convert

SIDE, STEPS, BATCH = 64, 600, 12


def example(rng):
    image, boxes = scene(rng)
    if rng.random() < 0.1:
        plain = Image.new("RGB", (SIDE, SIDE), (rng.integers(90, 150),) * 3)
        image, boxes = (ground(rng) if rng.random() < 0.5 else plain), []
    pixels = torch.tensor(np.array(image.resize((SIDE, SIDE)))).permute(2, 0, 1) / 255
    fractions = torch.tensor(boxes).view(-1, 4) / torch.tensor([WIDTH, HEIGHT] * 2)
    labels = torch.zeros(len(boxes), dtype=torch.int64)
    return pixels, {"class_labels": labels, "boxes": box_convert(fractions, "xyxy", "cxcywh")}


def untrained():
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8,
        hidden_sizes=[8, 16, 16, 16],
        depths=[1] * 4,
        layer_type="basic",
        out_indices=[3],
    )
    config = transformers.RTDetrConfig(
        id2label={0: "object"},
        backbone_config=backbone,
        freeze_backbone_batch_norms=False,
        encoder_in_channels=[16],
        feat_strides=[16],
        encode_proj_layers=[],
        encoder_hidden_dim=32,
        d_model=32,
        decoder_in_channels=[32],
        decoder_ffn_dim=32,
        decoder_attention_heads=2,
        decoder_layers=1,
        num_feature_levels=1,
        num_queries=8,
        num_denoising=0,
    )
    network = transformers.RTDetrForObjectDetection(config)
    for layer in network.modules():  # transformers starts these too small for so short a training
        if isinstance(layer, torch.nn.Conv2d | torch.nn.BatchNorm2d):
            layer.reset_parameters()
    return network


if __name__ == "__main__":
    torch.manual_seed(0)
    rng, network = np.random.default_rng(1234), untrained()
    examples = [example(rng) for _ in range(1000)]
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, STEPS, pct_start=0.1)
    for step in range(STEPS):
        rows = rng.integers(len(examples), size=BATCH)
        images, labels = zip(*(examples[row] for row in rows), strict=True)
        loss = network(torch.stack(images), labels=list(labels)).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        schedule.step()
        if step % 100 == 99:
            print(f"step {step + 1}: loss {loss.item():.3f}")
    folder = Path(__file__).parent
    network.save_pretrained(folder)
    transformers.RTDetrImageProcessor(size={"height": SIDE, "width": SIDE}).save_pretrained(folder)
