"""Running a pretrained detector of the transformers library, from the hub or from a folder."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, NoReturn

import numpy as np
import torch
from msgspec import Meta
from numpy.typing import NDArray
from PIL import Image

from boxwood.errors import ModelError, UsageError
from boxwood.io.images import Rgb
from boxwood.learning.calibration import PlattScaling, logit
from boxwood.models.card import ModelCard
from boxwood.models.context import Hardware
from boxwood.models.detector import Detector
from boxwood.models.letterbox import PAD_VALUE, network_tiling
from boxwood.models.settings import DetectorSettings, apply_changes
from boxwood.nn.pretrained import first_sentence, read_pretrained
from boxwood.runtime.devices import get_device, torch_threads
from boxwood.runtime.threads import threads_for_call
from boxwood.structures.detections import Detections
from boxwood.structures.tiling import SizeRange, Tiling

_UNUSED_CLASS = "N/A"  # the name of the ids that COCO skips
_THRESHOLD = 0.5  # as in the library's own pipeline
_MAX_ASPECT_RATIO = 6  # an image's longer side over its shorter; a thinner one is padded


@dataclass(frozen=True, slots=True)
class HubSettings(DetectorSettings):
    """The settings of a pretrained detector."""

    AT_LOAD: ClassVar[tuple[str, ...]] = ("min_size", "max_size", "tile", "size")

    size: Annotated[
        Annotated[int, Meta(ge=32, le=4096, multiple_of=32)] | None,
        Meta(description="The input's shorter side, in pixels. Unset: the model's own."),
    ] = None


@dataclass(frozen=True, eq=False)
class HuggingFaceDetector:
    """A `DetectorBackend` around a transformers model and its image processor."""

    network: Any
    processor: Any
    labels: NDArray[np.int64]  # the class of each of the network's ids, or -1
    settings: HubSettings
    threads: int

    @property
    def tiling(self) -> Tiling:
        """Tiles of the `tile` setting, if it is set."""
        return network_tiling(self.settings.tile)

    def predict(self, rgb: Rgb, size_range: SizeRange) -> Detections:
        """Every query's box in pixels, with the logit of its score."""
        min_side = math.ceil(max(rgb.shape[:2]) / _MAX_ASPECT_RATIO)
        image = Image.new("RGB", tuple(np.maximum(rgb.shape[1::-1], min_side)), (PAD_VALUE,) * 3)
        image.paste(Image.fromarray(rgb))
        try:
            with torch.inference_mode(), torch_threads(threads_for_call(self.threads)):
                inputs = self.processor(images=image, return_tensors="pt").to(self.network.device)
                (found,) = self.processor.post_process_object_detection(
                    self.network(**inputs),
                    threshold=0,
                    target_sizes=[self._canvas_size(image, inputs["pixel_values"])],
                )
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            remedy = "Leave out --set size." if self.settings.size else "Choose another model."
            raise ModelError(
                f"The pretrained detector failed ({first_sentence(error)}). {remedy}"
            ) from error
        boxes, scores, ids = (found[key].cpu().numpy() for key in ("boxes", "scores", "labels"))
        labels = self.labels[ids]
        is_used: NDArray[np.bool_] = labels >= 0
        return Detections(boxes, logit(scores.astype(np.float64)), labels)[is_used]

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

    def export(self) -> NoReturn:
        """Refuse, since it has neither calibrated scores nor a fixed input."""
        raise UsageError(
            "A pretrained detector cannot be saved or exported. "
            "Train one that can, with `boxwood label` and `boxwood train`."
        )


def load_pretrained(
    folder: Path, name: str, changes: Mapping[str, object], hardware: Hardware
) -> Detector:
    """Open the detector in `folder`. `name` is what messages and the model card call it."""
    settings = apply_changes(HubSettings(), changes, allowed=HubSettings.AT_LOAD)
    device = get_device(hardware.device)
    network, processor = read_pretrained(folder, name, hardware.threads)
    if settings.size:
        scale = settings.size / min(dict(processor.size).values())
        processor.size = _scale_size(processor.size, scale)
        if getattr(processor, "pad_size", None):  # only some processors have one
            processor.pad_size = _scale_size(processor.pad_size, scale)
    names = network.config.id2label
    classes = tuple(
        dict.fromkeys(
            names[class_id] for class_id in sorted(names) if names[class_id] != _UNUSED_CLASS
        )
    )
    position = {name: label for label, name in enumerate(classes)}
    labels = np.array([position.get(names.get(class_id), -1) for class_id in range(max(names) + 1)])
    backend = HuggingFaceDetector(
        network.to(device).eval(), processor, labels, settings, hardware.threads
    )
    card = ModelCard(name, classes, (PlattScaling(threshold=_THRESHOLD),) * len(classes))
    return Detector(backend, card, hardware.threads)


def _scale_size(size: Any, scale: float) -> Any:
    return type(size)(**{side: round(pixels * scale) for side, pixels in dict(size).items()})
