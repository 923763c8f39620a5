"""Writing a report as one HTML file with its styles, script and images inside."""

import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import jinja2
import numpy as np
from numpy.typing import NDArray

from boxwood.errors import UsageError
from boxwood.io.files import OutputKind, atomic_write, check_outputs

_FOOTER = re.compile(rb"^<footer>Made by Boxwood \d", re.MULTILINE)  # of frame.html

MAX_MATRIX_CLASSES = 100
REPORT = OutputKind("a report", lambda path: bool(_FOOTER.search(path.read_bytes())))


def write_page(path: Path, template: str, **values: object) -> None:
    """Fill a template that extends `frame.html`. Every value is escaped, unless it is Markup."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("boxwood.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"whole": "{:,}".format, "fixed": _format_fixed, "of": _format_count}
    page = templates.get_template(template).render(version=version("boxwood"), **values)
    with atomic_write(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")


def matrix_values(confusion: NDArray[np.int64], labels: Sequence[int]) -> dict[str, object]:
    """These rows and columns of a confusion matrix, as counts and as fractions of the whole row."""
    shares = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    cells = np.ix_(labels, labels)
    return {"counts": confusion[cells].tolist(), "shares": shares[cells].tolist()}


def _format_fixed(value: float | None, digits: int = 3) -> str:
    return "\N{EN DASH}" if value is None else f"{value:.{digits}f}"


def _format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def check_report_path(path: Path, inputs: Iterable[Path], *, force: bool) -> None:
    """Refuse a report that would replace an input or another kind of file, or has no HTML name."""
    check_outputs([(path, REPORT)], inputs, force=force)
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path}: a report is a web page. Give it a name that ends in .html.")
