"""What the cache holds of a zero-shot detector's converted towers."""

from dataclasses import dataclass

from PIL import Image

from boxwood.io.onnx_graph import Graph

TOKENS_INPUT = "tokens"


@dataclass(frozen=True, slots=True)
class ImageConversion:
    """What the cache holds of an image tower, besides its arrays."""

    graph: Graph  # gives the fields of `Patches`, with boxes as fractions of its input
    resample: Image.Resampling
    pads_to_square: bool  # with black, to the right or below; otherwise the image is stretched


@dataclass(frozen=True, slots=True)
class TextConversion:
    """What the cache holds of a text tower, besides its arrays."""

    graph: Graph  # from one text's tokens, padded with zeros, to its "embedding"
    tokenizer: str  # as the JSON of the tokenizers library
