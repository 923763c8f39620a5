"""A backbone's features for each step: remembered while it is frozen, and fresh once it learns."""

import itertools
from collections.abc import Iterator
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from boxwood.neural.parts.backbone import Backbone

Labels = TypeVar("Labels")

CACHE_BYTES = 512 * 2**20
_USES = 3  # of a batch's features, on average


class FeatureSource(Generic[Labels]):
    def __init__(
        self,
        backbone: Backbone,
        batches: Iterator[tuple[Tensor, Labels]],
        rng: np.random.Generator,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self._backbone, self._batches, self._rng, self._cap = backbone, batches, rng, cache_bytes
        self._cache: list[tuple[list[Tensor], Labels]] = []
        self._calls = itertools.count()

    @property
    def cached_bytes(self) -> int:
        return sum(level.nbytes for levels, _ in self._cache for level in levels)

    def fresh(self) -> tuple[list[Tensor], Labels]:
        self._cache.clear()
        return self._compute()

    def remembered(self) -> tuple[list[Tensor], Labels]:
        if next(self._calls) % _USES and self._cache:
            levels, labels = self._cache[self._rng.integers(len(self._cache))]
            return [level.to(self._backbone.mean) for level in levels], labels
        with torch.no_grad():
            levels, labels = self._compute()
        self._cache.append(([level.to("cpu", torch.bfloat16) for level in levels], labels))
        while self.cached_bytes > self._cap:
            self._cache.pop(0)
        return levels, labels

    def _compute(self) -> tuple[list[Tensor], Labels]:
        pictures, labels = next(self._batches)
        return self._backbone(pictures.to(self._backbone.mean.device)), labels
