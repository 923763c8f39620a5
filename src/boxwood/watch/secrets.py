"""Values from the environment, and keeping them out of messages."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote

from boxwood.errors import UsageError
from boxwood.io.video.sources import without_secrets

_VARIABLE = re.compile(r"\$\{(\w*)(\}?)")
_USER_AND_PASSWORD = re.compile(r"\s*\w+://([^/]*)@")
_SHORTEST_HIDDEN = 4  # characters; a shorter value would match inside every other word


@dataclass(frozen=True, slots=True)
class Secret:
    """A text of the site file, such as a URL, that may hold a password."""

    written: str = field(repr=False)  # with each ${NAME} as it stands in the file
    value: str = field(repr=False)

    def __str__(self) -> str:
        return without_secrets(self.written)


class Environment:
    """Replaces each ${NAME} by its value, and can take those values out of a message again."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}  # by value

    def expand(self, text: str) -> str:
        """A user or a password in a URL is percent-encoded, so that it may hold any symbol."""
        login = _USER_AND_PASSWORD.match(text)

        def value_of(variable: re.Match[str]) -> str:
            name, closing = variable.groups()
            if not (name and closing):
                raise UsageError("has a ${ that is not a variable. Write it as ${NAME}.")
            if not (value := os.environ.get(name, "").strip("\r\n")):
                raise UsageError(f"the environment has no value for {name}. Set it.")
            if login and variable.end() <= login.end(1):
                self._names[value] = name
                value = quote(value, safe=":" if variable[0] == login[1] else "")
            self._names[value] = name
            return value

        return _VARIABLE.sub(value_of, text)

    def hide(self, message: object) -> str:
        """A message with ${NAME} in place of each value that was read."""
        text = str(message)
        for value in sorted(self._names, key=len, reverse=True):
            if len(value) >= _SHORTEST_HIDDEN:
                text = text.replace(value, f"${{{self._names[value]}}}")
        return text
