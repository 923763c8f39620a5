"""The event store and its recorder: counts, downtime, retention, clocks and a full disk."""

import sqlite3
import threading
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sites import wait_for

from boxwood.errors import OutputError, UsageError
from boxwood.watch import periods, recorder
from boxwood.watch.records import Span, new_event
from boxwood.watch.site import KeepSpec
from boxwood.watch.store import Store

DAY = 86_400
NOON = datetime(2026, 6, 1, 12, tzinfo=UTC)


def crossing(utc=NOON.timestamp(), snapshot=None, camera="door", **columns):  # noqa: B008
    columns = {"kind": "line", "name": "in", "class": "person", "direction": "forward", **columns}
    return new_event(camera, utc, columns, snapshot)


def prune(store, delivered):
    while store.prune(delivered):
        pass


def test_events_and_totals_survive_a_restart_and_a_repeat_counts_once(tmp_path):
    first, second = crossing(snapshot=b"jpeg"), crossing(camera="yard")
    with Store(tmp_path) as store:
        store.write([first])
    with Store(tmp_path) as store:
        store.write([first, second])
        assert [event.record for event in store.events()] == [second.record, first.record]
        assert [event.number for event in store.events(before=2)] == [1]
        assert [event.has_snapshot for event in store.events("door")] == [True]
        assert store.snapshot(first.record["id"]) == b"jpeg"
        assert [(one.camera, one.count) for one in store.totals()] == [("door", 1), ("yard", 1)]
    assert first.record["utc"] == "2026-06-01T12:00:00.000Z"


def test_a_folder_in_use_a_later_version_and_another_file_are_refused(tmp_path):
    with Store(tmp_path), pytest.raises(OutputError, match="another `boxwood watch` is using"):
        Store(tmp_path)
    path = tmp_path / "boxwood-watch.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(OutputError, match="has format version 99"):
        Store(tmp_path)
    path.write_text("not a database, but long enough to be taken for one " * 9)
    with pytest.raises(OutputError, match="If it is damaged"):
        Store(tmp_path)


@pytest.mark.parametrize(
    ("zone", "date", "hours"),
    [
        ("Europe/Berlin", "2026-03-29", 23),
        ("Europe/Berlin", "2026-10-25", 25),
        ("America/Santiago", "2026-04-04", 25),  # its clocks change at midnight
        ("Asia/Kathmandu", "2026-03-29", 24),
    ],
)
def test_a_change_of_summer_time_loses_and_doubles_nothing(tmp_path, zone, date, hours):
    timezone = ZoneInfo(zone)
    midnight = datetime.fromisoformat(date).replace(tzinfo=timezone)
    start, end = midnight.timestamp(), midnight + timedelta(days=1)
    with Store(tmp_path) as store:
        events = [crossing(utc) for utc in np.arange(start - DAY, start + 2 * DAY, 1200)]
        store.write(events, [Span("door", "ok", start - DAY, start + 2 * DAY)])
        (day,) = store.counts("door", midnight, end, "day", timezone)
        by_hour = store.counts("door", midnight, end, "hour", timezone)
    assert (day.start, day.watched, day.counts[0].count) == (midnight, hours * 3600, hours * 3)
    assert [(hour.watched, hour.counts[0].count) for hour in by_hour] == [(3600, 3)] * hours


def test_too_many_periods_are_refused(tmp_path):
    with Store(tmp_path) as store, pytest.raises(UsageError, match="over the limit"):
        store.counts("door", NOON, NOON + timedelta(days=99), "minute", UTC)


@given(st.lists(st.tuples(st.sampled_from(["ok", "lost"]), st.integers(0, 40), st.integers(1, 9))))
def test_downtime_and_watched_time_agree_with_a_count_of_seconds(stretches):
    spans = [Span("a", state, start, start + length) for state, start, length in stretches]
    spans = sorted((one for one in spans if one.end > 5 and one.start < 35), key=lambda s: s.start)
    expected = ["stopped"] * 50
    for span in sorted(spans, key=lambda span: span.state == "ok"):
        expected[span.start : span.end] = [span.state] * (span.end - span.start)
    found = ["ok"] * 50
    for start, end, cause in periods.down_times(spans, 5, 35):
        found[start:end] = [cause] * (end - start)
    assert found[5:35] == expected[5:35]
    seconds = [expected[5:20].count("ok"), expected[20:35].count("ok")]
    assert periods.seconds_by_period(spans, [5, 20, 35]) == seconds


def test_time_that_a_clock_jumps_over_is_downtime(tmp_path):
    with Store(tmp_path) as store:
        writer, start = recorder.Recorder(store), NOON.timestamp()
        notes = [(0, "ok"), (1, "ok"), (2, "lost"), (3, "ok"), (60, "ok"), (62, "ok"), (61, "ok")]
        for seconds, state in [*notes, (63, "ok")]:
            writer.note_state("door", state, start + seconds)
        writer.close()
        writer.run(lambda: None, lambda: 0)
        found = store.downtime("door", NOON, NOON + timedelta(seconds=63))
        minutes = store.counts("door", NOON, NOON + timedelta(minutes=3), "minute", UTC)
    assert [((one.end - one.start).seconds, one.cause) for one in found] == [
        (1, "lost"),
        (57, "stopped"),
    ]
    assert [minute.watched for minute in minutes] == [2, 3, 0]


def test_old_events_expire_once_delivered_and_a_wrong_date_expires_none(
    tmp_path, clock, monkeypatch
):
    with Store(tmp_path, KeepSpec(days=2)) as store:
        store.write([crossing(snapshot=b"private" * 999), crossing()])
    in_ten_years = time.time() + 3650 * DAY
    monkeypatch.setattr(time, "time", lambda: in_ten_years)
    with Store(tmp_path, KeepSpec(days=2)) as store:
        prune(store, delivered=2)
        assert [event.has_snapshot for event in store.events()] == [False, True]
        clock.now += 1.1 * DAY
        prune(store, delivered=1)
        assert [event.number for event in store.events()] == [2]
        assert store.totals()[0].count == 2
    assert b"private" not in (tmp_path / "boxwood-watch.sqlite").read_bytes()


def test_the_size_limit_takes_snapshots_first_and_undelivered_events_last(tmp_path):
    rng, sizes = np.random.default_rng(0), []
    with Store(tmp_path, KeepSpec(megabytes=10)) as store:
        for _ in range(25):
            store.write([crossing(snapshot=rng.bytes(60_000)) for _ in range(16)])
            prune(store, delivered=0)
            sizes.append(sum(file.stat().st_size for file in tmp_path.iterdir()))
        events = store.events(limit=999)
        assert 5e6 < max(sizes) < 10e6
        assert (len(events), events[0].has_snapshot, events[-1].has_snapshot) == (400, True, False)
        store.write([crossing(note="x" * 3000) for _ in range(1200)])
        prune(store, delivered=400)
        assert (len(store.events_after(400, 9999)), store.discarded) == (1200, 0)
        store.write([crossing(note="x" * 3000) for _ in range(400)])
        prune(store, delivered=400)
        assert len(store.events_after(400, 9999)) == 1600 - store.discarded < 1600
        assert store.totals()[0].count == 2000


def test_old_counts_make_room_and_are_then_no_data(tmp_path, monkeypatch):
    monkeypatch.setattr("boxwood.watch.store._COUNT_BYTES", 2.5e6 / 100)  # room for 100
    start = NOON.timestamp()
    with Store(tmp_path, KeepSpec(megabytes=10)) as store:
        events = [crossing(start + 60 * n, bytes([n]) * 50_000) for n in range(120)]
        store.write(events, [Span("door", "ok", start, start + 7200)])
        prune(store, delivered=0)
        first, second = store.counts("door", NOON, NOON + timedelta(hours=2), "hour", UTC)
        assert (first.watched, first.counts) == (0, [])
        assert (second.watched, second.counts[0].count, store.totals()[0].count) == (3600, 60, 120)


def test_a_lower_size_limit_shrinks_the_file(tmp_path):
    with Store(tmp_path) as store:
        store.write([crossing(snapshot=bytes([number]) * 60_000) for number in range(200)])
    with Store(tmp_path, KeepSpec(megabytes=10)) as store:
        prune(store, delivered=0)
    assert store.size < 8e6


def test_events_wait_for_a_full_disk_and_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "_RETRY_SECONDS", 0.01)
    events = [crossing(snapshot=b"jpeg") for _ in range(200)]
    with Store(tmp_path) as store:

        def limit_pages(pages):
            with store._writer.transaction() as database:
                database.execute(f"PRAGMA max_page_count = {pages}")

        limit_pages(1)
        writer = recorder.Recorder(store)
        thread = threading.Thread(target=writer.run, args=[lambda: None, lambda: 0])
        thread.start()
        try:
            writer.add(events)
            assert "disk is full" in wait_for(lambda: writer.health().cause)
            assert writer.health().unsaved > 100
            limit_pages(10**6)
            wait_for(lambda: writer.health().is_ok and not writer.health().unsaved)
        finally:
            writer.close()
            thread.join()
        assert [one.record for one in store.events_after(0, 999)] == [one.record for one in events]
        assert store.totals()[0].count == 200
