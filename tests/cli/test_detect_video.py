import csv
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from generated import scene
from PIL import Image
from videos import PASSWORD, camera, write_video

from boxwood import read_video

FRAMES = [np.array(scene(np.random.default_rng(seed))[0]) for seed in range(12)]


@pytest.fixture
def detect(run, model_file):
    """Runs `detect` beside `clip.mov`, which holds FRAMES without loss."""
    write_video("clip.mov", FRAMES, "png", movflags="faststart")
    return lambda *more, **status: run("detect", *more, "--model", model_file, **status)


def lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


@pytest.mark.parametrize("threads", [1, 3])
def test_frames_give_what_their_images_give(detect, model, threads):
    printed = detect("clip.mov", "--frames", "1:10", "--every", 4, "--threads", threads, "--json")
    result = json.loads(printed.stdout)
    assert result["images"] == 3
    assert [(row["frame"], row["time"], row["score"]) for row in result["detections"]] == [
        (n, n / 25, score) for n in (1, 5, 9) for score in model.detect(FRAMES[n]).scores.tolist()
    ]


def test_a_folder_of_images_and_videos(detect):
    Image.fromarray(FRAMES[0]).save("a.png")
    printed = detect(".", "--frames", ":2", "--counts", "counts.csv").stdout
    assert "Found 6 objects in 1 image and 2 frames:" in printed
    assert [row[:3] for row in csv.reader(Path("counts.csv").read_text().splitlines())] == [
        ["file_name", "frame", "time"],
        ["a.png", "", ""],
        ["clip.mov", "0", "0.0"],
        ["clip.mov", "1", "0.04"],
    ]


def test_a_video_that_breaks_off_keeps_its_results_and_drawing(detect):
    whole = Path("clip.mov").read_bytes()
    Path("clip.mov").write_bytes(whole[: len(whole) * 13 // 24])
    failed = detect("clip.mov", "--out", "found.jsonl", "--draw", "drawn", "--threads", 2, status=1)
    assert "clip.mov: breaks off after frame 5, at 0.20 s" in failed.stderr
    assert [line["frame"] for line in lines("found.jsonl")] == list(range(6))
    drawn = [frame.read().astype(int) for frame in read_video("drawn/clip.mp4")]
    assert len(drawn) == 6
    assert (drawn[0][..., 1] - drawn[0][..., 0] > 120).any()  # a disc's box is green


def test_a_drawing_never_replaces_its_video(detect):
    Path("clip.mov").rename("clip.mp4")
    assert "would overwrite an input" in detect("clip.mp4", "--draw", ".", status=1).stderr


def test_earlier_results_survive_a_run_that_reads_nothing(detect):
    detect("clip.mov", "--out", "found.csv")
    earlier = Path("found.csv").read_text()
    Path("empty.mp4").touch()
    assert "empty.mp4: cannot be" in detect("empty.mp4", "--out", "found.csv", status=1).stderr
    assert Path("found.csv").read_text() == earlier


@pytest.mark.parametrize("frames", ["5", "5:5", "9:2", "-3:", "a:b"])
def test_a_wrong_range_is_wrong_usage(detect, frames):
    assert "frames" in detect("clip.mov", f"--frames={frames}", status=2).stderr


def test_a_mistyped_url_does_not_show_its_password(detect):
    assert PASSWORD not in detect(f"rtsp:/admin:{PASSWORD}@127.0.0.1/live", status=1).output


needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@needs_signals
@pytest.mark.parametrize("ending", ["SIGINT", "SIGHUP"])
def test_a_signal_is_a_streams_normal_end_and_its_password_is_nowhere(tmp_path, model_file, ending):
    with camera("rtsp", FRAMES * 4) as url:
        command = [sys.executable, "-m", "boxwood", "detect", url, "--model", model_file]
        with subprocess.Popen(
            [*command, "--out", "found.jsonl", "--draw", "drawn"],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            printed = ""
            while "connected again" not in printed and process.poll() is None:
                printed += process.stdout.readline()
            process.send_signal(signal.Signals[ending])
            printed += process.stdout.read()
    assert process.returncode == 0, printed
    found, (drawing,) = lines(tmp_path / "found.jsonl"), (tmp_path / "drawn").iterdir()
    assert len(list(read_video(drawing))) == len(found) > 0
    assert any(line["detections"] for line in found)
    assert PASSWORD not in f"{printed}{found}{drawing}"


@needs_signals
def test_a_killed_live_run_keeps_its_rows_and_a_restart_keeps_that_run(run, model_file):
    counts = Path("counts.csv")
    with camera("rtsp", FRAMES * 4) as url:
        arguments = ["detect", url, "--model", model_file, "--out", "found.json"]
        arguments += ["--counts", counts, "--draw", "drawn"]
        with subprocess.Popen([sys.executable, "-m", "boxwood", *arguments]) as process:
            while process.poll() is None and not (
                counts.exists() and counts.read_text().count("\n") > 30
            ):
                time.sleep(0.05)
            process.kill()
        (drawing,) = Path("drawn").glob("*.mp4")
        first = {path: path.read_bytes() for path in (Path("found.json"), counts, drawing)}
        restart = run(*arguments, "--frames", ":5")
    assert {row["category_name"] for row in json.loads(first[Path("found.json")])} == {
        "disc",
        "bar",
    }
    assert next(iter(read_video(drawing))).read().shape == FRAMES[0].shape
    assert {path: path.read_bytes() for path in first} == first
    assert "Wrote found-2.json" in restart.stdout
    assert json.loads(Path("found-2.json").read_text())
    assert Path("counts-2.csv").exists()
    assert drawing.with_stem(f"{drawing.stem}-2").exists()
