"""A timm classifier's convolutions, as a source of features."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from boxwood.errors import ModelError, UsageError
from boxwood.neural.parts.freezing import freeze
from boxwood.neural.parts.pretrained import check_name


class Backbone(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(
        self, name: str, strides: Sequence[int], *, pretrained: bool, weights: Path | None = None
    ) -> None:
        """A `pretrained` one keeps its batch statistics and early layers as `weights` has them."""
        super().__init__()
        self.body = _features_of(name, strides, weights)
        self.strides = tuple(strides)
        self.channels: list[int] = self.body.feature_info.channels()
        config = self.body.pretrained_cfg
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]).view(3, 1, 1))
        self.register_buffer("spread", 255 * torch.tensor(config["std"]).view(3, 1, 1))
        if pretrained:
            freeze(self.body)

    def forward(self, pictures: Tensor) -> list[Tensor]:
        """From (B, H, W, 3) RGB bytes to (B, channels, H / stride, W / stride) for each stride."""
        return list(self.body((pictures.permute(0, 3, 1, 2).float() - self.mean) / self.spread))


def _features_of(name: str, strides: Sequence[int], weights: Path | None) -> Any:
    check_name(name)
    try:
        with torch.device("meta"):
            outline: Any = timm.create_model(name, features_only=True)
        if outline.pretrained_cfg.get("fixed_input_size"):
            raise ValueError("it takes pictures of only one size")
        chosen = [outline.feature_info.reduction().index(stride) for stride in strides]
    except (AssertionError, RuntimeError, ValueError) as error:
        raise UsageError(
            f"{name} gives no features at strides {tuple(strides)} ({error}). "
            "Choose a ResNet, ResNeXt, MobileNet or VGG."
        ) from error
    # timm would warn that the classifier's own weights are left over.
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    if weights and not _holds_all(weights, name):
        raise ModelError(f"{weights}: does not hold {name}'s weights. Fetch it again.")
    return timm.create_model(
        name,
        features_only=True,
        out_indices=chosen,
        pretrained=weights is not None,
        pretrained_cfg_overlay={"file": str(weights)} if weights else None,
    )


def hidden_layer(name: str, weights: Path | None) -> nn.Sequential:
    """The frozen layer that a MobileNetV3 has after its pooling. Other networks give no layer."""
    with torch.device("meta"):
        whole = timm.create_model(name)
    if not isinstance(whole, timm.models.MobileNetV3) or whole.conv_head.bias is None:
        return nn.Sequential()
    layer = nn.Linear(whole.conv_head.in_channels, whole.conv_head.out_channels)
    if weights:
        with safe_open(weights, "pt") as file:
            weight, bias = (file.get_tensor(f"conv_head.{part}") for part in ("weight", "bias"))
        layer.load_state_dict({"weight": weight.flatten(1), "bias": bias})
    return nn.Sequential(layer, whole.act2).requires_grad_(False)


def _holds_all(weights: Path, name: str) -> bool:
    """timm would leave random whatever a file lacks."""
    with torch.device("meta"):
        wanted = dict(timm.create_model(name).named_parameters())
    try:
        with safe_open(weights, "pt") as file:
            return all(
                file.get_slice(key).get_shape() == [*one.shape] for key, one in wanted.items()
            )
    except SafetensorError:
        return False
