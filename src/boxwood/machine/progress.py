"""Progress of long work. The library reports it; whoever runs the library may show it."""

from collections.abc import Callable, Iterable, Iterator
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
    with gauge(doing, total) as show:
        for done, item in enumerate(items, 1):
            yield item
            show(done, doing)


@contextmanager
def gauge(doing: str, total: int | None) -> Iterator[Callable[[float, str], None]]:
    """A bar, and a function that is told how much is done and what to say beside it."""
    display = _display.get()
    if display is None or display.disable:
        yield lambda done, doing: None
        return
    task = display.add_task(doing, total=total)
    display.start()
    try:
        yield lambda done, doing: display.update(task, completed=done, description=doing)
    finally:
        display.remove_task(task)
        if not display.tasks:
            display.stop()
