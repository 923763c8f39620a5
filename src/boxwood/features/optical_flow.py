"""Brightness normalisation, and the optical flow of what moves in front of the camera.

Kroeger et al., "Fast Optical Flow using Dense Inverse Search", 2016; Wang and Schmid, "Action
Recognition with Improved Trajectories", 2013, for the removal of camera motion.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from boxwood.io.images import Rgb
from boxwood.runtime.extras import require_extra
from boxwood.runtime.threads import ONE_OPENCV_THREAD

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]

FLOW_STRIDE = 4  # pixels a side of a cell of the flow field
FLOW_UNITS = 128  # flow is measured in this many parts of the frame's side, whatever its size
FLOW_ZERO, FLOW_LEVELS = 128, 32  # a byte holds FLOW_ZERO + FLOW_LEVELS * asinh(flow)

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BLUR = 0.7  # the sigma of the denoising Gaussian, in pixels or cells
_NOISE_MARGIN = 2.5  # flow is halved where it cuts the warp error by this many medians
_MIN_NOISE = 0.25  # grey levels
_SMOOTHNESS = 40.0  # twice OpenCV's
_CAMERA_SHARE = 0.05  # of the camera's motion is kept, as it may be a conveyor belt's
_REWEIGHTINGS = 4


def brighten(frame: NDArray[np.uint8 | np.float32]) -> Bytes:
    """Map the mean level to mid-grey and compress highlights, so that exposure hardly matters."""
    levels = frame.astype(np.float32)
    return np.asarray(255 * levels / (levels + levels.mean() + 1), np.uint8)


def with_flow(frames: Iterator[Rgb]) -> Iterator[Bytes]:
    """(H, W, 5) bytes for each frame: brightened RGB, and the x and y flow since the frame before.

    The flow of the first frame is zero.
    """
    estimator = FlowEstimator()
    for frame in frames:
        with ONE_OPENCV_THREAD:
            levels = FLOW_ZERO + FLOW_LEVELS * np.arcsinh(estimator.update(frame))
        cells = levels.round().clip(0, 255).astype(np.uint8)
        pixels = cells.repeat(FLOW_STRIDE, axis=0).repeat(FLOW_STRIDE, axis=1)
        yield np.dstack([brighten(frame), pixels])


class FlowEstimator:
    """DIS flow between consecutive frames, less the camera's motion and the sensor's noise."""

    def __init__(self) -> None:
        require_extra("opencv", "Optical flow")
        import cv2

        self._dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._dis.setFinestScale(0)  # at half size, a distant person's limbs are lost
        self._dis.setVariationalRefinementIterations(3)
        self._dis.setVariationalRefinementAlpha(_SMOOTHNESS)
        self._previous: Bytes | None = None

    def update(self, frame: Rgb) -> Floats:
        """(H / FLOW_STRIDE, W / FLOW_STRIDE, 2) x and y flow since the last call, in FLOW_UNITS."""
        import cv2

        height, width = frame.shape[:2]
        grey = brighten(np.asarray(cv2.GaussianBlur(frame @ _LUMA, (0, 0), _BLUR), np.float32))
        previous, self._previous = self._previous, grey
        if previous is None:
            return np.zeros((height // FLOW_STRIDE, width // FLOW_STRIDE, 2), np.float32)

        dense = np.asarray(self._dis.calc(previous, grey, None), np.float32)  # type: ignore[call-overload]
        flow = _to_cells(dense)
        camera = camera_motion(flow)
        dense_camera = np.asarray(cv2.resize(camera, (width, height)), np.float32)
        # In flat regions any flow fits, so weight it by how much it lowers the camera's warp error.
        error = _warp_error(previous, grey, dense_camera)
        gain = (error - _warp_error(previous, grey, dense)).clip(min=0)[..., None]
        noise = _NOISE_MARGIN * np.median(error) + _MIN_NOISE
        motion = (flow - camera) * gain / (gain + noise) + _CAMERA_SHARE * camera
        return np.asarray(motion * FLOW_UNITS / (width, height), np.float32)


def camera_motion(flow: Floats) -> Floats:
    """The affine flow that fits most of an (H, W, 2) field, by reweighted least squares."""
    rows, columns = np.indices(flow.shape[:2]).reshape(2, -1)
    basis = np.stack([np.ones(len(rows)), rows, columns], axis=1)
    vectors = flow.reshape(-1, 2)
    fitted = np.median(vectors, axis=0)
    for _ in range(_REWEIGHTINGS):
        errors = np.square(vectors - fitted).sum(axis=1)
        weighted = basis.T / np.square(1 + errors / (np.median(errors) + 1e-3))
        fitted = basis @ np.linalg.solve(weighted @ basis, weighted @ vectors)
    return np.asarray(fitted.reshape(flow.shape), np.float32)


def _warp_error(first: Bytes, second: Bytes, flow: Floats) -> Floats:
    """Each cell's mean absolute difference between two frames, once `flow` is undone."""
    import cv2

    rows, columns = np.indices(first.shape, np.float32)
    x, y = columns + flow[..., 0], rows + flow[..., 1]
    warped = cv2.remap(
        second.astype(np.float32), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    difference = np.asarray(warped - first, np.float32)
    difference -= np.median(difference[::FLOW_STRIDE, ::FLOW_STRIDE])  # flicker
    return np.asarray(cv2.GaussianBlur(_to_cells(np.abs(difference)), (0, 0), _BLUR), np.float32)


def _to_cells(pixels: Floats) -> Floats:
    import cv2

    size = pixels.shape[1] // FLOW_STRIDE, pixels.shape[0] // FLOW_STRIDE
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.float32)
