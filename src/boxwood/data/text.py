"""The one place where the bytes of a label file or a list become text."""

from pathlib import Path

from charset_normalizer import from_bytes

from boxwood.errors import LabelError

MAX_LABEL_BYTES = 2 * 1024**3
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]  # short files give too little for a wider guess


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_LABEL_BYTES:
            raise LabelError(f"{path}: is over the limit of 2 GB for a label file. Divide it.")
        match = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=10).best()
    except OSError as error:
        raise LabelError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    if match is None:
        raise LabelError(f"{path}: is not text. Save it again as UTF-8.")
    return str(match)


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Line numbers, from 1, and stripped lines, without blank lines and `#` comments."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]
