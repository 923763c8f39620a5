"""Starting the tracks of fast objects, and noticing where their motion is ambiguous.

A new track has no velocity, so matching gives it the nearest box, which for a fast object is often
the next object. So the detections of young tracks stay "open" (reassignable) for a few frames, and
a chain (see `chains`) that explains them clearly better replaces those tracks.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.errors import DataError
from boxwood.runtime.jit import kernel
from boxwood.tracking.chains import FRAME, WINDOW, Chains, find_chains
from boxwood.tracking.kalman import FAST_STEP, Indices, Values

# Further columns of a point: its track's key and hits then, its row in its frame, its evidence,
# and the score of the best slow chain through it.
KEY, HITS, ROW, EVIDENCE, _SLOW_SCORE = range(6, 11)
COLUMNS = 11
YOUNG_HITS = 6  # a track's detections stay open up to this many hits

_MIN_SCORE = 2.0
_MARGIN, _LONG_MARGIN = 2.0, 3.0  # required lead over a competing chain; with 5+ points
_SURE_MARGIN = 4.5  # a 5-point chain with this lead is not due to jitter
_SLOW_MARGIN = 3.0  # required lead over a slow chain, which has the higher prior
_TOO_FAST_COST = 5.0  # the penalty of a chain that exceeds `max_step`
_FLOW_GAIN, _LANE_GAIN = 2.5, 2.0  # for an earlier fast object's velocity, and its path
_SAME_VELOCITY = 0.2  # as a share of the speed
_FLOWS = 32  # how many earlier fast objects are remembered
_PAIR_STEP, _PAIR_FRAMES = 1.5, 500  # 2-point chains: least step; frames since a fast object
_AMBIGUOUS_FRAMES = 4


class Decision(NamedTuple):
    """The result of `FastStarts.update` for one frame."""

    starts: list[Values]  # the points of each new fast track, oldest first
    contested: set[int]  # keys of tracks that a chain may still replace


class FastStarts:
    """Keeps the open detections of the last frames, and finds the fast objects among them."""

    def __init__(self, max_step: float) -> None:
        """`max_step` is the longest step to expect, in object sizes a frame."""
        self._max_step = max_step
        self._points = np.empty((0, COLUMNS))
        self._was_empty = False  # whether frames without open detections came before the points
        self._undecided: Chains | None = None  # chains of earlier frames that are still open
        self._flows: deque[Values] = deque(maxlen=_FLOWS)  # x, y and the velocity
        self._last_flow = -np.inf
        self._tied_frames, self._last_tie = 0, 0.0

    def clear(self) -> None:
        """Forget the open detections."""
        self._points, self._undecided = self._points[:0], None

    def update(self, new: Values, interval: float) -> Decision | None:
        """Take in the (N, COLUMNS) open detections of a frame, which are sorted by x.

        Raises:
            DataError: Two motions have explained the detections equally well for too long.
        """
        oldest = self._points[:, FRAME].searchsorted(new[0, FRAME] - WINDOW, "right")
        if oldest:
            self._was_empty = False
        if oldest == len(self._points):
            self._was_empty = new[0, FRAME] > 1
        self._points = points = np.concatenate([self._points[oldest:], new])
        with_pairs = bool(new[0, FRAME] - self._last_flow < _PAIR_FRAMES)
        chains = find_chains(points, interval, self._max_step, with_pairs)
        is_fast = _note_slow_scores(points, chains.members, chains.scores, chains.steps)
        if with_pairs:  # two detections suffice on the path of an earlier fast object
            is_pair = (chains.members[:, 2] < 0) & (chains.steps >= _PAIR_STEP)
            if is_pair.any():
                is_fast[is_pair] = self._priors(chains.select(is_pair)) > _FLOW_GAIN
        if self._undecided is None and not is_fast.any():
            return None
        chains = chains.select(is_fast)
        current, earlier, self._undecided = len(chains.steps), self._undecided, None
        if earlier is not None:
            earlier = earlier._replace(members=np.maximum(earlier.members - oldest, -1))
            chains = chains.join(earlier.select(earlier.members[:, 2] >= 0))
        ranks = chains.scores + self._priors(chains)
        is_clear, is_open = self._against_slow_chains(chains, ranks)
        if not is_open.any():
            return None
        is_clear[current:] = False
        accepted, tied = self._choose(chains, ranks, is_clear, is_open)
        if tied and not accepted:
            self._check_ties(chains, [pair for pair in tied if pair[1] < current], interval)
            self._undecided = chains.select(is_open)

        is_taken = np.zeros(len(points) + 1, bool)  # the last entry is for the padding index -1
        is_taken[chains.members[accepted]], is_taken[-1] = True, False
        waiting = chains.members[is_open & ~is_taken[chains.members].any(axis=1)]
        starts = []
        for chain in accepted:
            members = chains.members[chain]
            starts.append(points[members[members >= 0][::-1]])
            if len(starts[-1]) > 2:
                self._flows.append(np.append(starts[-1][-1, :2], chains.velocities[chain]))
                self._last_flow = new[0, FRAME]
        self._points = points[~is_taken[:-1]]
        self._was_empty &= not accepted
        return Decision(starts, set(points[waiting[waiting >= 0], KEY].astype(int).tolist()))

    def release(self, keys: list[int]) -> Values:
        """Unassign the open detections of these tracks, and return them."""
        is_released = np.isin(self._points[:, KEY], keys)
        self._points[is_released, KEY] = 0
        return self._points[is_released]

    def _priors(self, chains: Chains) -> Values:
        """(C,) the log prior of each chain's velocity, from `max_step` and earlier fast objects."""
        priors: Values = np.where(chains.excess > 1, -_TOO_FAST_COST, 0.0)
        if not self._flows:
            return priors
        flows, ends = np.array(self._flows), self._points[chains.members[:, 0]]
        is_alike = _are_alike(chains.velocities[:, None], flows[:, 2:])
        offsets = ends[:, None, :2] - flows[:, :2]
        aside = np.abs(offsets[..., 0] * flows[:, 3] - offsets[..., 1] * flows[:, 2])
        sizes = np.exp(ends[:, 2:4].mean(axis=1, keepdims=True))
        is_in_lane = is_alike & (aside < sizes * np.hypot(*flows[:, 2:].T))
        gains = _FLOW_GAIN + _LANE_GAIN * is_in_lane.any(axis=1)
        return np.where(is_alike.any(axis=1), gains, priors)

    def _against_slow_chains(
        self, chains: Chains, ranks: Values
    ) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Two (C,) masks: the chains that clearly beat the slow ones, and those that still may."""
        members = chains.members
        competitor = np.where(members >= 0, self._points[members, _SLOW_SCORE], 0).max(axis=1)
        # The first fast object in view starts a new track in each frame, so ignore slow chains.
        is_first_object = ((self._points[members, HITS] == 1) | (members < 0)).all(axis=1)
        lead = ranks - np.where(is_first_object & (ranks > competitor - _MARGIN), 0, competitor)
        is_open = lead >= _MIN_SCORE / 2
        is_unopposed = (competitor == 0) & (ranks >= _MIN_SCORE)
        is_expected = ranks > chains.scores
        has_won = is_expected | ((lead >= _SLOW_MARGIN) & (members[:, 3] >= 0))
        return is_open & (is_unopposed | has_won), is_open

    def _choose(
        self,
        chains: Chains,
        ranks: Values,
        is_clear: NDArray[np.bool_],
        is_open: NDArray[np.bool_],
    ) -> tuple[list[int], list[tuple[int, int]]]:
        """The chains that clearly beat all their competitors, and the pairs that are tied."""
        (candidates,) = is_open.nonzero()
        candidates = candidates[np.argsort(-ranks[candidates], kind="stable")].tolist()
        members = {chain: set(chains.members[chain].tolist()) - {-1} for chain in candidates}
        users: dict[int, list[int]] = {}
        for chain in candidates:
            for point in members[chain]:
                users.setdefault(point, []).append(chain)
        accepted: list[int] = []
        tied: list[tuple[int, int]] = []
        beaten: set[int] = set()
        is_sure = []
        for chain in candidates:
            if chain in beaten or not is_clear[chain]:
                continue
            sharing = {other for point in members[chain] for other in users[point]}
            competitors = self._competitors(
                chains, ranks, chain, np.array(sorted(sharing - beaten))
            )
            leads, is_long = ranks[chain] - ranks[competitors], len(members[chain]) > 4
            is_near = leads < (_LONG_MARGIN if is_long else _MARGIN)
            if is_long:  # a competitor may have only four points because the field of view is short
                is_cut_short = (chains.members[competitors] >= 0).sum(axis=1) == 4
                is_near |= is_cut_short & (leads - chains.scores[competitors] / 2 < _MARGIN)
            if not is_near.any():
                accepted.append(chain)
                is_sure.append(is_long and (leads >= _SURE_MARGIN).all())
                beaten |= sharing
            elif leads.min() > -_MARGIN:
                tied += [(chain, competitor) for competitor in competitors[is_near].tolist()]
        if not (tied and accepted):
            return accepted, tied
        # If most chains of a velocity are tied, the others' lead may be jitter, so drop them.
        own, others = chains.velocities[accepted], chains.velocities[list(dict(tied))]
        wins, ties = (_are_alike(own[:, None], some).sum(axis=1) for some in (own, others))
        return np.array(accepted)[(wins >= ties) | is_sure].tolist(), tied

    def _competitors(self, chains: Chains, ranks: Values, chain: int, sharing: Indices) -> Indices:
        """The chains in `sharing` that compete with `chain`, by another plausible velocity."""
        velocities, velocity = chains.velocities[sharing], chains.velocities[chain]
        is_unlikely = _is_diagonal(velocities, velocity)
        # From the first object in an empty scene, a slower chain links different objects.
        first_frame, second_frame = self._points[:2, FRAME]
        if self._was_empty and first_frame < second_frame and 0 in chains.members[chain]:
            is_slower = chains.steps[sharing] < chains.steps[chain]
            is_unlikely |= is_slower & (chains.members[sharing] == 0).any(axis=1)
        is_unlikely &= ranks[sharing] < ranks[chain] + _MARGIN
        return sharing[~(is_unlikely | _are_alike(velocities, velocity))]

    def _check_ties(self, chains: Chains, tied: list[tuple[int, int]], interval: float) -> None:
        long_ties = [pair for pair in tied if (chains.members[list(pair), 3] >= 0).all()]
        if not long_ties:
            return
        frame = self._points[-1, FRAME]
        self._tied_frames = self._tied_frames + 1 if frame - self._last_tie <= WINDOW else 1
        self._last_tie = frame
        if self._tied_frames < _AMBIGUOUS_FRAMES:
            return
        pairs = np.array(long_ties)
        scores = chains.scores[pairs].min(axis=1)
        pairs = pairs[scores > scores.max() - _MARGIN / 2]
        pair = sorted(
            pairs[chains.steps[pairs].sum(axis=1).argmin()], key=lambda chain: chains.steps[chain]
        )
        slower, faster = (
            "({}, {})".format(*np.rint(chains.velocities[chain] * interval).astype(int))
            for chain in pair
        )
        raise DataError(
            f"The motion is ambiguous after {frame:.0f} frames: the objects are so alike and so "
            f"evenly spaced that they could be moving by {slower} or by {faster} pixels a frame. "
            "Use a higher frame rate, or start before the first object comes into view. If the "
            "slower is right, give the most that they move in a frame, in object sizes: "
            f"--set max_step={chains.steps[pair[0]]:.1f}"
        )


@kernel
def _note_slow_scores(
    points: Values, members: Indices, scores: Values, steps: Values
) -> NDArray[np.bool_]:
    """Store each point's best slow-chain score. Returns (C,) which chains are fast candidates."""
    is_fast = np.zeros(len(members), np.bool_)
    for chain in range(len(members)):
        if steps[chain] >= FAST_STEP:
            is_fast[chain] = scores[chain] >= _MIN_SCORE / 2
            continue
        for point in members[chain]:
            if point >= 0:
                points[point, _SLOW_SCORE] = max(points[point, _SLOW_SCORE], scores[chain])
    return is_fast


def _is_diagonal(velocities: Values, straight: Values) -> NDArray[np.bool_]:
    """Whether (N, 2) velocities differ from `straight` only sideways, as between parallel lanes."""
    added = velocities - straight
    lengths = np.linalg.norm(added, axis=1) * np.linalg.norm(straight)
    return np.asarray(np.abs(added @ straight) < _SAME_VELOCITY * lengths)


def _are_alike(first: Values, second: Values) -> NDArray[np.bool_]:
    """Whether (..., 2) velocities are nearly the same."""
    difference = np.linalg.norm(first - second, axis=-1)
    return np.asarray(difference < _SAME_VELOCITY * np.linalg.norm(second, axis=-1))
