import tracemalloc

import numpy as np
import pytest

from boxwood.metrics.tracking import score_tracks
from boxwood.structures.tracks import Tracks


def standing(frames, ids):
    return Tracks(np.array(frames), np.array(ids), np.tile([0.0, 0, 10, 10], (len(ids), 1)))


def test_a_track_that_changes_its_id_halfway():
    scores = score_tracks(standing(range(10), [1] * 10), standing(range(10), [4] * 5 + [9] * 5))
    assert (scores.deta, scores.assa, scores.mota, scores.idf1) == (1, 0.5, 0.9, 0.5)
    assert scores.hota == pytest.approx(0.5**0.5)
    assert (scores.id_switches, scores.fragmentations, scores.predicted_tracks) == (1, 0, 2)


def test_no_tracks_on_either_side_score_zero():
    some = standing([0, 1], [1, 1])
    for truth, predicted in (some, some[:0]), (some[:0], some), (some[:0], some[:0]):
        scores = score_tracks(truth, predicted)
        assert (scores.hota, scores.mota, scores.idf1) == (0, 0, 0)
        assert (scores.false_negatives, scores.false_positives) == (len(truth), len(predicted))


def test_an_id_twice_in_a_frame_is_refused():
    with pytest.raises(ValueError, match="predicted track 7 has two boxes in frame 3"):
        score_tracks(standing([3], [1]), standing([3, 2, 3], [7, 7, 7]))


def test_memory_does_not_grow_with_the_square_of_the_ids():
    rows = np.arange(10_000)
    boxes = np.array([0.0, 0, 10, 10]) + 20 * (rows % 50)[:, None]
    tracks = Tracks(rows // 50, rows, boxes)
    tracemalloc.start()
    try:
        scores = score_tracks(tracks, tracks)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (scores.hota, scores.idf1) == (1, 1)
    assert peak < 10e6  # one table of all pairs of ids would take 800 MB
