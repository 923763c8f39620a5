"""Wording that messages share."""

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import islice


def plural(count: int, noun: str) -> str:
    """A count with a regular noun that agrees with it: "1 image", "2 images", "3 boxes"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}es" if noun.endswith(("s", "x", "ch")) else f"{count} {noun}s"


def abbreviate(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, separated by commas."""
    first = [str(name) for name in islice(names, limit + 1)]
    return ", ".join(first[:limit]) + (", ..." if len(first) > limit else "")


def list_counts(counts: Iterable[tuple[str, int]]) -> str:
    """Counts by class, without the zeros: "person (2), car (1)". Class names have no plural."""
    return ", ".join(f"{name} ({count})" for name, count in counts if count)


def format_utc(moment: datetime) -> str:
    """An aware time in ISO 8601, to the millisecond: "2026-03-29T01:30:00.250Z"."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def format_box(box: Iterable[float] | None) -> str:
    """A box in whole pixels, as x0,y0,x1,y1; nothing for None."""
    return ",".join(f"{edge:.0f}" for edge in box or ())
