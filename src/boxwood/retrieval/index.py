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
from boxwood.retrieval.signatures import Features, extract_features
from boxwood.retrieval.verification import MIN_INLIERS, Alignment, Points, verify_match
from boxwood.structures.affine import project_points

Alignments = dict[int, Alignment]  # by image index

_EXTRA_CANDIDATES = 20  # verified beyond the number of matches asked for
_EXPANDED_MATCHES, _EXPANSION_COUNT = 2, 8  # new queries, and the candidates verified for each
_MIN_INLIERS_TO_EXPAND = 2 * MIN_INLIERS


@dataclass(frozen=True, slots=True, eq=False)
class Match:
    """An indexed image that shows the query."""

    path: Path
    score: int  # the number of RANSAC inliers
    outline: Points  # (4, 2) the query's corners in this image, clockwise from the top left
    is_direct: bool = True  # False if it was found by query expansion


class Index:
    """A searchable index, from `boxwood.index` or `boxwood.load_index`. Threads may share it."""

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
            raise UsageError(f"top must be 1 or more; got {top}.")
        rgb = as_rgb(image, bgr=bgr)
        height, width = rgb.shape[:2]
        edges = np.array((0, 0, width, height) if box is None else box, float)
        if edges.shape != (4,) or not np.isfinite(edges).all():
            raise UsageError(f"The box {box} must be four numbers: x0, y0, x1, y1.")
        x0, y0, x1, y1 = edges.clip(0, (width, height) * 2).round().astype(int)
        if x1 <= x0 or y1 <= y0:
            raise UsageError(f"The box {box} covers no pixel of a {width} x {height} image.")
        query = extract_features(rgb[y0:y1, x0:x1], self.collection.projection)
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (x1 - x0, y1 - y0)

        direct = self._verify_candidates(query, top + _EXTRA_CANDIDATES, {})
        found = self._expand_query(direct, corners) if len(direct) < top else direct
        ranked = sorted(found, key=lambda row: (row not in direct, -found[row].inliers))
        matches = []
        for row in ranked[:top]:
            path = self.collection.folder / self.collection.entries[row].name
            outline = project_points(found[row].homography, corners)
            matches.append(Match(path, found[row].inliers, outline, row in direct))
        return matches

    def _expand_query(self, direct: Alignments, corners: Points) -> Alignments:
        """Search again with the query's region in its best matches, which adds viewpoints.

        Chum and others, "Total Recall", ICCV 2007.
        """
        found = dict(direct)
        for row, (homography, inliers) in list(direct.items())[:_EXPANDED_MATCHES]:
            if inliers < _MIN_INLIERS_TO_EXPAND:
                break
            positions, signatures = self.collection.record(row).features
            inside = points_in_poly(positions, project_points(homography, corners))
            region = Features(positions[inside], signatures[inside])
            for other, step in self._verify_candidates(region, _EXPANSION_COUNT, found).items():
                found[other] = Alignment(step.homography @ homography, min(step.inliers, inliers))
        return found

    def _verify_candidates(self, query: Features, count: int, known: Alignments) -> Alignments:
        """Verify the `count` top-ranked images that are not yet known. The best comes first."""
        words = self.collection.vocabulary.words(query.signatures, probes=2)
        scores = self._inverted.scores(query.signatures, words)
        scores[list(known)] = 0
        found = {}
        for row in np.argsort(-scores, kind="stable")[:count].tolist():
            if scores[row] and (fit := verify_match(query, self.collection.record(row).features)):
                found[row] = fit
        return dict(sorted(found.items(), key=lambda item: -item[1].inliers))
