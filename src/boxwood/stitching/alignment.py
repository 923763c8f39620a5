"""Bundle adjustment: one pose for each view that explains all overlaps, and the choice of model.

A pose is a (3, 3) matrix from a view's centred, reduced pixels to a point of the plane in
homogeneous coordinates, or to a ray from the camera.

Brown and Lowe, "Automatic Panoramic Image Stitching using Invariant Features", 2007.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from boxwood.stitching.matching import Array, Overlap

_LOSS_SCALE = 2.0  # pixels, of the Cauchy loss
_SEAM_ERROR = 3 * _LOSS_SCALE  # above it, an overlap is not explained by the poses
_MAX_DRIFT = 120.0  # pixels of drift allowed before a loop closure
_MAX_FOCAL_BIAS = 1.7  # the largest factor of focal length error from lens distortion


class _Motion(ABC):
    """A family of poses, with P parameters for each view."""

    @abstractmethod
    def poses(self, parameters: Array) -> Array:
        """(V, 3, 3) from (V, P)."""

    @abstractmethod
    def start(self, tree: Sequence[Overlap]) -> Array:
        """(V, P) first estimates, from a spanning tree."""

    def stiffness(self) -> Array | float:
        """(P,) the penalty on a difference in each parameter between views that overlap."""
        return 0.0

    def close(self, parameters: Array, tree: list[Overlap], loops: list[Overlap]) -> Array:
        """Initial parameters for loop closure, given those that fit the spanning tree."""
        return parameters


@dataclass(frozen=True)
class _Planar(_Motion):
    """The identity plus a combination of `basis`."""

    basis: Array  # (P, 3, 3), orthogonal

    def poses(self, parameters: Array) -> Array:
        return np.asarray(np.eye(3) + np.tensordot(parameters, self.basis, 1))

    def start(self, tree: Sequence[Overlap]) -> Array:
        poses = _chain(tree, [self._relative(overlap) for overlap in tree])
        products = np.einsum("vij,pij->vp", poses / poses[:, 2:, 2:] - np.eye(3), self.basis)
        return np.asarray(products / np.square(self.basis).sum(axis=(1, 2)))

    def _relative(self, overlap: Overlap) -> Array:
        """The overlap's transform: at most a similarity, as narrow overlaps fix no homography."""
        basis, (target, source) = self.basis[:4], overlap.points
        design = np.einsum("pij,nj->nip", basis[:, :2], _homogeneous(source))
        fitted = np.linalg.lstsq(design.reshape(-1, len(basis)), (target - source).ravel())[0]
        return np.asarray(np.eye(3) + np.tensordot(fitted, basis, 1))


class _Rotation(_Motion):
    """A camera that turns on the spot: a rotation vector, and the log of the focal length."""

    def poses(self, parameters: Array) -> Array:
        poses = np.array(Rotation.from_rotvec(parameters[:, :3]).as_matrix())
        poses[:, :, :2] /= np.exp(parameters[:, 3, None, None])
        return poses

    def start(self, tree: Sequence[Overlap]) -> Array:
        focals = np.geomspace(150, 8000, 36)
        fits = [[self._relative(overlap, focal) for overlap in tree] for focal in focals]
        best = int(np.argmin([sum(error for _, error in row) for row in fits]))
        return self._at_focal(tree, focals[best])

    def close(self, parameters: Array, tree: list[Overlap], loops: list[Overlap]) -> Array:
        """Take the focal length at which the ends of a full circle meet, if they overlap."""
        errors = _Bundle(self, loops).errors(parameters)
        missed = [loop for loop, error in zip(loops, errors, strict=True) if error > _SEAM_ERROR]
        if not missed:
            return parameters
        factors = np.geomspace(1 / _MAX_FOCAL_BIAS, _MAX_FOCAL_BIAS, 61)
        trials = [self._at_focal(tree, f) for f in np.exp(parameters[:, 3].mean()) * factors]
        ends = _Bundle(self, missed)
        gaps = np.array([ends.errors(trial) for trial in trials])
        best = gaps.clip(max=_MAX_DRIFT).sum(axis=1).argmin()
        is_closed = gaps[best].min() < _MAX_DRIFT and _is_full_circle(self.poses(trials[best]))
        return trials[best] if is_closed else parameters

    def _at_focal(self, tree: Sequence[Overlap], focal: float) -> Array:
        relative = [self._relative(overlap, focal)[0] for overlap in tree]
        rotations = Rotation.from_matrix(_chain(tree, relative)).as_rotvec()
        return np.column_stack([rotations, np.full(len(rotations), np.log(focal))])

    def stiffness(self) -> Array:
        return np.array([0, 0, 0, 1e5])  # the focal length seldom changes

    @staticmethod
    def _relative(overlap: Overlap, focal: float) -> tuple[Array, float]:
        rays = _homogeneous(overlap.points / focal)
        target, source = rays / np.linalg.norm(rays, axis=2, keepdims=True)
        u, _, vt = np.linalg.svd(target.T @ source)
        rotation = u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt
        errors = np.linalg.norm(source @ rotation.T - target, axis=1) / target[:, 2] ** 2
        return rotation, focal * float(errors.mean())


def _is_full_circle(poses: Array) -> bool:
    """Whether the views look in directions all round one axis."""
    forwards = poses[:, :, 2]
    plane = np.linalg.eigh(np.cov(forwards.T))[1][:, 1:]
    angles = np.sort(np.arctan2(*(forwards @ plane).T))
    return bool(np.diff(angles, append=angles[0] + 2 * np.pi).max() < np.pi / 2)


def _planar(count: int) -> _Planar:
    xx, xy, x, yx, yy, y, wx, wy, _ = np.eye(9).reshape(9, 3, 3)
    basis = [x, y, xx + yy, yx - xy, xx - yy, yx + xy, wx / 1000, wy / 1000]
    return _Planar(np.array(basis[:count]))


_TRANSLATION, _SIMILARITY, _HOMOGRAPHY = _planar(2), _planar(4), _planar(8)


@dataclass(frozen=True, slots=True, eq=False)
class Alignment:
    """The poses of connected views."""

    poses: Array  # (V, 3, 3)
    is_panorama: bool
    error: float  # the mean transfer error, in reduced pixels
    rejected: list[Overlap]  # those that the poses contradict


def align(overlaps: Sequence[Overlap], centres: Array, is_panorama: bool | None) -> Alignment:
    """Fit the simplest motion that explains the overlaps about as well as any other.

    Args:
        overlaps: They connect all views, and the most certain comes first.
        centres: (V, 2) half of each view's reduced width and height.
        is_panorama: Whether the camera turned on the spot. None decides by the errors.
    """
    joined = DisjointSet(range(len(centres)))
    tree = [overlap for overlap in overlaps if joined.merge(overlap.first, overlap.second)]
    loops = [overlap for overlap in overlaps if overlap not in tree]
    if is_panorama:
        return _fit(_Rotation(), tree, loops)
    shifted, flat = _fit(_TRANSLATION, tree, loops), _fit(_SIMILARITY, tree, loops)
    if shifted.error < 1.15 * flat.error + 0.02:
        flat = shifted
    slanted = _fit(_HOMOGRAPHY, tree, loops)
    best = flat
    if is_panorama is None:
        turned = _fit(_Rotation(), tree, loops)
        is_circle = len(turned.rejected) < len(flat.rejected) and _is_full_circle(turned.poses)
        if is_circle and turned.error < 3 * flat.error:
            return turned
        if turned.error < 0.8 * flat.error - 0.02:
            best = turned
    # Homographies fit a panorama too, but stretch its ends.
    margin = 0.4 if best.is_panorama else 0.7
    max_stretch = 3 if best.is_panorama else 20
    if slanted.error < margin * best.error - 0.05 and _stretch(slanted, centres) < max_stretch:
        return slanted
    return best


def _stretch(alignment: Alignment, centres: Array) -> float:
    """The ratio of the largest to the smallest scale at any corner of any view."""
    corners = _homogeneous(centres[:, None] * [(-1, -1), (1, -1), (1, 1), (-1, 1)])
    depths = np.einsum("vj,vcj->vc", alignment.poses[:, 2], corners)
    areas = np.linalg.det(alignment.poses)[:, None] / depths**3
    return float(np.sqrt(areas.max() / areas.min())) if areas.min() > 0 else np.inf


def _chain(tree: Sequence[Overlap], relative: Sequence[Array]) -> Array:
    """(V, 3, 3) poses from each overlap's transform of its second view to its first."""
    neighbours: list[list[tuple[int, Array]]] = [[] for _ in range(len(tree) + 1)]
    for overlap, matrix in zip(tree, relative, strict=True):
        neighbours[overlap.first].append((overlap.second, matrix))
        neighbours[overlap.second].append(
            (overlap.first, np.asarray(np.linalg.inv(matrix), np.float64))
        )
    poses, pending = {0: np.eye(3)}, [0]
    while pending:
        view = pending.pop()
        for other, matrix in neighbours[view]:
            if other not in poses:
                poses[other] = poses[view] @ matrix
                pending.append(other)
    return np.array([poses[view] for view in sorted(poses)])


def _fit(motion: _Motion, tree: list[Overlap], loops: list[Overlap]) -> Alignment:
    """Adjust to the tree, and to those other overlaps that agree with it."""
    parameters = _Bundle(motion, tree).adjust(motion.start(tree))
    kept = loops
    if loops:
        parameters = motion.close(parameters, tree, loops)
    for tolerance in _MAX_DRIFT, _SEAM_ERROR:
        if kept:
            errors = _Bundle(motion, kept).errors(parameters)
            limit = max(tolerance, 2 * _Bundle(motion, tree).errors(parameters).mean())
            kept = [loop for loop, error in zip(kept, errors, strict=True) if error < limit]
            parameters = _Bundle(motion, tree + kept).adjust(parameters)
    error = float(_Bundle(motion, tree).errors(parameters).mean())
    rejected = [loop for loop in loops if loop not in kept]
    if rejected:  # parallax and lens distortion explain a small miss
        errors = _Bundle(motion, rejected).errors(parameters)
        rejected = [loop for loop, miss in zip(rejected, errors, strict=True) if miss > 30]
    poses = motion.poses(parameters)
    if isinstance(motion, _Rotation):
        return Alignment(poses, True, error, rejected)
    # The most central view keeps its scale and direction.
    places = poses[:, :2, 2] / poses[:, 2:, 2]
    central = np.linalg.norm(places - np.median(places, axis=0), axis=1).argmin()
    return Alignment(np.linalg.inv(poses[central]) @ poses, False, error, rejected)


class _Bundle:
    """The transfer errors of some overlaps, in both directions, as a function of the poses."""

    def __init__(self, motion: _Motion, overlaps: Sequence[Overlap]) -> None:
        self.motion = motion
        ends = np.array([(overlap.first, overlap.second) for overlap in overlaps])
        self.sources, self.targets = np.concatenate([ends, ends[:, ::-1]]).T
        counts = [overlap.points.shape[1] for overlap in overlaps]
        self.link = np.repeat(np.arange(2 * len(overlaps)), counts * 2)  # of each point
        first, second = np.concatenate([overlap.points for overlap in overlaps], axis=1)
        self.given = _homogeneous(np.concatenate([first, second]))
        self.expected = np.concatenate([second, first])

    def errors(self, parameters: Array) -> Array:
        """The mean error of each overlap, in pixels."""
        distances = np.linalg.norm(self._residuals(parameters, parameters), axis=1)
        means = np.bincount(self.link, distances) / np.bincount(self.link)
        # A ray and its opposite project to one pixel, and must not pass for a match.
        poses = self.motion.poses(parameters)
        depths = np.linalg.solve(poses[self.targets], poses[self.sources])[:, 2]
        is_behind = (depths[self.link] * self.given).sum(axis=1) < 0
        means[self.link[is_behind]] += 10 * _MAX_DRIFT
        return np.asarray(means.reshape(2, -1).mean(axis=0))

    def adjust(self, parameters: Array) -> Array:
        """Levenberg-Marquardt on a Cauchy loss. Damping also fixes the gauge freedom."""
        prior, damping = self._prior(*parameters.shape), 1e-6

        def cost(values: Array) -> float:
            squares = np.square(self._residuals(values, values) / _LOSS_SCALE).sum(axis=1)
            penalty = values.ravel() @ (prior @ values.ravel())
            return float(_LOSS_SCALE**2 * np.log1p(squares).sum() + penalty)

        lowest = cost(parameters)
        for _ in range(25):
            residuals = self._residuals(parameters, parameters)
            roots = (1 + np.square(residuals / _LOSS_SCALE).sum(axis=1, keepdims=True)) ** -0.5
            jacobian = self._jacobian(parameters, residuals, roots)
            hessian = jacobian.T @ jacobian + prior
            gradient = jacobian.T @ (residuals * roots).ravel() + prior @ parameters.ravel()
            while True:
                damped = hessian + sparse.diags_array(damping * hessian.diagonal() + 1e-9)
                trial = parameters - spsolve(damped.tocsc(), gradient).reshape(parameters.shape)
                if (reached := cost(trial)) < lowest:
                    break
                damping *= 30
                if damping > 100:
                    return parameters
            gain, parameters, lowest = lowest - reached, trial, reached
            damping = max(damping / 10, 1e-8)
            if gain < 1e-3 * lowest + 1e-6:
                break
        return parameters

    def _residuals(self, of_sources: Array, of_targets: Array) -> Array:
        inverses = np.linalg.inv(self.motion.poses(of_targets))
        transfers = inverses[self.targets] @ self.motion.poses(of_sources)[self.sources]
        mapped = np.einsum("nij,nj->ni", transfers[self.link], self.given)
        return np.asarray(mapped[:, :2] / mapped[:, 2:] - self.expected)

    def _jacobian(self, parameters: Array, residuals: Array, weights: Array) -> sparse.csr_array:
        """By finite differences. A residual depends on two views, so all are perturbed at once."""
        count, step = parameters.shape[1], 1e-6
        moved = parameters + step * np.eye(count)[:, None]
        changed = [self._residuals(one, parameters) for one in moved]
        changed += [self._residuals(parameters, one) for one in moved]
        slopes = ((np.array(changed) - residuals) * (weights / step)).transpose(1, 2, 0)
        views = np.column_stack([self.sources, self.targets])[self.link].repeat(2, axis=0)
        columns = views[..., None] * count + np.arange(count)
        starts = np.arange(residuals.size + 1) * 2 * count
        shape = residuals.size, parameters.size
        return sparse.csr_array((slopes.ravel(), columns.ravel(), starts), shape)

    def _prior(self, views: int, count: int) -> sparse.csr_array:
        identity = sparse.eye_array(views, format="csr")
        differences = identity[self.sources] - identity[self.targets]
        stiffness = sparse.diags_array(np.ones(count) * self.motion.stiffness())
        return sparse.kron(differences.T @ differences, stiffness, format="csr")


def _homogeneous(points: NDArray[np.floating]) -> Array:
    return np.insert(points.astype(np.float64), 2, 1, axis=-1)
