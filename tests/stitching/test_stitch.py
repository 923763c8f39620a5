"""Stitching images whose true placement is known."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pytest
from generated import scene
from PIL import Image, ImageDraw
from tiles import placement_error, save_noisy, texture, write_grid, write_views

import boxwood
from boxwood.errors import DataError, ImageTooLargeError
from boxwood.stitching import mosaic as stitching


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def four(run, rng):
    return write_grid(rng, texture(rng, 300, 240), Path("tiles"), count=2, overlap=0.4)


def test_a_noisy_grid_is_placed_and_each_object_counts_once(run, rng, model):
    whole = np.vstack([np.hstack([np.array(scene(rng)[0]) for _ in range(4)]) for _ in range(5)])
    whole = np.pad(whole, ((10, 10), (10, 10), (0, 0)), constant_values=120)
    places = write_grid(rng, whole, Path("tiles"), overlap=0.3)
    mosaic = boxwood.stitch("tiles", model=model)
    assert (mosaic.mode, mosaic.left_out) == ("flat", [])
    assert placement_error(mosaic, places) < 0.5
    assert mosaic.as_dict()["counts"] == {"disc": 20, "bar": 20}


@pytest.mark.parametrize(
    "grid",
    [{"count": 3, "turn": 5, "overlap": 0.35}, {"count": 5, "overlap": 0.3}],
    ids=["rotated", "too many to match all pairs"],
)
def test_other_grids_are_placed(rng, tmp_path, grid):
    places = write_grid(rng, texture(rng, 600, 500), tmp_path / "tiles", **grid)
    mosaic = boxwood.stitch(tmp_path / "tiles")
    assert (mosaic.mode, mosaic.left_out) == ("flat", [])
    assert placement_error(mosaic, places) < 0.5


def test_identical_objects_on_a_blank_background_are_not_confused(rng, tmp_path):
    whole = np.full((600, 700, 3), 128, np.uint8)
    for cell in np.ndindex(14, 12):
        centre = np.multiply(cell, 50) + rng.integers(12, 38, 2)
        cv2.circle(whole, centre.tolist(), 11, (200, 40, 40), -1, cv2.LINE_AA)
    places = write_grid(rng, whole, tmp_path / "tiles", count=3, overlap=0.3)
    mosaic = boxwood.stitch(tmp_path / "tiles")
    assert not mosaic.left_out
    assert placement_error(mosaic, places) < 1


def write_discs(rng, folder, share):
    whole = np.full((600, 700, 3), 128, np.uint8)
    for cell in np.ndindex(14, 12):
        if rng.random() < share:
            centre = np.multiply(cell, 50) + rng.integers(12, 38, 2)
            cv2.circle(whole, centre.tolist(), 11, (200, 40, 40), -1, cv2.LINE_AA)
    return write_grid(rng, whole, folder, count=4, overlap=0.25)


def test_a_chance_match_of_rotated_discs_gives_way_to_surer_ones(rng, tmp_path):
    places = write_discs(rng, tmp_path / "tiles", 1)
    assert placement_error(boxwood.stitch(tmp_path / "tiles"), places) < 1


def test_tiles_of_a_few_identical_objects_are_refused_as_ambiguous(rng, tmp_path):
    write_discs(rng, tmp_path / "tiles", 0.25)
    with pytest.raises(DataError, match="look-alike"):
        boxwood.stitch(tmp_path / "tiles")


def test_the_pixels_are_the_scene_with_even_exposure(rng, tmp_path):
    whole = texture(rng, 400, 300, contrast=12)
    places = write_grid(rng, whole, tmp_path / "tiles", count=2, overlap=0.3, noise=0)
    mosaic = boxwood.stitch(tmp_path / "tiles")
    name, place = next(iter(places.items()))
    place[:, 2] -= mosaic.placements[name].corners[0]
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    expected = cv2.warpAffine(whole, place, (mosaic.width, mosaic.height), flags=flags)
    ratio = mosaic.image[12:-12, 12:-12] / expected[12:-12, 12:-12]
    assert ratio.std() / ratio.mean() < 0.015


def test_a_full_circle_is_closed_and_level(rng, tmp_path):
    angles = [(yaw, 10) for yaw in range(0, 360, 40)]
    write_views(rng, texture(rng, 1200, 600), tmp_path / "views", angles, 200, (220, 160))
    mosaic = boxwood.stitch(tmp_path / "views")
    assert (mosaic.mode, mosaic.left_out) == ("panorama", [])
    assert mosaic.width == pytest.approx(2 * np.pi * 200, rel=0.01)
    x, y = np.transpose([placement.centre for placement in mosaic.placements.values()])
    assert np.diff(np.sort(x)) == pytest.approx(np.radians(40) * 200, abs=1)
    assert np.ptp(y) < 1.5


@pytest.mark.parametrize(("barrel", "mode"), [(0.08, "auto"), (0.2, "panorama"), (-0.08, "auto")])
def test_a_full_circle_closes_through_a_distorting_lens(rng, tmp_path, barrel, mode):
    angles = [(yaw, 0) for yaw in range(0, 360, 36)]
    write_views(rng, texture(rng, 1200, 600), tmp_path / "views", angles, 200, (220, 160), barrel)
    mosaic = boxwood.stitch(tmp_path / "views", mode=mode)
    x = np.sort([placement.centre[0] for placement in mosaic.placements.values()])
    assert np.diff(x, append=x[0] + mosaic.width) == pytest.approx(mosaic.width / 10, abs=2)


def write_panel(rng, pitch, order=range(5), font_size=0):
    """Tiles of 200 pixels, 130 apart, of a row of identical boards. Returns their places."""
    panel = np.tile(texture(rng, pitch, 160), (1, 720 // pitch + 1, 1))
    if font_size:  # drawn by Pillow, since OpenCV 4 and 5 have different fonts
        image = Image.fromarray(panel)
        for x in range(0, 720, pitch // 2):
            ImageDraw.Draw(image).text((x + 10, 60), str(x + 111), "black", font_size=font_size)
        panel = np.asarray(image)
    Path("tiles").mkdir()
    places = {
        f"tiles/{8 + n}.png": np.array([[1, 0, 130 * k], [0, 1, 0]]) for n, k in enumerate(order)
    }
    for name, place in places.items():
        save_noisy(rng, panel[:, place[0, 2] : place[0, 2] + 200], name)
    return places


@pytest.mark.parametrize("pitch", [130, 144, 390])
def test_the_order_of_the_files_places_identical_boards(run, rng, pitch):
    places = write_panel(rng, pitch)
    mosaic = boxwood.stitch(sorted(places))  # as a shell does, with 10.png before 8.png
    assert (mosaic.width, mosaic.left_out) == (720, [])
    assert placement_error(mosaic, places) < 0.5


@pytest.mark.parametrize("order", [(4, 3, 2, 1, 0), (2, 0, 4, 1, 3)])
def test_boards_that_differ_in_their_numbers_are_placed_in_any_order(run, rng, order):
    places = write_panel(rng, 144, order, font_size=26)
    assert placement_error(boxwood.stitch("tiles"), places) < 0.5


@pytest.mark.parametrize("font_size", [14, 18, 22])
@pytest.mark.parametrize("order", [(4, 3, 2, 1, 0), (2, 0, 4, 1, 3)])
def test_boards_with_small_numbers_are_placed_or_refused(run, rng, order, font_size):
    places = write_panel(rng, 144, order, font_size)
    with suppress(DataError):
        assert placement_error(boxwood.stitch("tiles"), places) < 0.5


def test_plain_boards_with_few_parts_are_placed(run, rng):
    board = np.full((160, 144, 3), 60, np.uint8)
    cv2.rectangle(board, (8, 10), (136, 150), (200, 200, 200), 2)
    for x, y in (20, 40), (60, 110), (105, 60):
        cv2.rectangle(board, (x, y), (x + 16, y + 22), (170, 170, 170), -1)
    Path("tiles").mkdir()
    for number in range(4):
        tile = np.tile(board, (1, 5, 1))[:, 130 * number :][:, :200]
        save_noisy(rng, tile, f"tiles/{number}.png")
    assert boxwood.stitch("tiles").width == pytest.approx(590, abs=1)


def test_identical_boards_out_of_order_are_refused(run, rng):
    write_panel(rng, 144, (2, 0, 4, 1, 3))
    assert "which repeat is which" in run("stitch", "tiles", "--out", "m.png", status=1).stderr
    assert not Path("m.png").exists()


def test_a_pattern_finer_than_the_step_needs_the_overlap(run, rng):
    write_panel(rng, 80, range(3))
    assert "--overlap" in run("stitch", "tiles", "--out", "m.png", status=1).stderr
    assert "460 x 160" in run("stitch", "tiles", "--out", "m.png", "--overlap", 0.33).stdout


def test_names_order_and_threads_change_nothing(four):
    first = boxwood.stitch(list(four), threads=1)
    renamed = [shutil.copy(name, f"{9 - n}.png") for n, name in enumerate(four)]
    assert np.array_equal(first.image, boxwood.stitch(renamed[::-1], threads=2).image)


def test_copies_are_joined_and_strangers_are_named(run, rng, four):
    shutil.copy("tiles/0.png", "tiles/copy.png")
    Image.fromarray(texture(rng, 200, 150)).save("tiles/stranger.png")
    Image.new("RGB", (200, 150)).save("tiles/black.png")
    Image.new("RGB", (1, 1)).save("tiles/dot.png")
    result = run("stitch", "tiles", "--out", "m.jpg", "--json")
    summary = json.loads(result.stdout)
    assert summary["used"] == [*four, "tiles/copy.png"]
    assert summary["left_out"] == ["tiles/black.png", "tiles/dot.png", "tiles/stranger.png"]
    assert "stranger.png" in result.stderr
    assert [placement["file"] for placement in summary["placements"]] == summary["used"]
    assert Image.open("m.jpg").size == (summary["width"], summary["height"])


def test_the_mode_can_be_forced(run, four):
    assert "panorama" in run("stitch", "tiles", "--out", "m.png", "--mode", "panorama").stdout
    assert "flat" in run("stitch", "tiles", "--out", "m.png", "--mode", "x", status=2).stderr


def test_images_that_do_not_overlap_are_refused(run, rng):
    for name in "ab":
        Image.fromarray(texture(rng, 200, 150)).save(f"{name}.png")
    assert "do not overlap" in run("stitch", "a.png", "b.png", "--out", "m.png", status=1).stderr
    assert "got 1" in run("stitch", "a.png", "--out", "m.png", status=1).stderr
    assert not Path("m.png").exists()


def test_a_mosaic_past_the_limit_is_refused_before_blending(four, monkeypatch):
    monkeypatch.setattr(stitching, "MAX_PIXELS", 50_000)
    monkeypatch.delattr(stitching, "blend")
    with pytest.raises(ImageTooLargeError, match="over the limit"):
        boxwood.stitch("tiles")


def test_only_an_earlier_mosaic_is_replaced_and_it_is_no_input(run, four):
    for _ in range(2):
        assert "4 images" in run("stitch", "tiles", "--out", "tiles/mosaic.png").stdout
    assert "an input" in run("stitch", "tiles", "--out", "tiles/0.png", "--force", status=1).stderr
    shutil.copy("tiles/0.png", "mine.png")
    assert "--force" in run("stitch", "tiles", "--out", "mine.png", status=1).stderr


@pytest.mark.parametrize("name", ["panorama_parrington", "panorama_ntua"])
def test_real_panoramas(shared_data, name):
    stranger = shared_data / "matching/box/box_in_scene.png"
    mosaic = boxwood.stitch([stranger, shared_data / name])
    assert (mosaic.mode, len(mosaic.used)) == ("panorama", 6)
    assert mosaic.left_out == [stranger.as_posix()]
