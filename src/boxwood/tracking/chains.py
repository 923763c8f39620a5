"""Finding chains: detections of successive frames that lie on a straight line at a steady speed.

Two boxes that do not overlap are no evidence of one object, but a third at the extrapolated
position is. A chain's score is roughly the log-likelihood ratio of "one object" to "chance".
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwood.runtime.jit import kernel, step
from boxwood.tracking.kalman import Indices, Values

# A point has the four columns of a `kalman` measurement, and then these.
TIME, FRAME = 4, 5
WINDOW = 8  # frames in which chains are sought

_SCORED_POINTS = 5  # only this many are scored, so that slow objects get no advantage
_LONGEST_LAST_LINK, _LONGEST_LINK = 3, 5  # frames
_MISS_COST = 0.7
_MIN_ERROR = 0.1  # object sizes; any less is noise
_TOLERANCE, _STEP_TOLERANCE = 0.6, 0.2  # in object sizes, and as a share of the distance
_SIZE_TOLERANCE = 0.5  # of the log width or height, since the frame's edge may cut the other
_SLACK = 0.1  # jitter allowed beyond `max_step`: in object sizes, plus as a share of it
_REACH = 1.8  # the search radius, as a multiple of the longest expected step
_CROWD = 16  # with more points in a frame, pairs and overlong steps are not considered
_MAX_LINKS, _MAX_CHAINS = 16, 12  # of one detection; these bound the time in a crowd


class Chains(NamedTuple):
    """Chains, one row each."""

    members: Indices  # (C, WINDOW) rows of the points, latest first, and then -1
    scores: Values  # (C,)
    velocities: Values  # (C, 2) pixels a second, at the end
    steps: Values  # (C,) object sizes a frame
    excess: Values  # (C,) the step over the longest expected step; above 1 is too fast

    def select(self, rows: NDArray[np.bool_]) -> "Chains":
        """Some of the chains."""
        return Chains._make(column[rows] for column in self)

    def join(self, other: "Chains") -> "Chains":
        """These chains, and then the other's."""
        return Chains._make(np.concatenate(pair) for pair in zip(self, other, strict=True))


def find_chains(points: Values, interval: float, max_step: float, with_pairs: bool) -> Chains:
    """The chains that end in the latest frame.

    Args:
        points: (P, 6 or more) of the last `WINDOW` frames, sorted by frame and then by x.
        interval: The usual seconds between frames.
        max_step: The longest step to expect, in object sizes a frame. Longer ones may be found.
        with_pairs: Also give the pairs that nothing continues, with a score of 0.
    """
    members, values = _find(points, interval, max_step, with_pairs)
    return Chains(members, values[:, 0], values[:, 1:3], values[:, 3], values[:, 4])


@kernel
def _find(
    points: Values, interval: float, max_step: float, with_pairs: bool
) -> tuple[Indices, Values]:
    bounds = np.zeros(WINDOW + 1, np.int64)  # where the rows of each frame start
    for row in range(len(points)):
        for frame in range(WINDOW - int(points[-1, FRAME] - points[row, FRAME]), WINDOW + 1):
            bounds[frame] += 1
    latest = len(points) - bounds[WINDOW - 1]
    is_crowd, room = latest > _CROWD, latest * _MAX_CHAINS + 1
    longest_step = max_step + _SLACK * (1 + max_step)
    sought_step = longest_step if is_crowd else _REACH * longest_step
    with_pairs = with_pairs and not is_crowd
    members, values, count = np.empty((room, WINDOW), np.int64), np.empty((room, 5)), 0
    for last in range(bounds[WINDOW - 1], len(points)):
        end, links, first_chain = points[last], 0, count
        side = math.exp(max(end[2], end[3]))
        for frame in range(WINDOW - 2, WINDOW - 2 - _LONGEST_LAST_LINK, -1):
            if links >= _MAX_LINKS or bounds[frame] == bounds[frame + 1]:
                continue
            seconds = end[TIME] - points[bounds[frame], TIME]
            frames = min(max(seconds / interval, WINDOW - 1.0 - frame), WINDOW)
            reach = sought_step * side * frames
            start = _first_from(end[0] - reach, points, bounds[frame], bounds[frame + 1])
            for before in range(start, bounds[frame + 1]):
                x, y = end[0] - points[before, 0], end[1] - points[before, 1]
                if x < -reach:
                    break
                if x * x + y * y > reach**2 or _size_change(end, points[before]) > _SIZE_TOLERANCE:
                    continue
                links += 1
                members[count, 0], members[count, 1] = last, before
                score = _extend(points, bounds, members[count], frame)
                if score <= 0 and not (with_pairs and members[count, 2] < 0):
                    continue
                size = max(_size(end), _size(points[before]))
                length = math.hypot(x, y) / frames
                chain = values[count]
                chain[0], chain[1], chain[2] = score, x / seconds, y / seconds
                chain[3] = length / size
                chain[4] = length / (longest_step * max(side, size))
                if count - first_chain < _MAX_CHAINS:
                    count += 1
                else:
                    _replace_worst(members, values, first_chain, count)
    return members[:count], values[:count]


@step
def _replace_worst(members: Indices, values: Values, first: int, new: int) -> None:
    worst = new
    for chain in range(first, new):
        if values[chain, 0] < values[worst, 0]:
            worst = chain
    for place in range(WINDOW):
        members[worst, place] = members[new, place]
    for place in range(5):
        values[worst, place] = values[new, place]


@step
def _extend(points: Values, bounds: Indices, members: Indices, frame: int) -> float:
    """Continue two members back in time from the second's frame, and return the chain's score."""
    count, squared_errors, score, misses = 2, 0.0, 0.0, WINDOW - 2 - frame
    for earlier in range(frame - 1, -1, -1):
        if frame - earlier > _LONGEST_LINK:
            break
        later, latest = points[members[count - 1]], points[members[count - 2]]
        row, squared_error = _nearest(points, bounds[earlier], bounds[earlier + 1], later, latest)
        if row < 0:
            continue
        if count < _SCORED_POINTS:
            squared_errors += squared_error
            misses += frame - earlier - 1
            fit = -math.log(squared_errors / (count - 1) + _MIN_ERROR**2)
            longer_score = (count - 1) * fit - _MISS_COST * misses
            if count > 2 and longer_score < score - 1:
                break
            score = longer_score
        members[count], frame = row, earlier
        count += 1
    members[count:] = -1
    return score


@step
def _nearest(
    points: Values, start: int, stop: int, later: Values, latest: Values
) -> tuple[int, float]:
    """The row that best extends two points backwards, or -1, and its squared relative error."""
    nearest, least = -1, np.inf
    if start == stop:
        return nearest, least
    ratio = (later[TIME] - points[start, TIME]) / (latest[TIME] - later[TIME])
    step_x, step_y = ratio * (later[0] - latest[0]), ratio * (later[1] - latest[1])
    x, y, size = later[0] + step_x, later[1] + step_y, max(_size(later), _size(latest))
    spread = max(math.sqrt((1 + ratio + ratio**2) / 3), 1.0)  # of jitter, when it is extrapolated
    reach = min(spread, 2.0) * _TOLERANCE * size + _STEP_TOLERANCE * math.hypot(step_x, step_y)
    for row in range(_first_from(x - reach, points, start, stop), stop):
        if points[row, 0] > x + reach:
            break
        squared = (points[row, 0] - x) ** 2 + (points[row, 1] - y) ** 2
        change = _size_change(later, points[row])
        if squared <= reach**2 and change <= _SIZE_TOLERANCE:
            squared_error = squared / (size * spread) ** 2 + change**2
            if squared_error < least:
                nearest, least = row, squared_error
    return nearest, least


@step
def _size(point: Values) -> float:
    return math.exp((point[2] + point[3]) / 2)


@step
def _size_change(first: Values, second: Values) -> float:
    return min(abs(first[2] - second[2]), abs(first[3] - second[3]))  # type: ignore[no-any-return]


@step
def _first_from(x: float, points: Values, low: int, high: int) -> int:
    while low < high:
        middle = (low + high) // 2
        if points[middle, 0] < x:
            low = middle + 1
        else:
            high = middle
    return low
