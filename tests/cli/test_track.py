import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from generated import HEIGHT, WIDTH, ground
from PIL import Image, ImageDraw
from videos import camera, write_video

import boxwood

LINE, ZONE = ("--line", "gate=80,0,80,96"), ("--zone", "bay=100,0,160,0,160,96,100,96")
GATE = {"gate": {"forward": 1, "backward": 0}}
COUNT = 36


def box_at(number):
    """A disc that moves 3 pixels a frame. Its foot is at x = 28 + 3 * number."""
    return 8 + 3 * number, 30, 48 + 3 * number, 70


def frame_at(number):
    image = ground(np.random.default_rng(0))
    ImageDraw.Draw(image).ellipse(box_at(number), "red")
    return np.asarray(image)


FRAMES = [frame_at(number) for number in range(COUNT)]


@pytest.fixture
def track(run):
    """Runs `track` beside the disc's video, its frames, and its boxes as MOTChallenge rows."""
    write_video("clip.mov", FRAMES, "png", movflags="faststart")
    Path("frames").mkdir()
    for number, rgb in enumerate(FRAMES):
        Image.fromarray(rgb).save(f"frames/f{number}.png")
    rows = (f"{n + 1},-1,{box_at(n)[0] + 1},31,40,40,0.9,-1,-1,-1\n" for n in range(COUNT))
    Path("det.txt").write_text("".join(rows))
    return lambda *arguments, **status: run("track", *arguments, **status)


def totals(result):
    return json.loads(result.stdout)


def table(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


@pytest.mark.parametrize("more", [("--threads", 1), ("--threads", 3, "--set", "lookahead=0")])
def test_every_output_of_a_video(track, model_file, more):
    outputs = "--out", "t.csv", "--events", "e.csv", "--draw", "drawn", "--report", "r.html"
    printed = track("clip.mov", "--model", model_file, *LINE, *ZONE, *outputs, *more).stdout
    assert "1 track in 36 frames." in printed
    assert "gate: 1 crossed left to right (forward)." in printed
    events = table("e.csv")
    assert [(e["name"], e["direction"], e["class"], e["track"]) for e in events] == [
        ("gate", "forward", "disc", "1"),
        ("bay", "enter", "disc", "1"),
        ("bay", "end", "disc", "1"),
    ]
    assert [int(event["frame"]) for event in events] == pytest.approx([18, 25, 35], abs=1)
    for row in table("t.csv"):
        assert float(row["x0"]) == pytest.approx(box_at(int(row["frame"]))[0], abs=6)
    drawn = [frame.read() for frame in boxwood.read_video("drawn/clip.mp4")]
    assert len(drawn) == COUNT
    for number in 3, 33:  # each drawing is on its own frame, whose disc is red
        red, green, _ = drawn[number][60, 28 + 3 * number].astype(int)
        assert red - green > 100
    assert "crossed left to right" in Path("r.html").read_text()


@pytest.mark.parametrize("inputs", [(), ("clip.mov",), ("frames",), ("frames/*.png",)])
def test_mot_detections_with_and_without_frames(track, inputs):
    result = track(*inputs, "--detections", "det.txt", *LINE, *ZONE, "--out", "t.txt", "--json")
    assert (totals(result)["tracks"], totals(result)["lines"]) == (1, GATE)
    stay = pytest.approx(0.42, abs=0.05) if inputs == ("clip.mov",) else None
    assert totals(result)["zones"]["bay"]["median_seconds"] == stay
    assert ("states no frame rate" in result.stderr) == (stay is None)
    timed = track(*inputs, "--detections", "det.txt", *ZONE, "--fps", 5, "--json")
    assert totals(timed)["zones"]["bay"]["median_seconds"] == pytest.approx(2.1, abs=0.25)
    written, given = np.loadtxt("t.txt", delimiter=","), np.loadtxt("det.txt", delimiter=",")
    assert written[:, 0].tolist() == given[:, 0].tolist()
    assert written[:, 2:7] == pytest.approx(given[:, 2:7], abs=2)


@pytest.mark.parametrize("name", ["d.csv", "d.jsonl", "d.json"])
@pytest.mark.parametrize(
    ("detected", "inputs"),
    [
        (("clip.mov", "--every", 2), ()),
        (("clip.mov", "--every", 2), ("clip.mov",)),
        (("frames",), ("frames",)),
    ],
)
def test_the_output_of_detect(track, run, model_file, name, detected, inputs):
    run("detect", *detected, "--model", model_file, "--out", name)
    result = totals(track(*inputs, "--detections", name, *LINE, "--classes", "disc", "--json"))
    assert result["classes"]["disc"]["lines"] == GATE
    assert result["frames"] == (COUNT // 2 if "--every" in detected else COUNT)


def test_frames_are_in_natural_order_at_their_sequence_rate(track, model):
    shutil.copytree("frames", "seq/img1")
    Path("seq/seqinfo.ini").write_text("[Sequence]\nframeRate=10\n")
    Path("seq/img1/f4.png").write_text("damaged")
    run = boxwood.track("seq", model, frames=range(0, 12, 2), draw="drawn")
    assert [(Path(one.source).name, one.time) for one in run] == [
        (f"f{n}.png", n / 10) for n in (0, 2, 6, 8, 10)
    ]
    assert len(run.failures) == 1
    assert len(list(boxwood.read_video("drawn/seq.mp4"))) == 5


def test_results_in_python(track, model):
    run = boxwood.track("clip.mov", model, lines={"gate": (80, 0, 80, 96)}, fps=10)
    results = list(run)
    (event,) = [event for result in results for event in result.events]
    assert (event.track, event.direction, event.time) == (1, "forward", event.frame / 10)
    assert (run.tracks, run.lines, results[-1].crossings) == (1, GATE, GATE)
    assert results[0].crossings["gate"]["forward"] == 0
    last = results[-1]
    assert (last.to_dicts()[0]["track"], last[:0].ids.size, last[0].name) == (1, 0, "disc")
    assert last.draw(FRAMES[-1]).size == (WIDTH, HEIGHT)


def test_events_are_written_as_they_happen_and_earlier_ones_are_kept(track):
    track("--detections", "det.txt", *LINE, *ZONE, "--events", "e.csv")
    earlier = Path("e.csv").read_text()
    lines = {"gate": (60, 0, 60, 96)}
    with boxwood.track(detections="det.txt", lines=lines, events="e.csv", lookahead=0) as run:
        next(result for result in run if result.events)
        assert [row["name"] for row in table("e.csv")] == ["gate"]
    assert len(table("e.csv")) == 1
    assert Path("e-earlier.csv").read_text() == earlier


def test_a_reconnection_is_not_a_crossing(track, model):
    """Each connection shows the disc just left of the line, and then just right of it."""
    frames = [frame_at(15)] * 20 + [frame_at(20)] * 20
    with camera("http", frames) as url:
        lines, zones = [(80, 0, 80, 96)], [ZONE[1].replace("100", "10")]
        outputs = {"events": "e.csv", "draw": "drawn", "report": "r.html"}
        run = boxwood.track(url, model, lines=lines, zones=zones, frames=range(120), **outputs)
        ids = {int(track) for result in run for track in result.ids}
    assert (len(ids) >= 3, len(run.written)) == (True, 3)
    assert run.lines["line1"]["backward"] == 0 < run.lines["line1"]["forward"]
    ways = [row["direction"] for row in table("e.csv")]
    assert ways.count("enter") == ways.count("end") == len(ids)


@pytest.mark.parametrize("name", ["t.txt", "t.csv", "t.jsonl"])
def test_only_earlier_tracks_are_replaced(track, run, model_file, name):
    for _ in range(2):
        track("--detections", "det.txt", "--out", name)
    if name == "t.txt":
        Path(name).write_text("1,1,399,182,121,229,1,-1,-1,-1\n")  # ground truth
    else:
        run("detect", "clip.mov", "--model", model_file, "--out", name, status=1)
        run("detect", "clip.mov", "--model", model_file, "--out", name, "--force")
    before = Path(name).read_bytes()
    assert "--force" in track("--detections", "det.txt", "--out", name, status=1).stderr
    assert Path(name).read_bytes() == before
    track("--detections", "det.txt", "--out", "det.txt", "--force", status=1)


def test_names_stay_text(track):
    line = "=1+<script>=80,0,80,96"
    track("--detections", "det.txt", "--line", line, "--events", "e.csv", "--report", "r.html")
    assert table("e.csv")[0]["name"] == "'=1+<script>"
    assert "1+<script>" not in Path("r.html").read_text()


def test_the_grid(track):
    assert "160 x 96" in track("clip.mov", "--grid", "g.png", "--frames", "20:").stdout
    changed = (np.asarray(Image.open("g.png")) != FRAMES[20]).any(axis=2)
    assert changed[:, 50].all()
    assert not changed[45, 85]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("clip.mov --detections det.txt --line 80,0,80,97", "The frame is 160 x 96"),
        ("frames --detections det.txt --zone 1,1,50,50", "The frame is 160 x 96"),
        ("--detections det.txt --line 900,0,900,96", "outside"),
        ("--detections det.txt --zone 1,1,50,50", "two points"),
        ("--detections det.txt --draw drawn", "needs frames"),
        ("--detections det.txt --events e.csv", "needs a --line"),
        ("--detections det.txt --model people", "not both"),
        ("--detections det.txt --fps 0", "fps must be"),
        ("--detections det.txt --frames 100:", "none of the frames"),
        ("--detections det.txt --classes cat", "does not know cat"),
        ("clip.mov --set max_gpa=1", "Did you mean max_gap"),
        ("clip.mov --set min_size=0", "min_size=0 is not allowed"),
        (". --detections det.txt", "Give one video"),
        ("", "Give a video"),
    ],
)
def test_refusals_write_nothing(track, arguments, message):
    before = set(Path().iterdir())
    assert message in track(*arguments.split(), "--out", "t.txt", status=2).stderr
    assert set(Path().iterdir()) == before


def test_the_guide_runs_in_python(track, capsys):
    page = (Path(__file__).parents[2] / "docs" / "guides" / "tracking.md").read_text("utf-8")
    shutil.copy("clip.mov", "street.mp4")
    exec(page.split("```python")[1].split("```")[0], {})
    assert capsys.readouterr().out.count("'forward'") == COUNT + 1


def test_a_file_without_detections(track):
    Path("none.txt").touch()
    result = track("clip.mov", "--detections", "none.txt", *LINE, "--report", "r.html")
    assert "0 tracks in 36 frames." in result.stdout
    assert "holds no detections" in result.stderr
    assert "holds no detections" in track("--detections", "none.txt", status=1).stderr


def test_a_recording_on_a_server_is_drawn_from_a_second_pass(track, model):
    with camera("http", [], recording=Path("clip.mov").read_bytes()) as url:
        run = boxwood.track(url, model, lines=[LINE[1]], draw="drawn").finish()
    (drawing,) = Path("drawn").iterdir()
    assert (run.lines, len(list(boxwood.read_video(drawing)))) == (GATE, COUNT)
