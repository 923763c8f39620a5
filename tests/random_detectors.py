"""Tiny detectors of the transformers library, with random weights."""

import torch
import transformers

NAMES = {0: "disc", 1: "N/A", 2: "bar", 3: "N/A"}


def tiny(kind):
    """Random weights, in the architectures with a softmax, with sigmoids, and without a CNN."""
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8, 8, 8], depths=[1] * 4, out_indices=[2, 3, 4]
    )
    if kind == "Yolos":
        sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
        return {
            **sizes,
            "num_hidden_layers": 1,
            "num_detection_tokens": 12,
            "initializer_range": 0.5,
        }
    sizes = {"backbone_config": backbone, "d_model": 32, "decoder_layers": 1, "num_queries": 12}
    if kind in ("Detr", "ConditionalDetr"):
        return {**sizes, "encoder_layers": 1, "init_std": 0.5}
    if kind in ("DeformableDetr", "DFine"):
        sizes["decoder_layers"] = 2  # transformers cannot tie the heads of a single layer
    if kind == "DeformableDetr":
        return {**sizes, "encoder_layers": 1}
    return {
        **sizes,
        "encoder_in_channels": [8] * 3,
        "encoder_hidden_dim": 32,
        "decoder_in_channels": [32] * 3,
    }


def save_tiny(folder, kind):
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(id2label=NAMES, **tiny(kind))
    network = transformers.AutoModelForObjectDetection.from_config(config)
    for name, weights in network.named_parameters():
        if "class" in name:  # so that the unused ids do not win everywhere
            torch.nn.init.normal_(weights, 0, 0.01)
            weights.data[[0, 2]] += 0.3 * name.endswith("bias")
        elif "detection_tokens" in name:
            torch.nn.init.normal_(weights)
    network.save_pretrained(folder)
    kind = kind.replace("DFine", "RTDetr")  # they share an image processor
    size = (
        {"height": 64, "width": 64}
        if kind == "RTDetr"
        else {"shortest_edge": 64, "longest_edge": 128}
    )
    getattr(transformers, f"{kind}ImageProcessor")(size=size).save_pretrained(folder)
    return folder
