"""The tracker's accuracy, speed and memory.

    python benchmarks/tracking.py accuracy|speed|command|memory

The peers come from `trackers`, which needs the desktop OpenCV wheel, so install it with Boxwood in
an environment of its own. Without it, only Boxwood is measured.
"""

import json
import resource
import subprocess
import sys
import time
from dataclasses import replace
from importlib.util import find_spec
from statistics import median

import numpy as np
import tracking_scenes as scenes
from common import DATA, milliseconds

import boxwood
from boxwood.data.formats.mot_rows import read_mot_rows
from boxwood.metrics.tracking import score_tracks
from boxwood.structures.tracks import Tracks
from boxwood.tracking.appearance import describe
from boxwood.tracking.sequence import FrameDetections, default_threshold, track_frames
from boxwood.tracking.settings import TrackerSettings

PETS_VIDEO = DATA / "video" / "pets09_s2l1" / "vtest.avi"
RECORDED = TrackerSettings()
LIVE = replace(RECORDED, lookahead=0)
PEERS = ["ByteTrackTracker", "OCSORTTracker"] if find_spec("trackers") else []


def as_frames(detections, rate):
    threshold = default_threshold(np.concatenate([scores for _, scores in detections]))
    found = [
        boxwood.Detections(boxes, scores, np.zeros(len(scores))) for boxes, scores in detections
    ]
    return [FrameDetections(one, n / rate, one.scores >= threshold) for n, one in enumerate(found)]


def mot15(name, rate, video=None):
    rows = read_mot_rows(DATA / "mot15_dets" / name / "det.txt")
    folder = DATA / ("label_samples/mot" if name.startswith("TUD") else "mot15_dets")
    truth = read_mot_rows(folder / name / "gt.txt")
    masks = [rows.tracks.frames == number for number in range(rows.frame_count)]
    frames = as_frames([(rows.tracks.boxes[mask], rows.scores[mask]) for mask in masks], rate)
    if video:
        frames = [
            one._replace(descriptors=describe(frame.read(), one.found.boxes))
            for one, frame in zip(frames, boxwood.read_video(video), strict=True)
        ]
    return truth.tracks[truth.scores != 0], frames


def generated(scene, rate):
    truth, detections = scenes.with_detections(scene, seed=7)
    return truth, as_frames(detections, rate)


def ours(frames, settings):
    return [(one.ids, one.found.boxes) for one in track_frames(frames, settings)]


def peer(name, frames):
    """A function that runs a peer. Its inputs are converted beforehand, so they are not timed."""
    import supervision
    import trackers

    found = [one.found for one in frames]
    given = [supervision.Detections(one.boxes, None, one.scores, one.labels) for one in found]

    def run():
        tracker = getattr(trackers, name)(frame_rate=1 / (frames[1].time - frames[0].time))
        return [(one.tracker_id, one.xyxy) for one in map(tracker.update, given)]

    return run


def hota(truth, results):
    ids, boxes = (np.concatenate(column) for column in zip(*results, strict=True))
    frames = np.repeat(np.arange(len(results)), [len(one) for one, _ in results])
    return score_tracks(truth, Tracks(frames, ids, boxes)[ids >= 0]).hota


def accuracy():
    sequences = {
        "PETS09-S2L1, with frames": mot15("PETS09-S2L1", 7, PETS_VIDEO),
        "TUD-Campus": mot15("TUD-Campus", 25),
        "TUD-Stadtmitte": mot15("TUD-Stadtmitte", 25),
        "PETS09-S2L1, at its file's rate": mot15("PETS09-S2L1", 10, PETS_VIDEO),
        "PETS09-S2L1, without frames": mot15("PETS09-S2L1", 7),
        "drive": generated(scenes.drive(seed=7), 10),
        "conveyor": generated(scenes.conveyor(seed=7), 10),
        "car park": generated(scenes.car_park(seed=7), 10),
        "crowd": generated(scenes.crowd(seed=7), 25),
    }
    print(f"{'HOTA':32} recorded, live, {', '.join(PEERS)}")
    for name, (truth, frames) in sequences.items():
        results = [ours(frames, RECORDED), ours(frames, LIVE), *(peer(p, frames)() for p in PEERS)]
        print(f"{name:32}", *(f"{hota(truth, one):.3f}" for one in results))


def speed():
    sequences = {"PETS09-S2L1": mot15("PETS09-S2L1", 7)[1]}
    for count in 50, 500:
        sequences[f"{count} objects"] = generated(scenes.crowd(seed=7, objects=count), 25)[1]
    for name, frames in sequences.items():
        contenders = {"recorded": lambda f: ours(f, RECORDED), "live": lambda f: ours(f, LIVE)}
        if PEERS:
            byte_track = peer(PEERS[0], frames)
            contenders["ByteTrack"] = lambda _, run=byte_track: run()
        times = milliseconds(contenders, [frames], rounds=3)
        print(name, *(f"{who} {ms / len(frames):.3f} ms;" for who, ms in times.items()))


def command():
    """`track` against `detect`, as whole commands in interleaved rounds."""
    given = {"detect": ["detect"], "track": ["track", "--line", "middle=384,0,384,576"]}
    seconds = {name: [] for name in given}
    for _ in range(4):
        for name, words in given.items():
            started = time.perf_counter()
            line = [sys.executable, "-m", "boxwood", *words, PETS_VIDEO, "--json"]
            done = subprocess.run(line, capture_output=True, check=True)
            seconds[name].append(time.perf_counter() - started)
    print(json.loads(done.stdout)["lines"], "(the truth is 14 forward and 18 backward)")
    print(*(f"{name} {median(times):.2f} s;" for name, times in seconds.items()))
    print(f"ratio {median(np.divide(seconds['track'], seconds['detect'])):.2f}")


def memory():
    """Peak resident memory over 100,000 frames, in which new objects keep coming."""
    frames = mot15("PETS09-S2L1", 7, PETS_VIDEO)[1]
    for name, settings in {"live": LIVE, "recorded": RECORDED}.items():
        endless = (frames[n % len(frames)]._replace(time=n / 7) for n in range(100_000))
        for number, _ in enumerate(track_frames(endless, settings), 1):
            if number in (5_000, 100_000):
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                print(f"{name}, {number} frames: {peak:.1f} MB")


if __name__ == "__main__":
    {run.__name__: run for run in (accuracy, speed, command, memory)}[sys.argv[1]]()
