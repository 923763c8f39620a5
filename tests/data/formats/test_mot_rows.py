import numpy as np
import pytest

from boxwood.data.formats.mot_rows import format_mot_row, read_mot_rows
from boxwood.errors import LabelError

ROWS = "2,7,11.5,21,30,40.25,0.9,-1,-1,-1\n1,3,1,-4,5,6,0.5,-1,-1,-1\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "rows.txt").write_bytes(text.encode(encoding))
    return read_mot_rows(tmp_path / "rows.txt")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (ROWS, "utf-8"),
        (ROWS.replace("\n", "\r\n"), "utf-8-sig"),
        (ROWS.replace(",", "\t"), "utf-16"),
        (ROWS.replace(",", "  "), "utf-8"),
        (ROWS.replace(",", ", ").replace("\n", ",\n\n"), "utf-8"),
        (ROWS.replace(",", ";").replace(".", ","), "utf-8"),
        ("frame,id,x,y,w,h,conf,a,b,c\n" + ROWS, "utf-8"),
        (ROWS.replace("2,7", "2.000e+00,7.0"), "utf-8"),
        (ROWS.replace(",-1,-1,-1", ""), "utf-8"),
    ],
)
def test_rows_as_people_save_them(tmp_path, text, encoding):
    rows = read(tmp_path, text, encoding)
    assert (rows.tracks.frames.tolist(), rows.tracks.ids.tolist()) == ([1, 0], [7, 3])
    assert rows.tracks.boxes.tolist() == [[10.5, 20, 40.5, 60.25], [0, -5, 5, 1]]
    by_frame = rows.detections_by_frame()
    assert [(frame, *found.scores) for frame, found in by_frame.items()] == [(0, 0.5), (1, 0.9)]


@pytest.mark.parametrize("before", ["", "\n"])
@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("0,1,1,1,5,5,1,-1,-1,-1", "frame 0 is not a whole number from 1"),
        ("1.5,1,1,1,5,5,1,-1,-1,-1", "frame 1.5 is not"),
        ("1,1.5,1,1,5,5,1,-1,-1,-1", "track 1.5 is not"),
        ("1,1,nan,1,5,5,1,-1,-1,-1", "left 'nan' is not a number"),
        ("1,1,1,1,5", "height is missing"),
    ],
)
def test_a_bad_row_is_refused_by_its_line(tmp_path, before, row, fault):
    with pytest.raises(LabelError, match=f"rows.txt: line {3 + len(before)}: {fault}"):
        read(tmp_path, before + ROWS + row)


def test_an_empty_file_has_no_frames(tmp_path):
    rows = read(tmp_path, "")
    assert (len(rows), rows.frame_count, rows.detections_by_frame()) == (0, 0, {})


def test_reading_then_writing_gives_the_same_numbers(tmp_path):
    values = np.random.default_rng(0).uniform(1, 4000, (500, 4)).round(6)
    text = "".join(
        f"5,{n},{x},{y},{w},{h},0.25,-1,-1,-1\n" for n, (x, y, w, h) in enumerate(values)
    )
    rows = read(tmp_path, text)
    fields = zip(rows.tracks.ids.tolist(), rows.tracks.boxes.tolist(), rows.scores, strict=True)
    assert "".join(format_mot_row(4, *row, -1, -1, -1) for row in fields) == text
