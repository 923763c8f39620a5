"""Choosing which pairs of images to match, and which of their overlaps to accept."""

import itertools
from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from boxwood.errors import DataError
from boxwood.runtime.events import track
from boxwood.runtime.threads import ordered_map
from boxwood.stitching.matching import STRONG_PATCHES, Array, ImageFeatures, Overlap, match_views
from boxwood.structures.affine import project_points

_CANDIDATES = 12  # the images that each is matched with, in a large set
_SURE_SCORE = 1.0  # below it, many of an overlap's patches disagree
_MIN_CORRELATION = 0.6  # over the whole area shared by two groups that a weak overlap joins


def largest_group(views: Sequence[ImageFeatures], threads: int) -> list[Overlap]:
    """The overlaps of the largest group of connected views, the most certain first."""

    def match(pairs: list[tuple[int, int]], *, correlate: bool) -> list[Overlap]:
        found = ordered_map(partial(match_views, views, correlate), pairs, threads)
        return list(filter(None, track(found, "Matching", len(pairs))))

    groups, pairs = _Groups(views), _candidate_pairs(views)
    overlaps = match(pairs, correlate=False)
    groups.join_strong(overlaps, _SURE_SCORE)
    apart = [(i, j) for i, j in pairs if groups.labels[i] != groups.labels[j]]
    overlaps += match(apart, correlate=True)
    groups.join_strong(overlaps, _SURE_SCORE)
    strong = len(groups.tree)
    groups.join_weak(overlaps)
    has_weak_links = len(groups.tree) > strong
    groups.join_strong(overlaps, 0)  # last, since a chance match can look like one with parallax
    is_member = groups.labels == np.bincount(groups.labels).argmax()
    is_ambiguous = has_weak_links and sum(map(groups.contradicts, overlaps)) >= len(views)
    if is_ambiguous and not (is_member.all() and groups.agree()):
        raise DataError(
            "The images cannot be placed with certainty: they show look-alike objects and little "
            "else. Remove any that do not belong, or shoot them with more overlap or on a "
            "background with some texture."
        )
    ordered = dict.fromkeys([*groups.tree, *overlaps])
    return [one for one in ordered if is_member[one.first] and is_member[one.second]]


def _candidate_pairs(views: Sequence[ImageFeatures]) -> list[tuple[int, int]]:
    """All pairs of a small set. In a large one, descriptors vote for their neighbours' images."""
    pooled = sum(len(view.points) for view in views)
    if len(views) <= 2 * _CANDIDATES or pooled < 128:
        return list(itertools.combinations(range(len(views)), 2))
    sample = np.concatenate([view.descriptors[::10] for view in views])
    axes = np.linalg.eigh(np.cov(sample.T))[1][:, -20:]
    reduced = np.concatenate([view.descriptors @ axes for view in views])
    owner = np.repeat(np.arange(len(views)), [len(view.points) for view in views])
    distances, nearest = KDTree(reduced).query(reduced, 5, eps=3)
    votes = np.zeros((len(views), len(views)))
    distinctness = 1 - distances[:, 1:4] / (distances[:, 4:] + 1e-9)
    np.add.at(votes, (owner[:, None], owner[nearest[:, 1:4]]), distinctness**4)
    np.fill_diagonal(votes, -1)
    best = np.argsort(-(votes + votes.T), axis=1, kind="stable")[:, :_CANDIDATES].tolist()
    return sorted({(min(i, j), max(i, j)) for i, row in enumerate(best) for j in row})


class _Groups:
    """Kruskal's algorithm, which keeps each view's transform to the frame of its group."""

    def __init__(self, views: Sequence[ImageFeatures]) -> None:
        self.labels: NDArray[np.int64] = np.arange(len(views))
        self.tree: list[Overlap] = []
        self._poses = np.tile(np.eye(3), (len(views), 1, 1))
        self._centres = np.array([view.centre for view in views])
        self._coarse = [cv2.pyrDown(cv2.pyrDown(view.detail)) for view in views]

    def join_strong(self, overlaps: Sequence[Overlap], min_score: float) -> None:
        """Join groups by the overlaps that have many patches."""
        for overlap in sorted(overlaps, key=lambda overlap: -overlap.score):
            is_strong = overlap.points.shape[1] >= STRONG_PATCHES and overlap.score >= min_score
            if is_strong and self._is_bridge(overlap):
                self._join(overlap)

    def join_weak(self, overlaps: Sequence[Overlap]) -> None:
        """Join groups by the remaining overlaps, in order of the correlation that results."""
        support = {one: self._support(one) for one in filter(self._is_bridge, overlaps)}
        while support and max(support.values()) > 0:
            best = max(support, key=support.__getitem__)
            self._join(best)
            support = {one: value for one, value in support.items() if self._is_bridge(one)}
            for overlap in support:
                if self.labels[best.first] in self.labels[[overlap.first, overlap.second]]:
                    support[overlap] = self._support(overlap)

    def contradicts(self, overlap: Overlap) -> bool:
        """Whether the current poses disagree with an overlap, or leave its views unconnected."""
        points = overlap.points[0] + self._centres[overlap.first]
        joined = np.linalg.solve(self._poses[overlap.second], self._poses[overlap.first])
        gap = np.abs(project_points(joined, points) - project_points(overlap.matrix, points)).mean()
        return self._is_bridge(overlap) or bool(gap > 30)

    def agree(self) -> bool:
        """Whether each view, where it is placed, correlates with the views that it overlaps."""
        sums = np.zeros((len(self.labels), 3))
        for i, j in itertools.combinations(range(len(self.labels)), 2):
            sums[[i, j]] += self._products(self._poses, i, j)
        return bool((sums[:, 0] >= _MIN_CORRELATION * np.sqrt(sums[:, 1] * sums[:, 2])).all())

    def _products(self, poses: Array, i: int, j: int) -> Array:
        """(3,) the sums of a * b, a * a and b * b, over what two placed views share."""
        shrink = np.diag([0.25, 0.25, 1])
        matrix = shrink @ np.linalg.solve(poses[i], poses[j]) @ np.linalg.inv(shrink)
        size = self._coarse[i].shape[::-1]
        b = cv2.warpPerspective(self._coarse[j], matrix, size, borderValue=(np.nan,))
        a, b = self._coarse[i][np.isfinite(b)], b[np.isfinite(b)]
        return np.array([np.vdot(a, b), np.vdot(a, a), np.vdot(b, b)], np.float64)

    def _is_bridge(self, overlap: Overlap) -> bool:
        return bool(self.labels[overlap.first] != self.labels[overlap.second])

    def _joined_poses(self, overlap: Overlap) -> Array:
        """All poses, with the second view's group moved into the frame of the first's."""
        poses, moving = self._poses.copy(), self.labels == self.labels[overlap.second]
        change = poses[overlap.first] @ np.linalg.inv(poses[overlap.second] @ overlap.matrix)
        poses[moving] = change @ poses[moving]
        return poses

    def _join(self, overlap: Overlap) -> None:
        self._poses = self._joined_poses(overlap)
        self.labels[self.labels == self.labels[overlap.second]] = self.labels[overlap.first]
        self.tree.append(overlap)

    def _support(self, overlap: Overlap) -> float:
        """How well the views near an overlap would agree across it. Negative if they conflict."""
        poses = self._joined_poses(overlap)
        poses = np.linalg.inv(poses[overlap.first]) @ poses
        places = np.array(
            [project_points(p, c[None])[0] for p, c in zip(poses, self._centres, strict=True)]
        )
        span = 2 * self._centres[overlap.first]
        is_near = (np.abs(places - places[overlap.first]) < 2 * span).all(axis=1)
        is_near[overlap.second] = True
        ends = self.labels[[overlap.first, overlap.second]]
        sides = (np.flatnonzero(is_near & (self.labels == end)).tolist() for end in ends)
        sums = np.sum([self._products(poses, i, j) for i, j in itertools.product(*sides)], axis=0)
        energy = np.sqrt(sums[1] * sums[2]) + 1e-9
        # Round objects match at any angle, so shifts go first. Other transforms are also less
        # exact away from their own overlap, which lowers the correlation.
        is_shift = np.array_equal(overlap.matrix[:, :2], np.eye(3, 2))
        prior, lowest = (1, _MIN_CORRELATION) if is_shift else (1e-3, _MIN_CORRELATION / 2)
        return float(prior * (sums[0] / energy - lowest) ** 3 * np.sqrt(energy))
