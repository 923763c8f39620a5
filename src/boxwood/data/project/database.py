"""The SQLite file of a studio project: its schema, its version, and durable transactions.

It uses a rollback journal, since WAL mode needs shared memory and is unsafe on a network share.
A reader therefore holds up a writer, so whatever reads for long takes a snapshot.
"""

import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from boxwood.errors import LabelError, OutputError
from boxwood.io.names import name_key

FILE_NAME = "boxwood-studio.sqlite"

_APPLICATION_ID = int.from_bytes(b"BXWD")
_BUSY_SECONDS = 30
_ACCESS_ERRORS = (
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
)
_FIRST_SCHEMA = f"""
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
PRAGMA user_version = 1;
COMMIT;
"""
# Each leads to the next version, and a new file goes through them all. See tests/golden.
_MIGRATIONS = (
    """
    ALTER TABLE classes ADD since INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE images ADD finished_for INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE images ADD file_size INTEGER;
    ALTER TABLE images ADD checksum INTEGER;
    ALTER TABLE images ADD author TEXT;
    CREATE TABLE merged_classes (id INTEGER PRIMARY KEY, into_id INTEGER NOT NULL);
    CREATE TABLE last_edits (  -- each page's last saved edit of an image, and the revision it made
        image_id INTEGER NOT NULL REFERENCES images,
        author TEXT NOT NULL,
        sequence INTEGER NOT NULL,
        revision INTEGER NOT NULL,
        PRIMARY KEY (image_id, author)
    );
    -- Version 1 kept the stated area of a box that was resized.
    UPDATE boxes SET area = NULL WHERE outline IS NULL AND origin != 'imported';
    """,
    """
    ALTER TABLE boxes ADD rotated_box TEXT;  -- JSON
    ALTER TABLE boxes ADD keypoints TEXT;  -- JSON
    CREATE INDEX rotated_boxes ON boxes (image_id) WHERE rotated_box IS NOT NULL;
    """,
)
FORMAT_VERSION = 1 + len(_MIGRATIONS)


def is_project(folder: Path) -> bool:
    """Whether a folder holds a studio project."""
    return os.path.isfile(folder / FILE_NAME)  # noqa: PTH113 - Path.is_file may raise


class Database:
    """One connection, which threads take in turn. Other processes may have their own."""

    def __init__(self, path: Path, *, create: bool = False, snapshot: bool = False) -> None:
        self.path = path
        self._lock = threading.RLock()
        with self._reporting_errors():
            self._connection = _connect(path) if create else _open_existing(path, snapshot)
            try:
                self._prepare(create)
            except BaseException:
                self._connection.close()
                raise

    def _prepare(self, create: bool) -> None:
        execute = self._connection.execute
        execute("PRAGMA trusted_schema = OFF")
        execute("PRAGMA foreign_keys = ON")
        # A commit is on the disk before it returns, and so is the removal of its journal.
        execute("PRAGMA synchronous = EXTRA")
        if create and not execute("SELECT 1 FROM sqlite_master").fetchone():
            self._connection.executescript(_FIRST_SCHEMA)
        if execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it is not a studio project")
        (version,) = execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise LabelError(
                f"{self.path}: has format version {version}, and this Boxwood reads up to "
                f"{FORMAT_VERSION}. Upgrade Boxwood."
            )
        if create:
            execute("PRAGMA journal_mode = DELETE")  # folds in the log of a file in WAL mode
        if version < FORMAT_VERSION:
            self._migrate(version, in_place=create)

    def _migrate(self, version: int, *, in_place: bool) -> None:
        """Bring the file up to date in one transaction or, for a reader, a copy of it in memory."""
        if not in_place:
            with closing(self._connection) as file:
                self._connection = _copy_to_memory(file)
        steps = "".join(_MIGRATIONS[version - 1 :])
        self._connection.executescript(
            "PRAGMA query_only = OFF; BEGIN IMMEDIATE;"
            f"{steps} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
            f"PRAGMA query_only = {not in_place};"
        )

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """All that the block reads is consistent, and all that it writes is kept or none is."""
        with self._lock, self._reporting_errors(write):
            if self._connection.in_transaction:
                yield self._connection
                return
            self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with self._connection:
                yield self._connection

    def close(self) -> None:
        """Close the connection."""
        with self._lock:
            self._connection.close()

    @contextmanager
    def _reporting_errors(self, write: bool = False) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if _primary_code(error) == sqlite3.SQLITE_BUSY:
                remedy = (
                    "Stop any other program that has it open. If its drive has no file locks, "
                    "keep the project on another, with --out FOLDER."
                )
            elif _primary_code(error) in _ACCESS_ERRORS:
                remedy = "Check that its drive is connected and has space, and its permissions."
            else:
                remedy = "If it is damaged, restore a copy of it."
            if write and isinstance(error, sqlite3.OperationalError):
                message = f"{self.path}: the change was not saved ({error}). {remedy}"
                raise OutputError(message) from error
            raise LabelError(f"{self.path}: cannot be read ({error}). {remedy}") from error


def _primary_code(error: sqlite3.Error) -> int:
    """SQLite's result code, without its extension. An error that SQLite did not raise has none."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _connect(file: Path | str) -> sqlite3.Connection:
    """Open a file by its plain path, since SQLite rejects the URI of a Windows share."""
    connection = sqlite3.connect(
        file, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    # SQLite's own functions fold the case of ASCII only.
    connection.create_function("name_key", 1, name_key, deterministic=True)
    return connection


def _open_existing(path: Path, snapshot: bool) -> sqlite3.Connection:
    if not is_project(path.parent):
        raise LabelError(f"{path}: there is no such file. Check the path.")
    try:
        with ExitStack() as cleanup:
            connection = cleanup.enter_context(closing(_connect(path)))
            connection.execute("PRAGMA schema_version")  # the first read recovers from a crash
            if snapshot:
                return _copy_to_memory(connection)
            cleanup.pop_all()
            return connection
    except sqlite3.OperationalError as error:
        if _primary_code(error) not in _ACCESS_ERRORS:
            raise
    # In a read-only folder, SQLite can neither open a file in WAL mode nor roll a journal back.
    with TemporaryDirectory(prefix="boxwood-") as scratch:
        try:
            for name in (path.name, f"{path.name}-wal", f"{path.name}-journal"):
                if path.with_name(name).exists():
                    shutil.copyfile(path.with_name(name), Path(scratch, name))
        except OSError as error:
            message = f"{path}: cannot be read ({error.strerror}). Check its drive and permissions."
            raise LabelError(message) from error
        with closing(_connect(Path(scratch, path.name))) as connection:
            return _copy_to_memory(connection)


def _copy_to_memory(source: sqlite3.Connection) -> sqlite3.Connection:
    # Take the read lock first: `backup` would wait for it without a time limit.
    source.execute("BEGIN")
    source.execute("PRAGMA schema_version")
    copy = _connect(":memory:")
    source.backup(copy)
    copy.execute("PRAGMA query_only = ON")
    return copy
