import json
from datetime import UTC, datetime

import pytest

from boxwood.data.formats.rows import JSON_LIST_END, open_rows
from boxwood.data.formats.writing import RESULTS, counts_kind, open_counts, open_results
from boxwood.errors import OutputError
from boxwood.runtime.text import format_utc
from boxwood.structures.detections import Detections

FOUND = Detections([[1, 2, 3, 4]], [0.5], [0])


@pytest.mark.parametrize("name", ["found.json", "found.csv", "found.jsonl", "counts.csv"])
def test_a_live_file_is_complete_after_every_frame(tmp_path, name):
    def opened(folder, **live):
        if name == "counts.csv":
            return open_counts(tmp_path / folder / name, ["cat"], frames=True, **live)
        return open_results(tmp_path / folder / name, ["cat"], **live)

    frames = [Detections.empty(), FOUND, Detections.empty(), FOUND]
    utc = datetime(2027, 1, 2, tzinfo=UTC) if name.endswith(".csv") else None
    with opened("live", live=True) as live:
        for last, found in enumerate(frames):
            live.write("camera", found, frame=last, time=last / 25, utc=utc)
            with opened("whole") as whole:
                for number in range(last + 1):
                    whole.write("camera", frames[number], frame=number, time=number / 25)
            path = tmp_path / "live" / name
            expected = (tmp_path / "whole" / name).read_bytes()
            if utc:  # a live table has one more column
                cell = f",{format_utc(utc)}\r\n".encode()
                expected = expected.replace(b"\r\n", cell).replace(cell, b",utc\r\n", 1)
            assert path.read_bytes() == expected
            assert counts_kind(["cat"]).matches(path) == (name == "counts.csv")
            assert RESULTS.matches(path) == (name != "counts.csv")


def test_a_live_file_that_fills_the_disk_stays_valid(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill():
        with open_rows(tmp_path / "found.json", JSON_LIST_END, live=True) as append:
            append("[1000")
            resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
            try:
                for number in range(1001, 1010):
                    append(f",{number}")
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.raises(OutputError, match=r"found\.json: cannot be written"):
        fill()
    assert json.loads((tmp_path / "found.json").read_text()) == [1000, 1001, 1002]
