"""The built-in model finds people."""

import numpy as np
import pytest
from generated import ground
from PIL import Image, ImageDraw, ImageFilter

import boxwood
from boxwood.methods.sliding.greyscale import is_greyscale
from boxwood.metrics import match
from boxwood.structures.boxes import iou


def draw_pedestrian(image, centre, top, height):
    """Draw an upright figure with a head, a coat, arms and legs, and return its box."""

    def at(*points):
        return [(centre + x * height, top + y * height) for x, y in points]

    draw = ImageDraw.Draw(image)
    draw.ellipse(at((-0.055, 0), (0.055, 0.14)), (70, 50, 40))
    draw.polygon(
        at((-0.04, 0.13), (0.04, 0.13), (0.14, 0.2), (0.11, 0.55), (-0.11, 0.55), (-0.14, 0.2)),
        (30, 30, 50),
    )
    for side in -1, 1:
        draw.line(at((side * 0.12, 0.2), (side * 0.15, 0.52)), (30, 30, 50), round(0.055 * height))
        draw.line(at((side * 0.055, 0.52), (side * 0.08, 1)), (25, 30, 45), round(0.085 * height))
    return centre - 0.2 * height, top, centre + 0.2 * height, top + height


@pytest.mark.parametrize("height", [56, 120, 200])
def test_it_finds_a_drawn_pedestrian_and_nothing_in_the_empty_scene(height):
    people = boxwood.load("people")
    image = ground(np.random.default_rng(0), 320, 280).filter(ImageFilter.GaussianBlur(8))
    assert len(people.detect(image)) == 0
    box = draw_pedestrian(image, 140, 40, height)
    found = people.detect(image.filter(ImageFilter.GaussianBlur(1)))
    assert len(found) == 1
    assert iou(found.boxes, np.array([box]))[0, 0] > 0.6


def test_it_holds_its_score_on_penn_fudan(shared_data):
    data = boxwood.read_dataset(shared_data / "pennfudan")
    assert boxwood.evaluate(boxwood.load("people"), data).ap50 > 0.75


def test_small_people_are_found_in_a_large_image_only_on_request():
    image = ground(np.random.default_rng(0), 320, 280).filter(ImageFilter.GaussianBlur(8))
    image = image.resize((1920, 1080))
    box = np.array([draw_pedestrian(image, 140, 40, 60)])
    assert len(boxwood.load("people").detect(image)) == 0
    assert iou(boxwood.load("people", min_size=50).detect(image).boxes, box).max() > 0.6


def test_it_finds_most_of_penn_fudan_in_greyscale(shared_data):
    samples = list(boxwood.read_dataset(shared_data / "pennfudan"))[::2]
    people = boxwood.load("people")
    found = [people.detect(Image.fromarray(sample.read()).convert("L")) for sample in samples]
    matches = match([sample.truth for sample in samples], found, 1)
    assert matches.hits.sum() > 0.55 * matches.objects.sum()
    assert matches.hits.mean() > 0.55


def test_a_saved_copy_keeps_the_trees_for_greyscale(tmp_path):
    image = ground(np.random.default_rng(0), 320, 280).filter(ImageFilter.GaussianBlur(8))
    box = np.array([draw_pedestrian(image, 140, 40, 120)])
    grey, people = image.filter(ImageFilter.GaussianBlur(1)).convert("L"), boxwood.load("people")
    people.save(tmp_path / "copy.boxwood")
    found = people.detect(grey, threshold=0)
    by_copy = boxwood.load(tmp_path / "copy.boxwood").detect(grey, threshold=0)
    assert iou(found.boxes[:1], box).max() > 0.6
    assert by_copy.scores.tolist() == found.scores.tolist()


@pytest.mark.parametrize("size", [(1, 1), (30, 20), (641, 479)])
def test_a_night_camera_is_greyscale_despite_chroma_noise_and_a_red_time_stamp(size):
    rng, (width, height) = np.random.default_rng(0), size
    rgb = np.uint8(
        rng.integers(2, 253, (height, width, 1)) + rng.integers(-2, 3, (height, width, 3))
    )
    rgb[: height // 10, : width // 3] = 255, 0, 0
    assert is_greyscale(rgb)
    rgb[height // 2 :] = 90, 110, 80  # a dull lawn
    assert not is_greyscale(rgb)


def test_one_small_person_in_colour_on_a_grey_floor_is_not_greyscale():
    image = Image.new("RGB", (640, 480), (170, 170, 170))
    draw_pedestrian(image, 140, 200, 60)
    assert not is_greyscale(np.asarray(image))
