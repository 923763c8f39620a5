"""Clips through the commands and the server, and timelines of both kinds of classifier."""

import csv
import json
import shutil
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
from clips import moving_square
from generated import QUICK
from PIL import Image
from served import serving
from videos import PASSWORD, camera, greys, write_video

import boxwood
from boxwood.errors import PictureError, UsageError
from boxwood.learning.smoothing import Step, smooth
from boxwood.models.clip_data import CacheBudget, ClipCache
from boxwood.models.timeline import VideoClock


@pytest.fixture(scope="module")
def mover(moves, tmp_path_factory):
    out = tmp_path_factory.mktemp("mover") / "moves.boxwood"
    boxwood.train(moves, "two-stream", out=out, threads=1, **QUICK["two-stream"])
    return boxwood.load(out, threads=1)


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    """Three seconds up, and the same backwards."""
    up = moving_square(np.random.default_rng(3), "up", 75)
    return write_video(tmp_path_factory.mktemp("joined") / "joined.mp4", [*up, *up[::-1]])


def test_smoothing_drops_flicker_and_keeps_changes():
    truth = np.repeat([0, 1, 0], 90)
    noisy = np.where(np.arange(270) % 9 == 4, 1 - truth, truth)
    steps = [Step(number / 30, np.eye(2)[label]) for number, label in enumerate(noisy)]
    assert [label for _, label in smooth(steps)] == truth.tolist()


def test_a_timeline_answers_before_an_endless_video_ends(mover):
    up = moving_square(np.random.default_rng(3), "up", 64)
    frames = (frame for turn in count() for frame in up[:: -1 if turn % 2 else 1])
    assert [one.name for one in islice(mover.timeline(frames, fps=25), 3)] == ["up", "down", "up"]


def test_the_cache_stays_under_its_cap_and_computes_the_rest_again():
    computed = []
    clips = ClipCache(3, lambda row: computed.append(row) or np.zeros(2**16), CacheBudget(1))
    assert len([*clips, *clips]) == 6
    assert computed == [0, 1, 2, 2]


def test_a_long_video_gets_a_timeline_and_a_short_clip_one_answer(mover, moves, joined, run):
    inputs = joined, moves / "test/down/0.mp4", "--model", mover.files[0]
    for _ in range(2):  # it replaces its own output
        run("classify", *inputs, "--out", "t.csv", "--draw", "drawn", "--sort", "sorted")
    with Path("t.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["class"] for row in rows] == ["up", "down", "down"]
    times = [(float(row["start"]), float(row["end"])) for row in rows]
    np.testing.assert_allclose(times, [(0, 3), (3, 6), (0, 0.96)], atol=0.3)
    assert (times[0][1], times[1][1]) == (times[1][0], 6)
    drawn = [frame.read()[1, 1] for frame in boxwood.read_video("drawn/joined.mp4")]
    assert len(drawn) == 150
    assert np.abs(drawn[10].astype(int) - drawn[-10]).max() > 50  # each class has its colour
    assert [path.parent.name for path in Path().glob("sorted/*/*")] == ["down"]
    (segment,) = json.loads(
        run("classify", joined, *inputs[2:], "--frames", "100:", "--json").stdout
    )["segments"]
    assert (segment["class"], segment["start"], segment["end"]) == ("down", 4, 6)


def test_an_image_classifier_gives_a_timeline_that_keeps_unsure(portraits, tmp_path):
    model = boxwood.train(portraits, "svm", threads=1)
    images = [Image.open(portraits / "train" / name / "0.png") for name in model.classes[:2]]
    frames = [np.asarray(image.convert("RGB")) for image in images]
    frames.append(np.full_like(frames[0], (255, 0, 255)))
    video = write_video(tmp_path / "a.mov", np.repeat(frames, 25, axis=0), "png")
    found = [(one.name, one.start, one.end) for one in boxwood.classify(video, model)]
    assert found == [(model.classes[0], 0, 1), (model.classes[1], 1, 2), ("unsure", 2, 3)]
    with pytest.raises(UsageError, match="mix images and videos"):
        boxwood.classify([video, portraits], model)


@pytest.mark.parametrize("kind", ["black", "white", "noise", "frozen", "flicker"])
def test_a_clip_without_action_is_unsure(mover, tmp_path, kind):
    rng = np.random.default_rng(0)
    still = np.repeat([moving_square(rng, "up", 30)[15]], 40, axis=0)
    frames = {
        "black": np.zeros_like(still),
        "white": np.full_like(still, 255),
        "noise": rng.integers(8, 12, still.shape),
        "frozen": still,
        "flicker": still // 2 + rng.integers(0, 20, (40, 1, 1, 1)),
    }[kind].astype(np.uint8)
    video = write_video(tmp_path / "a.mp4", frames)
    assert (mover.classify(video).name, mover.classify(video).is_sure) == ("unsure", False)
    assert [one.name for one in boxwood.classify(video, mover)] == ["unsure"]


def test_a_class_that_was_trained_without_motion_keeps_its_answer(moves, tmp_path):
    root = shutil.copytree(moves / "train", tmp_path / "moves")
    (root / "idle").mkdir()
    rng = np.random.default_rng(5)
    stills = [[moving_square(rng, "up", 24)[rng.integers(24)]] * 24 for _ in range(9)]
    for number, frames in enumerate(stills[1:]):
        write_video(root / f"idle/{number}.mp4", frames)
    boxwood.train(root, out=tmp_path / "m.boxwood", threads=1, **QUICK["two-stream"])
    model = boxwood.load(tmp_path / "m.boxwood", threads=1)
    assert model.classify(stills[0], fps=25).name == "idle"
    assert model.classify(np.zeros_like(stills[0]), fps=25).name == "unsure"


@pytest.mark.parametrize("gap", [3, 598])
def test_no_action_spans_a_time_without_frames(mover, tmp_path, gap):
    up = moving_square(np.random.default_rng(3), "up", 50)
    times = [40 * n + 1000 * gap * (n >= 50) for n in range(100)]
    video = write_video(tmp_path / "a.mkv", [*up, *up], milliseconds=times)
    for segments in list(boxwood.classify(video, mover)), list(mover.timeline(video)):
        assert [one.name for one in segments] == ["up", "unsure", "up"]
        spans = [(one.start, one.end) for one in segments]
        np.testing.assert_allclose(spans, [(0, 2), (2, 2 + gap), (2 + gap, 4 + gap)], atol=0.01)
    assert mover.classify(video).name == ("up" if gap < 4 else "unsure")


def test_slow_steady_frames_are_no_gaps_for_an_image_classifier():
    clock = VideoClock()
    for time in 0, 5, 10, 15, 300, 600, 605:
        clock.advance(time)
    assert (clock.gaps, clock.end) == ([(20, 300), (305, 600)], 610)


def test_a_video_without_a_frame_rate_needs_one(mover, tmp_path, run):
    up = moving_square(np.random.default_rng(3), "up", 30)
    video = write_video(tmp_path / "a.mjpeg", up, "mjpeg")
    arguments = "classify", video, "--model", mover.files[0]
    assert "--fps" in run(*arguments, status=1).stderr
    (segment,) = json.loads(run(*arguments, "--fps", 20, "--json").stdout)["segments"]
    assert (segment["class"], segment["end"]) == ("up", 1.5)
    with pytest.raises(PictureError, match="states no frame rate"):
        mover.classify(video)
    assert mover.classify(video, fps=20).end == pytest.approx(1.5)


def test_a_live_stream_is_reported_and_drawn_as_it_goes(mover, tmp_path):
    frames = moving_square(np.random.default_rng(3), "up", 400)
    with camera("rtsp", frames) as url, boxwood.classify(url, mover, draw=tmp_path) as run:
        segment = next(run)
    assert 0 < segment.end - segment.start < 6
    assert PASSWORD not in segment.source
    assert list(tmp_path.glob("*.mp4"))


def test_damaged_clips_are_named_and_short_ones_used(moves, tmp_path):
    root = shutil.copytree(moves, tmp_path / "moves")
    write_video(root / "train/up/short.mp4", moving_square(np.random.default_rng(1), "up", 3))
    cut = write_video(root / "train/up/cut.mkv", moving_square(np.random.default_rng(2), "up", 99))
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size * 2 // 3])
    events = []
    model = boxwood.train(root, threads=1, on_event=events.append, **QUICK["two-stream"])
    assert [e.source for e in events if isinstance(e, boxwood.Failure)] == ["train/up/cut.mkv"]
    assert model.card.training["objects"] == {"down": 8, "up": 9}


def test_info_and_the_report_speak_of_clips(mover, moves, run, tmp_path):
    assert "16 clips" in run("info", mover.files[0]).stdout
    root = shutil.copytree(moves / "test", tmp_path / "wrong")
    (root / "up/0.mp4").rename(root / "down/mislabelled.mp4")
    assert "6 clips" in run("eval", root, "--model", mover.files[0], "--report", "r.html").stdout
    assert "down/mislabelled.mp4" in (tmp_path / "r.html").read_text()


def test_compare_holds_clips_out_and_scores_the_test_split(moves, tmp_path):
    settings = {key: value for key, value in QUICK["two-stream"].items() if key != "steps"}
    settings["members"] = 3  # one fold is too few clips to weigh the two streams on
    methods = ["two-stream"]
    result = boxwood.compare(moves, methods=methods, out=tmp_path, steps=60, threads=1, **settings)
    assert (result.recommended, result.test.images, result.noun) == ("two-stream", 6, "clip")


def test_compare_names_the_extra_when_no_method_is_installed(moves, run, monkeypatch):
    monkeypatch.setattr("boxwood.runtime.extras.has_module", lambda name: name != "torch")
    assert "needs the [neural] extra" in run("compare", moves, "--out", "out", status=1).stderr


def test_check_calls_clips_clips(moves, run, tmp_path):
    assert "No clip was audited" in run("check", moves, "--audit", "--report", "r.html").stdout
    page = (tmp_path / "r.html").read_text()
    assert "Clips by class" in page
    assert "Images" not in page


def test_the_server_takes_a_bounded_clip_and_follows_no_path(mover, moves, tmp_path):
    clip = moves / "test/up/0.mp4"
    long = write_video(tmp_path / "long.mp4", greys(2), milliseconds=[0, 90_000])
    with serving(mover, max_megapixels=0.01) as client:
        answer = client.predict(clip.read_bytes())
        assert answer.body == mover.classify(clip).to_dict() | {"file_name": None}
        for body in str(clip), f"ffconcat version 1.0\nfile '{clip}'\n":
            assert client.predict(body.encode()).status == 400
        assert client.predict(long.read_bytes()).status == 413
        large = write_video(tmp_path / "large.mp4", greys(2, 200, 200))
        assert client.predict(large.read_bytes()).status == 413
