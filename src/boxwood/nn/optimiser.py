"""How weights follow their gradients.

New hidden layers take orthogonalised steps (Keller Jordan's Muon), with which they learn more
from each image. Everything else takes AdamW's. Muon's steps are scaled against AdamW's, so
one learning rate serves both.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

_DECAY = 0.05
_MOMENTUM = 0.9
_STEP = 0.5  # the root mean square of a step, in learning rates; that of AdamW is about 0.2
_QUINTIC = 3.4445, -4.7750, 2.0315  # five rounds bring singular values to about 1
_NARROWEST, _WIDEST = 32, 256  # outputs; fewer are a prediction, and more cost too much


class Group(NamedTuple):
    parameters: Iterable[nn.Parameter]
    rate: float
    start: float = 0.0  # the share of the training before they learn
    is_new: bool = False  # they start from random values


class Optimiser(torch.optim.AdamW):
    def __init__(self, groups: Iterable[Group]) -> None:
        parts = []
        for parameters, rate, start, is_new in groups:
            kinds: dict[tuple[float, bool], list[nn.Parameter]] = {}
            for one in filter(lambda one: one.requires_grad, parameters):
                is_matrix = one.dim() > 1  # biases and norms do not decay
                muon = is_new and is_matrix and _NARROWEST <= len(one) <= _WIDEST
                kinds.setdefault((_DECAY * is_matrix, muon), []).append(one)
            parts += [
                {"params": own, "weight_decay": decay, "muon": muon, "rate": rate, "start": start}
                for (decay, muon), own in kinds.items()
            ]
        super().__init__(parts, betas=(_MOMENTUM, 0.99), fused=True)
        # A gradient scaler must itself skip a step that overflowed, which Muon would not do.
        self._step_supports_amp_scaling = False

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"] if group["muon"] else ():
                if weight.grad is None:
                    continue
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                ahead = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
                change = orthogonalised(ahead.flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(
                    change.view(weight.shape), alpha=group["lr"] * _STEP * max(change.shape) ** 0.5
                )
                weight.grad = None  # so that AdamW passes it over
        super().step()


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    (a, b, c), x = _QUINTIC, matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
