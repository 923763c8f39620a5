"""Detectors of the transformers library: opening them, and storing them as data.

Nothing here unpickles a file or runs a model's own code.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import timm
import torch
import transformers
from safetensors.numpy import load
from torch import Tensor
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES,
)

from boxwood.errors import ModelError, UsageError
from boxwood.io.files import reporting_write_errors
from boxwood.io.model_file import Arrays
from boxwood.io.pretrained_folder import WEIGHTS, require_whole
from boxwood.runtime.devices import torch_threads
from boxwood.runtime.downloads import offline

# Keys of a configuration that can name code, other files or downloads. None is stored or obeyed.
_REFERENCE_KEYS = {
    "auto_map",
    "backbone_kwargs",
    "model_args",
    "quantization_config",
    "transformers_weights",
    "use_pretrained_backbone",
}
_MAX_LAYERS = 256
_MAX_TIED_COPIES = 2  # parameters before they are tied, over those that are stored


def read_pretrained(
    folder: Path, name: str, threads: int, *, reads_text: bool = False
) -> tuple[Any, Any]:
    """The network in `folder`, on the CPU, and its processor. `name` is for messages.

    With `reads_text` it is a zero-shot detector, whose processor has a tokenizer too.
    """
    require_whole(folder, name, reads_text=reads_text)
    kind = "an object detector"
    processors: Any = transformers.AutoImageProcessor
    networks: Any = transformers.AutoModelForObjectDetection
    if reads_text:
        kind, processors = "a zero-shot detector", transformers.AutoProcessor
        networks = transformers.AutoModelForZeroShotObjectDetection
    safe_options = {"local_files_only": True, "trust_remote_code": False}
    try:
        with silence_transformers(), offline(), torch_threads(threads):
            processor = processors.from_pretrained(folder, **safe_options)
            network, loaded = networks.from_pretrained(
                folder,
                config=_build_config(json.loads((folder / "config.json").read_bytes())),
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
                **safe_options,
            )
    except Exception as error:  # transformers' errors share no other base
        if not reads_text and _is_zero_shot(folder):
            raise UsageError(
                f"{name}: finds objects by name. Give the names with --find."
            ) from None
        raise ModelError(
            f"{name}: is not {kind} that transformers runs without the model's own "
            f"code ({first_sentence(error)}). Choose another, or upgrade transformers."
        ) from error
    if missing := loaded["missing_keys"]:  # transformers has filled them with random numbers
        raise ModelError(
            f"{name}: lacks {len(missing)} of a detector's weights, such as {min(missing)}. "
            "Choose a model that was trained to detect."
        )
    return network, processor


def _is_zero_shot(folder: Path) -> bool:
    try:
        family = json.loads((folder / "config.json").read_bytes())["model_type"]
        return family in MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES
    except (OSError, LookupError, TypeError, ValueError):
        return False


def export_pretrained(network: Any) -> tuple[Arrays, dict[str, Any]]:
    """A network's weights and configuration, for a model file.

    They are in the format of the hub's files, which every later transformers reads. The names in
    a state dict change between its releases.
    """
    with TemporaryDirectory() as temporary, silence_transformers():
        folder = Path(temporary)
        with reporting_write_errors(folder):
            network.save_pretrained(folder)
        config = json.loads((folder / "config.json").read_bytes())
        return load((folder / WEIGHTS).read_bytes()), _without_references(config)


def restore_pretrained(weights: Arrays, stored_config: Mapping[str, Any]) -> Any:
    """Undo `export_pretrained`. Parts that do not fit together raise ValueError."""
    state = {}
    for name, array in weights.items():
        if not np.isfinite(array).all():
            raise ValueError(f"{name} is not a number")
        is_scalar = name.endswith("num_batches_tracked")  # a model file stores it as one element
        state[name] = torch.tensor(array).squeeze(0) if is_scalar else torch.tensor(array)
    try:
        with silence_transformers(), offline():
            config = _build_config(_without_references(stored_config))
            network_type = transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING[type(config)]
            with torch.device("meta"):  # allocates nothing, whatever sizes the file states
                needed = sum(parameter.numel() for parameter in network_type(config).parameters())
            if needed > _MAX_TIED_COPIES * sum(tensor.numel() for tensor in state.values()):
                raise ValueError("its configuration is of a larger network than its weights")
            network, loaded = network_type.from_pretrained(
                None, config=config, state_dict=state, dtype=torch.float32, output_loading_info=True
            )
    except Exception as error:  # transformers' errors share no other base
        raise ValueError(first_sentence(error)) from error
    if missing := loaded["missing_keys"]:
        raise ValueError(f"{min(missing)} is missing")
    return network


def _without_references(config: Mapping[str, Any]) -> dict[str, Any]:
    """A configuration that only describes layers. One that cannot be made so raises ValueError."""
    kept = {}
    for key, value in config.items():
        if key in _REFERENCE_KEYS or key.startswith("_") or key.endswith("_implementation"):
            continue
        if key in ("backbone", "architecture") and value and not timm.is_model(value):
            raise ValueError(f"its backbone {value} is not a network of timm")
        counts_layers = key.endswith(("layers", "depths", "blocks", "levels"))
        if counts_layers and isinstance(value, int | list) and np.sum(value) > _MAX_LAYERS:
            raise ValueError(f"its {key} is over {_MAX_LAYERS}")
        is_nested = isinstance(value, dict) and key not in ("id2label", "label2id")
        kept[key] = _without_references(value) if is_nested else value
    return kept


def _build_config(config: dict[str, Any]) -> Any:
    """From the contents of config.json, without the keys that open other files or reach the hub."""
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
    elif config.get("model_type") == "omdet-turbo":
        stages = [1, 2, 3]
    backbone = {
        "model_type": "timm_backbone",
        "backbone": config.get("backbone") or "resnet50",
        "out_indices": stages,
    }
    if config.get("model_type") == "omdet-turbo":
        backbone |= {"img_size": config.get("image_size", 640), "always_partition": True}
    if config.get("dilation"):
        backbone["output_stride"] = 16
    return backbone | (config.get("backbone_kwargs") or {})


def pixel_statistics(processor: Any) -> tuple[Any, Any]:
    """The mean and the deviation of R, G and B, in bytes, by which a processor normalises."""
    mean, std = torch.zeros(3), torch.ones(3)
    if processor.do_normalize:
        mean, std = mean + torch.tensor(processor.image_mean), torch.tensor(processor.image_std)
    scale = processor.rescale_factor if processor.do_rescale else 1.0
    return tuple((mean / scale).tolist()), tuple((std.expand(3) / scale).tolist())


def normalise(images: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """(B, 3, H, W) for (B, H, W, 3) bytes. The int8 graph folds this into its first convolution."""
    shift, scale = torch.tensor([mean, std], device=images.device)[:, None, :, None, None]
    return (images.permute(0, 3, 1, 2).float() - shift) / scale


def use_plain_attention(network: Any) -> None:
    """Compute attention by matrix products and a softmax, which gives the smallest graph."""
    with silence_transformers():
        network.set_attn_implementation("eager")


def first_sentence(error: Exception) -> str:
    """The start of one of transformers' long error messages."""
    return str(error).strip().partition("\n")[0].partition(". ")[0]


@contextmanager
def silence_transformers() -> Iterator[None]:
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
