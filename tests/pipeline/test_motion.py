"""Skipping the detector on still frames: what is skipped, and what must not be missed."""

import av
import numpy as np
import pytest
from PIL import Image
from videos import write_video

import boxwood
from boxwood.io.video.blocks import block_sums
from boxwood.pipeline.motion import MotionGate
from boxwood.structures.detections import Detections
from boxwood.structures.roi import RegionOfInterest
from boxwood.tracking.sequence import FrameDetections, track_frames
from boxwood.tracking.settings import TrackerSettings

_COLOURS = np.random.default_rng(0).integers(60, 200, (9, 12, 3), np.uint8)
SCENE = np.asarray(Image.fromarray(_COLOURS).resize((192, 144)), np.float32)
START = 30  # the frame in which an object appears


def film(path, *, noise=2, light=1.0, side=0, change=0, speed=0.0, count=70):
    """Noisy H.264. From `START`, a square that adds `change` moves `speed` pixels a frame."""
    rng, frames = np.random.default_rng(1), []
    for number in range(count):
        rgb = SCENE * light
        if number >= START:
            left = 20 + speed * (number - START)
            cover = np.minimum(np.arange(1, 193) - left, left + side - np.arange(192)).clip(0, 1)
            rgb[61 : 61 + side] += cover[:, None] * change
        rgb += noise * rng.standard_normal(rgb.shape[:2], np.float32)[..., None]
        frames.append(rgb.clip(0, 255).astype(np.uint8))
    write_video(path, frames)
    return path


def are_still(path, **roi):
    gate = MotionGate(RegionOfInterest.parse(**roi))
    return np.array([gate.is_still(frame) for frame in boxwood.read_video(path)])


@pytest.mark.parametrize("format", ["yuv420p", "yuvj422p", "yuv444p", "gray", "rgb24", "yuyv422"])
def test_block_sums_are_those_of_numpy(format):
    rgb = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)
    frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(format=format)
    planar = frame.reformat(format="yuv420p") if format in ("rgb24", "yuyv422") else frame
    for plane, sums in zip(planar.planes, block_sums(frame), strict=True):
        rows, columns = plane.height // 8, plane.width // 8
        samples = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)
        blocks = samples[: 8 * rows, : 8 * columns].reshape(rows, 8, columns, 8)
        assert (sums == blocks.sum(axis=(1, 3))).all()


@pytest.mark.parametrize(("noise", "light"), [(0, 1), (3, 1), (8, 1), (4, 0.1)])
def test_noise_and_compression_are_no_motion(tmp_path, noise, light):
    is_still = are_still(film(tmp_path / "a.mp4", noise=noise, light=light))
    assert not is_still[:5].any()
    assert is_still[15:].all()


@pytest.mark.parametrize(
    "mover",
    [
        {"side": 6, "change": 60, "speed": 2},
        {"side": 16, "change": 60, "speed": 0.25},
        {"side": 24, "change": 7, "speed": 2, "light": 0.1},
        {"side": 16, "change": (60, -30, 0), "speed": 2},
    ],
    ids=["small", "slow", "dark", "as bright as its background"],
)
def test_movers_keep_the_detector_running(tmp_path, mover):
    is_still = are_still(film(tmp_path / "a.mp4", **mover))
    assert is_still[START - 1]
    assert not is_still[START]
    assert is_still[START:].mean() < 0.2


def test_motion_outside_the_region_of_interest_does_not_count(tmp_path):
    path = film(tmp_path / "a.mp4", side=16, change=60, speed=2)
    assert are_still(path, ignore="0,50,192,100")[START:].all()
    assert are_still(path, regions="0,0,192,40")[START:].all()
    assert not are_still(path, regions="0,50,192,100")[START:].any()


@pytest.mark.parametrize("lookahead", [0, 6])
def test_a_still_scene_keeps_its_objects_whatever_the_last_detections_were(lookahead):
    """The last frame before the scene is skipped misses the object, and has a false positive."""

    def frames():
        for number in range(700):
            is_still, left = 30 <= number < 670, 4 * (min(number, 25) + max(number - 670, 0))
            box = (300, 0, 340, 80) if number == 29 else (left, 100, left + 40, 180)
            found = Detections.empty() if is_still else Detections([box], [0.9], [0])
            yield FrameDetections(found, number / 10, found.scores > 0, is_still=is_still)

    tracked = list(track_frames(frames(), TrackerSettings(lookahead=lookahead)))
    assert len(tracked) == 700
    assert {tuple(objects.ids) for objects in tracked[3:]} == {(1,)}
    assert tracked[400].found.boxes[0] == pytest.approx([100, 100, 140, 180], abs=1)


@pytest.mark.parametrize("lookahead", [0, 6])
def test_an_object_that_left_before_a_still_scene_does_not_lend_its_id(lookahead):
    """One walks off, and after a still minute another comes back the same way."""

    def frames():
        for number in range(660):
            left = 4 * min(number, 659 - number)
            is_seen = not 20 <= number < 640
            box = left, 100, left + 40, 180
            found = Detections([box], [0.9], [0]) if is_seen else Detections.empty()
            yield FrameDetections(found, number / 10, found.scores > 0, is_still=25 <= number < 640)

    tracked = list(track_frames(frames(), TrackerSettings(lookahead=lookahead)))
    assert [tracked[number].ids.tolist() for number in (15, 300, 650)] == [[1], [], [2]]
