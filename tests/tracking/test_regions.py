import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Polygon

from boxwood.errors import UsageError
from boxwood.tracking.regions import Regions, Zone


@pytest.mark.parametrize(
    "lines",
    [
        {"door": (1, 2, 30, 40)},
        {"door": [(1, 2), (30, 40)]},
        {"door": np.array([1, 2, 30, 40])},
        ["door=1,2,30,40"],
        [" door = (1, 2), (30.0, 40) "],
        "door=1,2;30,40",
    ],
)
def test_ways_to_write_a_line(lines):
    (line,) = Regions.parse(lines).lines
    assert (line.name, line.points.tolist()) == ("door", [[1, 2], [30, 40]])


@pytest.mark.parametrize(
    ("points", "forward"),
    [
        ("5,0,5,9", "left to right"),
        ("5,9,5,0", "right to left"),
        ("0,5,9,6", "bottom to top"),
        ("9,5,0,5", "top to bottom"),
    ],
)
def test_forward_in_words(points, forward):
    (line,) = Regions.parse([points]).lines
    assert (line.name, line.direction_words[0]) == ("line1", forward)


@pytest.mark.parametrize(
    ("lines", "zones", "message"),
    [
        (["0,0,101,5"], [], "101,5 outside the frame. The frame is 100 x 80"),
        ([], ["0,0,50,-1,9,9"], "outside the frame. The frame is 100 x 80"),
        ([], ["1,2,30,40"], "two points.* 1,2,30,2,30,40,1,40. The frame is 100 x 80"),
        ([], ["0,0,5,5,9,9"], "no area"),
        ([], ["0,0,9,0,0,9,9,9"], "cross each other"),
        (["5,5,5,5"], [], "same point"),
        (["0,0,5,5,9,0"], [], "exactly two points"),
        (["0.5,0,0.5,1"], [], "not fractions"),
        (["1,2,3"], [], "not a list of points"),
        (["1,2,3,nan"], [], "not a list of points"),
        (["a="], [], "not a list of points"),
        (["a=0,0,9,9", "a=0,9,9,0"], [], "Two lines are called a"),
    ],
)
def test_shapes_that_are_refused(lines, zones, message):
    with pytest.raises(UsageError, match=message):
        Regions.parse(lines, zones).check((100, 80))


@given(st.integers(0, 10_000), st.integers(3, 12))
def test_a_zone_agrees_with_matplotlib_and_with_sampled_edges(seed, count):
    rng = np.random.default_rng(seed)
    angles = np.sort(rng.uniform(0, 2 * np.pi, count))
    corners = np.round(np.c_[np.cos(angles), np.sin(angles)] * rng.uniform(10, 50, (count, 1)))
    points, zone = rng.uniform(-50, 50, (50, 2)), Zone("z", corners)
    assert (zone.contains(points) == Polygon(corners).contains_points(points)).all()
    on_edges = np.linspace(corners, np.roll(corners, 1, axis=0), 300).reshape(-1, 2)
    nearest = np.linalg.norm(points[:, None] - on_edges, axis=2).min(axis=1)
    assert zone.distances(points) == pytest.approx(nearest, abs=0.2)
