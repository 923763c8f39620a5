"""Converting OWL-ViT and OWLv2 to two graphs: an image tower and a text tower."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from boxwood.errors import TracingError
from boxwood.io.model_file import Arrays
from boxwood.models.letterbox import Letterbox
from boxwood.nn.pretrained import normalise, pixel_statistics, read_pretrained, use_plain_attention
from boxwood.nn.quantisation import quantise_matrix_products
from boxwood.nn.tower_graphs import TOKENS_INPUT, ImageConversion, TextConversion
from boxwood.nn.tracing import trace_graph

_FAMILIES = "owlvit", "owlv2"


def convert_image_tower(
    folder: Path, name: str, threads: int, *, is_int8: bool
) -> tuple[ImageConversion, Arrays]:
    """The image tower and the heads of the model in `folder`. `name` is what messages call it."""
    network, processor = _read(folder, name, threads)
    del _encoders(network).text_model
    embeddings = _encoders(network).vision_model.embeddings
    embeddings.patch_embedding = _PatchEmbedding(embeddings.patch_embedding)
    side, images = network.config.vision_config.image_size, processor.image_processor
    graph, arrays = trace_graph(
        network,
        partial(_embed_image, images),
        input_size=Letterbox(side, side),
        num_classes=0,
        checked_output="scale",
    )
    # The heads stay in float32.
    graph, arrays = quantise_matrix_products(
        graph, graph.tensors(arrays, {}), lambda weight: is_int8 and ".vision_model." in weight
    )
    resample, pads = Image.Resampling(int(images.resample)), bool(getattr(images, "do_pad", False))
    return ImageConversion(graph, resample, pads), arrays


def convert_text_tower(folder: Path, name: str, threads: int) -> tuple[TextConversion, Arrays]:
    """The text tower of the model in `folder`, in float32."""
    network, processor = _read(folder, name, threads)
    encoders, tokenizer = _encoders(network), processor.tokenizer.backend_tokenizer
    del encoders.vision_model
    tokenizer.no_padding()
    tokenizer.no_truncation()
    length = network.config.text_config.max_position_embeddings
    tokens = np.array([(tokenizer.encode("a").ids + [0] * length)[:length]], np.int64)
    graph, arrays = trace_graph(
        encoders,
        _embed_text,
        input_size=Letterbox(length, 1),
        num_classes=0,
        checked_output="embedding",
        inputs={TOKENS_INPUT: tokens},
    )
    return TextConversion(graph, tokenizer.to_str()), arrays


class _PatchEmbedding(nn.Module):
    """A convolution over patches that do not overlap, as a matrix product, which is far faster."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.side = convolution.kernel_size[0]
        self.weight = nn.Parameter(convolution.weight.detach().permute(0, 2, 3, 1).flatten(1))

    def forward(self, pixels: Tensor) -> Tensor:
        """(1, D, rows, columns) for a (1, 3, H, W) image."""
        rows, columns = (int(length) // self.side for length in pixels.shape[2:])
        patches = pixels.permute(0, 2, 3, 1).reshape(rows, self.side, columns, -1).transpose(1, 2)
        embedded = functional.linear(patches.reshape(1, rows, columns, -1), self.weight)
        return embedded.permute(0, 3, 1, 2)


def _read(folder: Path, name: str, threads: int) -> tuple[Any, Any]:
    network, processor = read_pretrained(folder, name, threads, reads_text=True)
    if network.config.model_type not in _FAMILIES:
        raise TracingError("its image features depend on the text")
    use_plain_attention(network)
    return network, processor


def _encoders(network: Any) -> Any:
    return getattr(network, network.config.model_type)


def _embed_image(processor: Any, network: Any, image: Tensor) -> dict[str, Tensor]:
    """The fields of `Patches` for (1, H, W, 3) RGB bytes."""
    feature_map = network.image_embedder(normalise(image, *pixel_statistics(processor)))[0]
    features, head = feature_map.flatten(1, 2), network.class_head
    centres, sizes = network.box_predictor(features, feature_map)[0].split(2, dim=1)
    return {
        "boxes": torch.cat([centres - sizes / 2, centres + sizes / 2], dim=1),
        "embeddings": functional.normalize(head.dense0(features)[0], dim=1),
        "shift": head.logit_shift(features).flatten(),
        "scale": head.elu(head.logit_scale(features)).flatten() + 1,
    }


def _embed_text(encoders: Any, tokens: Tensor) -> dict[str, Tensor]:
    """The (1, D) embedding of (1, L) tokens. Attention is causal, so padding needs no mask."""
    length = tokens.shape[1]
    causal_mask = torch.full((1, 1, length, length), torch.finfo(torch.float32).min).triu(1)
    pooled = encoders.text_model(input_ids=tokens, attention_mask=causal_mask).pooler_output
    return {"embedding": functional.normalize(encoders.text_projection(pooled), dim=1)}
