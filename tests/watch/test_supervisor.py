"""Whole sites in this process, with video files as their cameras."""

import io
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import defects
import numpy as np
import pytest
import yaml
from generated import QUICK
from PIL import Image
from sites import (
    DISC_MODEL,
    MIDDLE,
    WebhookServer,
    first_arrivals,
    wait_for,
    write_clip,
    write_passing_disc,
)

import boxwood
from boxwood.errors import UsageError
from boxwood.watch.delivery import resume_positions
from boxwood.watch.feed import Turns
from boxwood.watch.site_file import read_site
from boxwood.watch.supervisor import Supervisor

MODELS = Path(DISC_MODEL).parents[1] / "v2"
LEFT = [0, 0, 60, 0, 60, 96, 0, 96]


@pytest.fixture(scope="module")
def door(tmp_path_factory):
    clip = write_passing_disc(tmp_path_factory.mktemp("door") / "disc.mp4")
    boxwood.track(clip, DISC_MODEL, lookahead=0).finish()  # compiles the kernels
    return {"source": str(clip), "model": DISC_MODEL, "lines": {"middle": MIDDLE}}


@pytest.fixture
def site(tmp_path):
    def site(cameras, **keys):
        (tmp_path / "site.yaml").write_text(yaml.safe_dump({"cameras": cameras, **keys}))
        return Supervisor(read_site(tmp_path / "site.yaml"), threads=1)

    return site


def wait_for_state(supervisor, name, state):
    wait_for(lambda: supervisor.cameras[name].health().state == state)


def stored(supervisor):
    wait_for(lambda: not supervisor.health().storage.unsaved)
    return [event.record for event in supervisor.store.events_after(0, 999)]


def test_a_file_plays_in_real_time_and_gives_the_events_of_track(site, door):
    camera = door | {"zones": {"left": LEFT}}
    run = boxwood.track(camera["source"], DISC_MODEL, lines=door["lines"], zones=camera["zones"])
    expected = [event.to_dict() for frame in run for event in frame.events]
    cameras = {"door": camera, "down": door | {"source": "rtsp://127.0.0.1:1/down"}}
    rules = {"gone": {"when": "lost", "seconds": 1}}
    started = datetime.now(UTC)
    with site(cameras, rules=rules) as supervisor:
        wait_for_state(supervisor, "door", "ended")
        records, health = stored(supervisor), supervisor.health()
        snapshot = supervisor.store.snapshot(records[0]["id"])
    events = [one for one in records if one["camera"] == "door" and one["kind"] != "rule"]
    assert [(one["name"], one["direction"]) for one in events] == [
        (one["name"], one["direction"]) for one in expected
    ]
    assert set(events[0]) == {"id", "camera", "utc", *expected[0]}
    times = [datetime.fromisoformat(one["utc"]) for one in events]
    assert started < times[0] < times[-1] - timedelta(seconds=1.7) < datetime.now(UTC)
    assert Image.open(io.BytesIO(snapshot)).size == (160, 96)
    assert "gone" in [one["name"] for one in records if one["camera"] == "down"]
    assert [problem[:11] for problem in health.problems if "Overloaded" not in problem] == [
        "down: lost."
    ]


def test_drawn_lines_count_at_once_and_last_until_the_file_is_edited(site, door):
    camera = door | {"loop": True, "rules": {"out": {"when": "crossing", "line": "middle"}}}
    drawn = {"middle": MIDDLE, "new": [60, 0, 60, 96]}

    def names(supervisor):
        return [line.name for line in supervisor.cameras["door"].regions.lines]

    with site({"door": camera}) as supervisor:
        worker = supervisor.cameras["door"]
        wait_for(worker.latest)
        with pytest.raises(UsageError, match="The rule out needs the line middle"):
            worker.set_regions({}, {})
        with pytest.raises(UsageError, match="outside the frame"):
            worker.set_regions(drawn, {"far": [0, 0, 999, 0, 9, 9]})
        worker.set_regions(drawn, {})
        wait_for(lambda: "new" in [total.name for total in supervisor.store.totals()])
    with site({"door": camera}) as supervisor:
        assert names(supervisor) == ["middle", "new"]
    for edited in camera | {"lines": {"middle": [70, 0, 70, 96]}}, camera:
        with site({"door": edited}) as supervisor:
            assert names(supervisor) == ["middle"]


def test_lines_follow_a_camera_whose_resolution_changes(site, door, tmp_path):
    camera = door | {"source": "changing.mp4"}
    for width, height in (160, 96), (320, 192):
        write_clip(tmp_path / "changing.mp4", np.full((3, height, width, 3), 99, np.uint8), 10)
        with site({"door": camera}) as supervisor:
            wait_for_state(supervisor, "door", "ended")
            (line,) = supervisor.cameras["door"].regions.lines
        assert line.points.ravel().tolist() == [width / 2, 0, width / 2, height]


def test_a_line_outside_the_frame_fails_its_camera_until_it_is_drawn_again(site, door):
    with site({"door": door | {"lines": {"far": [900, 0, 900, 96]}}}) as supervisor:
        wait_for_state(supervisor, "door", "failed")
        assert "outside the frame" in supervisor.health().problems[0]
        supervisor.cameras["door"].set_regions({"middle": MIDDLE}, {})
        wait_for(supervisor.store.totals)


@pytest.mark.parametrize("snapshots", ["blur", "off"])
def test_snapshots_are_blurred_or_left_out(site, door, snapshots):
    def detail(image):
        return np.abs(np.diff(np.asarray(image.convert("L"), float), 2, axis=1)).max()

    with site({"door": door}, snapshots=snapshots) as supervisor:
        (event, *_) = wait_for(supervisor.store.events)
        view = supervisor.cameras["door"].latest()
    assert event.has_snapshot == (snapshots == "blur")
    ratio = detail(Image.open(io.BytesIO(view.jpeg()))) / detail(Image.fromarray(view.frame.read()))
    assert (ratio < 0.35) == (snapshots == "blur")


def test_the_snapshot_of_a_track_that_has_ended_shows_its_object(site, door, tmp_path):
    frames = [frame.read() for frame in boxwood.read_video(door["source"], stop=4)]
    write_clip(tmp_path / "gone.mp4", frames + [np.full_like(frames[0], 120)] * 12, 10)
    zones = {"all": [0, 0, 160, 0, 160, 96, 0, 96]}
    with site({"door": door | {"source": "gone.mp4", "zones": zones}}) as supervisor:
        wait_for_state(supervisor, "door", "ended")
        last = stored(supervisor)[-1]
        rgb = np.asarray(Image.open(io.BytesIO(supervisor.store.snapshot(last["id"]))))
    assert last["direction"] == "end"
    assert ((rgb[..., 0] > 200) & (rgb[..., 1] < 60)).sum() > 500  # the red disc


def test_an_anomaly_detector_and_classifiers_give_an_event_for_each_change(site, tmp_path):
    plate = np.asarray(Image.open(MODELS / "plate.png").convert("RGB"))
    write_clip(tmp_path / "belt.mp4", [plate] * 5 + [0 * plate] * 5, 5, crf="1")
    belt = {"source": "belt.mp4", "model": str(MODELS / "patchcore.boxwood")}
    cameras = {"belt": belt, "images": belt | {"model": str(MODELS / "cnn.boxwood")}}
    cameras["clips"] = {"source": str(MODELS / "square.mp4"), "hold": 0}
    cameras["clips"]["model"] = str(MODELS / "two-stream.boxwood")
    with site(cameras) as supervisor:
        for name in cameras:
            wait_for_state(supervisor, name, "ended")
        records = stored(supervisor)
    found = {name: [one["name"] for one in records if one["camera"] == name] for name in cameras}
    assert found["belt"] == ["defective", "unusable"]
    assert found["images"][0] == boxwood.load(cameras["images"]["model"]).classify(plate).name
    clips = cameras["clips"]
    assert found["clips"][-1] == boxwood.load(clips["model"]).classify(clips["source"]).name


@pytest.mark.torch
def test_a_change_of_the_light_is_an_event(site, tmp_path):
    rng = np.random.default_rng(0)
    good, model = defects.write_plates(tmp_path / "good", 20, rng), tmp_path / "plates.boxwood"
    boxwood.train(good, out=model, threads=1, **QUICK["patchcore"])
    frames = [(0.75 * np.asarray(defects.plate(rng)[0])).astype(np.uint8) for _ in range(30)]
    write_clip(tmp_path / "belt.mp4", frames, 30)
    with site({"belt": {"source": "belt.mp4", "model": str(model)}}) as supervisor:
        wait_for_state(supervisor, "belt", "ended")
        assert [one["name"] for one in stored(supervisor) if one["kind"] == "setup"] == ["darker"]


@pytest.mark.parametrize("status", [302, 503])
def test_a_webhook_that_refuses_gets_everything_later_and_delays_no_other(
    site, door, status, monkeypatch, caplog
):
    monkeypatch.setenv("TOKEN", "hunter22")
    with WebhookServer() as down, WebhookServer() as rules_only:
        down.status = status
        send = [{"webhook": down.url + "/${TOKEN}", "headers": {"X-Key": "${TOKEN}"}}]
        send.append({"webhook": rules_only.url.replace("//", "//me:${TOKEN}@"), "only": "rule"})
        camera = door | {"rules": {"in": {"when": "crossing", "line": "middle"}}}
        with site({"door": camera}, send=send) as supervisor:
            wait_for(lambda: rules_only.records and not supervisor.health().receivers[0].is_ok)
            health = supervisor.health()
            down.status = 200
            wait_for_state(supervisor, "door", "ended")
            records = stored(supervisor)
            wait_for(lambda: len(down.records) == len(records))
    assert first_arrivals(down.records) == records
    assert [one["kind"] for one in rules_only.records] == ["rule"]
    assert down.headers[0]["X-Key"] == "hunter22"
    assert rules_only.headers[0]["Authorization"] == "Basic bWU6aHVudGVyMjI="
    assert f"answered with status {status}" in caplog.text
    assert "hunter" not in f"{health}{records}{caplog.text}"


def test_a_corrected_address_gets_what_the_old_one_missed():
    stored = {"webhook old": 3, "mqtt same": 7}
    positions = resume_positions(["webhook new", "mqtt same", "mqtt added"], stored, 9)
    assert positions == {"webhook new": 3, "mqtt same": 7, "mqtt added": 9}


def test_overloaded_cameras_take_turns_and_a_slow_model_keeps_out_of_the_queue(monkeypatch):
    order, clock = [], iter(range(10**6))

    def camera(name):
        turns = Turns(pool)
        turns.run(list)
        while len(order) < 60:
            turns.run(lambda: (time.sleep(0.005), order.append(name)))

    with ThreadPoolExecutor(1) as pool, ThreadPoolExecutor(3) as cameras:
        list(cameras.map(camera, "abc"))
    assert min(map(order.count, "abc")) >= 12
    monkeypatch.setattr(time, "thread_time", lambda: next(clock))
    slow = Turns(pool)  # which is shut down, and would refuse work
    assert [slow.run(list) for _ in range(3)] == [[], [], []]
