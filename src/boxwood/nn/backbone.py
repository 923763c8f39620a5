"""A timm classifier's convolutions, as a source of features."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import timm
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from boxwood.errors import ModelError, UsageError
from boxwood.nn.freezing import freeze
from boxwood.nn.pretrained import check_name

_PROBE = 64, 96  # height and width of the image on which strides are measured


class Backbone(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(
        self,
        name: str,
        strides: Sequence[int],
        *,
        pretrained: bool,
        weights: Path | None = None,
        measured_strides: bool = True,
    ) -> None:
        """A `pretrained` one keeps its batch statistics and early layers as `weights` has them.

        Model files without `measured_strides` number their levels from timm's first default one,
        which for DLA and TResNet gives half the strides. Their weights fit only those levels.
        """
        super().__init__()
        check_name(name)
        # timm would warn that the classifier's own weights are left over.
        logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
        if weights and not _holds_all(weights, name):
            raise ModelError(f"{weights}: does not hold {name}'s weights. Fetch it again.")
        try:
            self.body = _features_of(name, strides, weights, measured_strides)
        except (AssertionError, RuntimeError, ValueError) as error:
            raise UsageError(
                f"{name} gives no features at strides {tuple(strides)} ({error}). "
                "Choose a ResNet, ResNeXt, MobileNet or VGG."
            ) from error
        self.strides, self.measured_strides = tuple(strides), measured_strides
        self.channels: list[int] = self.body.feature_info.channels()
        config = self.body.pretrained_cfg
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]).view(3, 1, 1))
        self.register_buffer("spread", 255 * torch.tensor(config["std"]).view(3, 1, 1))
        if pretrained:
            freeze(self.body)
        # Those that could not be folded, such as DenseNet's, which come before their convolutions.
        self._frozen_norms = [
            one for one in self.body.modules() if pretrained and isinstance(one, nn.BatchNorm2d)
        ]
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self._frozen_norms:
            norm.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        """From (B, H, W, 3) RGB bytes to (B, channels, H / stride, W / stride) for each stride."""
        return list(self.body((images.permute(0, 3, 1, 2).float() - self.mean) / self.spread))


def _features_of(name: str, strides: Sequence[int], weights: Path | None, measure: bool) -> Any:
    def with_levels(indices: Sequence[int]) -> Any:
        return timm.create_model(
            name,
            features_only=True,
            out_indices=indices,
            pretrained=weights is not None,
            pretrained_cfg_overlay={"file": str(weights)} if weights else None,
        )

    with torch.device("meta"):
        outline: Any = timm.create_model(name, features_only=True)
    if outline.pretrained_cfg.get("fixed_input_size"):
        raise ValueError("it takes images of only one size")
    if not measure:
        return with_levels([outline.feature_info.reduction().index(one) for one in strides])
    # The declared strides are nearly always right, which saves building the network twice.
    declared = [level["reduction"] for level in outline.feature_info.info]
    if set(strides) <= set(declared):
        body = with_levels([declared.index(one) for one in strides])
        if _strides_of(body) == list(strides):
            return body
    measured = _strides_of(with_levels(list(range(len(declared)))))
    if not set(strides) <= set(measured):
        raise ValueError(f"its strides measure {', '.join(f'{one:.3g}' for one in measured)}")
    return with_levels([measured.index(one) for one in strides])


def _strides_of(body: nn.Module) -> list[float]:
    with torch.no_grad():
        levels = body.eval()(torch.zeros(1, 3, *_PROBE))
    return [max(_PROBE[0] / level.shape[2], _PROBE[1] / level.shape[3]) for level in levels]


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
