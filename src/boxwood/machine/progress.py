"""Progress of long work. The library reports it; whoever runs the library may show it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")

_display: ContextVar["Progress | None"] = ContextVar("display", default=None)


@contextmanager
def shown_on(display: "Progress") -> Iterator[None]:
    """Give every `track` in this block a bar on `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        display.live.stop()
        _display.reset(token)


def track(items: Iterable[Item], doing: str, total: int | None) -> Iterator[Item]:
    """Yield `items` while a bar counts them."""
    display = _display.get()
    if display is None or display.disable:
        yield from items
        return
    task = display.add_task(doing, total=total)
    display.start()
    try:
        for item in items:
            yield item
            display.advance(task)
    finally:
        display.remove_task(task)
        if not display.tasks:
            display.stop()
