"""Running a pretrained detector of the transformers library on PyTorch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from numpy.typing import NDArray
from PIL import Image

from boxwood.errors import ModelError
from boxwood.models.context import Hardware
from boxwood.nn.pretrained import first_sentence, read_pretrained
from boxwood.runtime.devices import get_device, torch_threads
from boxwood.runtime.threads import threads_for_call


@dataclass(frozen=True, eq=False)
class TorchRunner:
    """A `Runner` around a transformers model and its image processor."""

    network: Any
    processor: Any
    size: int | None  # the input's shorter side, if it is not the model's own
    threads: int

    @classmethod
    def open(cls, folder: Path, name: str, size: int | None, hardware: Hardware) -> Self:
        """The detector in `folder`. `name` is what messages call it."""
        device = get_device(hardware.device)
        network, processor = read_pretrained(folder, name, hardware.threads)
        if size:
            scale = size / min(dict(processor.size).values())
            processor.size = _scale_size(processor.size, scale)
            if getattr(processor, "pad_size", None):  # only some processors have one
                processor.pad_size = _scale_size(processor.pad_size, scale)
        return cls(network.to(device).eval(), processor, size, hardware.threads)

    @property
    def names(self) -> dict[int, str]:
        """The class of each of the network's ids."""
        return dict(self.network.config.id2label)

    def __call__(self, image: Image.Image) -> dict[str, NDArray[Any]]:
        try:
            with torch.inference_mode(), torch_threads(threads_for_call(self.threads)):
                inputs = self.processor(images=image, return_tensors="pt").to(self.network.device)
                (found,) = self.processor.post_process_object_detection(
                    self.network(**inputs),
                    threshold=0,
                    target_sizes=[self._canvas_size(image, inputs["pixel_values"])],
                )
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            remedy = "Leave out --set size." if self.size else "Choose another model."
            raise ModelError(
                f"The pretrained detector failed ({first_sentence(error)}). {remedy}"
            ) from error
        return {name: found[name].cpu().numpy() for name in ("boxes", "scores", "labels")}

    def _canvas_size(self, image: Image.Image, padded: torch.Tensor) -> tuple[float, float]:
        """The height and width that the network's boxes are fractions of, in the image's pixels.

        A processor that pads to a fixed size gives training boxes as fractions of the padded input.
        """
        options = "do_pad", "pad_size", "do_convert_annotations"
        if not all(getattr(self.processor, option, None) for option in options):
            return image.height, image.width
        resized = self.processor(images=image, do_pad=False, return_tensors="pt")["pixel_values"]
        return (
            image.height * padded.shape[-2] / resized.shape[-2],
            image.width * padded.shape[-1] / resized.shape[-1],
        )


def _scale_size(size: Any, scale: float) -> Any:
    return type(size)(**{side: round(pixels * scale) for side, pixels in dict(size).items()})
