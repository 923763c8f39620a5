"""Placing images of a pattern that repeats, such as a panel of identical boards.

Such images match at several shifts, and the best match is seldom the true one. So every shift is
kept as a candidate, and a layout counts only if all its overlaps agree in their pixels. Of several
such layouts, that of a regular scan in the files' order is taken.
"""

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from boxwood.errors import DataError
from boxwood.runtime.events import track
from boxwood.stitching.matching import (
    STRONG_PATCHES,
    Array,
    ImageFeatures,
    Overlap,
    correlation_peaks,
    match_patches,
)
from boxwood.structures.affine import project_points

log = logging.getLogger(__name__)

_MIN_AREA, _MAX_AREA = 0.08, 0.9  # the share of a tile that it may have in common with the next
_CROWDED_AREA = 0.6
_MIN_CORRELATION = 0.6
_REPEAT_CORRELATION = 0.8
_REPEAT_SCORE = 0.6  # times the square root of the patches: nearly 90% of the texture matches
_MAX_CANDIDATES = 16  # for one pair of views
_SAME_PLACE = 8  # pixels
_STEP_TOLERANCE = 0.08  # of a tile's longer side, between the steps of one scan
_MIN_ISOTROPY = 0.03  # eigenvalue ratio of the structure tensor (the aperture problem)
_WARP = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_WINDOW = 13, 13  # pixels, over which two views are compared

_Poses = dict[int, Array]  # each view's (3, 3) transform to a common frame


class _Candidate(NamedTuple):
    overlap: Overlap
    step: Array  # (2,) from the first view's centre to the second's
    area: float  # the share of the first view that the second covers
    agrees: bool

    @property
    def is_link(self) -> bool:
        """Whether it may join two tiles. Those that nearly coincide show different repeats."""
        return self.agrees and self.area <= _MAX_AREA


@dataclass(frozen=True, slots=True, eq=False)
class _Scan:
    """A layout in rows of even steps."""

    links: list[_Candidate]
    firsts: list[_Candidate]  # the first step along a row, and any to the next row

    @property
    def runs_forward(self) -> bool:
        """Whether it starts at the top left."""
        return all(link.step[np.abs(link.step).argmax()] > 0 for link in self.firsts)

    @property
    def area(self) -> float:
        """The mean share of an image that the first steps overlap."""
        return sum(link.area for link in self.firsts) / len(self.firsts)


def has_second_match(views: Sequence[ImageFeatures], tree: Sequence[Overlap]) -> bool:
    """Whether two views that the spanning tree links also match at another shift."""
    is_crowded, is_doubtful = _is_crowded(views, tree), _is_doubtful(views, tree)
    for overlap in tree:
        first, second = views[overlap.first], views[overlap.second]
        for matrix in _shifts(first, second, overlap.matrix, _REPEAT_CORRELATION):
            if _gap(overlap, first, matrix) < _SAME_PLACE:
                continue
            second_match = _refine(views, overlap.first, overlap.second, matrix)
            if second_match and _is_strong_match(views, second_match, is_doubtful):
                return True
            if second_match is None and is_crowded and _agree(first, second, matrix):  # lines
                return True
    return False


def is_contradicted(
    views: Sequence[ImageFeatures], tree: Sequence[Overlap], rejected: Sequence[Overlap]
) -> bool:
    """Whether an overlap that the poses reject is a strong match, which suggests repeats."""
    is_doubtful = bool(rejected) and _is_doubtful(views, tree)
    return any(_is_strong_match(views, overlap, is_doubtful) for overlap in rejected)


def _is_doubtful(views: Sequence[ImageFeatures], tree: Sequence[Overlap]) -> bool:
    """Whether the tree is crowded, or one of its overlaps differs somewhere in its pixels."""
    agreements = (_agree(views[one.first], views[one.second], one.matrix) for one in tree)
    return _is_crowded(views, tree) or not all(agreements)


def _is_crowded(views: Sequence[ImageFeatures], tree: Sequence[Overlap]) -> bool:
    """Whether some views lie mostly on top of each other, as they do when repeats are confused."""
    return any(_area(views[o.first], views[o.second], o.matrix) > _CROWDED_AREA for o in tree)


def _is_strong_match(views: Sequence[ImageFeatures], overlap: Overlap, is_doubtful: bool) -> bool:
    """Whether an overlap is no chance match. Beside a doubtful tree, agreeing pixels suffice."""
    if overlap.points.shape[1] >= STRONG_PATCHES and _matches_mostly(overlap):
        return True
    return is_doubtful and _agree(views[overlap.first], views[overlap.second], overlap.matrix)


def _matches_mostly(overlap: Overlap) -> bool:
    return bool(overlap.score >= _REPEAT_SCORE * overlap.points.shape[1] ** 0.5)


def resolve_repeats(
    views: Sequence[ImageFeatures],
    overlaps: Sequence[Overlap],
    order: Sequence[int],
    share: float | None,
) -> list[Overlap]:
    """The overlaps of the only layout that is consistent with the pixels and the file order.

    Args:
        views: They show a pattern that repeats.
        overlaps: The best match of each pair, which may be a whole number of repeats off.
        order: The views in the order of their files.
        share: Roughly how much of a tile the next one covers, if the user says.
    """
    layouts = _Layouts(views, overlaps)
    scans = list(layouts.scans(order))
    if share is not None:
        scans = [s for s in scans if all(abs(a.area - share) < _STEP_TOLERANCE for a in s.firsts)]
    are_exact = layouts.are_exact(order)
    if len(scans) == 1 and not are_exact:
        return [link.overlap for link in scans[0].links]
    if not are_exact and (links := layouts.by_pixels()) is not None:
        return [link.overlap for link in links]
    forward = [scan for scan in scans if scan.runs_forward]
    # Where the repeats differ, a narrower overlap may agree only because it misses the differences.
    is_widest = forward == sorted(scans, key=lambda scan: scan.area)[-1:]
    if len(forward) != 1 or not (is_widest or are_exact):
        raise DataError(
            "The images cannot be placed with certainty: they show a look-alike pattern that "
            "repeats, and neither their pixels nor their order tell which repeat is which. Shoot "
            "them in even steps from the top left, name them in that order, and give --overlap; "
            "or put marks that differ, such as numbers, where they overlap."
        )
    log.warning(
        "The pattern repeats, so the images are placed in the order of their files, "
        "starting at the top left."
    )
    return [link.overlap for link in forward[0].links]


class _Layouts:
    """The candidate overlaps of some views, found on demand, and the layouts that they allow."""

    def __init__(self, views: Sequence[ImageFeatures], overlaps: Sequence[Overlap]) -> None:
        self._views = views
        self._pairs = [(one.first, one.second) for one in overlaps]
        self._matched = {(one.first, one.second): one.matrix for one in overlaps}
        self._matched |= {(j, i): _inverse(m) for (i, j), m in self._matched.items()}
        self._candidates = cache(self._find_candidates)

    def scans(self, order: Sequence[int]) -> Iterator[_Scan]:
        """Each layout in rows of even steps, whose overlaps all agree."""
        count = len(order)
        for columns in (n for n in range(2, count + 1) if count % n == 0):
            raster = np.reshape(order, (-1, columns))
            snake = raster.copy()
            snake[1::2] = snake[1::2, ::-1]
            for grid in (raster, snake) if columns < count else (raster,):
                across = [pair for row in grid.tolist() for pair in itertools.pairwise(row)]
                down = list(itertools.pairwise(grid[:, 0].tolist()))
                for rows, column in itertools.product(self._runs(across), self._runs(down)):
                    if column and not _are_perpendicular(rows[0].step, column[0].step):
                        continue
                    if (links := self._complete([*rows, *column])) is not None:
                        yield _Scan(links, [rows[0], *column[:1]])

    def are_exact(self, order: Sequence[int]) -> bool:
        """Whether the repeats are identical: the views agree at every candidate shift."""
        pairs = itertools.chain(itertools.pairwise(order), self._pairs)
        return all(one.agrees for pair in pairs for one in self._candidates(*pair))

    def by_pixels(self) -> list[_Candidate] | None:
        """The layout with the largest overlaps that agree; None if another is nearly as good."""
        pairs = track(self._pairs, "Comparing repeats", len(self._pairs))
        candidates = [one for pair in pairs for one in self._candidates(*pair)]
        groups = {view: {view: np.eye(3)} for view in range(len(self._views))}
        tree = []
        for link in sorted(candidates, key=lambda one: -one.area):
            if link.is_link and self._join(groups, link.overlap) is not None:
                tree.append(link)
        if len(tree) < len(self._views) - 1:
            return None
        others = [one for one in candidates if not self._fits(groups[0], one.overlap)]
        ties = [one.area for one in others if one.agrees]
        # Where the repeats differ, a narrow overlap may still miss their differences.
        if len(ties) > 0.4 * len(others) or max(ties, default=0) > 0.8 * tree[-1].area:
            return None
        return self._complete(tree)

    def _find_candidates(self, first: int, second: int) -> list[_Candidate]:
        matched = self._matched.get((first, second), np.eye(3))
        shifts = _shifts(self._views[first], self._views[second], matched, _MIN_CORRELATION)
        overlaps = (_refine(self._views, first, second, matrix) for matrix in shifts)
        candidates = [self._compare(overlap) for overlap in overlaps if overlap]
        # A repeat that differs still matches in most patches, unlike a chance peak.
        return [one for one in candidates if one.agrees or _matches_mostly(one.overlap)]

    def _compare(self, overlap: Overlap) -> _Candidate:
        first, second = self._views[overlap.first], self._views[overlap.second]
        step = project_points(_inverse(overlap.matrix), second.centre[None])[0] - first.centre
        area = _area(first, second, overlap.matrix)
        return _Candidate(overlap, step, area, _agree(first, second, overlap.matrix))

    def _runs(self, pairs: Sequence[tuple[int, int]]) -> Iterator[list[_Candidate]]:
        """Each way to link all the pairs by nearly the same step."""
        if not pairs:
            yield []
            return
        tolerance = _STEP_TOLERANCE * max(self._views[pairs[0][0]].detail.shape)
        for start in (one for one in self._candidates(*pairs[0]) if one.is_link):
            run = [start]
            for pair in pairs[1:]:
                step = np.mean([link.step for link in run], axis=0)
                near = [c for c in self._candidates(*pair) if abs(c.step - step).max() < tolerance]
                agreeing = [one for one in near if one.is_link]
                if len(agreeing) != 1:
                    break
                run += agreeing
            else:
                yield run

    def _complete(self, tree: Sequence[_Candidate]) -> list[_Candidate] | None:
        """A spanning tree and the other overlaps that it implies; None if any disagrees."""
        groups = {view: {view: np.eye(3)} for view in range(len(self._views))}
        links = list(tree)
        for link in tree:
            if (implied := self._join(groups, link.overlap)) is None:
                return None
            links += implied
        return links

    def _join(self, groups: dict[int, _Poses], overlap: Overlap) -> list[_Candidate] | None:
        """Merge two views' groups if all their overlaps agree, and return the new ones."""
        fixed, moving = groups[overlap.first], groups[overlap.second]
        if fixed is moving:
            return None
        change = fixed[overlap.first] @ _inverse(moving[overlap.second] @ overlap.matrix)
        moved = {view: change @ pose for view, pose in moving.items()}
        implied = []
        for i, j in itertools.product(fixed, moved):
            matrix = _inverse(moved[j]) @ fixed[i]
            first, second = self._views[i], self._views[j]
            if (i, j) == (overlap.first, overlap.second) or _area(
                first, second, matrix
            ) < _MIN_AREA:
                continue
            refined = _refine(self._views, i, j, matrix)
            if refined:
                implied.append(self._compare(refined))
            if not (implied[-1].agrees if refined else _agree(first, second, matrix)):
                return None
        fixed |= moved
        groups |= dict.fromkeys(moved, fixed)
        return implied

    def _fits(self, poses: _Poses, overlap: Overlap) -> bool:
        placed = _inverse(poses[overlap.second]) @ poses[overlap.first]
        return _gap(overlap, self._views[overlap.first], placed) < _SAME_PLACE


def _shifts(
    first: ImageFeatures, second: ImageFeatures, matched: Array, min_correlation: float
) -> Iterator[Array]:
    """Transforms that correlate well, with the rotation and scale of one that `matched`."""
    cosine, sine = matched[0, 0] + matched[1, 1], matched[1, 0] - matched[0, 1]
    cosine, sine = np.divide((cosine, sine), 2 * matched[2, 2])
    upright = np.eye(3)
    if np.hypot(cosine - 1, sine) < 0.3:  # a larger rotation is a false, symmetric match
        upright[:2, :2] = (cosine, -sine), (sine, cosine)
        upright[:2, 2] = second.centre - upright[:2, :2] @ second.centre
    turned = cv2.warpAffine(second.detail, upright[:2], second.detail.shape[::-1], flags=_WARP)
    shifts, correlations = correlation_peaks(first.detail, turned, _MIN_AREA)
    for dx, dy in shifts[correlations > min_correlation][:_MAX_CANDIDATES]:
        yield upright @ np.array([[1, 0, dx], [0, 1, dy], [0, 0, 1]])


def _refine(
    views: Sequence[ImageFeatures], first: int, second: int, matrix: Array
) -> Overlap | None:
    """The overlap near a transform, refined to sub-pixel by ECC. None if it is ill-constrained."""
    inside, box = _shared(views[first], views[second], matrix)
    a = views[first].detail[box]
    if min(a.shape) < 4:
        return None
    slopes = np.reshape(np.gradient(a) * inside[box], (2, -1))
    weakest, strongest = np.linalg.eigvalsh(slopes @ slopes.T)
    if weakest <= _MIN_ISOTROPY * strongest:
        return None
    from_box = np.array([[1, 0, box[1].start], [0, 1, box[0].start], [0, 0, 1]])
    start = (matrix @ from_box / matrix[2, 2])[:2].astype(np.float32)
    criteria = cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 6, 1e-3
    align: Any = cv2.findTransformECC
    try:
        affine = align(a, views[second].detail, start, cv2.MOTION_AFFINE, criteria, None, 1)[1]
    except cv2.error:  # it did not converge
        return None
    exact = np.vstack([affine, (0, 0, 1)]) @ _inverse(from_box)
    points, share = match_patches(views[first], views[second], exact)
    if not share:  # too plain for patches
        places = np.argwhere(inside)[:, ::-1].astype(np.float64)
        places = places[np.linspace(0, len(places) - 1, 9).astype(int)]
        points = np.stack([places, project_points(exact, places)])
    overlap = Overlap.of(views, (first, second), points, exact, share)
    return overlap if _gap(overlap, views[first], matrix) < _SAME_PLACE else None


def _shared(
    first: ImageFeatures, second: ImageFeatures, matrix: Array
) -> tuple[NDArray[Any], tuple[slice, slice]]:
    """A mask of the first view's pixels that the second shows too, and the box around them."""
    size = first.detail.shape[::-1]
    covered = cv2.warpPerspective(np.ones(second.detail.shape, np.uint8), matrix, size, flags=_WARP)
    # Filtering makes an image's outermost pixels unlike the same place in another image.
    inside = cv2.erode(covered, np.ones((23, 23), np.uint8), borderValue=(0,))
    left, top, width, height = cv2.boundingRect(inside)
    return inside, np.s_[top : top + height, left : left + width]


def _agree(first: ImageFeatures, second: ImageFeatures, matrix: Array) -> bool:
    """Whether no spot of an overlap differs by more than noise, exposure and resampling explain."""
    size, (inside, box) = first.detail.shape[::-1], _shared(first, second, matrix)
    if not inside.any():
        return True
    a = first.detail[box] * inside[box]
    b = cv2.warpPerspective(second.detail, matrix, size, flags=_WARP)[box] * inside[box]
    # The gain is local, since the corners of an image are often darker.
    energies = [cv2.blur(np.square(one), (61, 61)) + 1 for one in (a, b)]
    b *= np.sqrt(energies[0] / energies[1]).clip(0.5, 2)
    difference, contrast = (
        np.sqrt(cv2.blur(np.square(one), _WINDOW)[inside[box] > 0].clip(0)) for one in (a - b, a)
    )
    noise = np.percentile(difference[::7], 25)
    return bool((difference < 1 + 3 * min(noise, 2) + 0.2 * contrast).all())


def _area(first: ImageFeatures, second: ImageFeatures, matrix: Array) -> float:
    """The share of the first view that the second covers."""
    outline = np.array([(0, 0), (2, 0), (2, 2), (0, 2)])
    own, other = outline * first.centre, project_points(_inverse(matrix), outline * second.centre)
    shared = cv2.intersectConvexConvex(own.astype(np.float32), other.astype(np.float32))[0]
    return float(shared / np.prod(2 * first.centre))


def _gap(overlap: Overlap, first: ImageFeatures, matrix: Array) -> float:
    """How far from an overlap's own transform another one puts its points, in pixels."""
    points = overlap.points[0] + first.centre
    gaps = project_points(matrix, points) - project_points(overlap.matrix, points)
    return float(np.linalg.norm(gaps, axis=1).mean())


def _inverse(matrix: Array) -> Array:
    return np.asarray(np.linalg.inv(matrix), np.float64)


def _are_perpendicular(a: Array, b: Array) -> bool:
    return bool(abs(a @ b) < 0.2 * np.linalg.norm(a) * np.linalg.norm(b))
