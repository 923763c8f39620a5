"""Numba kernels on tracklets (fragments of tracks): smoothing, and scoring joins.

The rows of all fragments lie in one array, in order of fragment and then of time. Fragment `n` has
the rows from `bounds[n]` to before `bounds[n + 1]`.
"""

import math

import numpy as np
from numpy.typing import NDArray

from boxwood.runtime.jit import kernel, step
from boxwood.tracking import kalman
from boxwood.tracking.appearance import Descriptors, appearance_gain
from boxwood.tracking.assignment import offer
from boxwood.tracking.association import OTHER_CLASS_COST, log_student
from boxwood.tracking.kalman import (
    COVARIANCE,
    POSITION,
    POSITION_VARIANCE,
    VELOCITY,
    VELOCITY_VARIANCE,
    Indices,
    Measurements,
    Noise,
    States,
    Values,
)

_GAP_COST = 0.5  # per second
_REACH = 3.0  # times an object's size and speed; what starts further away is not scored


@step
def _copy(source: Values, target: Values) -> None:
    for axis in range(4):
        for value in range(5):
            target[axis, value] = source[axis, value]


@kernel
def filter_rows(times: Values, measurements: Measurements, bounds: Indices, noise: Noise) -> States:
    """The Kalman filter's state after each row."""
    states = np.empty((len(times), 4, 5))
    for fragment in range(len(bounds) - 1):
        first = bounds[fragment]
        kalman.initiate(states[first], measurements[first], noise)
        if first + 1 < bounds[fragment + 1]:
            seconds = times[first + 1] - times[first]
            kalman.allow_for_speed(states[first], measurements[first + 1], seconds)
        for row in range(first + 1, bounds[fragment + 1]):
            _copy(states[row - 1], states[row])
            kalman.predict(states[row], times[row] - times[row - 1], noise)
            kalman.correct(states[row], measurements[row], noise)
    return states


@kernel
def smooth_rows(times: Values, states: States, bounds: Indices, noise: Noise) -> None:
    """Apply the Rauch-Tung-Striebel smoother to the states of `filter_rows`, in place."""
    predicted = np.empty((4, 5))
    for fragment in range(len(bounds) - 1):
        for row in range(bounds[fragment + 1] - 2, bounds[fragment] - 1, -1):
            seconds = times[row + 1] - times[row]
            _copy(states[row], predicted)
            kalman.predict(predicted, seconds, noise)
            for axis in range(4):
                now, ahead, later = states[row, axis], predicted[axis], states[row + 1, axis]
                by_position, by_velocity, _ = _solve(
                    ahead[POSITION_VARIANCE],
                    ahead[COVARIANCE],
                    ahead[VELOCITY_VARIANCE],
                    later[POSITION] - ahead[POSITION],
                    later[VELOCITY] - ahead[VELOCITY],
                )
                by_velocity += seconds * by_position
                now[POSITION] += (
                    now[POSITION_VARIANCE] * by_position + now[COVARIANCE] * by_velocity
                )
                now[VELOCITY] += (
                    now[COVARIANCE] * by_position + now[VELOCITY_VARIANCE] * by_velocity
                )


@step
def _solve(a: float, b: float, c: float, x: float, y: float) -> tuple[float, float, float]:
    """The inverse of [[a, b], [b, c]] times (x, y), and the determinant."""
    determinant = a * c - b * b
    return (c * x - b * y) / determinant, (a * y - b * x) / determinant, determinant


@step
def _continuation_gain(predicted: Values, backward: Values) -> float:
    """How well a state that was filtered forwards agrees with one that was filtered backwards."""
    size, gain = kalman.object_size(predicted), 0.0
    for pair in range(2):
        squared_distance, volume = 0.0, 1.0
        for axis in range(2 * pair, 2 * pair + 2):
            ahead, behind = predicted[axis], backward[axis]
            position = behind[POSITION] - ahead[POSITION]
            velocity = -behind[VELOCITY] - ahead[VELOCITY]
            by_position, by_velocity, determinant = _solve(
                ahead[POSITION_VARIANCE] + behind[POSITION_VARIANCE],
                ahead[COVARIANCE] - behind[COVARIANCE],
                ahead[VELOCITY_VARIANCE] + behind[VELOCITY_VARIANCE],
                position,
                velocity,
            )
            squared_distance += position * by_position + velocity * by_velocity
            volume *= determinant / kalman.axis_unit(axis, size) ** 4
        gain += log_student(squared_distance, 4) - math.log(volume) / 2
    return gain


@kernel
def score_joins(
    ends: States,
    starts: States,
    end_times: Values,
    start_times: Values,
    labels: Indices,
    descriptors: Descriptors,
    later: Indices,
    spans: Indices,
    noise: Noise,
    same: float,
    other: float,
    columns: Indices,
    gains: NDArray[np.float64],
) -> None:
    """Fill `columns` and `gains` with the fragments that best continue each fragment.

    Args:
        ends: Each fragment's state at its last row.
        starts: Its state at its first row, filtered backwards in time.
        later: The fragments that may continue another, in order of their start.
        spans: (F, 2) the part of `later` that starts soon enough after each fragment's end.
    """
    predicted = np.empty((4, 5))
    for first in range(len(ends)):
        size = kalman.object_size(ends[first])
        speed = math.hypot(ends[first, 0, VELOCITY], ends[first, 1, VELOCITY])
        for second in later[spans[first, 0] : spans[first, 1]]:
            gap = start_times[second] - end_times[first]
            x = starts[second, 0, POSITION] - ends[first, 0, POSITION]
            y = starts[second, 1, POSITION] - ends[first, 1, POSITION]
            if max(abs(x), abs(y)) > _REACH * (size + (size + speed) * gap):
                continue
            _copy(ends[first], predicted)
            kalman.predict(predicted, gap, noise)
            gain = _continuation_gain(predicted, starts[second]) - _GAP_COST * gap
            gain += appearance_gain(descriptors[first], descriptors[second], same, other)
            gain -= 2 * OTHER_CLASS_COST * (labels[first] != labels[second])
            offer(columns[first], gains[first], second, gain)
