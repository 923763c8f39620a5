"""Decoding label files and lists as text."""

import re
from math import inf
from pathlib import Path

from charset_normalizer import from_bytes

from boxwood.errors import LabelError

MAX_LABEL_BYTES = 2 * 1024**3
# Strictest first. Label files are mostly digits, so statistical detection would guess wrongly.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]
# A spreadsheet's error, such as #REF! or #N/A, and a file name, such as #12.jpg, are data.
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A|[^\s,;]*\.[A-Za-z]{3,4}([\s,;]|$))")


def read_bytes(path: Path) -> bytes:
    """A label file's contents. Raises LabelError if it is too large or cannot be read."""
    try:
        if path.stat().st_size > MAX_LABEL_BYTES:
            raise LabelError(f"{path}: is over the limit of 2 GB for a label file. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise LabelError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error


def read_text(path: Path) -> str:
    """A file's text, from ASCII, UTF-8, UTF-16 or Windows-1252. Raises LabelError otherwise."""
    matches = from_bytes(
        read_bytes(path), cp_isolation=_ENCODINGS, threshold=inf, preemptive_behaviour=False
    )
    if not matches:
        raise LabelError(f"{path}: is not text. Save it again as UTF-8.")
    return str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding)))


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Line numbers, from 1, and stripped lines, without blank lines and `#` comments."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    return [(number, line) for number, line in lines if line and not is_comment(line)]


def is_comment(text: str) -> bool:
    """Whether a line, or a row's first cell, starts a `#` comment."""
    return _COMMENT.match(text) is not None
