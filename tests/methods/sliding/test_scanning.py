import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxwood.data.tile_cache import AnnotatedImage
from boxwood.features.pyramid import PyramidSpec, build_pyramid
from boxwood.learning.boosting import Forest
from boxwood.methods.sliding.box_regression import BoxRegressor, regression_features
from boxwood.methods.sliding.cascade import Cascade, _scan_packed
from boxwood.methods.sliding.crosstalk import coarse_runs, neighbour_runs
from boxwood.methods.sliding.detector import scan
from boxwood.methods.sliding.hog_svm import LinearScorer
from boxwood.methods.sliding.sampling import PyramidView
from boxwood.methods.sliding.scan_plan import ScanPlan
from boxwood.methods.sliding.window import Window
from boxwood.structures import boxes as geometry
from boxwood.structures.detections import EVERY_CLASS, Annotations, BoxFlag, Detections
from boxwood.structures.nms import batched_nms, nms

PHOTO = oracle.photo()
STEPS = range(-2, 9)
SPEC = PyramidSpec(pad=(2, 1))
WINDOW = Window(0, 5, 8, (3.5, 6.0), STEPS.start)


@pytest.fixture(scope="module")
def pyramid():
    return build_pyramid(PHOTO, SPEC, STEPS)


@pytest.mark.parametrize(("depth", "stride"), [(1, 1), (2, 1), (2, 2), (3, 1), (5, 1)])
def test_the_cascade_passes_the_windows_that_plain_sums_pass(pyramid, depth, stride):
    window = Window(0, 5, 8, (3.5, 6.0), stride=stride)
    positions, features = oracle.all_windows(pyramid, window)
    rng = np.random.default_rng(depth)
    chosen = rng.integers(features.shape[1], size=(30, 2**depth - 1), dtype=np.int32)
    leaves = rng.integers(-127, 128, (30, 2**depth)).astype(np.float32) / 64
    leaves[::8, 0] = 127 / 64  # so that rounding to bytes changes no leaf
    forest = Forest(chosen, features[len(features) // 3][chosen], leaves)
    running = np.cumsum(forest.votes(features), axis=1)
    floors = np.quantile(running, 0.2, axis=0, method="lower").astype(np.float32) - 1 / 64
    passing = (running > floors).all(axis=1)

    found, scores = scan(
        Cascade(forest, floors, floors), window, pyramid, window.runs(pyramid, STEPS)
    )
    assert 0 < len(found) < len(positions)
    assert np.array_equal(found, positions[passing])
    assert np.array_equal(scores, running[passing, -1])
    assert np.array_equal(window.features(pyramid, found), features[passing])


@pytest.mark.parametrize(("depth", "columns"), [(2, 5), (3, 16), (3, 19)])
def test_windows_that_are_packed_keep_their_scores(pyramid, depth, columns, monkeypatch):
    window = Window(0, columns, 4, (3.5, 3.0))
    positions, features = oracle.all_windows(pyramid, window)
    rng = np.random.default_rng(depth)
    chosen = rng.integers(features.shape[1], size=(400, 2**depth - 1), dtype=np.int32)
    leaves = rng.integers(-127, 128, (400, 2**depth)).astype(np.float32) / 64
    leaves[::8, 0] = 127 / 64
    forest = Forest(chosen, features[len(features) // 3][chosen], leaves)
    running = np.cumsum(forest.votes(features), axis=1)
    floors = np.quantile(running, 0.4, axis=0, method="lower").astype(np.float32) - 1 / 64
    passing = (running > floors).all(axis=1)

    deferred = []

    def record(*arguments):
        *_, survivors, scores = arguments
        deferred.extend(survivors[np.isinf(scores)])
        return _scan_packed(*arguments)

    monkeypatch.setattr("boxwood.methods.sliding.cascade._scan_packed", record)
    cascade = Cascade(forest, floors, floors)
    found, scores = scan(cascade, window, pyramid, window.runs(pyramid, STEPS))
    assert 0 < np.isin(deferred, found).sum() < len(deferred)  # some pass, and some are rejected
    assert np.array_equal(found, positions[passing])
    assert np.array_equal(scores, running[passing, -1])


def positions_of(runs):
    run, lane = np.nonzero(runs[:, 1:] >> np.arange(32) & 1)
    return runs[run, 0] + lane


def test_the_neighbours_of_seeds_are_the_windows_with_nearby_centres(pyramid):
    positions, _ = oracle.all_windows(pyramid, WINDOW)
    seeds = np.unique([0, len(positions) - 1, *np.random.default_rng(0).choice(len(positions), 60)])
    centres = geometry.centres(WINDOW.boxes(pyramid, positions))
    levels = np.searchsorted(pyramid.levels[:, 0], positions // pyramid.cells.strides[0], "right")
    cells = np.abs(centres[:, None] - centres[seeds]) / pyramid.cell_sizes[levels - 1, None]
    is_adjacent = np.abs(levels[:, None] - levels[seeds]) <= 1
    distances = np.where(is_adjacent, (cells / (2.5, 1.25)).max(axis=2), np.inf).min(axis=1)
    found = positions_of(neighbour_runs(WINDOW, pyramid, STEPS, positions[seeds]))
    assert (np.diff(found) > 0).all()
    # Rounding decides about a window at exactly the limit.
    assert (
        set(positions[distances < 1 - 1e-9]) <= set(found) <= set(positions[distances < 1 + 1e-9])
    )


@pytest.mark.parametrize("steps", [STEPS, range(8), range(3, 4), range(20, 30)])
def test_every_window_is_a_neighbour_of_the_coarse_grid(pyramid, steps):
    every = positions_of(WINDOW.runs(pyramid, steps))
    coarse = positions_of(coarse_runs(WINDOW, pyramid, steps))
    assert len(coarse) <= (0.3 if len(steps) > 1 else 0.55) * len(every)
    assert np.array_equal(positions_of(neighbour_runs(WINDOW, pyramid, steps, coarse)), every)


def test_rounded_leaves_give_nearly_the_exact_scores(pyramid):
    positions, features = oracle.all_windows(pyramid, WINDOW)
    rng = np.random.default_rng(0)
    chosen = rng.integers(features.shape[1], size=(500, 7), dtype=np.int32)
    leaves = (rng.normal(size=(500, 8)) * np.geomspace(1, 0.01, 500)[:, None]).astype(np.float32)
    forest = Forest(chosen, features[len(features) // 3][chosen], leaves)
    cascade = Cascade.without_rejection(forest)
    found, scores = scan(cascade, WINDOW, pyramid, WINDOW.runs(pyramid, STEPS))
    exact = forest.votes(features).sum(axis=1)
    assert np.array_equal(found, positions)
    assert np.abs(scores - exact).max() < 0.03 * exact.std()


def test_a_linear_scorer_passes_the_windows_whose_dot_product_is_high(pyramid):
    window = Window(0, 6, 8, (3.5, 6.0), spacing=2)
    positions, features = oracle.all_windows(pyramid, window)
    weights = np.random.default_rng(0).integers(-8, 9, features.shape[1]).astype(np.float32)
    exact = features @ weights + 3
    scorer = LinearScorer(weights, 3.0, float(np.quantile(exact, 0.9)))
    found, scores = scan(scorer, window, pyramid, window.runs(pyramid, STEPS))
    assert np.array_equal(found, positions[exact > scorer.floor])
    assert np.array_equal(scores, exact[exact > scorer.floor])


@pytest.mark.parametrize("window", [WINDOW, Window(0, 19, 14, (17.0, 12.0))])
def test_a_box_regressor_moves_boxes_by_its_linear_map(pyramid, window):
    positions = oracle.all_windows(pyramid, window)[0][::7]
    features = regression_features(window, pyramid, positions)
    offsets = (features[:, :4] - features[:, :4].mean(axis=0)) / 500
    regressor = BoxRegressor.fit(window, 10, features, offsets)
    boxes = window.boxes(pyramid, positions)
    moved = geometry.encode_deltas(regressor.refine(boxes, pyramid, positions), boxes)
    assert moved == pytest.approx(
        features @ regressor.slopes.reshape(-1, 4) + regressor.intercepts, abs=1e-4
    )
    assert np.corrcoef(moved.ravel(), offsets.ravel())[0, 1] > 0.9


def test_box_voting_weights_boxes_by_their_scores():
    boxes = [[0, 0, 100, 100], [6, 0, 106, 100], [0, 9, 100, 109], [30, 0, 130, 100]]
    found = Detections([*boxes, boxes[0]], [5, 4, 3, 4.5, 1], [0, 0, 0, 0, 1])
    voted = batched_nms(found, 0.45, voting=True)
    assert voted.boxes == pytest.approx(np.array([[2, 0, 102, 100], boxes[0]]), abs=1e-6)
    assert voted.scores.tolist() == [5, 1]


def test_a_window_s_box_lies_on_what_it_sees():
    rgb = np.zeros((203, 317, 3), np.uint8)
    rgb[80:152, 190:232] = 255
    pyramid = build_pyramid(rgb, SPEC, range(6, 18))
    positions, features = oracle.all_windows(pyramid, WINDOW)
    light = features.reshape(-1, 8, 10, 5)[:, :, 0].astype(float)
    scorer = np.pad(np.ones((6, 3)), 1, constant_values=-0.7)
    best = positions[[np.argmax((light * scorer).sum(axis=(1, 2)))]]
    assert geometry.iou(WINDOW.boxes(pyramid, best), np.array([[190.0, 80, 232, 152]])) > 0.7


def test_the_position_nearest_to_a_window_s_box_is_its_own(pyramid):
    positions, _ = oracle.all_windows(pyramid, WINDOW)
    assert np.array_equal(
        WINDOW.nearest_positions(pyramid, WINDOW.boxes(pyramid, positions)), positions
    )


@pytest.mark.parametrize(("label", "flag"), [(EVERY_CLASS, BoxFlag.REGION), (0, BoxFlag.DIFFICULT)])
def test_ignored_boxes_give_neither_positives_nor_negatives(label, flag):
    rgb = np.zeros((120, 240, 3), np.uint8)
    rgb[:, :120] = 255
    plan = ScanPlan(SPEC, (WINDOW,))
    view = AnnotatedImage(rgb, Annotations.of([0, 0, 120, 120], label, flag), is_crop=False)
    sampled, rng = PyramidView(view, plan, plan.pyramid(rgb)), np.random.default_rng(0)
    negatives = sampled.random_negatives(WINDOW, 300, rng).reshape(-1, 8, 10, 5)
    assert len(negatives) > 100
    assert negatives[:, 4, 0, 2].max() < 128  # no window is centred on the white half
    assert not len(sampled.positives(WINDOW))


@given(st.integers(0, 60), st.sampled_from([0.1, 0.5, 0.65]), st.booleans())
def test_nms_equals_the_greedy_definition(count, overlap, of_smaller):
    rng = np.random.default_rng(count)
    boxes = geometry.from_centres(
        rng.integers(60, size=(count, 2)), rng.integers(1, 40, (count, 2))
    )
    scores = rng.integers(20, size=count).astype(float)
    inside = geometry.ioa(boxes, boxes)
    overlaps = np.maximum(inside, inside.T) if of_smaller else geometry.iou(boxes, boxes)
    kept = []
    for row in np.argsort(-scores, kind="stable"):
        if not (overlaps[row, kept] > overlap).any():
            kept.append(row)
    assert nms(boxes, scores, overlap, of_smaller=of_smaller).tolist() == kept
