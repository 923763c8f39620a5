"""Running a pretrained detector of the transformers library, from the hub or from a folder."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, NoReturn

import numpy as np
import torch
import transformers
from msgspec import Meta
from numpy.typing import NDArray
from PIL import Image

from boxwood.errors import ModelError, UsageError
from boxwood.io.images import Rgb
from boxwood.learning.calibration import Calibration, logit
from boxwood.models.card import ModelCard
from boxwood.models.context import Hardware
from boxwood.models.detector import Detector
from boxwood.models.letterbox import PAD_VALUE, network_tiling
from boxwood.models.settings import DetectorSettings, apply_changes
from boxwood.runtime.devices import get_device, torch_threads
from boxwood.runtime.downloads import fetch, offline
from boxwood.runtime.threads import threads_for_call
from boxwood.structures.detections import Detections
from boxwood.structures.tiling import SizeRange, Tiling

_WEIGHTS, _SHARDS = "model.safetensors", "model.safetensors.index.json"
_PROCESSORS = "preprocessor_config.json", "processor_config.json"
_FILES = ["config.json", *_PROCESSORS, _WEIGHTS, _SHARDS, "model-*.safetensors"]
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

    def predict(self, rgb: Rgb, scope: SizeRange) -> Detections:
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
                f"The pretrained detector failed ({_first_sentence(error)}). {remedy}"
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
        """Refuse, since a Boxwood model file cannot hold a transformers model."""
        raise UsageError(
            "A pretrained detector cannot be saved or exported. "
            "Train one that can, with `boxwood label` and `boxwood train`."
        )


def download(repository: str) -> Path:
    """Fetch OWNER/NAME from the hub, unless it is cached, and return its folder."""
    return fetch(
        repository,
        _FILES,
        lambda folder: _find_missing_file(folder) is None,
        "Check the name and the connection, or save its files in a folder and give that.",
    )


def load_pretrained(
    folder: Path, name: str, changes: Mapping[str, object], hardware: Hardware
) -> Detector:
    """Open the detector in `folder`. `name` is what messages and the model card call it."""
    settings = apply_changes(HubSettings(), changes, allowed=HubSettings.AT_LOAD)
    device = get_device(hardware.device)
    if missing_file := _find_missing_file(folder):
        raise ModelError(f"{name}: has no {missing_file}")
    safe_options = {"local_files_only": True, "trust_remote_code": False}
    try:
        with _silence_transformers(), offline(), torch_threads(hardware.threads):
            processor = transformers.AutoImageProcessor.from_pretrained(folder, **safe_options)
            network, loaded = transformers.AutoModelForObjectDetection.from_pretrained(
                folder,
                config=_read_config(folder),
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
                **safe_options,
            )
    except Exception as error:  # transformers' errors share no other base
        raise ModelError(
            f"{name}: is not an object detector that transformers runs without the model's own "
            f"code ({_first_sentence(error)}). Choose another, or upgrade transformers."
        ) from error
    if missing := loaded["missing_keys"]:  # transformers has filled them with random numbers
        raise ModelError(
            f"{name}: lacks {len(missing)} of a detector's weights, such as {min(missing)}. "
            "Choose a model that was trained to detect."
        )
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
    card = ModelCard(name, classes, (Calibration(threshold=_THRESHOLD),) * len(classes))
    return Detector(backend, card, hardware.threads)


def _scale_size(size: Any, scale: float) -> Any:
    return type(size)(**{side: round(pixels * scale) for side, pixels in dict(size).items()})


def _read_config(folder: Path) -> Any:
    """Read config.json, without the keys that would open other files or reach the hub."""
    config = json.loads((folder / "config.json").read_bytes())
    config.pop("transformers_weights", None)  # it may name a pickle
    uses_timm = config.get("use_timm_backbone", bool(config.get("backbone")))
    if uses_timm and not config.get("backbone_config"):
        config["backbone_config"] = _timm_backbone_config(config)
        config.pop("backbone", None)
        config.pop("backbone_kwargs", None)
    return transformers.AutoConfig.for_model(**config)


def _timm_backbone_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Older configurations only name their backbone, and leave its stages to the architecture."""
    stages = [1, 2, 3, 4]
    if config.get("model_type") == "deformable_detr":
        stages = [2, 3, 4] if config.get("num_feature_levels", 4) > 1 else [4]
    backbone = {
        "model_type": "timm_backbone",
        "backbone": config.get("backbone") or "resnet50",
        "out_indices": stages,
    }
    if config.get("dilation"):
        backbone["output_stride"] = 16
    return backbone | (config.get("backbone_kwargs") or {})


def _first_sentence(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0]


def _find_missing_file(folder: Path) -> str | None:
    """What a folder lacks and the remedy, or None if it is complete."""
    if not (folder / "config.json").is_file():
        return "config.json. Choose a model of the transformers library."
    if not any((folder / name).is_file() for name in _PROCESSORS):
        return f"{_PROCESSORS[0]}. Save its image processor beside it."
    if (folder / "adapter_config.json").exists():
        return "weights of its own, but an adapter. Merge that into its model, and save it again."
    try:
        weights = set(json.loads((folder / _SHARDS).read_bytes())["weight_map"].values())
    except (OSError, LookupError, ValueError):
        weights = {_WEIGHTS}
    for name in sorted(weights):
        if not (name.endswith(".safetensors") and (folder / name).is_file()):
            return (
                f"{_WEIGHTS}, and weights of other kinds are never opened, since they can run "
                "code. Choose a model that has it."
            )
    return None


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Hide progress bars, and the report of an old checkpoint's unused weights."""
    logging = transformers.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
