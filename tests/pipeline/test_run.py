"""Stopping a run, several runs in one process, and the events of a live source."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import videos
from videos import PASSWORD, camera, greys, write_video

import boxwood
from boxwood.errors import UsageError
from boxwood.io.video.containers import TIMEOUT

LINES = {"gate": (32, 0, 32, 48)}


@pytest.fixture(scope="module")
def people():
    return boxwood.load("people", threads=1)


@pytest.fixture
def stalling_camera(monkeypatch):
    """The URL of a camera that sends 100 frames and then nothing, and an event set at that time."""
    is_stalled, is_released, send = threading.Event(), threading.Event(), videos._Camera.send

    def send_and_stall(self, frames):
        send(self, frames)
        is_stalled.set()
        is_released.wait()

    monkeypatch.setattr(videos._Camera, "send", send_and_stall)
    with camera("http", greys(100)) as url:
        yield url, is_stalled
        is_released.set()


def test_another_thread_stops_a_stalled_stream_and_the_files_are_complete(
    people, stalling_camera, tmp_path
):
    url, is_stalled = stalling_camera
    outputs = {"out": tmp_path / "t.jsonl", "report": tmp_path / "r.html", "draw": tmp_path / "d"}
    events = []
    run = boxwood.track(url, people, lines=LINES, on_event=events.append, **outputs)
    with ThreadPoolExecutor(1) as pool:
        next(run)
        finished = pool.submit(run.finish)
        assert is_stalled.wait(60)
        time.sleep(0.3)
        assert not finished.done()
        run.stop()
        finished.result(6 * TIMEOUT)
    # It did not wait for the connection to time out.
    assert not any(isinstance(event, boxwood.ConnectionChanged) for event in events)
    (drawing,) = outputs["draw"].iterdir()
    rows = outputs["out"].read_text().splitlines()
    assert len(rows) == len(list(boxwood.read_video(drawing))) == run.frames
    assert "gate" in outputs["report"].read_text("utf-8")


def test_a_live_run_that_is_stopped_before_it_starts_gives_nothing(people):
    with camera("http", greys(100)) as url:
        run = boxwood.detect(url, people)
        run.stop()
        assert list(run) == []


@pytest.mark.parametrize("verb", [boxwood.detect, boxwood.track])
def test_a_stopped_recording_raises_and_leaves_no_partial_file(people, tmp_path, verb):
    write_video(tmp_path / "a.mp4", greys(50))

    def stop_at_frame_five(event):
        if event.done == 5:
            stopper = threading.Thread(target=run.stop)
            stopper.start()
            stopper.join()

    run = verb(tmp_path / "a.mp4", people, out=tmp_path / "a.csv", on_event=stop_at_frame_five)
    with pytest.raises(boxwood.Cancelled):
        run.finish()
    assert run.frames <= 6
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]


def test_live_runs_on_threads_have_their_own_events_and_stop_one_by_one(people):
    def follow(run, has_reconnected):
        for _ in run:
            if has_reconnected():
                reconnected.release()
                break
        return run.finish()

    def changes(events):
        return [event for event in events if isinstance(event, boxwood.ConnectionChanged)]

    reconnected, events = threading.Semaphore(0), [[], []]
    with camera("http", greys(60)) as one, camera("rtsp", greys(60)) as other:
        runs = [
            boxwood.track(one, people, on_event=events[0].append),
            boxwood.detect(other, people, on_event=events[1].append),
        ]
        with ThreadPoolExecutor(2) as pool:
            try:
                first, second = (
                    pool.submit(follow, run, lambda own=own: len(changes(own)) >= 2)
                    for run, own in zip(runs, events, strict=True)
                )
                assert all(reconnected.acquire(timeout=60) for _ in runs)
                runs[0].stop()
                assert first.result(60).frames > 0
                assert not second.done()
            finally:
                for run in runs:
                    run.stop()
    assert second.result().frames > 0
    for own, scheme in zip(events, ["http", "rtsp"], strict=True):
        assert [event.is_connected for event in changes(own)[:2]] == [False, True]
        assert all(event.source.startswith(scheme) for event in changes(own))
        assert PASSWORD not in str(own)


def test_recordings_tracked_at_once_keep_their_own_totals(tmp_path):
    def count(objects):
        rows = (
            f"{n + 1},-1,{20 + 6 * n},{100 * row},40,40,0.9,-1,-1,-1\n"
            for n in range(40)
            for row in range(objects)
        )
        (path := tmp_path / f"{objects}.txt").write_text("".join(rows))
        run = boxwood.track(detections=path, lines={"gate": (160, 0, 160, 400)}, lookahead=0)
        for _ in run:
            in_step.wait(60)
        return run.tracks, run.lines["gate"]["forward"]

    in_step = threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(count, [1, 2, 3])) == [(1, 1), (2, 2), (3, 3)]


def test_a_live_run_installs_no_signal_handler(people):
    before = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with camera("http", greys(100)) as url, boxwood.detect(url, people) as run:
        next(run)
        assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == before


def test_only_the_command_line_sets_signal_handlers():
    root = Path(boxwood.__file__).parent
    setters = [path for path in root.rglob("*.py") if "signal.signal(" in path.read_text("utf-8")]
    assert setters == [root / "cli" / "process.py"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("max_gpa", "Did you mean max_gap"), ("max_siz", "mean max_size"), ("x", "max_gap.*min_size")],
)
def test_an_unknown_setting_is_compared_with_the_trackers_and_the_models(name, message):
    with pytest.raises(UsageError, match=message):
        boxwood.track("a.mp4", **{name: 1})
