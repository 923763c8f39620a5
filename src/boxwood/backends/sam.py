"""Running Segment Anything 2 (SAM 2), from a folder in the format of the transformers library."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from boxwood.errors import ModelError
from boxwood.io.images import Rgb
from boxwood.models.segmenter import Embedding, Masks, Prompt
from boxwood.nn.pretrained import first_sentence, silence_transformers
from boxwood.runtime.devices import half_precision, torch_threads
from boxwood.runtime.downloads import offline

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
# The published file also describes a memory for video, which is not built.
_PARTS = "vision_config", "prompt_encoder_config", "mask_decoder_config"


@dataclass(frozen=True, eq=False)
class Sam2Segmenter:
    """A `SegmenterBackend` on the CPU."""

    network: Any
    threads: int
    half: torch.dtype | None  # the type for mixed precision, if any

    @property
    def _side(self) -> int:
        """Pixels of the square that every image is stretched to."""
        return int(self.network.config.prompt_encoder_config.image_size)

    def encode(self, rgb: Rgb) -> Embedding:
        """Three feature maps, in float16 to halve the memory that a cache needs."""
        square = Image.fromarray(rgb).resize((self._side, self._side), Image.Resampling.BILINEAR)
        pixels = torch.from_numpy(np.array(square)) / 255
        pixels = (pixels - torch.tensor(_MEAN)) / torch.tensor(_STD)
        with self._inference():
            levels = self.network.get_image_embeddings(pixels.permute(2, 0, 1)[None])
        features = tuple(level.half().contiguous().numpy() for level in levels)
        return Embedding(features, (rgb.shape[1], rgb.shape[0]))

    def predict(self, embedding: Embedding, prompt: Prompt) -> Masks:
        """Three masks for a lone click, and a fourth for any other prompt.

        SAM 2 trains its single-mask output on unambiguous prompts, and it is poor on a lone click.
        """
        scale = self._side / np.array(embedding.size)
        inputs: dict[str, Any] = {
            "image_embeddings": [torch.tensor(level).float() for level in embedding.features]
        }
        # The network adds half a pixel to each coordinate, which it takes for a pixel's index.
        if prompt.clicks:
            inputs["input_points"] = torch.tensor(prompt.points * scale - 0.5).float()[None, None]
            inputs["input_labels"] = torch.tensor(prompt.is_positive).int()[None, None]
        if prompt.box:
            corners = np.reshape(prompt.box, (2, 2)) * scale - 0.5
            inputs["input_boxes"] = torch.tensor(corners).float().view(1, 1, 4)
        with self._inference():
            outputs = [self.network(**inputs, multimask_output=True)]
            if prompt.box or len(prompt.clicks) > 1:
                outputs.append(self.network(**inputs, multimask_output=False))
        return Masks(
            torch.cat([output.pred_masks[0, 0] for output in outputs]).float().numpy(),
            torch.cat([output.iou_scores[0, 0] for output in outputs]).float().numpy(),
        )

    @contextmanager
    def _inference(self) -> Iterator[None]:
        autocast = torch.autocast("cpu", self.half, enabled=self.half is not None)
        with torch.inference_mode(), torch_threads(self.threads), autocast:
            yield


def load_sam(folder: Path, threads: int, *, mixed_precision: bool = True) -> Sam2Segmenter:
    """Open the model in `folder`. Mixed precision is used only on a CPU that is quicker with it."""
    remedy = "Delete the model from the Hugging Face cache, to have it downloaded again."
    try:
        stored = json.loads((folder / "config.json").read_bytes())
        with silence_transformers(), offline():
            network, loaded = transformers.Sam2Model.from_pretrained(
                folder,
                config=transformers.Sam2Config(**{part: stored[part] for part in _PARTS}),
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
                local_files_only=True,
            )
    except Exception as error:  # transformers' errors share no other base
        raise ModelError(
            f"{folder}: cannot be opened as SAM 2 ({first_sentence(error)}). {remedy}"
        ) from error
    if missing := loaded["missing_keys"]:  # transformers has filled them with random numbers
        raise ModelError(f"{folder}: lacks weights of SAM 2, such as {min(missing)}. {remedy}")
    half = half_precision(torch.device("cpu"), on_cpu=True) if mixed_precision else None
    if half:
        network.vision_encoder.to(half)  # so that its residual sums are in that type too
    return Sam2Segmenter(network.eval(), threads, half)
