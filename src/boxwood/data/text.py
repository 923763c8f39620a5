"""The one place where the bytes of a label file or a list become text."""

from math import inf
from pathlib import Path

from charset_normalizer import from_bytes

from boxwood.errors import LabelError

MAX_LABEL_BYTES = 2 * 1024**3
# Strictest first. Label files are mostly digits, so scoring them as language would guess wrongly.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_LABEL_BYTES:
            raise LabelError(f"{path}: is over the limit of 2 GB for a label file. Divide it.")
        matches = from_bytes(
            path.read_bytes(), cp_isolation=_ENCODINGS, threshold=inf, preemptive_behaviour=False
        )
    except OSError as error:
        raise LabelError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    if not matches:
        raise LabelError(f"{path}: is not text. Save it again as UTF-8.")
    return str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding)))


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Line numbers, from 1, and stripped lines, without blank lines and `#` comments."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]
