"""Lines of text files."""

import pytest

from boxwood.data.text import read_lines


@pytest.mark.parametrize("row", ["#REF!,4,10,10", "#DIV/0! 1 2", "#N/A;3", "#NAME?", "#12.jpg,cat"])
def test_a_row_that_starts_with_a_hash_is_not_lost_among_the_comments(tmp_path, row):
    (tmp_path / "rows.txt").write_text(f"# made from a.jpg\n#x,y,w,h\n{row}\n#\n")
    assert read_lines(tmp_path / "rows.txt") == [(3, row)]
