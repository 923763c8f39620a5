"""The optimizers and the learning rate schedule.

Hidden layers of a head take orthogonalised steps (Keller Jordan's Muon), with which they learn more
from each image. Everything else uses AdamW. Muon's steps are scaled against AdamW's, so one
learning rate serves both.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_WEIGHT_DECAY = 0.05
_MOMENTUM = 0.9
_WARM_UP = 0.04  # of the training
_FINAL_LR = 0.02  # of the peak learning rate
_MUON_STEP_RMS = 0.5  # in learning rates; that of AdamW is about 0.2
_MUON_OUTPUTS = range(32, 257)  # a layer with fewer is a predictor, and more cost too much
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # five rounds bring singular values to about 1


class ParamGroup(NamedTuple):
    """Parameters that share a learning rate."""

    parameters: Sequence[nn.Parameter]
    peak_lr: float
    start: float = 0.0  # the fraction of the training at which their warm-up begins
    use_muon: bool = False
    momentum: float = _MOMENTUM  # AdamW's first beta


def lr_factor(progress: float, start: float = 0.0) -> float:
    """The fraction of the peak learning rate: a linear warm-up, times a cosine decay."""
    warm_up = min(max(progress - start, 0) / _WARM_UP + 0.05, 1)
    return warm_up * (_FINAL_LR + (1 - _FINAL_LR) * (1 + math.cos(math.pi * progress)) / 2)


def build_optimizers(groups: Sequence[ParamGroup]) -> list[torch.optim.Optimizer]:
    """AdamW and, if any layer takes it, Muon. Biases and norms have no weight decay."""
    adamw: list[dict[str, Any]] = []
    muon: list[dict[str, Any]] = []
    for group in groups:
        vectors, matrices, hidden = [], [], []
        for parameter in group.parameters:
            if not parameter.requires_grad:
                continue
            if parameter.dim() == 1:
                vectors.append(parameter)
            elif group.use_muon and len(parameter) in _MUON_OUTPUTS:
                hidden.append(parameter)
            else:
                matrices.append(parameter)
        schedule = {"peak_lr": group.peak_lr, "start": group.start}
        options = {"betas": (group.momentum, 0.99), **schedule}
        adamw.append({"params": vectors, "weight_decay": 0.0, **options})
        adamw.append({"params": matrices, "weight_decay": _WEIGHT_DECAY, **options})
        if hidden:
            muon.append({"params": hidden, "weight_decay": _WEIGHT_DECAY, **schedule})
    optimizer = torch.optim.AdamW(adamw, fused=True)
    return [optimizer, Muon(muon, {})] if muon else [optimizer]


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalised updates.

    PyTorch's own Muon takes no convolutions, and computes in bfloat16, which most CPUs emulate.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                nesterov = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
                update = orthogonalise(nesterov.flatten(1))
                step_size = group["lr"] * _MUON_STEP_RMS * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.view(weight.shape), alpha=step_size)


def orthogonalise(matrix: Tensor) -> Tensor:
    """The matrix with its singular values near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T.contiguous()
    a, b, c = _NEWTON_SCHULZ
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
