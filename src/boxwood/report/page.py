"""The frame that every report shares: one HTML file with its styles, script and pictures inside."""

import re
from importlib.metadata import version
from pathlib import Path

import jinja2

from boxwood.storage import OutputKind, replacing

_FOOTER = re.compile(rb"^<footer>Made by Boxwood \d", re.MULTILINE)  # of frame.html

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
    templates.filters |= {"whole": "{:,}".format, "fixed": _fixed, "of": _of}
    page = templates.get_template(template).render(version=version("boxwood"), **values)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def _fixed(value: float | None, digits: int = 3) -> str:
    return "\N{EN DASH}" if value is None else f"{value:.{digits}f}"


def _of(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
