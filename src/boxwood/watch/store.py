"""The event store: events and their snapshots, counts, downtime, and a little state."""

import json
import math
import sqlite3
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, tzinfo
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from boxwood.errors import OutputError
from boxwood.io.files import holding_lock
from boxwood.watch import periods
from boxwood.watch.database import FILE_NAME, LOG_BYTES, Database
from boxwood.watch.records import Count, Downtime, NewEvent, Period, Span, StoredEvent
from boxwood.watch.site import KeepSpec

_HOUR, _DAY = 3600, 86_400  # seconds
_COUNTS_SHARE, _COUNT_BYTES = 0.25, 16  # of the size limit, for counts by minute; and a row's size
_RESERVE = 4 * LOG_BYTES  # of the size limit, for the write-ahead log and one more transaction
_SNAPSHOTS_AT_ONCE, _ROWS_AT_ONCE = 8, 100  # to delete in one transaction, so the log stays small
_EVENT_COLUMNS = "number, snapshot IN (SELECT number FROM snapshots), record"
_TOTAL_COLUMNS = "camera, kind, name, class, direction"


class Store:
    """A site's data folder, which only one process can have open. It is thread-safe."""

    def __init__(self, folder: Path, keep: KeepSpec | None = None) -> None:
        self._keep = keep or KeepSpec()
        self.folder, self.max_bytes = folder, round(self._keep.megabytes * 1e6)
        self.discarded = 0  # events that the size limit deleted before their delivery
        self._count_rows, self._counted_at = 0, -math.inf
        in_use = OutputError(
            f"{folder}: another `boxwood watch` is using this data folder. Stop it, or give this "
            "site a `data` folder of its own."
        )
        with ExitStack() as stack:
            stack.enter_context(holding_lock(folder / "boxwood-watch.lock", folder, in_use))
            path = folder / FILE_NAME
            self._writer = stack.enter_context(closing(Database(path, is_writer=True)))
            self._reader = stack.enter_context(closing(Database(path, is_writer=False)))
            self._clock_offset = self._resume_clock() - time.monotonic()
            with self._writer.transaction() as db:
                newest = db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'events'")
                self.last_number: int = (newest.fetchone() or [0])[0]
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def size(self) -> int:
        """The bytes of the database and its log."""
        size = 0
        for suffix in "", "-wal", "-shm":
            with suppress(OSError):
                size += (self.folder / f"{FILE_NAME}{suffix}").stat().st_size
        return size

    def write(
        self,
        events: Sequence[NewEvent] = (),
        spans: Sequence[Span] = (),
        state: Mapping[str, Any] | None = None,
    ) -> None:
        """Store all of these or none. An event that is there already is not counted again."""
        now, last_number = self._clock(), self.last_number
        values = {**(state or {}), "clock": [now, time.time()]}
        with self._writer.transaction() as db:
            snapshots: dict[bytes | None, int | None] = {None: None}
            for event in events:
                if event.snapshot not in snapshots:
                    insert = "INSERT INTO snapshots (stored, jpeg) VALUES (?, ?)"
                    snapshots[event.snapshot] = db.execute(insert, (now, event.snapshot)).lastrowid
                number = _insert_event(db, event, now, snapshots[event.snapshot])
                last_number = max(last_number, number)
            db.executemany("INSERT OR REPLACE INTO spans VALUES (?, ?, ?, ?)", spans)
            rows = [(key, json.dumps(value)) for key, value in values.items()]
            db.executemany("INSERT OR REPLACE INTO state VALUES (?, ?)", rows)
        self.last_number = max(self.last_number, last_number)

    def state(self) -> dict[str, Any]:
        """The latest value that was written under each key."""
        return _read_state(self._writer)

    def prune(self, delivered: int) -> bool:
        """Delete a little of what is too old or over the size limit; False if there is none.

        Args:
            delivered: The number up to which every receiver has the events. Later ones stay
                beyond their age, and are the last thing that the size limit takes.
        """
        limit = self.max_bytes - _RESERVE
        with self._writer.transaction() as db:
            if self._delete_expired(db, delivered):
                return True
            pages, free, page_bytes = (
                db.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
            if (pages - free) * page_bytes > limit:
                return self._delete_oldest(db, delivered)
        if is_too_large := pages * page_bytes > limit + LOG_BYTES:  # the limit was lowered
            self._writer.shrink(LOG_BYTES // page_bytes // 2)
        return bool(is_too_large)

    def events_after(self, number: int, limit: int) -> list[StoredEvent]:
        """The next events, oldest first. No long query of a page can hold this up."""
        with self._writer.transaction() as db:
            query = f"SELECT {_EVENT_COLUMNS} FROM events WHERE number > ? ORDER BY number LIMIT ?"
            return _stored_events(db.execute(query, (number, limit)))

    def events(
        self, camera: str | None = None, before: int | None = None, limit: int = 50
    ) -> list[StoredEvent]:
        """The latest events, or those before a `number`, newest first."""
        of_camera = "" if camera is None else "AND camera = :camera"
        query = f"""SELECT {_EVENT_COLUMNS} FROM events WHERE number < :before {of_camera}
            ORDER BY number DESC LIMIT :limit"""
        before = 2**63 - 1 if before is None else before
        with self._reader.transaction() as db:
            rows = db.execute(query, {"camera": camera, "before": before, "limit": limit})
            return _stored_events(rows)

    def snapshot(self, event_id: str) -> bytes | None:
        """An event's JPEG file, unless it has none or that has expired."""
        query = "SELECT jpeg FROM events JOIN snapshots ON snapshots.number = snapshot WHERE id = ?"
        with self._reader.transaction() as db:
            row = db.execute(query, (event_id,)).fetchone()
        return bytes(row[0]) if row else None

    def totals(self, camera: str | None = None) -> list[Count]:
        """The counts since the data folder was made. Retention never changes them."""
        query = f"SELECT {_TOTAL_COLUMNS}, count FROM totals ORDER BY {_TOTAL_COLUMNS}"
        with self._reader.transaction() as db:
            return [Count(*row) for row in db.execute(query) if camera in (None, row[0])]

    def counts(
        self,
        camera: str,
        start: datetime,
        end: datetime,
        period: periods.PeriodName,
        timezone: tzinfo,
    ) -> list[Period]:
        """Every minute, hour or day that overlaps the time from `start` to `end`."""
        edges = periods.period_edges(start.timestamp(), end.timestamp(), period, timezone)
        query = """SELECT minute / :step * :step AS moment, kind, name, class, direction,
                sum(counts.count)
            FROM counts JOIN totals ON totals.id = total
            WHERE minute >= :start AND minute < :end AND camera = :camera GROUP BY moment, total"""
        step, first, last = periods.STEP_SECONDS[period], edges[0], edges[-1]
        counted: list[Counter[tuple[str, str, str, str]]] = [Counter() for _ in edges[1:]]
        with self._reader.transaction() as db:
            values = {"camera": camera, "step": step, "start": first, "end": last}
            for moment, kind, name, label, direction, count in db.execute(query, values):
                counted[bisect_right(edges, moment) - 1][kind, name, label, direction] += count
        watched = periods.seconds_by_period(self._spans(camera, first, last), edges)
        moments = [datetime.fromtimestamp(edge, timezone) for edge in edges]
        return [
            Period(*bounds, seconds, [Count(camera, *key, tally[key]) for key in sorted(tally)])
            for bounds, seconds, tally in zip(pairwise(moments), watched, counted, strict=True)
        ]

    def downtime(self, camera: str, start: datetime, end: datetime) -> list[Downtime]:
        """The stretches from `start` to `end` for which a camera has no data, in order."""
        first, last = start.timestamp(), end.timestamp()
        return [
            Downtime(datetime.fromtimestamp(since, UTC), datetime.fromtimestamp(until, UTC), cause)
            for since, until, cause in periods.down_times(
                self._spans(camera, first, last), first, last
            )
        ]

    def _spans(self, camera: str, start: float, end: float) -> list[Span]:
        query = "SELECT * FROM spans WHERE camera = ? AND end > ? AND start < ? ORDER BY start"
        with self._reader.transaction() as db:
            return [Span(*row) for row in db.execute(query, (camera, start, end))]

    def _clock(self) -> float:
        """Seconds by which ages are measured. A wrong date must not make everything expire."""
        return self._clock_offset + time.monotonic()

    def _resume_clock(self) -> float:
        """The time for which the store was closed counts, up to a day."""
        seconds, utc = self.state().get("clock", (0.0, time.time()))
        return float(seconds + min(max(time.time() - utc, 0), _DAY))

    def _delete_expired(self, db: sqlite3.Connection, delivered: int) -> bool:
        oldest = self._clock() - self._keep.days * _DAY
        return bool(
            _delete_first(db, "snapshots", _SNAPSHOTS_AT_ONCE, "stored < ?", oldest)
            or _delete_first(
                db, "events", _ROWS_AT_ONCE, "stored < ? AND number <= ?", oldest, delivered
            )
        )

    def _delete_oldest(self, db: sqlite3.Connection, delivered: int) -> bool:
        """Snapshots go first, then delivered events, and undelivered events last."""
        if self._delete_excess_counts(db) or _delete_first(db, "snapshots", _SNAPSHOTS_AT_ONCE):
            return True
        if _delete_first(db, "events", _ROWS_AT_ONCE, "number <= ?", delivered):
            return True
        discarded = _delete_first(db, "events", _ROWS_AT_ONCE)
        self.discarded += discarded
        return bool(discarded)

    def _delete_excess_counts(self, db: sqlite3.Connection) -> bool:
        """Delete the oldest hour of counts if they take too much of the space for events."""
        if self._clock() - self._counted_at > _HOUR:  # counting the rows reads them all
            self._counted_at = self._clock()
            (self._count_rows,) = db.execute("SELECT count(*) FROM counts").fetchone()
        if self._count_rows * _COUNT_BYTES <= _COUNTS_SHARE * self.max_bytes:
            return False
        (cut,) = db.execute(f"SELECT min(minute) + {_HOUR} FROM counts").fetchone()
        deleted = db.execute("DELETE FROM counts WHERE minute < ?", (cut,)).rowcount
        self._count_rows -= deleted
        # The time that was watched goes with its counts, or it would be read as nobody.
        db.execute("DELETE FROM spans WHERE end <= ?", (cut,))
        db.execute("UPDATE OR REPLACE spans SET start = ? WHERE start < ?", (cut, cut))
        return bool(deleted)


def read_state(folder: Path) -> dict[str, Any]:
    """`Store.state` of a folder that may be in use, or not be there yet."""
    path = folder / FILE_NAME
    if not (path.is_file() and path.stat().st_size):
        return {}
    with closing(Database(path, is_writer=False)) as database:
        return _read_state(database)


def _read_state(database: Database) -> dict[str, Any]:
    with database.transaction() as db:
        return {key: json.loads(value) for key, value in db.execute("SELECT * FROM state")}


def _insert_event(db: sqlite3.Connection, event: NewEvent, now: float, snapshot: int | None) -> int:
    """Store and count an event, and return its number."""
    record = event.record
    # A commit that reported an error may have reached the disk all the same.
    if stored := db.execute("SELECT number FROM events WHERE id = ?", (record["id"],)).fetchone():
        return int(stored[0])
    number = db.execute(
        "INSERT INTO events (id, camera, stored, snapshot, record) VALUES (?, ?, ?, ?, ?)",
        (record["id"], record["camera"], now, snapshot, json.dumps(record)),
    ).lastrowid
    sort = [record[column] or "" for column in _TOTAL_COLUMNS.split(", ")]
    db.execute(
        f"""INSERT INTO totals ({_TOTAL_COLUMNS}, count) VALUES (?, ?, ?, ?, ?, 1)
        ON CONFLICT ({_TOTAL_COLUMNS}) DO UPDATE SET count = count + 1""",
        sort,
    )
    db.execute(
        f"""INSERT INTO counts SELECT ?, id, 1 FROM totals
        WHERE ({_TOTAL_COLUMNS}) = (?, ?, ?, ?, ?)
        ON CONFLICT (minute, total) DO UPDATE SET count = count + 1""",
        [int(event.utc // 60) * 60, *sort],
    )
    assert number is not None
    return number


def _delete_first(
    db: sqlite3.Connection, table: str, rows: int, condition: str = "true", *values: float
) -> int:
    """Delete those of a table's first rows that meet a condition, and return how many."""
    first = f"SELECT number FROM {table} ORDER BY number LIMIT {rows}"
    query = f"DELETE FROM {table} WHERE number IN ({first}) AND {condition}"
    return db.execute(query, values).rowcount


def _stored_events(rows: sqlite3.Cursor) -> list[StoredEvent]:
    return [StoredEvent(number, bool(has), json.loads(record)) for number, has, record in rows]
