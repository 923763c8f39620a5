"""Stand-ins for SAM 2 that need no download.

`python tests/tiny_sam.py ARGUMENTS` is the `boxwood` command with the flood fill in its place.
"""

from contextlib import contextmanager
from unittest import mock

import numpy as np
from scipy import ndimage

from boxwood.models.segmenter import Embedding, Masks


class FloodFill:
    """Segments the region of the prompted colour; and, with a lower score, a larger one."""

    is_downloaded = True

    def load(self):
        pass

    def close(self):
        pass

    def encode(self, rgb):
        return Embedding((rgb,), rgb.shape[1::-1])

    def predict(self, embedding, prompt):
        rgb = embedding.features[0].astype(int)
        seeds = prompt.points[prompt.is_positive]
        seed = seeds[0] if len(seeds) else np.reshape(prompt.box, (2, 2)).mean(axis=0)
        x, y = seed.clip(0, np.subtract(embedding.size, 1)).astype(int)
        regions, _ = ndimage.label(np.abs(rgb - rgb[y, x]).max(axis=2) < 24)
        mask = regions == regions[y, x]
        masks = np.stack([mask, ndimage.maximum_filter(mask, 13)])
        return Masks(np.where(masks, 1, -1).astype(np.float32), np.float32([0.95, 0.25]))


@contextmanager
def flood_fill(segmenter=FloodFill):
    """Within the block, click to outline uses `FloodFill`, or a subclass."""
    with mock.patch("boxwood.labelling.outlining.SamProcesses", segmenter):
        yield


def save_random_sam(folder):
    """A SAM 2 with random weights, for images of 64 pixels a side."""
    import torch
    import transformers

    backbone = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": 8,
        "embed_dim_per_stage": [8, 16, 32, 64],
        "blocks_per_stage": [1, 1, 1, 1],
        "window_size_per_stage": [4, 4, 2, 2],
        "global_attention_blocks": [],
    }
    config = transformers.Sam2Config(
        vision_config={
            "backbone_config": backbone,
            "backbone_channel_list": [64, 32, 16, 8],
            "backbone_feature_sizes": [[16, 16], [8, 8], [4, 4]],
            "fpn_hidden_size": 32,
        },
        prompt_encoder_config={"hidden_size": 32, "image_size": 64},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2},
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = transformers.Sam2Model(config)
        for parameter in network.parameters():  # the initial ones give masks of nearly zero
            torch.nn.init.normal_(parameter, std=0.3)
    network.save_pretrained(folder)
    return folder


if __name__ == "__main__":
    from boxwood.cli import main

    with flood_fill():
        main()
