"""A backbone's features for each step: cached while it is frozen, and fresh once it learns."""

from collections.abc import Callable, Generator

import torch
from torch import Tensor

from boxwood.nn.matching import Targets
from boxwood.nn.network import Network
from boxwood.runtime.devices import seeded

Batches = Generator[tuple[Tensor, list[Targets]], None, None]
Features = tuple[list[Tensor], list[Targets]]

CACHE_BYTES = 512 * 2**20
_USES = 3  # of a batch's features, on average


class FeatureSource:
    def __init__(
        self, network: Network, batches: Callable[[int], Batches], cache_bytes: int = CACHE_BYTES
    ) -> None:
        """`batches` gives the same endless series each time, less the number that it is to skip."""
        self._network, self._open, self._cap = network, batches, cache_bytes
        self._batches = batches(0)
        self._cache: list[Features] = []  # of the latest batches
        self._loaded = self._cached_steps = 0

    @property
    def cached_bytes(self) -> int:
        return sum(_bytes(*entry) for entry in self._cache)

    def fresh(self) -> Features:
        self._cache.clear()
        return self._compute()

    def remembered(self) -> Features:
        """The features of a frozen backbone, mostly from the cache."""
        is_reused = self._cached_steps % _USES and self._cache
        self._cached_steps += 1
        if not is_reused:
            return self._compute_and_cache()
        levels, targets = self._cache[int(torch.randint(len(self._cache), ()))]
        return [level.to(self._network.backbone.mean) for level in levels], targets

    def position(self) -> dict[str, int]:
        return {"loaded": self._loaded, "cached": len(self._cache), "steps": self._cached_steps}

    def seek(self, position: dict[str, int]) -> None:
        """Return to a `position`, and compute again what the cache held there."""
        self.close()
        cached = position.get("cached", 0)
        self._loaded, self._cached_steps = (
            position.get("loaded", 0) - cached,
            position.get("steps", 0),
        )
        self._batches, self._cache = self._open(self._loaded), []
        for _ in range(cached):
            self._compute_and_cache()

    def close(self) -> None:
        self._batches.close()

    def _compute_and_cache(self) -> Features:
        backbone = self._network.backbone
        was_training = backbone.training
        backbone.eval()  # its batch statistics are frozen too
        with torch.no_grad():
            levels, targets = self._compute()
        backbone.train(was_training)
        self._cache.append(([level.to("cpu", torch.bfloat16) for level in levels], targets))
        while self.cached_bytes > self._cap:
            self._cache.pop(0)
        return levels, targets

    def _compute(self) -> Features:
        with seeded(self._loaded):  # a network may sample regions, which `seek` must repeat
            images, targets = self._network.inputs(*next(self._batches))
        self._loaded += 1
        backbone = self._network.backbone
        return backbone(images.to(backbone.mean.device)), targets


def _bytes(levels: list[Tensor], targets: list[Targets]) -> int:
    return sum(level.nbytes for level in levels) + sum(
        t.stencils.nbytes + t.proposals.nbytes for t in targets
    )
