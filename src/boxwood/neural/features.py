"""A backbone's features for each step: remembered while it is frozen, and fresh once it learns."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from boxwood.neural.parts.backbone import Backbone
from boxwood.neural.parts.matching import Targets

CACHE_BYTES = 512 * 2**20
_USES = 3  # of a batch's features, on average


class FeatureSource:
    def __init__(
        self,
        backbone: Backbone,
        batches: Iterator[tuple[Tensor, list[Targets]]],
        rng: np.random.Generator,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self._backbone, self._batches, self._rng, self._cap = backbone, batches, rng, cache_bytes
        self._cache: list[tuple[list[Tensor], list[Targets]]] = []
        self._calls = itertools.count()

    @property
    def cached_bytes(self) -> int:
        return sum(_bytes(*entry) for entry in self._cache)

    def fresh(self) -> tuple[list[Tensor], list[Targets]]:
        self._cache.clear()
        return self._compute()

    def remembered(self) -> tuple[list[Tensor], list[Targets]]:
        if next(self._calls) % _USES and self._cache:
            levels, targets = self._cache[self._rng.integers(len(self._cache))]
            return [level.to(self._backbone.mean) for level in levels], targets
        with torch.no_grad():
            levels, targets = self._compute()
        self._cache.append(([level.to("cpu", torch.bfloat16) for level in levels], targets))
        while self.cached_bytes > self._cap:
            self._cache.pop(0)
        return levels, targets

    def _compute(self) -> tuple[list[Tensor], list[Targets]]:
        pictures, targets = next(self._batches)
        return self._backbone(pictures.to(self._backbone.mean.device)), targets


def _bytes(levels: list[Tensor], targets: list[Targets]) -> int:
    return sum(level.nbytes for level in levels) + sum(
        t.stencils.nbytes + t.proposals.nbytes for t in targets
    )
