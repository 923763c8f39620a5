"""The SQLite file of a studio project: its schema, its version, and durable transactions."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boxwood.errors import LabelError, OutputError

FILE_NAME = "boxwood-studio.sqlite"
FORMAT_VERSION = 1  # every later Boxwood must open it: see tests/golden

_APPLICATION_ID = int.from_bytes(b"BXWD")
_BUSY_SECONDS = 30
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL);  -- each value is JSON
CREATE TABLE classes (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE);
CREATE TABLE images (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    path BLOB NOT NULL,  -- from the project's folder; bytes, since a file's name need not be text
    state TEXT NOT NULL,
    revision INTEGER NOT NULL DEFAULT 0,
    width INTEGER,
    height INTEGER,
    problem TEXT,
    model_labelled INTEGER NOT NULL,
    splits TEXT NOT NULL,  -- a JSON list
    class_id INTEGER REFERENCES classes,
    score REAL,
    priority REAL
);
CREATE TABLE boxes (
    image_id INTEGER NOT NULL REFERENCES images,
    x0 REAL NOT NULL, y0 REAL NOT NULL, x1 REAL NOT NULL, y1 REAL NOT NULL,
    class_id INTEGER REFERENCES classes,
    kind TEXT NOT NULL,
    origin TEXT NOT NULL,
    score REAL,
    track INTEGER,
    area REAL,
    outline TEXT  -- JSON
);
CREATE INDEX boxes_by_image ON boxes (image_id);
CREATE INDEX boxes_by_class ON boxes (class_id, kind, origin, image_id);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def is_project(folder: Path) -> bool:
    """Whether a folder holds a studio project."""
    return os.path.isfile(folder / FILE_NAME)  # noqa: PTH113 - Path.is_file may raise


class Database:
    """One connection, which threads take in turn. Other processes may have their own."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path
        self._lock = threading.RLock()
        with self._reporting_errors():
            self._connection = sqlite3.connect(
                f"{path.absolute().as_uri()}?{_access(path, create)}",
                timeout=_BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
            try:
                self._prepare(create)
            except BaseException:
                self._connection.close()
                raise

    def _prepare(self, create: bool) -> None:
        execute = self._connection.execute
        execute("PRAGMA trusted_schema = OFF")
        execute("PRAGMA foreign_keys = ON")
        execute("PRAGMA synchronous = FULL")  # a commit is on the disk before it returns
        if create and not execute("SELECT 1 FROM sqlite_master").fetchone():
            execute("PRAGMA journal_mode = WAL")  # so that training reads while a person writes
            self._connection.executescript(_SCHEMA)
        if execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it is not a studio project")
        (version,) = execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise LabelError(
                f"{self.path}: has format version {version}, and this Boxwood reads up to "
                f"{FORMAT_VERSION}. Upgrade Boxwood."
            )

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """All that the block reads is one snapshot, and all that it writes is kept or none is."""
        with self._lock, self._reporting_errors(write):
            if self._connection.in_transaction:
                yield self._connection
                return
            self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with self._connection:
                yield self._connection

    def close(self) -> None:
        """Close the connection. The last one to close folds the log into the one file."""
        with self._lock:
            self._connection.close()

    @contextmanager
    def _reporting_errors(self, write: bool = False) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if write and isinstance(error, sqlite3.OperationalError):
                raise OutputError(
                    f"{self.path}: the change was not saved ({error}). "
                    "Check the disk's free space and the folder's permissions."
                ) from error
            raise LabelError(
                f"{self.path}: cannot be read ({error}). If it is damaged, restore a copy of it."
            ) from error


def _access(path: Path, create: bool) -> str:
    """SQLite's URI parameter. A write-ahead log cannot be started in a read-only folder."""
    if create:
        return "mode=rwc"
    if os.access(path.parent, os.W_OK) and os.access(path, os.W_OK):
        return "mode=rw"
    return "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
