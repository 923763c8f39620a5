"""An endless supply of augmented images with their boxes."""

import itertools
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from boxwood.data.tile_cache import Affine, TileCache, TileSample, View, shuffled_epochs
from boxwood.data.transforms import warp_to_canvas
from boxwood.io.images import Rgb
from boxwood.models.letterbox import PAD_VALUE, SIZE_DIVISOR, Letterbox
from boxwood.nn.matching import Targets
from boxwood.runtime.threads import ordered_map
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Boxes
from boxwood.structures.masks import BOX_MASK_SIZE, BoxMask

_ASPECT = 0.1  # how far a view is stretched, as a power of two
_MOST_EMPTY = 0.3  # the share of images without objects, however many the data have
_OVERHANG = 0.15  # of the canvas: how much an image that could fill it may leave grey
_THINNEST = 1.0  # pixels


@dataclass(frozen=True, slots=True, eq=False)
class DetectionLoader:
    album: TileCache
    frame: Letterbox
    is_tiled: bool  # the album's pieces have the input's scale already
    crop: tuple[int, int]
    size_steps: int
    zoom: float
    mirror: bool
    class_weights: np.ndarray  # how often a crop aims at an object of each class
    proposals: Mapping[TileSample, Boxes]  # empty unless the network needs them

    def batches(
        self, count: int, seed: list[int], threads: int, skip: int = 0
    ) -> Generator[tuple[torch.Tensor, list[Targets]], None, None]:
        """(count, H, W, 3) bytes and their targets, from batch `skip` on, whatever `threads` is."""
        pieces = self._pieces(np.random.default_rng(seed))
        orders = ((n, list(itertools.islice(pieces, count))) for n in itertools.count(1))

        def batch(order: tuple[int, list[TileSample]]) -> tuple[torch.Tensor, list[Targets]]:
            rng = np.random.default_rng([*seed, order[0]])
            change = SIZE_DIVISOR * int(rng.integers(-self.size_steps, self.size_steps + 1))
            width, height = (max(side + change, 2 * SIZE_DIVISOR) for side in self.crop)
            views = [self._view(piece, (width, height), rng) for piece in order[1]]
            return torch.from_numpy(np.stack([rgb for rgb, _ in views])), [own for _, own in views]

        return ordered_map(batch, itertools.islice(orders, skip, None), threads)

    def _pieces(self, rng: np.random.Generator) -> Iterator[TileSample]:
        showing = [piece for piece in self.album.pieces if piece.truth.is_object.any()]
        empty = [piece for piece in self.album.pieces if not piece.truth.is_object.any()]
        share = min(len(empty) / len(self.album.pieces), _MOST_EMPTY) if showing else 1
        with_objects, without = shuffled_epochs(showing, rng), shuffled_epochs(empty, rng)
        while True:
            yield next(without if rng.random() < share else with_objects)

    def _view(
        self, piece: TileSample, canvas: tuple[int, int], rng: np.random.Generator
    ) -> tuple[Rgb, Targets]:
        view = self.album.view(piece)
        zoom, stretch = rng.uniform(-1, 1, 2) * (self.zoom, _ASPECT)
        scale = 2 ** np.array([zoom + stretch, zoom - stretch]) * max(canvas) / max(self.crop)
        if not self.is_tiled:
            scale *= self.frame.scale_for(*view.size)
        # Aim at an object, and then draw back so that little of the canvas stays empty.
        aim, objects = rng.random(2) * view.size, view.truth[view.truth.is_object]
        if len(objects):
            weights = self.class_weights[objects.labels]
            aim = rng.choice(geometry.centres(objects.boxes), p=weights / weights.sum())
        room = canvas - scale * view.size
        slack = rng.uniform(0, _OVERHANG, 2) * canvas
        shift = rng.uniform(0.15, 0.85, 2) * canvas - aim * scale
        shift = shift.clip(np.minimum(room, 0) - slack, np.maximum(room, 0) + slack)
        if self.mirror and rng.random() < 0.5:
            scale[0], shift[0] = -scale[0], canvas[0] - shift[0]
        placement = Affine(tuple(scale), tuple(shift), canvas)
        view = warp_to_canvas(view, placement, rng, PAD_VALUE)
        proposals = placement.of(self.proposals.get(piece, np.empty((0, 4))))
        return view.rgb, _targets(view, geometry.clip(proposals, *canvas))


def _targets(view: View, proposals: Boxes) -> Targets:
    truth = view.truth
    is_object = truth.is_object & (geometry.sizes(truth.boxes).min(axis=1) >= _THINNEST)
    objects = truth[is_object]
    outlines = objects.outlines or ()
    stencils, extents = (
        np.zeros((len(outlines), BOX_MASK_SIZE, BOX_MASK_SIZE)),
        np.full((len(outlines), 4), np.nan),
    )
    for row, outline in enumerate(outlines):
        if isinstance(outline, BoxMask):
            stencils[row], extents[row] = outline.grey / 255, outline.box
    proposals = proposals[geometry.sizes(proposals).min(axis=1) >= _THINNEST]
    rest = truth.boxes[~is_object], proposals, stencils, extents
    floats = (torch.tensor(part, dtype=torch.float32) for part in (objects.boxes, *rest))
    return Targets(next(floats), torch.tensor(objects.labels), *floats)
