"""Matching one frame's detections to tracks, by motion, IoU, appearance and class.

A pair's gain is roughly the log-likelihood ratio of "the same object" to "a new object".
"""

import math

import numpy as np
from numpy.typing import NDArray

from boxwood.runtime.jit import kernel, step
from boxwood.tracking import kalman
from boxwood.tracking.appearance import Descriptors, appearance_gain
from boxwood.tracking.assignment import offer
from boxwood.tracking.kalman import POSITION, VELOCITY, Indices, Measurements, Noise, States, Values

_GATE = 6.0  # standard deviations
_FAST_REACH, _FAST_DRIFT = 0.8, 0.25  # a fast track's gate: in object sizes, plus per distance
_DEGREES_OF_FREEDOM = 4.0
_IOU_WEIGHT = 2.0
OTHER_CLASS_COST = 3.0
_MIN_APPEARANCE_GAIN = -5.0  # an appearance gain below this means a different object


@step
def log_student(squared_distance: float, dimensions: int) -> float:
    """The log of Student's t density, but for a constant. Detectors' errors have heavy tails."""
    return (
        -(_DEGREES_OF_FREEDOM + dimensions) / 2 * math.log1p(squared_distance / _DEGREES_OF_FREEDOM)
    )


@step
def _iou(state: Values, measurement: Values) -> float:
    intersection = 1.0
    for axis in range(2):
        first, second = math.exp(state[axis + 2, POSITION]), math.exp(measurement[axis + 2])
        overlap = (first + second) / 2 - abs(state[axis, POSITION] - measurement[axis])
        intersection *= max(min(overlap, first, second), 0.0)
    areas = kalman.object_size(state) ** 2 + math.exp(measurement[2] + measurement[3])
    return intersection / (areas - intersection)


@step
def _motion_gain(state: Values, measurement: Values, noise: Noise) -> float:
    size, gain = kalman.object_size(state), 0.0
    for pair in range(2):  # position and size are scored as independent
        squared_distance, volume = 0.0, 1.0
        for axis in range(2 * pair, 2 * pair + 2):
            variance = kalman.innovation_variance(state, axis, size, noise)
            squared_distance += (measurement[axis] - state[axis, POSITION]) ** 2 / variance
            volume *= variance / kalman.axis_unit(axis, size) ** 2
        gain += log_student(squared_distance, 2) - math.log(volume) / 2
    return gain


@kernel
def score_pairs(
    states: States,
    track_labels: Indices,
    track_descriptors: Descriptors,
    priors: Values,
    fast_seconds: Values,
    measurements: Measurements,
    labels: Indices,
    descriptors: Descriptors,
    order: Indices,
    noise: Noise,
    same: float,
    other: float,
    columns: Indices,
    gains: NDArray[np.float64],
) -> None:
    """Fill `columns` and `gains` with each track's best detections.

    Args:
        priors: (T,) added to each track's gains; minus infinity leaves the track out.
        fast_seconds: (T,) how long ago each fast track was seen; 0 for the others.
        order: The detections to consider, from left to right.
        same, other: As for `appearance_gain`.
    """
    for track in range(len(states)):
        if priors[track] == -np.inf:
            continue
        state = states[track]
        size = kalman.object_size(state)
        x, y = state[0, POSITION], state[1, POSITION]
        x_reach = _GATE * math.sqrt(kalman.innovation_variance(state, 0, size, noise))
        y_reach = _GATE * math.sqrt(kalman.innovation_variance(state, 1, size, noise))
        x_reach, y_reach = max(x_reach, size), max(y_reach, size)
        if fast_seconds[track] > 0:  # a tight gate, so it does not match the next object
            travelled = math.hypot(state[0, VELOCITY], state[1, VELOCITY]) * fast_seconds[track]
            reach = _FAST_REACH * size + _FAST_DRIFT * travelled
            x_reach, y_reach = min(x_reach, reach), min(y_reach, reach)
        for detection in order[_first_from(x - x_reach, measurements, order) :]:
            measurement = measurements[detection]
            if measurement[0] > x + x_reach:
                break
            if abs(measurement[1] - y) > y_reach:
                continue
            gain = priors[track] + _motion_gain(state, measurement, noise)
            gain += _IOU_WEIGHT * _iou(state, measurement)
            gain += appearance_gain(track_descriptors[track], descriptors[detection], same, other)
            gain -= OTHER_CLASS_COST * (labels[detection] != track_labels[track])
            offer(columns[track], gains[track], detection, gain)


@kernel
def score_overlaps(
    overlaps: Values,
    track_descriptors: Descriptors,
    descriptors: Descriptors,
    same: float,
    other: float,
    columns: Indices,
    gains: NDArray[np.float64],
) -> None:
    """Fill `columns` and `gains` with the positive (T, N) `overlaps` of similar-looking pairs."""
    for track in range(len(overlaps)):
        for detection in range(len(descriptors)):
            if overlaps[track, detection] <= 0:
                continue
            gain = appearance_gain(track_descriptors[track], descriptors[detection], same, other)
            if gain > _MIN_APPEARANCE_GAIN:
                offer(columns[track], gains[track], detection, overlaps[track, detection])


@step
def _first_from(x: float, measurements: Measurements, order: Indices) -> int:
    low, high = 0, len(order)
    while low < high:
        middle = (low + high) // 2
        if measurements[order[middle], 0] < x:
            low = middle + 1
        else:
            high = middle
    return low
