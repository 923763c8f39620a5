"""Visits to the training images, each through a slightly different view.

A small set soon has no hard negatives left. In a mirrored, rescaled and relit view the same
background meets the windows differently, and so do the objects.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from boxwood.data.tile_cache import TileCache, TileSample, View, shuffled_epochs
from boxwood.data.transforms import random_resize_flip, reflected
from boxwood.features.pyramid import nearest_octave
from boxwood.methods.sliding.mining import Scene
from boxwood.methods.sliding.search import Search
from boxwood.models.context import Deadline
from boxwood.runtime.events import track
from boxwood.runtime.threads import ordered_map

Result = TypeVar("Result")
Harvest = tuple[NDArray[Any], ...]  # arrays with a row a sample

_FRAME = 640 * 480  # pixels: the unit in which work is budgeted
_CROP_MARGIN = 8  # pixels
_SCALE, _ASPECT = 0.45, 0.05  # how far a view departs from its image, as powers of two
_FEWEST_VISITS = 32  # however late it is, for a window that has no sample yet


@dataclass(frozen=True, slots=True, eq=False)
class Tour:
    """The visits are spread over threads, and their result does not depend on those."""

    album: TileCache
    pieces: Sequence[TileSample]
    search: Search
    mirror: bool
    rng: np.random.Generator
    threads: int

    def visits_for(self, frames: float, most_rounds: int) -> int:
        """How many visits cover this many frames' worth of pixels, at the largest scale."""
        pixels = np.mean([math.prod(piece.tile.size) for piece in self.pieces])
        pixels /= 4.0 ** nearest_octave(self.search.first_step)
        return min(math.ceil(frames * _FRAME / pixels), most_rounds * len(self.pieces))

    def sample(
        self, look: Callable[[Scene], Result], frames: float, deadline: Deadline
    ) -> list[Result]:
        """What `look` makes of this many frames' worth of visits, or fewer if time runs out."""
        count, results = min(self.visits_for(frames, most_rounds=8), 1000), []
        for result in self._visit(lambda scene, _: look(scene), count, "Sampling images"):
            results.append(result)
            if deadline.passed:
                break
        return results

    def gather(
        self,
        pick: Callable[[Scene, int, np.random.Generator], Harvest],
        count: int,
        quota: int,
        deadline: Deadline,
        latest: Deadline | None,
        doing: str,
    ) -> list[Harvest]:
        """For each window, what `pick` gives until its first array has `quota` rows.

        It ends at `deadline`. With `latest`, it goes on until then, and for a few visits at least,
        while some window has no sample. `pick` may give no arrays for a scene, and a window that
        it never gives any has none.
        """
        windows = range(len(self.search.windows))
        batches: list[list[Harvest]] = [[] for _ in windows]
        have = np.zeros(len(windows), int)

        def look(scene: Scene, rng: np.random.Generator) -> dict[int, Harvest]:
            own = rng.spawn(len(windows))
            return {n: pick(scene, n, own[n]) for n in windows if have[n] < quota}

        for visit, picked in enumerate(self._visit(look, count, doing)):
            for n in np.flatnonzero(have < quota).tolist():
                if picked[n]:
                    batches[n].append(tuple(part[: quota - have[n]] for part in picked[n]))
                    have[n] += len(batches[n][-1][0])
            is_waiting = latest and not have.all() and (visit < _FEWEST_VISITS or not latest.passed)
            if have.min() >= quota or (deadline.passed and not is_waiting):
                break
        return [tuple(map(np.concatenate, zip(*batches.pop(0), strict=True))) for _ in windows]

    def _visit(
        self, look: Callable[[Scene, np.random.Generator], Result], count: int, doing: str
    ) -> Iterator[Result]:
        [order] = self.rng.spawn(1)
        seed = int(order.integers(2**62))

        def one(visit: tuple[int, TileSample]) -> Result:
            rng = np.random.default_rng([seed, visit[0]])
            view = self._view(visit[1], rng)
            return look(Scene(view, self.search, self.search.pyramid(view.rgb)), rng)

        visits = enumerate(itertools.islice(shuffled_epochs(self.pieces, order), count))
        return track(ordered_map(one, visits, self.threads), doing, count)

    def _view(self, piece: TileSample, rng: np.random.Generator) -> View:
        view = self.album.view(piece)
        if min(view.size) < 8:
            return view
        if view.is_crop:  # the pyramid's blank padding would give its edges away
            view = reflected(view, _CROP_MARGIN)
        scale, aspect = rng.uniform(-1, 1, 2) * (_SCALE, _ASPECT)
        width, height = np.rint(view.size * 2 ** np.array([scale + aspect, scale - aspect]))
        return random_resize_flip(view, (int(width), int(height)), rng, mirror=self.mirror)
