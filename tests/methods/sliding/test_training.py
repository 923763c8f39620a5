"""What training chooses from the labelled boxes and the time limit."""

import numpy as np
import pytest
from generated import QUICK, ground, scene
from PIL import Image, ImageDraw

import boxwood
from boxwood.data.dataset import Sample
from boxwood.errors import UsageError
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import Annotations


def painted_dataset(folder, count, paint):
    """A data set whose images have a left and a right half, each painted by `paint`."""
    rng, samples = np.random.default_rng(0), []
    for number in range(count):
        image = ground(rng, 192, 96)
        centres = rng.integers(-8, 9, (2, 2)) + np.array([[48, 48], [144, 48]])
        objects = [paint(ImageDraw.Draw(image), *centre, rng) for centre in centres.tolist()]
        image.save(path := folder / f"{number}.png")
        samples.append(
            Sample(path.name, path, *image.size, Annotations.of(*zip(*objects, strict=True)))
        )
    classes = "ab"[: max(sample.truth.labels.max() for sample in samples) + 1]
    data = boxwood.Dataset(folder, "made", tuple(classes), tuple(samples))
    return data.subset(samples[8:]), data.subset(samples[:8])


def test_left_and_right_arrows_are_told_apart_without_being_asked(tmp_path, model):
    def arrow(draw, x, y, rng):
        label, half = int(rng.integers(2)), int(rng.integers(16, 24))
        tip = half if label else -half
        draw.polygon([(x - tip, y - half), (x + tip, y), (x - tip, y + half)], "red")
        return (x - half, y - half, x + half + 1, y + half + 1), label

    train, test = painted_dataset(tmp_path, 32, arrow)
    trained = boxwood.train(train, "acf", **QUICK["acf"])
    assert (trained.settings.mirror, model.settings.mirror) == (False, True)
    assert boxwood.evaluate(trained, test).ap50 > 0.95


def test_a_class_of_wide_and_tall_boxes_gets_two_windows_and_tight_boxes(tmp_path):
    def bar(draw, x, y, rng):
        width, height = rng.permutation([rng.integers(28, 36), rng.integers(9, 15)]).tolist()
        draw.rectangle((x - width, y - height, x + width - 1, y + height - 1), "blue")
        return (x - width, y - height, x + width, y + height), 0

    train, test = painted_dataset(tmp_path, 48, bar)
    trained = boxwood.train(train, "acf", **QUICK["acf"])
    assert sorted(w.box[0] > w.box[1] for w in trained.backend.plan.windows) == [False, True]
    fits = [geometry.iou(s.truth.boxes, trained.detect(s.path).boxes).max(axis=1) for s in test]
    assert np.mean(fits) > 0.88


@pytest.mark.parametrize("method", ["acf", "hog-svm"])
def test_a_deadline_that_has_passed_still_gives_a_model(shapes, method):
    endless = {"stages": 10, "samples": 10**5} | ({"trees": 16384} if method == "acf" else {})
    trained = boxwood.train(shapes, method, minutes=1e-9, **endless)
    assert trained.classes == ("disc", "bar")
    if method == "acf":
        assert {len(window.classifier.forest) for window in trained.backend.models} == {16}


@pytest.mark.parametrize("minutes", [0, -1, float("nan")])
def test_minutes_must_be_positive(shapes, minutes):
    with pytest.raises(UsageError, match="minutes"):
        boxwood.train(shapes, "acf", minutes=minutes)


def test_a_lower_min_size_finds_objects_smaller_than_any_in_training(model_file):
    image, boxes = scene(np.random.default_rng(3))
    small, boxes = image.resize((80, 48), Image.Resampling.BOX), np.array(boxes) / 2

    def fits(**settings):
        found = boxwood.load(model_file, **settings).detect(small, threshold=0)
        return geometry.iou(boxes, found.boxes).max(axis=1, initial=0)

    assert fits().max() < 0.7 < fits(min_size=15).min()


def test_more_speed_passes_fewer_windows(model_file):
    rgb = np.vstack([scene(np.random.default_rng(seed))[0] for seed in range(8)])
    counts = [
        len(boxwood.load(model_file, speed=speed, overlap=1).detect(rgb, threshold=0))
        for speed in (0, 0.5, 0.9)
    ]
    assert counts[0] > counts[1] > counts[2]


def test_crosstalk_is_optional_and_finds_the_clear_objects_that_the_dense_scan_finds(model_file):
    model, dense = boxwood.load(model_file, crosstalk=True), boxwood.load(model_file)
    assert not dense.settings.crosstalk
    for seed in range(8):
        image, boxes = scene(np.random.default_rng(seed))
        expected = dense.detect(image).boxes
        hits = expected[geometry.iou(np.array(boxes), expected).argmax(axis=1)]
        assert geometry.iou(hits, model.detect(image).boxes).max(axis=1).min() > 0.9


def test_a_large_image_skips_its_smallest_objects_unless_min_size_asks_for_them(model_file):
    image, boxes = scene(np.random.default_rng(3))  # 0.015 megapixels

    def fit(image, boxes, **settings):
        found = boxwood.load(model_file, **settings).detect(image, threshold=0)
        return geometry.iou(np.array(boxes), found.boxes).max(axis=1, initial=0)

    assert fit(image, boxes, skip_octave_above=0.02).min() > 0.7
    assert fit(image, boxes, skip_octave_above=0.01).max() < 0.7
    assert fit(image, boxes, skip_octave_above=0.01, min_size=20).min() > 0.7
    assert fit(image.resize((320, 192)), np.multiply(boxes, 2), skip_octave_above=0.01).min() > 0.7
