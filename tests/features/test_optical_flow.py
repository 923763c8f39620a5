import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from boxwood.features.optical_flow import (
    FLOW_ZERO,
    FlowEstimator,
    brighten,
    camera_motion,
    with_flow,
)


def texture(seed, side):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(side, side)), 2)
    return (120 + 40 * noise / noise.std()).clip(0, 255)


def frame(x, y, pan=0, exposure=1.0):
    """A 40-pixel square at (x, y) of a 128-pixel frame, whose background is `pan` to the right."""
    grey = np.roll(texture(0, 128), pan, axis=1)
    grey[y : y + 40, x : x + 40] = texture(1, 40)
    return np.dstack([grey * exposure] * 3).round().astype(np.uint8)


@pytest.mark.parametrize("exposure", [1.0, 0.1])
@pytest.mark.parametrize("pan", [0, 2])
def test_flow_is_that_of_the_actor_against_the_background(pan, exposure):
    estimator = FlowEstimator()
    assert not estimator.update(frame(40, 40, 0, exposure)).any()
    flow = estimator.update(frame(43 + pan, 38, pan, exposure))
    assert np.median(flow[13:17, 13:17], axis=(0, 1)) == pytest.approx([3, -2], abs=0.5)
    assert np.abs(flow[25:30, 2:30]).max() < 0.4


def test_sensor_noise_is_not_motion():
    rng, estimator = np.random.default_rng(0), FlowEstimator()
    for _ in range(2):
        flow = estimator.update(rng.integers(8, 13, (128, 128, 3), np.uint8))
    assert np.abs(flow).mean() < 0.3


def test_camera_motion_ignores_an_actor():
    rows, columns = np.indices((32, 32))
    zoom = np.dstack([0.1 * columns - 1, 0.1 * rows + 2]).astype(np.float32)
    flow = zoom.copy()
    flow[4:20, 4:16] += 6
    np.testing.assert_allclose(camera_motion(flow), zoom, atol=0.02)


def test_brightening_undoes_exposure():
    bright, dark = brighten(frame(9, 9)), brighten(frame(9, 9, exposure=0.2))
    assert np.abs(bright.astype(int) - dark).mean() < 4


def test_black_video_has_no_flow():
    frames = np.stack([*with_flow(iter(np.zeros((3, 64, 64, 3), np.uint8)))])
    assert frames.shape == (3, 64, 64, 5)
    assert (frames[..., 3:] == FLOW_ZERO).all()


def test_the_host_programs_opencv_threads_are_restored():
    before = cv2.getNumThreads()
    cv2.setNumThreads(3)
    next(with_flow(iter([frame(9, 9)])))
    after = cv2.getNumThreads()
    cv2.setNumThreads(before)
    assert after == 3
