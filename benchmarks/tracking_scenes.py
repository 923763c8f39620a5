"""Generated sequences for the tracker, and detections with a real detector's faults."""

import numpy as np

from boxwood.structures import boxes as geometry
from boxwood.structures.tracks import Tracks


def drive(seed, seconds=35, rate=10):
    """Pedestrians and parked cars, from a car that speeds up, slows down, turns and pitches."""
    rng = np.random.default_rng(seed)
    times = np.arange(seconds * rate) / rate
    speed = 5 + 4 * np.sin(times / 5 + rng.uniform(0, 6))  # metres a second
    yaw = np.cumsum(0.4 * np.sin(times / 3 + rng.uniform(0, 6)) ** 7) / rate
    forward = np.c_[np.sin(yaw), np.cos(yaw)]
    right = np.c_[np.cos(yaw), -np.sin(yaw)]
    path = np.cumsum(forward * speed[:, None], axis=0) / rate
    near = rng.integers(0, len(times), 60)
    is_car = rng.random(60) < 0.3
    places = path[near] + right[near] * (rng.uniform(3, 8, 60) * rng.choice([-1, 1], 60))[:, None]
    velocities = forward[near] * (rng.normal(0, 1.1, 60) * ~is_car)[:, None]
    extents = np.where(is_car[:, None], (2.4, 1.5), (0.65, 1.75))  # metres
    for frame, time in enumerate(times):
        offsets = places + velocities * (time - times[near, None]) - path[frame]
        depth = np.maximum(offsets @ forward[frame], 0.1)
        scale = 720 / depth[:, None]
        centres = np.c_[offsets @ right[frame], 1.6 - extents[:, 1] / 2] * scale
        centres += 620, 180 + 3 * np.sin(7 * time)
        ids = np.flatnonzero((depth > 4) & (depth < 35) & (abs(centres[:, 0] - 620) < 600))
        yield ids, geometry.from_centres(centres, extents * scale)[ids]


def conveyor(seed, seconds=20, rate=10):
    """Equal parts, which move by most of their own length in each frame."""
    rng = np.random.default_rng(seed)
    starts = np.c_[-np.cumsum(rng.uniform(50, 130, 80)), rng.uniform(100, 220, 80)]
    for frame in range(seconds * rate):
        centres = starts + np.array([300 * frame / rate, 0])
        ids = np.flatnonzero(abs(centres[:, 0] - 320) < 300)
        yield ids, geometry.from_centres(centres[ids], np.array([40.0, 40.0]))


def crowd(seed, objects=50, frames=300, rate=25):
    """People who wander over a square, whose area grows with their number."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, 150 * np.sqrt(objects), (objects, 2))
    velocities = rng.normal(0, 35, (objects, 2))
    for _ in range(frames):
        velocities += rng.normal(0, 15 / np.sqrt(rate), (objects, 2))
        centres += velocities / rate
        yield np.arange(objects), geometry.from_centres(centres, np.array([30.0, 75.0]))


def with_detections(scene, seed):
    """The true tracks, and each frame's boxes and scores: noisy, occluded, missed and false."""
    rng = np.random.default_rng(seed)
    errors, is_missed = np.zeros((1000, 4)), np.zeros(1000, bool)
    rows, detections = [], []
    for frame, (ids, boxes) in enumerate(scene):
        rows.append((np.full(len(ids), frame), ids, boxes))
        errors = 0.5 * errors + rng.normal(0, (0.06, 0.03, 0.1, 0.05), errors.shape)
        is_missed = rng.random(1000) < np.where(is_missed, 0.6, 0.06)
        is_behind = boxes[:, None, 3] < boxes[:, 3]
        hidden = (geometry.ioa(boxes, boxes) * is_behind).max(axis=1, initial=0)
        found = geometry.decode_deltas(errors[ids], boxes)[(hidden < 0.6) & ~is_missed[ids]]
        copied = boxes[rng.random(len(boxes)) < 0.06]
        false = geometry.decode_deltas(rng.normal(0, (3, 0.5, 0.2, 0.2), copied.shape), copied)
        scores = np.append(rng.beta(6, 1, len(found)), rng.beta(1, 2, len(false)))
        detections.append((np.vstack([found, false]), 0.5 + scores / 2))
    return Tracks(*map(np.concatenate, zip(*rows, strict=True))), detections


def car_park(seed, seconds=30, rate=10):
    """Ten parked cars, and now and then one that brakes, swerves and speeds past them."""
    rng = np.random.default_rng(seed)
    parked = np.c_[60 + 70 * np.arange(10), np.full(10, 40)]
    starts, speeds = rng.uniform(0, seconds, 16), rng.uniform(150, 450, 16)
    for frame in range(seconds * rate):
        time = frame / rate - starts
        moving = np.c_[speeds * (time + 0.3 * np.sin(2 * time)), 250 + 80 * np.sin(time + starts)]
        centres = np.vstack([parked, moving])
        ids = np.flatnonzero((centres[:, 0] > 0) & (centres[:, 0] < 800))
        yield ids, geometry.from_centres(centres[ids], np.array([55.0, 35.0]))
