"""Regions from selective search, for the networks that cannot propose their own."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from boxwood.data.tile_cache import TileCache, TileSample
from boxwood.errors import TrainingError
from boxwood.io.images import Rgb
from boxwood.models.context import Deadline
from boxwood.runtime.events import track
from boxwood.runtime.threads import ordered_map
from boxwood.structures.detections import Boxes

_THINNEST = 6  # pixels of the network's input


class Proposer:
    def __init__(self, count: int, longest: int) -> None:
        self._count, self._longest = count, longest
        self._memory: dict[bytes, Boxes] | None = None

    def __call__(self, image: Tensor) -> Tensor:
        """(R, 4) for (1, H, W, 3) bytes."""
        rgb, memory = image[0].cpu().numpy(), {} if self._memory is None else self._memory
        if (key := hashlib.sha1(rgb.tobytes(), usedforsecurity=False).digest()) not in memory:
            memory[key] = self.search(rgb)
        return image.float().new_tensor(memory[key])

    def search(self, rgb: Rgb) -> Boxes:
        from boxwood.features.selective_search import selective_search  # loads SciPy

        boxes = selective_search(rgb, 2 * self._count, longest=self._longest)
        least = _THINNEST * max(rgb.shape) / self._longest
        return boxes[(boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= least][: self._count]

    def for_all(
        self, album: TileCache, threads: int, deadline: Deadline
    ) -> dict[TileSample, Boxes]:
        """The proposals of each piece, in its own pixels."""
        searches = ordered_map(
            lambda piece: self.search(album.view(piece).rgb), album.pieces, threads
        )
        found = {}
        for piece, boxes in zip(
            album.pieces, track(searches, "Proposing", len(album.pieces)), strict=True
        ):
            found[piece] = boxes
            if deadline.passed:
                raise TrainingError(
                    f"The time ran out after selective search on {len(found)} of "
                    f"{len(album.pieces)} images. Give more --minutes, or use faster-rcnn."
                )
        return found

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Within this block no image is searched twice."""
        self._memory = {}
        try:
            yield
        finally:
            self._memory = None
