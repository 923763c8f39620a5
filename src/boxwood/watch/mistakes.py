"""Collecting the mistakes of a site file, so that one run names them all."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from boxwood.errors import BoxwoodError, UsageError
from boxwood.io.video.sources import without_secrets
from boxwood.watch.secrets import Environment
from boxwood.watch.site import Key

_MOST_SHOWN = 30


class Mistakes:
    """Each mistake is shown with its line and its key."""

    def __init__(self, path: Path, lines: dict[Key, int], environment: Environment) -> None:
        self._path, self._lines, self._environment = path, lines, environment
        self._found: list[tuple[int, str]] = []

    def __len__(self) -> int:
        return len(self._found)

    def add(self, key: Key, cause: object) -> None:
        """Record a mistake. A key that the file lacks gets the line of its parent."""
        known = (key[:length] for length in range(len(key), 0, -1))
        line = next((self._lines[part] for part in known if part in self._lines), 1)
        name = ".".join(str(part + 1) if isinstance(part, int) else part for part in key)
        name = without_secrets(name) if "://" in name else name  # as from `{source:URL}`
        text = self._environment.hide(cause)
        self._found.append((line, f"{name}: {text}" if name else text))

    @contextmanager
    def at(self, *key: str | int) -> Iterator[None]:
        """Record an error of the block as a mistake, and go on after the block."""
        try:
            yield
        except BoxwoodError as error:
            self.add(key, error)

    def raise_any(self) -> None:
        """Raise one `UsageError` with a line for each mistake, if there are any."""
        found = [f"{self._path}:{line}: {text}" for line, text in sorted(set(self._found))]
        if len(found) > _MOST_SHOWN:
            found[_MOST_SHOWN:] = [f"There are {len(found) - _MOST_SHOWN} more."]
        if found:
            raise UsageError("\n".join(found))


def suggest(name: str, choices: Collection[str]) -> str:
    """The remedy for a name that is not among `choices`: the nearest of them, or else all."""
    by_lower = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[close[0]]}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There is none."
