"""Running any zero-shot detector of the transformers library on PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor

from boxwood.errors import ModelError, UsageError
from boxwood.io.images import Rgb
from boxwood.models.context import Hardware
from boxwood.models.pretrained import PretrainedFiles
from boxwood.models.queries import Query
from boxwood.models.zero_shot import UnsavedBackend, ZeroShotSettings, best_class_detections
from boxwood.nn.pretrained import first_sentence, read_pretrained
from boxwood.runtime.devices import get_device, torch_threads
from boxwood.runtime.threads import threads_for_call
from boxwood.structures.boxes import from_centres
from boxwood.structures.detections import Detections
from boxwood.structures.tiling import SizeRange

# From a network, its processor, an image and the queries, to (P, 4) centres and sizes as fractions
# of the image, and (P, classes) logits.
_Forward = Callable[[Any, Any, Image.Image, Sequence[Query]], tuple[Tensor, Tensor]]


@dataclass(frozen=True, slots=True, eq=False)
class TorchZeroShot(UnsavedBackend):
    """A `DetectorBackend` that gives the network the image and the names together."""

    network: Any
    processor: Any
    queries: Sequence[Query]
    settings: ZeroShotSettings
    threads: int

    @classmethod
    def open(cls, files: PretrainedFiles, settings: ZeroShotSettings, hardware: Hardware) -> Self:
        """The detector in `files`, for the queries of their source."""
        device, threads = get_device(hardware.device), hardware.threads
        network, processor = read_pretrained(files.folder(), files.name, threads, reads_text=True)
        if (family := network.config.model_type) not in _FORWARDS:
            raise ModelError(f"{files.name}: is of the family {family}. Upgrade Boxwood to use it.")
        return cls(network.to(device).eval(), processor, files.source.queries, settings, threads)

    def predict(self, rgb: Rgb, size_range: SizeRange) -> Detections:
        """The detections in an image's pixels, with logits as their scores."""
        image, forward = Image.fromarray(rgb), _FORWARDS[self.network.config.model_type]
        try:
            with torch.inference_mode(), torch_threads(threads_for_call(self.threads)):
                boxes, logits = forward(self.network, self.processor, image, self.queries)
        except UsageError:
            raise
        except (IndexError, RuntimeError, TypeError, ValueError) as error:
            raise ModelError(
                f"The zero-shot detector failed ({first_sentence(error)}). "
                "Give fewer or shorter names, or choose another model."
            ) from error
        pixels = boxes.double().cpu().numpy() * (image.size * 2)
        return best_class_detections(
            from_centres(pixels[:, :2], pixels[:, 2:]),
            logits.float().cpu().numpy(),
            self.settings.overlap,
            self.settings.overlap_of,
        )


def _run(network: Any, processor: Any, image: Image.Image, text: object) -> Any:
    return network(**processor(images=image, text=text, return_tensors="pt").to(network.device))


def _owl(
    network: Any, processor: Any, image: Image.Image, queries: Sequence[Query]
) -> tuple[Tensor, Tensor]:
    outputs = _run(network, processor, image, [[query.prompt for query in queries]])
    boxes = outputs.pred_boxes[0]
    if getattr(processor.image_processor, "do_pad", False):  # to a square
        boxes = boxes * max(image.size) / boxes.new_tensor(image.size * 2)
    return boxes, outputs.logits[0]


def _omdet(
    network: Any, processor: Any, image: Image.Image, queries: Sequence[Query]
) -> tuple[Tensor, Tensor]:
    outputs = _run(network, processor, image, [[query.description for query in queries]])
    return outputs.decoder_coord_logits[0], outputs.decoder_class_logits[0]


def _grounding_dino(
    network: Any, processor: Any, image: Image.Image, queries: Sequence[Query]
) -> tuple[Tensor, Tensor]:
    """It reads "a cat. a dog." and scores each token. A class gets the best score of its tokens."""
    phrases = [query.description.lower().replace(".", " ") for query in queries]
    text, tokenizer = ". ".join(phrases) + ".", processor.tokenizer
    tokens, limit = tokenizer(text)["input_ids"], network.config.max_text_len
    if len(tokens) > limit:
        raise UsageError(f"The names have {len(tokens)} tokens, and this model reads {limit}.")
    outputs = _run(network, processor, image, text)
    full_stop = tokenizer.convert_tokens_to_ids(".")
    stops = [position for position, token in enumerate(tokens) if token == full_stop]
    logits = [
        outputs.logits[0, :, before + 1 : stop].amax(dim=1)
        for before, stop in zip([0, *stops], stops, strict=False)
    ]
    return outputs.pred_boxes[0], torch.stack(logits, dim=1)


_FORWARDS: dict[str, _Forward] = {
    "owlvit": _owl,
    "owlv2": _owl,
    "omdet-turbo": _omdet,
    "grounding-dino": _grounding_dino,
    "mm-grounding-dino": _grounding_dino,
}
