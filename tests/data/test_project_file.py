"""A studio project's SQLite file: on any path, beside readers, after a crash, and from WAL mode."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest

import boxwood
from boxwood.data.project import database, dataset
from boxwood.data.project.database import FILE_NAME
from boxwood.errors import LabelError, OutputError
from boxwood.labelling.project import open_project
from boxwood.labelling.rounds import _read_labels
from boxwood.labelling.store import Store

RELEASED = Path(__file__).parents[1] / "golden" / "studio_v1"
ROLLBACK, WAL = 1, 2  # byte 18 of a file: https://www.sqlite.org/fileformat.html


def journal_mode(folder):
    return (folder / FILE_NAME).read_bytes()[18]


def sqlite_files(folder):
    return sorted(file.name.removeprefix(FILE_NAME) for file in folder.glob(f"{FILE_NAME}*"))


def crash_after(folder, script):
    program = "import os, sqlite3, sys; c = sqlite3.connect(sys.argv[1]); "
    program += "c.executescript(sys.argv[2]); os._exit(0)"
    subprocess.run([sys.executable, "-c", program, folder / FILE_NAME, script], check=True)


@pytest.fixture
def released(tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "project")
    assert journal_mode(folder) == WAL
    return folder


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.05)


@pytest.mark.parametrize("name", ["a b#c", "50%25 %41", "clé 写真", "a&mode=ro", "a?b"])
def test_a_new_project_is_one_file_without_wal_on_any_path(tmp_path, name):
    if sys.platform == "win32" and "?" in name:
        pytest.skip("Windows has no such names")
    (folder := tmp_path / name).mkdir()
    with Store(folder, create=True) as store:
        store.add_class("coin")
        assert sqlite_files(folder) == [""]
    with Store(folder) as store:
        assert [one.name for one in store.classes()] == ["coin"]
    assert journal_mode(folder) == ROLLBACK


def test_the_path_of_a_windows_share_reaches_sqlite_unchanged(monkeypatch):
    share, opened, connect = PureWindowsPath(r"\\nas\share\a") / FILE_NAME, [], sqlite3.connect

    def connect_in_memory(file, **options):
        opened.append((os.fspath(file), options.get("uri", False)))
        return connect(":memory:", **options)

    monkeypatch.setattr(sqlite3, "connect", connect_in_memory)
    database.Database(share, create=True).close()
    assert opened == [(rf"\\nas\share\a\{FILE_NAME}", False)]


@pytest.mark.parametrize("left_over", [["-shm", "-wal"], ["-wal"]])
def test_the_studio_migrates_a_wal_project_with_the_edits_in_its_log(released, left_over):
    crash_after(released, "UPDATE classes SET name = 'token' WHERE name = 'coin'")
    if "-shm" not in left_over:
        (released / f"{FILE_NAME}-shm").unlink()
    assert sqlite_files(released) == ["", *left_over]
    with open_project(released) as project:
        assert [one.name for one in project.store.classes()] == ["token", "clé"]
        assert sqlite_files(released) == [""]
    assert journal_mode(released) == ROLLBACK
    assert len(boxwood.read_dataset(released)) == 2


def test_migration_keeps_every_value_and_notices_later_replacements(released):
    def tables():
        with closing(sqlite3.connect(released / FILE_NAME)) as file:
            names = "settings", "classes", "images", "boxes"
            return [row for name in names for row in file.execute(f"SELECT * FROM {name}")]

    before = tables()
    with open_project(released) as project:
        assert project.store.counts()["unchecked"] == 0
    assert [new[: len(old)] for old, new in zip(before, tables(), strict=True)] == before
    with (released / "images" / "b.png").open("ab") as file:
        file.write(b"changed")
    assert [sample.name for sample in boxwood.read_dataset(released)] == ["a.png"]


def test_reading_a_wal_project_leaves_it_as_it_is(released):
    assert boxwood.read_dataset(released).classes == ("coin", "clé")
    assert sqlite_files(released) == [""]
    assert (released / FILE_NAME).read_bytes() == (RELEASED / FILE_NAME).read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="it makes a symbolic link")
def test_a_log_is_read_where_sqlite_cannot_make_its_shared_memory_file(released):
    crash_after(released, "UPDATE classes SET name = 'token' WHERE name = 'coin'")
    shared = released / f"{FILE_NAME}-shm"
    shared.unlink()
    shared.symlink_to("absent/file")  # like a read-only folder, but for root too
    assert boxwood.read_dataset(released).classes == ("token", "clé")


def test_a_change_that_a_crash_cut_short_is_rolled_back(released):
    open_project(released).close()
    spill = "INSERT INTO settings VALUES ('large', zeroblob(1000000))"
    crash_after(released, f"PRAGMA cache_size = 1; BEGIN; DELETE FROM boxes; {spill}")
    assert sqlite_files(released) == ["", "-journal"]
    assert [len(sample.truth) for sample in boxwood.read_dataset(released)] == [1, 2]


def test_edits_are_saved_while_training_reads_the_images(released, impatient, monkeypatch):
    read_header, added = dataset.read_header, []
    with open_project(released) as project:

        def edit_and_read_header(path):
            added.append(project.store.add_class(path.name))
            return read_header(path)

        monkeypatch.setattr(dataset, "read_header", edit_and_read_header)
        data, class_ids, *_ = _read_labels(released)
    assert len(added) == 2
    assert data.classes == tuple(class_ids) == ("coin", "clé")


def test_a_locked_project_is_not_called_damaged(released, impatient):
    with closing(sqlite3.connect(released / FILE_NAME, isolation_level=None)) as other:
        other.execute("SELECT 1 FROM classes")  # as a studio that still uses WAL
        with pytest.raises(LabelError, match=r"locked.*Stop any other program"):
            open_project(released)
    with (
        open_project(released) as project,
        closing(sqlite3.connect(released / FILE_NAME, isolation_level=None)) as other,
    ):
        other.execute("BEGIN")
        other.execute("SELECT 1 FROM classes")
        with pytest.raises(OutputError, match=r"not saved.*Stop any other program"):
            project.store.add_class("lost")
        other.execute("COMMIT")
        project.store.add_class("kept")
        assert boxwood.read_dataset(released).classes == ("coin", "clé", "kept")


def test_reading_makes_no_file(tmp_path):
    with pytest.raises(LabelError, match="no such file"):
        Store(tmp_path)
    assert not list(tmp_path.iterdir())
