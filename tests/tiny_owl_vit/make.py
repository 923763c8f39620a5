"""Makes the tiny OWL-ViT in this folder, which stands in for the pretrained one in the tests.

    PYTHONPATH=tests python tests/tiny_owl_vit/make.py

It learns generated discs and bars by those names. Its tokens are single letters.
"""

import string
from pathlib import Path

import numpy as np
import torch
import transformers
from generated import CLASSES, HEIGHT, WIDTH, ground, scene
from PIL import Image
from torch.nn import functional
from torchvision.ops import box_convert

SIDE, PATCH, STEPS, BATCH = 64, 8, 1200, 8


def example(rng):
    """Pixels, and for each patch its object's box and class. Only patches inside one have any."""
    image, boxes = scene(rng)
    if rng.random() < 0.1:
        plain = Image.new("RGB", (SIDE, SIDE), (rng.integers(90, 150),) * 3)
        image, boxes = (ground(rng) if rng.random() < 0.5 else plain), []
    pixels = torch.tensor(np.array(image.resize((SIDE, SIDE)))).permute(2, 0, 1) / 127.5 - 1
    steps = (torch.arange(SIDE // PATCH) + 0.5) * PATCH / SIDE
    centres = torch.cartesian_prod(steps, steps).flip(1)
    targets, classes = torch.zeros(len(centres), 4), torch.zeros(len(centres), len(CLASSES))
    for label, box in enumerate(boxes):
        box = box_convert(torch.tensor(box) / torch.tensor([WIDTH, HEIGHT] * 2), "xyxy", "cxcywh")
        is_inside = ((centres - box[:2]).abs() < box[2:] / 2).all(dim=1)
        targets[is_inside], classes[is_inside, label] = box, 1
    return pixels, targets, classes


def processor():
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    tokens = ["!", *letters, "?", "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = transformers.CLIPTokenizer(vocabulary, [], pad_token="!", unk_token="?")
    images = transformers.OwlViTImageProcessor(
        size={"height": SIDE, "width": SIDE}, image_mean=[0.5] * 3, image_std=[0.5] * 3
    )
    return transformers.OwlViTProcessor(images, tokenizer)


def untrained(vocabulary_size):
    def layers(width, depth):
        sizes = {"hidden_size": width, "intermediate_size": width, "num_attention_heads": 2}
        return sizes | {"num_hidden_layers": depth}

    text = layers(16, 1) | {"vocab_size": vocabulary_size, "max_position_embeddings": 32}
    text |= {"bos_token_id": vocabulary_size - 2, "eos_token_id": vocabulary_size - 1}
    vision = layers(32, 2) | {"image_size": SIDE, "patch_size": PATCH}
    config = transformers.OwlViTConfig(text_config=text, vision_config=vision, projection_dim=16)
    network = transformers.OwlViTForObjectDetection(config)
    for layer in network.modules():  # transformers starts the heads far too large
        if isinstance(layer, torch.nn.Linear):
            layer.reset_parameters()
    torch.nn.init.normal_(network.owlvit.vision_model.embeddings.position_embedding.weight, 0, 0.2)
    torch.nn.init.constant_(network.class_head.logit_scale.bias, 8)
    return network


if __name__ == "__main__":
    torch.manual_seed(0)
    rng, inputs = np.random.default_rng(1234), processor()
    network = untrained(len(inputs.tokenizer))
    prompts = [f"a photo of a {name}" for name in CLASSES]
    tokens = inputs.tokenizer(prompts, padding=True, return_tensors="pt").input_ids
    examples = [
        torch.stack(part) for part in zip(*(example(rng) for _ in range(1000)), strict=True)
    ]
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, STEPS, pct_start=0.1)
    for step in range(STEPS):
        rows = rng.integers(1000, size=BATCH)
        images, boxes, classes = (part[rows] for part in examples)
        output = network(tokens.repeat(BATCH, 1), images)
        errors = (output.pred_boxes - boxes)[classes.any(dim=2)].abs()
        loss = functional.binary_cross_entropy_with_logits(output.logits, classes)
        loss = loss + 10 * errors.mean()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        schedule.step()
        if step % 200 == 199:
            print(f"step {step + 1}: loss {loss.item():.3f}")
    network.save_pretrained(Path(__file__).parent)
    inputs.save_pretrained(Path(__file__).parent)
