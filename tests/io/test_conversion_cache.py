import subprocess
import sys

import numpy as np
import pytest

from boxwood.errors import TracingError
from boxwood.io import conversion_cache
from boxwood.io.conversion_cache import CachedConversion

ENTRY = CachedConversion("owner/name", "1")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BOXWOOD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def number(entry, revision, value):
    """The number that the cache gives, where a conversion would give `value`."""
    arrays, metadata = entry.read_or_convert(
        revision, lambda: ({"weight": np.full(99, value)}, {"value": value})
    )
    assert (arrays["weight"] == metadata["value"]).all()
    return metadata["value"]


def test_a_conversion_is_kept_for_its_model_variant_and_revision(cache):
    assert [number(ENTRY, "a", 1), number(ENTRY, "a", 2), number(ENTRY, "b", 3)] == [1, 1, 3]
    assert number(CachedConversion("other/name", "1"), "b", 4) == 4
    assert number(CachedConversion("owner/name", "2"), "b", 5) == 5
    assert ENTRY.read(None)[1] == {"value": 3}
    assert len([*cache.rglob("*.safetensors")]) == 3


@pytest.mark.parametrize("damage", [lambda _: b"", lambda b: b[:-9], lambda b: b[:-1] + b"?"])
def test_a_damaged_file_is_made_again(cache, damage):
    number(ENTRY, "a", 1)
    (path,) = cache.rglob("*.safetensors")
    path.write_bytes(damage(path.read_bytes()))
    assert [number(ENTRY, "a", 2), number(ENTRY, "a", 3)] == [2, 2]


def test_a_failure_is_remembered_until_a_library_changes(monkeypatch):
    def fail():
        raise TracingError("it has control flow")

    for convert in fail, pytest.fail:
        with pytest.raises(TracingError, match="control flow"):
            ENTRY.read_or_convert("a", convert)
    monkeypatch.setattr(conversion_cache, "_library_versions", lambda: ["later"])
    assert number(ENTRY, "a", 1) == 1


def test_an_interrupted_conversion_leaves_nothing():
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ENTRY.read_or_convert("a", interrupt)
    assert number(ENTRY, "a", 1) == 1


def test_a_cache_that_cannot_be_written_only_costs_time(cache, caplog):
    cache.write_text("a file in the folder's place")
    assert [number(ENTRY, "a", 1), number(ENTRY, "a", 2)] == [1, 2]
    assert "BOXWOOD_CACHE" in caplog.text


def test_a_second_process_waits_for_the_first():
    program = """if True:
        import logging, sys
        from boxwood.io.conversion_cache import CachedConversion
        logging.basicConfig(stream=sys.stdout, level="INFO")
        print(CachedConversion("owner/name", "1").read_or_convert("a", sys.exit)[1])
    """
    started = []

    def convert():
        started.append(subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE))
        assert b"Waiting" in started[0].stdout.readline()
        return {}, {"value": 1}

    ENTRY.read_or_convert("a", convert)
    assert started[0].communicate()[0].strip() == b"{'value': 1}"
