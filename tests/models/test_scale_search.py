"""Searching large images, with a stand-in for a network whose answers are known."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy import ndimage
from videos import write_video

from boxwood.errors import PictureError
from boxwood.io.images import Frame, as_lazy
from boxwood.io.video.reader import read_video, with_references
from boxwood.models.letterbox import Letterbox
from boxwood.models.scale_search import TrainedScale
from boxwood.models.settings import DetectorSettings
from boxwood.models.tiling import predict_tiled
from boxwood.runtime.threads import ordered_map
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Detections
from boxwood.structures.tiling import Tiling

SCALE = TrainedScale(scale=1.0, sizes=(40.0,), largest=48.0)


@dataclass
class SquareDetector:
    """Finds white rectangles, or parts of them, that have 28 to 70 pixels in its input."""

    settings: DetectorSettings = field(default_factory=DetectorSettings)
    trained_scale: TrainedScale | None = SCALE
    passes: int = 0
    letterbox = Letterbox(256, 192)
    tiling = Tiling()

    def predict(self, rgb, size_range):
        self.passes += 1
        framed, back = self.letterbox.apply(rgb)
        slices = ndimage.find_objects(ndimage.label(framed[..., 0] > 127)[0])
        boxes = np.reshape([(x.start, y.start, x.stop, y.stop) for y, x in slices], (-1, 4))
        boxes = boxes[np.abs(geometry.longer_sides(boxes) - 49) <= 21]
        return Detections(back.apply_to_boxes(boxes), np.ones(len(boxes)), np.zeros(len(boxes)))

    def export(self):
        return {}, {}


def make_image(width, height, side, count, seed=0):
    """Up to `count` squares of about this side, and their boxes."""
    rng, rgb, boxes = np.random.default_rng(seed), np.zeros((height, width, 3), np.uint8), []
    for size in (side * rng.uniform(0.85, 1.2, count)).astype(int):
        x, y, gap = rng.integers(width - size), rng.integers(height - size), side // 4
        if not rgb[max(y - gap, 0) : y + size + gap, max(x - gap, 0) : x + size + gap].any():
            rgb[y : y + size, x : x + size] = 255
            boxes.append((x, y, x + size, y + size))
    return rgb, np.array(boxes, float)


def uncalibrated(found):
    return found


def search(backend, rgb):
    return predict_tiled(backend, rgb, uncalibrated)


def as_video(images):
    """At 10 frames a second, so every fifth is a reference frame."""
    return list(with_references(Frame(n, n / 10, rgb.copy) for n, rgb in enumerate(images)))


def count_objects(backend, frames, threads=1):
    return list(ordered_map(lambda frame: len(search(backend, as_lazy(frame))), frames, threads))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("width", "height", "side", "count"),
    [
        (1024, 768, 40, 150),
        (1024, 768, 80, 40),
        (512, 384, 40, 40),
        (2000, 150, 40, 40),
        (700, 1100, 40, 1),
    ],
)
def test_every_object_is_found_once(width, height, side, count, seed):
    rgb, boxes = make_image(width, height, side, count, seed)
    found = search(SquareDetector(), rgb)
    assert len(found) == len(boxes)
    assert geometry.iou(boxes, found.boxes).max(axis=1).min() > 0.8


@pytest.mark.parametrize(("count", "passes"), [(8, 1), (1, 2), (0, 5)])
def test_an_enlarged_scene_is_not_tiled(count, passes):
    backend, (rgb, boxes) = SquareDetector(), make_image(1024, 768, 160, count)
    assert len(search(backend, rgb)) == len(boxes)
    assert backend.passes == passes


@pytest.mark.parametrize(
    ("backend", "size"),
    [
        (SquareDetector(), (320, 240)),
        (SquareDetector(DetectorSettings(tile=0)), (1024, 768)),
        (SquareDetector(trained_scale=None), (1024, 768)),
    ],
)
def test_usual_sizes_tile_0_and_files_without_a_scale_take_one_pass(backend, size):
    search(backend, make_image(*size, 20, 30)[0])
    assert backend.passes == 1


EMPTY = np.zeros((384, 512, 3), np.uint8)
SMALL, SMALL_BOXES = make_image(512, 384, 40, 12)


def test_a_video_is_probed_only_on_its_reference_frames():
    backend, single = SquareDetector(), SquareDetector()
    search(single, EMPTY)
    assert count_objects(backend, as_video([EMPTY] * 10)) == [0] * 10
    assert backend.passes == 2 * single.passes + 8


@pytest.mark.parametrize("order", [1, -1], ids=["forwards", "backwards"])
@pytest.mark.parametrize("threads", [1, 3])
def test_small_objects_that_enter_a_scene_are_found_from_the_next_reference_frame(threads, order):
    frames = as_video([EMPTY] * 2 + [SMALL] * 8 + [EMPTY] + [SMALL] * 3)
    counts = count_objects(SquareDetector(), frames[::order], threads)[::order]
    assert counts == [0] * 5 + [len(SMALL_BOXES)] * 5 + [0] + [len(SMALL_BOXES)] * 3


def test_a_cut_is_searched_at_once():
    counts = count_objects(SquareDetector(), as_video([EMPTY + 100] * 2 + [SMALL] * 2))
    assert counts == [0, 0, len(SMALL_BOXES), len(SMALL_BOXES)]


def test_an_unreadable_reference_frame_costs_no_other_frame():
    def fail():
        raise PictureError("is damaged")

    _, frame = with_references([Frame(0, 0.0, fail), Frame(1, 0.1, SMALL.copy)])
    assert count_objects(SquareDetector(), [frame]) == [len(SMALL_BOXES)]


def test_tiles_are_cut_from_a_frame_that_the_decoder_scaled(tmp_path):
    rgb, boxes = make_image(1030, 770, 80, 40)
    backend = SquareDetector(trained_scale=TrainedScale(0.5, (40.0,), 48.0))
    for frame in read_video(write_video(tmp_path / "a.mp4", [rgb] * 2)):
        found = search(backend, as_lazy(frame))
        assert len(found) == len(boxes)
        assert geometry.iou(boxes, found.boxes).max(axis=1).min() > 0.9
