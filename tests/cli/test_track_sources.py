"""Sources that change their size, state no frame rate, drop frames, or are not the detections'."""

import csv
import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from videos import camera, encoded, greys, write_video

import boxwood
from boxwood.errors import DataError, LabelError, OutputError
from boxwood.geometry.camera import Camera
from boxwood.geometry.camera_file import write_camera

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SIZE, COUNT = (320, 240), 40
LINES, ZONES = {"gate": (160, 0, 160, 240)}, {"bay": (200, 0, 320, 0, 320, 240, 200, 240)}
GATE = {"gate": {"forward": 1, "backward": 0}}
GROUND = Camera(SIZE, None, np.diag([0.05, 0.05, 1]))  # 20 pixels a metre
SCENE = Image.fromarray(np.random.default_rng(0).integers(0, 255, (6, 8, 3), np.uint8)).resize(SIZE)
HEADER = "file_name,class,score,x0,y0,x1,y1,frame,time\n"


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def box_at(number):
    """It moves 6 pixels a frame, and its foot is at x = 40 + 6 * number."""
    return np.array([20, 100, 60, 140]) + np.array([6, 0, 6, 0]) * number


def write_mjpeg(name, images):
    Path(name).write_bytes(b"".join(encoded(np.asarray(image), "JPEG") for image in images))


def write_rows(name, boxes, rate=None, more=""):
    rows = (
        f"{name},car,0.95,{','.join(map(str, box))},{n},{n / rate if rate else ''}\n"
        for n, box in enumerate(boxes)
    )
    Path("d.csv").write_text(HEADER + "".join(rows) + more)


def table(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


@pytest.mark.parametrize(("size", "change"), [((640, 480), 20), ((160, 120), 5), ((640, 360), 30)])
def test_everything_follows_a_change_of_resolution(size, change):
    sizes = [SIZE] * change + [size] * (COUNT - change)
    write_mjpeg("a.mjpeg", [SCENE.resize(one) for one in sizes])
    boxes = [box_at(n) * np.tile(np.divide(one, SIZE), 2) for n, one in enumerate(sizes)]
    write_rows("a.mjpeg", boxes)
    outputs = {"out": "t.csv", "draw": "drawn", "report": "r.html"}
    places = {"lines": LINES, "zones": ZONES, "camera": GROUND}
    run = boxwood.track("a.mjpeg", detections="d.csv", fps=10, **places, **outputs)
    np.testing.assert_allclose([one.boxes[0] for one in run], boxes, atol=3)
    assert (run.tracks, run.lines) == (1, GATE)
    assert run.zones["bay"]["median_seconds"] == pytest.approx(1.2, abs=0.11)
    assert run.as_dict()["speeds"]["median"] == pytest.approx(3, rel=0.02)
    assert float(table("t.csv")[-1]["x0"]) == pytest.approx(boxes[-1][0], abs=3)
    *_, last = boxwood.read_video("drawn/a.mp4")
    assert last.read()[160:230, 159:162].mean(axis=(0, 2)).max() > 200  # the white line


@pytest.mark.parametrize(
    "other", [SCENE.crop((0, 30, 320, 210)), SCENE.crop((0, 0, 240, 240)), SCENE.rotate(90, 0, 1)]
)
def test_a_crop_or_a_turn_is_not_taken_for_the_same_view(other):
    write_mjpeg("a.mjpeg", [SCENE] * 10 + [other] * 10)
    write_rows("a.mjpeg", map(box_at, range(20)))
    with pytest.raises(DataError, match="at frame 10"):
        boxwood.track("a.mjpeg", detections="d.csv", lines=LINES).finish()
    assert boxwood.track("a.mjpeg", detections="d.csv").finish().tracks == 2


def test_no_time_is_made_up(run, model_file):
    write_mjpeg("a.mjpeg", [SCENE] * COUNT)
    write_rows("a.mjpeg", map(box_at, range(COUNT)))
    write_camera(GROUND, Path("site.json"), {})
    zone = "--zone", "bay=200,0,320,0,320,240,200,240"
    outputs = "--out", "t.csv", "--events", "e.csv", "--report", "r.html"
    for inputs in ["a.mjpeg"], []:
        arguments = "track", *inputs, "--detections", "d.csv"
        assert "--fps" in run(*arguments, "--camera", "site.json", status=2).stderr
        assert "10.8 km/h" in run(*arguments, "--camera", "site.json", "--fps", 10).stdout
        assert "1 entered. At most 1 were" in run(*arguments, *zone, *outputs).stdout
        assert {row["time"] for row in table("t.csv")} == {""}
        assert {(row["time"], row["seconds"]) for row in table("e.csv")} == {("", "")}
        assert "median of" not in Path("r.html").read_text()
    run("detect", "a.mjpeg", "--model", model_file, "--frames", ":2", "--out", "f.jsonl")
    lines = map(json.loads, Path("f.jsonl").read_text().splitlines())
    assert [(line["frame"], line.get("time")) for line in lines] == [(0, None), (1, None)]


@pytest.mark.parametrize("states_rate", [True, False])
def test_a_raw_stream_has_times_only_if_it_states_its_rate(states_rate):
    def prepare(stream):
        parameters = f"log-level=none:pools=1:vui-timing-info={int(states_rate)}"
        stream.codec_context.options = {"x265-params": parameters}

    write_video("a.hevc", greys(4), "libx265", prepare=prepare)
    assert {frame.has_time for frame in boxwood.read_video("a.hevc")} == {states_rate}


@pytest.mark.parametrize(("score", "end"), [(0.4, "-1"), (0.15, "-1,-1")])
def test_a_class_with_low_scores_is_tracked(score, end):
    weak = (f"a.mp4,bike,{score},{20 + 6 * n},10,{60 + 6 * n},50,{n},{n / 25}\n" for n in range(40))
    write_rows("a.mp4", map(box_at, range(COUNT)), 25, "".join(weak))
    classes = boxwood.track(detections="d.csv", lines=LINES).finish().as_dict()["classes"]
    assert (classes["car"]["lines"], classes["bike"]["lines"]) == (GATE, GATE)
    rows = (
        f"{n + 1},-1,{20 + 6 * n},{top},40,40,{value},{label},{end}\n"
        for n in range(COUNT)
        for top, value, label in [(100, 0.95, 0), (10, score, 2)]
    )
    Path("det.txt").write_text("".join(rows))
    assert boxwood.track(detections="det.txt", lines=LINES).finish().lines["gate"]["forward"] == 2


@pytest.mark.parametrize(
    ("name", "count", "scale", "rate", "message"),
    [
        ("b.mkv", COUNT, 1, 25, "has the detections of b.mkv"),
        ("monday/a.mkv", COUNT, 1, 25, "has the detections of monday/a.mkv"),
        ("a.mkv", COUNT + 5, 1, 25, "the input ends at frame 39"),
        ("a.mkv", COUNT, 3, 25, "outside the frame"),
        ("a.mkv", COUNT, 1, 10, "has frame 2 at 0.20 s"),
    ],
)
def test_the_rows_of_another_video_are_refused(name, count, scale, rate, message):
    Path("monday").mkdir()
    write_video("monday/a.mkv", greys(3))
    write_video("a.mkv", greys(COUNT, *SIZE))
    write_rows(name, [scale * box_at(n) for n in range(count)], rate)
    with pytest.raises(LabelError, match=message):
        boxwood.track("a.mkv", detections="d.csv", out="t.csv").finish()
    assert not Path("t.csv").exists()


@pytest.mark.parametrize("name", ["C:\\gone\\a.mkv", "copy/a.mkv", "a.avi"])
def test_the_rows_of_a_moved_copied_or_converted_video_are_taken(name):
    write_video("a.mkv", greys(COUNT, *SIZE))
    Path("copy").mkdir()
    shutil.copy("a.mkv", "copy")
    write_rows(name, map(box_at, range(COUNT)), 25)
    assert boxwood.track("a.mkv", detections="d.csv", lines=LINES).finish().lines == GATE


def test_dropped_frames_are_reported_while_the_run_goes_on(model, caplog, monkeypatch):
    monkeypatch.setattr("boxwood.io.video.live._FIRST_REPORT", 0.0)
    events, numbers = [], []
    with camera("http", greys(2000)) as url:
        run = boxwood.track(url, model, on_event=events.append)
        for result in run:
            numbers.append(result.frame)
            if "to keep up" in caplog.text and run.dropped >= 5:
                break
            time.sleep(0.05)
        assert any(getattr(event, "metrics", {}).get("dropped") for event in events)
        dropped = [event for event in events if isinstance(event, boxwood.FramesDropped)]
        assert dropped[-1].total == run.dropped
        run.close()
    assert run.as_dict()["dropped"] >= numbers[-1] + 1 - len(numbers) > 0


@pytest.mark.parametrize("name", ["t.csv", "t.txt", "t.jsonl"])
def test_live_runs_at_one_time_share_no_file(model, name):
    """A `.txt` without objects is still empty when the second run starts."""
    write_video("a.mp4", greys(3))
    outputs = {"out": f"out/{name}", "events": "out/e.csv", "lines": [(9, 0, 9, 40)]}
    with camera("http", greys(2000)) as url:
        runs = [boxwood.track(url, model, frames=range(60), **outputs) for _ in range(2)]
        for run in runs:
            next(run)
        with pytest.raises(OutputError, match="another run is writing"):
            boxwood.track("a.mp4", model, **outputs).finish()
        written = [path for run in runs for path in run.finish().written]
    assert sorted(written) == sorted(Path("out").iterdir())
    assert len(written) == 4
