"""A network and a data loader that a child process can import."""

import os

import torch
from torch import nn

from boxwood.nn.optimizer import ParamGroup
from boxwood.nn.trainer import DataLoader, Trainer, Validation


def points(rank, number):
    """One batch of a plane. The last column is 1 outside the parent."""
    x = torch.randn(4, 3, generator=torch.Generator().manual_seed(1000 * rank + number))
    x[:, 2] = rank > 0
    return x, x @ torch.tensor([2.0, -1.0, 0.5])


class Plane(nn.Module):
    """Only a child's batches give `offset` a gradient."""

    def __init__(self):
        super().__init__()
        self.slopes, self.offset = nn.Parameter(torch.zeros(2)), nn.Parameter(torch.zeros(1))

    def loss(self, x, y):
        predicted = x[:, :2] @ self.slopes
        if x[0, 2]:
            predicted = predicted + self.offset
        return {"error": (predicted - y).square().mean()}

    def param_groups(self):
        return [ParamGroup([*self.parameters()], 0.1)]


class Points(DataLoader):
    """A child ends its process at batch number `crash_at`."""

    def __init__(self, crash_at=None):
        self.rank, self.number, self.crash_at = 0, 0, crash_at

    def __next__(self):
        self.number += 1
        if self.rank and self.number == self.crash_at:
            os._exit(9)
        return points(self.rank, self.number)

    def set_shard(self, shard):
        self.rank = shard.rank

    def state_dict(self):
        return {"number": self.number}

    def load_state_dict(self, state):
        self.number = state["number"]


def fit(context, loader=None):
    """A plane that is trained to the last step, and its history."""
    plane = Plane()
    trainer = Trainer(plane, loader or Points(), Validation("none", float), context, "plane")
    return plane, trainer.fit()
