"""Generated tracks, and TrackEval's scores for files of them."""

import numpy as np
import pytest

# Our name of each score, and TrackEval's.
TRACKEVAL_NAMES = {
    "hota": "HOTA",
    "mota": "MOTA",
    "idf1": "IDF1",
    "deta": "DetA",
    "assa": "AssA",
    "loca": "LocA",
    "motp": "MOTP",
    "precision": "CLR_Pr",
    "recall": "CLR_Re",
    "id_switches": "IDSW",
    "fragmentations": "Frag",
    "false_positives": "CLR_FP",
    "false_negatives": "CLR_FN",
    "mostly_tracked": "MT",
    "mostly_lost": "ML",
}


def generate_rows(seed, *, frames=40, objects=8, grid=None, classes=(1,)):
    """MOTChallenge rows of a crowded scene and of a poor tracker. A coarse `grid` makes ties."""
    rng = np.random.default_rng(seed)
    truth, predicted = [], []
    silent = rng.integers(1, frames + 1, 3)
    for track in range(1, objects + 1):
        first, last = np.sort(rng.integers(1, frames + 1, 2))
        box, speed = rng.uniform([-10, -10, 20, 20], [60, 60, 50, 50]), rng.normal(0, 1, 2)
        label, guess = rng.choice(classes), track
        for frame in range(first, last + 1):
            box[:2] += speed
            if rng.random() > 0.05:
                truth.append([frame, track, *box, label == 1 and rng.random() > 0.1, label, 1])
            if rng.random() < 0.1:
                guess = rng.integers(1, 2 * objects)
            for number in [guess, rng.integers(50, 54)][: rng.choice(3, p=[0.15, 0.7, 0.15])]:
                if frame not in silent:
                    predicted.append([frame, number, *box + rng.normal(0, 3, 4), 1, -1, -1, -1])
    tables = np.reshape(truth, (-1, 9)), np.reshape(predicted, (-1, 10))
    for table in tables:
        table[:, 2:6] = np.round(table[:, 2:6] / grid) * grid if grid else table[:, 2:6].round(2)
    unique = np.unique(tables[1][:, :2], axis=0, return_index=True)[1]
    return rng.permutation(tables[0]), rng.permutation(tables[1][unique])


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, rows, "%.10g", ",")
    return path


def trackeval_scores(labels, results, lengths, benchmark):
    """TrackEval's scores for `labels/NAME/gt/gt.txt` and `results/NAME.txt`."""
    trackeval = pytest.importorskip("trackeval", reason="needs TrackEval, which `make` installs")
    quiet = {"PRINT_CONFIG": False}
    config = {
        "GT_FOLDER": str(labels),
        "TRACKERS_FOLDER": str(results.parent),
        "TRACKERS_TO_EVAL": [results.name],
        "TRACKER_SUB_FOLDER": "",
        "SKIP_SPLIT_FOL": True,
        "SEQ_INFO": lengths,
        "BENCHMARK": benchmark,
    }
    dataset = trackeval.datasets.MotChallenge2DBox(config | quiet)
    raw = {name: dataset.get_raw_seq_data(results.name, name) for name in lengths}
    data = {name: dataset.get_preprocessed_seq_data(raw[name], "pedestrian") for name in raw}
    metrics, scores = trackeval.metrics, {}
    for metric in metrics.HOTA(), metrics.CLEAR(dict(quiet)), metrics.Identity(dict(quiet)):
        scores |= metric.combine_sequences({n: metric.eval_sequence(data[n]) for n in data})
    return {ours: float(np.mean(scores[theirs])) for ours, theirs in TRACKEVAL_NAMES.items()}
