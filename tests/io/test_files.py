import json
import os
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from boxwood.errors import ModelError, OutputError
from boxwood.io.files import atomic_write, check_outputs, unused_name
from boxwood.io.model_file import INDEX, read_model_file, write_model_file


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "old.txt"
    path.write_text("old")
    return path


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(old):
    def write_half():
        with atomic_write(old) as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert list(old.parent.iterdir()) == [old]
    assert old.read_text() == "old"


def test_an_input_is_known_by_any_of_its_names(old):
    link = old.with_name("link.txt")
    link.hardlink_to(old)
    with pytest.raises(OutputError, match="overwrite an input"):
        check_outputs([(link, INDEX)], [old], force=True)


@pytest.mark.parametrize(
    ("names", "cause"),
    [(["."], "is a folder"), (["old.txt/a"], "cannot be written"), (["a", "b/../a"], "share")],
)
def test_impossible_outputs_are_refused(old, names, cause):
    with pytest.raises(OutputError, match=cause):
        check_outputs([(old.parent / name, INDEX) for name in names], force=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
def test_a_pipe_is_neither_read_nor_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OutputError, match="device or a pipe"):
        check_outputs([(tmp_path / "pipe", INDEX)], force=True)


def test_a_model_replaces_an_empty_file_or_a_model_and_nothing_else(model, old):
    with pytest.raises(OutputError, match="not a model for the task 'detect'"):
        model.save(old)
    assert old.read_text() == "old"
    model.save(old, force=True)
    model.save(old)
    old.write_bytes(b"")  # as `mkstemp` leaves it
    model.save(old)
    assert read_model_file(old)[1]["card"]["method"] == "acf"


def test_a_default_name_replaces_nothing(old):
    assert unused_name(old).name == "old-2.txt"


def test_the_container_is_plain_safetensors(tmp_path):
    path, arrays = tmp_path / "new" / "model", {"view": np.arange(6).reshape(2, 3).T}
    write_model_file(path, arrays, {"name": "größe"})
    np.testing.assert_equal(load_file(path), arrays)
    np.testing.assert_equal(read_model_file(path), (arrays, {"name": "größe"}))


def test_a_model_with_its_end_zeroed_is_refused(model_file, tmp_path):
    whole = model_file.read_bytes()
    kept = len(whole) * 9 // 10
    (tmp_path / "zeroed").write_bytes(whole[:kept].ljust(len(whole), b"\0"))
    with pytest.raises(ModelError, match="checksum"):
        read_model_file(tmp_path / "zeroed")


def test_no_flipped_bit_changes_what_a_file_gives(tmp_path):
    arrays = {"a": np.arange(3.0), "flags": np.array([True]), "none": np.zeros((0, 2), np.uint8)}
    metadata = {"threshold": 0.25, "classes": ["犬"]}
    write_model_file(path := tmp_path / "model", arrays, metadata)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            read_arrays, read_metadata = read_model_file(path)
        except ModelError:
            continue
        np.testing.assert_equal(read_arrays, arrays)  # the flip was in the checksum's own key
        assert {key: read_metadata[key] for key in metadata} == metadata


def test_a_file_without_a_checksum_opens(tmp_path):
    arrays = {"a": np.arange(3)}
    save_file(arrays, tmp_path / "model", {"boxwood": json.dumps({"format_version": 1, "b": 2})})
    np.testing.assert_equal(read_model_file(tmp_path / "model"), (arrays, {"b": 2}))
