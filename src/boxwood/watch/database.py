"""The SQLite file of a site: its schema, its version, and durable transactions."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boxwood.errors import OutputError

FILE_NAME = "boxwood-watch.sqlite"
FORMAT_VERSION = 1  # every later Boxwood must open it: see tests/golden
LOG_BYTES = 2**20  # the size at which the write-ahead log is folded into the file

_APPLICATION_ID = int.from_bytes(b"BXWW")
_BUSY_SECONDS = 5
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL);  -- each value is JSON
CREATE TABLE snapshots (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    stored REAL NOT NULL,  -- seconds on the store's own clock, which never jumps
    jpeg BLOB NOT NULL
);
CREATE TABLE events (
    number INTEGER PRIMARY KEY AUTOINCREMENT,  -- the order of delivery
    id TEXT NOT NULL UNIQUE,
    camera TEXT NOT NULL,
    stored REAL NOT NULL,
    snapshot INTEGER,  -- which may have been deleted since
    record TEXT NOT NULL  -- JSON
);
CREATE INDEX events_by_camera ON events (camera, number);
CREATE TABLE totals (
    id INTEGER PRIMARY KEY,
    camera TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    class TEXT NOT NULL,
    direction TEXT NOT NULL,
    count INTEGER NOT NULL,
    UNIQUE (camera, kind, name, class, direction)
);
CREATE TABLE counts (
    minute INTEGER NOT NULL,  -- POSIX seconds of its start
    total INTEGER NOT NULL REFERENCES totals,
    count INTEGER NOT NULL,
    PRIMARY KEY (minute, total)
) WITHOUT ROWID;
CREATE TABLE spans (
    camera TEXT NOT NULL,
    state TEXT NOT NULL,
    start REAL NOT NULL,  -- POSIX seconds
    end REAL NOT NULL,
    PRIMARY KEY (camera, start)
) WITHOUT ROWID;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Database:
    """One connection, which threads take in turn. Readers never hold up the writer."""

    def __init__(self, path: Path, *, is_writer: bool) -> None:
        self.path = path
        self._lock = threading.Lock()
        with self._reporting_errors():
            self._connection = sqlite3.connect(
                path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare(is_writer)
            except BaseException:
                self._connection.close()
                raise

    def _prepare(self, is_writer: bool) -> None:
        execute = self._connection.execute
        execute("PRAGMA trusted_schema = OFF")
        if is_writer and not execute("SELECT 1 FROM sqlite_master").fetchone():
            execute("PRAGMA auto_vacuum = INCREMENTAL")
            self._connection.executescript(_SCHEMA)
        if execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it is not a database of `boxwood watch`")
        (version,) = execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise OutputError(
                f"{self.path}: has format version {version}, and this Boxwood reads up to "
                f"{FORMAT_VERSION}. Upgrade Boxwood."
            )
        if is_writer:
            execute("PRAGMA journal_mode = WAL")
            execute("PRAGMA synchronous = FULL")  # a commit is on the disk before it returns
            execute("PRAGMA secure_delete = ON")  # an expired snapshot is gone from the file
            execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")
            (page_bytes,) = execute("PRAGMA page_size").fetchone()
            execute(f"PRAGMA wal_autocheckpoint = {LOG_BYTES // page_bytes}")

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All that the block reads is consistent, and all that it writes is kept or none is."""
        with self._lock, self._reporting_errors():
            self._connection.execute("BEGIN")
            with self._connection:
                yield self._connection

    def shrink(self, pages: int) -> None:
        """Give up to this many free pages back to the file system."""
        with self._lock, self._reporting_errors():
            self._connection.executescript(f"PRAGMA incremental_vacuum({pages})")

    def close(self) -> None:
        """Close the connection."""
        with self._lock:
            self._connection.close()

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            remedy = "If it is damaged, restore a copy, or move it away to start afresh."
            if isinstance(error, sqlite3.OperationalError):
                remedy = "Check that its drive has space, and that no other program writes to it."
            raise OutputError(f"{self.path}: cannot be used ({error}). {remedy}") from error
