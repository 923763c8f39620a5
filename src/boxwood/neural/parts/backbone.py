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
from boxwood.neural.parts.pretrained import check_name

_FIXED_UP_TO = 8  # stride; such early layers cost the most to train, and gain the least
_PROBE = 64  # pixels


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
            _freeze(self.body)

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


class _NormalisedConv(nn.Module):
    """A convolution and the frozen batch norm after it, which scales weights and not features."""

    gain: Tensor

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        assert norm.running_mean is not None
        assert norm.running_var is not None
        gain = norm.weight.detach() / (norm.running_var + norm.eps).sqrt()
        shift = (0 if conv.bias is None else conv.bias.detach()) - norm.running_mean
        self.geometry: tuple[Any, ...] = conv.stride, conv.padding, conv.dilation, conv.groups
        self.weight = conv.weight
        self.bias = nn.Parameter(norm.bias.detach() + gain * shift, conv.weight.requires_grad)
        self.register_buffer("gain", gain.view(-1, 1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.conv2d(x, self.weight * self.gain, self.bias, *self.geometry)


def _freeze(body: nn.Module) -> None:
    """Fix the early layers, and fold each batch norm into the convolution that feeds it."""
    calls: list[tuple[nn.Module, Tensor, Tensor]] = []
    names = {module: name for name, module in body.named_modules()}
    hooks = [
        module.register_forward_hook(lambda one, given, out: calls.append((one, given[0], out)))
        for module in names
        if isinstance(module, nn.Conv2d | nn.BatchNorm2d)
    ]
    with torch.no_grad():
        body.eval()(torch.zeros(1, 3, _PROBE, _PROBE))
    body.train()
    for hook in hooks:
        hook.remove()

    early = max(
        (n for n, call in enumerate(calls) if call[2].shape[-1] * _FIXED_UP_TO >= _PROBE), default=0
    )
    for module, _, _ in calls[: early + 1]:
        module.requires_grad_(False)
    for module, _, out in calls:
        is_depthwise = isinstance(module, nn.Conv2d) and 1 < module.groups == module.in_channels
        if is_depthwise or out.shape[-1] == 1:  # as in a gate; their gradients are slow on a CPU
            module.requires_grad_(False)
    convs = {id(out): module for module, _, out in calls if type(module) is nn.Conv2d}
    for norm, given, _ in calls:
        if isinstance(norm, nn.BatchNorm2d) and (conv := convs.get(id(given))):
            body.set_submodule(names[conv], _NormalisedConv(conv, norm))
            body.set_submodule(names[norm], getattr(norm, "act", nn.Identity()))  # timm joins them
