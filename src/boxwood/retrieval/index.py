"""Searching a collection by example."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from skimage.measure import points_in_poly

from boxwood.errors import UsageError
from boxwood.io.files import check_outputs
from boxwood.io.images import ImageLike, as_rgb
from boxwood.io.model_file import INDEX
from boxwood.retrieval.collection import Collection
from boxwood.retrieval.inverted import InvertedFile
from boxwood.retrieval.signatures import Features, features_of
from boxwood.retrieval.verification import FEWEST, Fit, Points, carried, verified

_VERIFIED = 20  # candidates, beyond those asked for
_EXPANDED, _EXPANSION = 2, 8  # matches that are searched for in turn, and the candidates of each
_SURE = 2 * FEWEST  # points, for a match to be expanded


@dataclass(frozen=True, slots=True, eq=False)
class Match:
    path: Path
    score: int  # points that agree on where the query lies
    outline: Points  # (4, 2) the query's corners in this image, clockwise from the top left
    is_direct: bool = True  # or else it was found through another match


class Index:
    """Get one from `boxwood.index` or `boxwood.load_index`. Threads may share it."""

    def __init__(self, collection: Collection) -> None:
        self.collection = collection
        self._inverted = InvertedFile(
            collection.words, collection.signatures, collection.counts, len(collection.vocabulary)
        )

    def __len__(self) -> int:
        return len(self.collection.entries)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the index. `force` replaces the file even if it is not an index."""
        check_outputs([(Path(path), INDEX)], force=force)
        self.collection.save(Path(path))

    def search(
        self,
        image: ImageLike,
        *,
        top: int = 10,
        box: Sequence[float] | None = None,
        bgr: bool = False,
    ) -> list[Match]:
        """The images that show the same thing, best first; none if none can be verified.

        Args:
            box: x0, y0, x1, y1 in pixels, to search for that part alone.
        """
        if top < 1:
            raise UsageError(f"top must be 1 or more, and {top} is not.")
        rgb = as_rgb(image, bgr=bgr)
        height, width = rgb.shape[:2]
        edges = np.array((0, 0, width, height) if box is None else box, float)
        if edges.shape != (4,) or not np.isfinite(edges).all():
            raise UsageError(f"The box {box} must be four numbers: x0, y0, x1, y1.")
        x0, y0, x1, y1 = edges.clip(0, (width, height) * 2).round().astype(int)
        if x1 <= x0 or y1 <= y0:
            raise UsageError(f"The box {box} holds nothing of a {width} x {height} image.")
        query = features_of(rgb[y0:y1, x0:x1], self.collection.projection)
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (x1 - x0, y1 - y0)

        direct = self._fits(query, top + _VERIFIED, {})
        fits = dict(direct)
        # Chum and others, "Total Recall", ICCV 2007: a match sees the object from further round.
        sure = [row for row, fit in direct.items() if fit.points >= _SURE]
        for row in sure[:_EXPANDED] if len(direct) < top else ():
            places, signatures = self.collection.record(row).features
            inside = points_in_poly(places, carried(corners, direct[row].homography))
            for other, fit in self._fits(
                Features(places[inside], signatures[inside]), _EXPANSION, fits
            ).items():
                fits[other] = Fit(
                    fit.homography @ direct[row].homography, min(fit.points, direct[row].points)
                )
        folder, entries = self.collection.folder, self.collection.entries
        return [
            Match(
                folder / entries[row].name,
                fit.points,
                carried(corners, fit.homography),
                row in direct,
            )
            for row, fit in sorted(
                fits.items(), key=lambda item: (item[0] not in direct, -item[1].points)
            )
        ][:top]

    def _fits(self, query: Features, count: int, known: dict[int, Fit]) -> dict[int, Fit]:
        """By row, the best first: those of the `count` likeliest new images that are verified."""
        words = self.collection.vocabulary.words(query.signatures, spread=2)
        scores = self._inverted.scores(query.signatures, words)
        scores[list(known)] = 0
        rows = [row for row in np.argsort(-scores, kind="stable")[:count].tolist() if scores[row]]
        fits = {
            row: fit
            for row in rows
            if (fit := verified(query, self.collection.record(row).features))
        }
        return dict(sorted(fits.items(), key=lambda item: -item[1].points))
