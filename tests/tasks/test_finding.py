"""Thresholds and tiles from unlabelled images, with a detector whose answers are known."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from videos import write_video

import boxwood
from boxwood.errors import UsageError
from boxwood.learning.calibration import PlattScaling, logit
from boxwood.learning.name_thresholds import Verdict, choose_thresholds
from boxwood.models.card import ModelCard
from boxwood.models.detector import Detector
from boxwood.models.zero_shot import (
    Patches,
    ZeroShotBackend,
    ZeroShotSettings,
    best_class_detections,
)
from boxwood.structures.detections import Detections
from boxwood.tasks.finding import fit_to_images, pair_classes


def choose(*images):
    """For one class, from the scores in each image."""
    found = [
        Detections(np.zeros((len(one), 4)), np.array(one), np.zeros(len(one), int))
        for one in images
    ]
    return choose_thresholds(found, 1)[0]


@pytest.mark.parametrize("level", [0.3, 0.5, 0.9])
def test_the_threshold_parts_objects_from_clutter_at_any_level(level):
    chosen = choose(*[level * np.array([1, 0.4, 0.12, 0.1, 0.08, 0.07])] * 20)
    assert chosen.verdict is Verdict.FOUND
    assert 0.12 * level < chosen.threshold < 0.4 * level
    assert 0 < chosen.doubtful < chosen.threshold


@pytest.mark.parametrize("images", [[], [[]], [[0.09]], [[0.2], *[[0.08, 0.05]] * 40]])
def test_noise_gives_nothing(images):
    chosen = choose(*images)
    assert chosen.verdict is Verdict.ABSENT
    assert chosen.doubtful > 0.2


def test_a_rare_object_is_kept_and_weak_scores_are_unsure():
    rare = choose([0.4], *[[0.03]] * 60)
    assert (rare.verdict, rare.threshold) == (Verdict.UNSURE, 0.3)
    assert choose(*[[0.18]] * 20).verdict is Verdict.UNSURE
    assert choose([0.18]).verdict is Verdict.FOUND


def test_a_part_and_a_group_rank_below_a_separate_object():
    boxes = np.array([[10, 10, 30, 30], [12, 12, 18, 18], [0, 0, 60, 60], [70, 70, 90, 90.0]])
    found = best_class_detections(boxes, np.array([[0], [-0.1], [-0.2], [-0.5]]))
    assert found.scores.tolist() == pytest.approx([0, -1.1, -1.2, -0.5])


class Squares:
    """An image tower that scores squares by brightness, and misses those under 3% of its view."""

    calls = 0

    def __call__(self, rgb):
        self.calls += 1
        boxes, scores = [[0, 0, 4, 4]], [0.02]
        for rows, columns in ndimage.find_objects(ndimage.label(rgb[..., 0] > 20)[0]):
            if rows.stop - rows.start > 0.03 * max(rgb.shape):
                boxes.append([columns.start, rows.start, columns.stop, rows.stop])
                scores.append(rgb[rows, columns].mean() / 255)
        embeddings = np.column_stack([logit(np.array(scores)), np.full(len(scores), -9)])
        ones = np.ones(len(scores))
        return Patches(np.array(boxes, float), embeddings, 0 * ones, ones)


@pytest.fixture
def detector():
    card = ModelCard("squares", ("square", "forklift"), (PlattScaling(threshold=0.15),) * 2)
    return Detector(ZeroShotBackend(Squares(), np.eye(2), ZeroShotSettings()), card)


def squares(*scores, size=(128, 96), side=16):
    rgb = np.zeros((size[1], size[0], 3), np.uint8)
    for number, score in enumerate(scores):
        rgb[32 : 32 + side, (2 * number + 1) * side :][:, :side] = 255 * score
    return rgb


def test_detect_fits_thresholds_and_sees_each_image_once(detector, tmp_path, caplog):
    for number in range(5):
        Image.fromarray(squares(0.4 + number / 100, 0.12)).save(tmp_path / f"{number}.png")
    (tmp_path / "broken.png").write_bytes(b"no image")
    run = boxwood.detect(tmp_path, detector).finish()
    assert run.counts == {"square": 10, "forklift": 0}
    assert (detector.backend.embed_image.calls, len(run.failures)) == (5, 1)
    assert "sees no 'forklift'" in caplog.text
    assert "boxwood studio" in caplog.text
    assert boxwood.detect(tmp_path, detector, threshold=0.2).finish().counts["square"] == 5


def test_a_video_is_sampled_to_its_end(detector, tmp_path):
    write_video(tmp_path / "late.mp4", [squares()] * 100 + [squares(0.26)] * 20)
    assert boxwood.detect(tmp_path / "late.mp4", detector).finish().counts["square"] == 20
    assert boxwood.track(tmp_path / "late.mp4", detector).finish().tracks == 1


@pytest.mark.parametrize(("side", "tile"), [(100, None), (44, 1152), (24, 640)])
def test_tiles_are_as_large_as_the_objects_allow(detector, side, tile):
    image = squares(0.6, 0.6, size=(1920, 1080), side=side)
    fitted, chosen = fit_to_images(detector, [image])
    assert (fitted.settings.tile, chosen[0].verdict) == (tile, Verdict.FOUND)
    assert len(fitted.detect(image)) == 2


def test_names_pair_with_classes_by_name_and_then_in_order(shapes):
    data = boxwood.read_dataset(shapes)
    first, second = data.classes
    assert pair_classes(["coin", "rod"], data) == (first, second)
    assert pair_classes(["rod", first.upper()], data) == (second, first)
    with pytest.raises(UsageError, match="has 2 classes"):
        pair_classes(["a", "b", "c"], data)
