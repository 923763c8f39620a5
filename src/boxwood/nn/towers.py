"""The image and text towers of OWL-ViT and OWLv2, on ONNX Runtime.

They are converted once, and then run from the cache without PyTorch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from boxwood.errors import UsageError
from boxwood.io.conversion_cache import Contents
from boxwood.io.images import Rgb
from boxwood.io.model_file import Arrays
from boxwood.io.onnx_graph import INPUT_NAME
from boxwood.models.pretrained import PretrainedFiles, graph_runner
from boxwood.models.source import ModelSource
from boxwood.models.zero_shot import Floats, Patches
from boxwood.nn.tower_graphs import TOKENS_INPUT, ImageConversion, TextConversion
from boxwood.runtime.extras import require_modules
from boxwood.runtime.onnx_sessions import OnnxRunner

_CONVERSION_VERSION = 3  # raise it with any change to what `towers_conversion` gives


Conversion = TypeVar("Conversion", ImageConversion, TextConversion)


@dataclass(frozen=True, eq=False)
class ConvertedTower(Generic[Conversion]):
    """A tower's graph with its arrays. Its session is made on first use."""

    name: str
    conversion: Conversion
    arrays: Arrays
    threads: int

    def __post_init__(self) -> None:
        _ = self._runner  # made here, so that threads share one

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Every output of the graph."""
        return self._runner.run(tuple(self.conversion.graph.outputs), inputs)

    @cached_property
    def _runner(self) -> OnnxRunner:
        return graph_runner(self.name, self.conversion.graph, self.arrays, self.threads)


@dataclass(frozen=True, eq=False)
class Towers:
    """Both towers. The text tower is in memory only while it encodes."""

    image: ConvertedTower[ImageConversion]
    files: PretrainedFiles

    @classmethod
    def open(cls, source: ModelSource, threads: int, *, is_int8: bool = True) -> Self:
        """The towers of a repository or a folder.

        Raises:
            TracingError: The model has no such towers.
        """
        files = PretrainedFiles(source)

        def convert(folder: Path) -> Contents:
            from boxwood.nn.towers_conversion import convert_image_tower  # loads PyTorch

            conversion, arrays = convert_image_tower(folder, files.name, threads, is_int8=is_int8)
            return arrays, msgspec.to_builtins(conversion)

        arrays, stored = files.converted(f"image tower {_CONVERSION_VERSION} {is_int8=}", convert)
        conversion = msgspec.convert(stored, ImageConversion)
        return cls(ConvertedTower(files.name, conversion, arrays, threads), files)

    def embed_image(self, rgb: Rgb) -> Patches:
        """The patches of an (H, W, 3) image."""
        conversion, image = self.image.conversion, Image.fromarray(rgb)
        width, height = (max(image.size),) * 2 if conversion.pads_to_square else image.size
        size = conversion.graph.width, conversion.graph.height
        resized = np.ceil(np.multiply(image.size, size) / (width, height)).astype(int).tolist()
        canvas = image.resize(resized, conversion.resample).crop((0, 0, *size))
        outputs = self.image.run({INPUT_NAME: np.asarray(canvas)[None]})
        outputs["boxes"] *= (width, height, width, height)
        return Patches(**outputs)

    def embed_texts(self, texts: Sequence[str], *, truncate: bool = False) -> Floats:
        """(Q, D) embeddings of unit length. A text that is too long is refused, or truncated."""
        require_modules(f"{self.files.name}: a zero-shot detector", "tokenizers")
        from tokenizers import Tokenizer

        tower = self._open_text_tower()
        tokenizer = Tokenizer.from_str(tower.conversion.tokenizer)
        _, length = tower.conversion.graph.inputs[TOKENS_INPUT].shape
        if truncate:
            tokenizer.enable_truncation(length)
        rows = np.zeros((len(texts), 1, length), np.int64)
        for row, text in zip(rows, texts, strict=True):
            tokens = tokenizer.encode(text).ids
            if len(tokens) > length:
                raise UsageError(
                    f"{text!r} is {len(tokens)} tokens long, and {self.files.name} reads {length}. "
                    "Describe it in a few English words."
                )
            row[0, : len(tokens)] = tokens
        return np.concatenate([tower.run({TOKENS_INPUT: row})["embedding"] for row in rows])

    def _open_text_tower(self) -> ConvertedTower[TextConversion]:
        name, threads = self.files.name, self.image.threads

        def convert(folder: Path) -> Contents:
            from boxwood.nn.towers_conversion import convert_text_tower  # loads PyTorch

            conversion, arrays = convert_text_tower(folder, name, threads)
            return arrays, msgspec.to_builtins(conversion)

        arrays, stored = self.files.converted(f"text tower {_CONVERSION_VERSION}", convert)
        return ConvertedTower(name, msgspec.convert(stored, TextConversion), arrays, threads)
