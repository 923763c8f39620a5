"""Time `evaluate_tracks` against TrackEval, from the same files, and check that the two agree."""

import argparse
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import boxwood

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from tracked import trackeval_scores, write_rows

LIFETIME = 100  # frames of a true track; a predicted one lasts 60


def write_sequence(folder, frames, objects):
    rng = np.random.default_rng(0)
    frame, slot = np.divmod(np.arange(frames * objects), objects)
    track, age = np.divmod(frame + slot * (frames + LIFETIME + 1), LIFETIME)
    starts = rng.uniform(0, 1800, (track.max() + 1, 2))
    speeds = rng.normal(0, 2, starts.shape)
    corners = starts[track] + speeds[track] * age[:, None]
    boxes = np.column_stack([corners, np.tile([40, 100], (len(frame), 1))])
    ones = np.ones((len(frame), 3))
    truth = np.column_stack([frame + 1, track, boxes, ones])
    noisy = boxes + rng.normal(0, 3, boxes.shape)
    predicted = np.column_stack([frame + 1, 2 * track + age // 60, noisy, ones])
    write_rows(folder / "labels/walk/gt/gt.txt", truth.round(2))
    write_rows(folder / "results/walk.txt", predicted[rng.random(len(frame)) > 0.1].round(2))


def measure(score):
    """The result, its CPU seconds, and the peak megabytes of a second run."""
    start = time.process_time()
    result = score()
    seconds = time.process_time() - start
    tracemalloc.start()
    score()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, seconds, peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=2000)
    parser.add_argument("--objects", type=int, default=50, help="in each frame")
    parser.add_argument("--no-peer", action="store_true", help="for sizes that TrackEval cannot do")
    options = parser.parse_args()
    evaluate = boxwood.evaluate_tracks  # imported before the clock starts
    with tempfile.TemporaryDirectory() as name:
        labels, results = Path(name, "labels"), Path(name, "results")
        write_sequence(Path(name), options.frames, options.objects)
        ours, seconds, peak = measure(lambda: evaluate(results, labels))
        print(f"{ours.true_boxes} boxes, {ours.true_tracks} tracks; HOTA {ours.hota:.4f}")
        print(f"Boxwood    {seconds:6.2f} s {peak:6.0f} MB")
        if not options.no_peer:
            import trackeval  # noqa: F401 - likewise

            lengths = {"walk": options.frames}
            peer, seconds, peak = measure(
                lambda: trackeval_scores(labels, results, lengths, "MOT17")
            )
            print(f"TrackEval  {seconds:6.2f} s {peak:6.0f} MB")
            gap = max(abs(getattr(ours, key) - value) for key, value in peer.items())
            print(f"Largest difference in any score: {gap:.1e}")


if __name__ == "__main__":
    main()
