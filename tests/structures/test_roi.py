import numpy as np
import pytest
from matplotlib.path import Path

from boxwood.errors import UsageError
from boxwood.models.backends import AnomalyMap
from boxwood.structures import polygons
from boxwood.structures.roi import RegionOfInterest


@pytest.mark.parametrize("seed", range(10))
def test_points_and_masks_agree_with_matplotlib(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-10, 70, (rng.integers(3, 12), 2))
    xs, ys = np.arange(60) + 0.5, np.arange(40) + 0.5
    points = np.dstack(np.meshgrid(xs, ys)).reshape(-1, 2)
    expected = Path(corners).contains_points(points)
    assert (polygons.contains(corners, points) == expected).all()
    assert (polygons.rasterize(corners, xs, ys).ravel() == expected).all()


@pytest.mark.parametrize(
    "spec",
    [
        "10,20,50,60",
        ["50, 60, 10, 20"],
        (10, 20, 50, 60),
        [(10, 20), (50, 60)],
        [[(10, 20), (50, 60)]],
        [[10, 20, 50, 20, 50, 60, 10, 60]],
        np.array([[10, 20], [50, 20], [50, 60], [10, 60]]),
    ],
)
def test_every_way_to_write_a_rectangle(spec):
    assert RegionOfInterest.parse(spec).coverage((100, 100), (1, 1)) == pytest.approx(0.16, 0.01)


def test_ignored_parts_are_taken_from_the_union_of_the_regions():
    roi = RegionOfInterest.parse(["0,0,20,20", "10,0,40,10"], ["0,0,10,10"])
    assert roi.mask((40, 20), (4, 2)).tolist() == [[0, 1, 1, 1], [1, 1, 0, 0]]
    boxes = np.array([(0, 0, 12, 12), (0, 0, 30, 12), (30, 8, 40, 20)], float)
    assert roi.keeps(boxes).tolist() == [False, True, False]


def test_a_region_smaller_than_a_cell_keeps_that_cell():
    assert RegionOfInterest.parse("60,10,63,13").mask((100, 50), (2, 1)).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("regions", "ignore", "message"),
    [
        ("1,2,3", (), "Region 1: '1,2,3' is not a list of points"),
        ((), ["0,0,9,9", "5,5"], "Ignored region 2 has no area"),
        ("0.1,0.1,0.9,0.9", (), "not fractions"),
        ("0,0,9,9,9,0,0,9", (), "edges that cross"),
        ("200,0,300,50", (), "Region 1 lies outside the image, which is 100 x 50"),
        ("10,10,20,20", "0,0,30,30", "leave nothing"),
    ],
)
def test_mistakes_are_named(regions, ignore, message):
    with pytest.raises(UsageError, match=message):
        RegionOfInterest.parse(regions, ignore).check((100, 50))


@pytest.mark.parametrize("worst", [1, 20])
def test_an_anomaly_score_within_a_mask_is_that_of_the_map_without_the_defect(worst):
    def scored(cells):
        return AnomalyMap(float(np.sort(cells, axis=None)[-worst:].mean()), cells)

    good = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    defective, elsewhere = good.copy(), np.ones(good.shape, bool)
    defective[:6, :6] += 10
    elsewhere[:8, :8] = False
    assert scored(defective).within(elsewhere).score == pytest.approx(scored(good).score, abs=0.1)
    assert scored(defective).within(~elsewhere).score == pytest.approx(scored(defective).score)
