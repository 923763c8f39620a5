"""A constant-velocity Kalman filter for boxes, in seconds and object sizes.

A box is measured on four axes: the x and y of its centre, and the logarithms of its width and
height. The axes are independent, so each has a position, a velocity and a 2 x 2 covariance. The
acceleration is continuous white noise, which makes a step of any length exact.
"""

import math

import numpy as np
from numpy.typing import NDArray

from boxwood.runtime.jit import kernel, step
from boxwood.structures.detections import Boxes

Values = NDArray[np.float64]
Indices = NDArray[np.int64]
Measurements = NDArray[np.float64]  # (N, 4) x, y, log width, log height
States = NDArray[np.float64]  # (N, 4, 5) for each axis, the five values below
POSITION, VELOCITY, POSITION_VARIANCE, COVARIANCE, VELOCITY_VARIANCE = range(5)

Noise = NDArray[np.float64]  # (4, 3) for each axis, three standard deviations:
MEASUREMENT = 0  # of a detection, in object sizes
ACCELERATION = 1  # of the change of velocity in one second, in object sizes a second
MANOEUVRE = 2  # of a further such change, as a share of the speed

SETTLED_HITS = 3  # measurements, after which a velocity is known
FAST_STEP = 0.4  # object sizes per frame; above it, the nearest box may be another object

_FIRST_SPEED = 2.5, 2.5, 0.2, 0.2  # the deviation of a new object's velocity, in sizes a second
_TURNING = 0.1  # the share of the squared speed that adds process noise to every axis

# A fast object's velocity changes with the distance that it covers, by perspective and by bends.
_FAST_SPEED = 6.0  # sizes a second
_FAST_MANOEUVRE = 0.07  # as a share of the speed, for each object size

_ADAPTATION_RATES = 0.02, 0.04  # of MEASUREMENT and ACCELERATION, for each detection
_MEDIAN_INNOVATION = 0.6  # standard deviations
_SAME_SIGN_SHARE = 0.65  # not 0.5, since a detector's errors last for several frames
_MEASUREMENT_RANGE = 0.03, 0.3
_MIN_ACCELERATION, _MAX_ACCELERATION = (0.2, 0.2, 0.1, 0.1), 30.0

_SMALLEST_SIDE = 1e-3  # pixels; keeps the logarithm of an empty box finite


def initial_noise() -> Noise:
    """The initial noise, which `adapt` then fits to the sequence."""
    position, size = (0.12, 0.6, 0.15), (0.12, 0.15, 0.0)
    return np.array([position, position, size, size])


@kernel
def to_measurements(boxes: Boxes) -> Measurements:
    """Convert (N, 4) x0, y0, x1, y1."""
    measurements = np.empty((len(boxes), 4))
    for row in range(len(boxes)):
        for axis in range(2):
            start, stop = boxes[row, axis], boxes[row, axis + 2]
            measurements[row, axis] = (start + stop) / 2
            measurements[row, axis + 2] = math.log(max(stop - start, _SMALLEST_SIDE))
    return measurements


def to_boxes(measurements: Measurements) -> Boxes:
    """The inverse of `to_measurements`."""
    centres, half_sizes = measurements[:, :2], np.exp(measurements[:, 2:]) / 2
    return np.concatenate([centres - half_sizes, centres + half_sizes], axis=1)


def are_fast(first: Measurements, last: Measurements, frames: Indices) -> NDArray[np.bool_]:
    """Whether objects that went from (..., 4) `first` to `last` in so many frames are fast."""
    distances = np.hypot(last[..., 0] - first[..., 0], last[..., 1] - first[..., 1])
    return np.asarray(distances > FAST_STEP * frames * np.exp((last[..., 2] + last[..., 3]) / 2))


@step
def object_size(state: Values) -> float:
    """The geometric mean of the width and the height of a (4, 5) state, in pixels."""
    return math.exp((state[2, POSITION] + state[3, POSITION]) / 2)


@step
def axis_unit(axis: int, size: float) -> float:
    """One object size on an axis. The logarithmic axes are already relative."""
    return size if axis < 2 else 1.0


@step
def initiate(state: Values, measurement: Values, noise: Noise) -> None:
    """Set a (4, 5) state from an object's first measurement."""
    size = math.exp((measurement[2] + measurement[3]) / 2)
    for axis in range(4):
        unit = axis_unit(axis, size)
        state[axis, POSITION] = measurement[axis]
        state[axis, VELOCITY] = state[axis, COVARIANCE] = 0.0
        state[axis, POSITION_VARIANCE] = (noise[axis, MEASUREMENT] * unit) ** 2
        state[axis, VELOCITY_VARIANCE] = (_FIRST_SPEED[axis] * unit) ** 2


@step
def allow_for_speed(state: Values, second: Values, seconds: float) -> None:
    """Widen a new state's velocity if the second measurement shows a fast object, in place."""
    size = object_size(state)
    distance = math.hypot(second[0] - state[0, POSITION], second[1] - state[1, POSITION])
    if distance > size * max(FAST_STEP, _FIRST_SPEED[0] * seconds / 2):
        for axis in range(2):
            state[axis, VELOCITY] = (second[axis] - state[axis, POSITION]) / seconds
            state[axis, VELOCITY_VARIANCE] += (distance / seconds) ** 2


@step
def predict(state: Values, seconds: float, noise: Noise) -> None:
    """Advance a (4, 5) state in place."""
    size = object_size(state)
    squared_speed = state[0, VELOCITY] ** 2 + state[1, VELOCITY] ** 2
    fast_manoeuvre = _FAST_MANOEUVRE**2 * max(math.sqrt(squared_speed) / size - _FAST_SPEED, 0.0)
    for axis in range(4):
        moving = state[axis, VELOCITY] ** 2 + _TURNING * squared_speed
        added = (noise[axis, ACCELERATION] * axis_unit(axis, size)) ** 2 * seconds
        added += noise[axis, MANOEUVRE] ** 2 * moving * seconds
        if axis < 2:
            added += fast_manoeuvre * moving * seconds
        covariance, velocity_variance = state[axis, COVARIANCE], state[axis, VELOCITY_VARIANCE]
        state[axis, POSITION] += seconds * state[axis, VELOCITY]
        state[axis, POSITION_VARIANCE] += seconds * (
            2 * covariance + seconds * (velocity_variance + added / 3)
        )
        state[axis, COVARIANCE] += seconds * (velocity_variance + added / 2)
        state[axis, VELOCITY_VARIANCE] += added


@step
def innovation_variance(state: Values, axis: int, size: float, noise: Noise) -> float:
    """The variance of the difference between a detection and the predicted position."""
    measurement_variance = (noise[axis, MEASUREMENT] * axis_unit(axis, size)) ** 2
    return state[axis, POSITION_VARIANCE] + measurement_variance  # type: ignore[no-any-return]


@step
def correct(state: Values, measurement: Values, noise: Noise) -> None:
    """Update a (4, 5) state with a measurement, in place."""
    size = object_size(state)
    for axis in range(4):
        variance = innovation_variance(state, axis, size, noise)
        innovation = measurement[axis] - state[axis, POSITION]
        position_gain = state[axis, POSITION_VARIANCE] / variance
        velocity_gain = state[axis, COVARIANCE] / variance
        state[axis, POSITION] += position_gain * innovation
        state[axis, VELOCITY] += velocity_gain * innovation
        state[axis, VELOCITY_VARIANCE] -= velocity_gain * state[axis, COVARIANCE]
        state[axis, COVARIANCE] *= 1 - position_gain
        state[axis, POSITION_VARIANCE] *= 1 - position_gain


@step
def adapt(noise: Noise, axis: int, innovation: float, previous: float) -> None:
    """Move an axis's noise one step towards that of the scene, in place.

    A filter with the right noise has innovations, in standard deviations, of the expected size and
    of random signs. Larger ones show a noisier detector; runs of one sign show that it lags.
    """
    is_large, is_lagging = abs(innovation) > _MEDIAN_INNOVATION, innovation * previous > 0
    measurement, acceleration = noise[axis, MEASUREMENT], noise[axis, ACCELERATION]
    measurement *= math.exp(_ADAPTATION_RATES[0] * (is_large - 0.5))
    acceleration *= math.exp(_ADAPTATION_RATES[1] * (is_lagging - _SAME_SIGN_SHARE))
    noise[axis, MEASUREMENT] = min(max(measurement, _MEASUREMENT_RANGE[0]), _MEASUREMENT_RANGE[1])
    noise[axis, ACCELERATION] = min(max(acceleration, _MIN_ACCELERATION[axis]), _MAX_ACCELERATION)


@kernel
def initial_states(measurements: Measurements, noise: Noise) -> States:
    """The states of new tracks."""
    states = np.empty((len(measurements), 4, 5))
    for row in range(len(measurements)):
        initiate(states[row], measurements[row], noise)
    return states


@kernel
def predict_all(states: States, seconds: float, noise: Noise) -> None:
    """Advance every state in place."""
    for state in states:
        predict(state, seconds, noise)


@kernel
def correct_matched(
    states: States,
    innovations: Values,
    hits: Indices,
    matches: Indices,
    measurements: Measurements,
    noise: Noise,
) -> None:
    """Update each state that has a measurement, count its hit, and adapt the noise; in place.

    Args:
        innovations: (T, 4) of each track's last match, in standard deviations.
        matches: (T,) rows of `measurements`; negative for none.
    """
    for track in range(len(states)):
        if matches[track] < 0:
            continue
        state, measurement = states[track], measurements[matches[track]]
        size = object_size(state)
        for axis in range(4):
            deviation = math.sqrt(innovation_variance(state, axis, size, noise))
            innovation = (measurement[axis] - state[axis, POSITION]) / deviation
            if hits[track] >= SETTLED_HITS:
                adapt(noise, axis, innovation, innovations[track, axis])
            innovations[track, axis] = innovation
        correct(state, measurement, noise)
        hits[track] += 1
