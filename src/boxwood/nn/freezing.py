"""Making a pretrained backbone cheap to train on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

_FIXED_UP_TO = 8  # stride; such early layers cost the most to train, and gain the least
_PROBE = 64  # pixels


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


def freeze(body: nn.Module) -> None:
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
