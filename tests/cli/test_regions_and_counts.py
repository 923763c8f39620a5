"""--region and --ignore, still scenes, `track --counts` and UTC times, as a user meets them."""

import csv
import json
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from colour_finder import load_model
from defects import plate
from PIL import Image
from videos import camera, write_video

import boxwood
from boxwood.errors import UsageError
from boxwood.pipeline.track_stages import FrameDetector

LINES = {"=gate": (80, 0, 80, 120)}


@pytest.fixture
def finder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    queries = [SimpleNamespace(name=name, description=name) for name in ("red", "blue")]
    return replace(load_model(SimpleNamespace(queries=queries)), source=None)


def scene(red_x, blue_x=10):
    rgb = np.full((120, 160, 3), 128, np.uint8)
    rgb[20:44, red_x : red_x + 24], rgb[80:104, blue_x : blue_x + 24] = (255, 0, 0), (0, 0, 255)
    return rgb


def stop_and_go():
    """Red crosses x = 80 at 0.8 s, stands for 6 s, and crosses back. Blue never moves."""
    path = [*range(8, 128, 3), *[128] * 150, *range(128, 8, -3)]
    write_video("a.mp4", [scene(x) for x in path])
    return "a.mp4"


def rows_of(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def test_detect_keeps_the_objects_of_its_regions(finder):
    Image.fromarray(scene(100)).save("a.png")
    Image.fromarray(scene(10)[:, :60]).save("small.png")

    def names(**roi):
        return sorted(next(boxwood.detect("a.png", finder, **roi)).names)

    assert names() == ["blue", "red"]
    assert names(regions=["80,0,160,60"]) == ["red"]
    assert names(ignore=[(80, 0, 160, 0, 160, 60, 80, 60)]) == ["blue"]
    run = boxwood.detect(["a.png", "small.png"], finder, regions=["80,0,160,60"]).finish()
    assert run.images == 1
    assert "small.png: Region 1 lies outside the image" in str(run.failures[0])


def test_track_follows_only_the_objects_of_its_regions(finder):
    video = stop_and_go()
    run = boxwood.track(video, finder, ignore="0,0,160,60", frames=range(30)).finish()
    assert list(run.as_dict()["classes"]) == ["blue"]
    with pytest.raises(UsageError, match="Region 1 lies outside"):
        boxwood.track(video, finder, regions="200,0,300,60").finish()


@pytest.mark.parametrize("lookahead", [0, 6])
def test_skipping_still_frames_changes_no_count(finder, monkeypatch, lookahead):
    video, calls, prepare = stop_and_go(), [], FrameDetector.prepare
    options = {"lines": LINES, "zones": {"bay": (110, 0, 160, 0, 160, 60, 110, 60)}}
    expected = boxwood.track(video, finder, skip_still=False, lookahead=lookahead, **options)
    expected_ids = [result.ids.tolist() for result in expected]
    monkeypatch.setattr(FrameDetector, "prepare", lambda *a: calls.append(1) or prepare(*a))
    run = boxwood.track(video, finder, lookahead=lookahead, **options)
    assert [result.ids.tolist() for result in run] == expected_ids
    assert run.lines == expected.lines
    # The filtered box differs by a pixel after a pause, which can move an exit by one frame.
    assert run.zones["bay"] == pytest.approx(expected.zones["bay"], abs=0.041)
    assert (run.tracks, run.lines["=gate"]) == (2, {"forward": 1, "backward": 1})
    assert len(calls) < 100  # 80 of the 230 frames have motion


def test_counts_by_interval(finder):
    for _ in range(2):  # its own file is replaced
        boxwood.track(stop_and_go(), finder, lines=LINES, counts="c.csv", interval=4).finish()
    assert Path("c.csv").read_text().splitlines() == [
        "start,end,frames,kind,name,direction,class,count",
        "0,4,100,line,'=gate,forward,red,1",
        "0,4,100,line,'=gate,backward,,0",
        "4,8,100,line,'=gate,forward,,0",
        "4,8,100,line,'=gate,backward,,0",
        "8,12,30,line,'=gate,forward,,0",
        "8,12,30,line,'=gate,backward,red,1",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--counts", "c.csv"], "needs a --line"),
        (["--interval", "5"], "needs --counts"),
        (["--counts", "c.csv", "--line", "5,0,5,9", "--interval", "nan"], "interval must be"),
        (["--region", "1,2,3"], "not a list of points"),
    ],
)
def test_mistakes_in_the_options(run, arguments, message):
    write_video("a.mp4", [scene(10)])
    assert message in run("track", "a.mp4", *arguments, status=2).output


def test_a_live_source_has_utc_times_in_every_file(finder):
    start, frames = datetime.now(UTC).replace(microsecond=0), range(12)
    zones = {"all": (0, 0, 160, 0, 160, 120, 0, 120)}
    with camera("http", [scene(10)] * 40) as url:
        files = {"out": "tracks.csv", "events": "events.csv", "counts": "intervals.csv"}
        boxwood.track(url, finder, zones=zones, frames=range(40), **files).finish()
        boxwood.detect(url, finder, frames=frames, out="boxes.jsonl", counts="counts.csv").finish()
    records = [json.loads(line) for line in Path("boxes.jsonl").read_text().splitlines()]
    for rows in records, *map(rows_of, ["tracks.csv", "events.csv", "counts.csv"]):
        assert rows
        assert all(start <= datetime.fromisoformat(row["utc"]) <= datetime.now(UTC) for row in rows)
    intervals = rows_of("intervals.csv")
    assert all(row["start"].endswith(":00.000Z") for row in intervals)
    assert sum(int(row["count"]) for row in intervals if row["direction"] == "enter") == 2


def test_inspect_counts_only_the_defects_of_its_regions(run):
    rng, golden = np.random.default_rng(0), Path(__file__).parents[1] / "golden/v2"
    image, _ = plate(rng)
    image.paste("red", (20, 50, 44, 74))
    image.save("a.png")

    def verdict(*options):
        run("inspect", "a.png", "--model", golden / "patchcore.boxwood", "--out", "v.csv", *options)
        return rows_of("v.csv")[0]["verdict"]

    assert verdict() == verdict("--region", "10,40,54,84") == "defective"
    # So strong a stain raises this network's map for 55 pixels around it.
    assert verdict("--ignore", "0,0,104,128") == verdict("--region", "104,0,128,128") == "good"
